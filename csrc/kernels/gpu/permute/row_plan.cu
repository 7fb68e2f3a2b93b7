// Count and scan. The pairs, in queueing order, are cut into chunks of one block each.
//
//   RankPairsKernel   gives each pair its place within its chunk's share of the queue, and fills
//                     a [chunks, experts] table of counts
//   PlacePairsKernel  sums the table to learn what precedes its chunk, and writes the plan
//
// The table is small enough for every block to sum it alone, which saves a launch. Experts are
// taken a window at a time, one per thread, so that shared memory does not limit their number.
//
// A wide mask is mostly zeros, and already has a column for each queue. There a chunk is whole
// tokens, and each thread simply walks down its expert's column, once in each kernel.
#include <cub/block/block_scan.cuh>

#include "kernels/funcs/fill.h"
#include "kernels/funcs/row_plan.h"
#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/common/host_words.cuh"
#include "kernels/gpu/common/launch.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kThreads = 512;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kWindow = kThreads;
constexpr int kPairsPerThread = 2;
constexpr int kTile = kThreads * kPairsPerThread;
constexpr int kMaxChunks = 128;
constexpr int64_t kMaxTableSize = 1 << 20;

struct Chunks {
  int32_t* table;
  int64_t size;  // in pairs: whole tiles, or whole tokens when walking columns
};

// One thread's pairs in a tile. Each warp takes a run of consecutive turns.
struct TilePairs {
  int32_t pair[kPairsPerThread];   // -1 past the end
  int32_t queue[kPairsPerThread];  // -1 if in none

  PMO_DEVICE TilePairs(const RowPlan& plan, int64_t first_turn) {
#pragma unroll
    for (int i = 0; i < kPairsPerThread; ++i) {
      const int64_t turn = first_turn + (Warp() * kPairsPerThread + i) * kWarpSize + Lane();
      pair[i] = turn < plan.pairs.total() ? plan.PairAt(turn) : -1;
    }
#pragma unroll
    for (int i = 0; i < kPairsPerThread; ++i) {
      queue[i] = pair[i] < 0 ? -1 : plan.QueueOf(pair[i]);
    }
  }

  // A skipped pair gets the place kNoRow, which no queue keeps.
  PMO_DEVICE void SkipRepeats(const RowPlan& plan) {
#pragma unroll
    for (int i = 0; i < kPairsPerThread; ++i) {
      if (queue[i] < 0 || !plan.IsSkippedRepeat(pair[i])) continue;
      queue[i] = -1;
      plan.rows[pair[i]] = kNoRow;
    }
  }

  // The queue's number within the window, or -1.
  PMO_DEVICE int32_t InWindow(int i, int64_t window) const {
    return queue[i] >= window && queue[i] < window + kWindow ? queue[i] - window : -1;
  }
};

PMO_DEVICE int64_t ChunkEnd(const RowPlan& plan, const Chunks& chunks) {
  return Min<int64_t>((blockIdx.x + 1) * chunks.size, plan.pairs.total());
}

// Calls visit(pair, whether it is queued) for the chunk's pairs in this column of a mask.
template <typename Visitor>
PMO_DEVICE void WalkColumn(const RowPlan& plan, const Chunks& chunks, int32_t column,
                           const Visitor& visit) {
  constexpr int kInFlight = 16;
  const int64_t end = ChunkEnd(plan, chunks), step = plan.experts;
#pragma unroll 1
  for (int64_t first = blockIdx.x * chunks.size + column; first < end; first += kInFlight * step) {
    int32_t bits[kInFlight];
    const auto load = [&](const auto* mask) {
#pragma unroll
      for (int i = 0; i < kInFlight; ++i)
        bits[i] = mask[first + i * step < end ? first + i * step : first];
    };
    plan.bool_mask ? load(plan.bool_mask) : load(plan.int_mask);
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * step < end) visit(first + i * step, bits[i] == 1);
    }
  }
}

__global__ void __launch_bounds__(kThreads)
    CountColumnsKernel(const RowPlan plan, const Chunks chunks,
                       const __grid_constant__ HostWords declared) {
  PdlLaunchDependents();
  if (blockIdx.x == gridDim.x - 1) declared.Store();
  PdlWait();
  for (int64_t expert = threadIdx.x; expert < plan.experts; expert += kThreads) {
    int32_t count = 0;
    WalkColumn(plan, chunks, expert, [&](int32_t, bool queued) { count += queued; });
    chunks.table[int64_t{blockIdx.x} * plan.experts + expert] = count;
  }
}

__global__ void __launch_bounds__(kThreads)
    RankPairsKernel(const RowPlan plan, const Chunks chunks,
                    const __grid_constant__ HostWords declared) {
  __shared__ int32_t seen[kWarps][kWindow];
  PdlLaunchDependents();
  if (blockIdx.x == gridDim.x - 1) declared.Store();
  PdlWait();
  for (int64_t window = 0; window < plan.experts; window += kWindow) {
    const int width = Min<int64_t>(plan.experts - window, kWindow);
    int32_t count = 0;  // of this thread's expert
    for (int64_t turn = blockIdx.x * chunks.size; turn < ChunkEnd(plan, chunks); turn += kTile) {
      TilePairs tile(plan, turn);
      tile.SkipRepeats(plan);
      int32_t* warp_seen = seen[Warp()];
      SyncWarp();
#pragma unroll 1
      for (int e = Lane(); e < width; e += kWarpSize) warp_seen[e] = 0;
      int32_t rank[kPairsPerThread];
#pragma unroll
      for (int i = 0; i < kPairsPerThread; ++i) {
        const int32_t e = tile.InWindow(i, window);
        const LaneMask same = MatchAny(e);
        SyncWarp();
        const int32_t before = e < 0 ? 0 : warp_seen[e];
        rank[i] = before + Popcount(same & LowerLanes());
        SyncWarp();
        if (e >= 0 && Lane() == FirstLane(same)) warp_seen[e] = before + Popcount(same);
      }
      __syncthreads();
      if (threadIdx.x < width) {
#pragma unroll
        for (int warp = 0; warp < kWarps; ++warp) {
          const int32_t in_warp = seen[warp][threadIdx.x];
          seen[warp][threadIdx.x] = count;
          count += in_warp;
        }
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kPairsPerThread; ++i) {
        const int32_t e = tile.InWindow(i, window);
        if (e >= 0) plan.rows[tile.pair[i]] = warp_seen[e] + rank[i];
        if (tile.pair[i] >= 0 && tile.queue[i] < 0) plan.CheckSkipped(tile.pair[i]);
      }
    }
    if (threadIdx.x < width) {
      chunks.table[int64_t{blockIdx.x} * plan.experts + window + threadIdx.x] = count;
    }
  }
}

// Adds the window's columns of the table to `totals`, and their rows before this block's to
// `earlier`. When the window is narrow, several threads share a column.
PMO_DEVICE void SumColumns(const int32_t* table, int32_t experts, int width, int32_t* totals,
                           int32_t* earlier) {
  constexpr int kInFlight = 16;
  const int sharers = kThreads / width, sharer = threadIdx.x / width, e = threadIdx.x % width;
  if (sharer >= sharers) return;
  int32_t total = 0, before = 0;
  for (int first = sharer; first < gridDim.x; first += sharers * kInFlight) {
    int32_t counts[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int chunk = first + i * sharers;
      counts[i] = chunk < gridDim.x ? table[chunk * experts + e] : 0;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      total += counts[i];
      if (first + i * sharers < blockIdx.x) before += counts[i];
    }
  }
  atomicAdd(totals + e, total);
  atomicAdd(earlier + e, before);
}

template <bool kWalksColumns>
__global__ void __launch_bounds__(kThreads, 2)
    PlacePairsKernel(const RowPlan plan, const Chunks chunks) {
  using Scan = cub::BlockScan<int32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage scan_storage;
  __shared__ int32_t totals[kWindow], earlier[kWindow];
  __shared__ ExpertRows places[kWindow];
  PdlLaunchDependents();
  PdlWait();
  int32_t in_earlier_windows = 0;
  for (int64_t window = 0; window < plan.experts; window += kWindow) {
    const int width = Min<int64_t>(plan.experts - window, kWindow);
    // Loaded now so that the wait for it overlaps the sums.
    TilePairs tile(plan, kWalksColumns ? plan.pairs.total() : blockIdx.x * chunks.size);
    totals[threadIdx.x] = earlier[threadIdx.x] = 0;
    __syncthreads();
    SumColumns(chunks.table + window, plan.experts, width, totals, earlier);
    __syncthreads();

    const int32_t count = totals[threadIdx.x];
    const int32_t span = threadIdx.x < width ? plan.Span(window + threadIdx.x, count) : 0;
    int32_t preceding, in_window;
    Scan(scan_storage).ExclusiveSum(span, preceding, in_window);
    preceding += in_earlier_windows;
    in_earlier_windows += in_window;
    if (threadIdx.x < width) {
      places[threadIdx.x] = plan.Place(window + threadIdx.x, count, preceding);
      if (blockIdx.x == 0) plan.WriteExpert(window + threadIdx.x, count, preceding);
      if (blockIdx.x == gridDim.x - 1 && plan.faults)
        plan.CheckRoom(window + threadIdx.x, count, preceding);
    }
    __syncthreads();

    if (kWalksColumns && threadIdx.x < width) {
      const ExpertRows place = places[threadIdx.x];
      int32_t queued_before = earlier[threadIdx.x];
      WalkColumn(plan, chunks, window + threadIdx.x, [&](int32_t pair, bool queued) {
        plan.rows[pair] = queued ? RowPlan::RowAt(place, queued_before++) : kNoRow;
      });
    }
    for (int64_t turn = blockIdx.x * chunks.size; !kWalksColumns;) {
      int32_t rank[kPairsPerThread];
#pragma unroll
      for (int i = 0; i < kPairsPerThread; ++i) {
        rank[i] = tile.InWindow(i, window) < 0 ? 0 : plan.rows[tile.pair[i]];
      }
#pragma unroll
      for (int i = 0; i < kPairsPerThread; ++i) {
        const int32_t e = tile.InWindow(i, window);
        if (e >= 0) {
          plan.WritePair(tile.pair[i], places[e],
                         rank[i] == kNoRow ? kNoRow : earlier[e] + rank[i]);
        } else if (tile.pair[i] >= 0 && tile.queue[i] < 0 && window == 0) {
          plan.WritePair(tile.pair[i], {}, 0);
        }
      }
      turn += kTile;
      if (turn >= ChunkEnd(plan, chunks)) break;
      tile = TilePairs(plan, turn);
    }
    __syncthreads();
  }
}

}  // namespace

void PlanRows(const GpuContext& ctx, const RowPlan& given) {
  RowPlan plan = given;
  HostWords declared;  // a short list rides with the first kernel, which saves a launch
  if (given.layout.declared) {
    int32_t* on_device = ctx.Scratch<int32_t>(plan.experts);
    plan.layout.declared = on_device;
    if (plan.experts <= HostWords::kMost) {
      declared = HostWords(on_device, given.layout.declared, plan.experts);
    } else {
      CopyFromHost(ctx, on_device, given.layout.declared, plan.experts * sizeof(int32_t));
    }
  }
  const bool walks_columns = plan.HasMask() && plan.experts >= kWarpSize;
  const int64_t unit = walks_columns ? plan.experts : kTile;
  const int64_t units = Max<int64_t>(CeilDiv(plan.pairs.total(), unit), 1);
  const int64_t most_chunks = Min<int64_t>(CeilDiv(kMaxTableSize, plan.experts), kMaxChunks);
  const int64_t units_per_chunk = CeilDiv(units, most_chunks);
  const int64_t count = CeilDiv(units, units_per_chunk);
  const Chunks chunks{ctx.Scratch<int32_t>(count * plan.experts), units_per_chunk * unit};
  Launch(ctx, walks_columns ? CountColumnsKernel : RankPairsKernel, {count, kThreads}, plan, chunks,
         declared);
  Launch(ctx, walks_columns ? PlacePairsKernel<true> : PlacePairsKernel<false>, {count, kThreads},
         plan, chunks);
}

}  // namespace pmo
