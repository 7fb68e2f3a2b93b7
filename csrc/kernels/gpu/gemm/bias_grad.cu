// A block takes 128 columns of one group. Each of its half warps sums every 16th row, and the
// partial sums are then added in order, so the bits never vary. Memory bound.
#include "kernels/funcs/group_sum.h"
#include "kernels/gpu/common/for_each.cuh"
#include "kernels/gpu/quant/quant_tile.cuh"

namespace pmo {
namespace {

using namespace gpu;
using namespace tile;

constexpr int kRowSlots = kThreads / kRunLanes, kInFlight = 8;

template <typename Loader>
__global__ void __launch_bounds__(kThreads, 2)
    BiasGradKernel(const GroupSum sum, const Divisor groups) {
  __shared__ float partial[kRowSlots][kQuantBlock];
  PdlWait();
  // Blocks that run together take the same columns, so tokens that several groups read stay in L2.
  const Divisor::Result place = groups.Divide(blockIdx.x);
  const int32_t group = place.remainder, block = place.quotient, left = block * kQuantBlock;
  const int64_t first_value = int64_t{group} * sum.source.columns;
  int64_t before = 0;
  for (int32_t g = Lane(); g < group; g += kWarpSize) before += sum.groups.Size(g);
  const int32_t start = Min<int64_t>(WarpSum(before), sum.groups.rows);
  const int32_t end = Min(start + sum.groups.Size(group), sum.groups.rows);
  const int32_t column = left + Across() * kVec8;
  Floats totals = {}, bias = {};
#pragma unroll
  for (int c = 0; c < kVec8; ++c) {
    if (sum.bias && column + c < sum.source.columns)
      bias[c] = sum.bias.Load(first_value + column + c);
  }
#pragma unroll 1
  for (int32_t top = start; top < end; top += kInFlight * kRowSlots) {
    const int32_t first = top + Down();
    int32_t rows[kInFlight];
    float factors[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int32_t row = Min(first + i * kRowSlots, end - 1);
      rows[i] = sum.source_rows ? sum.source_rows[row] : row;
      factors[i] = sum.factors && first + i * kRowSlots < end ? sum.factors[row] : 1;
    }
    const auto vec8s = LoadVec8s<Loader, kInFlight>(sum.source, [&](int i) {
      return Vec8Place{rows[i], column,
                       first + i * kRowSlots < end ? sum.source.columns - column : 0};
    });
    Array<float, kInFlight> dots = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const Floats values = vec8s[i].Widen();
#pragma unroll
      for (int c = 0; c < kVec8; ++c) {
        totals[c] = fmaf(factors[i], values[c], totals[c]);
        dots[i] = fmaf(bias[c], values[c], dots[i]);
      }
    }
    if (!sum.bias) continue;
    const float share = ReduceOwnItem(dots, [](float a, float b) { return a + b; });
    const int32_t row = first + Across() * kRowSlots;
    if (Across() < kInFlight && row < end)
      sum.shares[int64_t{block} * sum.groups.rows + row] = share;
  }
  if (!sum.out) return;
#pragma unroll
  for (int c = 0; c < kVec8; ++c) partial[Down()][Across() * kVec8 + c] = totals[c];
  __syncthreads();
  if (threadIdx.x >= Min(kQuantBlock, sum.source.columns - left)) return;
  float total = 0;
#pragma unroll
  for (int slot = 0; slot < kRowSlots; ++slot) total += partial[slot][threadIdx.x];
  sum.out.Store(first_value + left + threadIdx.x, total);
}

}  // namespace

void SumGroups(const GpuContext& ctx, const GroupSum& sum) {
  const QuantSource& source = sum.source;
  VisitLoader<SourceKind::kBFloat16, SourceKind::kFloat16, SourceKind::kFloat32, SourceKind::kFp8>(
      source, SuitsVectors(source, source.data), [&](auto loader) {
        Launch(ctx, BiasGradKernel<decltype(loader)>,
               {int64_t{sum.groups.count} * source.blocks(), kThreads}, sum,
               Divisor(sum.groups.count));
      });
}

template void ForEach(const GpuContext&, int64_t, const AddShares&, Start);

}  // namespace pmo
