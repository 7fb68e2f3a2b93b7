// Plan and permute in one launch, for batches so small that launches are most of the time.
//
// All the ids fit in a few cache lines per lane, so a warp can count a pair's place in its queue
// directly, and no block needs another's result.
#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/permute/row_copy.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kWords = 2;
constexpr int kMaxPairs = 2048;
constexpr int kMaxChoices = 32;
constexpr int kMaxExperts = 1024;

struct QueueCounts {
  int32_t count;
  int32_t preceding;  // pairs of lower experts
  int32_t ahead;      // pairs of this expert before the given turn
};

// `queues` holds each turn's expert, padded with kPastAll to a whole int4.
constexpr int32_t kPastAll = INT32_MAX;
constexpr int kTurnsPerStep = 4 * kWarpSize;

PMO_DEVICE QueueCounts CountQueue(const int32_t* queues, int32_t turns, int32_t expert,
                                  int32_t turn) {
  int32_t count = 0, preceding = 0, ahead = 0;
#pragma unroll 2
  for (int32_t first = 4 * Lane(); first < turns; first += kTurnsPerStep) {
    const auto four = BitCast<Array<int32_t, 4>>(*reinterpret_cast<const int4*>(queues + first));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      count += four[i] == expert;
      preceding += four[i] < expert;
      ahead += four[i] == expert && first + i < turn;
    }
  }
  return {WarpSum(count), WarpSum(preceding), WarpSum(ahead)};
}

PMO_DEVICE void StageQueues(const RowPlan& plan, int32_t* queues) {
  constexpr int kInFlight = 4;
  const int32_t total = plan.pairs.total();
  PdlWait();
#pragma unroll 1
  for (int32_t first = threadIdx.x; first < total + 4; first += kInFlight * kThreads) {
    int32_t experts[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      experts[i] = first + i * kThreads < total ? plan.expert_id[first + i * kThreads] : kPastAll;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int32_t pair = first + i * kThreads;
      if (pair < total + 4) queues[pair < total ? plan.TurnOf(pair) : pair] = experts[i];
    }
  }
  __syncthreads();
}

// Token blocks come first, `pieces` for each row. Then each expert gets `stripes` warps, which
// share the zeroing of its gap.
template <typename W>
__global__ void __launch_bounds__(kThreads, 1)
    PermuteSmallBatchKernel(const RowPlan plan, const RowPermute permute, const Divisor pieces,
                            const Divisor stripes) {
  __shared__ __align__(16) int32_t queues[kMaxPairs + 4];
  __shared__ int32_t rows[kMaxChoices];
  const int32_t k = plan.pairs.k;
  const auto [token, piece] = pieces.Divide(blockIdx.x);
  const bool has_token = token < plan.pairs.tokens;
  const int64_t first_word =
      has_token ? int64_t{piece} * kWords * kThreads + threadIdx.x : permute.row_bytes;
  const RowPiece<W, kWords> data(permute, token, first_word, kThreads);
  StageQueues(plan, queues);

  if (!has_token) {
    const auto [expert, stripe] =
        stripes.Divide(GlobalWarp() - plan.pairs.tokens * pieces.value() * kWarps);
    if (expert >= plan.experts) return;
    const QueueCounts queue = CountQueue(queues, plan.pairs.total(), expert, 0);
    if (stripe == 0 && Lane() == 0) plan.WriteExpert(expert, queue.count, queue.preceding);
    const RowRange gap = plan.GapAfter(expert, queue.count, queue.preceding);
    return ZeroRows<W>(permute, int64_t{gap.begin} + stripe, gap.end, stripes.value());
  }
#pragma unroll 1
  for (int32_t choice = Warp(); choice < k; choice += kWarps) {
    const int32_t pair = token * k + choice, turn = plan.TurnOf(pair), expert = queues[turn];
    const QueueCounts queue = CountQueue(queues, plan.pairs.total(), expert, turn);
    if (Lane() != 0) continue;
    const ExpertRows place = plan.Place(expert, queue.count, queue.preceding);
    rows[choice] = RowPlan::RowAt(place, queue.ahead);
    if (piece == 0) plan.WritePair(pair, place, queue.ahead);
  }
  __syncthreads();
#pragma unroll 1
  for (int32_t choice = 0; choice < k; ++choice) data.CopyTo(permute, rows[choice]);
}

}  // namespace

void PlanAndPermuteRows(const GpuContext& ctx, const RowPlan& plan, const RowPermute& permute) {
  if (plan.pairs.total() > kMaxPairs || plan.pairs.k > kMaxChoices || plan.experts > kMaxExperts) {
    PlanRows(ctx, plan);
    return PermuteRows(ctx, permute);
  }
  constexpr int kZeroWarpsPerMultiprocessor = 8;
  const int stripes =
      plan.gaps ? CeilDiv(kZeroWarpsPerMultiprocessor * ctx.multiprocessors(), plan.experts) : 1;
  VisitWord(permute, [&](auto word) {
    const int64_t pieces =
        Max<int64_t>(CeilDiv(permute.row_bytes, sizeof(word) * kWords * kThreads), 1);
    const int64_t blocks = plan.pairs.tokens * pieces + CeilDiv(plan.experts * stripes, kWarps);
    Launch(ctx, PermuteSmallBatchKernel<decltype(word)>, {blocks, kThreads}, plan, permute,
           PiecesPerToken(plan.pairs.tokens, pieces), Divisor(stripes));
  });
}

}  // namespace pmo
