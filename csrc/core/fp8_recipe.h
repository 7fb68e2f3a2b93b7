// How values become FP8. Ops take a recipe by name, and this is the only place that reads it.
#pragma once

#include <cstdint>
#include <string>

#include "core/errors.h"

namespace pmo {

enum class Fp8Recipe : int32_t {
  kNone,
  kBlock,   // DeepSeek-V3's: a power-of-two scale for each 1x128 block, or 128x128 of a weight
  kTensor,  // one scale for each group, from its current amax
};

inline Fp8Recipe ParseRecipe(const std::string& name) {
  if (name == "block") return Fp8Recipe::kBlock;
  Require(name == "tensor", "recipe must be 'block' or 'tensor', but received '", name, "'");
  return Fp8Recipe::kTensor;
}

// The recipes that the experts have kernels for.
inline Fp8Recipe ParseExpertsRecipe(const std::string& name) {
  Require(name == "none" || name == "block", "recipe must be 'none' or 'block', but received '",
          name, "'");
  return name == "none" ? Fp8Recipe::kNone : Fp8Recipe::kBlock;
}

}  // namespace pmo
