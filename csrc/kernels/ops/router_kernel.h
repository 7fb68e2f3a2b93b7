// Our router, with its balancing loss and bias update.
#pragma once

#include <optional>

#include "kernels/funcs/aux_loss.h"
#include "kernels/funcs/fill.h"
#include "kernels/funcs/router_functors.h"

namespace pmo {

inline constexpr float kScoreSumEpsilon = 1e-20f;

inline PairCount RoutedPairsOf(const MetaTensor& logits, int64_t k) {
  return {static_cast<int32_t>(logits.shape.Product(logits.rank() - 1)), static_cast<int32_t>(k)};
}

// Ids or weights that the op does not return go to scratch memory.
template <typename Context>
Router NewRouter(const Context& ctx, const Tensor& logits, int64_t k, const Scoring& scoring,
                 Tensor* ids = nullptr, Tensor* weights = nullptr) {
  Router router{TypedPtrOf(logits), RoutedPairsOf(logits, k), static_cast<int32_t>(logits.dim(-1))};
  router.scoring = scoring;
  router.expert_id =
      ids ? ids->data<int32_t>() : ctx.template Scratch<int32_t>(router.pairs.total());
  router.weights =
      weights ? weights->data<float>() : ctx.template Scratch<float>(router.pairs.total());
  return router;
}

// Without `ids`, every expert's score has a gradient.
inline RouterGrad NewRouterGrad(const Tensor& logits, const Scoring& scoring, const Tensor* ids,
                                Tensor* logits_grad) {
  return {TypedPtrOf(logits),
          static_cast<int32_t>(logits.dim(-1)),
          scoring,
          ids ? ids->data<int32_t>() : nullptr,
          static_cast<int32_t>((ids ? *ids : logits).dim(-1)),
          TypedPtrOf(*logits_grad)};
}

template <typename Context>
void RunRouterGrad(const Context& ctx, const Tensor& logits, const RouterGrad& grad) {
  ForEachAsTeam(ctx, logits.numel() / grad.experts, grad.experts, grad);
}

// Scores that add up to 1 over all experts.
inline Scoring ShareScoring(const std::string& score_function) {
  Scoring scoring{ParseScoreFunction(score_function), /*over_all=*/true};
  if (scoring.function != ScoreFunction::kSoftmax) scoring.epsilon = kScoreSumEpsilon;
  return scoring;
}

inline Scoring RouteScoring(const std::string& score_function, bool normalize, float norm_min,
                            float scaling_factor) {
  const ScoreFunction function = ParseScoreFunction(score_function);
  return {function, function == ScoreFunction::kSoftmax, normalize, 0, norm_min, scaling_factor};
}

inline ExpertGroups GroupsOfExperts(int64_t experts, int64_t num_groups,
                                    std::optional<int64_t> group_topk, int64_t group_score_k) {
  return {static_cast<int32_t>(num_groups), static_cast<int32_t>(group_topk.value_or(num_groups)),
          static_cast<int32_t>(Min(group_score_k, experts / num_groups))};
}

template <typename T, typename Context>
void MoeRouteKernel(const Context& ctx, const Tensor& logits, const Tensor& bias, int64_t k,
                    const std::string& score_function, bool normalize, float norm_min,
                    float scaling_factor, int64_t num_groups, std::optional<int64_t> group_topk,
                    int64_t group_score_k, Tensor* ids, Tensor* weights, Tensor* counts) {
  Router router =
      NewRouter(ctx, logits, k, RouteScoring(score_function, normalize, norm_min, scaling_factor),
                ids, weights);
  router.bias = bias.data<float>();
  router.groups = GroupsOfExperts(router.experts, num_groups, group_topk, group_score_k);
  router.counts = counts->data<int64_t>();
  // The best k of a softmax hold at least k / E of it. If that clears the floor, normalising them
  // gives a softmax over those k alone.
  if (normalize && !router.bias && !router.groups.limit_choice() &&
      norm_min * router.experts <= 1) {
    router.scoring.over_all = false;
  }
  RouteTokens(ctx, router);
}

template <typename T, typename Context>
void MoeRouteBackwardKernel(const Context& ctx, const Tensor& logits, const Tensor& ids,
                            const Tensor& weights_grad, const std::string& score_function,
                            bool normalize, float norm_min, float scaling_factor,
                            Tensor* logits_grad) {
  RouterGrad grad = NewRouterGrad(
      logits, RouteScoring(score_function, normalize, norm_min, scaling_factor), &ids, logits_grad);
  grad.weights_grad = TypedPtrOf(weights_grad);
  RunRouterGrad(ctx, logits, grad);
}

// What multiplies the sum of counts[sequence, e] * scores[token, e].
inline float SequenceLossGain(const MetaTensor& logits, int64_t k, float coeff) {
  const double tokens = RoutedPairsOf(logits, k).tokens;
  return double{coeff} * logits.dim(-1) / k / logits.dim(-2) / tokens;
}

// `router` has its scores normalised over all experts, and counts for each sequence.
template <typename Context>
void ComputeSequenceLoss(const Context& ctx, Router router, float gain, float* loss) {
  router.scores = ctx.template Scratch<float>(int64_t{router.pairs.tokens} * router.experts);
  RouteTokens(ctx, router);
  auto aux = PlainAuxLoss(router.scores, router.pairs.tokens / router.sequences, router.experts,
                          router.counts, gain, loss);
  aux.sequences = router.sequences;
  ComputeAuxLoss(ctx, aux);
}

template <typename T, typename Context>
void MoeSequenceAuxLossKernel(const Context& ctx, const Tensor& logits, int64_t k,
                              const std::string& score_function, float coeff, Tensor* loss,
                              Tensor* counts) {
  if (logits.numel() == 0) {
    FillZero(ctx, loss);
    return FillZero(ctx, counts);
  }
  Router router = NewRouter(ctx, logits, k, ShareScoring(score_function));
  router.counts = counts->data<int64_t>();
  router.sequences = static_cast<int32_t>(counts->dim(0));
  ComputeSequenceLoss(ctx, router, SequenceLossGain(logits, k, coeff), loss->data<float>());
}

template <typename T, typename Context>
void MoeSequenceAuxLossBackwardKernel(const Context& ctx, const Tensor& logits,
                                      const Tensor& counts, const Tensor& loss_grad, int64_t k,
                                      const std::string& score_function, float coeff,
                                      Tensor* logits_grad) {
  RouterGrad grad = NewRouterGrad(logits, ShareScoring(score_function), nullptr, logits_grad);
  grad.scoring.scale = SequenceLossGain(logits, k, coeff);
  grad.loss_grad = loss_grad.data<float>();
  grad.counts = counts.data<int64_t>();
  grad.sequence_length = Divisor(Min<int64_t>(logits.dim(-2), INT32_MAX));
  RunRouterGrad(ctx, logits, grad);
}

template <typename T, typename Context>
void MoeUpdateBiasKernel(const Context& ctx, const Tensor& bias, const Tensor& load, float rate,
                         Tensor* out) {
  const auto experts = static_cast<int32_t>(bias.dim(0));
  ForEachAsTeam(ctx, 1, experts,
                StepBias{bias.data<float>(), TypedPtrOf(load), experts, rate, out->data<float>()});
}

}  // namespace pmo
