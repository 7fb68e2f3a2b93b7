// What the expert layer's checks and kernels must agree on.
#pragma once

#include "core/dtype.h"
#include "core/fp8_recipe.h"

namespace pmo {

// In which the GEMMs get tokens of `dtype`. The quantisers read 16 bits, and beside FP8 GEMMs the
// adapters' run in bfloat16.
inline DType GemmInputDType(DType dtype, Fp8Recipe recipe, bool lora) {
  return recipe != Fp8Recipe::kNone && (lora || dtype == DType::kFloat32) ? DType::kBFloat16
                                                                          : dtype;
}

}  // namespace pmo
