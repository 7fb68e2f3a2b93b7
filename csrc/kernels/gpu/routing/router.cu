// Routes tokens whose logits are an input. route_in_warp.cuh has the method.
#include "kernels/funcs/fill.h"
#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/routing/route_in_warp.cuh"

namespace pmo {
namespace {

using namespace gpu;

struct RouterLaunch {
  SharePlan plan;
  bool vector_logits;
  bool vector_bias;
  int32_t sequence_length;
  Divisor blocks_per_sequence;
  uint32_t* spill;  // the warps' memory, if it does not fit into shared memory
};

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

// Brings the logits and the bias into the warp's memory, and meanwhile clears the dense outputs.
template <ScoreFunction kFunction, int kShare>
PMO_DEVICE void Stage(const Router& router, const RouterLaunch& launch, int32_t first_token,
                      int32_t rows, uint32_t* memory) {
  constexpr bool kScored = kFunction != ScoreFunction::kIdentity, kFixed = kShare > 0;
  const ShareLayout layout = launch.plan.LayoutFor<kShare>();
  const int32_t experts = layout.experts.value();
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
}

template <ScoreFunction kFunction, int kShare>
PMO_DEVICE TokenScale ScaleOverAll(const Share<kShare>& share, float epsilon) {
  TokenScale scale{ShiftOf<kFunction>(share)};
  float sum = 0;
  share.ForEachLogit([&](float z, bool real) {
    const float score = RawScore(kFunction, z, scale.shift);
    sum += real ? score : 0;
  });
  scale.gain = 1 / (SumOverShares(sum) + epsilon);
  return scale;
}

// Routes `rows` staged tokens from `first_token` on, and calls count(expert) for each choice.
template <ScoreFunction kFunction, int kShare, typename Count>
PMO_DEVICE void RouteInWarp(const Router& router, const SharePlan& plan, int32_t first_token,
                            int32_t rows, uint32_t* memory, const Count& count) {
  constexpr bool kScored = kFunction != ScoreFunction::kIdentity;
  const ShareLayout layout = plan.LayoutFor<kShare>();
  const int32_t experts = layout.experts.value();
  const bool has_token = Lane() / kShares < rows;
  const int64_t row = int64_t{first_token + Lane() / kShares} * experts;
  const uint32_t* token_words = memory + FirstLaneOfToken() * layout.stride;
  const Share<kShare> share(layout, memory);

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
  const uint32_t* biases = router.bias ? share.OfBias(layout, memory) : nullptr;
  const bool by_logit = router.RanksByLogit(kFunction);
  if (by_logit) {
    share.SetKeys(share.words, biases, [](float z, float bias) { return z + bias; });
  } else {
    share.SetKeys(share.words, biases,
                  [&](float z, float bias) { return scale.Score(kFunction, z) + bias; });
  }
  WriteChoices<kScored, kShare>(router, plan, first_token, rows, memory, [&](const Choice& choice) {
    if (kFunction == ScoreFunction::kSoftmax && !router.scoring.over_all) {
      scale.shift = ValueOfKey(choice.best_key);
    }
    count(choice.expert);
    return scale.Score(kFunction, by_logit && !biases ? ValueOfKey(choice.key)
                                                      : router.logits.Load(row + choice.expert));
  });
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
  const int32_t warp_words = kSpills ? 0 : launch.plan.layout.words;
  uint32_t* memory = kSpills ? launch.spill + GlobalWarp() * launch.plan.layout.words
                             : shared + Warp() * warp_words;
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
    const int32_t first_token = sequence * launch.sequence_length + first;
    Stage<kFunction, kShare>(router, launch, first_token, rows, memory);
    RouteInWarp<kFunction, kShare>(
        router, launch.plan, first_token, rows, memory, [&](int32_t expert) {
          if (!router.counts) return;
          kSpills ? AddCount(counts + expert, 1) : AddCount(block_counts + expert, 1);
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
  const SharePlan plan(router);
  const ShareLayout& layout = plan.layout;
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
      plan,
      vectors && IsAligned(router.logits.memory, 4 * SizeOf(router.logits.dtype)),
      vectors && IsAligned(router.bias, kVectorBytes),
      sequence_length,
      Divisor(blocks / router.sequences),
      spills ? ctx.Scratch<uint32_t>(blocks * layout.words) : nullptr};
  const int64_t shared_bytes = spills ? 0 : (warps * layout.words + count_words) * sizeof(uint32_t);
  VisitScoreFunction(router.scoring.function, [&](auto function) {
    constexpr ScoreFunction kFunction = decltype(function)::value;
    auto* kernel = spills ? RouterKernel<kFunction, kSpilled> : RouterKernel<kFunction, kAnySize>;
    if (launch.vector_logits && launch.vector_bias) {
      plan.VisitShare(
          router, [&](auto share) { kernel = RouterKernel<kFunction, decltype(share)::value>; });
    }
    Launch(ctx, kernel, {blocks, warps * kWarpSize, shared_bytes}, router, launch);
  });
}

}  // namespace pmo
