// From each token's logits to its k best experts and their weights.
#pragma once

#include "kernels/funcs/scores.h"

namespace pmo {

// Equal runs of adjacent experts. Only those in the best `kept` groups can be chosen.
struct ExpertGroups {
  int32_t count = 1;
  int32_t kept = 1;
  int32_t scored = 1;  // a group's score is the sum of this many best values, best first

  PMO_HOST_DEVICE bool limit_choice() const { return kept < count; }
};

// Sums over a token's experts add up kShares runs of adjacent experts in order, and sums over its
// choices add up every kShares-th one. Then the partial sums are added pairwise. A GPU gives each
// part to one lane, and the CPU follows it.
inline constexpr int kShares = 8;

// The logits and the bias are inputs of the op: on a GPU they are read while an earlier kernel
// runs.
struct Router {
  TypedPtr logits;  // [tokens, experts]
  PairCount pairs;
  int32_t experts;
  const float* bias = nullptr;  // [experts]; added for ranking only
  Scoring scoring = {};
  ExpertGroups groups = {};  // these and the [tokens, experts] outputs need a score function
  bool by_logits = false;    // whether the ranking is by logit + bias, whatever the scores

  int32_t* expert_id;  // [tokens, k], best first; ties go to the lower expert or group
  float* weights;      // [tokens, k]
  // The outputs below may be null.
  int64_t* counts = nullptr;  // [sequences, experts], of equally many tokens each
  int32_t sequences = 1;
  TypedPtr weights_by_expert = {};  // [tokens, experts]; 0 if not chosen
  bool* chosen = nullptr;           // [tokens, experts]
  float* scores = nullptr;          // [tokens, experts], if they are normalised over all

  // A softmax over the chosen experts alone takes no bias. One over all keeps the logits' order,
  // which is exact even where the scores underflow.
  PMO_HOST_DEVICE bool RanksByLogit(ScoreFunction function) const {
    if (by_logits || function != ScoreFunction::kSoftmax) return by_logits;
    return !scoring.over_all || (!bias && !groups.limit_choice());
  }

  PMO_ELEMENT void WriteChoice(int32_t token, int32_t choice, int32_t expert, float score,
                               float chosen_sum) const {
    if (scoring.over_chosen) score /= scoring.Denominator(chosen_sum);
    if (scoring.scale != 1) score *= scoring.scale;
    weights[token * pairs.k + choice] = score;
    const int64_t cell = int64_t{token} * experts + expert;
    if (weights_by_expert) weights_by_expert.Store(cell, score);
    if (chosen) chosen[cell] = true;
  }
};

// What turns one token's logits into its scores.
struct TokenScale {
  float shift = 0;
  float gain = 1;

  PMO_ELEMENT float Score(ScoreFunction function, float z) const {
    if (function == ScoreFunction::kIdentity) return z;
    return backend::MulNoFma(RawScore(function, z, shift), gain);
  }
};

// The key of a group's score. key_at(i) is the key of its expert i.
template <typename KeyAt>
PMO_ELEMENT uint32_t GroupKey(int32_t size, int32_t scored, const KeyAt& key_at) {
  float sum = 0;
  uint32_t highest_left = UINT32_MAX;
  while (scored > 0) {
    uint32_t best = 0;
    int32_t copies = 0;
    for (int32_t i = 0; i < size; ++i) {
      const uint32_t key = key_at(i);
      if (key > highest_left || key < best) continue;
      copies = key == best ? copies + 1 : 1;
      best = key;
    }
    for (; copies > 0 && scored > 0; --copies, --scored) sum += ValueOfKey(best);
    highest_left = best - 1;
  }
  return RankingKey(sum);
}

PMO_ELEMENT bool IsGroupKept(const ExpertGroups& groups, const uint32_t* keys, int32_t group) {
  int32_t ahead = 0;
  for (int32_t other = 0; other < groups.count; ++other) {
    ahead += keys[other] > keys[group] || (keys[other] == keys[group] && other < group);
  }
  return ahead < groups.kept;
}

void RouteTokens(const CpuContext& ctx, const Router& router);
void RouteTokens(const GpuContext& ctx, const Router& router);

}  // namespace pmo
