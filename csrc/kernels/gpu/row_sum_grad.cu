// The gradient of the per-token sum, in one pass over the rows.
//
// A row that exactly one live pair names, as all are after a dispatch, is written by that pair's
// block while it also forms the weight's gradient. A small kernel first lists each row's claimants.
// Extra blocks then write the other rows: zeros if unclaimed, and otherwise the sum over the
// claimants in ascending order, so that no float is ever added atomically.
#include "kernels/funcs/row_sum.h"
#include "kernels/gpu/block.cuh"
#include "kernels/gpu/launch.cuh"
#include "kernels/gpu/pack.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kMaxThreads = 512;
constexpr int kRowsPerExtraBlock = 16;
constexpr int kLongestWalk = 32;

// A linked list in no fixed order. Links are pair numbers plus one, so that cleared memory is
// empty.
struct Claims {
  int32_t count;
  int32_t head;
};

struct ClaimLists {
  Claims* of_row;
  int32_t* next;  // by pair
};

template <typename T>
PMO_DEVICE Acc<T> FactorOf(const RowTerms<T>& terms, int32_t pair) {
  return terms.Factor(Widen(terms.weights[pair]));
}

template <typename T>
PMO_DEVICE int32_t ClaimedRow(const RowTerms<T>& terms, int64_t pair) {
  if (pair >= terms.pairs.total()) return kNoRow;
  const auto [token, choice] = terms.pairs.by_k.Divide(pair);
  const int32_t row = terms.Row(token, choice);
  return FactorOf(terms, pair) != 0 ? row : kNoRow;
}

template <typename T>
__global__ void ClaimKernel(const RowTerms<T> terms, const ClaimLists lists) {
  LetNextKernelStart();
  const int32_t row = ClaimedRow(terms, GlobalThread());
  WaitForPreviousKernel();
  if (row == kNoRow) return;
  atomicAdd(&lists.of_row[row].count, 1);
  lists.next[GlobalThread()] = atomicExch(&lists.of_row[row].head, GlobalThread() + 1);
}

// The row's lowest claimant above `after`, which must exist. Walking the list costs its length each
// time, so for a long one the warp searches the pairs instead.
template <typename T>
PMO_DEVICE int32_t NextClaimant(const RowTerms<T>& terms, const ClaimLists& lists, int32_t row,
                                Claims claims, int32_t after) {
  if (claims.count <= kLongestWalk) {
    int32_t lowest = INT32_MAX;
    for (int32_t link = claims.head; link != 0; link = lists.next[link - 1]) {
      if (link - 1 > after) lowest = Min(lowest, link - 1);
    }
    return lowest;
  }
  for (int64_t first = after + 1;; first += kWarpSize) {
    const LaneMask found = LanesWhere(ClaimedRow(terms, first + Lane()) == row);
    if (found) return first + FirstLane(found);
  }
}

template <typename T, int N>
PMO_DEVICE void WriteOtherRows(const RowSumGrad<T>& grad, const ClaimLists& lists,
                               int64_t first_row) {
  using P = Pack<T, N>;
  WaitForPreviousKernel();
  const bool has_row = Lane() < kRowsPerExtraBlock && first_row + Lane() < grad.terms.num_rows;
  const Claims mine = has_row ? lists.of_row[first_row + Lane()] : Claims{1, 0};
  const int64_t packs = grad.width / N;
  for (LaneMask todo = LanesWhere(mine.count != 1); todo; todo &= todo - 1) {
    const int lane = FirstLane(todo);
    const int32_t row = first_row + lane;
    const Claims claims{FromLane(mine.count, lane), FromLane(mine.head, lane)};
    // Whole warps stay in the loop, since they search together.
    for (int64_t column = threadIdx.x; column - Lane() < packs; column += blockDim.x) {
      typename P::Values total = {};
      for (int32_t done = 0, pair = -1; done < claims.count; ++done) {
        pair = NextClaimant(grad.terms, lists, row, claims, pair);
        if (column >= packs) continue;
        const auto values =
            P::Load(grad.out_grad + pair / grad.terms.pairs.k * grad.width, column).Widen();
        const Acc<T> factor = FactorOf(grad.terms, pair);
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

// The block takes kChoices pairs of one token.
template <typename T, int N, int kOutput, int kChoices, int kPacks>
PMO_DEVICE void WritePairs(const RowSumGrad<T>& grad, const ClaimLists& lists, uint32_t task) {
  using P = Pack<T, N>;
  const RowTerms<T>& terms = grad.terms;
  const uint32_t groups = CeilDiv(terms.pairs.k, kChoices);
  const int32_t token = task / groups, first = task % groups * kChoices;
  const int choices = Min(kChoices, terms.pairs.k - first);
  const int32_t first_pair = token * terms.pairs.k + first;
  const int64_t packs = grad.width / N;

  int32_t rows[kChoices];
  Acc<T> factors[kChoices], dots[kChoices] = {};
  bool owned[kChoices];
  const int mine = Min(Lane(), choices - 1);
  const Acc<T> lane_factor = FactorOf(terms, first_pair + mine);
  const int32_t lane_row = terms.Row(token, first + mine);
#pragma unroll
  for (int c = 0; c < kChoices; ++c) {
    rows[c] = c < choices ? FromLane(lane_row, c) : kNoRow;
    factors[c] = FromLane(lane_factor, c);
  }
#pragma unroll 1
  for (int64_t start = threadIdx.x; start < packs; start += kPacks * blockDim.x) {
    P out_grad[kPacks] = {}, data[kChoices][kPacks] = {};
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      const int64_t column = start + p * blockDim.x;
      if (column >= packs) break;
      out_grad[p] = P::Load(grad.out_grad + token * grad.width, column);
#pragma unroll
      for (int c = 0; c < kChoices; ++c) {
        if (kOutput != kNone && rows[c] != kNoRow) {
          data[c][p] = P::LoadOnce(grad.rows + rows[c] * grad.width, column);
        }
      }
    }
    if (start == threadIdx.x) {
      WaitForPreviousKernel();
#pragma unroll
      for (int c = 0; c < kChoices; ++c) {
        owned[c] = rows[c] != kNoRow && factors[c] != 0 && lists.of_row[rows[c]].count == 1;
      }
    }
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      const int64_t column = start + p * blockDim.x;
      if (column >= packs) break;
      const auto g = out_grad[p].Widen();
#pragma unroll
      for (int c = 0; c < kChoices; ++c) {
        if (owned[c]) {
          // Adding 0 turns -0 into 0, as the sum that a shared row gets would.
          P::Of([&](int i) {
            return factors[c] * g[i] + 0;
          }).Store(grad.rows_grad + rows[c] * grad.width, column);
        }
        const auto x = data[c][p].Widen();
        if constexpr (kOutput == kDot) {
#pragma unroll
          for (int i = 0; i < N; ++i) dots[c] += g[i] * x[i];
        }
        if (kOutput == kTerms && c < choices) {
          P::Of([&](int i) {
            return rows[c] == kNoRow ? 0 : g[i] * x[i];
          }).Store(grad.weight_terms + (first_pair + c) * grad.width, column);
        }
      }
    }
  }
  if constexpr (kOutput == kDot) {
    __shared__ Acc<T> warp_dots[kChoices][kMaxThreads / kWarpSize];
#pragma unroll
    for (int c = 0; c < kChoices; ++c) {
      const Acc<T> dot = WarpSum(dots[c]);
      if (Lane() == 0) warp_dots[c][Warp()] = rows[c] == kNoRow ? 0 : dot;
    }
    __syncthreads();
    if (threadIdx.x >= choices) return;
    Acc<T> dot = 0;
#pragma unroll 1
    for (int warp = 0; warp < WarpsPerBlock(); ++warp) dot += warp_dots[threadIdx.x][warp];
    grad.weights_grad[first_pair + threadIdx.x] = Narrow<T>(dot);
  }
}

// The extra blocks sit in the middle of the grid: at its start they could only wait for the lists,
// and at its end they would leave the GPU half idle.
template <typename T, int N, int kOutput, int kChoices, int kPacks>
__global__ void __launch_bounds__(kMaxThreads, 1)
    SumRowsGradKernel(const RowSumGrad<T> grad, const ClaimLists lists, uint32_t extra_blocks) {
  const uint32_t leading = (gridDim.x - extra_blocks) / 2;
  if (blockIdx.x >= leading && blockIdx.x - leading < extra_blocks) {
    return WriteOtherRows<T, N>(grad, lists, int64_t{blockIdx.x - leading} * kRowsPerExtraBlock);
  }
  WritePairs<T, N, kOutput, kChoices, kPacks>(
      grad, lists, blockIdx.x < leading ? blockIdx.x : blockIdx.x - extra_blocks);
}

template <int N, int kOutput, int kChoices, int kPacks, typename T>
void LaunchGrad(const GpuContext& ctx, const RowSumGrad<T>& grad, const ClaimLists& lists) {
  const PairCount pairs = grad.terms.pairs;
  const uint32_t extra_blocks = CeilDiv(grad.terms.num_rows, kRowsPerExtraBlock);
  const int64_t work = CeilDiv(grad.width / N, kPacks);
  const int64_t passes = Max<int64_t>(CeilDiv(work, Tune("T_SG_T", 256)), 1);
  Launch(ctx, SumRowsGradKernel<T, N, kOutput, kChoices, kPacks>,
         {pairs.tokens * CeilDiv(pairs.k, kChoices) + extra_blocks,
          ThreadsFor(CeilDiv(work, passes), kMaxThreads)},
         grad, lists, extra_blocks);
}

}  // namespace

template <typename T>
void SumRowsGrad(const GpuContext& ctx, const RowSumGrad<T>& grad) {
  constexpr int kClaimThreads = 256;
  const RowTerms<T>& terms = grad.terms;
  const ClaimLists lists{ctx.Scratch<Claims>(terms.num_rows),
                         ctx.Scratch<int32_t>(terms.pairs.total())};
  if (terms.num_rows > 0) {
    ClearWords(ctx, lists.of_row, terms.num_rows * sizeof(Claims));
    Launch(ctx, ClaimKernel<T>, {CeilDiv(terms.pairs.total(), kClaimThreads), kClaimThreads}, terms,
           lists);
  }
  const auto launch = [&](auto pack_size) {
    constexpr int N = decltype(pack_size)::value;
    VisitAtLeast<kNone, kDot, kTerms>(
        grad.weights_grad   ? kDot
        : grad.weight_terms ? kTerms
                            : kNone,
        [&](auto output) {
          constexpr int kOutput = decltype(output)::value;
          if constexpr (N == 8 && std::is_same_v<T, BFloat16> && kOutput == kDot) {
            if (Tune("T_SG", 0) == 1) return LaunchGrad<N, kOutput, 1, 2>(ctx, grad, lists);
            if (Tune("T_SG", 0) == 2) return LaunchGrad<N, kOutput, 1, 4>(ctx, grad, lists);
            if (Tune("T_SG", 0) == 3) return LaunchGrad<N, kOutput, 8, 1>(ctx, grad, lists);
            if (Tune("T_SG", 0) == 4) return LaunchGrad<N, kOutput, 2, 1>(ctx, grad, lists);
          }
          LaunchGrad<N, kOutput, 2, 2>(ctx, grad, lists);
        });
  };
  VisitPackSize(grad.width, launch, grad.rows, grad.out_grad, grad.rows_grad, grad.weight_terms);
}

#define INSTANTIATE(T) template void SumRowsGrad(const GpuContext&, const RowSumGrad<T>&);
PMO_FOR_EACH_FLOAT(INSTANTIATE)

}  // namespace pmo
