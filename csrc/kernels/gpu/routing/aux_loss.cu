// The loss needs only the sum of counts[e] * probs[s, e], not the column sums of probs, so each
// block reduces its rows to one number. A last block adds those; it handles the masks while it
// waits.
#include "kernels/funcs/aux_loss.h"
#include "kernels/funcs/fill.h"
#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/common/pack.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kThreads = 256;
constexpr int kRows = 16;  // in flight for each thread
constexpr int kBlocksPerMultiprocessor = 8;

// Lays a grid over a [rows, columns] table so that a thread stays in its column as it moves down.
struct TableWalk {
  int across_bits = 0;  // a row takes 2^across_bits threads
  Divisor blocks;       // for each table; a grid may walk several

  TableWalk(const GpuContext& ctx, int64_t rows, int64_t columns) {
    while (ColumnStep() < Min<int64_t>(columns, kThreads)) ++across_bits;
    blocks = Divisor(Min<int64_t>(CeilDiv(rows, (kThreads >> across_bits) * kRows),
                                  kBlocksPerMultiprocessor * ctx.multiprocessors()));
  }
  PMO_DEVICE int64_t Table() const { return blocks.Divide(blockIdx.x).quotient; }
  PMO_HOST_DEVICE int ColumnStep() const { return 1 << across_bits; }
  PMO_DEVICE int FirstColumn() const { return threadIdx.x & (ColumnStep() - 1); }
  PMO_DEVICE int FirstRow() const {
    return (blocks.Divide(blockIdx.x).remainder * kThreads + threadIdx.x) >> across_bits;
  }
  PMO_DEVICE int RowStep() const { return blocks.value() * kThreads >> across_bits; }
};

// Integer sums are exact, so atomics keep the result repeatable.
__global__ void SumCountsKernel(const int64_t* counts, int64_t rows, int32_t experts,
                                const TableWalk walk, int64_t* totals) {
  PdlWait();
  for (int64_t e = walk.FirstColumn(); e < experts; e += walk.ColumnStep()) {
    unsigned long long sum = 0;
    for (int64_t row = walk.FirstRow(); row < rows; row += walk.RowStep())
      sum += counts[row * experts + e];
    if (sum != 0) atomicAdd(reinterpret_cast<unsigned long long*>(totals + e), sum);
  }
}

template <typename T, typename Count, int N>
__global__ void __launch_bounds__(kThreads, 1)
    WeightedSumKernel(const AuxLoss<T, Count> aux, const TableWalk walk, Acc<T>* partials) {
  using P = Pack<T, N>;
  __shared__ Acc<T> slots[kWarpSize];
  // In this order, the next kernel can read the counts without waiting for this one.
  PdlWait();
  PdlLaunchDependents();
  Acc<T> total = 0;
  for (int64_t column = walk.FirstColumn(); column < aux.experts / N; column += walk.ColumnStep()) {
    Count counts[N];
#pragma unroll
    for (int i = 0; i < N; ++i) counts[i] = aux.counts[walk.Table() * aux.experts + column * N + i];
    typename P::Values sums = {};
    for (int64_t first = walk.FirstRow(); first < aux.tokens; first += kRows * walk.RowStep()) {
      P data[kRows] = {};
      const int remaining = Min<int64_t>(aux.tokens - first, INT32_MAX);
      const T* row = aux.probs + (walk.Table() * aux.tokens + first) * aux.experts;
#pragma unroll
      for (int r = 0; r < kRows; ++r, row += int64_t{walk.RowStep()} * aux.experts) {
        if (r * walk.RowStep() < remaining) data[r] = {LoadOnce(P::At(row, column))};
      }
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const auto values = data[r].Widen();
#pragma unroll
        for (int i = 0; i < N; ++i) sums[i] += values[i];
      }
    }
#pragma unroll
    for (int i = 0; i < N; ++i) total += sums[i] * counts[i];
  }
  total = BlockSum(total, slots);
  if (threadIdx.x == 0) partials[blockIdx.x] = total;
}

template <typename T, typename Count>
__global__ void FinishKernel(const AuxLoss<T, Count> aux, const Acc<T>* partials, int count) {
  using Real = Acc<T>;
  __shared__ Real slots[2][kWarpSize];
  const auto sum = [&](int slot, int64_t size, const auto& term) {
    Real total = 0;
#pragma unroll 8
    for (int64_t i = threadIdx.x; i < size; i += blockDim.x) total += term(i);
    return BlockSum(total, slots[slot]);
  };
  const Real mask_sum = sum(0, aux.has_tokens_mask ? aux.tokens : 0,
                            [&](int64_t s) { return Widen(aux.tokens_mask[s]); });
  const auto scales = aux.ScalesFor(mask_sum, sum(1, aux.dispatch_tokens, [&](int64_t i) {
                                      return aux.dispatch_tokens_mask[i];
                                    }));
  for (int64_t e = threadIdx.x; aux.length && e < aux.experts; e += blockDim.x) {
    aux.ce[e] = Narrow<T>(aux.counts[e] / scales.length);
  }
  if (Warp() != 0) return;
  if (Lane() == 0 && aux.length) *aux.length = Narrow<T>(scales.length);
  PdlWait();
  Real total = 0;
#pragma unroll 1
  for (int first = Lane(); first < count; first += 4 * kWarpSize) {
#pragma unroll
    for (int i = first; i < first + 4 * kWarpSize; i += kWarpSize)
      total += i < count ? partials[i] : 0;
  }
  total = WarpSum(total);
  if (Lane() == 0) *aux.loss = Narrow<T>(total / scales.length * scales.loss);
}

template <typename T, int N>
__global__ void AuxLossGradKernel(const AuxLossGrad<T> grad, const TableWalk walk) {
  PdlWait();
  const Acc<T> factor =
      Widen(*grad.loss_grad) * grad.gain / (grad.length ? Widen(*grad.length) : 1);
  for (int64_t column = walk.FirstColumn(); column < grad.experts / N;
       column += walk.ColumnStep()) {
    const auto pack = Pack<T, N>::Of(
        [&](int i) { return factor * grad.ce.template Load<Acc<T>>(column * N + i); });
    for (int64_t row = walk.FirstRow(); row < grad.tokens; row += walk.RowStep()) {
      pack.Store(grad.probs_grad + row * grad.experts, column);
    }
  }
}

const int64_t* SumCountRows(const GpuContext& ctx, const int64_t* counts, int64_t rows,
                            int32_t experts) {
  if (rows == 1) return counts;
  int64_t* totals = ctx.Scratch<int64_t>(experts);
  ClearWords(ctx, totals, experts * sizeof(int64_t));
  const TableWalk walk(ctx, rows, experts);
  Launch(ctx, SumCountsKernel, {walk.blocks.value(), kThreads}, counts, rows, experts, walk,
         totals);
  return totals;
}

}  // namespace

template <typename T, typename Count>
void ComputeAuxLoss(const GpuContext& ctx, const AuxLoss<T, Count>& given) {
  AuxLoss<T, Count> aux = given;
  if constexpr (std::is_integral_v<Count>) {
    aux.counts = SumCountRows(ctx, given.counts, given.count_rows, given.experts);
  }
  const auto launch = [&](auto pack_size) {
    constexpr int N = decltype(pack_size)::value;
    const TableWalk walk(ctx, aux.tokens, aux.experts / N);
    // At least one, since the last kernel relies on it to have waited for the counts.
    const int blocks = aux.sequences * walk.blocks.value();
    Acc<T>* partials = ctx.Scratch<Acc<T>>(blocks);
    Launch(ctx, WeightedSumKernel<T, Count, N>, {blocks, kThreads}, aux, walk, partials);
    Launch(ctx, FinishKernel<T, Count>, {1, kThreads}, aux, partials, blocks);
  };
  VisitPackSize(aux.experts, launch, aux.probs);
}

template <typename T>
void ComputeAuxLossGrad(const GpuContext& ctx, const AuxLossGrad<T>& grad) {
  const auto launch = [&](auto pack_size) {
    constexpr int N = decltype(pack_size)::value;
    const TableWalk walk(ctx, grad.tokens, grad.experts / N);
    Launch(ctx, AuxLossGradKernel<T, N>, {walk.blocks.value(), kThreads}, grad, walk);
  };
  VisitPackSize(grad.experts, launch, grad.probs_grad);
}

#define INSTANTIATE(T, Count) \
  template void ComputeAuxLoss(const GpuContext&, const AuxLoss<T, Count>&);
PMO_FOR_EACH_AUX_LOSS(INSTANTIATE)
#define INSTANTIATE_GRAD(T) \
  template void ComputeAuxLossGrad(const GpuContext&, const AuxLossGrad<T>&);
PMO_FOR_EACH_FLOAT(INSTANTIATE_GRAD)

}  // namespace pmo
