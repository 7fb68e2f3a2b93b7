#pragma once

#include <type_traits>

#include "kernels/funcs/rms_norm.h"

namespace pmo {

template <typename X, typename Visitor>
void VisitScaleType(DType dtype, Visitor&& visit) {
  if constexpr (std::is_same_v<X, double>) {
    VisitDType<double>(dtype, visit);
  } else {
    VisitDType<float, Float16, BFloat16>(dtype, visit);
  }
}

template <typename T, typename Context>
void RmsNormKernel(const Context& ctx, const Tensor& x, const Tensor& scale, float epsilon,
                   Tensor* y, Tensor* invvar) {
  VisitScaleType<T>(scale.dtype, [&](auto scale_type) {
    using Y = decltype(scale_type);
    NormalizeRows(ctx, RowNorm<T, Y>{x.data<T>(), scale.data<Y>(), invvar->numel(), x.dim(-1),
                                     epsilon, y->data<Y>(), invvar->data<Acc<T>>()});
  });
}

template <typename T, typename Context>
void RmsNormGradKernel(const Context& ctx, const Tensor& x, const Tensor& scale,
                       const Tensor& invvar, const Tensor& y_grad, Tensor* x_grad,
                       Tensor* scale_grad) {
  VisitScaleType<T>(scale.dtype, [&](auto scale_type) {
    using Y = decltype(scale_type);
    NormalizeRowsGrad(ctx, RowNormGrad<T, Y>{x.data<T>(), scale.data<Y>(), invvar.data<Acc<T>>(),
                                             y_grad.data<Y>(), invvar.numel(), x.dim(-1),
                                             x_grad->data<T>(), scale_grad->data<Y>()});
  });
}

}  // namespace pmo
