// Copies each token's row to the rows that a map gives it, and zeroes the others.
#pragma once

#include "kernels/funcs/fill.h"
#include "kernels/funcs/map_jobs.h"
#include "kernels/funcs/row_notes.h"
#include "kernels/funcs/row_plan.h"

namespace pmo {

struct RowScatter {
  RowMap map;
  // An input of the op: on a GPU it is read while the map is still being made.
  const void* source;  // [tokens, row_bytes]
  void* destination;   // [num_rows, row_bytes]
  int32_t num_rows;
  int64_t row_bytes;

  // The rows to zero: those in a gap, and those whose mark is 0.
  const RowRange* gaps = nullptr;
  int32_t num_gaps = 0;
  Numbers marks = {};  // [num_rows], or null

  bool sparse = false;  // many tokens may have no row, so look before reading one
  RowNotes notes = {};
};

void ScatterRows(const CpuContext& ctx, const RowScatter& scatter);
void ScatterRows(const GpuContext& ctx, const RowScatter& scatter);

// For a map that names every row of y.
inline RowScatter ScatterByFullMap(const RowMap& map, const Tensor& x, Tensor* y) {
  RowScatter scatter{map, x.memory, y->memory,
                     static_cast<int32_t>(y->shape.Product(y->rank() - 1)),
                     x.dim(-1) * SizeOf(x.dtype)};
  scatter.sparse = scatter.num_rows < map.pairs.tokens;
  return scatter;
}

// For any map. It first finds the rows that the map leaves out.
template <typename Context>
RowScatter ScatterByMap(const Context& ctx, const RowMap& map, const Tensor& x, Tensor* y) {
  RowScatter scatter = ScatterByFullMap(map, x, y);
  if (scatter.num_rows == 0) return scatter;
  float* marks = ctx.template Scratch<float>(scatter.num_rows);
  ClearWords(ctx, marks, scatter.num_rows * sizeof(float));
  ForEach(ctx, map.pairs.total(), MarkRows{{map}, marks});
  scatter.marks = NumbersAt(marks);
  return scatter;
}

inline RowScatter ScatterByPlan(const RowPlan& plan, const Tensor& x, Tensor* y) {
  RowScatter scatter = ScatterByFullMap(RowMap::ByToken(plan.pairs, plan.rows, INT32_MAX), x, y);
  const int32_t local_experts = plan.layout.end_expert - plan.layout.first_expert;
  scatter.gaps = plan.gaps;
  scatter.num_gaps = plan.gaps ? local_experts : 0;
  // With even routing, a token then has fewer than two local pairs on average.
  scatter.sparse |=
      local_experts < plan.experts && int64_t{local_experts} * plan.pairs.k / 2 < plan.experts;
  return scatter;
}

// Adds scale tables to the scatter: [tokens or more, words] and [rows, words], or both transposed.
inline void CarryScales(const Tensor& scales, Tensor* row_scales, bool transposed,
                        RowScatter* scatter) {
  if (!scales.present || row_scales->numel() == 0) return;
  const auto table = [&](const Tensor& tensor) {
    return ScaleTable{static_cast<uint32_t*>(tensor.memory), transposed ? 1 : tensor.dim(1),
                      transposed ? tensor.dim(1) : 1};
  };
  scatter->notes.scales = table(scales);
  scatter->notes.row_scales = table(*row_scales);
  scatter->notes.scale_words = static_cast<int32_t>(scales.dim(transposed ? 0 : 1));
}

// PlanRows, then ScatterRows, for a plan in which every pair joins a local expert's queue, with a
// layout set by capacity alone and no notes. A GPU does both in one launch when there are few
// pairs.
inline void PlanAndScatterRows(const CpuContext& ctx, const RowPlan& plan,
                               const RowScatter& scatter) {
  PlanRows(ctx, plan);
  ScatterRows(ctx, scatter);
}
void PlanAndScatterRows(const GpuContext& ctx, const RowPlan& plan, const RowScatter& scatter);

}  // namespace pmo
