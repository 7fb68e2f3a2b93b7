#pragma once

#include "core/errors.h"
#include "kernels/funcs/activations/functor.h"

namespace pmo {

// relu(up)^2
struct Relu2 {
  static constexpr bool kGated = false, kMayWeighInput = true;

  static bool Parse(const std::string& name, float /*alpha*/, ActivationSpec* spec) {
    if (name != "relu2") return false;
    Require(spec->limit == INFINITY, "limit must be None for 'relu2', but received ", spec->limit);
    return true;
  }

  template <typename Sigmoid>
  PMO_ELEMENT static ActivationValue Evaluate(const ActivationSpec&, float /*gate*/, float up) {
    const float relu = up < 0 ? 0 : up;
    return {relu * relu, 0, 2 * relu};
  }
};

}  // namespace pmo
