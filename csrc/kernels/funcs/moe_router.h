// The whole router: from x to the choices, the load and the balancing loss, and back to the logits.
#pragma once

#include "kernels/funcs/router_functors.h"
#include "kernels/funcs/router_gemm.h"

namespace pmo {

// loss = gain * the sum over tokens and experts of counts[the token's sequence, e] * share[t, e].
// A share is a score over the token's sum of them. The counts are of the k largest logits, with no
// bias and no groups.
struct BalancingLoss {
  float gain;     // 0 skips the loss
  float epsilon;  // is added to that sum
  int32_t sequences;
  Divisor sequence_length;
  int64_t* counts;  // [sequences, experts]; null in a forward pass that need not keep them
};

struct MoeRouter {
  RouterGemm gemm;
  const float* logit_bias;  // may be null
  Router router;            // without logits and counts
  BalancingLoss balancing;
  float* loss;
  // The outputs below may be null.
  float* logits = nullptr;
  int64_t* load = nullptr;  // [experts]; the choices are added to it
};

// Returns false, having done nothing, if the op must be composed of the primitives.
inline bool RunFusedRouter(const CpuContext&, const MoeRouter&) { return false; }
bool RunFusedRouter(const GpuContext& ctx, const MoeRouter& op);

// The index is an expert.
struct AddLoad {
  const int64_t* counts;  // [sequences, experts]
  int32_t sequences;
  int32_t experts;
  int64_t* load;

  PMO_ELEMENT void operator()(int64_t expert) const {
    uint64_t total = load[expert];  // wraps around, as a GPU's atomic addition does
    for (int64_t s = 0; s < sequences; ++s) total += counts[s * experts + expert];
    load[expert] = total;
  }
};

// The sum of what reaches the logits through the weights, through the loss and directly. Any of
// the three gradients may be null. The index is a token.
struct MoeRouterGrad {
  RouterGrad weights;  // of float32 logits
  BalancingLoss balancing;
  const float* loss_grad;
  const float* given;  // [tokens, experts]

  template <typename Team>
  PMO_ELEMENT void operator()(const Team& team, int64_t token) const {
    const int64_t first = token * weights.experts;
    float* row = weights.logits_grad.As<float>() + first;
    for (int32_t e = team.rank(); e < weights.experts; e += team.size()) {
      row[e] = weights.logits.As<float>()[first + e];
    }
    TurnIntoGradient(team, token, row);
  }

  // `row` holds the token's logits. Each score is computed once, and waits there.
  template <typename Team>
  PMO_ELEMENT void TurnIntoGradient(const Team& team, int64_t token, float* row) const {
    const ScoreFunction function = weights.scoring.function;
    const bool softmax = function == ScoreFunction::kSoftmax;
    const int32_t experts = weights.experts;
    const auto for_each_expert = [&](const auto& visit) {
      for (int32_t e = team.rank(); e < experts; e += team.size()) visit(e);
    };
    TokenScale scale;
    if (softmax) {
      float highest = -INFINITY;
      for_each_expert([&](int32_t e) { highest = fmaxf(highest, row[e]); });
      scale.shift = team.Max(highest);
    }

    // Shares add up to 1, so only the differences between counts matter.
    const int64_t* counts =
        balancing.counts + int64_t{balancing.sequence_length.Divide(token).quotient} * experts;
    const int32_t base = counts[0];
    const auto count = [&](int32_t e) -> float { return static_cast<int32_t>(counts[e]) - base; };
    typename Team::Total sum = 0, weighted = 0;
    for_each_expert([&](int32_t e) {
      row[e] = RawScore(function, row[e], scale.shift);
      sum += row[e];
      weighted += count(e) * row[e];
    });
    const float gain = 1 / (team.Sum(sum) + balancing.epsilon);
    const float mean = (team.Sum(weighted) - base * balancing.epsilon) * gain;
    const float factor = loss_grad ? balancing.gain * *loss_grad : 0;
    if (softmax) scale.gain = gain;

    const float* logits = weights.logits.As<float>() + token * experts;
    const auto for_all = [&](float shared) {
      for_each_expert([&](int32_t e) {
        const float slope = RawScoreSlope(function, logits[e], row[e]) * gain;
        row[e] = slope * (factor * (count(e) - mean) - shared);
        if (given) row[e] += given[token * experts + e];
      });
      team.Sync();
    };
    if (!weights.weights_grad) return for_all(0);
    weights.Compute(team, token, scale, for_all,
                    [&](int32_t e, float grad, float) { row[e] += grad; });
  }
};

#ifndef __CUDACC__
inline LogitsGrad RunMoeRouterGrad(const CpuContext& ctx, const MoeRouterGrad& grad, int32_t tokens,
                                   bool /*rounded_too*/) {
  ForEachAsTeam(ctx, tokens, grad.weights.experts, grad);
  return {grad.weights.logits_grad.As<float>()};
}
#endif
LogitsGrad RunMoeRouterGrad(const GpuContext& ctx, const MoeRouterGrad& grad, int32_t tokens,
                            bool rounded_too);

}  // namespace pmo
