// The GPU context, and filling memory.
#include "core/context.h"
#include "kernels/funcs/fill.h"
#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/common/host_words.cuh"
#include "kernels/gpu/common/launch.cuh"

namespace pmo {
namespace {

using namespace gpu;

__global__ void ClearKernel(uint32_t* words, int64_t count) {
  PdlLaunchDependents();
  PdlWait();
  if (GlobalThread() < count) words[GlobalThread()] = 0;
}

__global__ void StoreArgumentKernel(const __grid_constant__ HostWords words) {
  PdlLaunchDependents();
  words.Store();
  PdlWait();
}

}  // namespace

DeviceGuard::DeviceGuard(int device) {
  Check(cudaGetDevice(&previous_));
  Check(cudaSetDevice(device));
}

DeviceGuard::~DeviceGuard() { cudaSetDevice(previous_); }

GpuContext::GpuContext(Allocator& allocator, void* stream, int act_as)
    : Context(allocator), stream_(stream) {
  int device = 0;
  Check(cudaGetDevice(&device));
  Check(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, device));
  Check(
      cudaDeviceGetAttribute(&max_shared_bytes_, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  int major = 0, minor = 0;
  Check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  Check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
  capability_ = Min(10 * major + minor, act_as ? act_as : INT32_MAX);
  // A newer GPU may be running code compiled from sm_80's PTX, so ask the code, not the device.
  cudaFuncAttributes attributes;
  Check(cudaFuncGetAttributes(&attributes, ClearKernel));
  hopper_ = attributes.ptxVersion >= 90 && capability_ >= 90;
}

int64_t GpuContext::Read(const int64_t* value) const {
  int64_t copy = 0;
  Enqueue(/*kernel=*/false);
  Check(cudaMemcpyAsync(&copy, value, sizeof(copy), cudaMemcpyDeviceToHost, StreamOf(*this)));
  Check(cudaStreamSynchronize(StreamOf(*this)));
  return copy;
}

void FillBytes(const GpuContext& ctx, void* memory, int64_t bytes, uint8_t value) {
  if (bytes == 0) return;
  ctx.Enqueue(/*kernel=*/false);
  Check(cudaMemsetAsync(memory, value, bytes, StreamOf(ctx)));
}

void ClearWords(const GpuContext& ctx, void* memory, int64_t bytes) {
  constexpr int kThreads = 512;
  const int64_t count = bytes / sizeof(uint32_t);
  Launch(ctx, ClearKernel, {CeilDiv(count, kThreads), kThreads}, static_cast<uint32_t*>(memory),
         count);
}

void CopyFromHost(const GpuContext& ctx, void* destination, const void* source, int64_t bytes) {
  const int64_t total = bytes / sizeof(uint32_t);
  for (int64_t first = 0; first < total; first += HostWords::kMost) {
    Launch(ctx, StoreArgumentKernel, {1, HostWords::kMost},
           HostWords(static_cast<uint32_t*>(destination) + first,
                     static_cast<const uint32_t*>(source) + first,
                     Min<int64_t>(total - first, HostWords::kMost)));
  }
}

}  // namespace pmo
