// The GEMMs of an expert layer whose result is only a few columns or rows wide.
#pragma once

#include "kernels/ops/experts/operands.h"
#include "kernels/ops/experts/routed_rows.h"

namespace pmo {

template <typename Context>
void GroupedThinGemm(const Context& ctx, Gemm gemm, ThinSide side = ThinSide::kColumns) {
  gemm.thin = side;
  GroupedGemm(ctx, gemm);
}

// LoRA's first GEMM of a pass, into `out` if that is given. Without LoRA, the result is absent.
template <typename Context>
Tensor LoraGemm(const Context& ctx, const RoutedRows<Context>& rows, const Operand& a,
                const ExpertWeight& weight, GemmPass pass, Tensor out = {}) {
  if (!weight.has_lora()) return {};
  if (!out.present) out = rows.Scratch(weight.lora_a.dim(2), a.data.dtype);
  const Tensor& adapter = pass == GemmPass::kForward ? weight.lora_a : weight.lora_b;
  GroupedThinGemm(ctx, {pass, rows.groups(), a.ForGemm(rows.groups(), false),
                        WeightOperand(adapter, pass), TypedPtrOf(out)});
  return out;
}

// An adapter's gradient: out[e] = a^T * b over expert e's rows.
template <typename Context>
void LoraWgrad(const Context& ctx, const RoutedRows<Context>& rows, const Operand& a,
               const Operand& b, ThinSide side, const Tensor& out) {
  const Groups& groups = rows.groups();
  GroupedThinGemm(
      ctx,
      {GemmPass::kWgrad, groups, a.ForGemm(groups, true), b.ForGemm(groups, true), TypedPtrOf(out)},
      side);
}

}  // namespace pmo
