#include <numeric>

#include "generated/infermeta.h"
#include "infermeta/gemm_checks.h"

namespace pmo {
namespace {

using Sizes = std::vector<int64_t>;

void RequireOwnOrFloat32(const MetaTensor& out, const MetaTensor& input) {
  if (out.dtype == DType::kFloat32 || out.dtype == input.dtype) return;
  if (out.dtype == DType::kUnknown || input.dtype == DType::kUnknown) return;
  Fail(ErrorKind::kType, out.name, " must have dtype float32 or that of ", input.name, ", ",
       input.dtype, ", but received ", out.dtype);
}

Shape CheckWgrad(const MetaTensor& a, const MetaTensor& b, int64_t groups) {
  CheckMatrices(b, 2, "[M, Q]");
  RequireShape(b, {a.dim(0), b.dim(1)}, "[M, Q]");
  RequireSameDType(b, a);
  return StackedShape(groups, a.dim(1), b.dim(1));
}

void SetGradient(const MetaTensor& input, bool wanted, MetaTensor* grad) {
  grad->Set(wanted ? input.shape : Shape{0}, input.dtype);
}

}  // namespace

void GroupedLinearInferMeta(const MetaTensor& x, const MetaTensor& weight, const MetaTensor& bias,
                            const MetaTensor& group_sizes, const Sizes& listed_sizes,
                            bool trans_weight, MetaTensor* out) {
  CheckMatrices(x, 2, "[M, K]");
  const int64_t groups = CheckGroups(group_sizes, listed_sizes, x.dim(0));
  out->Set(CheckRowGemm(x, weight, groups, trans_weight), x.dtype);
  RequireSameDType(weight, x);
  RequireShape(bias, {groups, out->dim(1)}, "[E, N]");
  RequireSameDType(bias, x);
}

void GroupedMatmulInferMeta(const MetaTensor& x, const MetaTensor& weight,
                            const MetaTensor& group_sizes, const Sizes& listed_sizes,
                            bool trans_weight, MetaTensor* out) {
  GroupedLinearInferMeta(x, weight, {}, group_sizes, listed_sizes, trans_weight, out);
}

void GroupedLinearIntoInferMeta(const MetaTensor& x, const MetaTensor& weight,
                                const MetaTensor& bias, const MetaTensor& group_sizes,
                                const MetaTensor& out, const Sizes& listed_sizes,
                                bool trans_weight) {
  MetaTensor result;
  GroupedLinearInferMeta(x, weight, bias, group_sizes, listed_sizes, trans_weight, &result);
  RequireShape(out, result.shape, "[M, N]");
  RequireOwnOrFloat32(out, x);
}

void LabelledGemmInferMeta(const MetaTensor& a, const MetaTensor& b, const MetaTensor& m_indices,
                           const MetaTensor& out, bool trans_b) {
  CheckMatrices(a, 2, "[M, K]");
  RequireShape(out, CheckRowGemm(a, b, b.dim(0), trans_b), "[M, N]");
  RequireSameDType(b, a);
  RequireOwnOrFloat32(out, a);
  RequireShape(m_indices, {a.dim(0)}, "[M]");
  RequireDType(m_indices, {DType::kInt32});
}

void GroupedMatmulBackwardInferMeta(const MetaTensor& x, const MetaTensor& weight,
                                    const MetaTensor& out_grad, bool trans_weight, bool x_trains,
                                    bool weight_trains, MetaTensor* x_grad,
                                    MetaTensor* weight_grad) {
  RequireShape(out_grad, {x.dim(0), weight.dim(trans_weight ? 1 : 2)}, "[M, N]");
  RequireSameDType(out_grad, x);
  SetGradient(x, x_trains, x_grad);
  SetGradient(weight, weight_trains, weight_grad);
}

void GroupedLinearBackwardInferMeta(const MetaTensor& x, const MetaTensor& weight,
                                    const MetaTensor& out_grad, bool trans_weight, bool x_trains,
                                    bool weight_trains, MetaTensor* x_grad, MetaTensor* weight_grad,
                                    MetaTensor* bias_grad) {
  GroupedMatmulBackwardInferMeta(x, weight, out_grad, trans_weight, x_trains, weight_trains, x_grad,
                                 weight_grad);
  bias_grad->Set({weight.dim(0), weight.dim(trans_weight ? 1 : 2)}, x.dtype);
}

void GroupedWgradInferMeta(const MetaTensor& a, const MetaTensor& b, const MetaTensor& group_sizes,
                           const Sizes& listed_sizes, DType out_dtype, MetaTensor* out) {
  CheckMatrices(a, 2, "[M, P]");
  out->Set(CheckWgrad(a, b, CheckGroups(group_sizes, listed_sizes, a.dim(0))),
           out_dtype == DType::kUnknown ? a.dtype : out_dtype);
  RequireOwnOrFloat32(*out, a);
}

void GroupedWgradIntoInferMeta(const MetaTensor& a, const MetaTensor& b,
                               const MetaTensor& group_sizes, const MetaTensor& out,
                               const Sizes& listed_sizes) {
  MetaTensor result{out.name};
  GroupedWgradInferMeta(a, b, group_sizes, listed_sizes, out.dtype, &result);
  RequireShape(out, result.shape, "[E, P, Q]");
}

void BatchedGemmInferMeta(const MetaTensor& lhs, const MetaTensor& rhs, const Sizes& batch_sizes,
                          bool trans_lhs, bool trans_rhs, MetaTensor* out) {
  Require(!trans_lhs || !trans_rhs, "trans_lhs and trans_rhs must not both be set, but both are");
  CheckMatrices(lhs, 2, "[M, K]");
  CheckGroupSizes("batch_sizes", batch_sizes, kDynamic);
  const int64_t total = std::accumulate(batch_sizes.begin(), batch_sizes.end(), int64_t{0});
  Require(lhs.dim(0) == kDynamic || total == lhs.dim(0), "batch_sizes must add up to the ",
          lhs.dim(0), " rows of lhs, but add up to ", total);
  RequireSameDType(rhs, lhs);
  const int64_t groups = batch_sizes.size();
  out->Set(trans_lhs ? CheckWgrad(lhs, rhs, groups) : CheckRowGemm(lhs, rhs, groups, trans_rhs),
           lhs.dtype);
}

void BatchedGemmBackwardInferMeta(const MetaTensor& lhs, const MetaTensor& rhs,
                                  const MetaTensor& out_grad, const Sizes& batch_sizes,
                                  bool trans_lhs, bool trans_rhs, MetaTensor* lhs_grad,
                                  MetaTensor* rhs_grad) {
  MetaTensor out;
  BatchedGemmInferMeta(lhs, rhs, batch_sizes, trans_lhs, trans_rhs, &out);
  RequireShape(out_grad, out.shape, "out");
  RequireSameDType(out_grad, lhs);
  SetGradient(lhs, true, lhs_grad);
  SetGradient(rhs, true, rhs_grad);
}

}  // namespace pmo
