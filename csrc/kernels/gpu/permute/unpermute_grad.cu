// The gradient of the per-token sum, in one pass over the rows.
//
// A row that exactly one live pair names, as all are after a dispatch, is written by that pair's
// block while it also forms the weight's gradient. A small kernel first lists each row's claimants.
// Extra blocks then write the other rows: zeros if unclaimed, and otherwise the sum over the
// claimants in ascending order.
#include "kernels/funcs/unpermute.h"
#include "kernels/gpu/common/pack.cuh"
#include "kernels/gpu/permute/claims.cuh"
#include "kernels/gpu/permute/live_slots.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kMaxThreads = 128;
constexpr int kPacks = 2;
constexpr int kRowsPerExtraBlock = 16;

template <typename Real>
struct LivePairs {
  RowTerms terms;
  FaultSink faults = {};

  PMO_DEVICE void Check(int64_t pair) const {
    if (faults) TermCheck<Real>{terms, faults}(pair);
  }
  PMO_DEVICE int32_t Target(int64_t pair) const {
    return pair < terms.map.pairs.total() ? terms.LiveRow<Real>(pair) : kNoRow;
  }
};

template <typename T, int N>
PMO_DEVICE void WriteOtherRows(const RowUnpermuteGrad<T>& grad, const ClaimLists& lists,
                               int64_t first_row) {
  using P = Pack<T, N>;
  PdlWait();
  const bool has_row = Lane() < kRowsPerExtraBlock && first_row + Lane() < grad.terms.map.num_rows;
  const Claims mine = has_row ? lists.of_row[first_row + Lane()] : Claims{1, 0};
  const int64_t packs = grad.width / N;
  for (LaneMask todo = Ballot(mine.count != 1); todo; todo &= todo - 1) {
    const int lane = FirstLane(todo);
    const int32_t row = first_row + lane;
    const Claims claims{Shfl(mine.count, lane), Shfl(mine.head, lane)};
    // Whole warps stay in the loop, since they search together.
    for (int64_t column = threadIdx.x; column - Lane() < packs; column += blockDim.x) {
      typename P::Values total = {};
      for (int32_t done = 0, pair = -1; done < claims.count; ++done) {
        pair = lists.Next(LivePairs<Acc<T>>{grad.terms}, row, claims, pair);
        if (column >= packs) continue;
        const auto values =
            P::Load(grad.out_grad + pair / grad.terms.map.pairs.k * grad.width, column).Widen();
        const Acc<T> factor = grad.terms.template FactorOfPair<Acc<T>>(pair, row);
#pragma unroll
        for (int i = 0; i < N; ++i) total[i] += factor * values[i];
      }
      if (column < packs) {
        P::Of([&](int i) { return total[i]; }).Store(grad.rows_grad + row * grad.width, column);
      }
    }
  }
}

enum WeightOutput { kNone, kDot, kTerms };

template <typename T, int N, int kOutput>
PMO_DEVICE void WritePair(const RowUnpermuteGrad<T>& grad, const ClaimLists& lists, int32_t token,
                          int32_t row, int32_t weight_index, Acc<T> factor) {
  using P = Pack<T, N>;
  const int64_t packs = grad.width / N;
  Acc<T> dot = 0;
  bool owns_row = false;
#pragma unroll 1
  for (int64_t start = threadIdx.x; start < packs; start += kPacks * blockDim.x) {
    // Both stay 0 for a pair without a row, so that its products are 0 whatever out_grad holds.
    P out_grad[kPacks] = {}, data[kPacks] = {};
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      const int64_t column = start + p * blockDim.x;
      if (column >= packs || row == kNoRow) continue;
      out_grad[p] = P::Load(grad.out_grad + token * grad.width, column);
      if (kOutput != kNone) data[p] = P::Load(grad.rows + row * grad.width, column);
    }
    if (start == threadIdx.x) {
      PdlWait();
      owns_row =
          row != kNoRow && (factor != 0 || !grad.terms.zero_drops) && lists.of_row[row].count == 1;
    }
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      const int64_t column = start + p * blockDim.x;
      if (column >= packs) break;
      const auto g = out_grad[p].Widen(), x = data[p].Widen();
      if (owns_row) {
        // Adding 0 turns -0 into 0, as the sum that a shared row gets would.
        P::Of([&](int i) {
          return factor * g[i] + 0;
        }).Store(grad.rows_grad + row * grad.width, column);
      }
      if constexpr (kOutput == kDot) {
#pragma unroll
        for (int i = 0; i < N; ++i) dot += g[i] * x[i];
      } else if constexpr (kOutput == kTerms) {
        P::Of([&](int i) {
          return g[i] * x[i];
        }).Store(grad.weight_terms + weight_index * grad.width, column);
      }
    }
  }
  if constexpr (kOutput == kDot) {
    __shared__ Acc<T> slots[kWarpSize];
    dot = BlockSum(dot, slots);
    if (threadIdx.x == 0) grad.weights_grad.Store(weight_index, dot);
  }
}

// The block takes every `shares`-th of the token's live slots.
template <typename T, int N>
PMO_DEVICE void WriteLivePairs(const RowUnpermuteGrad<T>& grad, const ClaimLists& lists,
                               int32_t token, int32_t share, int32_t shares) {
  __shared__ int2 found[kMaxThreads / kWarpSize][kWarpSize];
#pragma unroll 1
  for (int64_t number = share, total = number + 1; number < total; number += shares) {
    LiveSlot mine;
    total = FindLiveSlots(grad.terms.map, token, number, found[Warp()], &mine);
    const int32_t row = Shfl(mine.row, 0);
    if (row == kNoRow) continue;
    const int32_t index = grad.terms.WeightIndex(token, Shfl(mine.slot, 0), row);
    WritePair<T, N, kDot>(grad, lists, token, row, index,
                          grad.terms.template Factor<Acc<T>>(index));
    __syncthreads();
  }
}

// Each token has `shares` blocks: with zero_drops, one for each pair. The extra blocks sit in the
// middle of the grid: at its start they could only wait for the lists, and at its end they would
// leave the GPU half idle.
template <typename T, int N, int kOutput, bool kZeroDrops>
__global__ void __launch_bounds__(kMaxThreads, 1)
    UnpermuteGradKernel(const RowUnpermuteGrad<T> grad, const ClaimLists lists,
                        const Divisor shares, uint32_t extra_blocks) {
  const uint32_t leading = (gridDim.x - extra_blocks) / 2;
  if (blockIdx.x >= leading && blockIdx.x - leading < extra_blocks) {
    return WriteOtherRows<T, N>(grad, lists, int64_t{blockIdx.x - leading} * kRowsPerExtraBlock);
  }
  const int32_t task = blockIdx.x < leading ? blockIdx.x : blockIdx.x - extra_blocks;
  const auto [token, share] = shares.Divide(task);
  if constexpr (kZeroDrops) {
    const RowMap& map = grad.terms.map;
    const int32_t entry = map.Entry(token, share);
    const Acc<T> factor = grad.terms.template Factor<Acc<T>>(task);
    WritePair<T, N, kOutput>(grad, lists, token,
                             map.InRange(entry) ? map.interleave(entry) : kNoRow, task, factor);
  } else {
    WriteLivePairs<T, N>(grad, lists, token, share, shares.value());
  }
}

template <int N, int kOutput, bool kZeroDrops = true, typename T>
void LaunchGrad(const GpuContext& ctx, const RowUnpermuteGrad<T>& grad, const ClaimLists& lists) {
  const RowMap& map = grad.terms.map;
  const int64_t extra_blocks = CeilDiv(map.num_rows, kRowsPerExtraBlock);
  const int64_t rows_per_token = CeilDiv(map.num_rows, Max(map.pairs.tokens, 1));
  const int64_t shares = kZeroDrops ? map.pairs.k : Min<int64_t>(rows_per_token, map.pairs.k);
  // Several passes over a row measure faster than one pass of more threads.
  constexpr int kPasses = 3;
  const int threads = ThreadsFor(CeilDiv(grad.width / N, kPacks * kPasses), kMaxThreads);
  Launch(ctx, UnpermuteGradKernel<T, N, kOutput, kZeroDrops>,
         {map.pairs.tokens * shares + extra_blocks, threads}, grad, lists, Divisor(shares),
         static_cast<uint32_t>(extra_blocks));
}

}  // namespace

template <typename T>
void UnpermuteRowsGrad(const GpuContext& ctx, const RowUnpermuteGrad<T>& grad) {
  const RowTerms& terms = grad.terms;
  const ClaimLists lists = ListClaims(ctx, LivePairs<Acc<T>>{terms, grad.map_faults},
                                      terms.map.pairs.total(), terms.map.num_rows);
  const auto launch = [&](auto pack_size) {
    constexpr int N = decltype(pack_size)::value;
    if constexpr (!std::is_same_v<T, double>) {  // only the gate dispatch ops take float64
      if (!terms.zero_drops) return LaunchGrad<N, kDot, false>(ctx, grad, lists);
    }
    if (grad.weights_grad) return LaunchGrad<N, kDot>(ctx, grad, lists);
    if (grad.weight_terms) return LaunchGrad<N, kTerms>(ctx, grad, lists);
    LaunchGrad<N, kNone>(ctx, grad, lists);
  };
  VisitPackSize(grad.width, launch, grad.rows, grad.out_grad, grad.rows_grad, grad.weight_terms);
}

#define INSTANTIATE(T) \
  template void UnpermuteRowsGrad(const GpuContext&, const RowUnpermuteGrad<T>&);
PMO_FOR_EACH_FLOAT(INSTANTIATE)

}  // namespace pmo
