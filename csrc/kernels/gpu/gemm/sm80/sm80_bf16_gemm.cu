// The bf16/fp16 GEMM for any GPU from sm_80 on.
#include "kernels/gpu/gemm/sm80/bf16_mainloop.cuh"
#include "kernels/gpu/gemm/sm80/epilogue.cuh"

namespace pmo::gpu {
namespace {

using namespace sm80;

template <typename Pass, typename Tiles, bool kBTransposed>
__global__ void __launch_bounds__(Tiles::kThreads, kResidentBlocks<Tiles>)
    Sm80Bf16GemmKernel(const __grid_constant__ Gemm gemm) {
  extern __shared__ __align__(1024) uint8_t memory[];
  PdlWait();
  const GemmTile tile = typename Tiles::Scheduler(gemm).Find(blockIdx.x);
  if (tile.rows == 0) return;
  PrefetchOutput<Tiles>(gemm, tile);
  typename Tiles::Accumulators acc = {};
  Bf16Mainloop<Tiles, Pass::kPass == GemmPass::kWgrad, kBTransposed>(
      gemm, tile, {tile.first_column, Tiles::kColumns / 2}, memory, acc);
  StoreTile<Tiles, typename Tiles::T, float>(gemm, tile, acc, memory);
}

template <typename Tiles>
void LaunchWith(const GpuContext& ctx, const Gemm& gemm) {
  VisitPass<pass::Forward, pass::Dgrad, pass::Wgrad>(gemm, [&](auto pass) {
    using Pass = decltype(pass);
    // A wgrad's operands are both transposed.
    auto* kernel = gemm.b.transposed
                       ? Sm80Bf16GemmKernel<Pass, Tiles, true>
                       : Sm80Bf16GemmKernel<Pass, Tiles, Pass::kPass == GemmPass::kWgrad>;
    LaunchTiles<Tiles>(ctx, kernel, gemm);
  });
}

// Wide tiles need a long mainloop, enough of them for a few waves, and few unused columns.
bool SuitsWideTiles(const GpuContext& ctx, const Gemm& gemm) {
  constexpr int kColumns = WideTiling<Float16, 2>::kColumns, kLongK = 1024, kWaves = 4;
  const int64_t k = gemm.a.k() / (gemm.groups_split_k() ? Max(gemm.groups.count, 1) : 1);
  const int64_t across = CeilDiv(gemm.columns(), kColumns);
  const int64_t unused = across * kColumns - RoundUp(gemm.columns(), kColumns / 2);
  return !gemm.has_low_rank() && k >= kLongK && 20 * unused <= gemm.columns() &&
         gemm.out_rows() / kTileRows * across >= kWaves * ctx.multiprocessors();
}

}  // namespace

void Sm80Bf16Gemm(const GpuContext& ctx, const Gemm& gemm) {
  VisitDType<BFloat16, Float16>(gemm.a.dtype, [&](auto element) {
    using T = decltype(element);
    if (!SuitsWideTiles(ctx, gemm)) return LaunchWith<NarrowTiling<T>>(ctx, gemm);
    WideTiling<T, 3>::kSharedBytes <= ctx.max_shared_bytes()
        ? LaunchWith<WideTiling<T, 3>>(ctx, gemm)
        : LaunchWith<WideTiling<T, 2>>(ctx, gemm);
  });
}

}  // namespace pmo::gpu
