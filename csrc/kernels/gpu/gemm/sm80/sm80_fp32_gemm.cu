// The float32 GEMM for every GPU. It uses plain multiply-adds, since the tensor cores would round
// the operands to 11 bits.
#include "kernels/gpu/gemm/sm80/epilogue.cuh"
#include "kernels/gpu/gemm/sm80/loaders.cuh"

namespace pmo::gpu {
namespace {

using namespace sm80;
using Tiles = Tiling<float, 128, 32, 128, 3>;

template <int kLiveBands, bool kATransposed, bool kBTransposed>
PMO_DEVICE void AddStage(uint32_t stage, Tiles::Accumulators& acc) {
#pragma unroll 4
  for (int k = 0; k < Tiles::kStageK; ++k) {
#pragma unroll
    for (int e = 0; e < kLiveBands * Tiles::kAcross * 4; ++e) {
      const int band = e / 4 / Tiles::kAcross, j = e / 4 % Tiles::kAcross, n = e % 4;
      const uint32_t a = Panel<Tiles, kATransposed>::At(Tiles::RowOf(band, n), k),
                     b = Panel<Tiles, kBTransposed>::At(Tiles::ColumnOf(j, n), k) + Tiles::kABytes;
      acc[band][j][n] =
          fmaf(*SharedAt<float>(stage + a), *SharedAt<float>(stage + b), acc[band][j][n]);
    }
  }
}

template <typename Pass, bool kBTransposed>
__global__ void __launch_bounds__(Tiles::kThreads, 2)
    Sm80Fp32GemmKernel(const __grid_constant__ Gemm gemm) {
  constexpr bool kWgrad = Pass::kPass == GemmPass::kWgrad;
  extern __shared__ __align__(1024) uint8_t memory[];
  PdlWait();
  const GemmTile tile = Tiles::Scheduler(gemm).Find(blockIdx.x);
  if (tile.rows == 0) return;
  Tiles::Accumulators acc = {};
  ForEachStage<Tiles, kWgrad, kBTransposed>(gemm, tile, memory, [&](uint32_t stage, int32_t) {
    tile.rows > kTileRows / 2 ? AddStage<kBands, kWgrad, kBTransposed>(stage, acc)
                              : AddStage<kBands / 2, kWgrad, kBTransposed>(stage, acc);
  });
  StoreTile<Tiles>(gemm, tile, acc, memory);
}

}  // namespace

void Sm80Fp32Gemm(const GpuContext& ctx, const Gemm& gemm) {
  VisitPass<pass::Forward, pass::Dgrad, pass::Wgrad>(gemm, [&](auto pass) {
    using Pass = decltype(pass);
    // A wgrad's operands are both transposed.
    auto* kernel = gemm.b.transposed ? Sm80Fp32GemmKernel<Pass, true>
                                     : Sm80Fp32GemmKernel<Pass, Pass::kPass == GemmPass::kWgrad>;
    LaunchTiles<Tiles>(ctx, kernel, gemm);
  });
}

}  // namespace pmo::gpu
