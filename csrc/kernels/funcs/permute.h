// Copies each token's row to the rows that a map gives it, and zeroes the others.
#pragma once

#include "kernels/funcs/fill.h"
#include "kernels/funcs/map_functors.h"
#include "kernels/funcs/permute_metadata.h"
#include "kernels/funcs/row_plan.h"

namespace pmo {

struct RowPermute {
  RowMap map;
  // An input of the op: on a GPU it is read while the map is still being made.
  const void* source;  // [tokens, row_bytes]
  void* destination;   // [num_rows, row_bytes]
  int32_t num_rows;
  int64_t row_bytes;

  // The rows to zero: those in a gap, and those whose mark is 0.
  const RowRange* gaps = nullptr;
  int32_t num_gaps = 0;
  TypedPtr marks = {};  // [num_rows], or null

  bool sparse = false;  // many tokens may have no row, so look before reading one
  PermuteMetadata metadata = {};
};

void PermuteRows(const CpuContext& ctx, const RowPermute& permute);
void PermuteRows(const GpuContext& ctx, const RowPermute& permute);

// For a map that names every row of y.
inline RowPermute PermuteByFullMap(const RowMap& map, const Tensor& x, Tensor* y) {
  RowPermute permute{map, x.memory, y->memory,
                     static_cast<int32_t>(y->shape.Product(y->rank() - 1)),
                     x.dim(-1) * SizeOf(x.dtype)};
  permute.sparse = permute.num_rows < map.pairs.tokens;
  return permute;
}

// For any map, which is the argument `name`. Checking it also finds the rows that it leaves out.
template <typename Context>
RowPermute PermuteByMap(const Context& ctx, const char* name, const RowMap& map, const Tensor& x,
                        Tensor* y) {
  RowPermute permute = PermuteByFullMap(map, x, y);
  float* marks = CheckDistinctRows(ctx, name, map, permute.num_rows - map.num_rows);
  if (permute.num_rows > 0) permute.marks = TypedPtrAt(marks);
  return permute;
}

inline RowPermute PermuteByPlan(const RowPlan& plan, const Tensor& x, Tensor* y) {
  RowPermute permute = PermuteByFullMap(RowMap::ByToken(plan.pairs, plan.rows, INT32_MAX), x, y);
  const int32_t local_experts = plan.layout.end_expert - plan.layout.first_expert;
  permute.gaps = plan.gaps;
  permute.num_gaps = plan.gaps ? local_experts : 0;
  // With even routing, a token then has fewer than two local pairs on average.
  permute.sparse |=
      local_experts < plan.experts && int64_t{local_experts} * plan.pairs.k / 2 < plan.experts;
  return permute;
}

// Adds scale tables to the permute: [tokens or more, words] and [rows, words], or both transposed.
inline void CarryScales(const Tensor& scales, Tensor* row_scales, bool transposed,
                        RowPermute* permute) {
  if (!scales.present || row_scales->numel() == 0) return;
  permute->metadata.scales = ScaleTable::Of(scales, transposed);
  permute->metadata.row_scales = ScaleTable::Of(*row_scales, transposed);
  permute->metadata.scale_words = static_cast<int32_t>(scales.dim(transposed ? 0 : 1));
}

// PlanRows, then PermuteRows, for a plan in which every pair joins a local expert's queue, with a
// layout set by capacity alone and no metadata. A GPU does both in one launch when there are few
// pairs.
inline void PlanAndPermuteRows(const CpuContext& ctx, const RowPlan& plan,
                               const RowPermute& permute) {
  PlanRows(ctx, plan);
  PermuteRows(ctx, permute);
}
void PlanAndPermuteRows(const GpuContext& ctx, const RowPlan& plan, const RowPermute& permute);

}  // namespace pmo
