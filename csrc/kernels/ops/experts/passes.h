// The forward and backward passes of an expert layer, over any of the three kinds of steps.
//
//   y[t] = sum over k of weights[t, k] * (activation(x[t] * w1[e] + b1[e]) * w2[e] + b2[e])
//
// with e = expert_ids[t, k]. The weight is applied with the activation, so its gradient is a dot
// product with the activation's output, and the backward pass needs no expert output. That pass
// gathers x and applies the activation again.
//
// LoRA adds a * b to a weight. Its first, thin GEMM runs alone, and its second joins the weight's.
//
// Shared experts run first, and write y or x's gradient. That is then one more term in the routed
// experts' per-token sum.
#pragma once

#include <optional>

#include "kernels/funcs/group_sum.h"
#include "kernels/ops/experts/decode.h"
#include "kernels/ops/experts/fused_fp8_gemms.h"
#include "kernels/ops/experts/fused_gemms.h"
#include "kernels/ops/experts/lora_gemms.h"
#include "kernels/ops/experts/plain_gemms.h"

namespace pmo {

// What the forward pass keeps for the backward one.
struct SavedRows {
  Tensor hidden;          // [R, 2I] or [R, I]: the up-projection; 0 past the last group
  Tensor pair_rows = {};  // [T, K]; -1 for a pair with no expert
  Tensor counts = {};     // [E]
  Tensor lora_rows = {};  // [R, r]: x times the up-projection's lora_a
};

// An absent or empty one is not wanted.
struct ExpertGradients {
  Tensor x, weights;
  Tensor w1 = {}, w2 = {}, b1 = {}, b2 = {};
  Tensor w1_lora_a = {}, w1_lora_b = {}, w2_lora_a = {}, w2_lora_b = {};
  // Instead of w1 and w2: the operands that ExpertsWgrad needs to compute them later.
  ActivationGrads kept = {};
  Tensor x_addend = {};  // joins x's gradient, and may be that itself. Not for dense rows.
};

inline bool IsWanted(const Tensor& gradient) { return gradient.numel() > 0; }
inline bool IsWanted(const Operand& kept) { return IsWanted(kept.data) || IsWanted(kept.data_t); }

// Calls visit(gemms) with the fastest steps that suit the layer and these other matrices.
template <typename Context, typename Visitor>
void VisitGemms(const Context& ctx, const RoutedRows<Context>& rows, const ExpertLayer& layer,
                std::initializer_list<const Tensor*> matrices, const Visitor& visit) {
  const bool all_fp8 = layer.recipe == Fp8Recipe::kBlock && !layer.up.has_lora();
  if constexpr (!Context::kOnHost) {
    if (all_fp8 && FusedFp8Gemms::Suit(ctx, layer, matrices))
      return visit(FusedFp8Gemms(ctx, rows, layer));
    const ExpertWeight &up = layer.up, &down = layer.down;
    if (layer.recipe == Fp8Recipe::kNone && layer.width() % 8 == 0 && FusedGemms::Suit(matrices) &&
        FusedGemms::Suit(
            {&up.values, &up.lora_a, &up.lora_b, &down.values, &down.lora_a, &down.lora_b})) {
      return visit(FusedGemms(ctx, rows, layer));
    }
  }
  all_fp8 ? visit(Fp8Gemms(ctx, rows, layer)) : visit(PlainGemms(ctx, rows, layer));
}

// Gives each pair a row, in scratch memory unless `saved` has its own. Dense rows need no plan.
template <typename Context>
SavedRows PlanExpertRows(const Context& ctx, const ChosenExperts& experts, SavedRows saved) {
  if (!experts.ids.present) return {saved.hidden, {}, {}, saved.lora_rows};
  if (!saved.pair_rows.present) {
    saved.pair_rows = ScratchTensor(ctx, experts.ids.shape, DType::kInt32);
    saved.counts = ScratchTensor(ctx, {experts.layer.experts()}, DType::kInt64);
  }
  const Route route = Route::Of(experts.ids, experts.layer.experts());
  RowPlan plan{route.pairs, route.experts, route.ids};
  plan.layout = RowLayout::Packed(route.experts, saved.hidden.dim(0));
  plan.faults = ctx.Faults(experts.ids.name);
  plan.overflow = Fault::kMaxRows;
  plan.rows = saved.pair_rows.data<int32_t>();
  plan.counts = saved.counts.data<int64_t>();
  PlanRows(ctx, plan);
  return saved;
}

// y = the experts' sum + addend. That may be y or absent, as it must be for dense rows.
template <typename Context>
void ExpertsForward(const Context& ctx, const ChosenExperts& experts, const Tokens& x,
                    const SavedRows& to_save, const Tensor& addend, Tensor y) {
  const ExpertLayer& layer = experts.layer;
  const SavedRows saved = PlanExpertRows(ctx, experts, to_save);
  if (y.numel() == 0) return;
  const RoutedRows rows(ctx, saved.pair_rows, saved.counts, saved.hidden.dim(0));
  // b2 is weighted too, so with it the weights wait for the per-token sum.
  const bool weighs_last = layer.down.has_bias();
  const Tensor expert_out = rows.dense() ? y : rows.Scratch(layer.hidden_size(), y.dtype);
  if (rows.count() > 0) {
    const Tensor probs = rows.PermuteValues(weighs_last ? Tensor{} : experts.weights);
    VisitGemms(ctx, rows, layer, {&x.data, &saved.hidden}, [&](auto gemms) {
      const Operand x_rows = gemms.Permute(x, expert_out, {true, false});
      const Tensor up_thin =
          LoraGemm(ctx, rows, x_rows, layer.up, GemmPass::kForward, saved.lora_rows);
      const Operand activated = gemms.Activate(x_rows, up_thin, probs, saved.hidden);
      const Tensor thin = LoraGemm(ctx, rows, activated, layer.down, GemmPass::kForward);
      gemms.WeightGemm(activated, layer.down, GemmPass::kForward, thin, expert_out);
    });
  }
  if (!rows.dense())
    rows.Unpermute(expert_out, y, weighs_last ? experts.weights : Tensor{}, addend);
}

// The forward pass of routed and any shared experts, when no backward pass will follow.
template <typename Context>
void ExpertsInference(const Context& ctx, const ChosenExperts& routed, const ChosenExperts& shared,
                      const Tokens& x, std::optional<int64_t> max_rows, const Tensor& y) {
  if constexpr (!Context::kOnHost) {
    if (TryDecode(ctx, routed, shared, x, max_rows, y)) return;
  }
  const auto unsaved = [&](const ChosenExperts& experts, int64_t most) -> SavedRows {
    const int64_t rows = experts.ids.present ? Min(experts.ids.numel(), most) : y.dim(0);
    const DType dtype = experts.layer.recipe == Fp8Recipe::kNone ? y.dtype : DType::kBFloat16;
    return {ViewOf(nullptr, {rows, experts.layer.up.values.dim(2)}, dtype)};
  };
  if (shared.exist()) ExpertsForward(ctx, shared, x, unsaved(shared, INT64_MAX), {}, y);
  ExpertsForward(ctx, routed, x, unsaved(routed, max_rows.value_or(INT64_MAX)),
                 shared.exist() ? y : Tensor{}, y);
}

// b2's own gradient, and its share of the weights'.
template <typename Context>
void BackpropagateB2(const Context& ctx, const RoutedRows<Context>& rows, const Tensor& b2,
                     const Tensor& probs, const Tokens& y_grad, const ExpertGradients& grads) {
  QuantSource source = y_grad.source();
  if (y_grad.is_fp8()) source.kind = SourceKind::kFp8;
  GroupSum sum{source, rows.groups(), TypedPtrOf(grads.b2), rows.TokensOfRows(),
               probs.data<float>()};
  if (!IsWanted(grads.weights)) return sum.out ? SumGroups(ctx, sum) : void();
  sum.bias = TypedPtrOf(b2);
  sum.shares = ctx.template Scratch<float>(source.blocks() * rows.count());
  SumGroups(ctx, sum);
  ForEach(
      ctx, grads.weights.numel(),
      AddShares{rows.map(), sum.shares, source.blocks(), TypedPtrOf(grads.weights).As<float>()});
}

template <typename Context, typename Gemms>
void BackpropagateRows(const Context& ctx, const RoutedRows<Context>& rows, Gemms& gemms,
                       const ExpertLayer& layer, const Tokens& x, const Tensor& probs,
                       const SavedRows& saved, const Tokens& y_grad, const ExpertGradients& grads) {
  const ExpertWeight &up = layer.up, &down = layer.down;
  const bool w1_now = IsWanted(grads.w1), w2_now = IsWanted(grads.w2);
  BackwardMemory memory(ctx, rows, saved.hidden, grads.w1, grads.w2,
                        Gemms::kW2MayWait && !rows.dense());
  // Holds the rows of x's gradient, and any rows that Permute has to store.
  const Shape wide = {rows.count(), layer.hidden_size()};
  const DType dtype = y_grad.result_dtype();
  const Tensor borrowed = rows.dense() && IsWanted(grads.x) ? grads.x
                          : Gemms::kWgradUsesBuffer ? Tensor{}
                                                    : memory.TryTake(ReadBy::kDgrad, wide, dtype);
  // With narrow experts those rows would be most of the memory, so they come in two halves of their
  // columns. That is also room for FP8 rows, padded for a wgrad.
  const bool in_halves = !borrowed.present && !rows.dense() && !Gemms::kWgradUsesBuffer &&
                         HasHalves(wide[1]) && wide[1] >= 2 * saved.hidden.dim(1);
  const Shape half = {w1_now || w2_now ? gemms.padded_rows() : rows.count(), wide[1] / 2};
  const Tensor own = borrowed.present ? Tensor{} : rows.Scratch(in_halves ? half : wide, dtype),
               buffer = borrowed.present ? borrowed : own;
  const Tensor probs_grad = rows.dense() && IsWanted(grads.weights)
                                ? ViewOf(grads.weights.memory, {rows.count()}, DType::kFloat32)
                                : ScratchTensor(ctx, {rows.count()}, DType::kFloat32);

  const Operand out_grad = gemms.Permute(y_grad, buffer, {true, w2_now && !memory.w2_last()});
  const Tensor down_thin = LoraGemm(ctx, rows, out_grad, down, GemmPass::kDgrad);
  const auto [hidden_grad, activated] = gemms.Backpropagate(
      out_grad, down_thin, probs, saved.hidden, probs_grad, grads.kept, memory,
      {IsWanted(grads.x) || IsWanted(grads.b1), w1_now || IsWanted(grads.kept.hidden_grad)},
      {false, w2_now || IsWanted(grads.kept.activated)});
  if (!rows.dense() && IsWanted(grads.weights)) rows.UnpermuteValues(probs_grad, grads.weights);
  if (w2_now && !memory.w2_last()) gemms.Wgrad(activated, out_grad, grads.w2, false);
  if (IsWanted(grads.b1))
    SumGroups(ctx, {hidden_grad.source(), rows.groups(), TypedPtrOf(grads.b1)});
  const Tensor up_thin = LoraGemm(ctx, rows, hidden_grad, up, GemmPass::kDgrad);
  if (IsWanted(grads.w2_lora_a)) {
    const Tensor thin = LoraGemm(ctx, rows, activated, down, GemmPass::kForward);
    LoraWgrad(ctx, rows, {thin}, out_grad, ThinSide::kRows, grads.w2_lora_b);
    LoraWgrad(ctx, rows, activated, {down_thin}, ThinSide::kColumns, grads.w2_lora_a);
    LoraWgrad(ctx, rows, {saved.lora_rows}, hidden_grad, ThinSide::kRows, grads.w1_lora_b);
  }
  for (int32_t part = 0; IsWanted(grads.x) && part <= in_halves; ++part) {
    gemms.WeightGemm(hidden_grad, in_halves ? HalfOfWeight(ctx, up, part) : up, GemmPass::kDgrad,
                     up_thin, buffer);
    if (!rows.dense()) rows.Unpermute(buffer, grads.x, {}, grads.x_addend, part * half[1]);
  }
  if (!w1_now && !IsWanted(grads.w1_lora_a)) return;
  const Operand x_rows =
      gemms.Permute(x, own.present ? own : memory.RestForW1Wgrad(), {false, true});
  if (IsWanted(grads.w1_lora_a))
    LoraWgrad(ctx, rows, x_rows, {up_thin}, ThinSide::kColumns, grads.w1_lora_a);
  if (w1_now) gemms.Wgrad(x_rows, hidden_grad, grads.w1, false);
  if constexpr (Gemms::kW2MayWait) {
    if (memory.w2_last()) gemms.LastWgrad(activated, y_grad, own, grads.w2);
  }
}

// `spare` is an output that only a later step writes, and is scratch until then.
template <typename Context>
void ExpertsBackward(const Context& ctx, const ExpertLayer& layer, const Tokens& x,
                     const Tensor& weights, const SavedRows& saved, const Tokens& y_grad,
                     ExpertGradients grads, const Tensor& spare = {}) {
  const RoutedRows rows(ctx, saved.pair_rows, saved.counts, saved.hidden.dim(0), spare);
  if (rows.count() == 0 || y_grad.data.dim(0) == 0) {
    for (Tensor* grad : {&grads.weights, &grads.w1, &grads.w2, &grads.b1, &grads.b2,
                         &grads.w1_lora_a, &grads.w1_lora_b, &grads.w2_lora_a, &grads.w2_lora_b}) {
      if (IsWanted(*grad)) FillZero(ctx, grad);
    }
    if (IsWanted(grads.x))
      rows.Unpermute(rows.Scratch(grads.x.dim(1), grads.x.dtype), grads.x, {}, grads.x_addend);
    return;
  }
  const Tensor probs = rows.PermuteValues(weights);
  VisitGemms(ctx, rows, layer, {&x.data, &saved.hidden, &saved.lora_rows, &y_grad.data},
             [&](auto gemms) {
               BackpropagateRows(ctx, rows, gemms, layer, x, probs, saved, y_grad, grads);
             });
  if (layer.down.has_bias()) BackpropagateB2(ctx, rows, layer.down.bias, probs, y_grad, grads);
}

// out[e] = tokens^T * kept over expert e's rows, or with `tokens_first` false its transpose.
template <typename Context>
void ExpertsWgrad(const Context& ctx, const RoutedRows<Context>& rows, Fp8Recipe recipe,
                  const Tokens& tokens, const Operand& kept, bool tokens_first, bool accumulate,
                  Tensor out) {
  if (rows.count() == 0) return accumulate ? void() : FillZero(ctx, &out);
  const ExpertLayer no_weights{{}, {}, recipe};
  const auto run = [&](auto gemms) {
    const Tensor buffer = gemms.kWgradUsesBuffer && !rows.dense()
                              ? rows.Scratch(tokens.data.dim(1), tokens.data.dtype)
                              : Tensor{};
    const Operand permuted = gemms.Permute(tokens, buffer, {false, true});
    gemms.Wgrad(tokens_first ? permuted : kept, tokens_first ? kept : permuted, out, accumulate);
  };
  if (recipe == Fp8Recipe::kBlock) return run(Fp8Gemms(ctx, rows, no_weights));
  if constexpr (!Context::kOnHost) {
    if (FusedGemms::Suit({&tokens.data, &kept.data})) return run(FusedGemms(ctx, rows, no_weights));
  }
  run(PlainGemms(ctx, rows, no_weights));
}

}  // namespace pmo
