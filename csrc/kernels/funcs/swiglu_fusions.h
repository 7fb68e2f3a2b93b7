// A SwiGLU or its gradient, done in one kernel with the step before or after it.
//
// Each function returns false, and does nothing, unless the device and the operands suit its
// kernel. The caller then takes the steps one by one. The values are rounded at the same places
// either way.
#pragma once

#include "kernels/funcs/gemm.h"
#include "kernels/funcs/group_quant.h"
#include "kernels/funcs/swiglu.h"

namespace pmo {

// Multiply, then ApplySwiGlu. The product is the SwiGLU's x or, for the gradient, its out_grad,
// which is then not stored. Every output is wanted, and the probabilities are float32.
template <typename T>
bool TryMultiplyIntoSwiGlu(const GpuContext& ctx, const Gemm& gemm, const SwiGlu<T>& swiglu);

// The SwiGLU's gradient, then QuantiseGroups of its x_grad and its out, which are not stored.
bool TryQuantiseSwiGluGrad(const GpuContext& ctx, const SwiGlu<BFloat16>& swiglu,
                           const GroupQuantiser& x_grad, const GroupQuantiser& out);

template <typename T>
bool TryMultiplyIntoSwiGlu(const CpuContext&, const Gemm&, const SwiGlu<T>&) {
  return false;
}
inline bool TryQuantiseSwiGluGrad(const CpuContext&, const SwiGlu<BFloat16>&, const GroupQuantiser&,
                                  const GroupQuantiser&) {
  return false;
}

}  // namespace pmo
