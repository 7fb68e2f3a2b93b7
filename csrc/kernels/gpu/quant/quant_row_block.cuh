// The steps that quantise tiles of a row block, when GroupQuantiser::IsUsual.
//
// Threads hold a tile as in quant_tile.cuh, but there is no other case to allow for, which halves
// the instructions. Several tiles can take each step together, and so share the barriers.
#pragma once

#include "kernels/funcs/group_quant.h"
#include "kernels/gpu/quant/quant_tile.cuh"

namespace pmo::gpu::tile {

template <typename T>
using Vec8s = Array<Pack<T, kVec8>, kVec8>;

// The same scales as ScaleRule's powers of two, from the exponent. Its divisions would branch.
struct UsualRule : ScaleRule {
  PMO_DEVICE static BlockScale For(float amax) {
    constexpr int32_t kOne = 1 << 23;  // in the exponent
    // 448 is 1.75 * 2^8, so a larger significand than 1.75 takes the next power.
    const int32_t exponent = (BitCast<int32_t>(amax) + kOne / 4 - 1) / kOne - 8;
    if (amax == 0) return {1, 1};
    if (amax == INFINITY) return {0, INFINITY};
    if (exponent <= 0) return {0x1p127f, 0x1p-127f};
    return {BitCast<float>((254 - exponent) * kOne), BitCast<float>(exponent * kOne)};
  }
};

// Where a tile's results go.
struct TilePlace {
  const GroupQuantiser& quantiser;
  int32_t first_row, rows;
  int32_t row_block, block;

  PMO_DEVICE int32_t columns() const { return quantiser.quantiser.source.columns; }
  PMO_DEVICE int32_t left() const { return block * kQuantBlock; }
};

template <int kTiles>
struct ColumnMemory {
  uint4 larger[kTiles][kRunLanes][kRunLanes];  // each thread's maxima
  float4 multipliers[kTiles][kQuantBlock / 4];
};

// A row for each column. Its Vec8s are shuffled, which avoids bank conflicts.
struct alignas(16) TransposedTile {
  uint2 fp8_data[kQuantBlock][kRunLanes];
};

template <typename T>
PMO_DEVICE void StoreRuns(const Vec8s<T>& vec8s, const TilePlace& place) {
  const GroupQuantiser& quantiser = place.quantiser;
  const int32_t row = place.first_row + Down() * kVec8, column = place.left() + Across() * kVec8;
  const int32_t rows = place.rows - Down() * kVec8, to_store = column < place.columns() ? rows : 0;
  uint8_t* first = quantiser.fp8_data + int64_t{row} * place.columns() + column;
  const float scale =
      QuantiseRuns<PlainLoader<T, true>>(vec8s, UsualRule{}, [&](int r, uint2 fp8_data) {
        StoreVec8<true>(fp8_data, first + uint64_t{static_cast<uint32_t>(place.columns())} * r,
                        to_store - r);
      });
  StoreIf(Across() < Min(rows, kVec8),
          quantiser.scales + int64_t{place.block} * quantiser.groups.rows + row + Across(), scale);
}

// Takes kCount tiles to their transposed targets. sync() is a barrier for the tile's threads.
// `transposed` need only be free after the first barrier.
template <int kCount, typename T, typename PlaceOf, typename Sync>
PMO_DEVICE void StoreColumns(const Vec8s<T> (&tiles)[kCount], const PlaceOf& place_of,
                             ColumnMemory<kCount>& columns, TransposedTile* transposed,
                             const Sync& sync) {
  constexpr UsualRule kRule{};
  constexpr int kPairs = kQuantBlock / 2;
#pragma unroll
  for (int t = 0; t < kCount; ++t) {
    Pack<T, kVec8> larger = tiles[t][0];
#pragma unroll
    for (int r = 1; r < kVec8; ++r) larger = Larger(larger, tiles[t][r]);
    columns.larger[t][Down()][Across()] = larger.bits;
  }
  sync();
  if (const int t = threadIdx.x / kPairs, pair = threadIdx.x % kPairs; t < kCount) {
    uint32_t larger = 0;
#pragma unroll
    for (int down = 0; down < kRunLanes; ++down)
      larger =
          LargerTwo<T>(larger, reinterpret_cast<const uint32_t*>(columns.larger[t][down])[pair]);
    const float2 amax = WidenTwo<T>(larger);
    const BlockScale even = kRule.For(fabsf(amax.x)), odd = kRule.For(fabsf(amax.y));
    reinterpret_cast<float2*>(columns.multipliers[t])[pair] = {even.multiplier, odd.multiplier};
    const TilePlace place = place_of(t);
    const int32_t column = place.left() + 2 * pair;
    const bool wanted = place.quantiser.scales_t && column < place.columns();
    float* scales = place.quantiser.scales_t + int64_t{place.row_block} * place.columns() + column;
    StoreIf(wanted, scales, even.decode);
    StoreIf(wanted, scales + 1, odd.decode);
  }
  sync();
#pragma unroll
  for (int t = 0; t < kCount; ++t) {
    const float4* fours = columns.multipliers[t] + 2 * Across();
    const auto multipliers = BitCast<Floats>(Array<float4, 2>{fours[0], fours[1]});
#pragma unroll
    for (int c = 0; c < kVec8; ++c) {
      transposed[t].fp8_data[Across() * kVec8 + c][Down() ^ (Across() % 8 * 2 + Across() / 8)] =
          EncodeVec8<PlainLoader<T, true>>(
              kRule, [&](int r) { return tiles[t][r].Widen()[c] * multipliers[c]; });
    }
  }
  sync();
#pragma unroll
  for (int t = 0; t < kCount; ++t) {
    const TilePlace place = place_of(t);
    const uint64_t pitch = uint64_t{kQuantBlock} * place.quantiser.row_block_count;
    const int32_t row = threadIdx.x / 8, vector = threadIdx.x % 8;
    const int32_t rows = place.quantiser.fp8_data_t ? place.columns() - place.left() - row : 0;
    uint8_t* first = place.quantiser.fp8_data_t + (place.left() + row) * pitch +
                     int64_t{place.row_block} * kQuantBlock + vector * kVectorBytes;
#pragma unroll
    for (int top = 0; top < kQuantBlock; top += kThreads / 8) {
      const uint4 v = reinterpret_cast<const uint4*>(
          transposed[t].fp8_data[top + row])[vector ^ (top + row) / 8 % 8];
      StoreIf(top < rows, first + top * pitch,
              top < kQuantBlock / 2 ? v : uint4{v.z, v.w, v.x, v.y});
    }
  }
}

// For a block that is one tile's threads.
template <typename T>
PMO_DEVICE void QuantiseUsualTile(const Vec8s<T>& vec8s, const TilePlace& place) {
  __shared__ ColumnMemory<1> columns;
  __shared__ TransposedTile transposed;
  if (place.quantiser.fp8_data) StoreRuns(vec8s, place);
  if (!place.quantiser.fp8_data_t) return;
  const Vec8s<T> tiles[] = {vec8s};
  StoreColumns(tiles, [&](int) { return place; }, columns, &transposed, [] { __syncthreads(); });
}

}  // namespace pmo::gpu::tile
