// The integer ops.
#pragma once

#include <cmath>
#include <vector>

#include "kernels/funcs/expert_ids.h"
#include "kernels/funcs/map_functors.h"
#include "kernels/funcs/row_plan.h"
#include "kernels/funcs/value_checks.h"

namespace pmo {

template <typename T, typename Context>
void ExpandModalityExpertIdKernel(const Context& ctx, const Tensor& expert_id,
                                  int64_t num_expert_per_modality, int64_t group_size,
                                  int64_t modality_offset, bool is_group_expert,
                                  Tensor* expert_id_out) {
  const int32_t group = is_group_expert ? group_size : 0;
  const int32_t per_modality = Max<int64_t>(num_expert_per_modality, 0);
  const int32_t modality = per_modality > 0 ? modality_offset : 0;
  ExpandModality(
      ctx, ModalityExpansion<T>{expert_id.data<T>(), PairsOf(expert_id), group, per_modality,
                                modality, expert_id_out->data<T>(), ctx.Faults(expert_id.name)});
}

template <typename T, typename Context>
void BuildSrcRankAndLocalExpertIdKernel(const Context& ctx, const Tensor& expert_num_global_tensor,
                                        const std::vector<int64_t>& expert_num_global,
                                        int64_t num_local_experts, Tensor* src_rank,
                                        Tensor* local_expert_id) {
  const T* counts = expert_num_global_tensor.data<T>();
  CheckEach(
      ctx, expert_num_global.size(),
      SameCountsCheck{Upload(ctx, expert_num_global), counts, ctx.Faults("expert_num_global")});
  ListRowOwners(ctx,
                {counts, expert_num_global_tensor.numel(), static_cast<int32_t>(num_local_experts),
                 static_cast<int32_t>(src_rank->numel()), src_rank->data<int32_t>(),
                 local_expert_id->data<int32_t>()});
}

template <typename T, typename Context>
void IntBincountKernel(const Context& ctx, const Tensor& x, int64_t low, Tensor* out) {
  VisitDType<int32_t, int64_t>(out->dtype, [&](auto count_type) {
    using Count = decltype(count_type);
    CountValues(ctx, Histogram<T, Count>{x.data<T>(), x.numel(), low,
                                         static_cast<int32_t>(out->numel()), out->data<Count>()});
  });
}

template <typename T, typename Context>
void MoeLimitCapacityKernel(const Context& ctx, const Tensor& expert_ids, int64_t num_experts,
                            float capacity_factor, Tensor* kept_ids) {
  const Route route = Route::Of(expert_ids, num_experts);
  const int32_t pairs = route.pairs.total();
  // As a float, a factor such as 1.1 is a little too large, which must not add a row.
  const double share = capacity_factor * (1 - 0x1p-23) * pairs / num_experts;
  RowPlan plan{route.pairs, route.experts, route.ids};
  plan.faults = ctx.Faults(expert_ids.name);
  plan.order = QueueOrder::kByChoice;
  plan.layout = {0, route.experts, static_cast<int32_t>(Min<double>(std::ceil(share), pairs)),
                 /*padded=*/false};
  plan.rows = ctx.template Scratch<int32_t>(pairs);
  PlanRows(ctx, plan);
  ForEach(ctx, pairs, KeepPlacedIds{plan.rows, route.ids, kept_ids->data<int32_t>()});
}

}  // namespace pmo
