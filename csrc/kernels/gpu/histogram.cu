// Blocks count in shared memory, then merge. A routing step's ids take less time than a launch, so
// on Hopper one cluster does it all and the output needs no clearing first.
#include "kernels/funcs/expert_ids.h"
#include "kernels/gpu/block.cuh"
#include "kernels/gpu/launch.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kThreads = 1024;
constexpr int kMaxSharedBins = 4096;
constexpr int kClusterBlocks = 8;
constexpr int64_t kMaxClusterValues = 1 << 17;

template <typename Count>
PMO_DEVICE void AddCount(Count* count, uint32_t amount) {
  using Unsigned = std::conditional_t<sizeof(Count) == 8, unsigned long long, unsigned>;
  atomicAdd(reinterpret_cast<Unsigned*>(count), amount);
}

// Calls count(bin) for this thread's values, and prepare() once its first loads are in flight.
template <int kValues, typename T, typename Count, typename Prepare, typename CountBin>
PMO_DEVICE void ForEachBin(const Histogram<T, Count>& histogram, const Prepare& prepare,
                           const CountBin& count) {
  int64_t first = GlobalThread();
  do {
    T values[kValues];
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      if (first + i * GridThreads() < histogram.size)
        values[i] = histogram.values[first + i * GridThreads()];
    }
    if (first == GlobalThread()) prepare();
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      const int32_t bin =
          first + i * GridThreads() < histogram.size ? histogram.BinOf(values[i]) : -1;
      if (bin >= 0) count(bin);
    }
    first += kValues * GridThreads();
  } while (first < histogram.size);
}

PMO_DEVICE void ClearShared(uint32_t* counts, int size) {
#pragma unroll 1
  for (int i = threadIdx.x; i < size; i += blockDim.x) counts[i] = 0;
  __syncthreads();
}

template <typename T, typename Count>
__global__ void __launch_bounds__(kThreads) ClusterKernel(const Histogram<T, Count> histogram) {
  extern __shared__ uint32_t counts[];
  WaitForPreviousKernel();
  const auto prepare = [&] {
    ClearShared(counts, histogram.bins);
    ArriveInCluster();
  };
  ForEachBin<8>(histogram, prepare, [&](int32_t bin) { atomicAdd(counts + bin, 1); });
  __syncthreads();
  WaitForCluster();
  for (int bin = threadIdx.x; blockIdx.x != 0 && bin < histogram.bins; bin += blockDim.x) {
    AddInFirstBlock(counts + bin, counts[bin]);
  }
  ArriveInCluster();
  WaitForCluster();
  for (int bin = threadIdx.x; blockIdx.x == 0 && bin < histogram.bins; bin += blockDim.x) {
    histogram.counts[bin] = counts[bin];
  }
}

// Follows the kernel that clears the output.
template <typename T, typename Count>
__global__ void __launch_bounds__(kThreads) MergingKernel(const Histogram<T, Count> histogram) {
  extern __shared__ uint32_t counts[];
  if (histogram.bins > kMaxSharedBins) {
    return ForEachBin<4>(
        histogram, [] { WaitForPreviousKernel(); },
        [&](int32_t bin) { AddCount(histogram.counts + bin, 1); });
  }
  ForEachBin<4>(
      histogram, [&] { ClearShared(counts, histogram.bins); },
      [&](int32_t bin) { atomicAdd(counts + bin, 1); });
  __syncthreads();
  WaitForPreviousKernel();
  for (int bin = threadIdx.x; bin < histogram.bins; bin += blockDim.x) {
    if (counts[bin] != 0) AddCount(histogram.counts + bin, counts[bin]);
  }
}

}  // namespace

template <typename T, typename Count>
void CountValues(const GpuContext& ctx, const Histogram<T, Count>& histogram) {
  const bool fits = histogram.bins <= kMaxSharedBins;
  const int64_t shared_bytes = fits ? histogram.bins * sizeof(uint32_t) : 0;
  if (ctx.hopper() && fits && histogram.size <= kMaxClusterValues && Tune("T_CLUSTER", 8)) {
    const int blocks = Tune("T_CLUSTER", kClusterBlocks);
    if (blocks > 8)
      Check(cudaFuncSetAttribute(ClusterKernel<T, Count>,
                                 cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    return Launch(ctx, ClusterKernel<T, Count>,
                  {blocks, Tune("T_H_T", kThreads), shared_bytes, blocks}, histogram);
  }
  ClearWords(ctx, histogram.counts, histogram.bins * sizeof(Count));
  const int threads = Tune("T_H_T", kThreads);
  const int64_t blocks =
      Min<int64_t>(CeilDiv(histogram.size, threads * 4), 2 * ctx.multiprocessors());
  Launch(ctx, MergingKernel<T, Count>, {blocks, threads, shared_bytes}, histogram);
}

#define INSTANTIATE(T, Count) \
  template void CountValues(const GpuContext&, const Histogram<T, Count>&);
PMO_FOR_EACH_HISTOGRAM(INSTANTIATE)

}  // namespace pmo
