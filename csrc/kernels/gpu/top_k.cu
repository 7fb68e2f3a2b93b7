// One warp chooses one token's experts, in k rounds of two warp-wide integer reductions: the best
// key left, then the lowest expert that holds it.
#include "kernels/funcs/top_k.h"
#include "kernels/gpu/block.cuh"
#include "kernels/gpu/launch.cuh"
#include "kernels/gpu/pack.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kMaxKeysPerLane = 16;
constexpr uint32_t kNoExpert = UINT32_MAX;

// Lane l holds the keys of experts l, l + 32, ... in registers, and clears each one taken.
template <int kKeys>
class HeldScores {
 public:
  PMO_DEVICE HeldScores(const TopK& top, const float* scores) {
#pragma unroll
    for (int i = 0; i < kKeys; ++i) {
      // Clamped rather than skipped, so that all the loads are in flight together.
      const int32_t expert = i * kWarpSize + Lane();
      const uint32_t key = RankingKey(top, scores, Min(expert, top.experts - 1));
      keys_[i] = expert < top.experts ? key : 0;
    }
  }

  PMO_DEVICE uint32_t TakeBest() {
    uint32_t best = keys_[0];
#pragma unroll
    for (int i = 1; i < kKeys; ++i) best = Max(best, keys_[i]);
    best = WarpMax(best);
    uint32_t mine = kNoExpert;
#pragma unroll
    for (int i = kKeys - 1; i >= 0; --i) {
      if (keys_[i] == best) mine = i * kWarpSize + Lane();
    }
    const uint32_t expert = WarpMin(mine);
#pragma unroll
    for (int i = 0; i < kKeys; ++i) {
      if (expert == i * kWarpSize + Lane()) keys_[i] = 0;
    }
    return expert;
  }

 private:
  uint32_t keys_[kKeys];
};

// For any number of experts: each round reads the scores again, and looks only at those that rank
// after the last one taken.
class RereadScores {
 public:
  PMO_DEVICE RereadScores(const TopK& top, const float* scores) : top_(top), scores_(scores) {}

  PMO_DEVICE uint32_t TakeBest() {
    uint32_t best = 0, mine = kNoExpert;
    for (uint32_t expert = Lane(); expert < top_.experts; expert += kWarpSize) {
      const uint32_t key = RankingKey(top_, scores_, expert);
      const bool untaken = key < last_key_ || (key == last_key_ && expert >= next_expert_);
      if (untaken && key > best) best = key, mine = expert;
    }
    last_key_ = WarpMax(best);
    const uint32_t expert = WarpMin(best == last_key_ ? mine : kNoExpert);
    next_expert_ = expert + 1;
    return expert;
  }

 private:
  const TopK& top_;
  const float* scores_;
  uint32_t last_key_ = UINT32_MAX;
  uint32_t next_expert_ = 0;
};

template <typename Scores>
__global__ void TopKKernel(const TopK top) {
  LetNextKernelStart();
  WaitForPreviousKernel();
  const int64_t token = GlobalWarp();
  if (token >= top.pairs.tokens) return;
  const float* scores = top.scores + token * top.experts;
  Scores candidates(top, scores);
  for (int64_t first = 0; first < top.pairs.k; first += kWarpSize) {
    const int rounds = Min<int64_t>(top.pairs.k - first, kWarpSize);
    uint32_t mine = 0;
    for (int round = 0; round < rounds; ++round) {
      const uint32_t expert = candidates.TakeBest();
      if (round == Lane()) mine = expert;
    }
    if (Lane() < rounds) {
      const int64_t pair = token * top.pairs.k + first + Lane();
      top.expert_id[pair] = mine;
      top.weights[pair] = scores[mine];
    }
  }
}

}  // namespace

void SelectTopK(const GpuContext& ctx, const TopK& top) {
  const int warps = Tune("T_TOPK_W", 4);
  const LaunchShape shape{CeilDiv(top.pairs.tokens, warps), warps * kWarpSize};
  const int64_t keys_per_lane = CeilDiv(top.experts, kWarpSize);
  if (keys_per_lane > kMaxKeysPerLane) return Launch(ctx, TopKKernel<RereadScores>, shape, top);
  VisitAtLeast<2, 4, 8, kMaxKeysPerLane>(keys_per_lane, [&](auto keys) {
    Launch(ctx, TopKKernel<HeldScores<decltype(keys)::value>>, shape, top);
  });
}

}  // namespace pmo
