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

// The shared memory that a block can have on a GPU of this compute capability.
int MaxSharedBytesOf(int capability) {
  const bool has_most = capability >= 90 && capability < 120;
  return (has_most ? 227 : capability == 80 || capability == 87 ? 163 : 99) * 1024;
}

}  // namespace

int DeviceGuard::Current() {
  int device = 0;
  Check(cudaGetDevice(&device));
  return device;
}

DeviceGuard::DeviceGuard(int device) : previous_(Current()) { Check(cudaSetDevice(device)); }

DeviceGuard::~DeviceGuard() { cudaSetDevice(previous_); }

GpuContext::GpuContext(Allocator& allocator, const char* op, void* stream, int act_as)
    : Context(allocator, op), stream_(stream) {
  const int device = DeviceGuard::Current();
  fault_record_ = RecordOf(device);
  Check(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, device));
  Check(
      cudaDeviceGetAttribute(&max_shared_bytes_, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  if (act_as) max_shared_bytes_ = Min(max_shared_bytes_, MaxSharedBytesOf(act_as));
  int major = 0, minor = 0;
  Check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  Check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
  cudaFuncAttributes attributes;
  Check(cudaFuncGetAttributes(&attributes, ClearKernel));
  generation_ =
      GenerationOf(Min(10 * major + minor, act_as ? act_as : INT32_MAX), attributes.ptxVersion);
}

void* GpuContext::CopyToDevice(const Tensor& on_host) const {
  Require(!IsCapturing(StreamOf(*this)), on_host.name,
          " must be on the GPU while a CUDA graph is captured, but is in host memory");
  const int64_t bytes = on_host.numel() * SizeOf(on_host.dtype);
  void* copy = Scratch<uint8_t>(bytes);
  Enqueue(/*kernel=*/false);
  Check(cudaMemcpyAsync(copy, on_host.memory, bytes, cudaMemcpyHostToDevice, StreamOf(*this)));
  // Pageable memory has been read by now, but pinned memory is read only when the stream gets
  // there.
  cudaPointerAttributes source;
  Check(cudaPointerGetAttributes(&source, on_host.memory));
  if (source.type != cudaMemoryTypeUnregistered) Check(cudaStreamSynchronize(StreamOf(*this)));
  return copy;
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
