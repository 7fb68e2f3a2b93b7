// One warp chooses one token's experts.
//
// The k-th highest of the lanes' best keys is a floor that every winner reaches and few others do.
// Those few are gathered, one to a lane, and each finds its rank by comparing itself with the rest.
// Rows that this cannot settle (many ties, or large k or E) take k rounds over all their scores.
#include "kernels/funcs/top_k.h"
#include "kernels/gpu/block.cuh"
#include "kernels/gpu/launch.cuh"
#include "kernels/gpu/pack.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kWarps = 4;
constexpr int kMaxKeysPerLane = 16;

PMO_DEVICE void WriteChoice(const TopK& top, int64_t token, int32_t choice, uint32_t expert) {
  top.expert_id[token * top.pairs.k + choice] = expert;
  top.weights[token * top.pairs.k + choice] = top.scores[token * top.experts + expert];
}

// Lane l holds the keys of experts l, l + 32, ... Returns false if too many reach the floor.
template <int kKeys>
PMO_DEVICE bool ChooseAboveFloor(const TopK& top, int64_t token) {
  // A key in the high half and the inverted expert in the low one, so that higher always wins.
  __shared__ uint64_t all_finalists[kWarps][kWarpSize];
  uint64_t* finalists = all_finalists[Warp()];
  const float* scores = top.scores + token * top.experts;
  uint32_t keys[kKeys], best = 0;
#pragma unroll
  for (int i = 0; i < kKeys; ++i) {
    // Clamped rather than skipped, so that all the loads are in flight together.
    const int32_t expert = i * kWarpSize + Lane();
    const uint32_t key = RankingKey(top, scores, Min(expert, top.experts - 1));
    keys[i] = expert < top.experts ? key : 0;
    best = Max(best, keys[i]);
  }
  uint32_t floor = 0;
#pragma unroll 1
  for (int32_t round = 0; round < top.pairs.k; ++round) {
    floor = WarpMax(best);
    if (best == floor) best = 0;
  }
  floor = Max(floor, 1u);

  int count = 0;
#pragma unroll
  for (int i = 0; i < kKeys; ++i) {
    const LaneMask reached = LanesWhere(keys[i] >= floor);
    const int place = count + CountLanes(reached & LowerLanes());
    if (keys[i] >= floor && place < kWarpSize) {
      finalists[place] = uint64_t{keys[i]} << 32 | ~static_cast<uint32_t>(i * kWarpSize + Lane());
    }
    count += CountLanes(reached);
  }
  if (count > kWarpSize) return false;
  SyncWarp();
  if (Lane() < count) {
    const uint64_t mine = finalists[Lane()];
    int32_t rank = 0;
#pragma unroll 2
    for (int other = 0; other < count; ++other) rank += finalists[other] > mine;
    if (rank < top.pairs.k) WriteChoice(top, token, rank, ~static_cast<uint32_t>(mine));
  }
  return true;
}

// Each round looks only at the scores that rank after the last one taken.
PMO_DEVICE void ChooseInRounds(const TopK& top, int64_t token) {
  const float* scores = top.scores + token * top.experts;
  uint32_t last_key = UINT32_MAX, next_expert = 0;
#pragma unroll 1
  for (int32_t choice = 0; choice < top.pairs.k; ++choice) {
    uint32_t best = 0, mine = UINT32_MAX;
    for (uint32_t expert = Lane(); expert < top.experts; expert += kWarpSize) {
      const uint32_t key = RankingKey(top, scores, expert);
      const bool untaken = key < last_key || (key == last_key && expert >= next_expert);
      if (untaken && key > best) best = key, mine = expert;
    }
    last_key = WarpMax(best);
    const uint32_t winner = WarpMin(best == last_key ? mine : UINT32_MAX);
    next_expert = winner + 1;
    if (Lane() == 0) WriteChoice(top, token, choice, winner);
  }
}

template <int kKeys>
__global__ void __launch_bounds__(kWarps* kWarpSize, kKeys <= 8 ? 16 : 8)
    TopKKernel(const TopK top) {
  LetNextKernelStart();
  WaitForPreviousKernel();
  const int64_t token = GlobalWarp();
  if (token >= top.pairs.tokens) return;
  const bool fits = top.experts <= kKeys * kWarpSize && top.pairs.k <= kWarpSize;
  if (!fits || !ChooseAboveFloor<kKeys>(top, token)) ChooseInRounds(top, token);
}

}  // namespace

void SelectTopK(const GpuContext& ctx, const TopK& top) {
  VisitAtLeast<2, 4, 8, kMaxKeysPerLane>(CeilDiv(top.experts, kWarpSize), [&](auto keys) {
    Launch(ctx, TopKKernel<decltype(keys)::value>,
           {CeilDiv(top.pairs.tokens, kWarps), kWarps * kWarpSize}, top);
  });
}

}  // namespace pmo
