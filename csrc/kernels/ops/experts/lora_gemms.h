// LoRA's GEMMs whose result is as thin as its rank.
#pragma once

#include "kernels/ops/experts/operands.h"
#include "kernels/ops/experts/routed_rows.h"

namespace pmo {

// LoRA's first GEMM of a pass, into `out` if that is given. Without LoRA, the result is absent.
template <typename Context>
Tensor LoraGemm(const Context& ctx, const RoutedRows<Context>& rows, const Operand& a,
                const ExpertWeight& weight, GemmPass pass, Tensor out = {}) {
  if (!weight.has_lora()) return {};
  if (!out.present) out = rows.Scratch(weight.lora_a.dim(2), a.data.dtype);
  const Tensor& adapter = pass == GemmPass::kForward ? weight.lora_a : weight.lora_b;
  Gemm gemm{pass, rows.groups(), a.ForGemm(rows.groups(), false), WeightOperand(adapter, pass),
            TypedPtrOf(out)};
  gemm.thin = ThinSide::kColumns;
  GroupedGemm(ctx, gemm);
  return out;
}

// An adapter's gradient: out[e] = a^T * b over expert e's rows.
template <typename Context>
void LoraWgrad(const Context& ctx, const RoutedRows<Context>& rows, const Operand& a,
               const Operand& b, ThinSide side, const Tensor& out) {
  const Groups& groups = rows.groups();
  Gemm gemm{GemmPass::kWgrad, groups, a.ForGemm(groups, true), b.ForGemm(groups, true),
            TypedPtrOf(out)};
  gemm.thin = side;
  GroupedGemm(ctx, gemm);
}

}  // namespace pmo
