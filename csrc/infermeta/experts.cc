// The fused expert layer.
#include "infermeta/experts.h"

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

// Whether a tensor for which shape [0] may stand is known to be given.
bool IsGiven(const MetaTensor& tensor) { return tensor.has_shape && !StandsForNone(tensor); }

// [..., N] as [T, N].
MetaTensor AsRows(MetaTensor tensor) {
  if (!tensor.has_shape || tensor.rank() == 2) return tensor;
  const int64_t width = tensor.dim(-1);
  tensor.shape = {tensor.shape.Product(tensor.rank() - 1), width};
  return tensor;
}

Shape IfWanted(const Shape& shape, bool wanted) { return wanted ? shape : Shape{0}; }

// Of what is computed from them.
DType ResultDType(const MetaTensor& tokens) {
  return IsFloat8(tokens.dtype) ? DType::kBFloat16 : tokens.dtype;
}

void RequireFloat(const MetaTensor& tensor) {
  RequireDType(tensor, {DType::kFloat32, DType::kFloat16, DType::kBFloat16});
}

void CheckTokens(const MetaTensor& tokens, const MetaTensor& scales, bool takes_fp8) {
  CheckMatrices(tokens, 2, "[T, H]");
  if (tokens.dtype == DType::kUnknown) return;
  RequireDType(tokens, {DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kFloat8E4M3});
  const bool fp8 = IsFloat8(tokens.dtype);
  Require(takes_fp8 || !fp8, tokens.name,
          " must be FP8 only with the block recipe, routed experts and no LoRA, but is ",
          tokens.dtype);
  Require(scales.present == fp8, scales.name, " must be given if and only if ", tokens.name,
          " is FP8, but that is ", tokens.dtype);
}

void CheckTokenScales(const MetaTensor& tokens, const MetaTensor& scales) {
  if (!scales.present) return;
  RequireShape(scales, {tokens.dim(0), ScaleWords(tokens.dim(1))}, "[T, ceil(H / 128)]");
  RequireDType(scales, {DType::kFloat32});
}

// One projection, as an op of one pass takes it.
struct Projection {
  const MetaTensor &matrices, &scales, &bias, &lora_a, &lora_b;

  // Frozen weights hold theirs as uint8.
  MetaTensor Fp8Data() const {
    MetaTensor data = matrices;
    if (data.dtype == DType::kUInt8) data.dtype = DType::kFloat8E4M3;
    return data;
  }

  // Its weight's shape, and a dtype that this may have.
  MetaTensor Weight(Fp8Recipe recipe, bool forward) const {
    const bool fp8 = recipe != Fp8Recipe::kNone;
    Require(matrices.present, matrices.name, " must be given with the other weight, but is None");
    Require(scales.present == fp8, scales.name,
            " must be given if and only if the recipe is 'block', but is ", fp8 ? "None" : "given");
    MetaTensor weight = matrices;
    if (!fp8) return weight;
    RequireRank(matrices, 3, "[E, N, K]");
    if (forward && weight.has_shape) std::swap(weight.shape[1], weight.shape[2]);
    weight.dtype = DType::kBFloat16;
    return weight;
  }
};

void RequireNone(std::initializer_list<const MetaTensor*> tensors, const char* when) {
  for (const MetaTensor* tensor : tensors)
    Require(!IsGiven(*tensor), tensor->name, " must be None ", when, ", but is given");
}

void CheckPairs(const MetaTensor& pairs, const MetaTensor& weights, int64_t tokens) {
  CheckRouteTable(pairs, tokens);
  if (!weights.present) return;
  RequireShape(weights, {pairs.dim(0), pairs.dim(1)}, "[T, K]");
  RequireDType(weights, {DType::kFloat32});
}

// What every op of the layer checks about its weights and settings.
class Layer {
 public:
  // Only routed experts can weigh their input, or take FP8 tokens.
  Layer(MetaTensor w1, MetaTensor w2, Fp8Recipe recipe, const ActivationSpec& activation = {},
        bool lora = false, bool routed = true)
      : w1_(std::move(w1)),
        w2_(std::move(w2)),
        fp8_(recipe == Fp8Recipe::kBlock),
        lora_(lora),
        routed_(routed),
        activation_(activation) {}

  // For an op of one pass. `tokens` are x, or y's gradient. Checks them, and every parameter.
  static Layer OfPass(const Projection& up, const Projection& down, Fp8Recipe recipe,
                      const ActivationSpec& activation, bool forward, bool routed,
                      const MetaTensor& tokens, const MetaTensor& scales) {
    const Layer layer(up.Weight(recipe, forward), down.Weight(recipe, forward), recipe, activation,
                      up.lora_a.present, routed);
    layer.CheckInput(tokens, scales);
    if (layer.fp8_) {
      const MetaTensor up_data = up.Fp8Data(), down_data = down.Fp8Data();
      layer.CheckFp8Weights({&up_data, &up.scales, &down_data, &down.scales}, forward);
    }
    layer.CheckBiases(up.bias, down.bias);
    layer.CheckLora({&up.lora_a, &up.lora_b, &down.lora_a, &down.lora_b});
    return layer;
  }

  bool keeps_fp8_operands() const { return fp8_ && !lora_; }
  int64_t experts() const { return w1_.dim(0); }
  int64_t columns() const { return w1_.dim(2); }
  int64_t width() const { return w2_.dim(1); }

  void CheckInput(const MetaTensor& x, const MetaTensor& scales = kAbsent) const {
    CheckTokens(x, scales, keeps_fp8_operands() && routed_);
    CheckTokenScales(x, scales);
    const char* layout = activation_.gated ? "[E, H, 2I]" : "[E, H, I]";
    CheckMatrices(w1_, 3, layout);
    CheckMatrices(w2_, 3, "[E, I, H]");
    RequireShape(w1_, {experts(), x.dim(1), columns()}, layout);
    Require(w1_.numel() != 0, w1_.name, " must have E, H and I of at least 1, but received shape ",
            w1_.shape);
    Require(columns() == kDynamic || columns() % activation_.parts() == 0, w1_.name,
            " must have an even last size, 2I, for the gate and up halves, but received shape ",
            w1_.shape);
    RequireShape(
        w2_,
        {experts(), columns() == kDynamic ? kDynamic : columns() / activation_.parts(), x.dim(1)},
        "[E, I, H]");
    if (fp8_ && lora_) RequireDType(x, {DType::kBFloat16});
    if (fp8_ && !scales.present) RequireDType(x, {DType::kBFloat16, DType::kFloat16});
    for (const MetaTensor* weight : {&w1_, &w2_}) {
      // With FP8 data, the weight itself is passed only for its gradient's shape and dtype.
      fp8_ ? RequireFloat(*weight) : RequireSameDType(*weight, x);
    }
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

  void CheckBiases(const MetaTensor& b1, const MetaTensor& b2) const {
    for (const auto& [bias, weight] : {std::pair(&b1, &w1_), {&b2, &w2_}}) {
      if (!IsGiven(*bias)) continue;
      fp8_ || bias->dtype == DType::kFloat32 ? RequireFloat(*bias)
                                             : RequireSameDType(*bias, *weight);
      Require(!activation_.weighs_input, bias->name,
              " must be None with weigh_input, but has shape ", bias->shape);
      RequireShape(*bias, {weight->dim(0), weight->dim(2)},
                   bias == &b2         ? "[E, H]"
                   : activation_.gated ? "[E, 2I]"
                                       : "[E, I]");
    }
  }

  // a and b of w1, then of w2.
  void CheckLora(std::initializer_list<const MetaTensor*> parts) const {
    for (const MetaTensor* part : parts) {
      Require(part->present == lora_, part->name,
              " must be given if and only if the other adapters are, but is ",
              lora_ ? "None" : "given");
    }
    if (!lora_) return;
    auto part = parts.begin();
    for (const MetaTensor* weight : {&w1_, &w2_}) {
      const MetaTensor &a = **part++, &b = **part++;
      CheckMatrices(a, 3, "[E, in, r]");
      const int64_t rank = a.dim(2);
      Require(rank != 0, a.name, " must have a rank r of at least 1, but received shape ", a.shape);
      RequireShape(a, {weight->dim(0), weight->dim(1), rank}, "[E, in, r]");
      RequireShape(b, {weight->dim(0), rank, weight->dim(2)}, "[E, r, out]");
      RequireFloat(a);
      RequireFloat(b);
    }
  }

  // With no `pairs`, the rows are dense. Returns the number of rows.
  int64_t CheckRouting(const MetaTensor& pairs, const MetaTensor& weights, const MetaTensor& b2,
                       int64_t tokens, std::optional<int64_t> max_rows = {}) const {
    if (max_rows) RequireInRange("max_rows", *max_rows, 0, INT64_MAX);
    if (pairs.present) {
      CheckPairs(pairs, weights, tokens);
    } else {
      Require(experts() == 1 || experts() == kDynamic, pairs.name,
              " must be given unless there is only one expert, but there are ", experts());
      Require(!weights.present || !IsGiven(b2), pairs.name, " must be given with both ",
              weights.name, " and ", b2.name, ", but is None");
      RequireShape(weights, {tokens, 1}, "[T, 1]");
      RequireDType(weights, {DType::kFloat32});
    }
    const int64_t rows =
        pairs.present ? std::min(pairs.numel(), max_rows.value_or(INT64_MAX)) : tokens;
    const int64_t padded = PaddedRows(rows);
    Require(padded < kGemmLimit, "T * K + ", kQuantBlock, " * E must be below 2^30, but is about ",
            padded);
    if (fp8_) {
      RequireInt32Count("the number of scales",
                        MultiplyDims(padded, ScaleWords(std::max(w1_.dim(1), columns()))));
    }
    return rows;
  }

  int64_t CheckSharedRouting(const MetaTensor& ids, const MetaTensor& weights, const MetaTensor& b2,
                             int64_t tokens) const {
    RequireShape(w1_, {1, w1_.dim(1), columns()}, "[1, H, columns]");
    RequireShape(ids, {tokens, 1}, "[T, 1]");
    return CheckRouting(ids, AsRows(weights), b2, tokens);
  }

  void SetOutputs(const MetaTensor& x, const MetaTensor& pairs, int64_t rows, MetaTensor* y,
                  MetaTensor* hidden, MetaTensor* pair_rows, MetaTensor* counts) const {
    y->Set(x.shape, ResultDType(x));
    hidden->Set({rows, columns()}, HiddenDType(y->dtype));
    pair_rows->Set(IfWanted(pairs.shape, pairs.present), DType::kInt32);
    counts->Set(IfWanted({experts()}, pairs.present), DType::kInt64);
  }

  DType HiddenDType(DType dtype) const { return fp8_ ? DType::kBFloat16 : dtype; }
  int64_t PaddedRows(int64_t rows) const {
    return MultiplyDims(GroupRowBlocks(rows, w1_.dim(0)), kQuantBlock);
  }

 private:
  const MetaTensor w1_, w2_;
  const bool fp8_, lora_, routed_;
  const ActivationSpec activation_;
};

ActivationSpec OfShared(ActivationSpec activation) {
  activation.weighs_input = false;
  return activation;
}

void CheckCounts(const MetaTensor& counts, const MetaTensor& pair_rows, int64_t experts) {
  Require(counts.present == pair_rows.present, "counts must be given if and only if pair_rows is");
  RequireShape(counts, {experts}, "[E]");
  RequireDType(counts, {DType::kInt64});
}

void CheckAddend(const MetaTensor& addend, const MetaTensor& pairs, const MetaTensor& tokens) {
  if (!pairs.present) RequireNone({&addend}, "for dense rows, which have no per-token sum");
  RequireShape(addend, {tokens.dim(0), tokens.dim(1)}, "[T, H]");
  if (tokens.dtype != DType::kUnknown) RequireDType(addend, {ResultDType(tokens)});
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
  layer.CheckInput(x);
  const int64_t rows = layer.CheckRouting(expert_ids, weights, kAbsent, x.dim(0), max_rows);
  layer.CheckFp8Weights({&w1_data, &w1_scales, &w2_data, &w2_scales}, false);
  layer.CheckFp8Weights({&w1_data_t, &w1_scales_t, &w2_data_t, &w2_scales_t}, true);
  layer.SetOutputs(x, expert_ids, rows, y, hidden, pair_rows, counts);
}

void MoeExpertsBackwardInferMeta(const MetaTensor& x, const MetaTensor& weights,
                                 const MetaTensor& w1, const MetaTensor& w2,
                                 const MetaTensor& y_grad, bool x_trains, bool w1_trains,
                                 bool w2_trains, MetaTensor* x_grad, MetaTensor* weights_grad,
                                 MetaTensor* w1_grad, MetaTensor* w2_grad) {
  if (x.has_shape) RequireShape(y_grad, x.shape, "[T, H]");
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
    const MetaTensor& shared_ids, const MetaTensor& shared_weights, const MetaTensor& shared_w1,
    const MetaTensor& shared_w2, const MetaTensor& shared_b1, const MetaTensor& shared_b2,
    const MetaTensor& shared_w1_data, const MetaTensor& shared_w1_scales,
    const MetaTensor& shared_w1_data_t, const MetaTensor& shared_w1_scales_t,
    const MetaTensor& shared_w2_data, const MetaTensor& shared_w2_scales,
    const MetaTensor& shared_w2_data_t, const MetaTensor& shared_w2_scales_t,
    const std::string& recipe, const std::string& activation, float limit, float alpha,
    bool weigh_input, bool, bool, bool, bool, bool, bool, std::optional<int64_t> max_rows,
    MetaTensor* y, MetaTensor* hidden, MetaTensor* pair_rows, MetaTensor* counts,
    MetaTensor* shared_hidden) {
  const ActivationSpec spec = ParseActivation(activation, limit, alpha, weigh_input);
  const MetaTensor tokens = AsRows(x), pairs = AsRows(expert_ids);
  const Layer layer(w1, w2, ParseExpertsRecipe(recipe), spec);
  layer.CheckInput(tokens, x_scales);
  const int64_t rows = layer.CheckRouting(pairs, AsRows(weights), b2, tokens.dim(0), max_rows);
  layer.CheckFp8Weights({&w1_data, &w1_scales, &w2_data, &w2_scales}, false);
  layer.CheckFp8Weights({&w1_data_t, &w1_scales_t, &w2_data_t, &w2_scales_t}, true);
  layer.CheckBiases(b1, b2);
  layer.SetOutputs(x, pairs, rows, y, hidden, pair_rows, counts);
  // Never empty, since Paddle's recompute cannot rebuild an empty tensor.
  shared_hidden->Set({1}, hidden->dtype);
  if (!IsGiven(shared_w1)) {
    return RequireNone({&shared_ids, &shared_weights, &shared_w2, &shared_b1, &shared_b2,
                        &shared_w1_data, &shared_w1_scales, &shared_w1_data_t, &shared_w1_scales_t,
                        &shared_w2_data, &shared_w2_scales, &shared_w2_data_t, &shared_w2_scales_t},
                       "without shared_w1");
  }
  Require(shared_w2.present, "shared_w2 must be given with shared_w1, but is None");
  const Layer shared(shared_w1, shared_w2, ParseExpertsRecipe(recipe), OfShared(spec),
                     /*lora=*/false, /*routed=*/false);
  shared.CheckInput(tokens, x_scales);
  shared.CheckSharedRouting(shared_ids, IsGiven(shared_weights) ? shared_weights : kAbsent,
                            shared_b2, tokens.dim(0));
  shared.CheckFp8Weights({&shared_w1_data, &shared_w1_scales, &shared_w2_data, &shared_w2_scales},
                         false);
  shared.CheckFp8Weights(
      {&shared_w1_data_t, &shared_w1_scales_t, &shared_w2_data_t, &shared_w2_scales_t}, true);
  shared.CheckBiases(shared_b1, shared_b2);
  shared_hidden->shape = {tokens.dim(0), shared.columns()};
}

void MoeExpertsExtBackwardInferMeta(
    const MetaTensor& x, const MetaTensor& weights, const MetaTensor& w1, const MetaTensor& w2,
    const MetaTensor& b1, const MetaTensor& b2, const MetaTensor& shared_weights,
    const MetaTensor& shared_w1, const MetaTensor& shared_w2, const MetaTensor& shared_b1,
    const MetaTensor& shared_b2, const MetaTensor& y_grad, bool x_trains, bool w1_trains,
    bool w2_trains, bool shared_w1_trains, bool shared_w2_trains, bool biases_train,
    MetaTensor* x_grad, MetaTensor* weights_grad, MetaTensor* w1_grad, MetaTensor* w2_grad,
    MetaTensor* b1_grad, MetaTensor* b2_grad, MetaTensor* shared_weights_grad,
    MetaTensor* shared_w1_grad, MetaTensor* shared_w2_grad, MetaTensor* shared_b1_grad,
    MetaTensor* shared_b2_grad) {
  MoeExpertsBackwardInferMeta(x, weights, w1, w2, y_grad, x_trains, w1_trains, w2_trains, x_grad,
                              weights_grad, w1_grad, w2_grad);
  const auto set = [](MetaTensor* grad, const MetaTensor& of, bool wanted) {
    grad->Set(IfWanted(of.shape, wanted && of.present), of.present ? of.dtype : DType::kFloat32);
  };
  set(b1_grad, b1, biases_train);
  set(b2_grad, b2, biases_train);
  set(shared_weights_grad, shared_weights, true);
  set(shared_w1_grad, shared_w1, shared_w1_trains);
  set(shared_w2_grad, shared_w2, shared_w2_trains);
  set(shared_b1_grad, shared_b1, biases_train);
  set(shared_b2_grad, shared_b2, biases_train);
}

void MoeExpertsInferInferMeta(
    const MetaTensor& x, const MetaTensor& x_scales, const MetaTensor& expert_ids,
    const MetaTensor& weights, const MetaTensor& w1, const MetaTensor& w1_scales,
    const MetaTensor& b1, const MetaTensor& w1_lora_a, const MetaTensor& w1_lora_b,
    const MetaTensor& w2, const MetaTensor& w2_scales, const MetaTensor& b2,
    const MetaTensor& w2_lora_a, const MetaTensor& w2_lora_b, const MetaTensor& shared_ids,
    const MetaTensor& shared_weights, const MetaTensor& shared_w1,
    const MetaTensor& shared_w1_scales, const MetaTensor& shared_b1,
    const MetaTensor& shared_w1_lora_a, const MetaTensor& shared_w1_lora_b,
    const MetaTensor& shared_w2, const MetaTensor& shared_w2_scales, const MetaTensor& shared_b2,
    const MetaTensor& shared_w2_lora_a, const MetaTensor& shared_w2_lora_b,
    const std::string& recipe, const std::string& activation, float limit, float alpha,
    bool weigh_input, float, std::optional<int64_t> max_rows, DType dtype, MetaTensor* y) {
  const ActivationSpec spec = ParseActivation(activation, limit, alpha, weigh_input);
  MetaTensor tokens = AsRows(x);
  y->Set(x.shape, dtype == DType::kUnknown ? ResultDType(x) : dtype);
  RequireFloat({"dtype", true, false, {}, dtype});
  if (IsFloat8(x.dtype)) {
    Require(y->dtype == DType::kBFloat16, "dtype must be None or bfloat16 for an FP8 x, but is ",
            dtype);
  } else if (x.dtype != DType::kUnknown && dtype != DType::kUnknown) {
    tokens.dtype = GemmInputDType(y->dtype, ParseExpertsRecipe(recipe), w1_lora_a.present);
  }
  Layer::OfPass({w1, w1_scales, b1, w1_lora_a, w1_lora_b},
                {w2, w2_scales, b2, w2_lora_a, w2_lora_b}, ParseExpertsRecipe(recipe), spec,
                /*forward=*/true, expert_ids.present, tokens, x_scales)
      .CheckRouting(AsRows(expert_ids), AsRows(weights), b2, tokens.dim(0), max_rows);
  if (!shared_w1.present) {
    return RequireNone({&shared_ids, &shared_weights, &shared_w1_scales, &shared_b1,
                        &shared_w1_lora_a, &shared_w1_lora_b, &shared_w2, &shared_w2_scales,
                        &shared_b2, &shared_w2_lora_a, &shared_w2_lora_b},
                       "without shared_w1");
  }
  Require(expert_ids.present, "expert_ids must be given with shared experts, but is None");
  Layer::OfPass({shared_w1, shared_w1_scales, shared_b1, shared_w1_lora_a, shared_w1_lora_b},
                {shared_w2, shared_w2_scales, shared_b2, shared_w2_lora_a, shared_w2_lora_b},
                ParseExpertsRecipe(recipe), OfShared(spec), /*forward=*/true, /*routed=*/false,
                tokens, x_scales)
      .CheckSharedRouting(shared_ids, shared_weights, /*b2=*/kAbsent, tokens.dim(0));
}

void MoeExpertsFpropInferMeta(
    const MetaTensor& x, const MetaTensor& x_scales, const MetaTensor& expert_ids,
    const MetaTensor& weights, const MetaTensor& addend, const MetaTensor& w1,
    const MetaTensor& w1_scales, const MetaTensor& b1, const MetaTensor& w1_lora_a,
    const MetaTensor& w1_lora_b, const MetaTensor& w2, const MetaTensor& w2_scales,
    const MetaTensor& b2, const MetaTensor& w2_lora_a, const MetaTensor& w2_lora_b,
    const std::string& recipe, const std::string& activation, float limit, float alpha,
    bool weigh_input, float, std::optional<int64_t> max_rows, MetaTensor* y, MetaTensor* hidden,
    MetaTensor* pair_rows, MetaTensor* counts, MetaTensor* lora_rows) {
  const ActivationSpec spec = ParseActivation(activation, limit, alpha, weigh_input);
  const Layer layer = Layer::OfPass(
      {w1, w1_scales, b1, w1_lora_a, w1_lora_b}, {w2, w2_scales, b2, w2_lora_a, w2_lora_b},
      ParseExpertsRecipe(recipe), spec, /*forward=*/true, expert_ids.present, x, x_scales);
  const int64_t rows = layer.CheckRouting(expert_ids, weights, b2, x.dim(0), max_rows);
  CheckAddend(addend, expert_ids, x);
  layer.SetOutputs(x, expert_ids, rows, y, hidden, pair_rows, counts);
  lora_rows->Set({rows, w1_lora_a.present ? w1_lora_a.dim(2) : 0}, hidden->dtype);
}

void MoeExpertsDgradInferMeta(
    const MetaTensor& x, const MetaTensor& weights, const MetaTensor& w1,
    const MetaTensor& w1_scales, const MetaTensor& b1, const MetaTensor& w1_lora_a,
    const MetaTensor& w1_lora_b, const MetaTensor& w2, const MetaTensor& w2_scales,
    const MetaTensor& b2, const MetaTensor& w2_lora_a, const MetaTensor& w2_lora_b,
    const MetaTensor& hidden, const MetaTensor& pair_rows, const MetaTensor& counts,
    const MetaTensor& lora_rows, const MetaTensor& y_grad, const MetaTensor& y_grad_scales,
    const MetaTensor& addend, const std::string& recipe, const std::string& activation, float limit,
    float alpha, bool weigh_input, float, bool x_trains, bool w1_trains, bool w2_trains,
    bool biases_train, bool lora_trains, MetaTensor* x_grad, MetaTensor* weights_grad,
    MetaTensor* b1_grad, MetaTensor* b2_grad, MetaTensor* w1_lora_a_grad,
    MetaTensor* w1_lora_b_grad, MetaTensor* w2_lora_a_grad, MetaTensor* w2_lora_b_grad,
    MetaTensor* hidden_grad, MetaTensor* hidden_grad_scales, MetaTensor* activated,
    MetaTensor* activated_scales) {
  const ActivationSpec spec = ParseActivation(activation, limit, alpha, weigh_input);
  const Layer layer =
      Layer::OfPass({w1, w1_scales, b1, w1_lora_a, w1_lora_b},
                    {w2, w2_scales, b2, w2_lora_a, w2_lora_b}, ParseExpertsRecipe(recipe), spec,
                    /*forward=*/false, pair_rows.present, y_grad, y_grad_scales);
  const int64_t tokens = y_grad.dim(0), rows = pair_rows.present ? hidden.dim(0) : tokens;
  const bool lora = w1_lora_a.present;
  layer.CheckRouting(pair_rows, weights, b2, tokens);
  RequireShape(hidden, {rows, layer.columns()}, "[R, w1's columns]");
  RequireDType(hidden, {layer.HiddenDType(ResultDType(y_grad))});
  CheckCounts(counts, pair_rows, layer.experts());
  CheckAddend(addend, pair_rows, y_grad);
  if (lora) {
    Require(x.present && lora_rows.present, "x and lora_rows must be given with LoRA");
    RequireShape(x, y_grad.shape, "[T, H]");
    RequireShape(lora_rows, {rows, w1_lora_a.dim(2)}, "[R, r]");
    for (const MetaTensor* input : {&x, &lora_rows}) RequireSameDType(*input, y_grad);
  }
  x_grad->Set(IfWanted(y_grad.shape, x_trains), ResultDType(y_grad));
  weights_grad->Set(IfWanted(weights.shape, weights.present), DType::kFloat32);
  const auto set = [](MetaTensor* grad, const MetaTensor& of, bool wanted) {
    grad->Set(IfWanted(of.shape, wanted && of.present), DType::kFloat32);
  };
  set(b1_grad, b1, biases_train);
  set(b2_grad, b2, biases_train);
  set(w1_lora_a_grad, w1_lora_a, lora_trains);
  set(w1_lora_b_grad, w1_lora_b, lora_trains);
  set(w2_lora_a_grad, w2_lora_a, lora_trains);
  set(w2_lora_b_grad, w2_lora_b, lora_trains);
  const bool fp8 = layer.keeps_fp8_operands();
  const int64_t padded = layer.PaddedRows(rows);
  const auto keep = [&](MetaTensor* data, MetaTensor* scales, int64_t width, bool wanted) {
    data->Set(IfWanted(fp8 ? Shape{width, padded} : Shape{rows, width}, wanted),
              fp8 ? DType::kFloat8E4M3 : hidden.dtype);
    scales->Set(IfWanted({ScaleWords(padded), width}, wanted && fp8), DType::kFloat32);
  };
  keep(hidden_grad, hidden_grad_scales, layer.columns(), w1_trains);
  keep(activated, activated_scales, layer.width(), w2_trains);
}

void MoeExpertsWgradInferMeta(const MetaTensor& tokens, const MetaTensor& token_scales,
                              const MetaTensor& kept, const MetaTensor& kept_scales,
                              const MetaTensor& pair_rows, const MetaTensor& counts,
                              const MetaTensor& out, const std::string& recipe, int64_t num_rows,
                              bool tokens_first, bool) {
  const bool fp8 = ParseExpertsRecipe(recipe) == Fp8Recipe::kBlock;
  CheckTokens(tokens, token_scales, fp8 && pair_rows.present);
  CheckTokenScales(tokens, token_scales);
  pair_rows.present ? void(CheckRouteTable(pair_rows, tokens.dim(0)))
                    : RequireSize("num_rows", num_rows, tokens.dim(0), "T");
  RequireInRange("num_rows", num_rows, 0, kGemmLimit - 1);
  CheckMatrices(out, 3, "[E, K, N]");
  const int64_t experts = pair_rows.present ? out.dim(0) : 1, width = out.dim(tokens_first ? 2 : 1),
                hidden = tokens.dim(1);
  RequireShape(out, tokens_first ? Shape{experts, hidden, width} : Shape{experts, width, hidden},
               "[E, K, N]");
  RequireFloat(out);
  CheckCounts(counts, pair_rows, experts);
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
