// The expert layer's ops, each a signature over experts/passes.h. The outputs' dtypes stand for T.
#pragma once

#include "infermeta/experts.h"
#include "kernels/funcs/cast.h"
#include "kernels/ops/experts/arguments.h"
#include "kernels/ops/experts/passes.h"

namespace pmo {

// Saved graphs fix this op's arguments, and they name no recipe.
inline Fp8Recipe RecipeOfWeights(const Tensor& w1_fp8_data) {
  return w1_fp8_data.present ? Fp8Recipe::kBlock : Fp8Recipe::kNone;
}

template <typename T, typename Context>
void MoeExpertsKernel(const Context& ctx, const Tensor& x, const Tensor& expert_ids,
                      const Tensor& weights, const Tensor& w1, const Tensor& w2,
                      const Tensor& w1_data_t, const Tensor& w1_scales_t, const Tensor& w2_data_t,
                      const Tensor& w2_scales_t, Tensor* y, Tensor* hidden, Tensor* pair_rows,
                      Tensor* counts) {
  const ExpertLayer layer{
      {w1, w1_data_t, w1_scales_t}, {w2, w2_data_t, w2_scales_t}, RecipeOfWeights(w1_data_t)};
  ExpertsForward(ctx, {layer, expert_ids, weights}, {x}, {*hidden, *pair_rows, *counts}, {}, *y);
}

template <typename T, typename Context>
void MoeExpertsBackwardKernel(const Context& ctx, const Tensor& x, const Tensor& weights,
                              const Tensor& w1, const Tensor& w2, const Tensor& w1_data,
                              const Tensor& w1_scales, const Tensor& w2_data,
                              const Tensor& w2_scales, const Tensor& hidden,
                              const Tensor& pair_rows, const Tensor& counts, const Tensor& y_grad,
                              Tensor* x_grad, Tensor* weights_grad, Tensor* w1_grad,
                              Tensor* w2_grad) {
  const ExpertLayer layer{
      {w1, w1_data, w1_scales}, {w2, w2_data, w2_scales}, RecipeOfWeights(w1_data)};
  ExpertsBackward(ctx, layer, {x}, weights, {hidden, pair_rows, counts}, {y_grad},
                  {*x_grad, *weights_grad, *w1_grad, *w2_grad});
}

template <typename T, typename Context>
void MoeExpertsExtKernel(
    const Context& ctx, const Tensor& x, const Tensor& x_scales, const Tensor& expert_ids,
    const Tensor& weights, const Tensor& w1, const Tensor& w2, const Tensor& b1, const Tensor& b2,
    const Tensor& w1_data_t, const Tensor& w1_scales_t, const Tensor& w2_data_t,
    const Tensor& w2_scales_t, const Tensor& shared_ids, const Tensor& shared_weights,
    const Tensor& shared_w1, const Tensor& shared_w2, const Tensor& shared_b1,
    const Tensor& shared_b2, const Tensor& shared_w1_data_t, const Tensor& shared_w1_scales_t,
    const Tensor& shared_w2_data_t, const Tensor& shared_w2_scales_t, const std::string& recipe,
    const std::string& activation, float limit, float alpha, bool weigh_input, Tensor* y,
    Tensor* hidden, Tensor* pair_rows, Tensor* counts, Tensor* shared_hidden) {
  const LayerSettings settings{ParseExpertsRecipe(recipe),
                               ParseActivation(activation, limit, alpha, weigh_input), y->dtype};
  const ChosenExperts routed{
      settings.Layer(ctx, {w1, w1_data_t, w1_scales_t, b1}, {w2, w2_data_t, w2_scales_t, b2}),
      AsRows(expert_ids), AsRows(weights)};
  const ChosenExperts shared{
      settings.OfShared().Layer(ctx, {shared_w1, shared_w1_data_t, shared_w1_scales_t, shared_b1},
                                {shared_w2, shared_w2_data_t, shared_w2_scales_t, shared_b2}),
      shared_ids, AsRows(shared_weights)};
  const Tokens tokens{AsRows(x), x_scales};
  const Tensor out = AsRows(*y);
  shared.exist() ? ExpertsForward(ctx, shared, tokens, {*shared_hidden}, {}, out)
                 : FillZero(ctx, shared_hidden);
  ExpertsForward(ctx, routed, tokens, {*hidden, *pair_rows, *counts},
                 shared.exist() ? out : Tensor{}, out);
}

template <typename T, typename Context>
void MoeExpertsExtBackwardKernel(
    const Context& ctx, const Tensor& x, const Tensor& x_scales, const Tensor& weights,
    const Tensor& w1, const Tensor& w2, const Tensor& b1, const Tensor& b2, const Tensor& w1_data,
    const Tensor& w1_scales, const Tensor& w2_data, const Tensor& w2_scales,
    const Tensor& shared_ids, const Tensor& shared_weights, const Tensor& shared_w1,
    const Tensor& shared_w2, const Tensor& shared_b1, const Tensor& shared_b2,
    const Tensor& shared_w1_data, const Tensor& shared_w1_scales, const Tensor& shared_w2_data,
    const Tensor& shared_w2_scales, const Tensor& hidden, const Tensor& pair_rows,
    const Tensor& counts, const Tensor& shared_hidden, const Tensor& y_grad,
    const std::string& recipe, const std::string& activation, float limit, float alpha,
    bool weigh_input, Tensor* x_grad, Tensor* weights_grad, Tensor* w1_grad, Tensor* w2_grad,
    Tensor* b1_grad, Tensor* b2_grad, Tensor* shared_weights_grad, Tensor* shared_w1_grad,
    Tensor* shared_w2_grad, Tensor* shared_b1_grad, Tensor* shared_b2_grad) {
  const LayerSettings settings{ParseExpertsRecipe(recipe),
                               ParseActivation(activation, limit, alpha, weigh_input),
                               y_grad.dtype};
  const ExpertLayer routed =
      settings.Layer(ctx, {w1, w1_data, w1_scales, b1}, {w2, w2_data, w2_scales, b2});
  const ChosenExperts shared{
      settings.OfShared().Layer(ctx, {shared_w1, shared_w1_data, shared_w1_scales, shared_b1},
                                {shared_w2, shared_w2_data, shared_w2_scales, shared_b2}),
      shared_ids, AsRows(shared_weights)};
  const Tokens tokens{AsRows(x), x_scales}, out_grad{AsRows(y_grad)};
  ExpertGradients grads{AsRows(*x_grad), *weights_grad, *w1_grad, *w2_grad, *b1_grad, *b2_grad};
  if (shared.exist()) {
    // With only one expert, planning again costs less than two more outputs would.
    ExpertsBackward(ctx, shared.layer, tokens, shared.weights,
                    PlanExpertRows(ctx, shared, {shared_hidden}), out_grad,
                    {grads.x, *shared_weights_grad, *shared_w1_grad, *shared_w2_grad,
                     *shared_b1_grad, *shared_b2_grad},
                    /*spare=*/grads.w1);
    ctx.Fence();
    grads.x_addend = grads.x;
  }
  ExpertsBackward(ctx, routed, tokens, weights, {hidden, pair_rows, counts}, out_grad, grads);
}

// Between two fences, since on a GPU both this and what reads `to` may start early.
template <typename Context>
void CastRows(const Context& ctx, const Tensor& from, Tensor to) {
  ctx.Fence();
  if (from.dtype == DType::kFloat32 && to.dtype == DType::kBFloat16) {
    CastElements(ctx, from.data<float>(), to.numel(), to.data<BFloat16>());
  } else if (from.dtype == DType::kBFloat16 && to.dtype == DType::kFloat32) {
    CastElements(ctx, from.data<BFloat16>(), to.numel(), to.data<float>());
  } else {
    ForEach(ctx, to.numel(), ScaleAndCast{TypedPtrOf(from), 1, TypedPtrOf(to)});
  }
  ctx.Fence();
}

template <typename Context>
Tensor InDType(const Context& ctx, const Tensor& rows, DType dtype) {
  if (rows.dtype == dtype || IsFloat8(rows.dtype)) return rows;
  const Tensor copy = ScratchTensor(ctx, rows.shape, dtype);
  CastRows(ctx, rows, copy);
  return copy;
}

template <typename T, typename Context>
void MoeExpertsInferKernel(
    const Context& ctx, const Tensor& x, const Tensor& x_scales, const Tensor& expert_ids,
    const Tensor& weights, const Tensor& w1, const Tensor& w1_scales, const Tensor& b1,
    const Tensor& w1_lora_a, const Tensor& w1_lora_b, const Tensor& w2, const Tensor& w2_scales,
    const Tensor& b2, const Tensor& w2_lora_a, const Tensor& w2_lora_b, const Tensor& shared_ids,
    const Tensor& shared_weights, const Tensor& shared_w1, const Tensor& shared_w1_scales,
    const Tensor& shared_b1, const Tensor& shared_w1_lora_a, const Tensor& shared_w1_lora_b,
    const Tensor& shared_w2, const Tensor& shared_w2_scales, const Tensor& shared_b2,
    const Tensor& shared_w2_lora_a, const Tensor& shared_w2_lora_b, const std::string& recipe,
    const std::string& activation, float limit, float alpha, bool weigh_input, float lora_scale,
    std::optional<int64_t> max_rows, DType, Tensor* y) {
  constexpr GemmPass kPass = GemmPass::kForward;
  const Fp8Recipe fp8 = ParseExpertsRecipe(recipe);
  const DType dtype = GemmInputDType(y->dtype, fp8, w1_lora_a.present);
  const LayerSettings settings{fp8, ParseActivation(activation, limit, alpha, weigh_input), dtype,
                               lora_scale};
  const ChosenExperts routed{
      settings.Layer(ctx, WeightOfPass(kPass, w1, w1_scales, b1, w1_lora_a, w1_lora_b),
                     WeightOfPass(kPass, w2, w2_scales, b2, w2_lora_a, w2_lora_b)),
      AsRows(expert_ids), AsRows(weights)};
  ChosenExperts shared{
      settings.OfShared().Layer(ctx,
                                WeightOfPass(kPass, shared_w1, shared_w1_scales, shared_b1,
                                             shared_w1_lora_a, shared_w1_lora_b),
                                WeightOfPass(kPass, shared_w2, shared_w2_scales, shared_b2,
                                             shared_w2_lora_a, shared_w2_lora_b)),
      shared_ids, AsRows(shared_weights)};
  // Only the per-token sum can weigh a bias, and dense rows have none.
  if (!shared.ids.present && shared.weights.present && shared.layer.down.has_bias()) {
    shared.ids = ScratchTensor(ctx, shared.weights.shape, DType::kInt32);
    shared.ids.name = shared_ids.name;
    FillZero(ctx, &shared.ids);
  }
  const Tensor out = AsRows(*y);
  const Tensor sums = dtype == y->dtype ? out : ScratchTensor(ctx, out.shape, dtype);
  const Tokens tokens{InDType(ctx, InDType(ctx, AsRows(x), y->dtype), dtype), x_scales};
  ExpertsInference(ctx, routed, shared, tokens, max_rows, sums);
  if (dtype != y->dtype) CastRows(ctx, sums, out);
}

template <typename T, typename Context>
void MoeExpertsFpropKernel(const Context& ctx, const Tensor& x, const Tensor& x_scales,
                           const Tensor& expert_ids, const Tensor& weights, const Tensor& addend,
                           const Tensor& w1, const Tensor& w1_scales, const Tensor& b1,
                           const Tensor& w1_lora_a, const Tensor& w1_lora_b, const Tensor& w2,
                           const Tensor& w2_scales, const Tensor& b2, const Tensor& w2_lora_a,
                           const Tensor& w2_lora_b, const std::string& recipe,
                           const std::string& activation, float limit, float alpha,
                           bool weigh_input, float lora_scale, std::optional<int64_t>, Tensor* y,
                           Tensor* hidden, Tensor* pair_rows, Tensor* counts, Tensor* lora_rows) {
  constexpr GemmPass kPass = GemmPass::kForward;
  const LayerSettings settings{ParseExpertsRecipe(recipe),
                               ParseActivation(activation, limit, alpha, weigh_input), y->dtype,
                               lora_scale};
  const ExpertLayer layer =
      settings.Layer(ctx, WeightOfPass(kPass, w1, w1_scales, b1, w1_lora_a, w1_lora_b),
                     WeightOfPass(kPass, w2, w2_scales, b2, w2_lora_a, w2_lora_b));
  ExpertsForward(ctx, {layer, expert_ids, weights}, {x, x_scales},
                 {*hidden, *pair_rows, *counts, *lora_rows}, addend, *y);
}

// An operand that waits for its wgrad. FP8 data waits transposed.
inline Operand KeptOperand(const Tensor& data, const Tensor& scales) {
  return IsFloat8(data.dtype) ? Operand{{}, {}, data, scales} : Operand{data};
}

template <typename T, typename Context>
void MoeExpertsDgradKernel(
    const Context& ctx, const Tensor& x, const Tensor& weights, const Tensor& w1,
    const Tensor& w1_scales, const Tensor& b1, const Tensor& w1_lora_a, const Tensor& w1_lora_b,
    const Tensor& w2, const Tensor& w2_scales, const Tensor& b2, const Tensor& w2_lora_a,
    const Tensor& w2_lora_b, const Tensor& hidden, const Tensor& pair_rows, const Tensor& counts,
    const Tensor& lora_rows, const Tensor& y_grad, const Tensor& y_grad_scales,
    const Tensor& addend, const std::string& recipe, const std::string& activation, float limit,
    float alpha, bool weigh_input, float lora_scale, bool, bool, bool, bool, bool, Tensor* x_grad,
    Tensor* weights_grad, Tensor* b1_grad, Tensor* b2_grad, Tensor* w1_lora_a_grad,
    Tensor* w1_lora_b_grad, Tensor* w2_lora_a_grad, Tensor* w2_lora_b_grad, Tensor* hidden_grad,
    Tensor* hidden_grad_scales, Tensor* activated, Tensor* activated_scales) {
  constexpr GemmPass kPass = GemmPass::kDgrad;
  const LayerSettings settings{ParseExpertsRecipe(recipe),
                               ParseActivation(activation, limit, alpha, weigh_input),
                               x_grad->dtype, lora_scale};
  const ExpertLayer layer =
      settings.Layer(ctx, WeightOfPass(kPass, w1, w1_scales, b1, w1_lora_a, w1_lora_b),
                     WeightOfPass(kPass, w2, w2_scales, b2, w2_lora_a, w2_lora_b));
  ExpertGradients grads{*x_grad, *weights_grad};
  grads.b1 = *b1_grad;
  grads.b2 = *b2_grad;
  grads.w1_lora_a = *w1_lora_a_grad;
  grads.w1_lora_b = *w1_lora_b_grad;
  grads.w2_lora_a = *w2_lora_a_grad;
  grads.w2_lora_b = *w2_lora_b_grad;
  grads.kept = {KeptOperand(*hidden_grad, *hidden_grad_scales),
                KeptOperand(*activated, *activated_scales)};
  grads.x_addend = addend;
  ExpertsBackward(ctx, layer, {x}, weights, {hidden, pair_rows, counts, lora_rows},
                  {y_grad, y_grad_scales}, grads);
  for (const Tensor* grad : {w1_lora_b_grad, w2_lora_b_grad}) {
    if (lora_scale != 1 && IsWanted(*grad))
      ForEach(ctx, grad->numel(), ScaleAndCast{TypedPtrOf(*grad), lora_scale, TypedPtrOf(*grad)});
  }
}

template <typename T, typename Context>
void MoeExpertsWgradKernel(const Context& ctx, const Tensor& tokens, const Tensor& token_scales,
                           const Tensor& kept, const Tensor& kept_scales, const Tensor& pair_rows,
                           const Tensor& counts, const Tensor& out, const std::string& recipe,
                           int64_t num_rows, bool tokens_first, bool accumulate) {
  ExpertsWgrad(ctx, RoutedRows(ctx, pair_rows, counts, num_rows), ParseExpertsRecipe(recipe),
               {tokens, token_scales}, KeptOperand(kept, kept_scales), tokens_first, accumulate,
               out);
}

}  // namespace pmo
