#include <cub/block/block_scan.cuh>
#include <cub/device/device_radix_sort.cuh>

#include "kernels/funcs/row_order.h"
#include "kernels/gpu/common/for_each.cuh"

namespace pmo {
namespace {

using namespace gpu;

struct NumberPairs {
  int32_t* pairs;

  PMO_DEVICE void operator()(int64_t pair) const { pairs[pair] = pair; }
};

struct WriteRanks {
  PairSort sort;
  const int32_t* sorted_pairs;

  PMO_DEVICE void operator()(int64_t rank) const { sort.Write(sorted_pairs[rank], rank); }
};

constexpr int kThreads = 512;

struct ChunkMove {
  int32_t end;      // of the chunk's tokens
  int32_t new_end;  // and of its rows
};

// One block. If a size or the order is bad, every chunk comes out empty.
__global__ void __launch_bounds__(kThreads)
    MoveChunksKernel(const ChunkOrder order, ChunkMove* moves) {
  using Scan = cub::BlockScan<int64_t, kThreads>;
  __shared__ typename Scan::TempStorage scan_storage;
  PdlWait();
  PdlLaunchDependents();
  bool bad = false;
  // Calls use(i, chunk_at(i), its size, the sum of the sizes before it) for each valid chunk.
  const auto scan = [&](const auto& chunk_at, const auto& use) {
    int64_t before = 0;
    for (int64_t first = 0; first < order.chunks; first += kThreads) {
      const int64_t i = first + threadIdx.x, chunk = i < order.chunks ? chunk_at(i) : 0;
      const bool known = i < order.chunks && chunk >= 0 && chunk < order.chunks;
      const int64_t size = known ? order.sizes.LoadInteger(chunk) : 0;
      int64_t start, in_window;
      // A size out of range counts as too large, so that only the first bad one is reported.
      Scan(scan_storage)
          .ExclusiveSum(size >= 0 && size <= order.tokens ? size : order.tokens + int64_t{1}, start,
                        in_window);
      if (known) use(i, chunk, size, before + start);
      if (i < order.chunks && !known) bad = true, order.ReportOrder(chunk, i);
      before += in_window;
      __syncthreads();
    }
  };
  const auto end_of = [&](int64_t size, int64_t start) -> int32_t {
    const bool fits = size >= 0 && size <= order.tokens - start;
    bad |= !fits;
    return fits ? start + size : 0;
  };
  scan([](int64_t i) { return i; },
       [&](int64_t, int64_t chunk, int64_t size, int64_t start) {
         if (start <= order.tokens) order.CheckSize(chunk, size, order.tokens - start);
         moves[chunk] = {end_of(size, start), kNoRow};
       });
  scan([&](int64_t i) { return order.order.LoadInteger(i); },
       [&](int64_t place, int64_t chunk, int64_t size, int64_t start) {
         if (atomicExch(&moves[chunk].new_end, end_of(size, start)) == kNoRow) return;
         bad = true;
         order.ReportOrder(chunk, place);
       });
  if (!__syncthreads_or(bad)) return;
  for (int64_t chunk = threadIdx.x; chunk < order.chunks; chunk += kThreads) moves[chunk] = {};
}

struct MoveToken {
  ChunkOrder order;
  const ChunkMove* moves;

  PMO_DEVICE void operator()(int64_t token) const {
    int32_t low = 0;
    for (int32_t high = order.chunks; low < high;) {
      const int32_t middle = low + (high - low) / 2;
      moves[middle].end <= token ? low = middle + 1 : high = middle;
    }
    order.rows[token] = low < order.chunks ? token - moves[low].end + moves[low].new_end : token;
  }
};

}  // namespace

void SortPairs(const GpuContext& ctx, const PairSort& sort) {
  const int32_t total = sort.pairs.total();
  if (total == 0) return;
  auto* sorted_ids = ctx.Scratch<uint32_t>(total);
  auto* pairs = ctx.Scratch<int32_t>(total);
  auto* sorted_pairs = ctx.Scratch<int32_t>(total);
  size_t bytes = 0;
  const auto radix_sort = [&](void* storage) {
    Check(cub::DeviceRadixSort::SortPairs(storage, bytes,
                                          reinterpret_cast<const uint32_t*>(sort.ids), sorted_ids,
                                          pairs, sorted_pairs, total, 0, 32, StreamOf(ctx)));
  };
  radix_sort(nullptr);  // only asks for the size
  ForEach(ctx, total, NumberPairs{pairs});
  ctx.Enqueue(/*kernel=*/false);
  radix_sort(ctx.Scratch<char>(bytes));
  ForEach(ctx, total, WriteRanks{sort, sorted_pairs});
}

void OrderChunks(const GpuContext& ctx, const ChunkOrder& order) {
  ChunkMove* moves = ctx.Scratch<ChunkMove>(order.chunks);
  Launch(ctx, MoveChunksKernel, {1, kThreads}, order, moves);
  ForEach(ctx, order.tokens, MoveToken{order, moves});
}

}  // namespace pmo
