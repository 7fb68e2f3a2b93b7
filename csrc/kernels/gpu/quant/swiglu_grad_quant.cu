// A SwiGLU's gradient, straight into codes. A block takes 128 columns of one band.
//
// Gate, up and the output's gradient each become one of three tiles to quantise. Two of them wait
// in shared memory, where each thread has places of its own, so that two blocks fit an SM.
#include "kernels/gpu/activation/swiglu_packs.cuh"
#include "kernels/gpu/ptx/intrinsics_matrix.cuh"
#include "kernels/gpu/quant/quant_tile.cuh"

namespace pmo {
namespace {

using namespace gpu;
using namespace tile;
using Loader = PlainLoader<BFloat16, true>;
using Octet = Loader::Octet;

struct Waiting {
  uint4 halves[2][kOctet][kThreads];
};
// With QuantiseTile's own, rounded up.
constexpr int kSharedBytes = sizeof(Waiting) + 24 * 1024;

struct Parameters {
  SwiGlu<BFloat16> swiglu;
  ProbShares shares;
  GroupQuantiser jobs[2];  // for out, and for x_grad
  uint32_t lead;           // from a block to the one that it prefetches for
};

// Two blocks to an SM cannot hide DRAM's latency, so each brings a later one's inputs into L2.
PMO_DEVICE void PrefetchTile(const Parameters& p, const Band& band, int32_t block) {
  const int32_t r = threadIdx.x / 2;
  if (p.jobs[0].KeepsCodesOf(band) || r >= band.rows) return;
  const int64_t width = p.swiglu.width, row = band.first_row + r;
  const int64_t column = block * kQuantBlock + threadIdx.x % 2 * kQuantBlock / 2;
  Prefetch(p.swiglu.x + 2 * row * width + column);
  Prefetch(p.swiglu.x + (2 * row + 1) * width + column);
  Prefetch(p.swiglu.out_grad + row * width + column);
}

// Returns the output's tile, and leaves the gradients of gate and up waiting.
PMO_DEVICE Array<Octet, kOctet> DifferentiateTile(const Parameters& p, const Band& band,
                                                  int32_t block, Waiting& waiting) {
  const int64_t width = p.swiglu.width, column = block * kQuantBlock + Across() * kOctet;
  const int32_t top = band.first_row + Down() * kOctet, rows = band.rows - Down() * kOctet;
  Array<Octet, kOctet> octets;
  Floats probs, prob_grads;
#pragma unroll
  for (int r = 0; r < kOctet; ++r) {
    const int64_t row = r < rows ? top + r : band.first_row;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      StartCopyIf(r < rows, SharedAddress(&waiting.halves[half][r][threadIdx.x]),
                  p.swiglu.x + (2 * row + half) * width + column);
    }
    octets[r] = {LoadOctet<true>(p.swiglu.out_grad + row * width + column, rows - r)};
    probs[r] = r < rows ? p.swiglu.probs.As<float>()[row] : 0;
  }
  EndCopyGroup();
  WaitForCopies<0>();
#pragma unroll
  for (int r = 0; r < kOctet; ++r) {
    uint4 &gate_bits = waiting.halves[0][r][threadIdx.x],
          &up_bits = waiting.halves[1][r][threadIdx.x];
    Octet gate{gate_bits}, up{up_bits};
    prob_grads[r] = Differentiate(gate, up, octets[r], probs[r]);
    gate_bits = gate.bits;
    up_bits = up.bits;
  }
  const float share = ReduceOwnItem(prob_grads, [](float a, float b) { return a + b; });
  if (Across() < Min(rows, kOctet)) p.shares.At(block, top + Across()) = share;
  return octets;
}

__global__ void __launch_bounds__(kThreads, 2)
    SwiGluGradQuantKernel(const __grid_constant__ Parameters p, const Divisor blocks) {
  extern __shared__ Waiting waiting[];
  WaitForPreviousKernel();
  const auto [index, block] = blocks.Divide(blockIdx.x);
  const Band band = p.jobs[0].bands[index];
  if (p.jobs[0].KeepsCodesOf(band)) {
    if (threadIdx.x < band.rows) p.shares.At(block, band.first_row + threadIdx.x) = 0;
    return;
  }
  const auto later = blocks.Divide(Min(blockIdx.x + p.lead, gridDim.x - 1));
  const Band later_band = p.jobs[0].bands[later.quotient];
  auto octets = DifferentiateTile(p, band, block, *waiting);
  PrefetchTile(p, later_band, later.remainder);
#pragma unroll 1
  for (int turn = 0;; ++turn) {
    const GroupQuantiser::Part part = p.jobs[turn > 0].UsualPartOf(band, index);
    QuantiseTile<Loader>(octets, part.quantiser, part.straight, part.transposed, 0,
                         turn == 2 ? p.shares.count + block : block, part.block_t);
    if (turn == 2) return;
#pragma unroll
    for (int r = 0; r < kOctet; ++r) octets[r] = {waiting->halves[turn][r][threadIdx.x]};
  }
}

}  // namespace

bool TryQuantiseSwiGluGrad(const GpuContext& ctx, const SwiGlu<BFloat16>& swiglu,
                           const GroupQuantiser& x_grad, const GroupQuantiser& out) {
  if (swiglu.width % kQuantBlock != 0 || !HoldsOctets(swiglu.x, swiglu.width) ||
      !x_grad.IsUsual() || !out.IsUsual() || ctx.max_shared_bytes() < kSharedBytes) {
    return false;
  }
  const ProbShares shares = ProbShares::For(ctx, swiglu);
  Check(cudaFuncSetAttribute(SwiGluGradQuantKernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             sizeof(Waiting)));
  Launch(
      ctx, SwiGluGradQuantKernel,
      {int64_t{out.band_count} * shares.count, kThreads, sizeof(Waiting)},
      Parameters{swiglu, shares, {out, x_grad}, static_cast<uint32_t>(ctx.multiprocessors() / 2)},
      Divisor(shares.count));
  ForEach(ctx, swiglu.rows, shares);
  return true;
}

}  // namespace pmo
