// Chooses the kernels of the router's GEMMs, and computes the logits of a few tokens.
//
// For those, the time is the latency of a cold weight. So many blocks each load a little of it, all
// at once, and use plain multiply-adds.
#include "kernels/gpu/common/for_each.cuh"
#include "kernels/gpu/routing/router_gemm.cuh"

namespace pmo {
namespace {

using namespace gpu;

constexpr int kFewTokens = 16, kMostTokens = 4;
// A block has kRowLanes packs of experts, and a thread one of them in kInFlight rows.
constexpr int kThreads = 512, kRowLanes = 4, kRows = kThreads / kRowLanes, kInFlight = 4;

struct FewTokensGrid {
  Divisor column_blocks;
  Divisor parts;
  int32_t k_each;
};

template <typename T, int kTokens, int kRun>
__global__ void __launch_bounds__(kThreads)
    RouterDecodeGemmKernel(const TimesFloats gemm, const FewTokensGrid grid,
                           const PartialSums out) {
  constexpr int kColumns = kRowLanes * kRun;
  __shared__ float sums[kThreads / kWarpSize][kTokens * kColumns];
  PdlLaunchDependents();
  const auto [others, column_block] = grid.column_blocks.Divide(blockIdx.x);
  const auto [token_block, part] = grid.parts.Divide(others);
  const int32_t left = column_block * kColumns, top = token_block * kTokens;
  const int32_t column = Min<int32_t>(left + threadIdx.x % kRowLanes * kRun, gemm.experts - kRun);
  const int32_t end = Min((part + 1) * grid.k_each, gemm.k);
  float acc[kTokens][kRun] = {};
#pragma unroll 1
  for (int32_t first = part * grid.k_each + threadIdx.x / kRowLanes; first < end;
       first += kInFlight * kRows) {
    Array<float, kRun> weights[kInFlight];
    T values[kInFlight][kTokens];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int64_t row = Min(first + i * kRows, end - 1);
      weights[i] = Pack<float, kRun>::Load(gemm.floats + row * gemm.experts + column, 0).Widen();
#pragma unroll
      for (int t = 0; t < kTokens; ++t) {
        values[i][t] = gemm.x.As<T>()[int64_t{Min(top + t, gemm.outer - 1)} * gemm.k + row];
      }
    }
#pragma unroll
    for (int n = 0; n < kInFlight * kTokens * kRun; ++n) {
      const int i = n / (kTokens * kRun), t = n / kRun % kTokens, c = n % kRun;
      acc[t][c] = fmaf(first + i * kRows < end ? Widen(values[i][t]) : 0, weights[i][c], acc[t][c]);
    }
  }
#pragma unroll
  for (int n = 0; n < kTokens * kRun; ++n) {
    float sum = acc[n / kRun][n % kRun];
#pragma unroll
    for (int distance = kRowLanes; distance < kWarpSize; distance *= 2) {
      sum += ShflXor(sum, distance);
    }
    if (Lane() < kRowLanes) sums[Warp()][n / kRun * kColumns + Lane() * kRun + n % kRun] = sum;
  }
  __syncthreads();
  PdlWait();
  const int32_t token = top + threadIdx.x / kColumns, expert = left + threadIdx.x % kColumns;
  if (threadIdx.x >= kTokens * kColumns || token >= gemm.outer || expert >= gemm.experts) return;
  float total = 0;
#pragma unroll
  for (const auto& of_warp : sums) total += of_warp[threadIdx.x];
  out.data[part * out.size + int64_t{token} * gemm.experts + expert] = total;
}

PartialSums DecodeGemm(const GpuContext& ctx, const TimesFloats& gemm, float* out) {
  const int32_t count = Min<int64_t>(CeilDiv(gemm.k, 2 * kRows), gemm.MostParts());
  const PartialSums parts = gemm.NewParts(ctx, count, out);
  const auto launch = [&](auto element, auto tokens, auto run) {
    constexpr int kTokens = decltype(tokens)::value, kRun = decltype(run)::value;
    const FewTokensGrid grid{Divisor(CeilDiv(gemm.experts, kRowLanes * kRun)), Divisor(count),
                             static_cast<int32_t>(CeilDiv(gemm.k, count))};
    const int64_t blocks = CeilDiv(gemm.outer, kTokens) * count * grid.column_blocks.value();
    Launch(ctx, RouterDecodeGemmKernel<decltype(element), kTokens, kRun>, {blocks, kThreads}, gemm,
           grid, parts);
  };
  VisitDType<BFloat16, Float16, float>(gemm.x.dtype, [&](auto element) {
    VisitAtLeast<1, kMostTokens>(gemm.outer, [&](auto tokens) {
      VisitPackSize(gemm.experts, [&](auto run) { launch(element, tokens, run); }, gemm.floats);
    });
  });
  return parts;
}

bool SuitsSm90(const GpuContext& ctx, const RouterGemm& gemm) {
  return ctx.features().wgmma && gemm.x.dtype == DType::kBFloat16 &&
         gemm.hidden * sizeof(BFloat16) % kVectorBytes == 0;
}

PartialSums OnTensorCores(const GpuContext& ctx, const RouterGemm& sizes, const TimesFloats& gemm,
                          float* out) {
  const bool sm90 = SuitsSm90(ctx, sizes) && AreVectors({gemm.x.memory, out});
  return sm90 ? Sm90RouterGemm(ctx, gemm, out) : Sm80RouterGemm(ctx, gemm, out);
}

}  // namespace

PartialSums RouterLogits(const GpuContext& ctx, const RouterGemm& gemm, float* out) {
  const TimesFloats logits{gemm.x, gemm.weight, gemm.tokens, gemm.hidden, gemm.experts, false};
  return gemm.tokens <= kFewTokens ? DecodeGemm(ctx, logits, out)
                                   : OnTensorCores(ctx, gemm, logits, out);
}

PartialSums RouterWgrad(const GpuContext& ctx, const RouterGemm& gemm, const float* logits_grad,
                        float* out) {
  return OnTensorCores(ctx, gemm,
                       {gemm.x, logits_grad, gemm.hidden, gemm.tokens, gemm.experts, true}, out);
}

bool WantsRounded(const GpuContext& ctx, const RouterDgrad& dgrad) {
  return SuitsSm90(ctx, dgrad.gemm) && AreVectors({dgrad.addend, dgrad.x_grad}) &&
         Sm90RouterDgradFits(ctx, dgrad.gemm.experts);
}

void RunRouterDgrad(const GpuContext& ctx, const RouterDgrad& dgrad, const LogitsGrad& grad) {
  if (grad.rounded) return Sm90RouterDgrad(ctx, dgrad, grad.rounded);
  Sm80RouterDgrad(ctx, dgrad, grad.values);
}

template void ForEach(const GpuContext&, int64_t, const AddParts&, Start);

}  // namespace pmo
