// Accumulators pass through shared memory, half of a tile at a time, so that any thread can take
// whole vectors of a row and an epilogue is a short loop.
#pragma once

#include "kernels/gpu/gemm/sm80/tiling.cuh"

namespace pmo::gpu::sm80 {

inline constexpr int kPartRows = kTileRows / 2;

// Rows [top, top + rows) of a tile, in float32.
template <typename Tiles>
struct TilePart {
  static constexpr int kPitch = Tiles::kColumns + 8;
  static_assert(kPartRows * kPitch * sizeof(float) <= Tiles::kSharedBytes);

  float* values;
  int32_t top, rows;

  // Threads that read 8 values each would otherwise meet in the same banks.
  PMO_DEVICE float& At(uint32_t row, uint32_t column) const {
    return values[row * kPitch + (column ^ column / 32 % 2 * 4)];
  }
  template <int kCount>
  PMO_DEVICE Array<float, kCount> Read(int row, int column) const {
    Array<float4, kCount / 4> fours;
#pragma unroll
    for (int i = 0; i < kCount / 4; ++i)
      fours[i] = reinterpret_cast<const float4&>(At(row, column + 4 * i));
    return BitCast<Array<float, kCount>>(fours);
  }
};

// Calls visit(TilePart) in all threads. The shared memory must be free.
template <typename Tiles, typename Visitor>
PMO_DEVICE void ForEachPart(const GemmTile& tile, const typename Tiles::Accumulators& acc,
                            void* shared, const Visitor& visit) {
  TilePart<Tiles> part{static_cast<float*>(shared), 0, Min(tile.rows, kPartRows)};
  const auto stage = [&](int first_band) {
#pragma unroll
    for (int e = 0; e < kBands * Tiles::kAcross; ++e) {
      const int band = e / 2 / Tiles::kAcross, j = e / 2 % Tiles::kAcross, n = e % 2 * 2;
      const float (&four)[4] = acc[first_band + band][j];
      reinterpret_cast<float2&>(part.At(Tiles::RowOf(band, n), Tiles::ColumnOf(j, n))) = {
          four[n], four[n + 1]};
    }
  };
  stage(0);
#pragma unroll 1
  while (true) {
    __syncthreads();
    visit(part);
    if (part.top + part.rows == tile.rows) return;
    __syncthreads();
    stage(kBands / 2);
    part = {part.values, kPartRows, tile.rows - kPartRows};
  }
}

// The bias of kCount columns, all of which exist.
template <int kCount>
PMO_DEVICE Array<float, kCount> BiasOf(const Gemm& gemm, const GemmTile& tile, int32_t column) {
  Array<float, kCount> bias = {};
  if (tile.has_bias) {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      bias[i] = gemm.bias.Load(int64_t{tile.matrix} * gemm.columns() + column + i);
  }
  return bias;
}

// Returns false, and does nothing, unless the output's rows are aligned vectors of Out.
template <typename Out, typename Tiles>
PMO_DEVICE bool TryStoreVectors(const Gemm& gemm, const GemmTile& tile,
                                const TilePart<Tiles>& part) {
  constexpr int kCount = kVectorBytes / sizeof(Out), kRowThreads = Tiles::kColumns / kCount;
  constexpr int kStep = Tiles::kThreads / kRowThreads, kBatch = 4;
  using Vector = Pack<Out, kCount>;
  if (gemm.out.dtype != kDTypeOf<Out> || gemm.columns() % kCount != 0 ||
      reinterpret_cast<uintptr_t>(gemm.out.memory) % kVectorBytes != 0) {
    return false;
  }
  const int32_t left = threadIdx.x % kRowThreads * kCount, column = tile.first_column + left;
  if (column >= gemm.columns()) return true;
  const auto bias = BiasOf<kCount>(gemm, tile, column);
  const int64_t pitch = gemm.columns();
  Out* out = gemm.out.As<Out>() + (tile.out_row + part.top) * pitch + column;
#pragma unroll 1
  for (int32_t top = threadIdx.x / kRowThreads; top < part.rows; top += kBatch * kStep) {
    Vector before[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int32_t row = top + i * kStep;
      before[i] = {LoadIf(gemm.accumulate && row < part.rows, Vector::At(out + row * pitch, 0))};
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int32_t row = top + i * kStep;
      const auto sums = part.template Read<kCount>(row, left);
      const auto values = before[i].Widen();
      StoreIf(row < part.rows, out + row * pitch,
              Vector::Of([&](int j) { return values[j] + (sums[j] + bias[j]); }).bits);
    }
  }
  return true;
}

template <typename Tiles>
PMO_DEVICE void StoreElements(const Gemm& gemm, const GemmTile& tile, const TilePart<Tiles>& part) {
  const int32_t left = threadIdx.x % Tiles::kColumns, column = tile.first_column + left;
  if (column >= gemm.columns()) return;
  const float bias = BiasOf<1>(gemm, tile, column)[0];
#pragma unroll 1
  for (int32_t row = threadIdx.x / Tiles::kColumns; row < part.rows;
       row += Tiles::kThreads / Tiles::kColumns) {
    const int64_t place = int64_t{tile.out_row + part.top + row} * gemm.columns() + column;
    const float sum = part.At(row, left) + bias;
    gemm.out.Store(place, gemm.accumulate ? gemm.out.Load(place) + sum : sum);
  }
}

// Writes the tile, or adds it, with any bias. Only the dtypes in Outs are written as vectors.
template <typename Tiles, typename... Outs>
PMO_DEVICE void StoreTile(const Gemm& gemm, const GemmTile& tile,
                          const typename Tiles::Accumulators& acc, void* shared) {
  ForEachPart<Tiles>(tile, acc, shared, [&](const TilePart<Tiles>& part) {
    if (!(TryStoreVectors<Outs>(gemm, tile, part) || ...)) StoreElements(gemm, tile, part);
  });
}

// Starts to bring `bytes` of each of the tile's rows into L2. `first` is in the first row.
PMO_DEVICE void PrefetchRows(const GemmTile& tile, const void* first, int64_t pitch_bytes,
                             int32_t bytes) {
  if (threadIdx.x >= tile.rows) return;
#pragma unroll 1
  for (int32_t byte = 0; byte < bytes; byte += 128)
    Prefetch(static_cast<const uint8_t*>(first) + threadIdx.x * pitch_bytes + byte);
}

// With a short K, reading the output is most of the work, so that starts before the mainloop.
template <typename Tiles>
PMO_DEVICE void PrefetchOutput(const Gemm& gemm, const GemmTile& tile) {
  if (!gemm.accumulate) return;
  const int64_t size = gemm.out.dtype == DType::kFloat32 ? 4 : 2;
  const int64_t first = int64_t{tile.out_row} * gemm.columns() + tile.first_column;
  PrefetchRows(tile, gemm.out.As<uint8_t>() + first * size, gemm.columns() * size,
               Min(gemm.columns() - tile.first_column, Tiles::kColumns) * size);
}

}  // namespace pmo::gpu::sm80
