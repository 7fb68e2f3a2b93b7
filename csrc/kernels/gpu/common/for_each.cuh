// Runs a functor with a thread or a warp for each index.
#pragma once

#include "kernels/funcs/for_each.h"
#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/common/launch.cuh"

namespace pmo {
namespace gpu {

inline constexpr int kForEachThreads = 256;

template <typename Functor>
__global__ void ForEachKernel(int64_t count, const Functor functor, Start start) {
  if (start == Start::kAfterEarlierKernels) PdlWait();
  PdlLaunchDependents();
  if (GlobalThread() < count) functor(GlobalThread());
  if (blockIdx.x == gridDim.x - 1) PdlWait();
}

template <typename Functor>
__global__ void ForEachWarpKernel(int64_t count, const Functor functor) {
  PdlWait();
  PdlLaunchDependents();
  if (GlobalWarp() < count) functor(Team{}, GlobalWarp());
}

}  // namespace gpu

template <typename Functor>
void ForEach(const GpuContext& ctx, int64_t count, const Functor& functor, Start start) {
  using namespace gpu;
  Launch(ctx, ForEachKernel<Functor>, {CeilDiv(count, kForEachThreads), kForEachThreads}, count,
         functor, start);
}

template <typename Functor>
void ForEachAsTeam(const GpuContext& ctx, int64_t count, int64_t, const Functor& functor) {
  using namespace gpu;
  Launch(ctx, ForEachWarpKernel<Functor>,
         {CeilDiv(count, kForEachThreads / kWarpSize), kForEachThreads}, count, functor);
}

}  // namespace pmo
