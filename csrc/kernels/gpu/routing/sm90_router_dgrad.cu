// x_grad = addend + logits_grad * weight^T in bf16, on Hopper. Memory bound.
//
// A block rounds the weight of its 128 columns once, into shared memory. Then each warpgroup takes
// 64 tokens at a time, with no barrier, and everything else goes straight between global memory and
// registers. For that, wgmma sees both the columns and the experts in an order in which a thread
// holds eight adjacent ones.
#include "kernels/gpu/ptx/wgmma_registers.cuh"
#include "kernels/gpu/routing/router_gemm.cuh"

#if !PMO_WITH_WARPGROUPS
#pragma nv_diag_suppress declared_but_not_referenced
#endif

namespace pmo::gpu {
namespace {

constexpr int kWarpgroups = 3, kThreads = kWarpgroups * kWarpgroupSize;
constexpr int kColumns = 128, kTokens = 64, kLineBytes = 128, kStageBytes = kColumns * kLineBytes;
constexpr int kRun = kVectorBytes / sizeof(BFloat16), kQuadRun = 4 * kRun;
static_assert(kRoundedPitch == kRouterStageK);

struct Parameters {
  RouterDgrad dgrad;
  const BFloat16* logits_grad;
  int32_t stages;
  Divisor column_blocks;
  int32_t token_step;
};

#if PMO_WITH_WARPGROUPS

// Of 32 adjacent indices, lane c of a quad holds wgmma's 8j + 2c + i, which stand for 8c + 2j + i.
PMO_DEVICE int Reordered(int index) {
  return (index & ~0x1e) | (index & 6) << 2 | (index >> 2 & 6);
}

// A warp writes a line at a time: one column's 64 experts of a stage.
PMO_DEVICE void RoundWeight(const RouterGemm& gemm, int32_t stages, int32_t left, uint32_t shared) {
  constexpr int kWarps = kThreads / kWarpSize, kInFlight = 22;
#pragma unroll 1
  for (int32_t first = Warp(); first < stages * kColumns; first += kInFlight * kWarps) {
    float2 pairs[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const uint32_t line = first + i * kWarps;
      const int32_t row = left + Reordered(line % kColumns);
      const int32_t expert = line / kColumns * kRouterStageK + Reordered(2 * Lane());
      const auto* from = reinterpret_cast<const int32_t*>(gemm.weight) +
                         int64_t{Min(row, gemm.hidden - 1)} * gemm.experts + expert;
      pairs[i] = {BitCast<float>(LoadIf(expert < gemm.experts, from)),
                  BitCast<float>(LoadIf(expert + 1 < gemm.experts, from + 1))};
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const uint32_t line = first + i * kWarps;
      if (line >= stages * kColumns) break;
      *SharedAt<uint32_t>(shared + Swizzled(line, 4 * Lane())) =
          NarrowTwo<BFloat16>(pairs[i].x, pairs[i].y);
    }
  }
  FenceProxyAsync();
  __syncthreads();
}

// A thread has rows `token` and `token` + 8. These are its runs of both, for each 32 experts.
using StageRuns = Array<uint4, 4>;

PMO_DEVICE StageRuns LoadStage(const Parameters& p, int32_t token, int32_t stage) {
  StageRuns runs;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int64_t row = token + i % 2 * 8;
    const BFloat16* from = p.logits_grad + (row * p.stages + stage) * kRouterStageK +
                           i / 2 * kQuadRun + Lane() % 4 * kRun;
    runs[i] = LoadIf(row < p.dgrad.gemm.tokens, reinterpret_cast<const uint4*>(from));
  }
  return runs;
}

// `next` is the first stage of these tokens, and becomes that of the thread's next ones.
PMO_DEVICE void AddTokens(const Parameters& p, int32_t token, int32_t left, uint32_t weight,
                          StageRuns& next) {
  const RouterGemm& gemm = p.dgrad.gemm;
  const int32_t column = left + Lane() % 4 * kRun;
  // Run i is in row i % 2.
  constexpr int kRuns = 2 * kColumns / kQuadRun;
  const auto is_inside = [&](int i) {
    return token + i % 2 * 8 < gemm.tokens && column + i / 2 * kQuadRun < gemm.hidden;
  };
  const auto place_of = [&](int i) {
    return (int64_t{token + i % 2 * 8} * gemm.hidden + column) / kRun + i / 2 * 4;
  };

  uint4 addends[kRuns];
#pragma unroll
  for (int i = 0; i < kRuns; ++i) {
    addends[i] = LoadIf(p.dgrad.addend && is_inside(i),
                        static_cast<const uint4*>(p.dgrad.addend) + place_of(i));
  }
  float acc[2][32];
  int32_t stage = 0;
#pragma unroll 1
  do {
    uint4 steps[4];
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      steps[i] = {next[i].x, next[i + 1].x, next[i].y, next[i + 1].y};
      steps[i + 1] = {next[i].z, next[i + 1].z, next[i].w, next[i + 1].w};
      FenceOperand(steps[i]);
      FenceOperand(steps[i + 1]);
    }
    const bool last = stage + 1 == p.stages;
    next = LoadStage(p, last ? token + p.token_step : token, last ? 0 : stage + 1);
    WgmmaFence();
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const uint32_t offset = stage * kStageBytes + i % 2 * kStageBytes / 2 + i / 2 * 32;
      WgmmaFromRegisters<false>(acc[i % 2], steps[i / 2], WgmmaDescriptor(weight + offset / 16),
                                stage > 0 || i >= 2);
    }
    WgmmaCommit();
    WgmmaWait<0>(acc[0]);
    FenceRegisters<32>(acc[1]);
  } while (++stage < p.stages);

#pragma unroll
  for (int i = 0; i < kRuns; ++i) {
    using Run = Pack<BFloat16, kRun>;
    const auto before = Run{addends[i]}.Widen();
    const Run sums = Run::Of([&](int n) {
      return before[n] + acc[i / 4][i / 2 % 2 * 16 + n / 2 * 4 + i % 2 * 2 + n % 2];
    });
    StoreIf(is_inside(i), static_cast<uint4*>(p.dgrad.x_grad) + place_of(i), sums.bits);
  }
}

#endif

__global__ void __launch_bounds__(kThreads, 1)
    Sm90RouterDgradKernel(const __grid_constant__ Parameters p) {
#if PMO_WITH_WARPGROUPS
  extern __shared__ __align__(1024) uint8_t memory[];
  const auto [token_block, column_block] = p.column_blocks.Divide(blockIdx.x);
  const int32_t left = column_block * kColumns;
  const int warp = UniformWarp(), row = warp % 4 * 16 + Lane() / 4;
  int32_t top = (token_block * kWarpgroups + warp / 4) * kTokens;
  RoundWeight(p.dgrad.gemm, p.stages, left, SharedAddress(memory));
  PdlWait();
  PdlLaunchDependents();
  StageRuns next = LoadStage(p, top + row, 0);
#pragma unroll 1
  for (; top < p.dgrad.gemm.tokens; top += p.token_step) {
    AddTokens(p, top + row, left, OperandUnit(SharedAddress(memory)), next);
  }
#endif
}

}  // namespace

bool Sm90RouterDgradFits(const GpuContext& ctx, int32_t experts) {
  return CeilDiv(experts, kRouterStageK) * kStageBytes <= ctx.max_shared_bytes();
}

void Sm90RouterDgrad(const GpuContext& ctx, const RouterDgrad& dgrad, const BFloat16* logits_grad) {
  const RouterGemm& gemm = dgrad.gemm;
  const int64_t column_blocks = CeilDiv(gemm.hidden, kColumns);
  // One wave of blocks, or two if one would leave many multiprocessors idle.
  const int64_t at_once = ctx.multiprocessors();
  const int64_t waves = at_once % column_blocks > at_once / 8 ? 2 : 1;
  const int64_t token_blocks = std::clamp<int64_t>(waves * at_once / column_blocks, 1,
                                                   CeilDiv(gemm.tokens, kWarpgroups * kTokens));
  const Parameters p{dgrad, logits_grad, static_cast<int32_t>(CeilDiv(gemm.experts, kRouterStageK)),
                     Divisor(column_blocks),
                     static_cast<int32_t>(token_blocks * kWarpgroups * kTokens)};
  Check(cudaFuncSetAttribute(Sm90RouterDgradKernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             ctx.max_shared_bytes()));
  Launch(ctx, Sm90RouterDgradKernel,
         {column_blocks * token_blocks, kThreads, p.stages * kStageBytes}, p);
}

}  // namespace pmo::gpu
