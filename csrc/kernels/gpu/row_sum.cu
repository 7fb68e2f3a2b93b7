// out[s] = sum over j of factor(s, j) * rows[row(s, j)]
//
// One warp gathers one piece of one token, so there are no atomics: the sum runs in choice order
// and rounds once. Memory bound: each thread has kChoices * kPacks loads in flight before its first
// add.
#include "kernels/funcs/row_sum.h"
#include "kernels/gpu/block.cuh"
#include "kernels/gpu/launch.cuh"
#include "kernels/gpu/pack.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kWarps = 2;

// The 1 in the launch bounds stops the compiler from saving registers by serialising the loads.
template <typename T, typename W, int N, int kChoices, int kPacks>
__global__ void __launch_bounds__(kWarps* kWarpSize, 1)
    SumRowsKernel(const RowSum<T, W> sum, const Divisor pieces) {
  using P = Pack<T, N>;
  if (blockIdx.x == gridDim.x - 1) WaitForPreviousKernel();
  const RowTerms<W>& terms = sum.terms;
  const auto [token, piece] = pieces.Divide(GlobalWarp());
  const int64_t packs = sum.width / N;
  if (token >= terms.pairs.tokens) return;
  const int64_t column = int64_t{piece} * kPacks * kWarpSize + Lane();

  typename P::Values totals[kPacks] = {};
#pragma unroll 1
  for (uint32_t first = 0; first < terms.pairs.k; first += kChoices) {
    int64_t lane_offset = -1;
    Acc<T> lane_factor = 0;
    if (Lane() < kChoices && first + Lane() < terms.pairs.k) {
      const Acc<T> factor =
          terms.Factor(Widen(terms.weights[token * terms.pairs.k + first + Lane()]));
      const int32_t row = terms.Row(token, first + Lane());
      if (factor != 0 && row != kNoRow) lane_offset = row * sum.width, lane_factor = factor;
    }
    P data[kChoices][kPacks] = {};
#pragma unroll
    for (int c = 0; c < kChoices; ++c) {
      const int64_t offset = FromLane(lane_offset, c);
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        if (offset >= 0 && column + p * kWarpSize < packs) {
          data[c][p] = P::Load(sum.rows + offset, column + p * kWarpSize);
        }
      }
    }
#pragma unroll
    for (int c = 0; c < kChoices; ++c) {
      const Acc<T> factor = FromLane(lane_factor, c);
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        const auto values = data[c][p].Widen();
#pragma unroll
        for (int i = 0; i < N; ++i) totals[p][i] += factor * values[i];
      }
    }
  }
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    if (column + p * kWarpSize >= packs) break;
    P::Of([&](int i) {
      return totals[p][i];
    }).Store(sum.out + token * sum.width, column + p * kWarpSize);
  }
}

template <int N, int kChoices, int kPacks, typename T, typename W>
void LaunchSum(const GpuContext& ctx, const RowSum<T, W>& sum) {
  const int64_t pieces = CeilDiv(sum.width / N, kPacks * kWarpSize);
  Launch(ctx, SumRowsKernel<T, W, N, kChoices, kPacks>,
         {CeilDiv(sum.terms.pairs.tokens * pieces, kWarps), kWarps * kWarpSize}, sum,
         PiecesPerToken(sum.terms.pairs.tokens, pieces));
}

}  // namespace

template <typename T, typename W>
void SumRows(const GpuContext& ctx, const RowSum<T, W>& sum) {
  const auto launch = [&](auto pack_size) {
    constexpr int N = decltype(pack_size)::value;
    if (sum.terms.pairs.k <= 2 || N == 1) return LaunchSum<N, 2, 4>(ctx, sum);
    if constexpr (N > 1) LaunchSum<N, 8, 1>(ctx, sum);
  };
  VisitPackSize(sum.width, launch, sum.rows, sum.out);
}

#define INSTANTIATE(T, W) template void SumRows(const GpuContext&, const RowSum<T, W>&);
PMO_FOR_EACH_ROW_SUM(INSTANTIATE)

}  // namespace pmo
