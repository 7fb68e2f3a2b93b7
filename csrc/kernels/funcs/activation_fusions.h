// An activation or its gradient, done in one kernel with the step before or after it.
// The values are rounded at the same places as when the steps are taken one by one.
#pragma once

#include "kernels/funcs/activation.h"
#include "kernels/funcs/gemm.h"
#include "kernels/funcs/group_quant.h"

namespace pmo {

// These two are for GPUs. `a` may be gathered, all rows are aligned, and the probabilities are
// float32.
//
// GroupedGemm with b transposed, whose result is the activation's x, then ApplyActivation. If
// gemm.out has no memory, x is not stored.
template <typename T>
void GemmWithActivation(const GpuContext& ctx, const Gemm& gemm,
                        const ActivationArgs<T>& activation);
// GroupedGemm with b not transposed, whose result is out_grad and is not stored, then the gradient.
// Every output is wanted.
template <typename T>
void GemmWithActivationGrad(const GpuContext& ctx, const Gemm& gemm,
                            const ActivationArgs<T>& activation);

// The same two in the block recipe, for sm_90 and a width of whole blocks. The activation's results
// are quantised and not stored: by Quantise in the first, and by QuantiseGroups in the second.
void Fp8GemmWithActivation(const GpuContext& ctx, const Gemm& gemm,
                           const ActivationArgs<BFloat16>& activation, const QuantTarget& out);
void Fp8GemmWithActivationGrad(const GpuContext& ctx, const Gemm& gemm,
                               const ActivationArgs<BFloat16>& activation,
                               const GroupQuantiser& x_grad, const GroupQuantiser& out);

// The activation's gradient, then QuantiseGroups of its x_grad and its out, which are not stored.
// Returns false, and does nothing, unless the device and the width suit the kernel.
bool TryQuantiseActivationGrad(const GpuContext& ctx, const ActivationArgs<BFloat16>& activation,
                               const GroupQuantiser& x_grad, const GroupQuantiser& out);
inline bool TryQuantiseActivationGrad(const CpuContext&, const ActivationArgs<BFloat16>&,
                                      const GroupQuantiser&, const GroupQuantiser&) {
  return false;
}

}  // namespace pmo
