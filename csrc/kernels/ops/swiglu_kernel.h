// The unquantised SwiGLU and its gradients.
#pragma once

#include "kernels/funcs/activation.h"

namespace pmo {

template <typename T, typename Context>
void WeightedSwigluKernel(const Context& ctx, const Tensor& x, const Tensor& probs, Tensor* out) {
  ApplyActivation(ctx, ActivationOf<T>({}, x, probs, *out));
}

template <typename T, typename Context>
void SwigluKernel(const Context& ctx, const Tensor& x, Tensor* out) {
  WeightedSwigluKernel<T>(ctx, x, {}, out);
}

template <typename T, typename Context>
void WeightedSwigluBackwardKernel(const Context& ctx, const Tensor& x, const Tensor& probs,
                                  const Tensor& out_grad, Tensor* x_grad, Tensor* probs_grad) {
  ApplyActivation(ctx, ActivationGradOf<T>({}, x, probs, out_grad, *x_grad, *probs_grad, {}));
}

template <typename T, typename Context>
void SwigluBackwardKernel(const Context& ctx, const Tensor& x, const Tensor& out_grad,
                          Tensor* x_grad) {
  ApplyActivation(ctx, ActivationGradOf<T>({}, x, {}, out_grad, *x_grad, {}, {}));
}

template <typename T, typename Context>
void SwigluBwdKernel(const Context& ctx, const Tensor& x, const Tensor& out_grad,
                     const Tensor& probs, Tensor* x_grad, Tensor* probs_grad, Tensor* out) {
  ApplyActivation(ctx, ActivationGradOf<T>({}, x, probs, out_grad, *x_grad, *probs_grad, *out));
}

template <typename T, typename Context>
void SwigluBwdInPlaceKernel(const Context& ctx, const Tensor& x, const Tensor& out_grad,
                            const Tensor& probs, Tensor* probs_grad) {
  ApplyActivation(ctx, ActivationGradOf<T>({}, x, probs, out_grad, x, *probs_grad, out_grad));
}

// With no clamp, it is the plain functor.
inline ActivationSpec ClampedSwiglu(float clamp_value, const std::string& activation = "swiglu",
                                    float alpha = 1) {
  return ParseActivation(activation, std::isinf(clamp_value) ? 0 : clamp_value, alpha, false);
}

template <typename T, typename Context>
void ClampedSwigluKernel(const Context& ctx, const Tensor& x, const Tensor& probs,
                         float clamp_value, const std::string& activation, float alpha,
                         Tensor* out) {
  const ActivationSpec spec = ClampedSwiglu(clamp_value, activation, alpha);
  ApplyActivation(ctx, ActivationOf<T>(spec, x, probs, *out));
}

template <typename T, typename Context>
void ClampedSwigluBwdKernel(const Context& ctx, const Tensor& x, const Tensor& probs,
                            const Tensor& out_grad, float clamp_value,
                            const std::string& activation, float alpha, Tensor* x_grad,
                            Tensor* probs_grad, Tensor* out) {
  const ActivationSpec spec = ClampedSwiglu(clamp_value, activation, alpha);
  ApplyActivation(ctx, ActivationGradOf<T>(spec, x, probs, out_grad, *x_grad, *probs_grad,
                                           out->numel() ? *out : Tensor{}));
}

template <typename T, typename Context>
void ClampedSwigluBackwardKernel(const Context& ctx, const Tensor& x, const Tensor& probs,
                                 const Tensor& out_grad, float clamp_value,
                                 const std::string& activation, float alpha, Tensor* x_grad,
                                 Tensor* probs_grad) {
  Tensor no_out;
  ClampedSwigluBwdKernel<T>(ctx, x, probs, out_grad, clamp_value, activation, alpha, x_grad,
                            probs_grad, &no_out);
}

}  // namespace pmo
