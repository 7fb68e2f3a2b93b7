// The GEMMs of FP8 values with scales.
#pragma once

#include "kernels/funcs/gemm.h"

namespace pmo {

// A scale's rank tells its kind.
inline GemmOperand ScaledFp8(const Tensor& fp8_data, const Tensor& scales,
                             bool block_major = true) {
  return GemmOperand::Of(fp8_data, false,
                         scales.rank() == 1   ? GemmScales::ByGroup(scales)
                         : scales.rank() == 2 ? GemmScales::ByRun(scales, block_major)
                                              : GemmScales::ByTile(scales));
}

template <typename T, typename Context>
void Fp8GroupedLinearIntoKernel(const Context& ctx, const Tensor& a, const Tensor& a_scale,
                                const Tensor& b, const Tensor& b_scale, const Tensor& bias,
                                const Tensor& group_sizes, const Tensor& out,
                                const std::vector<int64_t>& listed_sizes, bool a_scale_transposed,
                                bool accumulate, GemmPass pass = GemmPass::kForward) {
  GroupedGemm(ctx, {pass, GroupsOf(ctx, group_sizes, listed_sizes, a.dim(0)),
                    ScaledFp8(a, a_scale, a_scale_transposed), ScaledFp8(b, b_scale),
                    TypedPtrOf(out), accumulate, TypedPtrOf(bias)});
}

template <typename T, typename Context>
void Fp8GroupedLinearKernel(const Context& ctx, const Tensor& a, const Tensor& a_scale,
                            const Tensor& b, const Tensor& b_scale, const Tensor& bias,
                            const Tensor& group_sizes, const std::vector<int64_t>& listed_sizes,
                            bool a_scale_transposed, DType, Tensor* out) {
  Fp8GroupedLinearIntoKernel<T>(ctx, a, a_scale, b, b_scale, bias, group_sizes, *out, listed_sizes,
                                a_scale_transposed, false);
}

template <typename T, typename Context>
void Fp8GroupedDgradKernel(const Context& ctx, const Tensor& a, const Tensor& a_scale,
                           const Tensor& b, const Tensor& b_scale, const Tensor& bias,
                           const Tensor& group_sizes, const std::vector<int64_t>& listed_sizes,
                           bool a_scale_transposed, DType, Tensor* out) {
  Fp8GroupedLinearIntoKernel<T>(ctx, a, a_scale, b, b_scale, bias, group_sizes, *out, listed_sizes,
                                a_scale_transposed, false, GemmPass::kDgrad);
}

template <typename T, typename Context>
void Fp8GroupedWgradIntoKernel(const Context& ctx, const Tensor& a, const Tensor& a_scale,
                               const Tensor& b, const Tensor& b_scale, const Tensor& group_sizes,
                               const Tensor& out, const std::vector<int64_t>& listed_sizes,
                               bool accumulate) {
  GroupedGemm(ctx,
              {GemmPass::kWgrad, GroupsOf(ctx, group_sizes, listed_sizes, a.dim(1), kQuantBlock),
               ScaledFp8(a, a_scale), ScaledFp8(b, b_scale), TypedPtrOf(out), accumulate});
}

template <typename T, typename Context>
void Fp8GroupedWgradKernel(const Context& ctx, const Tensor& a, const Tensor& a_scale,
                           const Tensor& b, const Tensor& b_scale, const Tensor& group_sizes,
                           const std::vector<int64_t>& listed_sizes, DType, Tensor* out) {
  Fp8GroupedWgradIntoKernel<T>(ctx, a, a_scale, b, b_scale, group_sizes, *out, listed_sizes, false);
}

template <typename T, typename Context>
void Fp8GemmIntoKernel(const Context& ctx, const Tensor& a, const Tensor& a_scale, const Tensor& b,
                       const Tensor& b_scale, const Tensor& out, bool is_a_1d_scaled,
                       bool is_b_1d_scaled, bool accumulate) {
  const auto operand = [](const Tensor& fp8_data, const Tensor& scales, bool runs) {
    return GemmOperand::Of(fp8_data, false,
                           runs ? GemmScales::ByRun(scales, true) : GemmScales::ByTile(scales));
  };
  GroupedGemm(ctx,
              {GemmPass::kForward, Groups::Even(1, a.dim(0)), operand(a, a_scale, is_a_1d_scaled),
               operand(b, b_scale, is_b_1d_scaled), TypedPtrOf(out), accumulate});
}

template <typename T, typename Context>
void Fp8GemmKernel(const Context& ctx, const Tensor& a, const Tensor& a_scale, const Tensor& b,
                   const Tensor& b_scale, bool is_a_1d_scaled, bool is_b_1d_scaled, DType,
                   Tensor* out) {
  Fp8GemmIntoKernel<T>(ctx, a, a_scale, b, b_scale, *out, is_a_1d_scaled, is_b_1d_scaled, false);
}

}  // namespace pmo
