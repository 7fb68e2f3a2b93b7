// The ops on either side of the token exchange: a permute and an unpermute, with ranks for experts.
#pragma once

#include "kernels/funcs/exchange.h"
#include "kernels/funcs/expert_ids.h"
#include "kernels/ops/permute_kernel.h"
#include "kernels/ops/unpermute_kernel.h"

namespace pmo {

template <typename T, typename Context>
void ExchangeLayoutKernel(const Context& ctx, const Tensor& topk_idx, Tensor* num_tokens_per_rank,
                          Tensor* num_tokens_per_expert, Tensor* is_token_in_rank) {
  const int32_t ranks = num_tokens_per_rank->dim(0), experts = num_tokens_per_expert->dim(0);
  const PairCount pairs = PairsOf(topk_idx);
  const T* ids = topk_idx.data<T>();
  int32_t* pair_rank = ctx.template Scratch<int32_t>(pairs.total());
  FillZero(ctx, is_token_in_rank);
  CheckEach(ctx, pairs.total(),
            FindRanks<T>{pairs, ids, ranks, experts / ranks, pair_rank,
                         is_token_in_rank->data<bool>(), ctx.Faults(topk_idx.name)});
  ctx.Fence();
  CountValues(ctx, Histogram<int32_t, int32_t>{pair_rank, pairs.total(), 0, ranks,
                                               num_tokens_per_rank->data<int32_t>()});
  CountValues(ctx, Histogram<T, int32_t>{ids, pairs.total(), 0, experts,
                                         num_tokens_per_expert->data<int32_t>()});
}

// A rank whose declared count is above its real one gets rows of zeros that name no expert.
template <typename T, typename Context>
void ExchangePackKernel(const Context& ctx, const Tensor& x, const Tensor& x_scales,
                        const Tensor& is_token_in_rank, const Tensor& topk_idx,
                        const Tensor& topk_weights, const std::vector<int64_t>& num_tokens_per_rank,
                        int64_t experts_per_rank, Tensor* rows, Tensor* row_scales, Tensor* row_ids,
                        Tensor* row_weights, Tensor* rowmap) {
  const int64_t ranks = rowmap->dim(1);
  RowPlan plan{PairsOf(is_token_in_rank), static_cast<int32_t>(ranks)};
  plan.faults = ctx.Faults(is_token_in_rank.name);
  plan.bool_mask = is_token_in_rank.data<bool>();
  plan.layout = RowLayout::Packed(ranks, rows->dim(0));
  plan.rows = rowmap->data<int32_t>();
  plan.gaps = ctx.template Scratch<RowRange>(ranks);
  PlanAlignedRows(ctx, plan, &num_tokens_per_rank, /*alignment=*/1);

  RowPermute permute = PermuteByPlan(plan, x, rows);
  CarryScales(x_scales, row_scales, /*transposed=*/false, &permute);
  PermuteRows(ctx, permute);
  if (!topk_idx.present) return;
  FillMinusOne(ctx, row_ids);
  FillZero(ctx, row_weights);
  VisitDType<int32_t, int64_t>(topk_idx.dtype, [&](auto id_type) {
    using Id = decltype(id_type);
    ForEach(ctx, plan.pairs.total(),
            PackRouting<Id>{RowMap::ByToken(*rowmap, rows->dim(0)), topk_idx.dim(1),
                            static_cast<int32_t>(experts_per_rank), topk_idx.data<Id>(),
                            TypedPtrOf(topk_weights).As<float>(), row_ids->data<Id>(),
                            TypedPtrOf(*row_weights).As<float>()});
  });
}

template <typename T, typename Context>
void ExchangeSumKernel(const Context& ctx, const Tensor& rows, const Tensor& rowmap,
                       const Tensor& out) {
  const RowMap map = RowMap::ByToken(rowmap, rows.dim(0));
  UnpermuteRows(
      ctx,
      RowUnpermute<T>{
          {map}, rows.data<T>(), out.dim(1), TypedPtrOf(out).As<T>(), ctx.Faults(rowmap.name)});
}

}  // namespace pmo
