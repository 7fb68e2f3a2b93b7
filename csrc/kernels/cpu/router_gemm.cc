// The CPU's GEMM widens each operand as it goes, whatever its dtype.
#include "kernels/funcs/router_gemm.h"

#include <cstring>

#include "kernels/funcs/gemm.h"

namespace pmo {
namespace {

GemmOperand MatrixOf(const void* data, DType dtype, int32_t lines, int32_t width, bool transposed) {
  return {data, dtype, transposed, 1, lines, width, width};
}

GemmOperand Floats(const RouterGemm& gemm, const float* data, int32_t lines, bool transposed) {
  return MatrixOf(data, DType::kFloat32, lines, gemm.experts, transposed);
}

// x, or its transpose, times float32 values with a column for each expert.
PartialSums TimesFloats(const CpuContext& ctx, const RouterGemm& gemm, GemmPass pass,
                        const float* floats, float* out) {
  const GemmOperand x =
      MatrixOf(gemm.x.memory, gemm.x.dtype, gemm.tokens, gemm.hidden, pass == GemmPass::kWgrad);
  const int64_t size = int64_t{x.outer()} * gemm.experts;
  if (!out) out = ctx.Scratch<float>(size);
  GroupedGemm(ctx, {pass, Groups::Even(1, gemm.tokens), x, Floats(gemm, floats, x.k(), true),
                    TypedPtrAt(out)});
  return {out, 1, size};
}

}  // namespace

PartialSums RouterLogits(const CpuContext& ctx, const RouterGemm& gemm, float* out) {
  return TimesFloats(ctx, gemm, GemmPass::kForward, gemm.weight, out);
}

PartialSums RouterWgrad(const CpuContext& ctx, const RouterGemm& gemm, const float* logits_grad,
                        float* out) {
  return TimesFloats(ctx, gemm, GemmPass::kWgrad, logits_grad, out);
}

void RunRouterDgrad(const CpuContext& ctx, const RouterDgrad& dgrad, const LogitsGrad& grad) {
  const RouterGemm& gemm = dgrad.gemm;
  if (dgrad.addend) {
    std::memcpy(dgrad.x_grad, dgrad.addend,
                int64_t{gemm.tokens} * gemm.hidden * SizeOf(gemm.x.dtype));
  }
  GroupedGemm(ctx, {GemmPass::kDgrad,
                    Groups::Even(1, gemm.tokens),
                    Floats(gemm, grad.values, gemm.tokens, false),
                    Floats(gemm, gemm.weight, gemm.hidden, false),
                    {dgrad.x_grad, gemm.x.dtype},
                    /*accumulate=*/dgrad.addend != nullptr});
}

}  // namespace pmo
