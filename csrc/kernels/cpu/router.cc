#include "kernels/funcs/router.h"

#include <algorithm>

#include "kernels/cpu/loops.h"

namespace pmo {
namespace {

constexpr int64_t kTokensPerTask = 32;

float SumOfShares(float (&shares)[kShares]) {
  for (int step = 1; step < kShares; step *= 2) {
    for (int i = 0; i < kShares; i += 2 * step) shares[i] += shares[i + step];
  }
  return shares[0];
}

// Routes one token after another, in memory of its own.
template <ScoreFunction kFunction>
class TokenRouter {
 public:
  static int64_t WordsNeeded(const Router& router) {
    return int64_t{3} * router.experts + router.groups.count + router.pairs.k;
  }

  TokenRouter(const Router& router, uint32_t* words)
      : router_(router),
        experts_(router.experts),
        logits_(reinterpret_cast<float*>(words)),
        scores_(logits_ + experts_),
        keys_(words + int64_t{2} * experts_),
        group_keys_(keys_ + experts_),
        best_keys_(group_keys_ + router.groups.count) {}

  void Route(int32_t token) {
    const int64_t row = int64_t{token} * experts_;
    for (int32_t e = 0; e < experts_; ++e) logits_[e] = router_.logits.Load(row + e);
    const bool scores_follow_choice =
        kFunction == ScoreFunction::kSoftmax && !router_.scoring.over_all;
    if (!scores_follow_choice) ComputeScores();
    if (router_.scores) std::copy_n(scores_, experts_, router_.scores + row);
    const float* ranked = router_.RanksByLogit(kFunction) ? logits_ : scores_;
    for (int32_t e = 0; e < experts_; ++e) {
      keys_[e] = RankingKey(router_.bias ? ranked[e] + router_.bias[e] : ranked[e]);
    }
    if (router_.groups.limit_choice()) ExcludeGroups();
    int32_t* ids = router_.expert_id + token * router_.pairs.k;
    Choose(ids);
    for (int32_t j = 0; scores_follow_choice && j < router_.pairs.k; ++j) {
      scores_[ids[j]] = RawScore(kFunction, logits_[ids[j]], logits_[ids[0]]);
    }

    float shares[kShares] = {};
    for (int32_t j = 0; j < router_.pairs.k; ++j) shares[j % kShares] += scores_[ids[j]];
    const float sum = SumOfShares(shares);
    for (int32_t e = 0; e < experts_; ++e) {
      if (router_.weights_by_expert) router_.weights_by_expert.Store(row + e, 0.f);
      if (router_.chosen) router_.chosen[row + e] = false;
    }
    for (int32_t j = 0; j < router_.pairs.k; ++j) {
      router_.WriteChoice(token, j, ids[j], scores_[ids[j]], sum);
    }
  }

 private:
  void ComputeScores() {
    uint32_t highest = 0;
    if (kFunction == ScoreFunction::kSoftmax) {
      for (int32_t e = 0; e < experts_; ++e) highest = Max(highest, RankingKey(logits_[e]));
    }
    const float shift = ValueOfKey(highest);
    for (int32_t e = 0; e < experts_; ++e) scores_[e] = RawScore(kFunction, logits_[e], shift);
    if (!router_.scoring.over_all) return;
    float shares[kShares] = {};
    const int64_t share = CeilDiv(experts_, kShares);
    for (int i = 0; i < kShares; ++i) {
      for (int64_t e = i * share; e < Min<int64_t>((i + 1) * share, experts_); ++e) {
        shares[i] += scores_[e];
      }
    }
    const float gain = 1 / (SumOfShares(shares) + router_.scoring.epsilon);
    for (int32_t e = 0; e < experts_; ++e) scores_[e] *= gain;
  }

  void ExcludeGroups() {
    const ExpertGroups& groups = router_.groups;
    const int32_t size = experts_ / groups.count;
    for (int32_t g = 0; g < groups.count; ++g) {
      group_keys_[g] =
          GroupKey(size, groups.scored, [&](int32_t i) { return keys_[g * size + i]; });
    }
    for (int32_t g = 0; g < groups.count; ++g) {
      if (!IsGroupKept(groups, group_keys_, g)) std::fill_n(keys_ + g * size, size, 0);
    }
  }

  // Insertion into a sorted list of k: most experts fail the first comparison.
  void Choose(int32_t* ids) {
    const int32_t k = router_.pairs.k;
    for (int32_t expert = 0; expert < experts_; ++expert) {
      const uint32_t key = keys_[expert];
      if (expert >= k && key <= best_keys_[k - 1]) continue;
      int32_t place = Min(expert, k - 1);
      for (; place > 0 && best_keys_[place - 1] < key; --place) {
        best_keys_[place] = best_keys_[place - 1];
        ids[place] = ids[place - 1];
      }
      best_keys_[place] = key;
      ids[place] = expert;
    }
  }

  const Router& router_;
  const int32_t experts_;
  float* logits_;
  float* scores_;
  uint32_t* keys_;
  uint32_t* group_keys_;
  uint32_t* best_keys_;
};

template <ScoreFunction kFunction>
void RouteAll(const CpuContext& ctx, const Router& router) {
  const int64_t tasks = CeilDiv(router.pairs.tokens, kTokensPerTask);
  const int64_t words = TokenRouter<kFunction>::WordsNeeded(router);
  uint32_t* memory = ctx.Scratch<uint32_t>(tasks * words);
  cpu::ParallelFor(tasks, kTokensPerTask * router.experts, [&](int64_t task) {
    cpu::WithFma([&] {
      TokenRouter<kFunction> token_router(router, memory + task * words);
      const int64_t end = Min<int64_t>((task + 1) * kTokensPerTask, router.pairs.tokens);
      for (int64_t token = task * kTokensPerTask; token < end; ++token) token_router.Route(token);
    });
  });
}

}  // namespace

void RouteTokens(const CpuContext& ctx, const Router& router) {
  VisitScoreFunction(router.scoring.function,
                     [&](auto function) { RouteAll<decltype(function)::value>(ctx, router); });
  if (!router.counts) return;
  for (int32_t sequence = 0, pair = 0; sequence < router.sequences; ++sequence) {
    int64_t* counts = router.counts + int64_t{sequence} * router.experts;
    std::fill_n(counts, router.experts, 0);
    for (const int32_t end = pair + router.pairs.total() / router.sequences; pair < end; ++pair) {
      ++counts[router.expert_id[pair]];
    }
  }
}

}  // namespace pmo
