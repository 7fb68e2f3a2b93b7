#include <cmath>

#include "generated/infermeta.h"
#include "infermeta/quant_checks.h"

namespace pmo {

void SwigluInferMeta(const MetaTensor& x, MetaTensor* out) {
  out->Set(WithWidth(x, CheckGateAndUp(x).columns), x.dtype);
}

void WeightedSwigluInferMeta(const MetaTensor& x, const MetaTensor& probs, MetaTensor* out) {
  SwigluInferMeta(x, out);
  CheckRowProbs(probs, x);
  RequireDType(probs, {DType::kFloat32, DType::kFloat16, DType::kBFloat16});
}

void SwigluBackwardInferMeta(const MetaTensor& x, const MetaTensor& out_grad, MetaTensor* x_grad) {
  RequireShape(out_grad, WithWidth(x, CheckGateAndUp(x).columns), "[..., I]");
  RequireSameDType(out_grad, x);
  x_grad->Set(x.shape, x.dtype);
}

void WeightedSwigluBackwardInferMeta(const MetaTensor& x, const MetaTensor& probs,
                                     const MetaTensor& out_grad, MetaTensor* x_grad,
                                     MetaTensor* probs_grad) {
  SwigluBackwardInferMeta(x, out_grad, x_grad);
  probs_grad->Set(probs.shape, probs.dtype);
}

void ClampedSwigluInferMeta(const MetaTensor& x, const MetaTensor& probs, float clamp_value,
                            const std::string& activation, float alpha, MetaTensor* out) {
  WeightedSwigluInferMeta(x, probs, out);
  RequireClampValue(clamp_value);
  Require(activation == "swiglu" || activation == "gpt_oss",
          "activation must be 'swiglu' or 'gpt_oss', but received '", activation, "'");
  Require(std::isfinite(alpha), "alpha must be finite, but received ", alpha);
}

void ClampedSwigluBwdInferMeta(const MetaTensor& x, const MetaTensor& probs,
                               const MetaTensor& out_grad, float clamp_value, bool recompute,
                               const std::string& activation, float alpha, MetaTensor* x_grad,
                               MetaTensor* probs_grad, MetaTensor* out) {
  ClampedSwigluInferMeta(x, probs, clamp_value, activation, alpha, out);
  WeightedSwigluBackwardInferMeta(x, probs, out_grad, x_grad, probs_grad);
  if (!recompute) out->shape = {0};
}

void SwigluProbsBwdInferMeta(const MetaTensor& x, const MetaTensor& out_grad,
                             const MetaTensor& probs, MetaTensor* x_grad, MetaTensor* probs_grad,
                             MetaTensor* out) {
  SwigluBackwardInferMeta(x, out_grad, x_grad);
  CheckRowProbs(probs, x);
  RequireDType(probs, {DType::kFloat32});
  probs_grad->Set({CheckFlattened(x).rows}, DType::kFloat32);
  out->Set(out_grad.shape, x.dtype);
}

void SwigluWeightedBwdInferMeta(const MetaTensor& x, const MetaTensor& out_grad,
                                const MetaTensor& probs, MetaTensor* x_grad, MetaTensor* probs_grad,
                                MetaTensor* out) {
  SwigluProbsBwdInferMeta(x, out_grad, probs, x_grad, probs_grad, out);
  probs_grad->shape = WithWidth(x, 1);
}

void SwigluBwdInPlaceInferMeta(const MetaTensor& x, const MetaTensor& out_grad,
                               const MetaTensor& probs, MetaTensor* probs_grad) {
  MetaTensor x_grad, out;
  SwigluProbsBwdInferMeta(x, out_grad, probs, &x_grad, probs_grad, &out);
}

}  // namespace pmo
