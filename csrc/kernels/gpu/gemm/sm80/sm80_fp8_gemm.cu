// The FP8 GEMM for any GPU from sm_80 on.
//
// A stage is one block of scales along K. The tensor cores sum only within it, since Ada's, like
// Hopper's, have a short accumulator for FP8. Each block is then scaled and added in float32.
#include "kernels/gpu/gemm/sm80/epilogue.cuh"
#include "kernels/gpu/gemm/sm80/loaders.cuh"
#include "kernels/gpu/ptx/mma_fp8.cuh"

namespace pmo::gpu {
namespace {

using namespace sm80;
using Tiles = Tiling<uint8_t, 128, 32, kQuantBlock, 3>;
using Layout = Panel<Tiles, false>;
constexpr int kSteps = Tiles::kStageK / 32;

template <typename T>
PMO_DEVICE void AddBlock(const Gemm& gemm, const GemmTile& tile, uint32_t stage, int32_t block,
                         Tiles::Accumulators& acc) {
  using A = Fp8Fragment<T>;
  using B = Fp8Fragment<Float8E4M3>;
  const auto scale = [&](const GemmScales& scales, int32_t outer, int32_t end) {
    return scales.Of(tile.matrix, block)[scales.OffsetOf(Min(outer, end - 1))];
  };
  float a_scales[kBands][2], b_scales[Tiles::kAcross][2];
#pragma unroll
  for (int i = 0; i < 2 * kBands; ++i) {
    a_scales[i / 2][i % 2] = scale(gemm.a.scales, tile.first_row + Tiles::RowOf(i / 2, i % 2 * 2),
                                   tile.first_row + tile.rows);
  }
#pragma unroll
  for (int i = 0; i < 2 * Tiles::kAcross; ++i) {
    b_scales[i / 2][i % 2] =
        scale(gemm.b.scales, tile.first_column + Tiles::ColumnOf(i / 2, i % 2), gemm.columns());
  }
  B b[kSteps][Tiles::kAcross / 2];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
#pragma unroll
    for (int j = 0; j < Tiles::kAcross / 2; ++j)
      b[step][j] = B::Of(Layout::Fragment<false>(stage, j, step));
  }
#pragma unroll
  for (int band = 0; band < kBands; ++band) {
    if (band == kBands / 2 && tile.rows <= kTileRows / 2) break;
    float sums[Tiles::kAcross][4] = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const A a = A::Of(Layout::Fragment<true>(stage, band, step));
#pragma unroll
      for (int j = 0; j < Tiles::kAcross; ++j) MmaSyncFp8(sums[j], a, b[step][j / 2], j % 2);
    }
#pragma unroll
    for (int e = 0; e < 4 * Tiles::kAcross; ++e) {
      const int j = e / 4, n = e % 4;
      acc[band][j][n] +=
          sums[j][n] * (A::kShortfall * B::kShortfall) * b_scales[j][n % 2] * a_scales[band][n / 2];
    }
  }
}

template <typename Pass, typename T>
__global__ void __launch_bounds__(Tiles::kThreads, 1)
    Sm80Fp8GemmKernel(const __grid_constant__ Gemm gemm) {
  extern __shared__ __align__(1024) uint8_t memory[];
  PdlWait();
  const GemmTile tile = Tiles::Scheduler(gemm).Find(blockIdx.x);
  if (tile.rows == 0) return;
  PrefetchOutput<Tiles>(gemm, tile);
  Tiles::Accumulators acc = {};
  ForEachStage<Tiles, false, false>(gemm, tile, memory, [&](uint32_t stage, int32_t k) {
    AddBlock<T>(gemm, tile, stage, k / kQuantBlock, acc);
  });
  StoreTile<Tiles, BFloat16, float>(gemm, tile, acc, memory);
}

}  // namespace

void Sm80Fp8Gemm(const GpuContext& ctx, const Gemm& gemm) {
  VisitDType<Float8E4M3, Float8E5M2>(gemm.a.dtype, [&](auto element) {
    VisitPass<pass::Forward, pass::Dgrad, pass::Wgrad>(gemm, [&](auto pass) {
      LaunchTiles<Tiles>(ctx, Sm80Fp8GemmKernel<decltype(pass), decltype(element)>, gemm);
    });
  });
}

}  // namespace pmo::gpu
