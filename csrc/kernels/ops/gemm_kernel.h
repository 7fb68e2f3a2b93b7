// The grouped GEMMs of float32 and 16-bit values, and their gradients.
#pragma once

#include "kernels/funcs/gemm.h"
#include "kernels/funcs/gemm_functors.h"

namespace pmo {

// out[rows of e] = x[rows of e] * weight[e], or its transpose. An empty `out` is not wanted.
template <typename Context>
void RowGemm(const Context& ctx, GemmPass pass, const Groups& groups, const Tensor& x,
             const Tensor& weight, bool trans_weight, const Tensor& out, const Tensor& bias = {},
             bool accumulate = false) {
  if (out.numel() == 0) return;
  GroupedGemm(ctx, {pass, groups, GemmOperand::Of(x, false), GemmOperand::Of(weight, !trans_weight),
                    TypedPtrOf(out), accumulate, TypedPtrOf(bias)});
}

// out[e] = a[rows of e]^T * b[rows of e]
template <typename Context>
void WgradGemm(const Context& ctx, const Groups& groups, const Tensor& a, const Tensor& b,
               const Tensor& out, bool accumulate = false) {
  if (out.numel() == 0) return;
  GroupedGemm(ctx, {GemmPass::kWgrad, groups, GemmOperand::Of(a, true), GemmOperand::Of(b, true),
                    TypedPtrOf(out), accumulate});
}

template <typename Context>
void RowGemmGrad(const Context& ctx, const Groups& groups, const Tensor& x, const Tensor& weight,
                 bool trans_weight, const Tensor& out_grad, const Tensor& x_grad,
                 const Tensor& weight_grad) {
  RowGemm(ctx, GemmPass::kDgrad, groups, out_grad, weight, !trans_weight, x_grad);
  WgradGemm(ctx, groups, trans_weight ? out_grad : x, trans_weight ? x : out_grad, weight_grad);
}

template <typename T, typename Context>
void GroupedLinearIntoKernel(const Context& ctx, const Tensor& x, const Tensor& weight,
                             const Tensor& bias, const Tensor& group_sizes, const Tensor& out,
                             const std::vector<int64_t>& listed_sizes, bool trans_weight,
                             bool accumulate) {
  RowGemm(ctx, GemmPass::kForward, GroupsOf(ctx, group_sizes, listed_sizes, x.dim(0)), x, weight,
          trans_weight, out, bias, accumulate);
}

template <typename T, typename Context>
void GroupedLinearKernel(const Context& ctx, const Tensor& x, const Tensor& weight,
                         const Tensor& bias, const Tensor& group_sizes,
                         const std::vector<int64_t>& listed_sizes, bool trans_weight, Tensor* out) {
  GroupedLinearIntoKernel<T>(ctx, x, weight, bias, group_sizes, *out, listed_sizes, trans_weight,
                             false);
}

template <typename T, typename Context>
void GroupedMatmulKernel(const Context& ctx, const Tensor& x, const Tensor& weight,
                         const Tensor& group_sizes, const std::vector<int64_t>& listed_sizes,
                         bool trans_weight, Tensor* out) {
  GroupedLinearKernel<T>(ctx, x, weight, {}, group_sizes, listed_sizes, trans_weight, out);
}

template <typename T, typename Context>
void GroupedDgradKernel(const Context& ctx, const Tensor& out_grad, const Tensor& weight,
                        const Tensor& group_sizes, const std::vector<int64_t>& listed_sizes,
                        bool trans_weight, Tensor* x_grad) {
  RowGemm(ctx, GemmPass::kDgrad, GroupsOf(ctx, group_sizes, listed_sizes, out_grad.dim(0)),
          out_grad, weight, trans_weight, *x_grad);
}

template <typename T, typename Context>
void GroupedMatmulBackwardKernel(const Context& ctx, const Tensor& x, const Tensor& weight,
                                 const Tensor& group_sizes, const Tensor& out_grad,
                                 const std::vector<int64_t>& listed_sizes, bool trans_weight,
                                 Tensor* x_grad, Tensor* weight_grad) {
  RowGemmGrad(ctx, GroupsOf(ctx, group_sizes, listed_sizes, x.dim(0)), x, weight, trans_weight,
              out_grad, *x_grad, *weight_grad);
}

// The bias is a weight whose input is always 1.
template <typename T, typename Context>
void GroupedLinearBackwardKernel(const Context& ctx, const Tensor& x, const Tensor& weight,
                                 const Tensor& group_sizes, const Tensor& out_grad,
                                 const std::vector<int64_t>& listed_sizes, bool trans_weight,
                                 Tensor* x_grad, Tensor* weight_grad, Tensor* bias_grad) {
  const Groups groups = GroupsOf(ctx, group_sizes, listed_sizes, x.dim(0));
  RowGemmGrad(ctx, groups, x, weight, trans_weight, out_grad, *x_grad, *weight_grad);
  const Tensor ones = ScratchTensor(ctx, {x.dim(0), 1}, x.dtype);
  ForEach(ctx, ones.numel(), FillOnes{TypedPtrOf(ones)});
  WgradGemm(ctx, groups, ones, out_grad, *bias_grad);
}

template <typename T, typename Context>
void GroupedWgradIntoKernel(const Context& ctx, const Tensor& a, const Tensor& b,
                            const Tensor& group_sizes, const Tensor& out,
                            const std::vector<int64_t>& listed_sizes, bool accumulate) {
  WgradGemm(ctx, GroupsOf(ctx, group_sizes, listed_sizes, a.dim(0)), a, b, out, accumulate);
}

template <typename T, typename Context>
void GroupedWgradKernel(const Context& ctx, const Tensor& a, const Tensor& b,
                        const Tensor& group_sizes, const std::vector<int64_t>& listed_sizes,
                        Tensor* out) {
  GroupedWgradIntoKernel<T>(ctx, a, b, group_sizes, *out, listed_sizes, false);
}

template <typename T, typename Context>
void BatchedGemmKernel(const Context& ctx, const Tensor& lhs, const Tensor& rhs,
                       const std::vector<int64_t>& batch_sizes, bool trans_lhs, bool trans_rhs,
                       Tensor* out) {
  if (trans_lhs) return GroupedWgradKernel<T>(ctx, lhs, rhs, {}, batch_sizes, out);
  GroupedMatmulKernel<T>(ctx, lhs, rhs, {}, batch_sizes, trans_rhs, out);
}

template <typename T, typename Context>
void BatchedGemmBackwardKernel(const Context& ctx, const Tensor& lhs, const Tensor& rhs,
                               const Tensor& out_grad, const std::vector<int64_t>& batch_sizes,
                               bool trans_lhs, bool trans_rhs, Tensor* lhs_grad, Tensor* rhs_grad) {
  const Groups groups = GroupsOf(ctx, {}, batch_sizes, lhs.dim(0));
  if (!trans_lhs)
    return RowGemmGrad(ctx, groups, lhs, rhs, trans_rhs, out_grad, *lhs_grad, *rhs_grad);
  RowGemm(ctx, GemmPass::kDgrad, groups, rhs, out_grad, true, *lhs_grad);
  RowGemm(ctx, GemmPass::kDgrad, groups, lhs, out_grad, false, *rhs_grad);
}

}  // namespace pmo
