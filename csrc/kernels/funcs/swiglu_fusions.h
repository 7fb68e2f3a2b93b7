// A SwiGLU or its gradient, done in one kernel with the step before or after it.
// The values are rounded at the same places as when the steps are taken one by one.
#pragma once

#include "kernels/funcs/gemm.h"
#include "kernels/funcs/group_quant.h"
#include "kernels/funcs/swiglu.h"

namespace pmo {

// Multiply, then ApplySwiGlu, on a GPU with warpgroups. The product is the SwiGLU's x, with b
// transposed. For the gradient it is out_grad, which is not stored, and b is not transposed. `a` is
// gathered, all rows are aligned, every output is wanted, and the probabilities are float32.
template <typename T>
void MultiplyIntoSwiGlu(const GpuContext& ctx, const Gemm& gemm, const SwiGlu<T>& swiglu);

// The SwiGLU's gradient, then QuantiseGroups of its x_grad and its out, which are not stored.
// Returns false, and does nothing, unless the device and the width suit the kernel.
bool TryQuantiseSwiGluGrad(const GpuContext& ctx, const SwiGlu<BFloat16>& swiglu,
                           const GroupQuantiser& x_grad, const GroupQuantiser& out);
inline bool TryQuantiseSwiGluGrad(const CpuContext&, const SwiGlu<BFloat16>&, const GroupQuantiser&,
                                  const GroupQuantiser&) {
  return false;
}

}  // namespace pmo
