// Runs a job with a thread or a warp for each index.
#pragma once

#include "kernels/funcs/jobs.h"
#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/common/launch.cuh"

namespace pmo {
namespace gpu {

inline constexpr int kJobThreads = 256;

template <typename Job>
__global__ void JobKernel(int64_t count, const Job job, Start start) {
  if (start == Start::kAfterEarlierKernels) WaitForPreviousKernel();
  LetNextKernelStart();
  if (GlobalThread() < count) job(GlobalThread());
  if (blockIdx.x == gridDim.x - 1) WaitForPreviousKernel();
}

template <typename Job>
__global__ void TeamJobKernel(int64_t count, const Job job) {
  WaitForPreviousKernel();
  LetNextKernelStart();
  if (GlobalWarp() < count) job(Team{}, GlobalWarp());
}

}  // namespace gpu

template <typename Job>
void ForEach(const GpuContext& ctx, int64_t count, const Job& job, Start start) {
  using namespace gpu;
  Launch(ctx, JobKernel<Job>, {CeilDiv(count, kJobThreads), kJobThreads}, count, job, start);
}

template <typename Job>
void ForEachAsTeam(const GpuContext& ctx, int64_t count, int64_t, const Job& job) {
  using namespace gpu;
  Launch(ctx, TeamJobKernel<Job>, {CeilDiv(count, kJobThreads / kWarpSize), kJobThreads}, count,
         job);
}

}  // namespace pmo
