// A thread's place in a one-dimensional launch, and sums across threads in a fixed order.
#pragma once

#include "kernels/gpu/ptx/intrinsics.cuh"

namespace pmo::gpu {

PMO_DEVICE int Lane() { return threadIdx.x % kWarpSize; }
PMO_DEVICE LaneMask LowerLanes() { return (LaneMask{1} << Lane()) - 1; }
PMO_DEVICE int Warp() { return threadIdx.x / kWarpSize; }
// The same, in a form that tells the compiler that branches on it keep the warp together.
PMO_DEVICE int UniformWarp() { return Shfl(Warp(), 0); }
PMO_DEVICE int WarpsPerBlock() { return blockDim.x / kWarpSize; }
PMO_DEVICE int64_t GlobalThread() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
PMO_DEVICE int64_t GlobalWarp() { return int64_t{blockIdx.x} * WarpsPerBlock() + Warp(); }

template <typename Real>
PMO_DEVICE Real WarpSum(Real value) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value += ShflXor(value, distance);
  }
  return value;
}

// Gives every thread the block's sum. It has one barrier, so two calls in a row need different
// `slots`, each kWarpSize long in shared memory.
template <typename Real>
PMO_DEVICE Real BlockSum(Real value, Real* slots) {
  value = WarpSum(value);
  if (Lane() == 0) slots[Warp()] = value;
  __syncthreads();
  return WarpSum(Lane() < WarpsPerBlock() ? slots[Lane()] : Real{0});
}

// A warp, for code that one thread runs on the CPU. A set of members is a bit mask.
struct Team {
  using Total = float;

  PMO_DEVICE static int rank() { return Lane(); }
  PMO_DEVICE static int size() { return kWarpSize; }
  PMO_DEVICE static void Sync() { SyncWarp(); }
  PMO_DEVICE static LaneMask Where(bool holds) { return Ballot(holds); }
  PMO_DEVICE static int Count(LaneMask members) { return Popcount(members); }
  PMO_DEVICE static int CountBelow(LaneMask members) { return Popcount(members & LowerLanes()); }
  PMO_DEVICE static int32_t FromFirst(LaneMask members, int32_t value) {
    return Shfl(value, FirstLane(members));
  }
  PMO_DEVICE static float Max(float value) {
#pragma unroll
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      value = fmaxf(value, ShflXor(value, distance));
    }
    return value;
  }
  template <typename Real>
  PMO_DEVICE static Real Sum(Real value) {
    return WarpSum(value);
  }
};

}  // namespace pmo::gpu
