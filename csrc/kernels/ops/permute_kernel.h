// The dispatcher's ways to expand tokens into rows: plan, then permute.
#pragma once

#include "kernels/funcs/permute.h"
#include "kernels/funcs/value_checks.h"

namespace pmo {

// A plan that still needs to be told each pair's expert.
template <typename Context>
RowPlan NewPlan(const Context& ctx, PairCount pairs, const RowLayout& layout) {
  RowPlan plan{pairs, layout.end_expert};
  plan.layout = layout;
  plan.rows = ctx.template Scratch<int32_t>(pairs.total());
  plan.gaps = ctx.template Scratch<RowRange>(plan.experts);
  return plan;
}

// Plans with room for the declared counts, or for the real ones if none are declared.
template <typename Context>
void PlanAlignedRows(const Context& ctx, RowPlan plan, const std::vector<int64_t>* declared,
                     int64_t alignment) {
  std::vector<int32_t> counts;
  if (declared) counts.assign(declared->begin(), declared->end());
  plan.layout.declared = declared ? counts.data() : nullptr;
  plan.layout.alignment = static_cast<int32_t>(alignment);
  PlanRows(ctx, plan);
}

inline int64_t AlignedRows(const std::vector<int64_t>& counts, size_t experts, int64_t alignment) {
  int64_t rows = 0;
  for (size_t e = 0; e < experts; ++e) rows += RoundUp(counts[e], alignment);
  return rows;
}

inline void CarryRouting(const int32_t* expert_id, const Tensor& probs, Tensor* rowmap,
                         Tensor* row_probs, Tensor* row_expert, PermuteMetadata* metadata) {
  metadata->expert_id = expert_id;
  metadata->probs = TypedPtrOf(probs);
  metadata->row_probs = TypedPtrOf(*row_probs);
  metadata->row_expert = TypedPtrOf(*row_expert).As<int32_t>();
  metadata->rows_by_expert = rowmap->data<int32_t>();
  metadata->experts = static_cast<int32_t>(rowmap->dim(1));
}

// Outputs that were not asked for are empty. `declared` is null if the device is to count.
template <typename Context>
void PermuteStably(const Context& ctx, const Tensor& x, const Tensor& scale, const Tensor& route,
                   const Tensor& probs, const std::vector<int64_t>* declared, int64_t alignment,
                   Tensor* rows, Tensor* rowmap, Tensor* row_probs, Tensor* row_scales,
                   Tensor* row_expert) {
  const int64_t experts = rowmap->dim(1), num_rows = row_probs->dim(0);
  RowPlan plan = NewPlan(ctx, PairsOf(route), RowLayout::Packed(experts, num_rows));
  plan.expert_id = route.data<int32_t>();
  plan.distinct = true;
  plan.faults = ctx.Faults(route.name);
  plan.overflow = Fault::kBufferSize;
  PlanAlignedRows(ctx, plan, declared, alignment);

  RowPermute permute = PermuteByPlan(plan, x, rows);
  if (rows->dim(0) == 0) permute.row_bytes = 0;
  CarryScales(scale, row_scales, /*transposed=*/false, &permute);
  CarryRouting(plan.expert_id, probs, rowmap, row_probs, row_expert, &permute.metadata);
  PermuteRows(ctx, permute);
}

template <typename T, typename Context>
void MoePermuteKernel(const Context& ctx, const Tensor& x, const Tensor& scale, const Tensor& route,
                      const Tensor& probs, const std::vector<int64_t>& tokens_per_expert,
                      int64_t alignment, int64_t override_buffer_size, Tensor* rows, Tensor* rowmap,
                      Tensor* row_probs, Tensor* row_scales, Tensor* row_expert) {
  PermuteStably(ctx, x, scale, route, probs,
                override_buffer_size < 0 ? &tokens_per_expert : nullptr, alignment, rows, rowmap,
                row_probs, row_scales, row_expert);
}

template <typename T, typename Context>
void TokensUnzipStableKernel(const Context& ctx, const Tensor& x, const Tensor& scale,
                             const Tensor& route, const Tensor& probs,
                             const std::vector<int64_t>& tokens_per_expert, int64_t alignment,
                             Tensor* rows, Tensor* rowmap, Tensor* row_probs, Tensor* row_scales) {
  Tensor no_row_expert;
  PermuteStably(ctx, x, scale, route, probs, &tokens_per_expert, alignment, rows, rowmap, row_probs,
                row_scales, &no_row_expert);
}

// Two queues give this layout: one slot of every token, and then all the others.
template <typename T, typename Context>
void TokensUnzipKernel(const Context& ctx, const Tensor& x, const Tensor& route_table,
                       const Tensor& probs, Tensor* rows, Tensor* rowmap, Tensor* row_probs,
                       Tensor* row_expert) {
  const Route route = Route::Of(route_table, rowmap->dim(1));
  CheckRoute(ctx, route_table.name, route);
  const SplitLeadingSlots split{route, ctx.template Scratch<int32_t>(route.pairs.total()),
                                ctx.template Scratch<int32_t>(route.pairs.total())};
  ForEach(ctx, route.pairs.total(), split);
  RowPlan plan = NewPlan(ctx, route.pairs, RowLayout::Packed(2, rows->dim(0)));
  plan.expert_id = split.queue;
  plan.faults = ctx.Faults(route_table.name);
  plan.overflow = Fault::kUnzippedRows;
  PlanRows(ctx, plan);
  RowPermute permute = PermuteByPlan(plan, x, rows);
  CarryRouting(split.expert_id, probs, rowmap, row_probs, row_expert, &permute.metadata);
  PermuteRows(ctx, permute);
}

template <typename T, typename Context>
void TokensGuidedUnzipKernel(const Context& ctx, const Tensor& x, const Tensor& rowmap,
                             Tensor* rows) {
  const RowMap map = RowMap::ByToken(rowmap, rows->dim(0));
  PermuteRows(ctx, PermuteByMap(ctx, rowmap.name, map, x, rows));
}

template <typename T, typename Context>
void TokensUnzipGatherKernel(const Context& ctx, const Tensor& x, const Tensor& scale,
                             const Tensor& rowmap, int64_t expert_id,
                             const std::vector<int64_t>& tokens_per_expert, int64_t alignment,
                             Tensor* rows, Tensor* row_scales, Tensor* row_token) {
  // The expert's column, as a map of its own.
  RowMap map = RowMap::ByToken({static_cast<int32_t>(rowmap.dim(0)), 1},
                               rowmap.data<int32_t>() + expert_id, row_token->dim(0));
  map.token_stride = rowmap.dim(1);
  map.first_row = static_cast<int32_t>(AlignedRows(tokens_per_expert, expert_id, alignment));
  RowPermute permute = PermuteByMap(ctx, rowmap.name, map, x, rows);
  if (map.num_rows == 0) return;
  FillMinusOne(ctx, row_token);
  ForEach(ctx, map.pairs.total(), ListTokens{map, row_token->data<int64_t>()});
  CarryScales(scale, row_scales, /*transposed=*/false, &permute);
  PermuteRows(ctx, permute);
}

template <typename T, typename Context>
void RegroupTokensKernel(const Context& ctx, const Tensor& x, const Tensor& dout,
                         const Tensor& expert_idx, int64_t expert_num, int64_t capacity,
                         Tensor* x_grouped, Tensor* dout_grouped) {
  const Route route{{static_cast<int32_t>(expert_idx.dim(0)), 1},
                    expert_idx.data<int32_t>(),
                    static_cast<int32_t>(expert_num)};
  RowPlan plan = NewPlan(ctx, route.pairs,
                         {0, route.experts, static_cast<int32_t>(capacity), /*padded=*/true});
  plan.expert_id = route.ids;
  plan.faults = ctx.Faults(expert_idx.name);
  plan.overflow = Fault::kRowsPerExpert;
  PlanRows(ctx, plan);
  PermuteRows(ctx, PermuteByPlan(plan, x, x_grouped));
  PermuteRows(ctx, PermuteByPlan(plan, dout, dout_grouped));
}

}  // namespace pmo
