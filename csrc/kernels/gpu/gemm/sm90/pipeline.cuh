// The warp-specialised pipeline that all sm_90 GEMM kernels share.
//
// Blocks are persistent. As a rule, the two blocks of a cluster take neighbouring columns, and each
// multicasts half of the rows to both. All warpgroups but the last are consumers, and issue wgmma.
// The last is the producer: one warp takes tiles from an atomic counter, which evens out tiles of
// unequal cost, and one issues TMA loads. Its other two can load what TMA cannot (scales, gathered
// rows).
//
// A line is 128 bytes of one row in shared memory, the unit of the swizzle. A slab is 64 lines.
#pragma once

#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/common/pack.cuh"
#include "kernels/gpu/gemm/sm90/tensor_map.cuh"
#include "kernels/gpu/gemm/tile_scheduler.cuh"

#if !PMO_WITH_WARPGROUPS
#pragma nv_diag_suppress declared_but_not_referenced  // only sm_90a code reads the configs
#endif

namespace pmo::gpu::sm90 {

inline constexpr int kTileSlots = 4;
inline constexpr int kBoxColumns = 128;  // of an operand that is not transposed
inline constexpr int kLineBytes = 128;   // a stage's share of K
inline constexpr int kSlabLines = 64, kSlabBytes = kSlabLines * kLineBytes;

// How the epilogue writes the output. Unaligned rows rule out TMA.
enum class StoreMode { kTma16Bit, kTma32Bit, kScalar };

// The operand, if any, whose rows are gathered with cp.async instead of TMA.
enum class Gathered { kNeither, kA, kB };

struct OperandMaps {
  CUtensorMap a, b;
};

struct Parameters {
  OperandMaps maps, low_rank_maps;
  CUtensorMap out;
  Gemm gemm;
  int32_t low_rank_k;  // in whole stages
  StoreMode store_mode;
  int32_t tiles_ahead;  // how far the scheduler may lead the consumers
  int32_t* tile_counter;
};

// A kernel derives its own config from this one.
struct TileConfig {
  static constexpr int kTileRows = 256, kTileColumns = 128, kWarpgroups = 2;
  static constexpr int kStages = 4, kOutSlabs = 2, kClusterBlocks = 2;
  static constexpr int kExtraProducerWarps = 0;  // or 2
  static constexpr int kProducerRegisters = 40;  // for each producer thread
  static constexpr int kArrivals = 0;            // on a stage's full barrier, besides TMA's
  static constexpr bool kPrefetchesOutput = false;
  struct Extra {};  // in each stage
};

template <typename Config>
struct SharedMemory : Config {
  static constexpr int kThreads = (Config::kWarpgroups + 1) * kWarpgroupSize;

  struct Stage {
    uint8_t a[Config::kTileRows * kLineBytes];
    uint8_t b[Config::kTileColumns * kLineBytes];
  };

  Stage stages[Config::kStages];
  uint8_t out[Config::kWarpgroups][Config::kOutSlabs * kSlabBytes];
  typename Config::Extra extras[Config::kStages];
  GemmTile tiles[kTileSlots];
  uint64_t full[Config::kStages], empty[Config::kStages];
  uint64_t tile_full[kTileSlots], tile_empty[kTileSlots], out_full, out_empty;
};

template <typename Kernel>
using Scheduler =
    TileScheduler<Kernel::Shared::kTileRows,
                  Kernel::Shared::kClusterBlocks * Kernel::Shared::kTileColumns, Kernel::kRowUnit>;

// Finding a tile and starting its loads takes several stages' time, so short tiles are found early.
// Long ones are not, since the blocks then finish less evenly.
inline int32_t TilesAhead(const Gemm& gemm) {
  const int64_t k = gemm.a.k() / (gemm.groups_split_k() ? Max(gemm.groups.count, 1) : 1);
  const int64_t stages = CeilDiv(k * SizeOf(gemm.a.dtype), kLineBytes);
  return stages <= 8 ? 3 : stages <= 16 ? 2 : 1;
}

template <typename Kernel>
void Launch(const GpuContext& ctx, void (*kernel)(Parameters, Kernel), const Gemm& gemm,
            const Kernel& gemm_kernel) {
  using Shared = typename Kernel::Shared;
  constexpr int kClusterBlocks = Shared::kClusterBlocks;
  const int out_bytes = SizeOf(gemm.out.dtype);
  const bool aligned =
      (reinterpret_cast<uintptr_t>(gemm.out.memory) | int64_t{gemm.out_pitch()} * out_bytes) % 16 ==
      0;
  const StoreMode store_mode = !gemm.out.memory || !aligned || (gemm.accumulate && out_bytes == 2)
                                   ? StoreMode::kScalar
                               : out_bytes == 2 ? StoreMode::kTma16Bit
                                                : StoreMode::kTma32Bit;
  const auto maps_of = [](const GemmOperand& a, const GemmOperand& b) -> OperandMaps {
    const int b_lines = b.transposed ? kSlabLines : kBoxColumns;
    return {MapWindows(a.data, a.dtype, a.lines, a.width, a.pitch,
                       a.transposed ? kSlabLines : Shared::kTileRows / kClusterBlocks),
            a.transposed
                ? MapWindows(b.data, b.dtype, b.lines, b.width, b.pitch, b_lines)
                : MapMatrices(b.data, b.dtype, b.count, b.lines, b.width, b.pitch, b_lines)};
  };
  const Parameters parameters{
      maps_of(gemm.a, gemm.b),
      maps_of(gemm.low_rank.a, gemm.low_rank.b),
      store_mode == StoreMode::kScalar
          ? CUtensorMap{}
          : MapWindows(gemm.out.memory, gemm.out.dtype, gemm.out_rows(), gemm.columns(),
                       gemm.out_pitch(), kLineBytes / out_bytes),
      gemm,
      static_cast<int32_t>(RoundUp(gemm.low_rank.a.k(), kLineBytes / 2)),
      store_mode,
      TilesAhead(gemm),
      ctx.Scratch<int32_t>(1)};
  const int64_t clusters =
      Min<int64_t>(Scheduler<Kernel>::MostTiles(gemm), ctx.gemm_multiprocessors() / kClusterBlocks);
  Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)));
  // Not a memset, which a kernel before it would make wait.
  ClearWords(ctx, parameters.tile_counter, sizeof(int32_t));
  gpu::Launch(ctx, kernel,
              {clusters * kClusterBlocks, Shared::kThreads, sizeof(Shared), kClusterBlocks},
              parameters, gemm_kernel);
}

#if PMO_WITH_WARPGROUPS

// The tail's tiles have no K at all.
PMO_DEVICE int32_t LowRankK(const Parameters& p, const GemmTile& tile) {
  return tile.k > 0 ? p.low_rank_k : 0;
}

PMO_DEVICE int Warpgroup() { return UniformWarp() / 4; }

template <typename Shared>
PMO_DEVICE Shared& SharedOfBlock() {
  extern __shared__ __align__(1024) uint8_t memory[];
  return *reinterpret_cast<Shared*>(memory);
}

// A warp's stage and phase in the circular buffer. Producers and consumers visit the same stages in
// the same order.
template <typename Shared>
class PipelineState {
 public:
  using Stage = typename Shared::Stage;

  PMO_DEVICE int index() const { return index_; }
  PMO_DEVICE uint32_t parity() const { return parity_; }
  PMO_DEVICE bool IsOddVisit() const { return (index_ + parity_ * Shared::kStages) % 2; }
  PMO_DEVICE uint32_t a() const { return base_ + index_ * sizeof(Stage); }
  PMO_DEVICE uint32_t b() const { return a() + offsetof(Stage, b); }
  // The wgmma descriptor of the operand `bytes` into the stage, for one addition.
  PMO_DEVICE uint64_t Descriptor(uint32_t bytes) const {
    return WgmmaDescriptor(first_unit_ + index_ * (sizeof(Stage) / 16) + bytes / 16);
  }
  PMO_DEVICE auto& extra() const { return SharedAt<Shared>(base_)->extras[index_]; }
  PMO_DEVICE uint32_t full() const { return base_ + offsetof(Shared, full) + 8 * index_; }
  PMO_DEVICE uint32_t Empty(int index) const { return base_ + offsetof(Shared, empty) + 8 * index; }

  PMO_DEVICE void WaitFull() const { MbarrierWait(full(), parity_); }
  PMO_DEVICE void WaitEmpty() const { MbarrierWait(Empty(index_), parity_ ^ 1); }
  // Every block of the cluster multicasts into the stage, so arrive on all their empty barriers.
  PMO_DEVICE void Release(int index) const {
    if constexpr (Shared::kClusterBlocks == 1) {
      MbarrierArriveIf(ElectOne(), Empty(index));
    } else if (Lane() < Shared::kClusterBlocks) {
      MbarrierArrive(MapToBlock(Lane(), Empty(index)));
    }
  }
  PMO_DEVICE void Advance() {
    index_ = index_ + 1 == Shared::kStages ? 0 : index_ + 1;
    parity_ ^= index_ == 0;
  }

 private:
  // The shuffle stops the compiler from working this out again in every loop.
  uint32_t base_ = Shfl(SharedAddress(&SharedOfBlock<Shared>()), 0);
  uint32_t first_unit_ = Shfl(OperandUnit(base_), 0);
  int index_ = 0;
  uint32_t parity_ = 0;
};

// Hands a tile to each block of the cluster.
template <typename Shared>
PMO_DEVICE void SendTile(GemmTile tile, int slot) {
  Shared& shared = SharedOfBlock<Shared>();
  if (Lane() >= Shared::kClusterBlocks) return;
  if constexpr (Shared::kClusterBlocks == 1) {
    shared.tiles[slot] = tile;
    MbarrierArrive(SharedAddress(&shared.tile_full[slot]));
  } else {
    tile.first_column += Lane() * Shared::kTileColumns;
    const uint32_t sent = MapToBlock(Lane(), SharedAddress(&shared.tile_full[slot]));
    const uint32_t place = MapToBlock(Lane(), SharedAddress(&shared.tiles[slot]));
    const auto words = BitCast<Array<uint4, 2>>(tile);
    MbarrierExpectTx(sent, sizeof(tile));
    StAsync(place, words[0], sent);
    StAsync(place + sizeof(uint4), words[1], sent);
  }
}

template <typename Kernel>
PMO_DEVICE void ScheduleTiles(const Parameters& p) {
  using Shared = typename Kernel::Shared;
  Shared& shared = SharedOfBlock<Shared>();
  Scheduler<Kernel> scheduler(p.gemm);
  // The counter starts after the clusters' first tiles, which saves a trip to it.
  const int32_t clusters = gridDim.x / Shared::kClusterBlocks;
  int32_t index = blockIdx.x / Shared::kClusterBlocks;
  for (uint32_t turn = 0;; ++turn) {
    const GemmTile tile = scheduler.Find(index);
    SendTile<Shared>(tile, turn % kTileSlots);
    if (tile.rows == 0) return;
    // A turn before the first has parity 1, for which nothing waits.
    const uint32_t begun = turn + 1 - p.tiles_ahead;
    MbarrierWait(SharedAddress(&shared.tile_empty[begun % kTileSlots]), begun / kTileSlots % 2);
    index = clusters + Shfl(Lane() == 0 ? atomicAdd(p.tile_counter, 1) : 0, 0);
  }
}

// Calls body(tile, pipe) for each of the block's tiles, in a whole warp.
template <typename Shared, typename Body>
PMO_DEVICE void ForEachTile(const Body& body) {
  Shared& shared = SharedOfBlock<Shared>();
  PipelineState<Shared> pipe;
  for (uint32_t turn = 0;; ++turn) {
    const uint32_t slot = turn % kTileSlots, empty = SharedAddress(&shared.tile_empty[slot]);
    MbarrierWait(SharedAddress(&shared.tile_full[slot]), turn / kTileSlots % 2);
    auto words = BitCast<Array<int32_t, 8>>(shared.tiles[slot]);
#pragma unroll
    for (int i = 0; i < 8; ++i) words[i] = Shfl(words[i], 0);  // now known to be uniform
    const auto tile = BitCast<GemmTile>(words);
    if (tile.rows == 0) return;
    if (Lane() == 0) MbarrierArrive(Shared::kClusterBlocks == 1 ? empty : MapToBlock(0, empty));
    body(tile, pipe);
  }
}

// Starts loading the tile's share of one matrix of `b`. If that comes in two boxes, the second
// one's columns start `gap` after the first's.
template <bool kTransposed, typename Shared>
PMO_DEVICE void LoadWeight(const CUtensorMap& b, const PipelineState<Shared>& pipe, int32_t matrix,
                           int32_t column, int32_t k, int32_t gap = Shared::kTileColumns / 2) {
  constexpr int kBox = kTransposed ? kSlabLines : kBoxColumns;
#pragma unroll
  for (int box = 0; box < Shared::kTileColumns / kBox; ++box, column += gap) {
    TmaLoad(pipe.b() + box * kBox * kLineBytes, b,
            {kTransposed ? column : k, kTransposed ? k : column, matrix, 0}, pipe.full());
  }
}

// For extra producer warps with nothing to load: every stage counts on their arrival.
template <typename Shared>
PMO_DEVICE void PassStages(int32_t stages, PipelineState<Shared>& pipe) {
#pragma unroll 1
  for (; stages > 0; --stages, pipe.Advance()) {
    pipe.WaitEmpty();
    CpAsyncMbarrierArrive(pipe.full());
  }
}

// A block's half of a tile's rows, which it multicasts to both blocks.
template <typename Shared>
class SharedRows {
 public:
  PMO_DEVICE SharedRows(const GemmTile& tile, bool by_tma)
      : tile_(tile),
        halves_(!by_tma             ? 0
                : tile.rows > kHalf ? 2
                                    : 1) {}

  // Of a stage, from both blocks.
  PMO_DEVICE uint32_t bytes() const { return halves_ * kHalf * kLineBytes; }

  PMO_DEVICE void Load(const CUtensorMap& a, const PipelineState<Shared>& pipe, int32_t k) const {
    if (RankInCluster() >= halves_) return;
    TmaLoadMulticast(pipe.a() + top_ * kLineBytes, a,
                     WindowAt<kHalf>(k, tile_.first_row + top_, tile_.rows - top_), pipe.full());
  }
  // From an operand of [K, rows], of which `k_left` lines belong to the tile.
  PMO_DEVICE void LoadTransposed(const CUtensorMap& a, const PipelineState<Shared>& pipe, int32_t k,
                                 int32_t k_left) const {
    if (RankInCluster() >= halves_) return;
#pragma unroll
    for (int row = 0; row < kHalf; row += kSlabLines) {
      TmaLoadMulticast(pipe.a() + (top_ + row) * kLineBytes, a,
                       WindowAt<kSlabLines>(tile_.first_row + top_ + row, k, k_left), pipe.full());
    }
  }

 private:
  static constexpr int kHalf = Shared::kTileRows / 2;
  const GemmTile& tile_;
  const uint32_t halves_;
  const int32_t top_ = RankInCluster() * kHalf;
};

// Adding to the output has to read it, and all blocks would do so at once, with idle tensor cores.
// So a tile's last stages each bring a few of its boxes into L2.
template <typename Shared>
class OutputPrefetch {
 public:
  PMO_DEVICE OutputPrefetch(const Parameters& p, int32_t stages)
      : stages_left_(stages),
        each_(p.gemm.accumulate && p.store_mode == StoreMode::kTma32Bit && stages > 0
                  ? (kBoxes - 1) / Min(stages, kStages) + 1
                  : 0) {}

  PMO_DEVICE void TakeTurn(const Parameters& p, const GemmTile& tile) {
    const int32_t first = --stages_left_ * each_;
#pragma unroll 1
    for (int32_t box = first; box < Min(first + each_, kBoxes); ++box) {
      const int32_t top = box / kAcross * kBox, left = tile.first_column + box % kAcross * kBox;
      if (top < tile.rows && ElectOne())
        TmaPrefetch(p.out, WindowAt<kBox>(left, tile.out_row + top, tile.rows - top));
    }
  }

 private:
  static constexpr int kStages = 4;  // starting earlier gains less
  static constexpr int kBox = kLineBytes / sizeof(float);
  static constexpr int kAcross = Shared::kTileColumns / kBox;
  static constexpr int kBoxes = Shared::kTileRows / kBox * kAcross;
  int32_t stages_left_;
  const int32_t each_;
};

template <typename T, bool kATransposed, bool kBTransposed, Gathered kGathered = Gathered::kNeither,
          typename Shared>
PMO_DEVICE void LoadTile(const Parameters& p, const OperandMaps& maps, const GemmTile& tile,
                         PipelineState<Shared>& pipe) {
  constexpr int kStep = kLineBytes / sizeof(T);
  constexpr bool kLoadsB = kGathered != Gathered::kB;
  const SharedRows<Shared> rows(tile, kGathered != Gathered::kA);
  const int32_t matrix = p.gemm.groups_split_k() ? 0 : tile.matrix;
  OutputPrefetch<Shared> prefetch(p, (tile.k + kStep - 1u) / kStep);
  for (int32_t done = 0; done < tile.k; done += kStep, pipe.Advance()) {
    pipe.WaitEmpty();
    if (ElectOne()) {
      const int32_t k = tile.first_k + done;
      MbarrierExpectTx(pipe.full(), rows.bytes() + kLoadsB * sizeof(Shared::Stage::b));
      if constexpr (kATransposed) {
        rows.LoadTransposed(maps.a, pipe, k, tile.k - done);
#pragma unroll
        for (int slab = 0; slab < 2 * kLoadsB; ++slab) {
          TmaLoad(pipe.b() + slab * kSlabBytes, maps.b,
                  WindowAt<kSlabLines>(tile.first_column + slab * kStep, k, tile.k - done),
                  pipe.full());
        }
      } else {
        rows.Load(maps.a, pipe, k);
        LoadWeight<kBTransposed>(maps.b, pipe, matrix, tile.first_column, k);
      }
    }
    if constexpr (Shared::kPrefetchesOutput) prefetch.TakeTurn(p, tile);
  }
}

// Runs a block. `Kernel` has Produce, Consume and, for the extra producer warps, ProduceExtra.
template <typename Kernel>
PMO_DEVICE void RunBlock(const Parameters& p, const Kernel& gemm_kernel) {
  using Shared = typename Kernel::Shared;
  Shared& shared = SharedOfBlock<Shared>();
  constexpr int kConsumerWarps = 4 * Shared::kWarpgroups;
  // The warpgroups can trade only the registers that the block starts with.
  constexpr int kRegisters = 512 / (Shared::kWarpgroups + 1) / 8 * 8 * (Shared::kWarpgroups + 1);
  constexpr int kConsumerRegisters =
      (kRegisters - Shared::kProducerRegisters) / Shared::kWarpgroups / 8 * 8;
  if (threadIdx.x == 0) {
    for (int i = 0; i < Shared::kStages; ++i) {
      MbarrierInit(SharedAddress(&shared.full[i]), 1 + Shared::kArrivals);
      MbarrierInit(SharedAddress(&shared.empty[i]), Shared::kClusterBlocks * kConsumerWarps);
    }
    for (int i = 0; i < kTileSlots; ++i) {
      MbarrierInit(SharedAddress(&shared.tile_full[i]), 1);
      MbarrierInit(SharedAddress(&shared.tile_empty[i]),
                   Shared::kClusterBlocks * (kConsumerWarps + 1 + Shared::kExtraProducerWarps));
    }
    MbarrierInit(SharedAddress(&shared.out_full), kConsumerWarps);
    MbarrierInit(SharedAddress(&shared.out_empty), kConsumerWarps);
    FenceMbarrierInit();
  }
  __syncthreads();
  if constexpr (Shared::kClusterBlocks > 1) SyncCluster();
  PdlWait();
  const int warp = UniformWarp();
  if (warp < kConsumerWarps) {
    SetMaxRegistersInc<kConsumerRegisters>();
    gemm_kernel.Consume(p);
    WaitForBulkStores();
  } else {
    SetMaxRegistersDec<Shared::kProducerRegisters>();
    if (warp == kConsumerWarps) {
      if (Shared::kClusterBlocks == 1 || RankInCluster() == 0) ScheduleTiles<Kernel>(p);
    } else if (warp == kConsumerWarps + 1) {
      ForEachTile<Shared>(
          [&](const GemmTile& tile, auto& pipe) { gemm_kernel.Produce(p, tile, pipe); });
      // Not sooner, or the next kernel would wait on multiprocessors that were left for others.
      PdlLaunchDependents();
    } else if constexpr (Shared::kExtraProducerWarps > 0) {
      ForEachTile<Shared>(
          [&](const GemmTile& tile, auto& pipe) { gemm_kernel.ProduceExtra(p, tile, pipe); });
    }
  }
  // The other block may still signal this one's barriers.
  if constexpr (Shared::kClusterBlocks > 1) SyncCluster();
}

#endif

template <typename Pass, typename Kernel>
__global__ void __launch_bounds__(Kernel::Shared::kThreads, 1)
    Sm90GemmKernel(const __grid_constant__ Parameters p,
                   const __grid_constant__ Kernel gemm_kernel) {
#if PMO_WITH_WARPGROUPS
  RunBlock(p, gemm_kernel);
#endif
}

template <typename... Passes, typename Kernel>
void LaunchGemm(const GpuContext& ctx, const Gemm& gemm, const Kernel& gemm_kernel) {
  VisitPass<Passes...>(gemm, [&](auto pass) {
    Launch(ctx, Sm90GemmKernel<decltype(pass), Kernel>, gemm, gemm_kernel);
  });
}

}  // namespace pmo::gpu::sm90
