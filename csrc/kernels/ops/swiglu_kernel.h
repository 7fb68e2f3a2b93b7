// The unquantised SwiGLU and its gradients.
#pragma once

#include "kernels/funcs/swiglu.h"

namespace pmo {

template <typename T>
SwiGlu<T> SwiGluOf(const Tensor& x, const Tensor& probs, const Tensor& out) {
  return {x.data<T>(), NumbersOf(probs), x.shape.Product(x.rank() - 1), x.dim(-1) / 2,
          static_cast<T*>(out.memory)};
}

// `out` and `probs_grad` may be absent.
template <typename T>
SwiGlu<T> SwiGluGradOf(const Tensor& x, const Tensor& probs, const Tensor& out_grad,
                       const Tensor& x_grad, const Tensor& probs_grad, const Tensor& out) {
  SwiGlu<T> swiglu = SwiGluOf<T>(x, probs, out);
  swiglu.with_grad = true;
  swiglu.out_grad = out_grad.data<T>();
  swiglu.x_grad = static_cast<T*>(x_grad.memory);
  swiglu.probs_grad = NumbersOf(probs_grad);
  return swiglu;
}

template <typename T, typename Context>
void WeightedSwigluKernel(const Context& ctx, const Tensor& x, const Tensor& probs, Tensor* out) {
  ApplySwiGlu(ctx, SwiGluOf<T>(x, probs, *out));
}

template <typename T, typename Context>
void SwigluKernel(const Context& ctx, const Tensor& x, Tensor* out) {
  WeightedSwigluKernel<T>(ctx, x, {}, out);
}

template <typename T, typename Context>
void WeightedSwigluBackwardKernel(const Context& ctx, const Tensor& x, const Tensor& probs,
                                  const Tensor& out_grad, Tensor* x_grad, Tensor* probs_grad) {
  ApplySwiGlu(ctx, SwiGluGradOf<T>(x, probs, out_grad, *x_grad, *probs_grad, {}));
}

template <typename T, typename Context>
void SwigluBackwardKernel(const Context& ctx, const Tensor& x, const Tensor& out_grad,
                          Tensor* x_grad) {
  ApplySwiGlu(ctx, SwiGluGradOf<T>(x, {}, out_grad, *x_grad, {}, {}));
}

template <typename T, typename Context>
void SwigluBwdKernel(const Context& ctx, const Tensor& x, const Tensor& out_grad,
                     const Tensor& probs, Tensor* x_grad, Tensor* probs_grad, Tensor* out) {
  ApplySwiGlu(ctx, SwiGluGradOf<T>(x, probs, out_grad, *x_grad, *probs_grad, *out));
}

template <typename T, typename Context>
void SwigluBwdInPlaceKernel(const Context& ctx, const Tensor& x, const Tensor& out_grad,
                            const Tensor& probs, Tensor* probs_grad) {
  ApplySwiGlu(ctx, SwiGluGradOf<T>(x, probs, out_grad, x, *probs_grad, out_grad));
}

}  // namespace pmo
