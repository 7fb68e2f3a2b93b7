// A SwiGLU or its gradient, done in one kernel with the step before or after it.
// The values are rounded at the same places as when the steps are taken one by one.
#pragma once

#include "kernels/funcs/activation.h"
#include "kernels/funcs/gemm.h"
#include "kernels/funcs/group_quant.h"

namespace pmo {

// GroupedGemm, then ApplyActivation, on sm_90. The GEMM's result is the activation's x, with b
// transposed. For the gradient it is out_grad, which is not stored, and b is not transposed. `a` is
// gathered, all rows are aligned, every output is wanted, and the probabilities are float32.
template <typename T>
void GemmWithActivation(const GpuContext& ctx, const Gemm& gemm,
                        const ActivationArgs<T>& activation);

// The SwiGLU's gradient, then QuantiseGroups of its x_grad and its out, which are not stored.
// Returns false, and does nothing, unless the device and the width suit the kernel.
bool TryQuantiseActivationGrad(const GpuContext& ctx, const ActivationArgs<BFloat16>& activation,
                               const GroupQuantiser& x_grad, const GroupQuantiser& out);
inline bool TryQuantiseActivationGrad(const CpuContext&, const ActivationArgs<BFloat16>&,
                                      const GroupQuantiser&, const GroupQuantiser&) {
  return false;
}

}  // namespace pmo
