// What Hopper's product kernels share: the roles of their warps, and the loads.
//
// A block stays resident and takes tile after tile. The two blocks of a cluster take neighbouring
// columns, and each loads half of the rows for both. All warpgroups but the last multiply. In the
// last, one warp claims tiles from a counter, which evens out tiles of unequal cost, and one drives
// the copy engine. The other two may help, by fetching what the engine cannot.
#pragma once

#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/common/pack.cuh"
#include "kernels/gpu/gemm/gemm_tiles.cuh"
#include "kernels/gpu/gemm/sm90/tensor_map.cuh"

#if !PMO_WITH_WARPGROUPS
#pragma nv_diag_suppress declared_but_not_referenced  // only Hopper's code reads the layouts
#endif

namespace pmo::gpu::hopper {

inline constexpr int kClusterBlocks = 2;
inline constexpr int kLineBytes = 128;  // a stage's share of the depth
inline constexpr int kSlabLines = 64, kSlabBytes = kSlabLines * kLineBytes;

// How sums leave shared memory: rounded to 16 bits or as floats by the copy engine, or one by one.
enum class Exit { kHalves, kFloats, kElements };

// Which operand the copy engine leaves to threads.
enum class Gathered { kNeither, kA, kB };

struct Parameters {
  CUtensorMap a, b, out;
  Gemm gemm;
  Exit exit;
  int32_t* claimed;
};

// A kernel derives its own layout from this one.
struct BlockLayout {
  static constexpr int kTileRows = 256, kTileColumns = 128, kWarpgroups = 2;
  static constexpr int kStages = 4, kOutSlabs = 2;
  static constexpr int kHelpingWarps = 0;   // or 2
  static constexpr int kFewRegisters = 40;  // for each thread that does not multiply
  static constexpr int kArrivals = 0;       // that fill a stage, besides the copy engine's
  static constexpr bool kPrefetchesOutput = false;
  struct Extra {};  // in each stage
};

template <typename Layout>
struct SharedMemory : Layout {
  static constexpr int kThreads = (Layout::kWarpgroups + 1) * kWarpgroupSize;

  struct Stage {
    uint8_t a[Layout::kTileRows * kLineBytes];
    uint8_t b[Layout::kTileColumns * kLineBytes];
  };

  Stage stages[Layout::kStages];
  uint8_t out[Layout::kWarpgroups][Layout::kOutSlabs * kSlabBytes];
  typename Layout::Extra extras[Layout::kStages];
  GemmTile tile;
  uint64_t filled[Layout::kStages], emptied[Layout::kStages];
  uint64_t tile_sent, tile_taken, out_filled, out_emptied;
};

template <typename Roles>
using Walker = TileWalker<Roles::Shared::kTileRows, kClusterBlocks * Roles::Shared::kTileColumns,
                          Roles::kRowUnit>;

template <typename Roles>
void Launch(const GpuContext& ctx, void (*kernel)(Parameters, Roles), const Gemm& gemm,
            const Roles& roles) {
  using Shared = typename Roles::Shared;
  const GemmOperand &a = gemm.a, &b = gemm.b;
  const int out_bytes = SizeOf(gemm.out.dtype);
  const bool aligned =
      (reinterpret_cast<uintptr_t>(gemm.out.memory) | int64_t{gemm.columns()} * out_bytes) % 16 ==
      0;
  const Exit exit = !aligned || (gemm.accumulate && out_bytes == 2) ? Exit::kElements
                    : out_bytes == 2                                ? Exit::kHalves
                                                                    : Exit::kFloats;
  const int b_lines = b.transposed ? kSlabLines : Shared::kTileColumns;
  const Parameters parameters{
      MapWindows(a.data, a.dtype, a.lines, a.width, a.pitch,
                 a.transposed ? kSlabLines : Shared::kTileRows / kClusterBlocks),
      a.transposed ? MapWindows(b.data, b.dtype, b.lines, b.width, b.pitch, b_lines)
                   : MapMatrices(b.data, b.dtype, b.count, b.lines, b.width, b.pitch, b_lines),
      exit == Exit::kElements ? CUtensorMap{}
                              : MapWindows(gemm.out.memory, gemm.out.dtype, gemm.out_rows(),
                                           gemm.columns(), gemm.columns(), kLineBytes / out_bytes),
      gemm,
      exit,
      ctx.Scratch<int32_t>(1)};
  const int64_t clusters =
      Min<int64_t>(Walker<Roles>::MostTiles(gemm), ctx.multiprocessors() / kClusterBlocks);
  Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)));
  FillBytes(ctx, parameters.claimed, sizeof(int32_t), 0);
  gpu::Launch(ctx, kernel,
              {clusters * kClusterBlocks, Shared::kThreads, sizeof(Shared), kClusterBlocks},
              parameters, roles);
}

#if PMO_WITH_WARPGROUPS

PMO_DEVICE int Warpgroup() { return UniformWarp() / 4; }

template <typename Shared>
PMO_DEVICE Shared& SharedOfBlock() {
  extern __shared__ __align__(1024) uint8_t memory[];
  return *reinterpret_cast<Shared*>(memory);
}

// A warp's place in the ring of stages. Every role visits the same stages in the same order.
template <typename Shared>
class Ring {
 public:
  using Stage = typename Shared::Stage;

  PMO_DEVICE int index() const { return index_; }
  PMO_DEVICE bool IsOddVisit() const { return (index_ + parity_ * Shared::kStages) % 2; }
  PMO_DEVICE uint32_t a() const { return base_ + index_ * sizeof(Stage); }
  PMO_DEVICE uint32_t b() const { return a() + offsetof(Stage, b); }
  // The operand that starts `bytes` into the stage. Adding is all that it costs.
  PMO_DEVICE uint64_t Describe(uint32_t bytes) const {
    return DescribeOperand(first_unit_ + index_ * (sizeof(Stage) / 16) + bytes / 16);
  }
  PMO_DEVICE auto& extra() const { return SharedAt<Shared>(base_)->extras[index_]; }
  PMO_DEVICE uint32_t filled() const { return base_ + offsetof(Shared, filled) + 8 * index_; }

  PMO_DEVICE void WaitUntilFilled() const { WaitForPhase(filled(), parity_); }
  PMO_DEVICE void WaitUntilEmptied() const { WaitForPhase(Emptied(index_), parity_ ^ 1); }
  // Both blocks write to the stage, so both must hear of it.
  PMO_DEVICE void Release(int index) const {
    if (Lane() < kClusterBlocks) Arrive(InBlock(Lane(), Emptied(index)));
  }
  PMO_DEVICE void Advance() {
    index_ = index_ + 1 == Shared::kStages ? 0 : index_ + 1;
    parity_ ^= index_ == 0;
  }

 private:
  PMO_DEVICE uint32_t Emptied(int index) const {
    return base_ + offsetof(Shared, emptied) + 8 * index;
  }

  // The shuffle stops the compiler from working this out again in every loop.
  uint32_t base_ = FromLane(SharedAddress(&SharedOfBlock<Shared>()), 0);
  uint32_t first_unit_ = FromLane(OperandUnit(base_), 0);
  int index_ = 0;
  uint32_t parity_ = 0;
};

template <typename Roles>
PMO_DEVICE void ClaimTiles(const Parameters& p) {
  using Shared = typename Roles::Shared;
  Shared& shared = SharedOfBlock<Shared>();
  Walker<Roles> walker(p.gemm);
  for (uint32_t parity = 1;; parity ^= 1) {
    WaitForPhase(SharedAddress(&shared.tile_taken), parity);
    GemmTile tile = walker.Find(FromLane(Lane() == 0 ? atomicAdd(p.claimed, 1) : 0, 0));
    if (Lane() < kClusterBlocks) {
      tile.first_column += Lane() * Shared::kTileColumns;
      const uint32_t sent = InBlock(Lane(), SharedAddress(&shared.tile_sent));
      const uint32_t slot = InBlock(Lane(), SharedAddress(&shared.tile));
      const auto words = BitCast<Array<uint4, 2>>(tile);
      ArriveExpecting(sent, sizeof(tile));
      SendWords(slot, words[0], sent);
      SendWords(slot + sizeof(uint4), words[1], sent);
    }
    if (tile.rows == 0) return;
  }
}

// Calls body(tile, ring) for each of the block's tiles, in a whole warp.
template <typename Shared, typename Body>
PMO_DEVICE void ForEachTile(const Body& body) {
  Shared& shared = SharedOfBlock<Shared>();
  Ring<Shared> ring;
  for (uint32_t parity = 0;; parity ^= 1) {
    WaitForPhase(SharedAddress(&shared.tile_sent), parity);
    auto words = BitCast<Array<int32_t, 8>>(shared.tile);
#pragma unroll
    for (int i = 0; i < 8; ++i) words[i] = FromLane(words[i], 0);  // now known to be uniform
    const auto tile = BitCast<GemmTile>(words);
    if (tile.rows == 0) return;
    if (Lane() == 0) Arrive(InBlock(0, SharedAddress(&shared.tile_taken)));
    body(tile, ring);
  }
}

// Starts loading the tile's share of one matrix of `b`. If that is transposed, the tile's second 64
// columns start `gap` after its first.
template <bool kTransposed, typename Shared>
PMO_DEVICE void LoadWeight(const Parameters& p, const Ring<Shared>& ring, int32_t matrix,
                           int32_t column, int32_t depth, int32_t gap = kSlabLines) {
  if (!kTransposed) return StartBoxLoad(ring.b(), p.b, {depth, column, matrix, 0}, ring.filled());
  StartBoxLoad(ring.b(), p.b, {column, depth, matrix, 0}, ring.filled());
  StartBoxLoad(ring.b() + kSlabBytes, p.b, {column + gap, depth, matrix, 0}, ring.filled());
}

// Adding to the output has to read it, and all blocks would do so at once, with idle tensor cores.
// So a tile's last stages each bring a few of its boxes into L2.
template <typename Shared>
class OutputPrefetch {
 public:
  PMO_DEVICE OutputPrefetch(const Parameters& p, int32_t stages)
      : stages_left_(stages),
        each_(p.gemm.accumulate && p.exit == Exit::kFloats && stages > 0
                  ? (kBoxes - 1) / Min(stages, kStages) + 1
                  : 0) {}

  PMO_DEVICE void TakeTurn(const Parameters& p, const GemmTile& tile) {
    const int32_t first = --stages_left_ * each_;
#pragma unroll 1
    for (int32_t box = first; box < Min(first + each_, kBoxes); ++box) {
      const int32_t top = box / kAcross * kBox, left = tile.first_column + box % kAcross * kBox;
      if (top < tile.rows && IsChosenLane())
        PrefetchBox(p.out, WindowAt<kBox>(left, tile.out_row + top, tile.rows - top));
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
PMO_DEVICE void LoadTile(const Parameters& p, const GemmTile& tile, Ring<Shared>& ring) {
  constexpr int kStep = kLineBytes / sizeof(T), kHalfRows = Shared::kTileRows / kClusterBlocks;
  const int32_t top = RankInCluster() * kHalfRows, row = tile.first_row + top;
  const int halves = kGathered == Gathered::kA ? 0 : tile.rows > kHalfRows ? 2 : 1;
  const bool loads_a = halves > 0 && top < tile.rows, loads_b = kGathered != Gathered::kB;
  const uint32_t bytes = (halves * kHalfRows + loads_b * Shared::kTileColumns) * kLineBytes;
  const int32_t matrix = p.gemm.cuts_depth ? 0 : tile.matrix;
  OutputPrefetch<Shared> prefetch(p, (tile.depth + kStep - 1u) / kStep);
  for (int32_t done = 0; done < tile.depth; done += kStep, ring.Advance()) {
    ring.WaitUntilEmptied();
    if (IsChosenLane()) {
      const int32_t depth = tile.first_depth + done;
      const uint32_t a = ring.a() + top * kLineBytes, filled = ring.filled();
      ArriveExpecting(filled, bytes);
      if constexpr (kATransposed) {
#pragma unroll
        for (int slab = 0; slab < 2; ++slab) {
          const auto window = [&](int32_t outer) {
            return WindowAt<kSlabLines>(outer + slab * kStep, depth, tile.depth - done);
          };
          const uint32_t offset = slab * kSlabBytes;
          if (loads_a) StartBoxLoadForPair(a + offset, p.a, window(row), filled);
          if (loads_b) StartBoxLoad(ring.b() + offset, p.b, window(tile.first_column), filled);
        }
      } else {
        const int4 window = WindowAt<kHalfRows>(depth, row, tile.rows - top);
        if (loads_a) StartBoxLoadForPair(a, p.a, window, filled);
        LoadWeight<kBTransposed>(p, ring, matrix, tile.first_column, depth);
      }
    }
    if constexpr (Shared::kPrefetchesOutput) prefetch.TakeTurn(p, tile);
  }
}

// Runs a block. `Roles` has the functions Load, Multiply and, for helping warps, LoadExtra.
template <typename Roles>
PMO_DEVICE void RunBlock(const Parameters& p, const Roles& roles) {
  using Shared = typename Roles::Shared;
  Shared& shared = SharedOfBlock<Shared>();
  constexpr int kMultiplyingWarps = 4 * Shared::kWarpgroups;
  constexpr int kManyRegisters = (512 - Shared::kFewRegisters) / Shared::kWarpgroups / 8 * 8;
  if (threadIdx.x == 0) {
    for (int i = 0; i < Shared::kStages; ++i) {
      SetUpBarrier(SharedAddress(&shared.filled[i]), 1 + Shared::kArrivals);
      SetUpBarrier(SharedAddress(&shared.emptied[i]), kClusterBlocks * kMultiplyingWarps);
    }
    SetUpBarrier(SharedAddress(&shared.tile_sent), 1);
    SetUpBarrier(SharedAddress(&shared.tile_taken),
                 kClusterBlocks * (kMultiplyingWarps + 1 + Shared::kHelpingWarps));
    SetUpBarrier(SharedAddress(&shared.out_filled), kMultiplyingWarps);
    SetUpBarrier(SharedAddress(&shared.out_emptied), kMultiplyingWarps);
    PublishBarriers();
  }
  __syncthreads();
  SyncCluster();
  WaitForPreviousKernel();
  const int warp = UniformWarp();
  if (warp < kMultiplyingWarps) {
    TakeRegisters<kManyRegisters>();
    roles.Multiply(p);
    WaitForBulkStores();
  } else {
    GiveUpRegisters<Shared::kFewRegisters>();
    if (warp == kMultiplyingWarps) {
      if (RankInCluster() == 0) ClaimTiles<Roles>(p);
    } else if (warp == kMultiplyingWarps + 1) {
      ForEachTile<Shared>([&](const GemmTile& tile, auto& ring) { roles.Load(p, tile, ring); });
    } else if constexpr (Shared::kHelpingWarps > 0) {
      ForEachTile<Shared>(
          [&](const GemmTile& tile, auto& ring) { roles.LoadExtra(p, tile, ring); });
    }
  }
  SyncCluster();  // the other block may still signal this one's barriers
}

#endif

template <typename Roles>
__global__ void __launch_bounds__(Roles::Shared::kThreads, 1)
    HopperGemmKernel(const __grid_constant__ Parameters p, const __grid_constant__ Roles roles) {
#if PMO_WITH_WARPGROUPS
  RunBlock(p, roles);
#endif
}

template <typename Roles>
void LaunchRoles(const GpuContext& ctx, const Gemm& gemm, const Roles& roles = {}) {
  Launch(ctx, HopperGemmKernel<Roles>, gemm, roles);
}

}  // namespace pmo::gpu::hopper
