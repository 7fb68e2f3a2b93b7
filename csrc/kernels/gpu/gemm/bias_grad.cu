// A block takes 128 columns of one group. Each of its half warps sums every 16th row, and the
// partial sums are then added in order, so the bits never vary. Memory bound.
#include "kernels/funcs/group_sum.h"
#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/quant/quant_tile.cuh"

namespace pmo {
namespace {

using namespace gpu;
using namespace tile;

constexpr int kRowSlots = kThreads / kRunLanes, kInFlight = 8;

template <typename Loader>
__global__ void __launch_bounds__(kThreads, 2)
    BiasGradKernel(const GroupSum sum, const Divisor blocks) {
  __shared__ float partial[kRowSlots][kQuantBlock];
  PdlWait();
  const Divisor::Result place = blocks.Divide(blockIdx.x);
  const int32_t group = place.quotient, left = place.remainder * kQuantBlock;
  int64_t before = 0;
  for (int32_t g = Lane(); g < group; g += kWarpSize) before += sum.groups.Size(g);
  const int32_t start = Min<int64_t>(WarpSum(before), sum.groups.rows);
  const int32_t end = Min(start + sum.groups.Size(group), sum.groups.rows);
  const int32_t column = left + Across() * kVec8;
  Floats totals = {};
#pragma unroll 1
  for (int32_t first = start + Down(); first < end; first += kInFlight * kRowSlots) {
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
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const Floats values = vec8s[i].Widen();
#pragma unroll
      for (int c = 0; c < kVec8; ++c) totals[c] = fmaf(factors[i], values[c], totals[c]);
    }
  }
#pragma unroll
  for (int c = 0; c < kVec8; ++c) partial[Down()][Across() * kVec8 + c] = totals[c];
  __syncthreads();
  if (threadIdx.x >= Min(kQuantBlock, sum.source.columns - left)) return;
  float total = 0;
#pragma unroll
  for (int slot = 0; slot < kRowSlots; ++slot) total += partial[slot][threadIdx.x];
  sum.out.Store(int64_t{group} * sum.source.columns + left + threadIdx.x, total);
}

}  // namespace

void SumGroups(const GpuContext& ctx, const GroupSum& sum) {
  const QuantSource& source = sum.source;
  VisitLoader<SourceKind::kBFloat16, SourceKind::kFloat16, SourceKind::kFloat32, SourceKind::kFp8>(
      source, SuitsVectors(source, source.data), [&](auto loader) {
        Launch(ctx, BiasGradKernel<decltype(loader)>,
               {int64_t{sum.groups.count} * source.blocks(), kThreads}, sum,
               Divisor(source.blocks()));
      });
}

}  // namespace pmo
