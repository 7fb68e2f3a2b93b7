// How the portable GEMMs share a tile among warps, and where its operands lie in shared memory.
#pragma once

#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/common/pack.cuh"
#include "kernels/gpu/gemm/sm80/kernels.cuh"
#include "kernels/gpu/gemm/tile_scheduler.cuh"
#include "kernels/gpu/ptx/mma.cuh"

namespace pmo::gpu::sm80 {

inline constexpr int kTileRows = 128;
// A warp takes 16 of each 32 rows, so that a short tile spares all warps alike.
inline constexpr int kBandRows = 32, kBands = kTileRows / kBandRows;

template <typename Element, int kTileColumns, int kWarpColumns, int kBytesOfK, int kStageCount>
struct Tiling {
  using T = Element;
  static constexpr int kColumns = kTileColumns, kStages = kStageCount;
  static constexpr int kWarpsAcross = kColumns / kWarpColumns,
                       kThreads = 2 * kWarpsAcross * kWarpSize;
  static constexpr int kAcross = kWarpColumns / 8;  // a warp's MMA tiles of 16 x 8 in a band
  static constexpr int kStageBytesOfK = kBytesOfK, kStageK = kBytesOfK / sizeof(T);
  static constexpr int kABytes = kTileRows * kBytesOfK,
                       kStageBytes = kABytes + kColumns * kBytesOfK,
                       kSharedBytes = kStages * kStageBytes;
  using Accumulators = float[kBands][kAcross][4];
  // The 16-bit mainloop can leave out one band, and the others half of a tile.
  using Scheduler = TileScheduler<kTileRows, kColumns, sizeof(T) == 2 ? kBandRows : kTileRows>;

  PMO_DEVICE static uint32_t WarpTop() { return Warp() / kWarpsAcross % 2 * 16; }
  PMO_DEVICE static uint32_t WarpLeft() { return Warp() % kWarpsAcross * kWarpColumns; }
  // Where in the tile acc[band][j][n] lies.
  PMO_DEVICE static int RowOf(int band, int n) {
    return kBandRows * band + WarpTop() + Lane() / 4 + n / 2 * 8;
  }
  PMO_DEVICE static int ColumnOf(int j, int n) {
    return WarpLeft() + 8 * j + Lane() % 4 * 2 + n % 2;
  }
};

// An operand's part of a stage. If transposed, it is slabs that are 128 bytes of outer indices
// wide.
template <typename Tiles, bool kTransposed>
struct Panel {
  static constexpr uint32_t kSize = sizeof(typename Tiles::T), kSlabWidth = 128 / kSize;
  static constexpr uint32_t kVector = kVectorBytes / kSize;

  PMO_DEVICE static uint32_t At(uint32_t outer, uint32_t k) {
    if (kTransposed)
      return Swizzled(outer / kSlabWidth * Tiles::kStageK + k, outer % kSlabWidth * kSize);
    if (Tiles::kStageBytesOfK == 128) return Swizzled(outer, k * kSize);
    return outer * 64 + (k * kSize ^ outer / 2 % 4 * 16);
  }

  // At(o + outer, c + k), where `place` is At(o, c) and the summands share no bit. With constants,
  // all but the swizzled bits become the instruction's offset, which saves registers.
  PMO_DEVICE static uint32_t Moved(uint32_t place, uint32_t outer, uint32_t k) {
    const uint32_t step = At(outer, k);
    return (place ^ (step & 0x70)) + (step & ~0x70);
  }

  // The lane's place for an Ldmatrix of 16 outer indices by 32 bytes of K, in the order that the
  // MMA wants for a (kLeft) or for b.
  template <bool kLeft>
  PMO_DEVICE static uint32_t FragmentPlace() {
    const uint32_t in_matrix = Lane() % 8, low = Lane() / 8 % 2, high = Lane() / 16;
    return At((kLeft ? Tiles::WarpTop() + 8 * low : Tiles::WarpLeft() + 8 * high) +
                  (kTransposed ? 0 : in_matrix),
              (kLeft ? high : low) * kVector + (kTransposed ? in_matrix : 0));
  }

  // The warp's i-th fragment in a step of 32 bytes along K.
  template <bool kLeft>
  PMO_DEVICE static uint4 Fragment(uint32_t stage, int i, int step) {
    return Ldmatrix<kTransposed>(
        stage + (kLeft ? 0 : Tiles::kABytes) +
        Moved(FragmentPlace<kLeft>(), i * (kLeft ? kBandRows : 16), 2 * step * kVector));
  }
};

template <typename Tiles, typename... Parameters, typename... Arguments>
void LaunchTiles(const GpuContext& ctx, void (*kernel)(Gemm, Parameters...), const Gemm& gemm,
                 const Arguments&... arguments) {
  // CUDA would not notice while a larger GPU passes for a smaller one.
  if (Tiles::kSharedBytes > ctx.max_shared_bytes())
    Fail(ErrorKind::kRuntime, "this GPU has too little shared memory for the GEMM");
  Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             Tiles::kSharedBytes));
  Launch(ctx, kernel, {Tiles::Scheduler::MostTiles(gemm), Tiles::kThreads, Tiles::kSharedBytes},
         gemm, arguments...);
}

}  // namespace pmo::gpu::sm80
