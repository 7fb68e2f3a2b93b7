// What Hopper's FP8 GEMMs share.
//
// The tensor cores sum one block of 128 at a time, which also bounds the error of their short
// accumulator. A warpgroup, which has 64 rows of the tile, then scales that into float32
// accumulators. While a wgmma runs, other instructions get about a quarter of their usual rate, so
// each one in a main loop counts.
#pragma once

#include "kernels/gpu/gemm/sm90/epilogue.cuh"

namespace pmo::gpu::sm90 {

#if PMO_WITH_WARPGROUPS

// The same value. After a shuffle the compiler keeps it in a register, and does not work it out
// again in every stage.
PMO_DEVICE uint32_t Pinned(uint32_t value) { return Shfl(value, Lane()); }

// A stage's row scales lie in pairs, one for each consumer thread's upper and lower row.
PMO_DEVICE int32_t UpperRowOfPair(uint32_t pair) { return pair / 8 * 16 + pair % 8; }
PMO_DEVICE uint32_t OffsetOfMyPair() { return Pinned(FreshThreadIndex() / 4 * sizeof(float2)); }

// For a warpgroup that has none of the tile's rows.
template <typename Shared>
PMO_DEVICE void SkipStages(int32_t k, PipelineState<Shared>& pipe) {
#pragma unroll 1
  for (; k > 0; k -= kQuantBlock, pipe.Advance()) {
    pipe.WaitFull();
    pipe.Release(pipe.index());
  }
}

// For a tile that is not transposed. The accumulators start at its column `left`.
template <int kCount>
PMO_DEVICE void AddBiasToRows(const Gemm& gemm, const GemmTile& tile, int32_t left, float* acc) {
  const int32_t first = tile.first_column + left + FreshThreadIndex() % 4 * 2,
                columns_left = gemm.columns() - first;
  const int32_t* row = gemm.bias.As<int32_t>() + int64_t{tile.matrix} * gemm.columns() + first;
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) {
    const int column = i / 2 * 8 + i % 2;
    const float bias = BitCast<float>(LoadIf(column < columns_left, row + column));
    acc[i / 2 * 4 + i % 2] += bias;
    acc[i / 2 * 4 + i % 2 + 2] += bias;
  }
}

#endif

}  // namespace pmo::gpu::sm90
