// The two combine ops and their gradients.
#include "generated/infermeta.h"
#include "infermeta/checks.h"

namespace pmo {
namespace {

// Returns the shape of y.
Shape CheckCombine(const MetaTensor& x, const MetaTensor& weights,
                   const MetaTensor& scatter_index) {
  RequireRank(x, 2, "[R, H]");
  RequireRank(weights, 2, "[S, k]");
  RequireSameDType(weights, x);
  RequireShape(scatter_index, {weights.dim(0), weights.dim(1)},
               "[S, k] (transpose a dispatch op's [k, S])");
  RequireDType(scatter_index, {DType::kInt32});
  RequireInt32Count("the number of rows R of x", x.dim(0));
  RequireInt32Count("the number of tokens S", weights.dim(0));
  RequireInt32Count("the number of pairs S * k", weights.numel());
  return {weights.dim(0), x.dim(1)};
}

void InferRowsGrad(const MetaTensor& x, const MetaTensor& weights, const MetaTensor& scatter_index,
                   const MetaTensor& y_grad, MetaTensor* x_grad) {
  RequireShape(y_grad, CheckCombine(x, weights, scatter_index), "[S, H]");
  RequireSameDType(y_grad, x);
  x_grad->Set(x.shape, x.dtype);
}

}  // namespace

void MoeCombineInferMeta(const MetaTensor& x, const MetaTensor& combine_weights,
                         const MetaTensor& scatter_index, MetaTensor* y) {
  y->Set(CheckCombine(x, combine_weights, scatter_index), x.dtype);
}

void MoeCombineBackwardInferMeta(const MetaTensor& x, const MetaTensor& combine_weights,
                                 const MetaTensor& scatter_index, const MetaTensor& y_grad,
                                 MetaTensor* x_grad, MetaTensor* combine_weights_grad) {
  InferRowsGrad(x, combine_weights, scatter_index, y_grad, x_grad);
  combine_weights_grad->Set(combine_weights.shape, x.dtype);
}

void MoeCombineGradInferMeta(const MetaTensor& x, const MetaTensor& combine_weights,
                             const MetaTensor& scatter_index, const MetaTensor& y_grad,
                             MetaTensor* x_grad, MetaTensor* weight_terms) {
  InferRowsGrad(x, combine_weights, scatter_index, y_grad, x_grad);
  weight_terms->Set({combine_weights.dim(0), combine_weights.dim(1), x.dim(1)}, x.dtype);
}

void MoeCombineNoWeightInferMeta(const MetaTensor& x, const MetaTensor& combine_weight,
                                 const MetaTensor& scatter_index, float epsilon, MetaTensor* y) {
  RequireNotNegative("epsilon", epsilon);
  y->Set(CheckCombine(x, combine_weight, scatter_index), x.dtype);
}

void MoeCombineNoWeightGradInferMeta(const MetaTensor& x, const MetaTensor& combine_weight,
                                     const MetaTensor& scatter_index, const MetaTensor& y_grad,
                                     float epsilon, MetaTensor* x_grad) {
  RequireNotNegative("epsilon", epsilon);
  InferRowsGrad(x, combine_weight, scatter_index, y_grad, x_grad);
}

}  // namespace pmo
