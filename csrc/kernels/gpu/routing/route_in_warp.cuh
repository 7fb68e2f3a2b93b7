// Eight lanes choose one token's experts.
//
// Each lane turns its share of the logits into keys and sorts out its best eight. Eight rounds then
// take the highest head of the lanes' lists, and lane j looks up which expert had the j-th key. So
// only keys are sorted, never indices, and ties cost nothing extra. A larger k repeats all this.
//
// A warp for each token would spend most of its instructions on 32 copies of the same bookkeeping.
// The kernel is short enough for its own cold code to matter, so common sizes get a lean copy of
// it.
#pragma once

#include "kernels/gpu/routing/router_shares.cuh"

namespace pmo::gpu {

inline constexpr int kMaxWarps = 8;
inline constexpr int kSharedWords = 12 << 10;

// A kernel's kShare is one of these, or else the size of every share. Then the logits and the bias
// are aligned, k <= kShares, and any groups are the shares.
inline constexpr int kAnySize = 0;
inline constexpr int kSpilled = -1;  // so many experts that the shares are in global memory

// How far to unroll loops over a share's chunks.
template <int kShare>
inline constexpr int kChunks = kShare > 0 ? kShare / kChunk : 1;

// How a warp holds a router's tokens.
struct SharePlan {
  bool group_is_share;  // so a lane's list already holds its group's best values
  ShareLayout layout;

  explicit SharePlan(const Router& router)
      : group_is_share(router.groups.limit_choice() && router.groups.count == kShares &&
                       router.groups.scored <= kChunk),
        layout(router.experts, router.bias,
               router.groups.limit_choice() && !group_is_share ? router.groups.count : 0) {}

  template <int kShare>
  PMO_DEVICE ShareLayout LayoutFor() const {
    constexpr ShareLayout kFixedLayout(kShare > 0 ? kShare * kShares : 1, true, 0);
    return kShare > 0 ? kFixedLayout : layout;
  }

  // Calls visit(Constant<kShare>) with the leanest kernel's kShare, for aligned inputs.
  template <typename Visitor>
  void VisitShare(const Router& router, const Visitor& visit) const {
    if (router.pairs.k <= kShares && (group_is_share || !router.groups.limit_choice())) {
      if (router.experts == 64) return visit(Constant<8>{});
      if (router.experts == 128) return visit(Constant<16>{});
      if (router.experts == 256) return visit(Constant<32>{});
    }
    visit(Constant<kAnySize>{});
  }
};

// One lane's view of its token.
template <int kShare>
struct Share {
  uint32_t* words;  // logits, and later their keys
  int32_t size;     // may be 0 or less
  int32_t padded;

  PMO_DEVICE Share(const ShareLayout& layout, uint32_t* memory)
      : words(memory + Lane() * layout.stride),
        size(kShare > 0 ? kShare
                        : Min(layout.share.value(),
                              layout.experts.value() - ShareOfLane() * layout.share.value())),
        padded(layout.padded) {}

  // The lane's share of the bias, in the warp's memory.
  PMO_DEVICE static const uint32_t* OfBias(const ShareLayout& layout, const uint32_t* memory) {
    return memory + layout.bias_at + ShareOfLane() * layout.stride;
  }

  // Calls visit(z, whether it is a logit and not padding).
  template <typename Visitor>
  PMO_DEVICE void ForEachLogit(const Visitor& visit) const {
#pragma unroll kChunks < kShare>
    for (int32_t first = 0; first < padded; first += kChunk) {
      const EightKeys chunk = LoadChunk(words + first);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) visit(BitCast<float>(chunk[i]), first + i < size);
    }
  }

  // Writes the keys of value(source, bias). Both are laid out as the share, and `bias` may be null.
  // Padding gets the key 0.
  template <typename Value>
  PMO_DEVICE void SetKeys(const uint32_t* source, const uint32_t* bias, const Value& value) const {
#pragma unroll kChunks < kShare>
    for (int32_t first = 0; first < padded; first += kChunk) {
      EightKeys chunk = LoadChunk(source + first);
      const EightKeys biases = bias ? LoadChunk(bias + first) : EightKeys{};
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        chunk[i] = RankingKey(value(BitCast<float>(chunk[i]), BitCast<float>(biases[i])));
      }
      if (first + kChunk > size) {
#pragma unroll
        for (int i = 0; i < kChunk; ++i) chunk[i] = first + i < size ? chunk[i] : 0;
      }
      StoreChunk(words + first, chunk);
    }
  }

  PMO_DEVICE EightKeys BestKeys() const {
    EightKeys best;
#pragma unroll kChunks < kShare>
    for (int32_t first = 0; first < padded; first += kChunk) {
      EightKeys chunk = LoadChunk(words + first);
      Sort(chunk);
      if (first > 0) KeepHighest(chunk, best);
      best = chunk;
    }
    return best;
  }
};

template <ScoreFunction kFunction, int kShare>
PMO_DEVICE float ShiftOf(const Share<kShare>& share) {
  if (kFunction != ScoreFunction::kSoftmax) return 0;
  float highest = -INFINITY;
  share.ForEachLogit([&](float z, bool real) { highest = fmaxf(highest, real ? z : -INFINITY); });
  return OverShares(highest, [](float a, float b) { return fmaxf(a, b); });
}

PMO_DEVICE bool IsShareKept(const ExpertGroups& groups, const EightKeys& best) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    if (i < groups.scored) sum += ValueOfKey(best[i]);
  }
  const uint32_t key = RankingKey(sum);
  int ahead = 0;
#pragma unroll
  for (int distance = 1; distance < kShares; ++distance) {
    const uint32_t other = ShflXor(key, distance);
    ahead += other > key || (other == key && (Lane() ^ distance) < Lane());
  }
  return ahead < groups.kept;
}

// For groups of any size: a lane takes every eighth group.
PMO_DEVICE void ClearExcludedGroups(const ExpertGroups& groups, const ShareLayout& layout,
                                    uint32_t* keys, uint32_t* group_keys) {
  const int32_t size = layout.experts.value() / groups.count;
  SyncWarp();
#pragma unroll 1
  for (int32_t g = ShareOfLane(); g < groups.count; g += kShares) {
    group_keys[g] = GroupKey(size, groups.scored,
                             [&](int32_t i) { return keys[layout.PlaceOf(g * size + i)]; });
  }
  SyncWarp();
#pragma unroll 1
  for (int32_t g = ShareOfLane(); g < groups.count; g += kShares) {
    if (IsGroupKept(groups, group_keys, g)) continue;
#pragma unroll 1
    for (int32_t i = 0; i < size; ++i) keys[layout.PlaceOf(g * size + i)] = 0;
  }
  SyncWarp();
}

struct Winner {
  uint32_t key = 0;
  int share = 0;
};

// Lane j of the token gets the j-th highest key of all the lists, for j below `count`.
PMO_DEVICE Winner MergeLists(EightKeys list, int count) {
  Winner mine;
#pragma unroll 1
  for (int round = 0; round < count; ++round) {
    const uint32_t key = OverShares(list[0], [](uint32_t a, uint32_t b) { return Max(a, b); });
    const int share = FirstLane(Ballot(list[0] == key) >> FirstLaneOfToken());
    if (ShareOfLane() == round) mine = {key, share};
    if (ShareOfLane() == share) {
#pragma unroll
      for (int i = 0; i + 1 < kChunk; ++i) list[i] = list[i + 1];
    }
  }
  return mine;
}

// Where in its share the winner's key lies. Equal keys of one share won in consecutive rounds, and
// take their places in order.
template <int kShare>
PMO_DEVICE int32_t FindInShare(const Winner& winner, const uint32_t* keys, int32_t padded) {
  const uint32_t key_before = Shfl(winner.key, Lane() - 1);
  const int share_before = Shfl(winner.share, Lane() - 1);
  const LaneMask starts_run =
      Ballot(ShareOfLane() == 0 || key_before != winner.key || share_before != winner.share);
  int to_skip = LeadingZeros(starts_run << (kWarpSize - 1 - Lane()));
  int32_t found = 0;
  constexpr int kSpan = kShare > 0 ? kShare : kChunk;
#pragma unroll 1
  for (int32_t first = 0; first < padded; first += kSpan) {
    uint32_t matches = 0;
#pragma unroll
    for (int start = 0; start < kSpan; start += kChunk) {
      const EightKeys chunk = LoadChunk(keys + first + start);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) matches |= chunk[i] == winner.key ? 1u << (start + i) : 0;
    }
#pragma unroll 1
    for (; matches && to_skip > 0; --to_skip) matches &= matches - 1;
    if (matches && to_skip == 0) found = first + FirstLane(matches), to_skip = -1;
  }
  return found;
}

struct Choice {
  int32_t index;  // 0 is the best
  int32_t expert;
  uint32_t key;
  uint32_t best_key;
};

// Calls visit(Choice) for the k highest keys of the token, in the lane of the choice's index.
// `groups` count only if they are the shares.
template <int kShare, typename Visitor>
PMO_DEVICE void ForEachChoice(const ShareLayout& layout, uint32_t* memory, int32_t k,
                              const ExpertGroups& groups, bool group_is_share, bool has_token,
                              const Visitor& visit) {
  const Share<kShare> share(layout, memory);
  const bool repeats = kShare <= 0 && k > kShares;
  bool kept = true;
  uint32_t best_key = 0;
#pragma unroll 1
  for (int32_t first = 0; first < (kShare > 0 ? 1 : k); first += kShares) {
    SyncWarp();
    EightKeys best = share.BestKeys();
    if (group_is_share && first == 0) kept = IsShareKept(groups, best);
    if (!kept) best = {};
    const Winner winner = MergeLists(best, Min(k - first, kShares));
    uint32_t* keys = memory + (FirstLaneOfToken() + winner.share) * layout.stride;
    const int32_t offset = FindInShare<kShare>(winner, keys, layout.padded);
    if (first == 0) best_key = Shfl(winner.key, FirstLaneOfToken());
    if (repeats) SyncWarp();
    if (has_token && first + ShareOfLane() < k) {
      if (repeats) keys[offset] = 0;
      visit(Choice{first + ShareOfLane(), winner.share * layout.share.value() + offset, winner.key,
                   best_key});
    }
  }
}

// Writes the choices of `rows` tokens from `first_token` on, whose keys are in the warp's memory.
// Calls score_of(Choice) once for each. The lanes of a missing token work on whatever their memory
// holds, and write nothing.
template <bool kScored, int kShare, typename ScoreOf>
PMO_DEVICE void WriteChoices(const Router& router, const SharePlan& plan, int32_t first_token,
                             int32_t rows, uint32_t* memory, const ScoreOf& score_of) {
  const ShareLayout layout = plan.LayoutFor<kShare>();
  const int32_t k = router.pairs.k, token = first_token + Lane() / kShares;
  const bool repeats = kShare <= 0 && k > kShares, has_token = Lane() / kShares < rows;
  if (kScored && kShare <= 0 && router.groups.limit_choice() && !plan.group_is_share) {
    ClearExcludedGroups(router.groups, layout, memory + FirstLaneOfToken() * layout.stride,
                        memory + layout.group_keys_at + Lane() / kShares * router.groups.count);
  }
  int32_t expert = 0;
  float score = 0, sum = 0;
  const auto weigh = [&](const Choice& choice) {
    router.expert_id[token * k + choice.index] = expert = choice.expert;
    sum += score = score_of(choice);
    if (repeats) router.weights[token * k + choice.index] = score;
  };
  ForEachChoice<kShare>(layout, memory, k, router.groups, kScored && plan.group_is_share, has_token,
                        weigh);
  if (kScored) sum = SumOverShares(sum);
  if (!has_token || ShareOfLane() >= k) return;
  if (!repeats) router.WriteChoice(token, ShareOfLane(), expert, score, sum);
#pragma unroll 1
  for (int32_t choice = ShareOfLane(), pair = token * k; repeats && choice < k; choice += kShares) {
    router.WriteChoice(token, choice, router.expert_id[pair + choice],
                       router.weights[pair + choice], sum);
  }
}

}  // namespace pmo::gpu
