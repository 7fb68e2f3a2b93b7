// The gradient of the router's logits. Eight lanes turn a token's logits into it, in shared memory.
#include "kernels/funcs/moe_router.h"
#include "kernels/gpu/common/for_each.cuh"
#include "kernels/gpu/routing/router_shares.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kWarps = 4, kTokens = kWarps * kTokensPerWarp, kSharedBytes = 48 << 10;

struct TokenLanes {
  using Total = float;

  PMO_DEVICE static int rank() { return ShareOfLane(); }
  PMO_DEVICE static int size() { return kShares; }
  PMO_DEVICE static void Sync() { SyncWarp(); }
  PMO_DEVICE static float Max(float value) {
    return OverShares(value, [](float a, float b) { return fmaxf(a, b); });
  }
  PMO_DEVICE static float Sum(float value) { return SumOverShares(value); }
};

// The four tokens of a warp lie in different banks.
PMO_HOST_DEVICE int64_t PitchFor(int32_t experts) { return RoundUp(experts, kWarpSize) + kShares; }

// kExperts is 0, or a common size for which the loops are unrolled.
template <ScoreFunction kFunction, int kExperts>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    MoeRouterGradKernel(MoeRouterGrad grad, int32_t tokens, uint32_t* rounded) {
  extern __shared__ float shared[];
  PdlLaunchDependents();
  PdlWait();
  grad.weights.scoring.function = kFunction;
  grad.weights.logits.dtype = grad.weights.weights_grad.dtype = DType::kFloat32;
  grad.weights.counts = nullptr;
  if (kExperts > 0) grad.weights.experts = kExperts;
  const int32_t experts = grad.weights.experts, pitch = PitchFor(experts);
  const int32_t first = GlobalWarp() * kTokensPerWarp;
  if (first >= tokens) return;
  float* rows = shared + Warp() * kTokensPerWarp * pitch;
  // The lanes of a missing token repeat the last one, and write nothing.
  const auto token_of = [&](int row) -> int64_t { return Min(first + row, tokens - 1); };
#pragma unroll
  for (int row = 0; row < kTokensPerWarp; ++row) {
    const float* logits = grad.weights.logits.As<float>() + token_of(row) * experts;
    for (int32_t e = 0; e < experts; e += kWarpSize) {
      if (e + Lane() < experts) CpAsync(rows + row * pitch + e + Lane(), logits + e + Lane());
    }
  }
  FinishStaging();
  const int own = Lane() / kShares;
  grad.TurnIntoGradient(TokenLanes{}, token_of(own), rows + own * pitch);
  SyncWarp();

  const int32_t padded = RoundUp(experts, kRoundedPitch);
#pragma unroll
  for (int row = 0; row < kTokensPerWarp; ++row) {
    if (first + row >= tokens) break;
    const float* values = rows + row * pitch;
    float* out = grad.weights.logits_grad.As<float>() + token_of(row) * experts;
    for (int32_t e = 0; e < experts; e += kWarpSize) {
      if (e + Lane() < experts) out[e + Lane()] = values[e + Lane()];
    }
    for (int32_t start = 0; rounded && start < padded; start += kRoundedPitch) {
      const int32_t e = start + 2 * Lane();
      rounded[(token_of(row) * padded + e) / 2] =
          NarrowTwo<BFloat16>(e < experts ? values[e] : 0, e + 1 < experts ? values[e + 1] : 0);
    }
  }
}

}  // namespace

LogitsGrad RunMoeRouterGrad(const GpuContext& ctx, const MoeRouterGrad& grad, int32_t tokens,
                            bool rounded_too) {
  const int32_t experts = grad.weights.experts;
  const float* values = grad.weights.logits_grad.As<float>();
  const int64_t bytes = kTokens * PitchFor(experts) * sizeof(float);
  if (bytes > kSharedBytes) {
    ForEachAsTeam(ctx, tokens, experts, grad);
    return {values};
  }
  BFloat16* rounded =
      rounded_too ? ctx.Scratch<BFloat16>(tokens * RoundUp(experts, kRoundedPitch)) : nullptr;
  VisitScoreFunction(grad.weights.scoring.function, [&](auto function) {
    constexpr ScoreFunction kFunction = decltype(function)::value;
    if constexpr (kFunction != ScoreFunction::kIdentity) {
      auto* kernel = experts == 64    ? MoeRouterGradKernel<kFunction, 64>
                     : experts == 128 ? MoeRouterGradKernel<kFunction, 128>
                                      : MoeRouterGradKernel<kFunction, 0>;
      Launch(ctx, kernel, {CeilDiv(tokens, kTokens), kWarps * kWarpSize, bytes}, grad, tokens,
             reinterpret_cast<uint32_t*>(rounded));
    }
  });
  return {values, rounded};
}

template void ForEachAsTeam(const GpuContext&, int64_t, int64_t, const MoeRouterGrad&);
template void ForEach(const GpuContext&, int64_t, const AddLoad&, Start);

}  // namespace pmo
