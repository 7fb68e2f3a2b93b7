#include "generated/infermeta.h"
#include "infermeta/checks.h"

namespace pmo {
namespace {

// Returns the description of invvar.
MetaTensor CheckNorm(const MetaTensor& x, const MetaTensor& scale) {
  Require(!x.has_shape || (x.rank() >= 1 && x.dim(-1) != 0),
          "x must have shape [..., H] with H at least 1, but received ", x.shape);
  RequireShape(scale, {x.dim(-1)}, "[H]");
  const bool is_double = x.dtype == DType::kFloat64;
  if (is_double) {
    RequireSameDType(scale, x);
  } else {
    RequireDType(scale, {DType::kFloat32, DType::kFloat16, DType::kBFloat16});
  }
  MetaTensor invvar;
  invvar.Set({x.has_shape ? x.shape.Product(x.rank() - 1) : kDynamic},
             is_double ? DType::kFloat64 : DType::kFloat32);
  return invvar;
}

}  // namespace

void RmsNormInferMeta(const MetaTensor& x, const MetaTensor& scale, float epsilon, MetaTensor* y,
                      MetaTensor* invvar) {
  const MetaTensor expected = CheckNorm(x, scale);
  RequireNotNegative("epsilon", epsilon);
  y->Set(x.shape, scale.dtype);
  invvar->Set(expected.shape, expected.dtype);
}

void RmsNormGradInferMeta(const MetaTensor& x, const MetaTensor& scale, const MetaTensor& invvar,
                          const MetaTensor& y_grad, MetaTensor* x_grad, MetaTensor* scale_grad) {
  const MetaTensor expected = CheckNorm(x, scale);
  RequireShape(invvar, expected.shape, "[rows of x]");
  RequireDType(invvar, {expected.dtype});
  RequireShape(y_grad, x.shape, "[..., H]");
  RequireSameDType(y_grad, scale);
  x_grad->Set(x.shape, x.dtype);
  scale_grad->Set(scale.shape, scale.dtype);
}

}  // namespace pmo
