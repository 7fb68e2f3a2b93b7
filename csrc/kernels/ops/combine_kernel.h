// The combine ops and their gradients: the per-token sum, weighted or not.
#pragma once

#include <optional>

#include "kernels/funcs/unpermute.h"

namespace pmo {

// With `epsilon`, weights only switch terms on and off.
inline RowTerms CombineTerms(const MetaTensor& x, const Tensor& weights,
                             const Tensor& scatter_index,
                             std::optional<float> epsilon = std::nullopt) {
  RowTerms terms{RowMap::ByToken(scatter_index, x.dim(0)), TypedPtrOf(weights)};
  terms.zero_drops = true;
  terms.switches = epsilon.has_value();
  terms.off_up_to = epsilon.value_or(0);
  return terms;
}

template <typename T, typename Context>
void MoeCombineKernel(const Context& ctx, const Tensor& x, const Tensor& combine_weights,
                      const Tensor& scatter_index, Tensor* y) {
  UnpermuteRows(ctx, RowUnpermute<T>{CombineTerms(x, combine_weights, scatter_index), x.data<T>(),
                                     x.dim(1), y->data<T>(), ctx.Faults(scatter_index.name)});
}

template <typename T, typename Context>
void MoeCombineNoWeightKernel(const Context& ctx, const Tensor& x, const Tensor& combine_weight,
                              const Tensor& scatter_index, float epsilon, Tensor* y) {
  UnpermuteRows(
      ctx, RowUnpermute<T>{CombineTerms(x, combine_weight, scatter_index, epsilon), x.data<T>(),
                           x.dim(1), y->data<T>(), ctx.Faults(scatter_index.name)});
}

template <typename T, typename Context>
void MoeCombineBackwardKernel(const Context& ctx, const Tensor& x, const Tensor& combine_weights,
                              const Tensor& scatter_index, const Tensor& y_grad, Tensor* x_grad,
                              Tensor* combine_weights_grad) {
  UnpermuteRowsGrad(
      ctx, RowUnpermuteGrad<T>{CombineTerms(x, combine_weights, scatter_index), x.data<T>(),
                               y_grad.data<T>(), x.dim(1), x_grad->data<T>(),
                               TypedPtrOf(*combine_weights_grad), /*weight_terms=*/nullptr,
                               ctx.Faults(scatter_index.name)});
}

template <typename T, typename Context>
void MoeCombineGradKernel(const Context& ctx, const Tensor& x, const Tensor& combine_weights,
                          const Tensor& scatter_index, const Tensor& y_grad, Tensor* x_grad,
                          Tensor* weight_terms) {
  UnpermuteRowsGrad(
      ctx, RowUnpermuteGrad<T>{CombineTerms(x, combine_weights, scatter_index), x.data<T>(),
                               y_grad.data<T>(), x.dim(1), x_grad->data<T>(),
                               /*weights_grad=*/{}, weight_terms->data<T>(),
                               ctx.Faults(scatter_index.name)});
}

template <typename T, typename Context>
void MoeCombineNoWeightGradKernel(const Context& ctx, const Tensor& combine_weight,
                                  const Tensor& scatter_index, const Tensor& y_grad, float epsilon,
                                  Tensor* x_grad) {
  UnpermuteRowsGrad(
      ctx, RowUnpermuteGrad<T>{CombineTerms(*x_grad, combine_weight, scatter_index, epsilon),
                               /*rows=*/nullptr, y_grad.data<T>(), x_grad->dim(1),
                               x_grad->data<T>(), /*weights_grad=*/{}, /*weight_terms=*/nullptr,
                               ctx.Faults(scatter_index.name)});
}

}  // namespace pmo
