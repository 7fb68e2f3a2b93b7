// A task is one tile of the output. It takes K a slice at a time, and first widens the
// slice of b into panels that stay in L2, and then a few rows of a at a time. The slices do not
// depend on the tiles, so the number of threads changes no bit.
#include "kernels/funcs/gemm.h"

#include <omp.h>

#include <algorithm>

#include "kernels/cpu/gemm_strip.h"
#include "kernels/cpu/loops.h"
#include "kernels/funcs/float8.h"

namespace pmo {
namespace {

using namespace cpu;

constexpr int kSlice = 256, kWidestPanel = 64, kBlockRows = 8 * kStripRows;
constexpr int kMostRows = 22 * kBlockRows, kMostColumns = 8 * kWidestPanel;
constexpr int kSlicePitch = kSlice + 16;  // a power of two would crowd a few sets of the cache
constexpr int kCacheLine = 64;

struct Workspace {
  static constexpr int kAFloats = kBlockRows * kSlicePitch;
  static constexpr int Floats(int height, int width) {
    return kAFloats + (kSlice + height) * width;
  }

  Workspace(const Gemm& gemm, float* memory, int width)
      : a(memory), b(a + kAFloats), acc(b + kSlice * width), columns(width) {
    // A strip reads past a tile's last row.
    const int64_t used = gemm.a.transposed
                             ? int64_t{gemm.a.k()} * kBlockRows
                             : RoundUp(gemm.rows(), kStripRows) * int64_t{kSlicePitch};
    std::fill_n(a, Min<int64_t>(used, kAFloats), 0.f);
  }

  float* a;
  float* b;
  float* acc;
  int columns;  // of a whole tile
};

// Widens `count` adjacent elements of one matrix, from [outer, K] on.
void Load(const GemmOperand& from, int32_t group, int64_t matrix, int32_t outer, int32_t k,
          int count, float* to) {
  const int64_t first = (matrix * from.lines + (from.transposed ? k : outer)) * from.pitch +
                        (from.transposed ? outer : k);
  const auto load = [&](auto element, const auto& widen) {
    const auto* data = static_cast<const decltype(element)*>(from.data) + first;
    for (int i = 0; i < count; ++i) to[i] = widen(data[i]);
  };
  switch (from.dtype) {
    case DType::kFloat32:
      return load(float{}, [](float value) { return value; });
    case DType::kBFloat16:
      return load(BFloat16{}, [](BFloat16 value) { return Widen(value); });
    case DType::kFloat16:
      return load(Float16{}, [](Float16 value) { return Widen(value); });
    case DType::kFloat8E4M3:
      load(Float8E4M3{}, [](Float8E4M3 fp8) { return DecodeFloat8(fp8); });
      break;
    default:  // an e5m2 is the high byte of a float16
      load(uint8_t{}, [](uint8_t fp8) { return Widen(Float16{static_cast<uint16_t>(fp8 << 8)}); });
  }
  for (int done = 0; done < count; done += kQuantBlock) {
    const float scale =
        from.scales.Of(group, (k + done) / kQuantBlock)[from.scales.OffsetOf(outer)];
    for (int i = done; i < Min<int>(done + kQuantBlock, count); ++i) to[i] *= scale;
  }
}

// Four rows of a slice become four columns of a panel.
template <int kPanel>
void TransposeFour(const float (&rows)[4][kSlice], int k, float* columns) {
  using Four = PlainVectors::Vector;
  for (int d = 0; d < k; d += 4) {
    Four in[4];
    for (int r = 0; r < 4; ++r) std::memcpy(&in[r], &rows[r][d], sizeof(Four));
    const Four p{in[0][0], in[1][0], in[0][1], in[1][1]}, q{in[2][0], in[3][0], in[2][1], in[3][1]};
    const Four r{in[0][2], in[1][2], in[0][3], in[1][3]}, s{in[2][2], in[3][2], in[2][3], in[3][3]};
    const Four out[] = {{p[0], p[1], q[0], q[1]},
                        {p[2], p[3], q[2], q[3]},
                        {r[0], r[1], s[0], s[1]},
                        {r[2], r[3], s[2], s[3]}};
    for (int i = 0; i < 4; ++i) std::memcpy(columns + (d + i) * kPanel, &out[i], sizeof(Four));
  }
}

template <int kPanel>
void FillPanels(const Gemm& gemm, const GemmTile& tile, int columns, int32_t first, int k,
                float* panels) {
  const int64_t matrix = gemm.groups_split_k() ? 0 : tile.matrix;
  if (gemm.b.transposed) {
    float line[kMostColumns];
    std::fill(line + columns, line + RoundUp(columns, kPanel), 0.f);
    for (int d = 0; d < k; ++d) {
      Load(gemm.b, tile.matrix, matrix, tile.first_column, first + d, columns, line);
      for (int c = 0; c < columns; c += kPanel)
        std::memcpy(panels + c * kSlice + d * kPanel, line + c, kPanel * sizeof(float));
    }
    return;
  }
  float rows[4][kSlice];
  for (float* row : rows) std::fill_n(row, RoundUp(k, 4), 0.f);
  for (int c = 0; c < RoundUp(columns, kPanel); c += 4) {
    for (int i = 0; i < 4 && c + i < columns; ++i)
      Load(gemm.b, tile.matrix, matrix, tile.first_column + c + i, first, k, rows[i]);
    TransposeFour<kPanel>(rows, k, panels + c / kPanel * kPanel * kSlice + c % kPanel);
  }
}

template <typename Vectors, bool kATransposed>
void SumTile(const Gemm& gemm, const GemmTile& tile, int columns, const Workspace& space) {
  constexpr int kRowStep = kATransposed ? 1 : kSlicePitch, kStepK = kATransposed ? kBlockRows : 1;
  for (int32_t done = 0; done < tile.k; done += kSlice) {
    const int32_t first = tile.first_k + done, k = Min(tile.k - done, kSlice);
    FillPanels<Vectors::kPanel>(gemm, tile, columns, first, k, space.b);
    for (int top = 0; top < tile.rows; top += kBlockRows) {
      const int rows = Min(tile.rows - top, kBlockRows);
      for (int line = 0; line < (kATransposed ? k : rows); ++line) {
        Load(gemm.a, tile.matrix, 0, tile.first_row + top + (kATransposed ? 0 : line),
             first + (kATransposed ? line : 0), kATransposed ? rows : k,
             space.a + line * Max(kRowStep, kStepK));
      }
      for (int c = 0; c < columns; c += Vectors::kPanel) {
        for (int r = 0; r < rows; r += kStripRows) {
          StripGemm<Vectors, kRowStep, kStepK>(space.a + r * kRowStep, space.b + c * kSlice, k,
                                               done > 0, space.acc + (top + r) * space.columns + c,
                                               space.columns);
        }
      }
    }
  }
}

template <typename Out>
void StoreTile(const Gemm& gemm, const GemmTile& tile, int columns, const Workspace& space) {
  float bias[kMostColumns];
  for (int c = 0; c < columns; ++c) {
    bias[c] = tile.has_bias
                  ? gemm.bias.Load(int64_t{tile.matrix} * gemm.columns() + tile.first_column + c)
                  : 0;
  }
  for (int r = 0; r < tile.rows; ++r) {
    float* acc = space.acc + r * space.columns;
    Out* out = gemm.out.As<Out>() + int64_t{tile.out_row + r} * gemm.columns() + tile.first_column;
    if (tile.k == 0) std::fill_n(acc, columns, 0.f);
    if (gemm.accumulate) {
      for (int c = 0; c < columns; ++c) out[c] = Narrow<Out>(acc[c] + bias[c] + Widen(out[c]));
    } else {
      for (int c = 0; c < columns; ++c) out[c] = Narrow<Out>(acc[c] + bias[c]);
    }
  }
}

void RunTile(const Gemm& gemm, const GemmTile& tile, const Workspace& space) {
  const int columns = Min(gemm.columns() - tile.first_column, space.columns);
  WithWidestVectors([&](auto vectors) {
    using Vectors = decltype(vectors);
    gemm.a.transposed ? SumTile<Vectors, true>(gemm, tile, columns, space)
                      : SumTile<Vectors, false>(gemm, tile, columns, space);
    gemm.out.dtype == DType::kFloat32    ? StoreTile<float>(gemm, tile, columns, space)
    : gemm.out.dtype == DType::kBFloat16 ? StoreTile<BFloat16>(gemm, tile, columns, space)
                                         : StoreTile<Float16>(gemm, tile, columns, space);
  });
}

std::vector<GemmTile> ListTiles(const Gemm& gemm, int height, int width) {
  const Groups& groups = gemm.groups;
  std::vector<GemmTile> tiles;
  tiles.reserve(groups.count + 1);
  for (int32_t group = 0, start = 0; group <= groups.count; ++group) {
    const int32_t size =
        Min(group < groups.count ? groups.Size(group) : groups.rows, groups.rows - start);
    const int32_t rows = gemm.RowsToWrite(group, size);
    for (int32_t top = 0; top < rows; top += height) {
      for (int32_t left = 0; left < gemm.columns(); left += width) {
        tiles.push_back(gemm.TileOf(group, start, size, top, Min(rows - top, height), left));
      }
    }
    start += size;
  }
  return tiles;
}

}  // namespace

void GroupedGemm(const CpuContext& ctx, const Gemm& gemm) {
  if (gemm.out_rows() == 0 || gemm.columns() == 0) return;
  constexpr int64_t kMultiplyAddsPerThread = 1 << 20;
  const int64_t multiply_adds = MultiplyDims(int64_t{gemm.rows()} * gemm.columns(), gemm.a.k());
  const int threads = Min<int64_t>(cpu::ThreadCount(), multiply_adds / kMultiplyAddsPerThread + 1);
  int height = Min<int>(RoundUp(gemm.rows(), kBlockRows), kMostRows);
  int width = Min<int>(RoundUp(gemm.columns(), kWidestPanel), kMostColumns);
  std::vector<GemmTile> tiles = ListTiles(gemm, height, width);
  while (threads > 1 && tiles.size() < 3u * threads && Max(height, width) > 128) {
    height > width ? height = RoundUp(height / 2, kBlockRows)
                   : width = RoundUp(width / 2, kWidestPanel);
    tiles = ListTiles(gemm, height, width);
  }

  const int64_t floats = Workspace::Floats(height, width);
  // A tiny GEMM takes less time than an allocation does, or a parallel region.
  if (threads == 1 && floats <= Workspace::Floats(kBlockRows, kWidestPanel)) {
    alignas(kCacheLine) float memory[Workspace::Floats(kBlockRows, kWidestPanel)];
    const KeepSubnormals keep_subnormals;
    const Workspace space(gemm, memory, width);
    for (const GemmTile& tile : tiles) RunTile(gemm, tile, space);
  } else {
    const auto scratch =
        reinterpret_cast<uintptr_t>(ctx.Scratch<float>(threads * floats + kCacheLine));
    float* memory = reinterpret_cast<float*>(RoundUp(scratch, kCacheLine));
#pragma omp parallel num_threads(threads)
    {
      const KeepSubnormals keep_subnormals;
      const Workspace space(gemm, memory + omp_get_thread_num() * floats, width);
#pragma omp for schedule(dynamic)
      for (size_t i = 0; i < tiles.size(); ++i) RunTile(gemm, tiles[i], space);
    }
  }
  if (gemm.has_low_rank()) GroupedGemm(ctx, gemm.LowRankGemm());
}

}  // namespace pmo
