// All of the router that follows its GEMM, in one launch.
//
// A block adds up the GEMM's parts for a run of tokens, and computes their scores once. It routes
// them, and for the loss it sums their shares and counts the choices by logits alone, which with a
// bias of zeros are the same choices. Unless one block has all the tokens, ComputeAuxLoss then
// weighs the blocks' sums.
#include "kernels/funcs/aux_loss.h"
#include "kernels/funcs/fill.h"
#include "kernels/funcs/moe_router.h"
#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/routing/route_in_warp.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kThreads = kMaxWarps * kWarpSize;

struct Parameters {
  MoeRouter op;
  SharePlan plan;
  PartialSums parts;
  int32_t warps;  // that have tokens; any others only help to load them
  Divisor blocks_per_sequence{};
  bool vectors;
  // Whether the second half of the blocks only serves the loss, and the first only routes.
  bool has_loss_blocks;
  float* share_sums;  // [blocks, experts]; null if there is one block
};

// A block's shared memory: each warp's, with its raw scores after it, and then the block's own.
struct BlockMemory {
  ShareLayout layout;
  int32_t warps;
  uint32_t* first = nullptr;

  PMO_HOST_DEVICE int64_t warp_words() const { return layout.words + layout.bias_at; }
  PMO_HOST_DEVICE int64_t words() const {
    return warps * warp_words() + kWarpSize + 2 * layout.experts.value();
  }
  PMO_DEVICE uint32_t* OfWarp(int warp) const { return first + warp * int32_t(warp_words()); }
  // They are laid out as the logits.
  PMO_DEVICE uint32_t* Scores(int warp) const { return OfWarp(warp) + int32_t(layout.words); }
  PMO_DEVICE int32_t token_words() const { return kShares * layout.stride; }
  PMO_DEVICE float* slots() const { return reinterpret_cast<float*>(OfWarp(warps)); }
  PMO_DEVICE uint32_t* load() const { return OfWarp(warps) + kWarpSize; }
  PMO_DEVICE uint32_t* loss_counts() const { return load() + layout.experts.value(); }
};

// A block's tokens, and its work on them.
struct Task {
  int32_t block;
  int32_t sequence;
  int32_t first_token;
  int32_t rows;
  bool routes;
  bool balances;
};

// Adds up the tokens' logits into the warps' memory, and into `out` if that is set.
template <int N>
PMO_DEVICE void AddUpLogits(const Parameters& p, const BlockMemory& memory, const Task& task,
                            float* out) {
  using P = Pack<float, N>;
  const int32_t experts = memory.layout.experts.value();
  const int64_t first = int64_t{task.first_token} * experts;
#pragma unroll 1
  for (int32_t cell = N * threadIdx.x; cell < task.rows * experts; cell += N * blockDim.x) {
    const auto [row, expert] = memory.layout.experts.Divide(cell);
    const float* from = p.parts.data + first + cell;
    const P bias = p.op.logit_bias ? P::Load(p.op.logit_bias + expert, 0) : P{};
    P parts[kMostLogitParts];
#pragma unroll
    for (int part = 0; part < kMostLogitParts; ++part, from += p.parts.size) {
      parts[part] = {LoadIf(part < p.parts.count, P::At(from, 0))};
    }
    const P logits = P::Of([&](int n) {
      float sum = parts[0].Widen()[n];
#pragma unroll
      for (int part = 1; part < kMostLogitParts; ++part) sum += parts[part].Widen()[n];
      return sum + bias.Widen()[n];
    });
    uint32_t* place = memory.OfWarp(row / kTokensPerWarp) +
                      row % kTokensPerWarp * memory.token_words() + memory.layout.PlaceOf(expert);
    logits.Store(reinterpret_cast<float*>(place), 0);
    if (out) logits.Store(out + first + cell, 0);
  }
}

// Writes the raw scores, and returns what turns them into shares.
template <ScoreFunction kFunction, int kShare>
PMO_DEVICE float WriteScores(const Share<kShare>& share, uint32_t* scores, float epsilon) {
  const float shift = ShiftOf<kFunction>(share);
  float sum = 0;
#pragma unroll 1
  for (int32_t first = 0; first < share.padded; first += kChunk) {
    EightKeys chunk = LoadChunk(share.words + first);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      const float score = RawScore(kFunction, BitCast<float>(chunk[i]), shift);
      sum += kShare > 0 || first + i < share.size ? score : 0;
      chunk[i] = BitCast<uint32_t>(score);
    }
    StoreChunk(scores + first, chunk);
  }
  return 1 / (SumOverShares(sum) + epsilon);
}

template <int kShare>
PMO_DEVICE bool IsZero(Share<kShare> share, const uint32_t* bias) {
  bool zero = true;
  share.words = const_cast<uint32_t*>(bias);
  share.ForEachLogit([&](float value, bool real) { zero &= !real || value == 0; });
  return Ballot(!zero) == 0;
}

// Replaces the first token's scores with the sums of the `rows` tokens' shares.
PMO_DEVICE void SumShares(const BlockMemory& memory, uint32_t* scores, int32_t rows, float gain) {
  using P = Pack<float, 4>;
  float gains[kTokensPerWarp];
#pragma unroll
  for (int row = 0; row < kTokensPerWarp; ++row) gains[row] = Shfl(gain, row * kShares);
  SyncWarp();
#pragma unroll 1
  for (int32_t word = 4 * Lane(); word < memory.token_words(); word += 4 * kWarpSize) {
    float* first = reinterpret_cast<float*>(scores + word);
    P::Values sums = {};
#pragma unroll
    for (int row = 0; row < kTokensPerWarp; ++row) {
      if (row >= rows) break;
      const P::Values values = P::Load(first + row * memory.token_words(), 0).Widen();
#pragma unroll
      for (int n = 0; n < 4; ++n) sums[n] = fmaf(values[n], gains[row], sums[n]);
    }
    P::Of([&](int n) { return sums[n]; }).Store(first, 0);
  }
}

template <ScoreFunction kFunction, int kShare>
PMO_DEVICE void RunWarp(const Parameters& p, const BlockMemory& memory, const Task& task,
                        int warp) {
  constexpr bool kSoftmax = kFunction == ScoreFunction::kSoftmax;
  const Router& router = p.op.router;
  const ShareLayout& layout = memory.layout;
  const int32_t top = warp * kTokensPerWarp, rows = task.rows - top;
  uint32_t *own = memory.OfWarp(warp), *scores = memory.Scores(warp);
  const Share<kShare> share(layout, own);
  uint32_t* lane_scores = scores + Lane() * layout.stride;
  const float gain = WriteScores<kFunction>(share, lane_scores, p.op.balancing.epsilon);

  const uint32_t* bias = router.bias ? share.OfBias(layout, own) : nullptr;
  if (bias && IsZero(share, bias)) bias = nullptr;
  const bool by_logits = router.by_logits || (kSoftmax && !bias && !router.groups.limit_choice());
  const bool one_choice = task.routes && task.balances && by_logits && !bias;
  if (task.balances && !one_choice) {
    share.SetKeys(share.words, nullptr, [](float z, float) { return z; });
    ForEachChoice<kShare>(
        layout, own, router.pairs.k, {}, false, Lane() / kShares < rows,
        [&](const Choice& choice) { AddCount(memory.loss_counts() + choice.expert, 1); });
    SyncWarp();
  }
  if (task.routes) {
    const float score_gain = kSoftmax ? gain : 1, key_gain = by_logits ? 1 : score_gain;
    share.SetKeys(by_logits ? share.words : lane_scores, bias,
                  [&](float value, float added) { return MulNoFma(value, key_gain) + added; });
    const uint32_t* token_scores = scores + FirstLaneOfToken() * layout.stride;
    const auto score_of = [&](const Choice& choice) {
      AddCount(memory.load() + choice.expert, 1);
      if (one_choice) AddCount(memory.loss_counts() + choice.expert, 1);
      return MulNoFma(BitCast<float>(token_scores[layout.PlaceOf(choice.expert)]), score_gain);
    };
    WriteChoices<true, kShare>(router, p.plan, task.first_token + top, rows, own, score_of);
  }
  if (task.balances) SumShares(memory, scores, rows, gain);
}

// Passes on the block's counts and its sums of shares.
PMO_DEVICE void FinishBlock(const Parameters& p, const BlockMemory& memory, const Task& task) {
  const int32_t experts = memory.layout.experts.value();
  int64_t* counts = p.op.balancing.counts;
  float total = 0;
#pragma unroll 1
  for (int32_t e = threadIdx.x; e < experts; e += blockDim.x) {
    if (p.op.load && memory.load()[e] != 0) AddCount(p.op.load + e, memory.load()[e]);
    if (!task.balances) continue;
    float sum = 0;
#pragma unroll 1
    for (int warp = 0; warp * kTokensPerWarp < task.rows; ++warp) {
      sum += BitCast<float>(memory.Scores(warp)[memory.layout.PlaceOf(e)]);
    }
    const uint32_t count = memory.loss_counts()[e];
    total = fmaf(sum, count, total);
    if (p.share_sums) p.share_sums[int64_t{task.block} * experts + e] = sum;
    if (p.blocks_per_sequence.value() > 1) {
      if (count != 0) AddCount(counts + int64_t{task.sequence} * experts + e, count);
    } else if (counts) {
      counts[int64_t{task.sequence} * experts + e] = count;
    }
  }
  if (p.share_sums || blockIdx.x + 1 < gridDim.x) return;
  total = BlockSum(total, memory.slots());
  if (threadIdx.x == 0) *p.op.loss = total * p.op.balancing.gain;
}

template <ScoreFunction kFunction, int kShare>
__global__ void __launch_bounds__(kThreads, 4)
    MoeRouterKernel(const __grid_constant__ Parameters p) {
  extern __shared__ __align__(16) uint32_t shared[];
  PdlLaunchDependents();
  const BlockMemory memory{p.plan.LayoutFor<kShare>(), p.warps, shared};
  const int32_t experts = memory.layout.experts.value(), warp = UniformWarp();
  const int32_t length = p.op.balancing.sequence_length.value(), most = p.warps * kTokensPerWarp;
  const int32_t block = blockIdx.x % (gridDim.x >> p.has_loss_blocks);
  const auto [sequence, place] = p.blocks_per_sequence.Divide(block);
  const bool routes = block == blockIdx.x, vectors = kShare > 0 || p.vectors;
  const bool balances = p.has_loss_blocks ? !routes : p.op.balancing.gain != 0;
  const int32_t rows = Min(length - place * most, most), top = warp * kTokensPerWarp;
  const Task task{block, sequence, sequence * length + place * most, rows, routes, balances};
#pragma unroll 1
  for (int32_t e = threadIdx.x; e < 2 * experts; e += blockDim.x) memory.load()[e] = 0;
  if (p.op.router.bias && top < rows) {
    StartStaging<2, /*kReused=*/true>({const_cast<float*>(p.op.router.bias), DType::kFloat32}, 0, 1,
                                      1, vectors, memory.layout,
                                      memory.OfWarp(warp) + memory.layout.bias_at);
  }
  PdlWait();
  float* logits = routes && p.op.logits != p.parts.data ? p.op.logits : nullptr;
  if (!vectors) {
    AddUpLogits<1>(p, memory, task, logits);
  } else if (logits || p.op.logit_bias || p.parts.count > 1) {
    AddUpLogits<4>(p, memory, task, logits);
  } else if (top < rows) {
    StartStaging<2, /*kReused=*/false>(
        {p.parts.data, DType::kFloat32}, int64_t{task.first_token + top} * experts,
        Min(rows - top, kTokensPerWarp), kTokensPerWarp, true, memory.layout, memory.OfWarp(warp));
  }
  FinishStaging();
  __syncthreads();
  if (top < rows) RunWarp<kFunction, kShare>(p, memory, task, warp);
  __syncthreads();
  FinishBlock(p, memory, task);
}

}  // namespace

bool RunFusedRouter(const GpuContext& ctx, const MoeRouter& op) {
  const int32_t experts = op.gemm.experts;
  if (experts > kSharedWords) return false;
  Parameters p{op, SharePlan(op.router)};
  const BlockMemory empty{p.plan.layout, 0};
  const int64_t warps_that_fit = (kSharedWords - empty.words()) / empty.warp_words();
  if (warps_that_fit < 1) return false;

  BalancingLoss& balancing = p.op.balancing;
  const bool has_loss = balancing.gain != 0;
  const int64_t warps_each = CeilDiv(balancing.sequence_length.value(), kTokensPerWarp);
  // One block needs no further launch for the loss. Otherwise each multiprocessor should have one.
  const int64_t all_warps = warps_each * balancing.sequences;
  const int64_t spread =
      all_warps <= kMaxWarps / 2 ? kMaxWarps : CeilDiv(all_warps, ctx.multiprocessors());
  p.warps = std::min<int64_t>({spread, warps_each, warps_that_fit, kMaxWarps});
  p.blocks_per_sequence = Divisor(CeilDiv(warps_each, p.warps));
  const int64_t blocks = balancing.sequences * p.blocks_per_sequence.value();
  // A few blocks are bound by latency. And the loss's keys take the place of the logits.
  const bool few = 2 * blocks <= ctx.multiprocessors();
  p.has_loss_blocks = has_loss && (few || op.router.by_logits);
  const int64_t num_counts = int64_t{balancing.sequences} * experts;
  if (has_loss && blocks > 1) {
    p.share_sums = ctx.Scratch<float>(int64_t{blocks} * experts);
    if (!balancing.counts) balancing.counts = ctx.Scratch<int64_t>(num_counts);
  }
  if (balancing.counts && (!has_loss || p.blocks_per_sequence.value() > 1)) {
    ClearWords(ctx, balancing.counts, num_counts * sizeof(int64_t));
  }

  // Two blocks may read each logit, so none can be changed where it is.
  p.parts = RouterLogits(ctx, op.gemm, op.logit_bias ? nullptr : op.logits);
  p.vectors = experts % (4 * kShares) == 0;
  for (const float* array : {op.router.bias, op.logit_bias, static_cast<const float*>(op.logits)}) {
    p.vectors &= reinterpret_cast<uintptr_t>(array) % kVectorBytes == 0;
  }
  const LaunchShape shape{blocks << p.has_loss_blocks, few ? kThreads : p.warps * kWarpSize,
                          BlockMemory{p.plan.layout, p.warps}.words() * int64_t{sizeof(uint32_t)}};
  VisitScoreFunction(op.router.scoring.function, [&](auto function) {
    constexpr ScoreFunction kFunction = decltype(function)::value;
    if constexpr (kFunction != ScoreFunction::kIdentity) {
      auto* kernel = MoeRouterKernel<kFunction, kAnySize>;
      if (p.vectors && op.router.bias) {
        p.plan.VisitShare(op.router, [&](auto share) {
          kernel = MoeRouterKernel<kFunction, decltype(share)::value>;
        });
      }
      Launch(ctx, kernel, shape, p);
    }
  });
  if (p.share_sums) {
    auto sum = PlainAuxLoss(p.share_sums, p.blocks_per_sequence.value(), experts, balancing.counts,
                            balancing.gain, op.loss);
    sum.sequences = balancing.sequences;
    ComputeAuxLoss(ctx, sum);
  }
  return true;
}

}  // namespace pmo
