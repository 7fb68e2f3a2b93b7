// Every activation functor.
#pragma once

#include <tuple>

#include "kernels/funcs/activations/parametric_glu.h"
#include "kernels/funcs/activations/relu2.h"
#include "kernels/funcs/activations/swiglu.h"

namespace pmo {

// The first that accepts a name runs it.
using Activations = std::tuple<SwiGlu, ParametricGlu, Relu2>;

// Calls visit(Functor{}).
template <typename Visitor>
void VisitActivation(const ActivationSpec& spec, const Visitor& visit) {
  int32_t place = 0;
  std::apply([&](auto... functor) { ((place++ == spec.functor ? visit(functor) : void()), ...); },
             Activations{});
}

// A limit of 0 means none.
inline ActivationSpec ParseActivation(const std::string& name, float limit, float alpha,
                                      bool weighs_input) {
  Require(limit >= 0, "limit must be above 0, but received ", limit);
  Require(std::isfinite(alpha), "alpha must be finite, but received ", alpha);
  ActivationSpec spec;
  spec.weighs_input = weighs_input;
  spec.limit = limit > 0 ? limit : INFINITY;
  for (bool found = false; spec.functor < int{std::tuple_size_v<Activations>}; ++spec.functor) {
    VisitActivation(spec, [&](auto functor) {
      found = functor.Parse(name, alpha, &spec);
      spec.gated = functor.kGated;
    });
    if (found) return spec;
  }
  Fail(ErrorKind::kValue,
       "activation must be 'swiglu', 'gpt_oss', 'geglu' or 'relu2', but received '", name, "'");
}

}  // namespace pmo
