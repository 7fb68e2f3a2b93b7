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

constexpr int kMaxThreads = 128;
constexpr int kPacks = 2;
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

template <typename T, int N, int kOutput>
PMO_DEVICE void WritePair(const RowSumGrad<T>& grad, const ClaimLists& lists, int32_t pair) {
  using P = Pack<T, N>;
  const auto [token, choice] = grad.terms.pairs.by_k.Divide(pair);
  const Acc<T> factor = FactorOf(grad.terms, pair);
  const int32_t row = grad.terms.Row(token, choice);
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
      WaitForPreviousKernel();
      owns_row = row != kNoRow && factor != 0 && lists.of_row[row].count == 1;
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
        }).Store(grad.weight_terms + pair * grad.width, column);
      }
    }
  }
  if constexpr (kOutput == kDot) {
    __shared__ Acc<T> slots[kWarpSize];
    dot = BlockSum(dot, slots);
    if (threadIdx.x == 0) grad.weights_grad[pair] = Narrow<T>(dot);
  }
}

// One block for each pair. The extra blocks sit in the middle of the grid: at its start they could
// only wait for the lists, and at its end they would leave the GPU half idle.
template <typename T, int N, int kOutput>
__global__ void __launch_bounds__(kMaxThreads, 1)
    SumRowsGradKernel(const RowSumGrad<T> grad, const ClaimLists lists, uint32_t extra_blocks) {
  const uint32_t leading = grad.terms.pairs.total() / 2;
  if (blockIdx.x >= leading && blockIdx.x - leading < extra_blocks) {
    return WriteOtherRows<T, N>(grad, lists, int64_t{blockIdx.x - leading} * kRowsPerExtraBlock);
  }
  WritePair<T, N, kOutput>(grad, lists,
                           blockIdx.x < leading ? blockIdx.x : blockIdx.x - extra_blocks);
}

template <int N, int kOutput, typename T>
void LaunchGrad(const GpuContext& ctx, const RowSumGrad<T>& grad, const ClaimLists& lists) {
  const int64_t extra_blocks = CeilDiv(grad.terms.num_rows, kRowsPerExtraBlock);
  // Several passes over a row measure faster than one pass of more threads.
  constexpr int kPasses = 3;
  const int threads = ThreadsFor(CeilDiv(grad.width / N, kPacks * kPasses), kMaxThreads);
  Launch(ctx, SumRowsGradKernel<T, N, kOutput>, {grad.terms.pairs.total() + extra_blocks, threads},
         grad, lists, static_cast<uint32_t>(extra_blocks));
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
    if (grad.weights_grad) return LaunchGrad<N, kDot>(ctx, grad, lists);
    if (grad.weight_terms) return LaunchGrad<N, kTerms>(ctx, grad, lists);
    LaunchGrad<N, kNone>(ctx, grad, lists);
  };
  VisitPackSize(grad.width, launch, grad.rows, grad.out_grad, grad.rows_grad, grad.weight_terms);
}

#define INSTANTIATE(T) template void SumRowsGrad(const GpuContext&, const RowSumGrad<T>&);
PMO_FOR_EACH_FLOAT(INSTANTIATE)

}  // namespace pmo
