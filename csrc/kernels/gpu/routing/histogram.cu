// Blocks count in shared memory while another kernel clears the output, then add their counts to
// it.
#include "kernels/funcs/expert_ids.h"
#include "kernels/funcs/fill.h"
#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/common/launch.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kThreads = 512;
constexpr int kValues = 4;  // for each thread
constexpr int kMaxSharedBins = 4096;

template <typename T, typename Count>
__global__ void SharedBinsKernel(const Histogram<T, Count> histogram) {
  extern __shared__ uint32_t counts[];
  const int64_t first = int64_t{blockIdx.x} * kValues * kThreads;
  const int size = Min<int64_t>(histogram.size - first, kValues * kThreads);
  T values[kValues];
#pragma unroll
  for (int i = 0; i < kValues; ++i) {
    values[i] = histogram.values[first + Min<int>(i * kThreads + threadIdx.x, size - 1)];
  }
#pragma unroll 1
  for (int bin = threadIdx.x; bin < histogram.bins; bin += kThreads) counts[bin] = 0;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kValues; ++i) {
    const int32_t bin = histogram.BinOf(values[i]);
    if (bin >= 0 && i * kThreads + threadIdx.x < size) atomicAdd(counts + bin, 1);
  }
  __syncthreads();
  PdlWait();
#pragma unroll 1
  for (int bin = threadIdx.x; bin < histogram.bins; bin += kThreads) {
    if (counts[bin] != 0) AddCount(histogram.counts + bin, counts[bin]);
  }
}

template <typename T, typename Count>
__global__ void GlobalBinsKernel(const Histogram<T, Count> histogram) {
  PdlWait();
  if (GlobalThread() >= histogram.size) return;
  const int32_t bin = histogram.BinOf(histogram.values[GlobalThread()]);
  if (bin >= 0) AddCount(histogram.counts + bin, 1);
}

}  // namespace

template <typename T, typename Count>
void CountValues(const GpuContext& ctx, const Histogram<T, Count>& histogram) {
  ClearWords(ctx, histogram.counts, histogram.bins * sizeof(Count));
  if (histogram.bins > kMaxSharedBins) {
    return Launch(ctx, GlobalBinsKernel<T, Count>, {CeilDiv(histogram.size, kThreads), kThreads},
                  histogram);
  }
  const int64_t shared_bytes = histogram.bins * sizeof(uint32_t);
  Launch(ctx, SharedBinsKernel<T, Count>,
         {CeilDiv(histogram.size, kThreads * kValues), kThreads, shared_bytes}, histogram);
}

#define INSTANTIATE(T, Count) \
  template void CountValues(const GpuContext&, const Histogram<T, Count>&);
PMO_FOR_EACH_HISTOGRAM(INSTANTIATE)

}  // namespace pmo
