// The GEMM kernels that choose_kernel.cu chooses from.
#pragma once

#include "kernels/funcs/activation.h"
#include "kernels/funcs/gemm.h"

namespace pmo {

// Each kernel is compiled under the name of every pass that it runs, so that a profile shows which.
namespace pass {
struct Forward {
  static constexpr GemmPass kPass = GemmPass::kForward;
};
struct Dgrad {
  static constexpr GemmPass kPass = GemmPass::kDgrad;
};
struct Wgrad {
  static constexpr GemmPass kPass = GemmPass::kWgrad;
};
}  // namespace pass

namespace gpu {

// Calls visit(Pass{}) for the GEMM's pass, which must be among Passes.
template <typename... Passes, typename Visitor>
void VisitPass(const Gemm& gemm, const Visitor& visit) {
  const bool found = ((gemm.pass == Passes::kPass && (visit(Passes{}), true)) || ...);
  if (!found) Fail(ErrorKind::kRuntime, "there is no GEMM kernel for this pass");
}

// Their operands are aligned.
void Sm80Gemm(const GpuContext& ctx, const Gemm& gemm);
void ThinGemm(const GpuContext& ctx, Gemm gemm);
void Sm90Bf16Gemm(const GpuContext& ctx, const Gemm& gemm);
void Sm90Bf16WgradGemm(const GpuContext& ctx, const Gemm& gemm);
void Sm90Fp8Gemm(const GpuContext& ctx, const Gemm& gemm);
template <typename T>
void Sm90GemmWithActivation(const GpuContext& ctx, const Gemm& gemm,
                            const ActivationArgs<T>& activation);
template <typename T>
void Sm90GemmWithActivationGrad(const GpuContext& ctx, const Gemm& gemm,
                                const ActivationArgs<T>& activation);

}  // namespace gpu
}  // namespace pmo
