// The ops on either side of the token exchange.
#include "generated/infermeta.h"
#include "infermeta/routing_checks.h"

namespace pmo {

void ExchangeLayoutInferMeta(const MetaTensor& topk_idx, int64_t num_experts, int64_t num_ranks,
                             MetaTensor* num_tokens_per_rank, MetaTensor* num_tokens_per_expert,
                             MetaTensor* is_token_in_rank) {
  RequireRank(topk_idx, 2, "[T, K]");
  RequireInt32Count("T * K", topk_idx.numel());
  RequireInRange("num_experts", num_experts, 1);
  RequireInRange("num_ranks", num_ranks, 1);
  Require(num_experts % num_ranks == 0, "num_experts must be a multiple of the ", num_ranks,
          " ranks, but received ", num_experts);
  RequireInt32Count("T * R", MultiplyDims(topk_idx.dim(0), num_ranks));
  num_tokens_per_rank->Set({num_ranks}, DType::kInt32);
  num_tokens_per_expert->Set({num_experts}, DType::kInt32);
  is_token_in_rank->Set({topk_idx.dim(0), num_ranks}, DType::kBool);
}

void ExchangePackInferMeta(const MetaTensor& x, const MetaTensor& x_scales,
                           const MetaTensor& is_token_in_rank, const MetaTensor& topk_idx,
                           const MetaTensor& topk_weights,
                           const std::vector<int64_t>& num_tokens_per_rank,
                           int64_t experts_per_rank, MetaTensor* rows, MetaTensor* row_scales,
                           MetaTensor* row_ids, MetaTensor* row_weights, MetaTensor* rowmap) {
  CheckTokens(x);
  const int64_t tokens = x.dim(0), ranks = num_tokens_per_rank.size();
  Require(ranks > 0, "num_tokens_per_rank must have a count for each rank, but is empty");
  int64_t total = 0;
  for (const int64_t count : num_tokens_per_rank) {
    RequireInRange("each count in num_tokens_per_rank", count, 0);
    total += count;
  }
  RequireInt32Count("the sum of num_tokens_per_rank", total);
  RequireInRange("experts_per_rank", experts_per_rank, 1, INT32_MAX / ranks);
  RequireShape(is_token_in_rank, {tokens, ranks}, "[T, R]");
  RequireDType(is_token_in_rank, {DType::kBool});
  RequireInt32Count("T * R", is_token_in_rank.numel());

  RequireFloat8For(x_scales, x);
  if (x_scales.present) {  // fp8_quant_blockwise pads its rows
    const char* layout = "[T or more, ceil(H / 128)]";
    RequireRank(x_scales, 2, layout);
    const int64_t scale_rows = x_scales.dim(0) > tokens ? x_scales.dim(0) : tokens;
    RequireShape(x_scales, {scale_rows, ScaleWords(x.dim(1))}, layout);
  }
  RequireDType(x_scales, {DType::kFloat32});
  Require(topk_idx.present || !topk_weights.present,
          "topk_idx must be given with topk_weights, but received None");
  RequireRank(topk_idx, 2, "[T, K]");
  const int64_t k = topk_idx.present ? topk_idx.dim(1) : 0;
  RequireShape(topk_idx, {tokens, k}, "[T, K]");
  RequireDType(topk_idx, {DType::kInt32, DType::kInt64});
  RequireShape(topk_weights, {tokens, k}, "[T, K]");
  RequireDType(topk_weights, {DType::kFloat32});

  const auto table = [&](const MetaTensor& of) {
    return of.present ? Shape{total, of.dim(1)} : Shape{0};
  };
  rows->Set(table(x), x.dtype);
  row_scales->Set(table(x_scales), DType::kFloat32);
  row_ids->Set(table(topk_idx), topk_idx.present ? topk_idx.dtype : DType::kInt32);
  row_weights->Set(table(topk_weights), DType::kFloat32);
  rowmap->Set({tokens, ranks}, DType::kInt32);
}

void ExchangeSumInferMeta(const MetaTensor& rows, const MetaTensor& rowmap, const MetaTensor& out) {
  CheckTokens(rows);
  RequireRank(rowmap, 2, "[T, R]");
  CheckRowmap(rowmap, rowmap.dim(0), rowmap.dim(1));
  RequireShape(out, {rowmap.dim(0), rows.dim(1)}, "[T, H]");
  RequireSameDType(out, rows);
}

}  // namespace pmo
