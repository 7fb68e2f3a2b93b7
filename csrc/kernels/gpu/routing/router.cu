// Eight lanes choose one token's experts.
//
// Each lane turns its share of the logits into keys and sorts out its best eight. Eight rounds then
// take the highest head of the lanes' lists, and lane j looks up which expert had the j-th key. So
// only keys are sorted, never indices, and ties cost nothing extra. A larger k repeats all this.
//
// A warp for each token would spend most of its instructions on 32 copies of the same bookkeeping.
// The kernel is short enough for its own cold code to matter, so common sizes get a lean copy of
// it.
#include "kernels/funcs/fill.h"
#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/routing/router_shares.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kMaxWarps = 8;
constexpr int kSharedWords = 12 << 10;

// A kernel's kShare is one of these, or else the size of every share. Then the logits and the bias
// are aligned, k <= kShares, and any groups are the shares.
constexpr int kAnySize = 0;
constexpr int kSpilled = -1;  // so many experts that the shares are in global memory

// How far to unroll loops over a share's chunks.
template <int kShare>
constexpr int kChunks = kShare > 0 ? kShare / kChunk : 1;

struct RouterLaunch {
  ShareLayout layout;
  bool vector_logits;
  bool vector_bias;
  bool group_is_share;  // so a lane's list already holds its group's best values
  int32_t sequence_length;
  Divisor blocks_per_sequence;
  uint32_t* spill;  // the warps' memory, if it does not fit into shared memory
};

// One lane's view of its token.
template <int kShare>
struct Share {
  uint32_t* words;  // logits, and later their keys
  int32_t size;     // may be 0 or less
  int32_t padded;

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

  // `bias` is laid out as the share, or null. Padding gets the key 0.
  template <typename Value>
  PMO_DEVICE void TurnIntoKeys(const uint32_t* bias, const Value& value) const {
#pragma unroll kChunks < kShare>
    for (int32_t first = 0; first < padded; first += kChunk) {
      EightKeys chunk = LoadChunk(words + first);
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
PMO_DEVICE TokenScale ScaleOverAll(const Share<kShare>& share, float epsilon) {
  TokenScale scale;
  if (kFunction == ScoreFunction::kSoftmax) {
    float highest = -INFINITY;
    share.ForEachLogit([&](float z, bool real) { highest = fmaxf(highest, real ? z : -INFINITY); });
    scale.shift = OverShares(highest, [](float a, float b) { return fmaxf(a, b); });
  }
  float sum = 0;
  share.ForEachLogit([&](float z, bool real) {
    const float score = RawScore(kFunction, z, scale.shift);
    sum += real ? score : 0;
  });
  scale.gain = 1 / (SumOverShares(sum) + epsilon);
  return scale;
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

PMO_DEVICE void ClearBytes(void* memory, int64_t first, int64_t count) {
  char* bytes = static_cast<char*>(memory) + first;
  const bool vectors = (reinterpret_cast<uintptr_t>(bytes) | count) % kVectorBytes == 0;
#pragma unroll 1
  for (int64_t i = Lane(); i < (vectors ? count / kVectorBytes : count); i += kWarpSize) {
    if (vectors) {
      reinterpret_cast<uint4*>(bytes)[i] = {};
    } else {
      bytes[i] = 0;
    }
  }
}

// Routes `rows` tokens from `first_token` on, and calls count(expert) for each choice.
template <ScoreFunction kFunction, int kShare, typename Count>
PMO_DEVICE void RouteInWarp(const Router& router, const RouterLaunch& launch, int32_t first_token,
                            int32_t rows, uint32_t* memory, const Count& count) {
  constexpr bool kScored = kFunction != ScoreFunction::kIdentity;
  constexpr bool kFixed = kShare > 0;
  constexpr ShareLayout kFixedLayout(kFixed ? kShare * kShares : 1, true, 0);
  const ShareLayout layout = kFixed ? kFixedLayout : launch.layout;
  const int32_t experts = layout.experts.value(), k = router.pairs.k;
  const bool repeats = !kFixed && k > kShares;
  const int64_t first_cell = int64_t{first_token} * experts, cells = int64_t{rows} * experts;
  constexpr int kCopies = kFixed ? kShare / 4 : 2;
  StartStaging<kCopies, /*kReused=*/false>(router.logits, first_cell, rows, kTokensPerWarp,
                                           kFixed || launch.vector_logits, layout, memory);
  if (router.bias) {
    StartStaging<kCopies, /*kReused=*/true>({const_cast<float*>(router.bias), DType::kFloat32}, 0,
                                            1, 1, kFixed || launch.vector_bias, layout,
                                            memory + layout.bias_at);
  }
  if (kScored && router.chosen) ClearBytes(router.chosen, first_cell, cells);
  if (kScored && router.weights_by_expert) {
    const int size = router.weights_by_expert.dtype == DType::kFloat32 ? 4 : 2;
    ClearBytes(router.weights_by_expert.memory, first_cell * size, cells * size);
  }
  FinishStaging();

  // The lanes of a missing token work on whatever their memory holds, and write nothing.
  const bool has_token = Lane() / kShares < rows;
  const int32_t token = first_token + Lane() / kShares, share_size = layout.share.value();
  const int64_t row = int64_t{token} * experts;
  uint32_t* token_words = memory + FirstLaneOfToken() * layout.stride;
  const Share<kShare> share{
      token_words + ShareOfLane() * layout.stride,
      kFixed ? share_size : Min(share_size, experts - ShareOfLane() * share_size), layout.padded};

  TokenScale scale;
  if (kScored && router.scoring.over_all) {
    scale = ScaleOverAll<kFunction>(share, router.scoring.epsilon);
#pragma unroll 1
    for (int32_t e = ShareOfLane(); router.scores && has_token && e < experts; e += kShares) {
      router.scores[row + e] =
          scale.Score(kFunction, BitCast<float>(token_words[layout.PlaceOf(e)]));
    }
    SyncWarp();
  }
  const bool by_logit = router.RanksByLogit(kFunction);
  if (by_logit) {
    share.TurnIntoKeys(nullptr, [](float z, float) { return z; });
  } else {
    share.TurnIntoKeys(
        router.bias ? memory + layout.bias_at + ShareOfLane() * layout.stride : nullptr,
        [&](float z, float bias) { return scale.Score(kFunction, z) + bias; });
  }
  if (kScored && !kFixed && router.groups.limit_choice() && !launch.group_is_share) {
    ClearExcludedGroups(router.groups, layout, token_words,
                        memory + layout.group_keys_at + Lane() / kShares * router.groups.count);
  }

  bool kept = true;
  int32_t expert = 0;
  float score = 0, sum = 0;
#pragma unroll 1
  for (int32_t first = 0; first < (kFixed ? 1 : k); first += kShares) {
    SyncWarp();
    EightKeys best = share.BestKeys();
    if (kScored && launch.group_is_share && first == 0) kept = IsShareKept(router.groups, best);
    if (!kept) best = {};
    const Winner winner = MergeLists(best, Min(k - first, kShares));
    uint32_t* keys = token_words + winner.share * layout.stride;
    const int32_t offset = FindInShare<kShare>(winner, keys, layout.padded);
    if (kFunction == ScoreFunction::kSoftmax && !router.scoring.over_all && first == 0) {
      scale.shift = ValueOfKey(Shfl(winner.key, FirstLaneOfToken()));
    }
    if (repeats) SyncWarp();
    if (has_token && first + ShareOfLane() < k) {
      if (repeats) keys[offset] = 0;
      expert = winner.share * share_size + offset;
      const float z = by_logit ? ValueOfKey(winner.key) : router.logits.Load(row + expert);
      router.expert_id[token * k + first + ShareOfLane()] = expert;
      count(expert);
      score = scale.Score(kFunction, z);
      sum += score;
      if (repeats) router.weights[token * k + first + ShareOfLane()] = score;
    }
  }
  if (kScored) sum = SumOverShares(sum);
  if (!has_token || ShareOfLane() >= k) return;
  if (!repeats) router.WriteChoice(token, ShareOfLane(), expert, score, sum);
#pragma unroll 1
  for (int32_t choice = ShareOfLane(), pair = token * k; repeats && choice < k; choice += kShares) {
    router.WriteChoice(token, choice, router.expert_id[pair + choice],
                       router.weights[pair + choice], sum);
  }
}

// A block stays within one sequence. It counts in shared memory while another kernel clears the
// output.
template <ScoreFunction kFunction, int kShare>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize, 1)
    RouterKernel(const Router router, const RouterLaunch launch) {
  extern __shared__ __align__(16) uint32_t shared[];
  constexpr bool kSpills = kShare == kSpilled;
  PdlLaunchDependents();
  const auto [sequence, block] = launch.blocks_per_sequence.Divide(blockIdx.x);
  const int64_t first = (int64_t{block} * WarpsPerBlock() + UniformWarp()) * kTokensPerWarp;
  const int32_t rows = Min<int64_t>(launch.sequence_length - first, kTokensPerWarp);
  const int32_t warp_words = kSpills ? 0 : launch.layout.words;
  uint32_t* memory =
      kSpills ? launch.spill + GlobalWarp() * launch.layout.words : shared + Warp() * warp_words;
  uint32_t* block_counts = shared + WarpsPerBlock() * warp_words;
  int64_t* counts = router.counts + int64_t{sequence} * router.experts;
  if (kSpills) {
    PdlWait();
  } else if (router.counts) {
#pragma unroll 1
    for (int e = threadIdx.x; e < router.experts; e += blockDim.x) block_counts[e] = 0;
    __syncthreads();
  }
  if (rows > 0) {
    RouteInWarp<kFunction, kShare>(router, launch, sequence * launch.sequence_length + first, rows,
                                   memory, [&](int32_t expert) {
                                     if (!router.counts) return;
                                     kSpills ? AddCount(counts + expert, 1)
                                             : AddCount(block_counts + expert, 1);
                                   });
  }
  PdlWait();
  if (kSpills || !router.counts) return;
  __syncthreads();
#pragma unroll 1
  for (int e = threadIdx.x; e < router.experts; e += blockDim.x) {
    if (block_counts[e] != 0) AddCount(counts + e, block_counts[e]);
  }
}

bool IsAligned(const void* memory, int bytes) {
  return reinterpret_cast<uintptr_t>(memory) % bytes == 0;
}

}  // namespace

void RouteTokens(const GpuContext& ctx, const Router& router) {
  if (router.counts) {
    ClearWords(ctx, router.counts, int64_t{router.sequences} * router.experts * sizeof(int64_t));
  }
  if (router.pairs.tokens == 0) return;
  Require(router.experts < 1 << 28, "the number of experts E must be below 2^28 on a GPU, but is ",
          router.experts);
  const ExpertGroups& groups = router.groups;
  const bool group_is_share =
      groups.limit_choice() && groups.count == kShares && groups.scored <= kChunk;
  const ShareLayout layout(router.experts, router.bias,
                           groups.limit_choice() && !group_is_share ? groups.count : 0);
  const int64_t count_words = router.counts ? router.experts : 0;
  const int64_t warps_that_fit = (kSharedWords - count_words) / layout.words;
  const bool spills = warps_that_fit < 1, vectors = !spills && router.experts % (4 * kShares) == 0;

  // Few blocks make few atomic additions, but every multiprocessor should have one.
  const int32_t sequence_length = router.pairs.tokens / router.sequences;
  const int64_t warps_each = CeilDiv(sequence_length, kTokensPerWarp);
  const int64_t spread = CeilDiv(warps_each * router.sequences, ctx.multiprocessors());
  const int warps = std::min<int64_t>({spread, warps_each, spills ? 1 : warps_that_fit, kMaxWarps});
  const int64_t blocks = router.sequences * CeilDiv(warps_each, warps);
  const RouterLaunch launch{
      layout,
      vectors && IsAligned(router.logits.memory, 4 * SizeOf(router.logits.dtype)),
      vectors && IsAligned(router.bias, kVectorBytes),
      group_is_share,
      sequence_length,
      Divisor(blocks / router.sequences),
      spills ? ctx.Scratch<uint32_t>(blocks * layout.words) : nullptr};
  const int64_t shared_bytes = spills ? 0 : (warps * layout.words + count_words) * sizeof(uint32_t);
  VisitScoreFunction(router.scoring.function, [&](auto function) {
    constexpr ScoreFunction kFunction = decltype(function)::value;
    auto* kernel = spills ? RouterKernel<kFunction, kSpilled> : RouterKernel<kFunction, kAnySize>;
    if (launch.vector_logits && launch.vector_bias && router.pairs.k <= kShares &&
        (group_is_share || !groups.limit_choice())) {
      if (router.experts == 64) kernel = RouterKernel<kFunction, 8>;
      if (router.experts == 128) kernel = RouterKernel<kFunction, 16>;
      if (router.experts == 256) kernel = RouterKernel<kFunction, 32>;
    }
    Launch(ctx, kernel, {blocks, warps * kWarpSize, shared_bytes}, router, launch);
  });
}

}  // namespace pmo
