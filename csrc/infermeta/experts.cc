// The fused expert layer.
#include "generated/infermeta.h"
#include "infermeta/group_checks.h"
#include "infermeta/routing_checks.h"

namespace pmo {
namespace {

void CheckWeights(const MetaTensor& x, const MetaTensor& w1, const MetaTensor& w2, bool float8) {
  CheckMatrices(x, 2, "[T, H]");
  CheckMatrices(w1, 3, "[E, H, 2I]");
  CheckMatrices(w2, 3, "[E, I, H]");
  const int64_t experts = w1.dim(0), both = w1.dim(2);
  RequireShape(w1, {experts, x.dim(1), both}, "[E, H, 2I]");
  Require(w1.numel() != 0, "w1 must have E, H and I of at least 1, but received shape ", w1.shape);
  Require(both == kDynamic || both % 2 == 0,
          "w1 must have an even last size, 2I, for the gate and up halves, but received shape ",
          w1.shape);
  RequireShape(w2, {experts, both == kDynamic ? kDynamic : both / 2, x.dim(1)}, "[E, I, H]");
  if (float8) RequireDType(x, {DType::kBFloat16, DType::kFloat16});
  for (const MetaTensor* weight : {&w1, &w2}) {
    // With FP8 data, the weight itself is passed only for its gradient's shape and dtype.
    float8 ? RequireDType(*weight, {DType::kFloat32, DType::kFloat16, DType::kBFloat16})
           : RequireSameDType(*weight, x);
  }
}

void CheckFp8Weight(const MetaTensor& weight, const MetaTensor& fp8_data, const MetaTensor& scales,
                    bool transposed, bool float8) {
  for (const MetaTensor* part : {&fp8_data, &scales}) {
    Require(part->present == float8, part->name,
            " must be given if and only if the other FP8 data and scales are, but is ",
            float8 ? "None" : "given");
  }
  if (!float8) return;
  MetaTensor parts[4];
  Fp8WeightQuantInferMeta(weight, "block", parts, parts + 1, parts + 2, parts + 3);
  const MetaTensor* wanted = transposed ? parts + 2 : parts;
  RequireDType(fp8_data, {wanted[0].dtype});
  RequireShape(fp8_data, wanted[0].shape, "that fp8_weight_quant gives");
  RequireDType(scales, {wanted[1].dtype});
  RequireShape(scales, wanted[1].shape, "that fp8_weight_quant gives for the block recipe");
}

void CheckPairWeights(const MetaTensor& weights, const MetaTensor& pairs) {
  RequireShape(weights, {pairs.dim(0), pairs.dim(1)}, "[T, K]");
  RequireDType(weights, {DType::kFloat32});
}

Shape IfWanted(const MetaTensor& input, bool wanted) { return wanted ? input.shape : Shape{0}; }

}  // namespace

void MoeExpertsInferMeta(const MetaTensor& x, const MetaTensor& expert_ids,
                         const MetaTensor& weights, const MetaTensor& w1, const MetaTensor& w2,
                         const MetaTensor& w1_codes, const MetaTensor& w1_scales,
                         const MetaTensor& w1_codes_t, const MetaTensor& w1_scales_t,
                         const MetaTensor& w2_codes, const MetaTensor& w2_scales,
                         const MetaTensor& w2_codes_t, const MetaTensor& w2_scales_t,
                         std::optional<int64_t> max_rows, MetaTensor* y, MetaTensor* hidden,
                         MetaTensor* pair_rows, MetaTensor* counts) {
  const bool float8 = w1_codes.present;
  CheckWeights(x, w1, w2, float8);
  CheckRouteTable(expert_ids, x.dim(0));
  CheckPairWeights(weights, expert_ids);
  CheckFp8Weight(w1, w1_codes, w1_scales, false, float8);
  CheckFp8Weight(w1, w1_codes_t, w1_scales_t, true, float8);
  CheckFp8Weight(w2, w2_codes, w2_scales, false, float8);
  CheckFp8Weight(w2, w2_codes_t, w2_scales_t, true, float8);
  if (max_rows) RequireInRange("max_rows", *max_rows, 0, INT64_MAX);
  const int64_t rows = std::min(expert_ids.numel(), max_rows.value_or(INT64_MAX));
  const int64_t padded = MultiplyDims(GroupRowBlocks(rows, w1.dim(0)), kQuantBlock);
  Require(padded < kGemmLimit, "T * K + 128 * E must be below 2^30, but is about ", padded);
  if (float8) {
    RequireInt32Count("the number of scales",
                      MultiplyDims(padded, ScaleWords(std::max(w1.dim(1), w1.dim(2)))));
  }
  y->Set(x.shape, x.dtype);
  hidden->Set({rows, w1.dim(2)}, float8 ? DType::kBFloat16 : x.dtype);
  pair_rows->Set(expert_ids.shape, DType::kInt32);
  counts->Set({w1.dim(0)}, DType::kInt64);
}

void MoeExpertsBackwardInferMeta(const MetaTensor& x, const MetaTensor& weights,
                                 const MetaTensor& w1, const MetaTensor& w2,
                                 const MetaTensor& y_grad, bool x_trains, bool w1_trains,
                                 bool w2_trains, MetaTensor* x_grad, MetaTensor* weights_grad,
                                 MetaTensor* w1_grad, MetaTensor* w2_grad) {
  RequireShape(y_grad, {x.dim(0), x.dim(1)}, "[T, H]");
  RequireSameDType(y_grad, x);
  x_grad->Set(IfWanted(x, x_trains), x.dtype);
  weights_grad->Set(weights.shape, weights.dtype);
  w1_grad->Set(IfWanted(w1, w1_trains), w1.dtype);
  w2_grad->Set(IfWanted(w2, w2_trains), w2.dtype);
}

void MoeExpertsBackwardIntoInferMeta(const MetaTensor& x, const MetaTensor& weights,
                                     const MetaTensor& w1, const MetaTensor& w2,
                                     const MetaTensor& w1_codes, const MetaTensor& w1_scales,
                                     const MetaTensor& w2_codes, const MetaTensor& w2_scales,
                                     const MetaTensor& hidden, const MetaTensor& pair_rows,
                                     const MetaTensor& counts, const MetaTensor& y_grad,
                                     const MetaTensor& w1_main_grad, const MetaTensor& w2_main_grad,
                                     bool x_trains, bool, bool, MetaTensor* x_grad,
                                     MetaTensor* weights_grad) {
  const bool float8 = w1_codes.present;
  CheckWeights(x, w1, w2, float8);
  CheckRouteTable(pair_rows, x.dim(0));
  CheckPairWeights(weights, pair_rows);
  CheckFp8Weight(w1, w1_codes, w1_scales, false, float8);
  CheckFp8Weight(w2, w2_codes, w2_scales, false, float8);
  CheckMatrices(hidden, 2, "[R, 2I]");
  RequireShape(hidden, {hidden.dim(0), w1.dim(2)}, "[R, 2I]");
  float8 ? RequireDType(hidden, {DType::kBFloat16}) : RequireSameDType(hidden, x);
  RequireShape(counts, {w1.dim(0)}, "[E]");
  RequireDType(counts, {DType::kInt64});
  // An empty one is not wanted.
  for (const auto& [grad, weight] : {std::pair(&w1_main_grad, &w1), {&w2_main_grad, &w2}}) {
    RequireDType(*grad, {DType::kFloat32});
    if (grad->numel() != 0) RequireShape(*grad, weight->shape, weight->name);
  }
  MetaTensor unused;
  MoeExpertsBackwardInferMeta(x, weights, w1, w2, y_grad, x_trains, false, false, x_grad,
                              weights_grad, &unused, &unused);
}

}  // namespace pmo
