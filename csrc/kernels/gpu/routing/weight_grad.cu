// Each output element looks through its token's k pairs, so it is written once and repeated ids add
// up in order. A warp takes a token, and passes the pairs around by shuffles.
#include "kernels/funcs/weight_grad.h"
#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/common/launch.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kWarps = 8;
constexpr int kColumnsPerLane = 8;

// The bound keeps all tokens of a usual batch resident at once.
__global__ void __launch_bounds__(kWarps* kWarpSize, kMaxResidentWarps / kWarps)
    WeightGradKernel(const WeightGrad grad) {
  PdlWait();
  PdlLaunchDependents();
  if (GlobalWarp() >= grad.pairs.tokens) return;
  const int32_t token = GlobalWarp();
  const uint32_t k = grad.pairs.k, columns = grad.columns;
  bool saw_bad_value = false;
  for (uint32_t start = 0; start < columns; start += kColumnsPerLane * kWarpSize) {
    float sums[kColumnsPerLane] = {};
    for (uint32_t first = 0; first < k; first += kWarpSize) {
      int32_t lane_column = -1;
      float lane_value = 0;
      if (first + Lane() < k) {
        const int32_t pair = token * k + first + Lane();
        lane_value = grad.weights_grad[pair];
        const int32_t column = grad.Column(pair, first + Lane());
        if (grad.IsLive(pair)) {
          lane_column = column;
          saw_bad_value |= static_cast<uint32_t>(column) >= columns;
        }
      }
      for (LaneMask todo = Ballot(lane_column >= static_cast<int32_t>(start)); todo;
           todo &= todo - 1) {
        const int32_t offset = Shfl(lane_column, FirstLane(todo)) - start - Lane();
        const float value = Shfl(lane_value, FirstLane(todo));
#pragma unroll
        for (int i = 0; i < kColumnsPerLane; ++i) {
          if (offset == i * kWarpSize) sums[i] += value;
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kColumnsPerLane; ++i) {
      const uint32_t column = start + i * kWarpSize + Lane();
      if (column < columns) grad.out[int64_t{token} * columns + column] = sums[i];
    }
  }
#pragma unroll 1
  for (uint32_t choice = Lane(); saw_bad_value && choice < k; choice += kWarpSize)
    grad.Check(token, choice);
}

}  // namespace

void ScatterWeightGrad(const GpuContext& ctx, const WeightGrad& grad) {
  Launch(ctx, WeightGradKernel, {CeilDiv(grad.pairs.tokens, kWarps), kWarps * kWarpSize}, grad);
}

}  // namespace pmo
