// The dispatcher's ops that expand tokens into rows.
#include <algorithm>

#include "generated/infermeta.h"
#include "infermeta/routing_checks.h"

namespace pmo {
namespace {

// Scales are only copied, so their rows may have any width.
void CheckScale(const MetaTensor& scale, const MetaTensor& x, bool needed) {
  RequireFloat8For(scale, x);
  if (needed && IsFloat8(x.dtype) && !scale.present) {
    Fail(ErrorKind::kType, scale.name, " must be a Tensor when ", x.name, " is ", x.dtype,
         ", but received None");
  }
  RequireRank(scale, 2, "[T or more, W]");
  const int64_t rows = scale.dim(0) == kDynamic ? kDynamic : std::max(scale.dim(0), x.dim(0));
  RequireShape(scale, {rows, scale.dim(1)}, "[T or more, W]");
  RequireInt32Count("the width of the scales", scale.dim(1));
  RequireDType(scale, {DType::kFloat32, DType::kInt32});
}

void InferRouted(const MetaTensor& x, const MetaTensor& route, const MetaTensor& probs,
                 int64_t experts, int64_t rows, MetaTensor* rowmap, MetaTensor* row_probs) {
  CheckTokens(x);
  RequireShape(probs, {x.dim(0), CheckRouteTable(route, x.dim(0))}, "[T, K]");
  RequireDType(probs, {DType::kFloat32, DType::kBFloat16});
  RequireInRange("num_experts", experts, 1);
  RequireInt32Count("T * num_experts", MultiplyDims(x.dim(0), experts));
  rowmap->Set({x.dim(0), experts}, DType::kInt32);
  row_probs->Set({rows}, probs.dtype);
}

void InferCopies(const MetaTensor& x, const MetaTensor& scale, int64_t rows, bool copies,
                 MetaTensor* x_rows, MetaTensor* row_scales) {
  CheckScale(scale, x, copies);
  x_rows->Set({copies ? rows : 0, x.dim(1)}, x.dtype);
  const bool has_scales = copies && scale.present;
  row_scales->Set(has_scales ? Shape{rows, scale.dim(1)} : Shape{0},
                  has_scales ? scale.dtype : DType::kFloat32);
}

}  // namespace

void MoePermuteInferMeta(const MetaTensor& x, const MetaTensor& scale, const MetaTensor& route,
                         const MetaTensor& probs, int64_t num_experts,
                         const std::vector<int64_t>& tokens_per_expert, int64_t padding_alignment,
                         bool do_gather, bool using_ue8m0_scale, bool return_expert_indices,
                         int64_t override_buffer_size, MetaTensor* x_rows, MetaTensor* rowmap,
                         MetaTensor* row_probs, MetaTensor* row_scales, MetaTensor* row_expert) {
  RequireInRange("num_experts", num_experts, 1);
  RequireInRange("padding_alignment", padding_alignment, 1);
  RequireInRange("override_buffer_size", override_buffer_size, -1);
  RequireDType(probs, {DType::kFloat32});
  const int64_t rows = override_buffer_size >= 0
                           ? override_buffer_size
                           : CheckedAlignedRows(tokens_per_expert, num_experts, "padding_alignment",
                                                padding_alignment);
  InferRouted(x, route, probs, num_experts, rows, rowmap, row_probs);
  if (override_buffer_size >= 0) {
    const int64_t pairs = std::max<int64_t>(route.numel(), 0);
    RequireInt32Count("the most rows that any route could need with this padding_alignment",
                      pairs + std::min(pairs, num_experts) * (padding_alignment - 1));
  }
  InferCopies(x, scale, rows, do_gather, x_rows, row_scales);
  RequireDType(scale, {using_ue8m0_scale ? DType::kInt32 : DType::kFloat32});
  row_expert->Set({return_expert_indices ? rows : 0}, DType::kInt32);
}

void TokensUnzipStableInferMeta(const MetaTensor& x, const MetaTensor& scale,
                                const MetaTensor& route, const MetaTensor& probs, int64_t /*topk*/,
                                int64_t num_experts, const std::vector<int64_t>& tokens_per_expert,
                                int64_t padding_multiplex, bool fill_output, MetaTensor* x_rows,
                                MetaTensor* rowmap, MetaTensor* row_probs, MetaTensor* row_scales) {
  RequireInRange("num_experts", num_experts, 1);
  const int64_t rows =
      CheckedAlignedRows(tokens_per_expert, num_experts, "padding_multiplex", padding_multiplex);
  InferRouted(x, route, probs, num_experts, rows, rowmap, row_probs);
  InferCopies(x, scale, rows, fill_output, x_rows, row_scales);
}

void TokensUnzipInferMeta(const MetaTensor& x, const MetaTensor& route, const MetaTensor& probs,
                          int64_t rows, int64_t topk, int64_t num_experts, MetaTensor* x_rows,
                          MetaTensor* rowmap, MetaTensor* row_probs, MetaTensor* row_expert) {
  InferRouted(x, route, probs, num_experts, rows, rowmap, row_probs);
  RequireInRange("total_unzipped_tokens_num", rows, std::max<int64_t>(x.dim(0), 0));
  RequireSize("topk", topk, route.dim(1), "the number of slots K");
  x_rows->Set({rows, x.dim(1)}, x.dtype);
  row_expert->Set({rows}, DType::kInt32);
}

void TokensGuidedUnzipInferMeta(const MetaTensor& x, const MetaTensor& rowmap, int64_t rows,
                                int64_t num_experts, MetaTensor* x_rows) {
  CheckTokens(x);
  RequireInRange("num_experts", num_experts, 1);
  CheckRowmap(rowmap, x.dim(0), num_experts);
  RequireInRange("total_unzipped_token_num", rows, 0);
  x_rows->Set({rows, x.dim(1)}, x.dtype);
}

void TokensUnzipGatherInferMeta(const MetaTensor& x, const MetaTensor& scale,
                                const MetaTensor& rowmap, int64_t expert_id,
                                const std::vector<int64_t>& tokens_per_expert,
                                int64_t padding_multiplex, MetaTensor* x_rows,
                                MetaTensor* row_scales, MetaTensor* row_token) {
  CheckTokens(x);
  const int64_t experts = tokens_per_expert.size();
  RequireRank(rowmap, 2, "[T, E]");
  CheckedAlignedRows(tokens_per_expert, rowmap.dim(1), "padding_multiplex", padding_multiplex);
  CheckRowmap(rowmap, x.dim(0), experts);
  Require(expert_id >= 0 && expert_id < experts, "expert_id must lie in [0, ", experts,
          "), but received ", expert_id);
  CheckScale(scale, x, /*needed=*/true);
  const int64_t count = tokens_per_expert[expert_id];
  const int64_t rows = BlocksIn(count, padding_multiplex) * padding_multiplex;
  x_rows->Set({rows, x.dim(1)}, x.dtype);
  row_scales->Set(scale.present ? Shape{rows, scale.dim(1)} : Shape{0, ScaleWords(x.dim(1))},
                  scale.present ? scale.dtype : DType::kFloat32);
  row_token->Set({count}, DType::kInt64);
}

void RegroupTokensInferMeta(const MetaTensor& x, const MetaTensor& dout,
                            const MetaTensor& expert_idx, int64_t expert_num,
                            int64_t token_max_per_expert, MetaTensor* x_grouped,
                            MetaTensor* dout_grouped) {
  CheckTokens(x);
  RequireRank(dout, 2, "[R, H2]");
  RequireShape(dout, {x.dim(0), dout.dim(1)}, "[R, H2]");
  RequireSameDType(dout, x);
  RequireShape(expert_idx, {x.dim(0)}, "[R]");
  RequireDType(expert_idx, {DType::kInt32});
  RequireInRange("expert_num", expert_num, 1);
  RequireInRange("token_max_per_expert", token_max_per_expert, 0);
  const int64_t rows = expert_num * token_max_per_expert;
  RequireInt32Count("expert_num * token_max_per_expert", rows);
  x_grouped->Set({rows, x.dim(1)}, x.dtype);
  dout_grouped->Set({rows, dout.dim(1)}, x.dtype);
}

}  // namespace pmo
