// RMS normalisation of rows, and its gradient. X is the type of x; Y that of scale and y.
#pragma once

#include "kernels/funcs/common.h"

namespace pmo {

template <typename X, typename Y>
struct RowNorm {
  const X* x;
  const Y* scale;
  int64_t rows;
  int64_t width;
  Acc<X> epsilon;
  Y* y;
  Acc<X>* invvar;
};

template <typename X, typename Y>
struct RowNormGrad {
  const X* x;
  const Y* scale;
  const Acc<X>* invvar;
  const Y* y_grad;
  int64_t rows;
  int64_t width;
  X* x_grad;
  Y* scale_grad;
};

// With n = x * invvar and u = y_grad * scale, x_grad = invvar * (u - n * mean(u * n)). Working in
// n avoids invvar^3, which leaves the float32 range long before the result does.
template <typename Real>
PMO_HOST_DEVICE Real NormInputGrad(Real u, Real n, Real mean_un, Real invvar) {
  return invvar * (u - n * mean_un);
}

template <typename X, typename Y>
void NormalizeRows(const CpuContext& ctx, const RowNorm<X, Y>& norm);
template <typename X, typename Y>
void NormalizeRows(const GpuContext& ctx, const RowNorm<X, Y>& norm);

template <typename X, typename Y>
void NormalizeRowsGrad(const CpuContext& ctx, const RowNormGrad<X, Y>& grad);
template <typename X, typename Y>
void NormalizeRowsGrad(const GpuContext& ctx, const RowNormGrad<X, Y>& grad);

}  // namespace pmo

#define PMO_FOR_EACH_NORM_SCALE(apply, X) apply(X, float) apply(X, Float16) apply(X, BFloat16)
#define PMO_FOR_EACH_NORM(apply)           \
  PMO_FOR_EACH_NORM_SCALE(apply, float)    \
  PMO_FOR_EACH_NORM_SCALE(apply, Float16)  \
  PMO_FOR_EACH_NORM_SCALE(apply, BFloat16) \
  apply(double, double)
