// out[r] = probs[r] * activation(x[r]), or activation(probs[r] * x[r]), and its gradient.
#pragma once

#include "kernels/funcs/activations/table.h"
#include "kernels/funcs/scores.h"

namespace pmo {

// Both back ends give the same bits. No exponential can overflow, and 1 - sigmoid does not cancel.
struct ExactSigmoid {
  float value;
  float complement;

  PMO_ELEMENT explicit ExactSigmoid(float z) {
    const float small = BoundedExp(-fabsf(z)), larger = backend::Reciprocal(1 + small);
    const float smaller = small * larger;
    value = z < 0 ? smaller : larger;
    complement = z < 0 ? larger : smaller;
  }
};

template <typename Functor>
inline constexpr int kPartsOf = Functor::kGated ? 2 : 1;

// One element's output and gradients.
struct ActivationTerms {
  float out;
  float gate_grad;
  float up_grad;
  float prob_grad;  // to be summed over the row

  template <typename Functor, typename Sigmoid = ExactSigmoid>
  PMO_ELEMENT static ActivationTerms Of(const ActivationSpec& spec, float gate, float up,
                                        float prob, float out_grad = 0) {
    const bool before = Functor::kMayWeighInput && spec.weighs_input;
    const float input_weight = before ? prob : 1, grad = out_grad * prob;
    const ActivationValue f =
        Functor::template Evaluate<Sigmoid>(spec, gate * input_weight, up * input_weight);
    const float by_prob = !before           ? f.value
                          : Functor::kGated ? fmaf(gate, f.by_gate, up * f.by_up)
                                            : up * f.by_up;
    return {f.value * (before ? 1 : prob), grad * f.by_gate, grad * f.by_up, out_grad * by_prob};
  }
};

// x_grad may be x, and out may be out_grad.
template <typename T>
struct ActivationArgs {
  ActivationSpec spec;
  const T* x;      // [rows, spec.parts() * width]
  TypedPtr probs;  // [rows]; null means 1
  int64_t rows;
  int64_t width;
  T* out;  // [rows, width]; may be null for the gradient

  bool with_grad = false;
  const T* out_grad = nullptr;
  T* x_grad = nullptr;
  TypedPtr probs_grad = {};  // may be null
};

template <typename T>
ActivationArgs<T> ActivationOf(const ActivationSpec& spec, const Tensor& x, const Tensor& probs,
                               const Tensor& out) {
  return {spec,
          x.data<T>(),
          TypedPtrOf(probs),
          x.shape.Product(x.rank() - 1),
          x.dim(-1) / spec.parts(),
          static_cast<T*>(out.memory)};
}

// `out` and `probs_grad` may be absent.
template <typename T>
ActivationArgs<T> ActivationGradOf(const ActivationSpec& spec, const Tensor& x, const Tensor& probs,
                                   const Tensor& out_grad, const Tensor& x_grad,
                                   const Tensor& probs_grad, const Tensor& out) {
  ActivationArgs<T> activation = ActivationOf<T>(spec, x, probs, out);
  activation.with_grad = true;
  activation.out_grad = out_grad.data<T>();
  activation.x_grad = static_cast<T*>(x_grad.memory);
  activation.probs_grad = TypedPtrOf(probs_grad);
  return activation;
}

template <typename T>
void ApplyActivation(const CpuContext& ctx, const ActivationArgs<T>& activation);
template <typename T>
void ApplyActivation(const GpuContext& ctx, const ActivationArgs<T>& activation);

}  // namespace pmo
