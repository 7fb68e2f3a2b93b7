// The dispatch ops: choose experts, plan rows, permute.
#pragma once

#include "kernels/funcs/fill.h"
#include "kernels/funcs/permute.h"
#include "kernels/funcs/router.h"

namespace pmo {

// Gives the layout of y, [L, W, C, H], to the row numbers e * C + slot.
inline RankInterleave InterleaveRanks(int64_t experts, int64_t capacity, int64_t world_size) {
  return {static_cast<int32_t>(world_size), Divisor(experts / world_size), Divisor(capacity)};
}

inline RowLayout GateLayout(const Tensor& gate_logits, int64_t capacity, bool padded) {
  return {0, static_cast<int32_t>(gate_logits.dim(1)), static_cast<int32_t>(capacity), padded};
}

// Returns the plan, still to be run, that gives the chosen pairs their rows.
template <typename Context>
RowPlan ChooseExperts(const Context& ctx, const Tensor& gate_logits, const Tensor& corr_bias,
                      const RowLayout& layout, Tensor* combine_weights, Tensor* scatter_index,
                      Tensor* expert_offset, Tensor* expert_id) {
  const PairCount pairs = PairsOf(*expert_id);
  const int32_t experts = layout.end_expert;
  RowPlan plan{};
  plan.pairs = pairs;
  plan.experts = experts;
  plan.expert_id = expert_id->data<int32_t>();
  plan.order = layout.padded ? QueueOrder::kByChoice : QueueOrder::kByToken;
  plan.layout = layout;
  plan.rows = ctx.template Scratch<int32_t>(pairs.total());
  // A token names an expert once at most, so a capacity of S drops nothing.
  if (layout.padded || layout.capacity < pairs.tokens) {
    plan.gaps = ctx.template Scratch<RowRange>(experts);
  }
  plan.scatter_index = scatter_index->data<int32_t>();
  plan.weights = plan.kept_weights = combine_weights->data<float>();
  plan.running_counts = expert_offset->data<int64_t>();

  Router router{TypedPtrOf(gate_logits), pairs, experts, corr_bias.data<float>()};
  router.expert_id = expert_id->data<int32_t>();
  router.weights = combine_weights->data<float>();
  RouteTokens(ctx, router);
  return plan;
}

template <typename T, typename Context>
void MoeGateDispatchKernel(const Context& ctx, const Tensor& x, const Tensor& gate_logits,
                           const Tensor& corr_bias, int64_t /*k*/, int64_t capacity, bool use_pad,
                           Tensor* y, Tensor* combine_weights, Tensor* scatter_index,
                           Tensor* expert_offset, Tensor* expert_id) {
  const RowLayout layout = GateLayout(gate_logits, capacity, use_pad);
  const RowPlan plan = ChooseExperts(ctx, gate_logits, corr_bias, layout, combine_weights,
                                     scatter_index, expert_offset, expert_id);
  PlanAndPermuteRows(ctx, plan, PermuteByPlan(plan, x, y));
}

template <typename T, typename Context>
void MoeGateDispatchPermuteKernel(const Context& ctx, const Tensor& x, const Tensor& gate_logits,
                                  const Tensor& corr_bias, int64_t /*k*/, int64_t capacity,
                                  int64_t world_size, Tensor* y, Tensor* combine_weights,
                                  Tensor* scatter_index, Tensor* expert_offset, Tensor* expert_id) {
  RowLayout layout = GateLayout(gate_logits, capacity, /*padded=*/true);
  layout.interleave = InterleaveRanks(gate_logits.dim(1), capacity, world_size);
  const RowPlan plan = ChooseExperts(ctx, gate_logits, corr_bias, layout, combine_weights,
                                     scatter_index, expert_offset, expert_id);
  PlanAndPermuteRows(ctx, plan, PermuteByPlan(plan, x, y));
}

// Two plans: the first queues by choice and decides who is kept, the second orders those by token.
template <typename T, typename Context>
void MoeGateDispatchPartialKernel(const Context& ctx, const Tensor& x,
                                  const Tensor& combine_weights, const Tensor& expert_id,
                                  int64_t /*k*/, int64_t capacity, int64_t num_experts,
                                  bool use_pad, int64_t expert_start_index,
                                  int64_t expert_end_index, bool reverse_token_drop, Tensor* y,
                                  Tensor* combine_weights_out, Tensor* scatter_index,
                                  Tensor* scatter_index_rev, Tensor* expert_offset,
                                  Tensor* expert_nums_local) {
  RowPlan queues{};
  queues.pairs = PairsOf(expert_id);
  queues.experts = static_cast<int32_t>(num_experts);
  queues.expert_id = expert_id.data<int32_t>();
  queues.layout = {static_cast<int32_t>(expert_start_index), static_cast<int32_t>(expert_end_index),
                   static_cast<int32_t>(capacity), use_pad, reverse_token_drop};

  RowPlan admission = queues;
  admission.order = QueueOrder::kByChoice;
  admission.rows = ctx.template Scratch<int32_t>(queues.pairs.total());
  admission.counts = expert_offset->data<int64_t>();

  RowPlan plan = queues;
  plan.admitted = admission.rows;
  plan.order = QueueOrder::kByToken;
  plan.rows = ctx.template Scratch<int32_t>(queues.pairs.total());
  plan.scatter_index = scatter_index->data<int32_t>();
  plan.weights = combine_weights.data<float>();
  plan.kept_weights = combine_weights_out->data<float>();
  if (use_pad) {
    admission.local_counts = expert_nums_local->data<int64_t>();
    plan.gaps = ctx.template Scratch<RowRange>(expert_end_index - expert_start_index);
  } else {
    plan.local_counts = expert_nums_local->data<int64_t>();
    plan.running_counts = ctx.template Scratch<int64_t>(num_experts);
  }
  PlanRows(ctx, admission);
  PlanRows(ctx, plan);

  if (!use_pad) {
    const int64_t kept = ctx.Read(plan.running_counts + num_experts - 1);
    // Callers recognise "nothing kept" by the rank, and feed the dummy row to an expert.
    ctx.Allocate(y, {Max<int64_t>(kept, 1), x.dim(1)});
    ctx.Allocate(scatter_index_rev, kept > 0 ? Shape{kept} : Shape{});
    if (kept == 0) {
      FillZero(ctx, y);
      return FillZero(ctx, scatter_index_rev);
    }
  }
  RowPermute permute = PermuteByPlan(plan, x, y);
  permute.metadata.row_token = scatter_index_rev->data<int32_t>();
  PermuteRows(ctx, permute);
}

}  // namespace pmo
