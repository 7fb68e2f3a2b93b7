#pragma once

#include "kernels/funcs/activations/functor.h"

namespace pmo {

// silu(gate) * up
struct SwiGlu {
  static constexpr bool kGated = true, kMayWeighInput = false;

  static bool Parse(const std::string& name, float /*alpha*/, ActivationSpec* spec) {
    return name == "swiglu" && spec->limit == INFINITY && !spec->weighs_input;
  }

  template <typename Sigmoid>
  PMO_ELEMENT static ActivationValue Evaluate(const ActivationSpec&, float gate, float up) {
    const Sigmoid sigmoid(gate);
    const float silu = gate * sigmoid.value;
    return {silu * up, up * (sigmoid.value * fmaf(gate, sigmoid.complement, 1.f)), silu};
  }
};

}  // namespace pmo
