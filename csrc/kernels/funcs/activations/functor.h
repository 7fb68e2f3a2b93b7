// What an activation functor gets and gives. The CPU kernel, the GPU epilogues and the quantisers
// all call the same one. It is a struct with these static members, and a line in table.h:
//
//   kGated          whether a row of x is [gate | up], or only up
//   kMayWeighInput  whether its kernels can apply the routing weight before it; that costs a little
//   Parse           whether it implements the named activation; if so, it fills in the spec
//   Evaluate        its value and derivatives. A forward kernel's compiler drops the derivatives.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>

#include "kernels/funcs/typed_ptr.h"

namespace pmo {

// An activation as kernels take it. The default is SwiGLU.
struct ActivationSpec {
  int32_t functor = 0;  // its place in table.h
  bool gated = true;
  bool weighs_input = false;  // the routing weight multiplies x, not the result
  // The functors say what these mean.
  float limit = INFINITY;
  float slope = 1;
  float cubic = 0;
  float up_offset = 0;

  // A row of x is this many times as wide as the result.
  int parts() const { return gated ? 2 : 1; }
};

struct ActivationValue {
  float value;
  float by_gate;  // derivatives
  float by_up;
};

}  // namespace pmo
