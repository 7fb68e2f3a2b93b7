// Transformer Engine's router functions, over our router.
#pragma once

#include "kernels/ops/router_kernel.h"

namespace pmo {

inline Scoring TeScoring(const std::string& score_function, int64_t k, bool use_pre_softmax,
                         float scaling_factor) {
  Scoring scoring{ParseScoreFunction(score_function)};
  if (scoring.function == ScoreFunction::kSoftmax) {
    scoring.over_all = use_pre_softmax;
    scoring.over_chosen = !use_pre_softmax;
  } else {
    scoring.over_chosen = k > 1;
    scoring.epsilon = kScoreSumEpsilon;
  }
  scoring.scale = scaling_factor;
  return scoring;
}

// The map has a bool or a bit for each expert.
template <typename Context>
void RouteToMap(const Context& ctx, Router router, Tensor* map) {
  if (map->dtype == DType::kBool) router.chosen = map->data<bool>();
  RouteTokens(ctx, router);
  if (map->dtype == DType::kBool) return;
  ForEach(
      ctx, map->numel(),
      PackChoices{router.expert_id, router.pairs.k, Divisor(map->dim(-1)), map->data<uint8_t>()});
}

template <typename T, typename Context>
void TeTopkKernel(const Context& ctx, const Tensor& logits, const Tensor& bias, int64_t k,
                  bool use_pre_softmax, float scaling_factor, const std::string& score_function,
                  std::optional<int64_t> num_groups, std::optional<int64_t> group_topk,
                  Tensor* probs, Tensor* map, Tensor* ids) {
  Router router =
      NewRouter(ctx, logits, k, TeScoring(score_function, k, use_pre_softmax, scaling_factor), ids);
  router.bias = bias.data<float>();
  if (group_topk) {
    router.groups = {static_cast<int32_t>(*num_groups), static_cast<int32_t>(*group_topk),
                     static_cast<int32_t>(k / *group_topk)};
  }
  router.weights_by_expert = TypedPtrOf(*probs);
  RouteToMap(ctx, router, map);
}

template <typename T, typename Context>
void TeTopkBackwardKernel(const Context& ctx, const Tensor& logits, const Tensor& ids,
                          const Tensor& probs_grad, bool use_pre_softmax, float scaling_factor,
                          const std::string& score_function, Tensor* logits_grad) {
  RouterGrad grad =
      NewRouterGrad(logits, TeScoring(score_function, ids.dim(-1), use_pre_softmax, scaling_factor),
                    &ids, logits_grad);
  grad.weights_grad = TypedPtrOf(probs_grad);
  grad.by_expert = true;
  RunRouterGrad(ctx, logits, grad);
}

template <typename T, typename Context>
void TeAuxScoresKernel(const Context& ctx, const Tensor& logits, int64_t k,
                       const std::string& score_function, Tensor* map, Tensor* scores) {
  Router router = NewRouter(ctx, logits, k, ShareScoring(score_function));
  router.scores = scores->data<float>();
  RouteToMap(ctx, router, map);
}

template <typename T, typename Context>
void TeAuxScoresBackwardKernel(const Context& ctx, const Tensor& logits, const Tensor& scores_grad,
                               const std::string& score_function, Tensor* logits_grad) {
  RouterGrad grad = NewRouterGrad(logits, ShareScoring(score_function), nullptr, logits_grad);
  grad.weights_grad = TypedPtrOf(scores_grad);
  RunRouterGrad(ctx, logits, grad);
}

template <typename T, typename Context>
void TeAuxLossKernel(const Context& ctx, const Tensor& probs, const Tensor& counts,
                     const Tensor& device_tokens, int64_t tokens, int64_t num_experts, int64_t k,
                     float coeff, Tensor* loss, Tensor* slopes) {
  ForEach(
      ctx, slopes->numel(),
      ScaleCounts{TypedPtrOf(counts), double{coeff} * num_experts / k, static_cast<double>(tokens),
                  TypedPtrOf(device_tokens), slopes->data<float>()});
  ComputeAuxLoss(ctx, PlainAuxLoss(probs.data<T>(), probs.dim(0), probs.dim(1),
                                   slopes->data<float>(), 1, loss->data<T>()));
}

template <typename T, typename Context>
void TeAuxLossBackwardKernel(const Context& ctx, const Tensor& slopes, const Tensor& loss_grad,
                             Tensor* probs_grad) {
  ComputeAuxLossGrad(
      ctx, AuxLossGrad<T>{nullptr, TypedPtrOf(slopes), loss_grad.data<T>(), 1, probs_grad->dim(0),
                          static_cast<int32_t>(probs_grad->dim(1)), probs_grad->data<T>()});
}

}  // namespace pmo
