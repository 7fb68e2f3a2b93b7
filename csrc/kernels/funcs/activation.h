// out[r] = probs[r] * silu(g) * u, where g and u are the halves of x[r], and its gradient.
#pragma once

#include "kernels/funcs/scores.h"

namespace pmo {

// Both back ends give the same bits. No exponential can overflow, and 1 - sigmoid does not cancel.
class Silu {
 public:
  PMO_ELEMENT explicit Silu(float gate) : gate_(gate) {
    const float small = BoundedExp(-fabsf(gate)), larger = backend::Reciprocal(1 + small);
    const float smaller = small * larger;
    sigmoid_ = gate < 0 ? smaller : larger;
    complement_ = gate < 0 ? larger : smaller;
  }
  // From a quicker sigmoid, which is enough for 16-bit results.
  PMO_ELEMENT Silu(float gate, float sigmoid)
      : gate_(gate), sigmoid_(sigmoid), complement_(1 - sigmoid) {}

  PMO_ELEMENT float value() const { return gate_ * sigmoid_; }
  PMO_ELEMENT float slope() const { return sigmoid_ * fmaf(gate_, complement_, 1.f); }

 private:
  float gate_;
  float sigmoid_;
  float complement_;
};

PMO_ELEMENT float WeightedSwiGlu(float gate, float up, float prob) {
  return Silu(gate).value() * up * prob;
}

struct ActivationTerms {
  float out;
  float gate_grad;
  float up_grad;
  float prob_grad;  // to be summed over the row

  PMO_ELEMENT static ActivationTerms Of(const Silu& silu, float up, float prob, float out_grad) {
    const float unweighted = silu.value() * up, grad = out_grad * prob;
    return {unweighted * prob, grad * (up * silu.slope()), grad * silu.value(),
            out_grad * unweighted};
  }
};

// x_grad may be x, and out may be out_grad.
template <typename T>
struct ActivationArgs {
  const T* x;      // [rows, 2 * width]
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
void ApplyActivation(const CpuContext& ctx, const ActivationArgs<T>& activation);
template <typename T>
void ApplyActivation(const GpuContext& ctx, const ActivationArgs<T>& activation);

}  // namespace pmo
