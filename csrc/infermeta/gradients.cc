// For backward ops that only autograd calls, with what their forward op has checked or made.
//
// Each gradient is like its input. The incoming gradients are checked because Paddle takes any
// tensor as the start of a backward pass.
#include "generated/infermeta.h"
#include "infermeta/checks.h"

namespace pmo {
namespace {

// An optional input that was None gets an empty gradient.
void SetLike(const MetaTensor& input, MetaTensor* grad) {
  grad->Set(input.present ? input.shape : Shape{0}, input.present ? input.dtype : DType::kFloat32);
}

void CheckRowsGrad(const MetaTensor& x, const MetaTensor& rows_grad, int64_t rows) {
  RequireShape(rows_grad, {rows, x.dim(1)}, "[rows, H]");
  RequireSameDType(rows_grad, x);
}

}  // namespace

// ---- Of ops that copy tokens to rows. The kernels read no row past the end of a gradient.

void CopiedRowsGradInferMeta(const MetaTensor& x, const MetaTensor& rows_grad, MetaTensor* x_grad) {
  CheckRowsGrad(x, rows_grad, kDynamic);
  SetLike(x, x_grad);
}

void CopiedRowsAndProbsGradInferMeta(const MetaTensor& x, const MetaTensor& probs,
                                     const MetaTensor& rows_grad, const MetaTensor& row_probs_grad,
                                     MetaTensor* x_grad, MetaTensor* probs_grad) {
  CopiedRowsGradInferMeta(x, rows_grad, x_grad);
  RequireRank(row_probs_grad, 1, "[rows]");
  RequireSameDType(row_probs_grad, probs);
  SetLike(probs, probs_grad);
}

void TeSortChunksBackwardInferMeta(const MetaTensor& x, const MetaTensor& probs,
                                   const MetaTensor& rows_grad, const MetaTensor& row_probs_grad,
                                   MetaTensor* x_grad, MetaTensor* probs_grad) {
  CheckRowsGrad(x, rows_grad, x.dim(0));
  CopiedRowsAndProbsGradInferMeta(x, probs, rows_grad, row_probs_grad, x_grad, probs_grad);
}

// ---- Of ops that sum rows.

void MoeUnpermuteBackwardInferMeta(const MetaTensor& rows, const MetaTensor& route,
                                   const MetaTensor& row_probs, const MetaTensor& out_grad,
                                   const MetaTensor& probs_grad, MetaTensor* rows_grad,
                                   MetaTensor* row_probs_grad) {
  CheckRowsGrad(rows, out_grad, route.dim(0));
  RequireShape(probs_grad, {route.dim(0), route.dim(1)}, "[T, K]");
  RequireSameDType(probs_grad, row_probs);
  SetLike(rows, rows_grad);
  SetLike(row_probs, row_probs_grad);
}

void TeUnpermuteBackwardInferMeta(const MetaTensor& rows, const MetaTensor& row_id_map,
                                  const MetaTensor& out_grad, MetaTensor* rows_grad) {
  CheckRowsGrad(rows, out_grad, row_id_map.rank() == 2 ? row_id_map.dim(0) : kDynamic);
  SetLike(rows, rows_grad);
}

void TeUnpermuteWeightedBackwardInferMeta(const MetaTensor& rows, const MetaTensor& probs,
                                          const MetaTensor& out_grad, MetaTensor* rows_grad,
                                          MetaTensor* probs_grad) {
  CheckRowsGrad(rows, out_grad, probs.dim(0));
  SetLike(rows, rows_grad);
  SetLike(probs, probs_grad);
}

// ---- Of the routers.

void ChosenWeightsGradInferMeta(const MetaTensor& logits, const MetaTensor& ids,
                                const MetaTensor& weights_grad, MetaTensor* logits_grad) {
  if (ids.has_shape) RequireShape(weights_grad, ids.shape, "[..., K]");
  RequireDType(weights_grad, {DType::kFloat32, DType::kFloat16, DType::kBFloat16});
  SetLike(logits, logits_grad);
}

void AllWeightsGradInferMeta(const MetaTensor& logits, const MetaTensor& weights_grad,
                             MetaTensor* logits_grad) {
  ChosenWeightsGradInferMeta(logits, logits, weights_grad, logits_grad);
}

void MoeSequenceAuxLossBackwardInferMeta(const MetaTensor& logits, const MetaTensor& loss_grad,
                                         MetaTensor* logits_grad) {
  RequireOneElement(loss_grad);
  RequireDType(loss_grad, {DType::kFloat32});
  SetLike(logits, logits_grad);
}

void TeAuxLossBackwardInferMeta(const MetaTensor& probs, const MetaTensor& loss_grad,
                                MetaTensor* probs_grad) {
  RequireOneElement(loss_grad);
  RequireSameDType(loss_grad, probs);
  SetLike(probs, probs_grad);
}

}  // namespace pmo
