// The GPU context, and clearing memory.
#include "core/context.h"
#include "kernels/funcs/fill.h"
#include "kernels/gpu/block.cuh"
#include "kernels/gpu/launch.cuh"

namespace pmo {
namespace {

using namespace gpu;

__global__ void ClearKernel(uint32_t* words, int64_t count) {
  LetNextKernelStart();
  WaitForPreviousKernel();
  if (GlobalThread() < count) words[GlobalThread()] = 0;
}

}  // namespace

DeviceGuard::DeviceGuard(int device) {
  Check(cudaGetDevice(&previous_));
  Check(cudaSetDevice(device));
}

DeviceGuard::~DeviceGuard() { cudaSetDevice(previous_); }

GpuContext::GpuContext(Allocator& allocator, void* stream, bool force_portable)
    : Context(allocator), stream_(stream) {
  int device = 0;
  Check(cudaGetDevice(&device));
  Check(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, device));
  Check(
      cudaDeviceGetAttribute(&max_shared_bytes_, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  // A newer GPU may be running code compiled from sm_80's PTX, so ask the code, not the device.
  cudaFuncAttributes code;
  Check(cudaFuncGetAttributes(&code, ClearKernel));
  hopper_ = code.ptxVersion >= 90 && !force_portable;
}

int64_t GpuContext::Read(const int64_t* value) const {
  int64_t copy = 0;
  Enqueue(/*kernel=*/false);
  Check(cudaMemcpyAsync(&copy, value, sizeof(copy), cudaMemcpyDeviceToHost, StreamOf(*this)));
  Check(cudaStreamSynchronize(StreamOf(*this)));
  return copy;
}

void FillZero(const GpuContext& ctx, void* memory, int64_t bytes) {
  if (bytes == 0) return;
  ctx.Enqueue(/*kernel=*/false);
  Check(cudaMemsetAsync(memory, 0, bytes, StreamOf(ctx)));
}

void gpu::ClearWords(const GpuContext& ctx, void* memory, int64_t bytes) {
  constexpr int kThreads = 512;
  const int64_t count = bytes / sizeof(uint32_t);
  Launch(ctx, ClearKernel, {CeilDiv(count, kThreads), kThreads}, static_cast<uint32_t*>(memory),
         count);
}

}  // namespace pmo
