// A task is one tile of the source, held on the stack as floats.
#include "kernels/funcs/quant.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/cpu/loops.h"
#include "kernels/funcs/activation.h"
#include "kernels/funcs/group_quant.h"
#include "kernels/funcs/group_sum.h"

namespace pmo {
namespace {

using namespace cpu;

using Run = float[kQuantBlock];

template <typename Body>
void ForEachTask(int64_t count, int64_t elements_each, const Body& body) {
  ParallelFor(count, elements_each, [&](int64_t task) {
    const KeepSubnormals keep_subnormals;
    WithFma([&] { body(task); });
  });
}

// Of the 128 that follow `first`, how many lie below `end`.
int CountFrom(int64_t first, int64_t end) { return Min<int64_t>(end - first, kQuantBlock); }

// Zeros follow the row's last value.
void LoadRun(const QuantSource& source, int32_t row, int32_t block, Run& run) {
  const int count = CountFrom(block * kQuantBlock, source.columns);
  const int64_t first = int64_t{source.order(row)} * source.row_stride + block * kQuantBlock;
  const auto load = [&](auto element, const auto& value_of) {
    const auto* data = static_cast<const decltype(element)*>(source.data) + first;
    for (int i = 0; i < count; ++i) run[i] = value_of(data[i], i);
  };
  const ScaleMatrix& scales = source.scales;
  const float scale = source.is_fp8() ? scales.ScaleIn(*scales.WordAt(row, block), block) : 1;
  const float prob = source.probs ? source.probs[row] : 1;
  const BFloat16* up = source.up;
  switch (source.kind) {
    case SourceKind::kBFloat16:
      load(BFloat16{}, [](BFloat16 value, int) { return Widen(value); });
      break;
    case SourceKind::kFloat16:
      load(Float16{}, [](Float16 value, int) { return Widen(value); });
      break;
    case SourceKind::kFp8:
      load(Float8E4M3{}, [=](Float8E4M3 fp8, int) { return DecodeFloat8(fp8) * scale; });
      break;
    case SourceKind::kRoundedFp8:
      load(Float8E4M3{},
           [=](Float8E4M3 fp8, int) { return Widen(Narrow<BFloat16>(DecodeFloat8(fp8) * scale)); });
      break;
    case SourceKind::kFloat32:
      load(float{}, [](float value, int) { return value; });
      break;
    case SourceKind::kActivation:
      VisitActivation(source.activation, [&, spec = source.activation](auto functor) {
        load(BFloat16{}, [=](BFloat16 gate, int i) {
          return ActivationTerms::Of<decltype(functor)>(spec, Widen(gate), Widen(up[first + i]),
                                                        prob)
              .out;
        });
      });
  }
  std::fill(run + count, run + kQuantBlock, 0.f);
}

// Magnitudes order as their bits do, and an integer maximum vectorises.
float Amax(const Run& run) {
  int32_t amax = 0;
  for (const float value : run) {
    amax = Max(amax, value != value ? 0 : BitCast<int32_t>(value) & INT32_MAX);
  }
  return BitCast<float>(amax);
}

void Encode(const ScaleRule& rule, const Run& run, float multiplier, uint8_t* fp8_data) {
  if (rule.e5m2) {
    for (int i = 0; i < kQuantBlock; ++i)
      fp8_data[i] = EncodeFloat8<Float8E5M2>(run[i] * multiplier);
  } else {
    for (int i = 0; i < kQuantBlock; ++i)
      fp8_data[i] = EncodeFloat8<Float8E4M3>(run[i] * multiplier);
  }
}

// The tile's rows are rows of the target, from `first_row` on.
void StoreTile(const Quantiser& quantiser, const Run* tile, const QuantTarget& target,
               int32_t first_row, int32_t block) {
  const int rows = CountFrom(first_row, target.rows);
  float in_tile = 0;
  for (int r = 0; quantiser.tiles && r < rows; ++r) in_tile = Max(in_tile, Amax(tile[r]));
  for (int r = 0; r < rows; ++r) {
    const BlockScale scale = quantiser.rule.For(quantiser.tiles ? in_tile : Amax(tile[r]));
    uint8_t fp8_data[kQuantBlock];
    Encode(quantiser.rule, tile[r], scale.multiplier, fp8_data);
    std::copy_n(fp8_data, CountFrom(block * kQuantBlock, target.width),
                target.fp8_data + int64_t{first_row + r} * target.width + block * kQuantBlock);
    target.StoreScale(first_row + r, block, scale.decode);
  }
}

void Transpose(Run* tile) {
  constexpr int kStep = 8;  // a column of the whole tile would not stay in the cache
  for (int top = 0; top < kQuantBlock; top += kStep) {
    for (int left = top; left < kQuantBlock; left += kStep) {
      for (int r = top; r < top + kStep; ++r) {
        for (int c = Max(left, r + 1); c < left + kStep; ++c) std::swap(tile[r][c], tile[c][r]);
      }
    }
  }
}

void LoadRowBlock(const GroupQuantiser& args, int32_t first_row, int32_t rows, int32_t block,
                  Run* tile) {
  for (int r = 0; r < rows; ++r)
    LoadRun(args.quantiser.source, args.SourceRow(first_row + r), block, tile[r]);
  for (int r = rows; r < kQuantBlock; ++r) std::fill_n(tile[r], kQuantBlock, 0.f);
}

}  // namespace

void Quantise(const CpuContext&, const Quantiser& quantiser,
              const std::vector<QuantPiece>& pieces) {
  for (const QuantPiece& piece : pieces) {
    QuantSource source = quantiser.source;
    if (piece.data) source.data = piece.data;
    const int64_t tiles = CeilDiv(piece.rows, kQuantBlock) * source.blocks();
    ForEachTask(tiles, kQuantBlock * kQuantBlock, [&](int64_t task) {
      const int32_t first_row = task / source.blocks() * kQuantBlock,
                    block = task % source.blocks();
      const int rows = CountFrom(first_row, piece.rows);
      Run tile[kQuantBlock];
      for (int r = 0; r < rows; ++r) {
        LoadRun(source, piece.first_row + first_row + r, block, tile[r]);
      }
      if (piece.straight.fp8_data) StoreTile(quantiser, tile, piece.straight, first_row, block);
      if (!piece.transposed.fp8_data) return;
      for (int r = rows; r < kQuantBlock; ++r) std::fill_n(tile[r], kQuantBlock, 0.f);
      Transpose(tile);
      StoreTile(quantiser, tile, piece.transposed, block * kQuantBlock, first_row / kQuantBlock);
    });
  }
}

void FindGroupAmax(const CpuContext& ctx, const GroupQuantiser& args) {
  const QuantSource& source = args.quantiser.source;
  const int64_t tiles = int64_t{args.row_block_count} * source.blocks();
  float* in_tiles = ctx.Scratch<float>(tiles);
  ForEachTask(tiles, kQuantBlock * kQuantBlock, [&](int64_t task) {
    const RowBlock& row_block = args.row_blocks[task / source.blocks()];
    Run tile[kQuantBlock];
    LoadRowBlock(args, row_block.first_row, row_block.rows, task % source.blocks(), tile);
    in_tiles[task] = 0;
    for (const Run& run : tile) in_tiles[task] = Max(in_tiles[task], Amax(run));
  });
  const KeepSubnormals keep_subnormals;
  for (int64_t task = 0; task < tiles; ++task) {
    const int32_t group = args.row_blocks[task / source.blocks()].group;
    if (group < args.groups.count) args.amax[group] = Max(args.amax[group], in_tiles[task]);
  }
}

void QuantiseGroups(const CpuContext&, const GroupQuantiser& args) {
  const QuantSource& source = args.quantiser.source;
  ForEachTask(int64_t{args.row_block_count} * source.blocks(), kQuantBlock * kQuantBlock,
              [&](int64_t task) {
                const int32_t index = task / source.blocks(), block = task % source.blocks();
                const RowBlock& row_block = args.row_blocks[index];
                if (args.Skips(row_block)) return;
                const GroupQuantiser::Part part = args.PartOf(row_block, index);
                Run tile[kQuantBlock];
                LoadRowBlock(args, row_block.first_row, part.rows_to_read, block, tile);
                if (part.straight.fp8_data)
                  StoreTile(part.quantiser, tile, part.straight, 0, block);
                if (!part.transposed.fp8_data) return;
                Transpose(tile);
                StoreTile(part.quantiser, tile, part.transposed, block * kQuantBlock, part.block_t);
              });
}

void SumGroups(const CpuContext&, const GroupSum& sum) {
  const QuantSource& source = sum.source;
  std::vector<int32_t> starts(1);
  for (int32_t group = 0; group < sum.groups.count; ++group) {
    starts.push_back(Min(starts.back() + sum.groups.Size(group), sum.groups.rows));
  }
  const int64_t rows_each = CeilDiv(sum.groups.rows, sum.groups.count);
  ForEachTask(int64_t{sum.groups.count} * source.blocks(), rows_each * kQuantBlock,
              [&](int64_t task) {
                const int32_t group = task / source.blocks(), block = task % source.blocks();
                const int64_t first = int64_t{group} * source.columns + block * kQuantBlock;
                const int count = CountFrom(block * kQuantBlock, source.columns);
                Run run, totals = {}, bias = {};
                for (int i = 0; sum.bias && i < count; ++i) bias[i] = sum.bias.Load(first + i);
                for (int32_t row = starts[group]; row < starts[group + 1]; ++row) {
                  LoadRun(source, sum.source_rows ? sum.source_rows[row] : row, block, run);
                  const float factor = sum.factors ? sum.factors[row] : 1;
                  for (int i = 0; i < kQuantBlock; ++i)
                    totals[i] = std::fma(factor, run[i], totals[i]);
                  if (sum.bias)
                    sum.shares[int64_t{block} * sum.groups.rows + row] =
                        std::inner_product(run, run + count, bias, 0.f);
                }
                for (int i = 0; sum.out && i < count; ++i) sum.out.Store(first + i, totals[i]);
              });
}

void Dequantise(const CpuContext&, const QuantSource& source, int32_t rows, BFloat16* out) {
  ForEachTask(rows, source.columns, [&](int64_t row) {
    for (int32_t block = 0; block < source.blocks(); ++block) {
      Run run;
      LoadRun(source, row, block, run);
      std::transform(run, run + CountFrom(block * kQuantBlock, source.columns),
                     out + row * source.columns + block * kQuantBlock,
                     [](float value) { return Narrow<BFloat16>(value); });
    }
  });
}

void QuantiseAndPermuteRows(const CpuContext& ctx, const Quantiser& quantiser,
                            const RowPermute& permute) {
  const RowMap& map = permute.map;
  const int32_t blocks = quantiser.source.blocks();
  const auto fp8_data_of = [&](int32_t row) {
    return static_cast<uint8_t*>(permute.destination) + row * permute.row_bytes;
  };
  const auto scales_of = [&](int32_t row) {
    return permute.metadata.row_scales.words + int64_t{row} * blocks;
  };
  ForEachTask(map.pairs.tokens, map.pairs.k * permute.row_bytes, [&](int64_t token) {
    int32_t first = kNoRow;  // the other rows are copies of it
    for (int32_t slot = 0; slot < map.pairs.k; ++slot) {
      const int32_t row = map.Row(token, slot);
      if (row == kNoRow) continue;
      if (first != kNoRow) {
        std::copy_n(fp8_data_of(first), permute.row_bytes, fp8_data_of(row));
        std::copy_n(scales_of(first), blocks, scales_of(row));
        continue;
      }
      first = row;
      for (int32_t block = 0; block < blocks; ++block) {
        Run run;
        LoadRun(quantiser.source, token, block, run);
        const BlockScale scale = quantiser.rule.For(Amax(run));
        Encode(quantiser.rule, run, scale.multiplier, fp8_data_of(row) + block * kQuantBlock);
        scales_of(row)[block] = BitCast<uint32_t>(scale.decode);
      }
    }
  });
  RowPermute only_gaps = permute;
  only_gaps.map.pairs = {};
  PermuteRows(ctx, only_gaps);
}

}  // namespace pmo
