// Copies each token's row to the rows that a plan gives its pairs, and zeroes the plan's gaps.
#pragma once

#include "kernels/funcs/row_plan.h"

namespace pmo {

struct RowScatter {
  PairCount pairs;
  const int32_t* rows;   // [tokens, k]
  const RowRange* gaps;  // [num_gaps]
  int32_t num_gaps;
  bool sparse;  // many tokens may have no row, so look before reading one

  // An input of the op: on a GPU it is read while the plan is still being made.
  const void* source;  // [tokens, row_bytes]
  void* destination;   // [num_rows, row_bytes]
  int64_t num_rows;
  int64_t row_bytes;
  int32_t* row_token = nullptr;  // [num_rows] or null; `tokens` in a gap
};

inline RowScatter ScatterByPlan(const RowPlan& plan, const Tensor& x, Tensor* y) {
  const int32_t local_experts = plan.layout.end_expert - plan.layout.first_expert;
  // With even routing, a token then has fewer than two local pairs on average.
  const bool sparse =
      local_experts < plan.experts && int64_t{local_experts} * plan.pairs.k / 2 < plan.experts;
  return {plan.pairs,
          plan.rows,
          plan.gaps,
          plan.gaps ? local_experts : 0,
          sparse,
          x.memory,
          y->memory,
          y->shape.Product(y->rank() - 1),
          x.dim(-1) * SizeOf(x.dtype)};
}

void ScatterRows(const CpuContext& ctx, const RowScatter& scatter);
void ScatterRows(const GpuContext& ctx, const RowScatter& scatter);

// PlanRows, then ScatterRows, for a plan in which every pair joins a local expert's queue and with
// no row_token. A GPU does both in one launch when there are few pairs.
inline void PlanAndScatterRows(const CpuContext& ctx, const RowPlan& plan,
                               const RowScatter& scatter) {
  PlanRows(ctx, plan);
  ScatterRows(ctx, scatter);
}
void PlanAndScatterRows(const GpuContext& ctx, const RowPlan& plan, const RowScatter& scatter);

}  // namespace pmo
