// An activation's gradient, straight into FP8 data. A block takes 128 columns of one row block.
//
// Gate, up and the output's gradient each become one of three tiles to quantise. Two of them wait
// in shared memory, where each thread has places of its own, so that two blocks fit an SM.
#include "kernels/gpu/activation/activation_packs.cuh"
#include "kernels/gpu/ptx/mma.cuh"
#include "kernels/gpu/quant/quant_row_block.cuh"

namespace pmo {
namespace {

using namespace gpu;
using namespace tile;
using Loader = PlainLoader<BFloat16, true>;
using Vec8 = Loader::Vec8;

struct Deferred {
  uint4 gate_and_up[2][kVec8][kThreads];
};
// With the quantiser's own, rounded up.
constexpr int kSharedBytes = sizeof(Deferred) + 24 * 1024;

struct Parameters {
  ActivationArgs<BFloat16> activation;
  ProbShares shares;
  GroupQuantiser quantisers[2];  // for out, and for x_grad
  uint32_t lead;                 // from a block to the one that it prefetches for
};

// Two blocks to an SM cannot hide DRAM's latency, so each brings a later one's inputs into L2.
template <typename Functor>
PMO_DEVICE void PrefetchTile(const Parameters& p, const RowBlock& row_block, int32_t block) {
  const int32_t r = threadIdx.x / 2;
  if (p.quantisers[0].Skips(row_block) || r >= row_block.rows) return;
  const int64_t width = p.activation.width, row = row_block.first_row + r;
  const int64_t column = block * kQuantBlock + threadIdx.x % 2 * kQuantBlock / 2;
#pragma unroll
  for (int part = 0; part < kPartsOf<Functor>; ++part)
    Prefetch(p.activation.x + (kPartsOf<Functor> * row + part) * width + column);
  Prefetch(p.activation.out_grad + row * width + column);
}

// Returns the output's tile, and leaves the gradients of gate and up waiting.
template <typename Functor>
PMO_DEVICE Array<Vec8, kVec8> DifferentiateTile(const Parameters& p, const RowBlock& row_block,
                                                int32_t block, Deferred& deferred) {
  const int64_t width = p.activation.width, column = block * kQuantBlock + Across() * kVec8;
  const int32_t top = row_block.first_row + Down() * kVec8, rows = row_block.rows - Down() * kVec8;
  Array<Vec8, kVec8> vec8s;
  Floats probs, prob_grads;
#pragma unroll
  for (int r = 0; r < kVec8; ++r) {
    const int64_t row = r < rows ? top + r : row_block.first_row;
#pragma unroll
    for (int part = 0; part < kPartsOf<Functor>; ++part) {
      CpAsyncIf(r < rows, SharedAddress(&deferred.gate_and_up[part][r][threadIdx.x]),
                p.activation.x + (kPartsOf<Functor> * row + part) * width + column);
    }
    vec8s[r] = {LoadVec8<true>(p.activation.out_grad + row * width + column, rows - r)};
    probs[r] = r < rows ? p.activation.probs.As<float>()[row] : 0;
  }
  CpAsyncCommit();
  CpAsyncWait<0>();
#pragma unroll
  for (int r = 0; r < kVec8; ++r) {
    uint4 &gate_bits = deferred.gate_and_up[0][r][threadIdx.x],
          &up_bits = deferred.gate_and_up[Functor::kGated][r][threadIdx.x];
    Vec8 gate{gate_bits}, up{up_bits};
    prob_grads[r] = Differentiate<Functor>(p.activation.spec, gate, up, vec8s[r], probs[r]);
    if (Functor::kGated) gate_bits = gate.bits;
    up_bits = up.bits;
  }
  const float share = ReduceOwnItem(prob_grads, [](float a, float b) { return a + b; });
  if (Across() < Min(rows, kVec8)) p.shares.At(block, top + Across()) = share;
  return vec8s;
}

template <typename Functor>
__global__ void __launch_bounds__(kThreads, 2)
    ActivationGradQuantKernel(const __grid_constant__ Parameters p, const Divisor blocks) {
  extern __shared__ Deferred deferred[];
  PdlWait();
  const auto [index, block] = blocks.Divide(blockIdx.x);
  const RowBlock row_block = p.quantisers[0].row_blocks[index];
  if (p.quantisers[0].Skips(row_block)) {
    if (threadIdx.x < row_block.rows) p.shares.At(block, row_block.first_row + threadIdx.x) = 0;
    return;
  }
  const auto later = blocks.Divide(Min(blockIdx.x + p.lead, gridDim.x - 1));
  const RowBlock later_row_block = p.quantisers[0].row_blocks[later.quotient];
  auto vec8s = DifferentiateTile<Functor>(p, row_block, block, *deferred);
  PrefetchTile<Functor>(p, later_row_block, later.remainder);
#pragma unroll 1
  for (int turn = 0;; ++turn) {
    const TilePlace place{p.quantisers[turn > 0], row_block.first_row, row_block.rows, index,
                          turn == 2 ? p.shares.count + block : block};
    QuantiseUsualTile(vec8s, place);
    if (turn == kPartsOf<Functor>) return;
#pragma unroll
    for (int r = 0; r < kVec8; ++r) vec8s[r] = {deferred->gate_and_up[turn][r][threadIdx.x]};
  }
}

}  // namespace

bool TryQuantiseActivationGrad(const GpuContext& ctx, const ActivationArgs<BFloat16>& activation,
                               const GroupQuantiser& x_grad, const GroupQuantiser& out) {
  if (activation.width % kQuantBlock != 0 || !HoldsVec8s(activation.x, activation.width) ||
      !x_grad.IsUsual() || !out.IsUsual() || ctx.max_shared_bytes() < kSharedBytes) {
    return false;
  }
  const ProbShares shares = ProbShares::For(ctx, activation);
  const Parameters parameters{
      activation, shares, {out, x_grad}, static_cast<uint32_t>(ctx.multiprocessors() / 2)};
  VisitActivation(activation.spec, [&](auto functor) {
    auto* kernel = ActivationGradQuantKernel<decltype(functor)>;
    Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               sizeof(Deferred)));
    Launch(ctx, kernel, {int64_t{out.row_block_count} * shares.count, kThreads, sizeof(Deferred)},
           parameters, Divisor(shares.count));
  });
  ForEach(ctx, activation.rows, shares);
  return true;
}

}  // namespace pmo
