// What a router applies to its logits.
#pragma once

#include <string>
#include <type_traits>

#include "core/errors.h"

namespace pmo {

enum class ScoreFunction { kIdentity, kSoftmax, kSigmoid, kSqrtSoftplus };

inline ScoreFunction ParseScoreFunction(const std::string& name) {
  if (name == "softmax") return ScoreFunction::kSoftmax;
  if (name == "sigmoid") return ScoreFunction::kSigmoid;
  Require(name == "sqrtsoftplus",
          "score_function must be 'softmax', 'sigmoid' or 'sqrtsoftplus', but received '", name,
          "'");
  return ScoreFunction::kSqrtSoftplus;
}

// Calls visit with the function as a compile-time constant.
template <typename Visitor>
void VisitScoreFunction(ScoreFunction function, const Visitor& visit) {
  using F = ScoreFunction;
  if (function == F::kIdentity) return visit(std::integral_constant<F, F::kIdentity>{});
  if (function == F::kSoftmax) return visit(std::integral_constant<F, F::kSoftmax>{});
  if (function == F::kSigmoid) return visit(std::integral_constant<F, F::kSigmoid>{});
  visit(std::integral_constant<F, F::kSqrtSoftplus>{});
}

}  // namespace pmo
