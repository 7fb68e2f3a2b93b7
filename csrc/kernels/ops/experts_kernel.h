// The expert layer's ops, each a signature over experts/passes.h. The outputs' dtypes stand for T.
#pragma once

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
  ExpertsForward(ctx, layer, {x}, expert_ids, weights, {*hidden, *pair_rows, *counts}, y);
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
void MoeExpertsExtKernel(const Context& ctx, const Tensor& x, const Tensor& x_scales,
                         const Tensor& expert_ids, const Tensor& weights, const Tensor& w1,
                         const Tensor& w2, const Tensor& b1, const Tensor& b2,
                         const Tensor& w1_data_t, const Tensor& w1_scales_t,
                         const Tensor& w2_data_t, const Tensor& w2_scales_t,
                         const Tensor& w1_lora_a, const Tensor& w1_lora_b, const Tensor& w2_lora_a,
                         const Tensor& w2_lora_b, const std::string& recipe,
                         const std::string& activation, float limit, float alpha, bool weigh_input,
                         Tensor* y, Tensor* hidden, Tensor* pair_rows, Tensor* counts,
                         Tensor* lora_rows) {
  const ExpertLayer layer{{w1, w1_data_t, w1_scales_t, b1, w1_lora_a, w1_lora_b},
                          {w2, w2_data_t, w2_scales_t, b2, w2_lora_a, w2_lora_b},
                          ParseExpertsRecipe(recipe),
                          ParseActivation(activation, limit, alpha, weigh_input)};
  ExpertsForward(ctx, layer, {x, x_scales}, expert_ids, weights,
                 {*hidden, *pair_rows, *counts, *lora_rows}, y);
}

template <typename T, typename Context>
void MoeExpertsExtBackwardKernel(
    const Context& ctx, const Tensor& x, const Tensor& x_scales, const Tensor& weights,
    const Tensor& w1, const Tensor& w2, const Tensor& b1, const Tensor& b2, const Tensor& w1_data,
    const Tensor& w1_scales, const Tensor& w2_data, const Tensor& w2_scales,
    const Tensor& w1_lora_a, const Tensor& w1_lora_b, const Tensor& w2_lora_a,
    const Tensor& w2_lora_b, const Tensor& hidden, const Tensor& pair_rows, const Tensor& counts,
    const Tensor& y_grad, const std::string& recipe, const std::string& activation, float limit,
    float alpha, bool weigh_input, Tensor* x_grad, Tensor* weights_grad, Tensor* w1_grad,
    Tensor* w2_grad, Tensor* b1_grad, Tensor* b2_grad) {
  const ExpertLayer layer{{w1, w1_data, w1_scales, b1, w1_lora_a, w1_lora_b},
                          {w2, w2_data, w2_scales, b2, w2_lora_a, w2_lora_b},
                          ParseExpertsRecipe(recipe),
                          ParseActivation(activation, limit, alpha, weigh_input)};
  ExpertsBackward(ctx, layer, {x, x_scales}, weights, {hidden, pair_rows, counts}, {y_grad},
                  {*x_grad, *weights_grad, *w1_grad, *w2_grad, *b1_grad, *b2_grad});
}

// An operand that waits for its wgrad. FP8 data waits transposed.
inline Operand KeptOperand(const Tensor& data, const Tensor& scales) {
  return IsFloat8(data.dtype) ? Operand{{}, {}, data, scales} : Operand{data};
}

template <typename T, typename Context>
void MoeExpertsDgradKernel(
    const Context& ctx, const Tensor& x, const Tensor& weights, const Tensor& w1, const Tensor& w2,
    const Tensor& b1, const Tensor& b2, const Tensor& w1_data, const Tensor& w1_scales,
    const Tensor& w2_data, const Tensor& w2_scales, const Tensor& w1_lora_a,
    const Tensor& w1_lora_b, const Tensor& w2_lora_a, const Tensor& w2_lora_b, const Tensor& hidden,
    const Tensor& pair_rows, const Tensor& counts, const Tensor& lora_rows, const Tensor& y_grad,
    const Tensor& y_grad_scales, const std::string& recipe, const std::string& activation,
    float limit, float alpha, bool weigh_input, bool, bool, bool, bool, bool, Tensor* x_grad,
    Tensor* weights_grad, Tensor* b1_grad, Tensor* b2_grad, Tensor* w1_lora_a_grad,
    Tensor* w1_lora_b_grad, Tensor* w2_lora_a_grad, Tensor* w2_lora_b_grad, Tensor* hidden_grad,
    Tensor* hidden_grad_scales, Tensor* activated, Tensor* activated_scales) {
  const ExpertLayer layer{{w1, w1_data, w1_scales, b1, w1_lora_a, w1_lora_b},
                          {w2, w2_data, w2_scales, b2, w2_lora_a, w2_lora_b},
                          ParseExpertsRecipe(recipe),
                          ParseActivation(activation, limit, alpha, weigh_input)};
  const ActivationGrads kept{KeptOperand(*hidden_grad, *hidden_grad_scales),
                             KeptOperand(*activated, *activated_scales)};
  ExpertsBackward(ctx, layer, {x}, weights, {hidden, pair_rows, counts, lora_rows},
                  {y_grad, y_grad_scales},
                  {*x_grad,
                   *weights_grad,
                   {},
                   {},
                   *b1_grad,
                   *b2_grad,
                   *w1_lora_a_grad,
                   *w1_lora_b_grad,
                   *w2_lora_a_grad,
                   *w2_lora_b_grad,
                   kept});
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
