// Quantising groups of rows whose sizes are in the device's memory, for a grouped GEMM.
//
// Each group is cut into row blocks of up to 128 rows, so no block holds rows of two groups.
// Transposed, row block b is columns [128 b, 128 b + 128), with zeros after its rows.
#pragma once

#include "core/fp8_recipe.h"
#include "kernels/funcs/for_each.h"
#include "kernels/funcs/groups.h"
#include "kernels/funcs/quant.h"

namespace pmo {

// The tail has row blocks too, whose values count as 0. Any row blocks after those have no rows.
struct alignas(16) RowBlock {
  int32_t group;
  int32_t first_row;
  int32_t rows;
  int32_t in_group;  // how many row blocks of the group come before
};

// For ForEachAsTeam. The index is a group, or the tail.
struct ListRowBlocks {
  Groups groups;
  int32_t count;
  RowBlock* row_blocks;
  uint32_t* padding_before = nullptr;  // if set, gets the columns of padding before each group's

  template <typename Team>
  PMO_ELEMENT void operator()(Team team, int64_t index) const {
    const int32_t group = index;
    int64_t start = 0, first = 0;
    for (int32_t earlier = team.rank(); earlier < group; earlier += team.size()) {
      start += groups.Size(earlier);
      first += CeilDiv(groups.Size(earlier), kQuantBlock);
    }
    start = team.Sum(start);
    first = team.Sum(first);
    if (group > 0 && start >= groups.rows) return;
    if (padding_before && team.rank() == 0) padding_before[group] = first * kQuantBlock - start;
    const int32_t size =
        Min<int64_t>(group < groups.count ? groups.Size(group) : groups.rows, groups.rows - start);
    // The group that reaches the last row also lists the row blocks that have none.
    const int32_t own = CeilDiv(size, kQuantBlock),
                  end = start + size == groups.rows ? count - first : own;
    for (int32_t place = team.rank(); place < end; place += team.size()) {
      const int32_t top = place < own ? place * kQuantBlock : size;
      row_blocks[first + place] = {place < own ? group : groups.count,
                                   static_cast<int32_t>(start + top),
                                   Min<int32_t>(size - top, kQuantBlock), place};
    }
  }
};

// From each group's amax to its scale.
struct StoreGroupScales {
  const float* amax;
  ScaleRule rule;
  float* scales;
  float* scales_t;

  PMO_ELEMENT void operator()(int64_t group) const {
    const float scale = rule.For(amax[group]).decode;
    if (scales) scales[group] = scale;
    if (scales_t) scales_t[group] = scale;
  }
};

struct GroupQuantiser {
  Quantiser quantiser;  // with `tiles`, the groups are weights, and each has its own transpose
  Groups groups;
  const RowBlock* row_blocks;
  int32_t row_block_count;
  Fp8Recipe recipe;
  float* amax;  // of each group, in the tensor recipe, which writes no scales to the targets
  uint8_t* fp8_data;
  float* scales;
  uint8_t* fp8_data_t;
  float* scales_t;
  const int64_t* source_rows = nullptr;  // if set, the row of the source that each row stands for
  bool skips_tail = false;               // whose FP8 data no GEMM reads
  const uint32_t* padding_before = nullptr;  // from ListRowBlocks, for a GEMM's epilogue

  // An empty tensor is not wanted.
  void WriteTo(const Tensor& straight, const Tensor& straight_scales, const Tensor& transposed,
               const Tensor& transposed_scales) {
    fp8_data = TypedPtrOf(straight).As<uint8_t>();
    scales = TypedPtrOf(straight_scales).As<float>();
    fp8_data_t = TypedPtrOf(transposed).As<uint8_t>();
    scales_t = TypedPtrOf(transposed_scales).As<float>();
  }

  PMO_HOST_DEVICE bool per_group() const { return recipe == Fp8Recipe::kTensor; }
  PMO_HOST_DEVICE bool Skips(const RowBlock& row_block) const {
    return row_block.group == groups.count && skips_tail;
  }
  PMO_HOST_DEVICE int32_t SourceRow(int32_t row) const {
    return source_rows ? source_rows[row] : row;
  }

  // What one row block reads and writes. Its rows are rows 0, 1, ... of `straight`, and block
  // `block_t` of `transposed`.
  struct Part {
    Quantiser quantiser;
    int32_t rows_to_read;
    QuantTarget straight;
    QuantTarget transposed;
    int32_t block_t;
  };

  PMO_HOST_DEVICE Part PartOf(const RowBlock& row_block, int32_t index) const {
    const int32_t columns = quantiser.source.columns, blocks = quantiser.source.blocks();
    const bool tiles = quantiser.tiles, used = row_block.group < groups.count;
    const int32_t width_t = tiles ? groups.each : row_block_count * kQuantBlock,
                  row_blocks_each = CeilDiv(groups.each, kQuantBlock);
    const int64_t matrix = tiles ? row_block.group : 0;
    const auto target = [&](uint8_t* first, int64_t offset, int32_t rows, int32_t width,
                            const ScaleMatrix& matrix) {
      const bool aligned = (reinterpret_cast<uintptr_t>(first) | width) % 8 == 0;
      return QuantTarget{
          first ? first + offset : nullptr, first ? rows : 0, width, matrix, rows, tiles, aligned};
    };
    Part part{
        quantiser, used ? row_block.rows : 0,
        target(fp8_data, int64_t{row_block.first_row} * columns, row_block.rows, columns,
               tiles ? ScaleMatrix{scales + index * blocks, blocks, 1}
                     : ScaleMatrix{scales + row_block.first_row, 1, groups.rows}),
        target(fp8_data_t, matrix * columns * width_t, columns, width_t,
               tiles ? ScaleMatrix{scales_t + matrix * blocks * row_blocks_each, row_blocks_each, 1}
                     : ScaleMatrix{scales_t, 1, columns}),
        tiles ? row_block.in_group : index};
    if (per_group()) {
      // As a floor, the group's maximum stands for every block's.
      part.quantiser.rule.epsilon = used ? amax[row_block.group] : 0;
      part.straight.scales.memory = part.transposed.scales.memory = nullptr;
    }
    return part;
  }

  // Whether these are activations of the block recipe, in e4m3, whose rows of FP8 data are aligned.
  bool IsUsual() const {
    const auto addresses =
        reinterpret_cast<uintptr_t>(fp8_data) | reinterpret_cast<uintptr_t>(fp8_data_t);
    return !quantiser.tiles && !per_group() && quantiser.rule.power_of_two &&
           !quantiser.rule.e5m2 && addresses % 16 == 0 && quantiser.source.columns % 8 == 0;
  }
};

// Writes each group's amax into the zeroed `amax`.
void FindGroupAmax(const CpuContext& ctx, const GroupQuantiser& args);
void FindGroupAmax(const GpuContext& ctx, const GroupQuantiser& args);

void QuantiseGroups(const CpuContext& ctx, const GroupQuantiser& args);
void QuantiseGroups(const GpuContext& ctx, const GroupQuantiser& args);

}  // namespace pmo
