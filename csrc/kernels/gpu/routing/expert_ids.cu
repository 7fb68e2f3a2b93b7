#include <cub/block/block_scan.cuh>

#include "kernels/funcs/expert_ids.h"
#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/common/launch.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kThreads = 256;
constexpr int kRowsPerThread = 4;

template <typename T>
__global__ void ExpandKernel(const ModalityExpansion<T> expansion) {
  PdlWait();
  const int64_t pair = GlobalThread();
  if (pair >= expansion.pairs.total()) return;
  if ((expansion.out[pair] = expansion.Expand(pair)) < 0) expansion.Report(pair);
}

// Every block scans the counts, a window at a time, and searches each window for its own rows.
// Counts come from the device, so none is trusted.
__global__ void __launch_bounds__(kThreads) RowOwnersKernel(const RowOwners owners) {
  using Scan = cub::BlockScan<int64_t, kThreads>;
  __shared__ typename Scan::TempStorage scan_storage;
  __shared__ int64_t ends[kThreads];
  PdlWait();
  const int64_t first_row = int64_t{blockIdx.x} * kThreads * kRowsPerThread + threadIdx.x;
  int64_t owner[kRowsPerThread] = {}, window_start = 0;
  for (int64_t window = 0; window < owners.experts; window += kThreads) {
    const int64_t expert = window + threadIdx.x;
    const int64_t count = expert < owners.experts ? owners.counts[expert] : 0;
    int64_t end, window_rows;
    Scan(scan_storage)
        .InclusiveSum(Min<int64_t>(Max<int64_t>(count, 0), owners.total), end, window_rows);
    ends[threadIdx.x] = end;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) {
      const int64_t row = first_row + i * kThreads - window_start;
      if (row < 0 || row >= window_rows) continue;
      int ended = 0;
      for (int step = kThreads / 2; step > 0; step /= 2) {
        if (ends[ended + step - 1] <= row) ended += step;
      }
      owner[i] = window + ended;
    }
    window_start += window_rows;
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kRowsPerThread; ++i) {
    const int64_t row = first_row + i * kThreads;
    if (row >= owners.total) break;
    owners.rank[row] = owner[i] / owners.experts_per_rank;
    owners.local_expert[row] = owner[i] % owners.experts_per_rank;
  }
}

}  // namespace

template <typename T>
void ExpandModality(const GpuContext& ctx, const ModalityExpansion<T>& expansion) {
  Launch(ctx, ExpandKernel<T>, {CeilDiv(expansion.pairs.total(), kThreads), kThreads}, expansion);
}

void ListRowOwners(const GpuContext& ctx, const RowOwners& owners) {
  Launch(ctx, RowOwnersKernel, {CeilDiv(owners.total, kThreads * kRowsPerThread), kThreads},
         owners);
}

template void ExpandModality(const GpuContext&, const ModalityExpansion<int32_t>&);
template void ExpandModality(const GpuContext&, const ModalityExpansion<int64_t>&);

}  // namespace pmo
