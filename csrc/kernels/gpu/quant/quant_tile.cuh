// Quantising down columns, or by tile.
//
// A block takes a tile of 128 x 128, and each thread holds 8 x 8 of it in registers, so that it can
// encode its columns as easily as its rows. Shared memory carries only the columns' maxima and the
// transposed codes, which leave as rows of 128 bytes. The source is read once for both targets.
#pragma once

#include "kernels/gpu/quant/quant_runs.cuh"

namespace pmo::gpu::tile {

inline constexpr int kThreads = kRunLanes * kRunLanes;
inline constexpr int kWarps = kThreads / kWarpSize;

// Where a thread's 8 x 8 lies in the tile, in octets.
PMO_DEVICE int Down() { return threadIdx.x / kRunLanes; }
PMO_DEVICE int Across() { return LaneInRun(); }

// Gives each thread the multipliers of its columns. Thread c < 128 calls store(scale) for column c.
template <typename Octet, typename Store>
PMO_DEVICE Floats ColumnMultipliers(const Array<Octet, kOctet>& octets, const Quantiser& quantiser,
                                    const Store& store) {
  __shared__ __align__(16) float maxima[kWarps][kQuantBlock], multipliers[kQuantBlock];
  Octet larger{};
#pragma unroll
  for (int r = 0; r < kOctet; ++r) larger = Larger(larger, octets[r]);
  Array<float, kOctet / 2> mine;
  if (quantiser.tiles) {
    const float in_warp = Team::Max(Largest(larger));
    mine = {in_warp, in_warp, in_warp, in_warp};
  } else {
    const Floats all = larger.Widen();
#pragma unroll
    for (int i = 0; i < kOctet / 2; ++i) {
      const float left = fabsf(all[i]), right = fabsf(all[i + kOctet / 2]);
      mine[i] = fmaxf(HalfOfWarp() ? right : left,
                      FromPartnerLane(HalfOfWarp() ? left : right, kRunLanes));
    }
  }
  reinterpret_cast<float4*>(maxima[Warp()])[2 * Across() + HalfOfWarp()] = BitCast<float4>(mine);
  __syncthreads();
  if (threadIdx.x < kQuantBlock) {
    float largest = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) largest = fmaxf(largest, maxima[warp][threadIdx.x]);
    const BlockScale scale = quantiser.rule.For(largest);
    multipliers[threadIdx.x] = scale.multiplier;
    store(scale.decode);
  }
  __syncthreads();
  const auto* fours = reinterpret_cast<const float4*>(multipliers) + 2 * Across();
  return BitCast<Floats>(Array<float4, 2>{fours[0], fours[1]});
}

template <typename Loader>
PMO_DEVICE void StoreTransposed(const Array<typename Loader::Octet, kOctet>& octets,
                                const Floats& multipliers, const ScaleRule& rule,
                                const QuantTarget& target, int32_t first_row,
                                int32_t first_column) {
  // Within a row, the octets are shuffled by the row's own octet, which avoids bank conflicts.
  __shared__ uint2 codes[kQuantBlock][kRunLanes];
#pragma unroll
  for (int c = 0; c < kOctet; ++c) {
    codes[Across() * kOctet + c][Down() ^ Across()] =
        EncodeOctet<Loader>(rule, [&](int r) { return octets[r].Widen()[c] * multipliers[c]; });
  }
  __syncthreads();
  const CodeColumn destination(target, first_row + Down() * kOctet,
                               first_column + Across() * kOctet);
#pragma unroll
  for (int r = 0; r < kOctet; ++r)
    destination.Store(r, codes[Down() * kOctet + r][Down() ^ Across()]);
}

// The tile is block `block` of the straight target's rows from `top` on, and block `block_t` of the
// transposed target's.
template <typename Loader>
PMO_DEVICE void QuantiseTile(const Array<typename Loader::Octet, kOctet>& octets,
                             const Quantiser& quantiser, const QuantTarget& straight,
                             const QuantTarget& transposed, int32_t top, int32_t block,
                             int32_t block_t) {
  const int32_t left = block * kQuantBlock, row = top + Down() * kOctet,
                column = left + Across() * kOctet;
  if (straight.codes && !quantiser.tiles) {
    const CodeColumn destination(straight, row, column);
    const float scale = QuantiseRuns<Loader>(
        octets, quantiser.rule, [&](int r, uint2 codes) { destination.Store(r, codes); });
    if (Across() < kOctet && row + Across() < straight.rows)
      straight.StoreScale(row + Across(), block, scale);
  }
  const Floats multipliers = ColumnMultipliers(octets, quantiser, [&](float scale) {
    if (quantiser.tiles && straight.codes) straight.StoreScale(top + threadIdx.x, block, scale);
    if (left + threadIdx.x < transposed.rows)
      transposed.StoreScale(left + threadIdx.x, block_t, scale);
  });
  if (straight.codes && quantiser.tiles) {
    const CodeColumn destination(straight, row, column);
#pragma unroll
    for (int r = 0; r < kOctet; ++r) {
      const Floats values = octets[r].Widen();
      destination.Store(r, EncodeOctet<Loader>(quantiser.rule,
                                               [&](int c) { return values[c] * multipliers[0]; }));
    }
  }
  if (transposed.codes)
    StoreTransposed<Loader>(octets, multipliers, quantiser.rule, transposed, left,
                            block_t * kQuantBlock);
}

}  // namespace pmo::gpu::tile
