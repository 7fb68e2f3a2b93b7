#pragma once

#include "kernels/funcs/activations/functor.h"

namespace pmo {

// g * sigmoid(g * (slope + cubic * g^2)) * (u + up_offset), with g = min(gate, limit) and
// u = clip(up, -limit, limit).
//
// One formula for clamped SwiGLU, GPT-OSS and GeGLU, since each functor adds a minute to the build.
struct ParametricGlu {
  static constexpr bool kGated = true, kMayWeighInput = true;

  static bool Parse(const std::string& name, float alpha, ActivationSpec* spec) {
    if (name == "gpt_oss") {
      spec->slope = alpha;
      spec->up_offset = 1;
    } else if (name == "geglu") {
      // GELU's tanh form, since (1 + tanh z) / 2 is sigmoid(2z).
      spec->slope = std::sqrt(8 / M_PI);
      spec->cubic = 0.044715f * spec->slope;
    }
    return name == "swiglu" || name == "gpt_oss" || name == "geglu";
  }

  template <typename Sigmoid>
  PMO_ELEMENT static ActivationValue Evaluate(const ActivationSpec& spec, float gate, float up) {
    // Comparisons, unlike fminf, keep a NaN.
    const bool gate_clamped = gate > spec.limit, up_clamped = fabsf(up) > spec.limit;
    const float g = gate_clamped ? spec.limit : gate;
    const float u = (up_clamped ? copysignf(spec.limit, up) : up) + spec.up_offset;
    const float curve = spec.cubic * g * g;
    const Sigmoid sigmoid(g * (spec.slope + curve));
    const float gated = g * sigmoid.value;
    const float slope = fmaf(gated * sigmoid.complement, fmaf(3, curve, spec.slope), sigmoid.value);
    return {gated * u, gate_clamped ? 0 : u * slope, up_clamped ? 0 : gated};
  }
};

}  // namespace pmo
