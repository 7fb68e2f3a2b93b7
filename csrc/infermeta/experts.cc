// The fused expert layer.
#include "core/fp8_recipe.h"
#include "generated/infermeta.h"
#include "infermeta/group_checks.h"
#include "infermeta/routing_checks.h"
#include "kernels/funcs/activations/table.h"

namespace pmo {
namespace {

const MetaTensor kAbsent;

bool StandsForNone(const MetaTensor& tensor) {
  return !tensor.present || (tensor.rank() == 1 && tensor.dim(0) == 0);
}

Shape IfWanted(const Shape& shape, bool wanted) { return wanted ? shape : Shape{0}; }

// Returns the dtype of what is computed from them.
DType CheckTokens(const MetaTensor& tokens, const MetaTensor& scales, bool takes_fp8) {
  CheckMatrices(tokens, 2, "[T, H]");
  if (tokens.dtype == DType::kUnknown) return DType::kUnknown;
  RequireDType(tokens, {DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kFloat8E4M3});
  const bool fp8 = IsFloat8(tokens.dtype);
  Require(takes_fp8 || !fp8, tokens.name,
          " must be FP8 only with the block recipe and no LoRA, but is ", tokens.dtype);
  Require(scales.present == fp8, scales.name, " must be given if and only if ", tokens.name,
          " is FP8, but that is ", tokens.dtype);
  return fp8 ? DType::kBFloat16 : tokens.dtype;
}

void CheckTokenScales(const MetaTensor& tokens, const MetaTensor& scales) {
  if (!scales.present) return;
  RequireShape(scales, {tokens.dim(0), ScaleWords(tokens.dim(1))}, "[T, ceil(H / 128)]");
  RequireDType(scales, {DType::kFloat32});
}

// What every op of the layer checks about its weights and settings.
class Layer {
 public:
  Layer(const MetaTensor& w1, const MetaTensor& w2, Fp8Recipe recipe,
        const ActivationSpec& activation = {}, bool lora = false)
      : w1_(w1), w2_(w2), fp8_(recipe == Fp8Recipe::kBlock), lora_(lora), activation_(activation) {}

  bool keeps_fp8_operands() const { return fp8_ && !lora_; }

  // Returns the dtype of the op's results.
  DType CheckInput(const MetaTensor& x, const MetaTensor& scales = kAbsent) const {
    const DType dtype = CheckTokens(x, scales, keeps_fp8_operands());
    CheckTokenScales(x, scales);
    const char* layout = activation_.gated ? "[E, H, 2I]" : "[E, H, I]";
    CheckMatrices(w1_, 3, layout);
    CheckMatrices(w2_, 3, "[E, I, H]");
    const int64_t experts = w1_.dim(0), columns = w1_.dim(2);
    RequireShape(w1_, {experts, x.dim(1), columns}, layout);
    Require(w1_.numel() != 0, "w1 must have E, H and I of at least 1, but received shape ",
            w1_.shape);
    Require(columns == kDynamic || columns % activation_.parts() == 0,
            "w1 must have an even last size, 2I, for the gate and up halves, but received shape ",
            w1_.shape);
    RequireShape(
        w2_, {experts, columns == kDynamic ? kDynamic : columns / activation_.parts(), x.dim(1)},
        "[E, I, H]");
    if (fp8_ && lora_) RequireDType(x, {DType::kBFloat16});
    if (fp8_ && !scales.present) RequireDType(x, {DType::kBFloat16, DType::kFloat16});
    for (const MetaTensor* weight : {&w1_, &w2_}) {
      // With FP8 data, the weight itself is passed only for its gradient's shape and dtype.
      fp8_ ? RequireDType(*weight, {DType::kFloat32, DType::kFloat16, DType::kBFloat16})
           : RequireSameDType(*weight, x);
    }
    return dtype;
  }

  // w1's data and scales, then w2's.
  void CheckFp8Weights(std::initializer_list<const MetaTensor*> parts, bool transposed) const {
    for (const MetaTensor* part : parts) {
      Require(part->present == fp8_, part->name,
              " must be given if and only if the other FP8 data and scales are, but is ",
              fp8_ ? "None" : "given");
    }
    auto part = parts.begin();
    for (const MetaTensor* weight : {&w1_, &w2_}) {
      if (!fp8_) return;
      MetaTensor all[4];
      Fp8WeightQuantInferMeta(*weight, "block", all, all + 1, all + 2, all + 3);
      for (const MetaTensor* wanted : {all + 2 * transposed, all + 2 * transposed + 1}) {
        RequireDType(**part, {wanted->dtype});
        RequireShape(**part++, wanted->shape, "that fp8_weight_quant gives for the block recipe");
      }
    }
  }

  // One of shape [0] stands for none.
  void CheckBiases(const MetaTensor& b1, const MetaTensor& b2) const {
    for (const auto& [bias, weight] : {std::pair(&b1, &w1_), {&b2, &w2_}}) {
      fp8_ ? RequireDType(*bias, {DType::kFloat32}) : RequireSameDType(*bias, *weight);
      if (!bias->has_shape || StandsForNone(*bias)) continue;
      Require(!activation_.weighs_input, bias->name,
              " must be None with weigh_input, but has shape ", bias->shape);
      RequireShape(*bias, {weight->dim(0), weight->dim(2)},
                   bias == &b2         ? "[E, H]"
                   : activation_.gated ? "[E, 2I]"
                                       : "[E, I]");
    }
  }

  // a and b of w1, then of w2. Returns the first rank.
  int64_t CheckLora(const MetaTensor& x, std::initializer_list<const MetaTensor*> parts) const {
    for (const MetaTensor* part : parts) {
      Require(part->present == lora_, part->name,
              " must be given if and only if the other adapters are, but is ",
              lora_ ? "None" : "given");
    }
    if (!lora_) return 0;
    auto part = parts.begin();
    for (const MetaTensor* weight : {&w1_, &w2_}) {
      const MetaTensor &a = **part++, &b = **part++;
      CheckMatrices(a, 3, "[E, in, r]");
      const int64_t rank = a.dim(2);
      Require(rank != 0, a.name, " must have a rank r of at least 1, but received shape ", a.shape);
      RequireShape(a, {weight->dim(0), weight->dim(1), rank}, "[E, in, r]");
      RequireShape(b, {weight->dim(0), rank, weight->dim(2)}, "[E, r, out]");
      RequireSameDType(a, x);
      RequireSameDType(b, x);
    }
    return (*parts.begin())->dim(2);
  }

  void SetOutputs(const MetaTensor& x, DType dtype, const MetaTensor& expert_ids,
                  std::optional<int64_t> max_rows, MetaTensor* y, MetaTensor* hidden,
                  MetaTensor* pair_rows, MetaTensor* counts) const {
    if (max_rows) RequireInRange("max_rows", *max_rows, 0, INT64_MAX);
    const int64_t rows = std::min(expert_ids.numel(), max_rows.value_or(INT64_MAX));
    const int64_t padded = PaddedRows(rows);
    Require(padded < kGemmLimit, "T * K + ", kQuantBlock, " * E must be below 2^30, but is about ",
            padded);
    if (fp8_) {
      RequireInt32Count("the number of scales",
                        MultiplyDims(padded, ScaleWords(std::max(w1_.dim(1), w1_.dim(2)))));
    }
    y->Set(x.shape, dtype);
    hidden->Set({rows, w1_.dim(2)}, HiddenDType(dtype));
    pair_rows->Set(expert_ids.shape, DType::kInt32);
    counts->Set({w1_.dim(0)}, DType::kInt64);
  }

  DType HiddenDType(DType dtype) const { return fp8_ ? DType::kBFloat16 : dtype; }
  int64_t PaddedRows(int64_t rows) const {
    return MultiplyDims(GroupRowBlocks(rows, w1_.dim(0)), kQuantBlock);
  }

 private:
  const MetaTensor &w1_, &w2_;
  const bool fp8_, lora_;
  const ActivationSpec activation_;
};

void CheckPairs(const MetaTensor& pairs, const MetaTensor& weights, int64_t tokens) {
  CheckRouteTable(pairs, tokens);
  RequireShape(weights, {pairs.dim(0), pairs.dim(1)}, "[T, K]");
  RequireDType(weights, {DType::kFloat32});
}

void CheckCounts(const MetaTensor& counts, int64_t experts) {
  RequireShape(counts, {experts}, "[E]");
  RequireDType(counts, {DType::kInt64});
}

}  // namespace

void MoeExpertsInferMeta(const MetaTensor& x, const MetaTensor& expert_ids,
                         const MetaTensor& weights, const MetaTensor& w1, const MetaTensor& w2,
                         const MetaTensor& w1_data, const MetaTensor& w1_scales,
                         const MetaTensor& w1_data_t, const MetaTensor& w1_scales_t,
                         const MetaTensor& w2_data, const MetaTensor& w2_scales,
                         const MetaTensor& w2_data_t, const MetaTensor& w2_scales_t,
                         std::optional<int64_t> max_rows, MetaTensor* y, MetaTensor* hidden,
                         MetaTensor* pair_rows, MetaTensor* counts) {
  const Layer layer(w1, w2, w1_data.present ? Fp8Recipe::kBlock : Fp8Recipe::kNone);
  const DType dtype = layer.CheckInput(x);
  CheckPairs(expert_ids, weights, x.dim(0));
  layer.CheckFp8Weights({&w1_data, &w1_scales, &w2_data, &w2_scales}, false);
  layer.CheckFp8Weights({&w1_data_t, &w1_scales_t, &w2_data_t, &w2_scales_t}, true);
  layer.SetOutputs(x, dtype, expert_ids, max_rows, y, hidden, pair_rows, counts);
}

void MoeExpertsBackwardInferMeta(const MetaTensor& x, const MetaTensor& weights,
                                 const MetaTensor& w1, const MetaTensor& w2,
                                 const MetaTensor& y_grad, bool x_trains, bool w1_trains,
                                 bool w2_trains, MetaTensor* x_grad, MetaTensor* weights_grad,
                                 MetaTensor* w1_grad, MetaTensor* w2_grad) {
  RequireShape(y_grad, {x.dim(0), x.dim(1)}, "[T, H]");
  IsFloat8(x.dtype) ? RequireDType(y_grad, {DType::kBFloat16}) : RequireSameDType(y_grad, x);
  x_grad->Set(IfWanted(x.shape, x_trains), y_grad.dtype);
  weights_grad->Set(weights.shape, weights.dtype);
  w1_grad->Set(IfWanted(w1.shape, w1_trains), w1.dtype);
  w2_grad->Set(IfWanted(w2.shape, w2_trains), w2.dtype);
}

void MoeExpertsExtInferMeta(
    const MetaTensor& x, const MetaTensor& x_scales, const MetaTensor& expert_ids,
    const MetaTensor& weights, const MetaTensor& w1, const MetaTensor& w2, const MetaTensor& b1,
    const MetaTensor& b2, const MetaTensor& w1_data, const MetaTensor& w1_scales,
    const MetaTensor& w1_data_t, const MetaTensor& w1_scales_t, const MetaTensor& w2_data,
    const MetaTensor& w2_scales, const MetaTensor& w2_data_t, const MetaTensor& w2_scales_t,
    const MetaTensor& w1_lora_a, const MetaTensor& w1_lora_b, const MetaTensor& w2_lora_a,
    const MetaTensor& w2_lora_b, const std::string& recipe, const std::string& activation,
    float limit, float alpha, bool weigh_input, bool, bool, bool, bool,
    std::optional<int64_t> max_rows, MetaTensor* y, MetaTensor* hidden, MetaTensor* pair_rows,
    MetaTensor* counts, MetaTensor* lora_rows) {
  const Layer layer(w1, w2, ParseExpertsRecipe(recipe),
                    ParseActivation(activation, limit, alpha, weigh_input), w1_lora_a.present);
  const DType dtype = layer.CheckInput(x, x_scales);
  CheckPairs(expert_ids, weights, x.dim(0));
  layer.CheckFp8Weights({&w1_data, &w1_scales, &w2_data, &w2_scales}, false);
  layer.CheckFp8Weights({&w1_data_t, &w1_scales_t, &w2_data_t, &w2_scales_t}, true);
  layer.CheckBiases(b1, b2);
  const int64_t rank = layer.CheckLora(x, {&w1_lora_a, &w1_lora_b, &w2_lora_a, &w2_lora_b});
  layer.SetOutputs(x, dtype, expert_ids, max_rows, y, hidden, pair_rows, counts);
  lora_rows->Set({hidden->dim(0), rank}, hidden->dtype);
}

void MoeExpertsExtBackwardInferMeta(const MetaTensor& x, const MetaTensor& weights,
                                    const MetaTensor& w1, const MetaTensor& w2,
                                    const MetaTensor& b1, const MetaTensor& b2,
                                    const MetaTensor& y_grad, bool x_trains, bool w1_trains,
                                    bool w2_trains, bool biases_train, MetaTensor* x_grad,
                                    MetaTensor* weights_grad, MetaTensor* w1_grad,
                                    MetaTensor* w2_grad, MetaTensor* b1_grad, MetaTensor* b2_grad) {
  MoeExpertsBackwardInferMeta(x, weights, w1, w2, y_grad, x_trains, w1_trains, w2_trains, x_grad,
                              weights_grad, w1_grad, w2_grad);
  b1_grad->Set(IfWanted(b1.shape, biases_train), b1.dtype);
  b2_grad->Set(IfWanted(b2.shape, biases_train), b2.dtype);
}

void MoeExpertsDgradInferMeta(
    const MetaTensor& x, const MetaTensor& weights, const MetaTensor& w1, const MetaTensor& w2,
    const MetaTensor& b1, const MetaTensor& b2, const MetaTensor& w1_data,
    const MetaTensor& w1_scales, const MetaTensor& w2_data, const MetaTensor& w2_scales,
    const MetaTensor& w1_lora_a, const MetaTensor& w1_lora_b, const MetaTensor& w2_lora_a,
    const MetaTensor& w2_lora_b, const MetaTensor& hidden, const MetaTensor& pair_rows,
    const MetaTensor& counts, const MetaTensor& lora_rows, const MetaTensor& y_grad,
    const MetaTensor& y_grad_scales, const std::string& recipe, const std::string& activation,
    float limit, float alpha, bool weigh_input, bool x_trains, bool w1_trains, bool w2_trains,
    bool biases_train, bool lora_trains, MetaTensor* x_grad, MetaTensor* weights_grad,
    MetaTensor* b1_grad, MetaTensor* b2_grad, MetaTensor* w1_lora_a_grad,
    MetaTensor* w1_lora_b_grad, MetaTensor* w2_lora_a_grad, MetaTensor* w2_lora_b_grad,
    MetaTensor* hidden_grad, MetaTensor* hidden_grad_scales, MetaTensor* activated,
    MetaTensor* activated_scales) {
  const bool lora = w1_lora_a.present;
  const Layer layer(w1, w2, ParseExpertsRecipe(recipe),
                    ParseActivation(activation, limit, alpha, weigh_input), lora);
  const DType dtype = layer.CheckInput(y_grad, y_grad_scales);
  CheckPairs(pair_rows, weights, y_grad.dim(0));
  layer.CheckFp8Weights({&w1_data, &w1_scales, &w2_data, &w2_scales}, false);
  layer.CheckBiases(b1, b2);
  const int64_t rank = layer.CheckLora(y_grad, {&w1_lora_a, &w1_lora_b, &w2_lora_a, &w2_lora_b});
  const int64_t rows = hidden.dim(0);
  RequireShape(hidden, {rows, w1.dim(2)}, "[R, w1's columns]");
  RequireDType(hidden, {layer.HiddenDType(dtype)});
  CheckCounts(counts, w1.dim(0));
  if (lora) {
    Require(x.present && lora_rows.present, "x and lora_rows must be given with LoRA");
    RequireShape(x, y_grad.shape, "[T, H]");
    RequireShape(lora_rows, {rows, rank}, "[R, r]");
    for (const MetaTensor* input : {&x, &lora_rows}) RequireSameDType(*input, y_grad);
  }
  x_grad->Set(IfWanted(y_grad.shape, x_trains), dtype);
  weights_grad->Set(weights.shape, weights.dtype);
  const auto set = [](MetaTensor* grad, const MetaTensor& of, bool wanted) {
    grad->Set(IfWanted(of.shape, wanted), DType::kFloat32);
  };
  set(b1_grad, b1, biases_train);
  set(b2_grad, b2, biases_train);
  set(w1_lora_a_grad, w1_lora_a, lora && lora_trains);
  set(w1_lora_b_grad, w1_lora_b, lora && lora_trains);
  set(w2_lora_a_grad, w2_lora_a, lora && lora_trains);
  set(w2_lora_b_grad, w2_lora_b, lora && lora_trains);
  const bool fp8 = layer.keeps_fp8_operands();
  const int64_t padded = layer.PaddedRows(rows);
  const auto keep = [&](MetaTensor* data, MetaTensor* scales, int64_t width, bool wanted) {
    data->Set(IfWanted(fp8 ? Shape{width, padded} : Shape{rows, width}, wanted),
              fp8 ? DType::kFloat8E4M3 : hidden.dtype);
    scales->Set(IfWanted({ScaleWords(padded), width}, wanted && fp8), DType::kFloat32);
  };
  keep(hidden_grad, hidden_grad_scales, w1.dim(2), w1_trains);
  keep(activated, activated_scales, w2.dim(1), w2_trains);
}

void MoeExpertsWgradInferMeta(const MetaTensor& tokens, const MetaTensor& token_scales,
                              const MetaTensor& kept, const MetaTensor& kept_scales,
                              const MetaTensor& pair_rows, const MetaTensor& counts,
                              const MetaTensor& out, const std::string& recipe, int64_t num_rows,
                              bool tokens_first, bool) {
  const bool fp8 = ParseExpertsRecipe(recipe) == Fp8Recipe::kBlock;
  CheckTokens(tokens, token_scales, fp8);
  CheckTokenScales(tokens, token_scales);
  CheckRouteTable(pair_rows, tokens.dim(0));
  RequireInRange("num_rows", num_rows, 0, kGemmLimit - 1);
  CheckMatrices(out, 3, "[E, K, N]");
  const int64_t experts = out.dim(0), width = out.dim(tokens_first ? 2 : 1), hidden = tokens.dim(1);
  RequireShape(out, tokens_first ? Shape{experts, hidden, width} : Shape{experts, width, hidden},
               "[E, K, N]");
  RequireDType(out, {DType::kFloat32, DType::kFloat16, DType::kBFloat16});
  CheckCounts(counts, experts);
  if (!fp8) {
    RequireShape(kept, {num_rows, width}, "[R, width]");
    RequireSameDType(kept, tokens);
    if (out.dtype != DType::kFloat32) RequireSameDType(out, tokens);
    return;
  }
  const int64_t blocks = GroupRowBlocks(num_rows, experts);
  if (!token_scales.present) RequireDType(tokens, {DType::kBFloat16, DType::kFloat16});
  RequireShape(kept, {width, MultiplyDims(blocks, kQuantBlock)}, "[width, padded R]");
  RequireDType(kept, {DType::kFloat8E4M3});
  RequireShape(kept_scales, {blocks, width}, "[row blocks, width]");
  RequireDType(kept_scales, {DType::kFloat32});
}

}  // namespace pmo
