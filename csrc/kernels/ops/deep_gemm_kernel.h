// The grouped GEMMs in DeepGEMM's layouts: a label for each row, or a count for each padded group.
#pragma once

#include "kernels/funcs/gemm_functors.h"
#include "kernels/ops/fp8_gemm_kernel.h"

namespace pmo {

// Group g has sizes[g] rows, and uses b[matrices[g]] or gives zeros.
template <typename Context>
void GemmByMatrix(const Context& ctx, int32_t groups, int32_t* sizes, const int32_t* matrices,
                  const GemmOperand& a, const GemmOperand& b, const Tensor& out) {
  Gemm gemm{GemmPass::kForward, {TypedPtrAt(sizes), groups, a.outer()}, a, b, TypedPtrOf(out)};
  gemm.matrix_of_group = matrices;
  GroupedGemm(ctx, gemm);
}

template <typename Context>
void GemmByLabels(const Context& ctx, const GemmOperand& a, const GemmOperand& b,
                  const Tensor& m_indices, const Tensor& out) {
  const int32_t rows = a.outer(), blocks = CeilDiv(rows, kQuantBlock);
  const int32_t* labels = m_indices.data<int32_t>();
  CheckEach(ctx, rows, LabelCheck{labels, b.count, ctx.Faults(m_indices.name)});
  int32_t* sizes = ctx.template Scratch<int32_t>(2 * blocks);
  ForEachAsTeam(ctx, blocks, 1, GroupLabelledRows{labels, rows, sizes, sizes + blocks});
  GemmByMatrix(ctx, blocks, sizes, sizes + blocks, a, b, out);
  ForEachAsTeam(ctx, rows, 1, ClearStrayRows{labels, TypedPtrOf(out), b.outer()});
}

template <typename T, typename Context>
void LabelledGemmKernel(const Context& ctx, const Tensor& a, const Tensor& b,
                        const Tensor& m_indices, const Tensor& out, bool trans_b) {
  GemmByLabels(ctx, GemmOperand::Of(a, false), GemmOperand::Of(b, !trans_b), m_indices, out);
}

template <typename T, typename Context>
void Fp8LabelledGemmKernel(const Context& ctx, const Tensor& a, const Tensor& a_scale,
                           const Tensor& b, const Tensor& b_scale, const Tensor& m_indices,
                           const Tensor& out) {
  GemmByLabels(ctx, ScaledFp8(a, a_scale), ScaledFp8(b, b_scale), m_indices, out);
}

template <typename T, typename Context>
void Fp8MaskedGemmKernel(const Context& ctx, const Tensor& a, const Tensor& a_scale,
                         const Tensor& b, const Tensor& b_scale, const Tensor& masked_m,
                         const Tensor& out) {
  const int32_t experts = a.dim(0), capacity = a.dim(1), groups = 2 * experts;
  int32_t* sizes = ctx.template Scratch<int32_t>(2 * int64_t{groups});
  CheckEach(ctx, experts,
            GroupMaskedRows{masked_m.data<int32_t>(), capacity, sizes, sizes + groups,
                            ctx.Faults(masked_m.name)});
  Tensor rows = a, scales = a_scale;
  rows.shape = {experts * capacity, a.dim(2)};
  scales.shape = {a_scale.dim(0), rows.dim(0)};
  GemmByMatrix(ctx, groups, sizes, sizes + groups, ScaledFp8(rows, scales), ScaledFp8(b, b_scale),
               out);
}

}  // namespace pmo
