// The router's gradient, and the small functors around it.
#pragma once

#include "kernels/funcs/for_each.h"
#include "kernels/funcs/router.h"

namespace pmo {

// The index is a token. The selection is held fixed, and the scores are computed again.
struct RouterGrad {
  TypedPtr logits;  // [tokens, experts]
  int32_t experts;
  Scoring scoring;
  // The experts whose weights have a gradient: [tokens, k], or null for all, with k = experts.
  const int32_t* expert_id;
  int32_t k;
  TypedPtr logits_grad;

  // The weights' gradient: [tokens, k], or [tokens, experts].
  TypedPtr weights_grad = {};
  bool by_expert = false;
  // Or else it is *loss_grad * counts[sequence, expert].
  const float* loss_grad = nullptr;
  const int64_t* counts = nullptr;
  Divisor sequence_length{};

  PMO_ELEMENT float Incoming(int32_t token, int32_t choice, int32_t expert) const {
    if (counts) return counts[int64_t{sequence_length.Divide(token).quotient} * experts + expert];
    return weights_grad.Load(by_expert ? int64_t{token} * experts + expert
                                       : int64_t{token} * k + choice);
  }

  // Only a softmax over all experts passes gradient to experts that were not chosen.
  PMO_ELEMENT bool Spreads() const {
    return scoring.function == ScoreFunction::kSoftmax && scoring.over_all;
  }

  template <typename Team>
  PMO_ELEMENT void operator()(const Team& team, int64_t token) const {
    const int64_t row = token * experts;
    const auto for_each_expert = [&](const auto& visit) {
      for (int64_t e = team.rank(); e < experts; e += team.size()) visit(e, logits.Load(row + e));
    };
    TokenScale scale;
    if (Spreads()) {
      float highest = -INFINITY;
      typename Team::Total total = 0;
      for_each_expert([&](int32_t, float z) { highest = fmaxf(highest, z); });
      scale.shift = team.Max(highest);
      for_each_expert([&](int32_t, float z) { total += Exp(z - scale.shift); });
      scale.gain = 1 / team.Sum(total);
    } else if (scoring.function == ScoreFunction::kSoftmax) {
      scale.shift = logits.Load(row + expert_id[token * k]);
    }
    const auto store_all = [&](float shared) {
      if (!expert_id) return;
      for_each_expert([&](int32_t e, float z) {
        logits_grad.Store(row + e, shared == 0 ? 0 : -shared * scale.Score(scoring.function, z));
      });
      team.Sync();
    };
    Compute(team, token, scale, store_all, [&](int32_t e, float grad, float shared) {
      logits_grad.Store(row + e, grad - shared);
    });
  }

  // Calls for_all(shared): each expert's gradient has a term of -shared * its score. Then calls
  // for_chosen(expert, its further term, the first term negated) for each choice.
  template <typename Team, typename ForAll, typename ForChosen>
  PMO_ELEMENT void Compute(const Team& team, int64_t token, const TokenScale& scale,
                           const ForAll& for_all, const ForChosen& for_chosen) const {
    const auto for_each_choice = [&](const auto& visit) {
      for (int64_t j = team.rank(); j < k; j += team.size()) {
        const int32_t e = expert_id ? expert_id[token * k + j] : j;
        visit(j, e, logits.Load(token * experts + e));
      }
    };
    const ScoreFunction function = scoring.function;
    const bool softmax = function == ScoreFunction::kSoftmax, spreads = Spreads();
    const bool normalised = scoring.over_chosen || (scoring.over_all && !softmax);

    using Total = typename Team::Total;
    Total sum = 0;
    if (normalised) {
      for_each_choice([&](int32_t, int32_t, float z) { sum += scale.Score(function, z); });
      sum = team.Sum(sum);
    }
    const float denominator = normalised ? scoring.Denominator(sum) : 1;
    // Weights that add up to 1 pass on only the differences between their gradients, which are
    // small for similar ones. Taking one of them off all the others keeps those digits.
    const bool adds_to_one =
        normalised ? !(sum + scoring.epsilon < scoring.floor) : spreads && !expert_id;
    const float base = adds_to_one ? Incoming(token, 0, expert_id ? expert_id[token * k] : 0) : 0;
    Total mean = 0;
    for_each_choice([&](int32_t j, int32_t e, float z) {
      mean += (Incoming(token, j, e) - base) * (scale.Score(function, z) / denominator);
    });
    mean = team.Sum(mean) - base * (scoring.epsilon / denominator);

    // For such weights, a softmax's own normalisation cancels out.
    const float factor = counts ? scoring.scale * *loss_grad : scoring.scale;
    const float shared = spreads && !adds_to_one ? factor * mean : 0;
    for_all(shared);
    for_each_choice([&](int32_t j, int32_t e, float z) {
      const float incoming = Incoming(token, j, e) - base - (adds_to_one ? mean : 0);
      const float slope = RawScoreSlope(function, z, scale.Score(function, z));
      for_chosen(e, factor * incoming * (slope / denominator), shared * slope);
    });
  }
};

// The index is a byte of [tokens, ceil(experts / 8)]. Low bit first.
struct PackChoices {
  const int32_t* expert_id;
  int32_t k;
  Divisor bytes_per_token;
  uint8_t* bits;

  PMO_ELEMENT void operator()(int64_t byte) const {
    const auto [token, place] = bytes_per_token.Divide(byte);
    uint8_t packed = 0;
    for (int32_t j = 0; j < k; ++j) {
      const int32_t expert = expert_id[token * k + j];
      if (expert / 8 == place) packed |= 1 << expert % 8;
    }
    bits[byte] = packed;
  }
};

// One index. Integer loads are exact in float64, so an expert exactly at the mean does not move.
struct StepBias {
  const float* bias;
  TypedPtr load;
  int32_t experts;
  float rate;
  float* out;

  template <typename Team>
  PMO_ELEMENT void operator()(const Team& team, int64_t) const {
    double total = 0;
    for (int64_t e = team.rank(); e < experts; e += team.size()) total += load.LoadCount(e);
    total = team.Sum(total);
    for (int64_t e = team.rank(); e < experts; e += team.size()) {
      const double share = load.LoadCount(e) * experts;
      out[e] = bias[e] + (share < total ? rate : share > total ? -rate : share == total ? 0 : NAN);
    }
  }
};

// The index is an expert. out = gain * counts / tokens^2, or 0 if there are no tokens.
struct ScaleCounts {
  TypedPtr counts;
  double gain;
  double tokens;
  TypedPtr device_tokens;  // if set, it holds `tokens`
  float* out;

  PMO_ELEMENT void operator()(int64_t expert) const {
    const double n = device_tokens ? device_tokens.LoadCount(0) : tokens;
    out[expert] = n == 0 ? 0 : gain * counts.LoadCount(expert) / (n * n);
  }
};

}  // namespace pmo
