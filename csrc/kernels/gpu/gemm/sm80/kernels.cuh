// The portable GEMM kernels, for any GPU from sm_80 on. Their operands are aligned.
#pragma once

#include "kernels/funcs/activation.h"
#include "kernels/funcs/gemm.h"

namespace pmo::gpu {

void Sm80Bf16Gemm(const GpuContext& ctx, const Gemm& gemm);
// These two ignore a low-rank term.
void Sm80Fp8Gemm(const GpuContext& ctx, const Gemm& gemm);
void Sm80Fp32Gemm(const GpuContext& ctx, const Gemm& gemm);

template <typename T>
void Sm80GemmWithActivation(const GpuContext& ctx, const Gemm& gemm,
                            const ActivationArgs<T>& activation);
template <typename T>
void Sm80GemmWithActivationGrad(const GpuContext& ctx, const Gemm& gemm,
                                const ActivationArgs<T>& activation);

}  // namespace pmo::gpu
