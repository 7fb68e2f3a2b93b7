// The whole router as one op.
#include <cmath>

#include "generated/infermeta.h"
#include "infermeta/group_checks.h"

namespace pmo {
namespace {

MetaTensor LogitsOf(const MetaTensor& x, const MetaTensor& weight) {
  MetaTensor logits{x.name};
  logits.Set(x.has_shape ? x.shape : Shape{kDynamic}, DType::kFloat32);
  logits.shape.back() = weight.dim(1);
  return logits;
}

bool IsEmptyVector(const MetaTensor& tensor) { return tensor.shape == Shape{0}; }

}  // namespace

void MoeRouterInferenceInferMeta(const MetaTensor& x, const MetaTensor& weight,
                                 const MetaTensor& logit_bias, const MetaTensor& bias, int64_t k,
                                 const std::string& score_function, bool normalize, float norm_min,
                                 float scaling_factor, int64_t num_groups,
                                 std::optional<int64_t> group_topk, int64_t group_score_k,
                                 bool rank_by_logits, float loss_coeff, bool /*sequence_loss*/,
                                 MetaTensor* ids, MetaTensor* weights, MetaTensor* loss) {
  CheckMatrices(weight, 2, "[H, E]");
  RequireDType(weight, {DType::kFloat32});
  const int64_t hidden = weight.dim(0);
  Require(hidden != 0, weight.name, " must have a row, but received shape ", weight.shape);
  Require(!x.has_shape || (x.rank() >= 1 && MayBeEqual({x.dim(-1)}, {hidden})), x.name,
          " must have shape [..., H] with H = ", hidden, ", but received ", x.shape);
  const MetaTensor logits = LogitsOf(x, weight);
  const int64_t tokens = logits.shape.Product(logits.rank() - 1);
  Require(tokens < kGemmLimit, x.name, " must have fewer than 2^30 tokens, but has ", tokens);
  if (!IsEmptyVector(logit_bias)) RequireShape(logit_bias, {weight.dim(1)}, "[E]");
  RequireDType(logit_bias, {DType::kFloat32});
  MetaTensor counts;
  MoeRouteInferMeta(logits, bias, k, score_function, normalize, norm_min, scaling_factor,
                    num_groups, group_topk, group_score_k, ids, weights, &counts);
  Require(!rank_by_logits || num_groups == 1,
          "num_groups must be 1 with rank_by_logits, but received ", num_groups);
  RequireFinite("loss_coeff", loss_coeff);
  loss->Set({}, DType::kFloat32);
}

void MoeRouterInferenceExtInferMeta(const MetaTensor& x, const MetaTensor& weight,
                                    const MetaTensor& logit_bias, const MetaTensor& bias,
                                    const MetaTensor& gate_weight, const MetaTensor& mask,
                                    int64_t k, const std::string& score_function, bool normalize,
                                    float norm_min, float scaling_factor, int64_t num_groups,
                                    std::optional<int64_t> group_topk, int64_t group_score_k,
                                    bool rank_by_logits, float loss_coeff, bool sequence_loss,
                                    float z_loss_coeff, bool keep_logits, MetaTensor* ids,
                                    MetaTensor* weights, MetaTensor* loss, MetaTensor* logits,
                                    MetaTensor* shared_ids, MetaTensor* shared_weights) {
  MoeRouterInferenceInferMeta(x, weight, logit_bias, bias, k, score_function, normalize, norm_min,
                              scaling_factor, num_groups, group_topk, group_score_k, rank_by_logits,
                              loss_coeff, sequence_loss, ids, weights, loss);
  RequireShape(gate_weight, {weight.dim(0), 1}, "[H, 1]");
  RequireDType(gate_weight, {DType::kFloat32});
  const Shape all_logits = LogitsOf(x, weight).shape;
  Shape tokens = all_logits;
  tokens.pop_back();
  if (x.has_shape) RequireShape(mask, tokens, "of x's tokens");
  RequireDType(mask, {DType::kBool, DType::kUInt8, DType::kInt32, DType::kInt64});
  Require(std::isfinite(z_loss_coeff) && z_loss_coeff >= 0,
          "z_loss_coeff must be finite and not negative, but received ", z_loss_coeff);
  logits->Set(keep_logits ? all_logits : Shape{0}, DType::kFloat32);
  shared_ids->Set(mask.present ? Shape{tokens.Product(tokens.size()), 1} : Shape{0}, DType::kInt32);
  shared_weights->Set(gate_weight.present ? LogitsOf(x, gate_weight).shape : Shape{0},
                      DType::kFloat32);
}

void MoeRouterInferMeta(const MetaTensor& x, const MetaTensor& weight, const MetaTensor& logit_bias,
                        const MetaTensor& bias, const MetaTensor& load, int64_t k,
                        const std::string& score_function, bool normalize, float norm_min,
                        float scaling_factor, int64_t num_groups, std::optional<int64_t> group_topk,
                        int64_t group_score_k, bool rank_by_logits, float loss_coeff,
                        bool sequence_loss, MetaTensor* ids, MetaTensor* weights, MetaTensor* loss,
                        MetaTensor* logits, MetaTensor* loss_counts, MetaTensor* x_link) {
  MoeRouterInferenceInferMeta(x, weight, logit_bias, bias, k, score_function, normalize, norm_min,
                              scaling_factor, num_groups, group_topk, group_score_k, rank_by_logits,
                              loss_coeff, sequence_loss, ids, weights, loss);
  RequireShape(load, {weight.dim(1)}, "[E]");
  RequireDType(load, {DType::kInt64});
  logits->Set(LogitsOf(x, weight).shape, DType::kFloat32);
  const bool by_sequence = sequence_loss && x.rank() > 2;
  loss_counts->Set({by_sequence ? x.shape.Product(x.rank() - 2) : 1, weight.dim(1)}, DType::kInt64);
  x_link->Set({0}, x.dtype);
}

// Paddle takes any tensor as the start of a backward pass, so the incoming gradients are checked.
void MoeRouterBackwardInferMeta(const MetaTensor& x, const MetaTensor& weight,
                                const MetaTensor& logit_bias, const MetaTensor& ids,
                                const MetaTensor& weights_grad, const MetaTensor& loss_grad,
                                const MetaTensor& logits_grad, const MetaTensor& x_link_grad,
                                bool x_trains, bool weight_trains, MetaTensor* x_grad,
                                MetaTensor* weight_grad, MetaTensor* logit_bias_grad) {
  if (ids.has_shape) RequireShape(weights_grad, ids.shape, "[..., K]");
  RequireOneElement(loss_grad);
  if (x.has_shape) {
    RequireShape(logits_grad, LogitsOf(x, weight).shape, "[..., E]");
    if (!IsEmptyVector(x_link_grad)) RequireShape(x_link_grad, x.shape, "[..., H]");
  }
  for (const MetaTensor* grad : {&weights_grad, &loss_grad, &logits_grad}) {
    RequireDType(*grad, {DType::kFloat32});
  }
  RequireSameDType(x_link_grad, x);
  x_grad->Set(x_trains ? x.shape : Shape{0}, x.dtype);
  weight_grad->Set(weight_trains ? weight.shape : Shape{0}, DType::kFloat32);
  logit_bias_grad->Set(logit_bias.present ? logit_bias.shape : Shape{0}, DType::kFloat32);
}

}  // namespace pmo
