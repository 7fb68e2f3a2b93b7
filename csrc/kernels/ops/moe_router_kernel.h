// The whole router as one op.
#pragma once

#include <algorithm>

#include "kernels/funcs/expert_ids.h"
#include "kernels/funcs/group_sum.h"
#include "kernels/funcs/moe_router.h"
#include "kernels/funcs/padding.h"
#include "kernels/ops/router_kernel.h"

namespace pmo {

inline RouterGemm RouterGemmOf(const Tensor& x, const Tensor& weight) {
  return {TypedPtrOf(x), weight.data<float>(), static_cast<int32_t>(x.shape.Product(x.rank() - 1)),
          static_cast<int32_t>(weight.dim(0)), static_cast<int32_t>(weight.dim(1))};
}

// `x` has tokens.
inline BalancingLoss BalancingLossOf(const Tensor& x, const RouterGemm& gemm, int64_t k,
                                     const std::string& score_function, float coeff,
                                     bool sequence_loss, const Tensor* counts) {
  const int32_t length = sequence_loss && x.rank() > 2 ? x.dim(-2) : gemm.tokens;
  const int32_t sequences = gemm.tokens / length;
  const Tensor logits = ViewOf(nullptr, {sequences, length, gemm.experts}, DType::kFloat32);
  return {SequenceLossGain(logits, k, coeff), ShareScoring(score_function).epsilon, sequences,
          Divisor(length), counts ? static_cast<int64_t*>(counts->memory) : nullptr};
}

template <typename Context>
void ComposeRouter(const Context& ctx, const MoeRouter& op, const std::string& score_function) {
  const int32_t experts = op.gemm.experts;
  const PartialSums parts = RouterLogits(ctx, op.gemm, op.logits);
  float* logits = op.logits ? op.logits : parts.data;
  if (parts.count > 1 || op.logit_bias) {
    ForEach(ctx, parts.size, AddParts{parts, logits, op.logit_bias, experts});
  }
  ctx.Fence();
  Router router = op.router;
  router.logits = TypedPtrAt(logits);
  if constexpr (Context::kOnHost) {  // so that a softmax ranks by logits, as in RunFusedRouter
    if (router.bias && std::count(router.bias, router.bias + experts, 0.f) == experts) {
      router.bias = nullptr;
    }
  }
  const BalancingLoss& balancing = op.balancing;
  const int64_t num_counts = int64_t{balancing.sequences} * experts;
  const bool has_loss = balancing.gain != 0;
  const bool one_choice = has_loss && router.scoring.function == ScoreFunction::kSoftmax &&
                          !router.bias && !router.groups.limit_choice();
  if (!one_choice) {
    if (op.load) router.counts = ctx.template Scratch<int64_t>(experts);
    RouteTokens(ctx, router);
  }
  if (has_loss) {
    const Tensor table = ViewOf(logits, {op.gemm.tokens, experts}, DType::kFloat32);
    Router unbiased =
        one_choice ? router : NewRouter(ctx, table, router.pairs.k, ShareScoring(score_function));
    unbiased.by_logits = true;
    unbiased.counts =
        balancing.counts ? balancing.counts : ctx.template Scratch<int64_t>(num_counts);
    unbiased.sequences = balancing.sequences;
    ComputeSequenceLoss(ctx, unbiased, balancing.gain, op.loss);
    if (one_choice) router = unbiased;
  } else {
    if (balancing.counts) ClearWords(ctx, balancing.counts, num_counts * sizeof(int64_t));
    ClearWords(ctx, op.loss, sizeof(float));
  }
  if (op.load) ForEach(ctx, experts, AddLoad{router.counts, router.sequences, experts, op.load});
}

// For moe_router_infer, `load` is absent and the last three outputs are null.
template <typename T, typename Context>
void MoeRouterKernel(const Context& ctx, const Tensor& x, const Tensor& weight,
                     const Tensor& logit_bias, const Tensor& bias, const Tensor& load, int64_t k,
                     const std::string& score_function, bool normalize, float norm_min,
                     float scaling_factor, int64_t num_groups, std::optional<int64_t> group_topk,
                     int64_t group_score_k, bool rank_by_logits, float loss_coeff,
                     bool sequence_loss, Tensor* ids, Tensor* weights, Tensor* loss, Tensor* logits,
                     Tensor* loss_counts, Tensor* /*x_link*/) {
  const RouterGemm gemm = RouterGemmOf(x, weight);
  if (gemm.tokens == 0) {
    if (loss_counts) FillZero(ctx, loss_counts);
    return FillZero(ctx, loss);
  }
  const PairCount pairs{gemm.tokens, static_cast<int32_t>(k)};
  Router router{TypedPtr{}, pairs, gemm.experts, bias.data<float>()};
  router.scoring = RouteScoring(score_function, normalize, norm_min, scaling_factor);
  router.groups = GroupsOfExperts(gemm.experts, num_groups, group_topk, group_score_k);
  router.by_logits = rank_by_logits;
  router.expert_id = ids->data<int32_t>();
  router.weights = weights->data<float>();
  const MoeRouter op{
      gemm,
      TypedPtrOf(logit_bias).As<float>(),
      router,
      BalancingLossOf(x, gemm, k, score_function, loss_coeff, sequence_loss, loss_counts),
      loss->data<float>(),
      logits ? logits->data<float>() : nullptr,
      static_cast<int64_t*>(load.memory)};
  if (!RunFusedRouter(ctx, op)) ComposeRouter(ctx, op, score_function);
}

template <typename T, typename Context>
void MoeRouterInferKernel(const Context& ctx, const Tensor& x, const Tensor& weight,
                          const Tensor& logit_bias, const Tensor& bias, int64_t k,
                          const std::string& score_function, bool normalize, float norm_min,
                          float scaling_factor, int64_t num_groups,
                          std::optional<int64_t> group_topk, int64_t group_score_k,
                          bool rank_by_logits, float loss_coeff, bool sequence_loss, Tensor* ids,
                          Tensor* weights, Tensor* loss) {
  MoeRouterKernel<T>(ctx, x, weight, logit_bias, bias, {}, k, score_function, normalize, norm_min,
                     scaling_factor, num_groups, group_topk, group_score_k, rank_by_logits,
                     loss_coeff, sequence_loss, ids, weights, loss, nullptr, nullptr, nullptr);
}

// Has `drop` also give the terms of each sequence's balancing loss, and adds those up. Returns what
// FinishLoss needs to average them.
template <typename Context>
FinishLoss DropPaddingWithLoss(const Context& ctx, DropPadding drop, const Tensor& logits,
                               const BalancingLoss& balancing, const std::string& score_function,
                               float coeff, float* loss) {
  Router router = NewRouter(ctx, logits, drop.k, ShareScoring(score_function));
  router.by_logits = true;
  router.scores = ctx.template Scratch<float>(logits.numel());
  ctx.Fence();
  RouteTokens(ctx, router);
  drop.loss_ids = router.expert_id;
  drop.shares = router.scores;
  drop.sequence_length = balancing.sequence_length.value();
  ForEachAsTeam(ctx, router.pairs.tokens, drop.experts, drop);

  const int32_t sequences = balancing.sequences, experts = drop.experts;
  const int64_t bins = int64_t{sequences} * experts;
  Require(bins <= INT32_MAX, "x's sequences times the experts must be below 2^31 with a mask, ",
          "but are ", sequences, " * ", experts);
  int64_t* counts = ctx.template Scratch<int64_t>(bins);
  ctx.Fence();
  CountValues(ctx, Histogram<int32_t, int64_t>{drop.loss_ids, router.pairs.total(), 0,
                                               static_cast<int32_t>(bins), counts});
  const SlopesOfSequence slopes{counts,
                                drop.k,
                                experts,
                                double{coeff} * experts / drop.k,
                                ctx.template Scratch<float>(bins),
                                ctx.template Scratch<int32_t>(sequences)};
  ForEachAsTeam(ctx, sequences, experts, slopes);
  auto sum = PlainAuxLoss(drop.shares, drop.sequence_length, experts, slopes.slopes, 1, loss);
  sum.sequences = sequences;
  ComputeAuxLoss(ctx, sum);
  return {loss, slopes.has_tokens, sequences};
}

template <typename T, typename Context>
void MoeRouterInferExtKernel(const Context& ctx, const Tensor& x, const Tensor& weight,
                             const Tensor& logit_bias, const Tensor& bias,
                             const Tensor& gate_weight, const Tensor& mask, int64_t k,
                             const std::string& score_function, bool normalize, float norm_min,
                             float scaling_factor, int64_t num_groups,
                             std::optional<int64_t> group_topk, int64_t group_score_k,
                             bool rank_by_logits, float loss_coeff, bool sequence_loss,
                             float z_loss_coeff, bool keep_logits, Tensor* ids, Tensor* weights,
                             Tensor* loss, Tensor* logits, Tensor* shared_ids,
                             Tensor* shared_weights) {
  const RouterGemm gemm = RouterGemmOf(x, weight);
  if (gemm.tokens == 0) return FillZero(ctx, loss);
  const bool loss_waits = mask.present && loss_coeff != 0, has_z_loss = z_loss_coeff != 0;
  const Shape table = {gemm.tokens, gemm.experts};
  Tensor all_logits = keep_logits                ? ViewOf(logits->memory, table, DType::kFloat32)
                      : loss_waits || has_z_loss ? ScratchTensor(ctx, table, DType::kFloat32)
                                                 : Tensor{};
  MoeRouterKernel<T>(ctx, x, weight, logit_bias, bias, {}, k, score_function, normalize, norm_min,
                     scaling_factor, num_groups, group_topk, group_score_k, rank_by_logits,
                     loss_waits ? 0 : loss_coeff, sequence_loss, ids, weights, loss,
                     all_logits.present ? &all_logits : nullptr, nullptr, nullptr);
  if (gate_weight.present) {  // a router with one expert, whose weight is its sigmoid
    Tensor only_id = ScratchTensor(ctx, shared_weights->shape, DType::kInt32);
    Tensor no_loss = ScratchTensor(ctx, {}, DType::kFloat32);
    ctx.Fence();
    MoeRouterInferKernel<T>(ctx, x, gate_weight, {}, {}, 1, "sigmoid", false, 0, 1, 1, {}, 1, false,
                            0, false, &only_id, shared_weights, &no_loss);
  }
  if (!mask.present && !has_z_loss) return;

  DropPadding drop{TypedPtrOf(mask),
                   static_cast<int32_t>(k),
                   gemm.experts,
                   ids->data<int32_t>(),
                   TypedPtrOf(*shared_ids).As<int32_t>(),
                   weights->data<float>(),
                   TypedPtrOf(*shared_weights).As<float>(),
                   all_logits.data<float>()};
  if (has_z_loss) drop.z_terms = ctx.template Scratch<float>(gemm.tokens);
  FinishLoss finish{loss->data<float>()};
  if (loss_waits) {
    finish = DropPaddingWithLoss(
        ctx, drop, all_logits,
        BalancingLossOf(x, gemm, k, score_function, loss_coeff, sequence_loss, nullptr),
        score_function, loss_coeff, finish.loss);
  } else {
    ForEachAsTeam(ctx, gemm.tokens, gemm.experts, drop);
  }
  if (has_z_loss) finish.z_terms = drop.z_terms, finish.tokens = gemm.tokens;
  finish.z_coeff = z_loss_coeff;
  if (has_z_loss || finish.sequences > 1) ForEachAsTeam(ctx, 1, gemm.tokens, finish);
}

// Sums runs of rows side by side, and then those sums.
template <typename Context>
void SumColumns(const Context& ctx, const Tensor& rows, float* out) {
  constexpr int64_t kRuns = 32;
  const auto count = static_cast<int32_t>(rows.dim(0));
  const Groups runs{{}, kRuns, count, static_cast<int32_t>(CeilDiv(count, kRuns))};
  const PartialSums parts{ctx.template Scratch<float>(kRuns * rows.dim(1)), kRuns, rows.dim(1)};
  SumGroups(ctx, {QuantSource::Plain(rows), runs, TypedPtrAt(parts.data)});
  ForEach(ctx, parts.size, AddParts{parts, out});
}

template <typename T, typename Context>
void MoeRouterBackwardKernel(const Context& ctx, const Tensor& x, const Tensor& weight,
                             const Tensor& ids, const Tensor& logits, const Tensor& loss_counts,
                             const Tensor& weights_grad, const Tensor& loss_grad,
                             const Tensor& logits_grad, const Tensor& x_link_grad,
                             const std::string& score_function, bool normalize, float norm_min,
                             float scaling_factor, float loss_coeff, bool sequence_loss,
                             Tensor* x_grad, Tensor* weight_grad, Tensor* logit_bias_grad) {
  const RouterGemm gemm = RouterGemmOf(x, weight);
  if (gemm.tokens == 0) {
    FillZero(ctx, weight_grad);
    return FillZero(ctx, logit_bias_grad);
  }
  Tensor total = ScratchTensor(ctx, {gemm.tokens, gemm.experts}, DType::kFloat32);
  MoeRouterGrad sources{
      NewRouterGrad(logits, RouteScoring(score_function, normalize, norm_min, scaling_factor), &ids,
                    &total),
      BalancingLossOf(x, gemm, ids.dim(-1), score_function, loss_coeff, sequence_loss,
                      &loss_counts),
      loss_grad.data<float>(), logits_grad.data<float>()};
  sources.weights.weights_grad = TypedPtrOf(weights_grad);
  const RouterDgrad dgrad{gemm, TypedPtrOf(x_link_grad).memory, TypedPtrOf(*x_grad).memory};
  const LogitsGrad grad =
      RunMoeRouterGrad(ctx, sources, gemm.tokens, dgrad.x_grad && WantsRounded(ctx, dgrad));
  if (dgrad.x_grad) RunRouterDgrad(ctx, dgrad, grad);
  if (weight_grad->numel() > 0) {
    float* out = weight_grad->data<float>();
    const PartialSums parts = RouterWgrad(ctx, gemm, grad.values, out);
    if (parts.count > 1) ForEach(ctx, parts.size, AddParts{parts, out});
  }
  if (logit_bias_grad->numel() > 0) SumColumns(ctx, total, logit_bias_grad->data<float>());
}

}  // namespace pmo
