// moe_limit_capacity, where only the device knows how many tokens are not padding.
#pragma once

#include "kernels/funcs/masked_capacity.h"
#include "kernels/funcs/row_plan.h"
#include "kernels/funcs/value_checks.h"

namespace pmo {

template <typename T, typename Context>
void MoeLimitMaskedCapacityKernel(const Context& ctx, const Tensor& expert_ids,
                                  const Tensor& num_tokens, int64_t num_experts,
                                  float capacity_factor, Tensor* kept_ids) {
  const Route route = Route::Of(expert_ids, num_experts);
  RowPlan plan{route.pairs, route.experts, route.ids};
  plan.faults = ctx.Faults(expert_ids.name);
  plan.order = QueueOrder::kByChoice;
  plan.layout = {0, route.experts, route.pairs.total(), /*padded=*/false};
  plan.rows = ctx.template Scratch<int32_t>(route.pairs.total());
  plan.running_counts = ctx.template Scratch<int64_t>(route.experts);
  PlanRows(ctx, plan);
  // As a float, a factor such as 1.1 is a little too large, which must not add a row.
  const double each = capacity_factor * (1 - 0x1p-23) * expert_ids.dim(1) / num_experts;
  ForEach(ctx, route.pairs.total(),
          KeepWithinCapacity{plan.rows, plan.running_counts, route.ids, num_tokens.data<int64_t>(),
                             each, kept_ids->data<int32_t>()});
}

}  // namespace pmo
