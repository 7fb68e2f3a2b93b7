// The mainloop of the portable bf16/fp16 GEMMs. Each warp has 64 x 64 accumulators.
#pragma once

#include "kernels/gpu/gemm/sm80/loaders.cuh"

namespace pmo::gpu::sm80 {

// Two narrow blocks fit on any GPU's multiprocessor, and hide each other's start and epilogue. A
// wide one loads a quarter less, in whole cache lines, but has no registers to spare for a low-rank
// term. Its stages take 48 KiB each.
template <typename T>
using NarrowTiling = Tiling<T, 128, 64, 64, 3>;
template <typename T, int kStages>
using WideTiling = Tiling<T, 256, 64, 128, kStages>;
template <typename Tiles>
inline constexpr int kResidentBlocks = 256 / Tiles::kThreads;

// Each step of 16 along K loads the next one's fragments, so a stage's barrier comes before its
// last step. The first kCopySteps steps after the barrier refill the stage that it freed.
template <int kLiveBands, typename Tiles, bool kATransposed, bool kBTransposed>
PMO_DEVICE void AddStages(StageLoader<Tiles, kATransposed, kBTransposed>& loader, uint32_t shared,
                          int32_t k, typename Tiles::Accumulators& acc) {
  constexpr int kSteps = Tiles::kStageK / 16, kCopySteps = Tiles::kStages - 1;
  PipelineState<Tiles> pipe(shared);
  uint4 a[2][kLiveBands], b[2][Tiles::kAcross / 2];
  const auto prepare = [&](int step) {
#pragma unroll
    for (int i = 0; i < Tiles::kAcross / 2; ++i) {
      if (i < kLiveBands)
        a[step % 2][i] = Panel<Tiles, kATransposed>::template Fragment<true>(pipe.read, i, step);
      b[step % 2][i] = Panel<Tiles, kBTransposed>::template Fragment<false>(pipe.read, i, step);
    }
    // All together, since ptxas pads each cp.async that follows an ldmatrix.
    if (step < kCopySteps) loader.Copy(pipe.write, step, kCopySteps);
  };
  pipe.Wait();
  prepare(0);
#pragma unroll 1
  for (; k > 0; k -= Tiles::kStageK) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (step == kSteps - 1) {
        loader.Commit();
        pipe.Wait();
        pipe.Advance();
      }
      prepare((step + 1) % kSteps);
#pragma unroll
      for (int e = 0; e < kLiveBands * Tiles::kAcross; ++e) {
        // Back and forth, so that each MMA shares an operand with the one before.
        const int band = e / Tiles::kAcross, n = e % Tiles::kAcross;
        const int j = band % 2 ? Tiles::kAcross - 1 - n : n;
        const uint4 two = b[step % 2][j / 2];
        MmaSync<typename Tiles::T>(acc[band][j], a[step % 2][band], j % 2 ? two.z : two.x,
                                   j % 2 ? two.w : two.y);
      }
    }
  }
  pipe.Drain();
}

// Adds a * b^T and any low-rank term to acc, and leaves the shared memory free.
template <typename Tiles, bool kATransposed, bool kBTransposed>
PMO_DEVICE void Bf16Mainloop(const Gemm& gemm, const GemmTile& tile, TileColumns columns,
                             void* shared, typename Tiles::Accumulators& acc) {
  if (tile.k == 0) return;
  const int terms = !kATransposed && Tiles::kColumns == 128 && gemm.low_rank.a.data ? 2 : 1;
#pragma unroll 1
  for (int term = 0; term < terms; ++term) {
    const GemmOperand &a = term ? gemm.low_rank.a : gemm.a, &b = term ? gemm.low_rank.b : gemm.b;
    const int32_t k = term ? a.width : tile.k;
    StageLoader<Tiles, kATransposed, kBTransposed> loader(gemm, a, b, tile, k, columns);
    loader.Fill(SharedAddress(shared));
    // A short tile has a loop of its own, since branches inside one cost a sixth of its speed.
    if (kATransposed || tile.rows > kTileRows - kBandRows) {
      AddStages<kBands>(loader, SharedAddress(shared), k, acc);
    } else {
      AddStages<kBands - 1>(loader, SharedAddress(shared), k, acc);
    }
  }
}

}  // namespace pmo::gpu::sm80
