// Quantising down columns, or by tile.
//
// A block takes a tile of 128 x 128, and each thread holds 8 x 8 of it in registers, so that it can
// encode its columns as easily as its rows. Shared memory carries only the columns' amax and the
// transposed FP8 data, which leave as rows of 128 bytes. The source is read once for both targets.
#pragma once

#include "kernels/gpu/quant/quant_1x128.cuh"

namespace pmo::gpu::tile {

inline constexpr int kThreads = kRunLanes * kRunLanes;
inline constexpr int kWarps = kThreads / kWarpSize;

// Where a thread's 8 x 8 lies in the tile, in Vec8s.
PMO_DEVICE int Down() { return threadIdx.x / kRunLanes; }
PMO_DEVICE int Across() { return LaneInRun(); }

// Gives each thread the multipliers of its columns. Thread c < 128 calls store(scale) for column c.
template <typename Vec8, typename Store>
PMO_DEVICE Floats ColumnMultipliers(const Array<Vec8, kVec8>& vec8s, const Quantiser& quantiser,
                                    const Store& store) {
  __shared__ __align__(16) float warp_amax[kWarps][kQuantBlock], multipliers[kQuantBlock];
  Vec8 larger{};
#pragma unroll
  for (int r = 0; r < kVec8; ++r) larger = Larger(larger, vec8s[r]);
  Array<float, kVec8 / 2> mine;
  if (quantiser.tiles) {
    const float in_warp = Team::Max(Amax(larger));
    mine = {in_warp, in_warp, in_warp, in_warp};
  } else {
    const Floats all = larger.Widen();
#pragma unroll
    for (int i = 0; i < kVec8 / 2; ++i) {
      const float left = fabsf(all[i]), right = fabsf(all[i + kVec8 / 2]);
      mine[i] = fmaxf(HalfOfWarp() ? right : left, ShflXor(HalfOfWarp() ? left : right, kRunLanes));
    }
  }
  reinterpret_cast<float4*>(warp_amax[Warp()])[2 * Across() + HalfOfWarp()] = BitCast<float4>(mine);
  __syncthreads();
  if (threadIdx.x < kQuantBlock) {
    float amax = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) amax = fmaxf(amax, warp_amax[warp][threadIdx.x]);
    const BlockScale scale = quantiser.rule.For(amax);
    multipliers[threadIdx.x] = scale.multiplier;
    store(scale.decode);
  }
  __syncthreads();
  const auto* fours = reinterpret_cast<const float4*>(multipliers) + 2 * Across();
  return BitCast<Floats>(Array<float4, 2>{fours[0], fours[1]});
}

template <typename Loader>
PMO_DEVICE void StoreTransposed(const Array<typename Loader::Vec8, kVec8>& vec8s,
                                const Floats& multipliers, const ScaleRule& rule,
                                const QuantTarget& target, int32_t first_row,
                                int32_t first_column) {
  // Within a row, the Vec8s are shuffled by the row's own Vec8, which avoids bank conflicts.
  __shared__ uint2 fp8_data[kQuantBlock][kRunLanes];
#pragma unroll
  for (int c = 0; c < kVec8; ++c) {
    fp8_data[Across() * kVec8 + c][Down() ^ Across()] =
        EncodeVec8<Loader>(rule, [&](int r) { return vec8s[r].Widen()[c] * multipliers[c]; });
  }
  __syncthreads();
  const Fp8Column destination(target, first_row + Down() * kVec8, first_column + Across() * kVec8);
#pragma unroll
  for (int r = 0; r < kVec8; ++r)
    destination.Store(r, fp8_data[Down() * kVec8 + r][Down() ^ Across()]);
}

// The tile is block `block` of the straight target's rows from `top` on, and block `block_t` of the
// transposed target's.
template <typename Loader>
PMO_DEVICE void QuantiseTile(const Array<typename Loader::Vec8, kVec8>& vec8s,
                             const Quantiser& quantiser, const QuantTarget& straight,
                             const QuantTarget& transposed, int32_t top, int32_t block,
                             int32_t block_t) {
  const int32_t left = block * kQuantBlock, row = top + Down() * kVec8,
                column = left + Across() * kVec8;
  if (straight.fp8_data && !quantiser.tiles) {
    const Fp8Column destination(straight, row, column);
    const float scale = QuantiseRuns<Loader>(
        vec8s, quantiser.rule, [&](int r, uint2 fp8_data) { destination.Store(r, fp8_data); });
    if (Across() < kVec8 && row + Across() < straight.rows)
      straight.StoreScale(row + Across(), block, scale);
  }
  const Floats multipliers = ColumnMultipliers(vec8s, quantiser, [&](float scale) {
    if (quantiser.tiles && straight.fp8_data) straight.StoreScale(top + threadIdx.x, block, scale);
    if (left + threadIdx.x < transposed.rows)
      transposed.StoreScale(left + threadIdx.x, block_t, scale);
  });
  if (straight.fp8_data && quantiser.tiles) {
    const Fp8Column destination(straight, row, column);
#pragma unroll
    for (int r = 0; r < kVec8; ++r) {
      const Floats values = vec8s[r].Widen();
      destination.Store(
          r, EncodeVec8<Loader>(quantiser.rule, [&](int c) { return values[c] * multipliers[0]; }));
    }
  }
  if (transposed.fp8_data)
    StoreTransposed<Loader>(vec8s, multipliers, quantiser.rule, transposed, left,
                            block_t * kQuantBlock);
}

}  // namespace pmo::gpu::tile
