// The FP8 GEMM on Hopper, where a tile's columns share their scale.
//
// Scaling a block takes longer than its wgmma, since the two compete for the register file.
// So it takes three warpgroups to keep the tensor cores busy.
#include "kernels/gpu/gemm/sm90/fp8_mainloop.cuh"

namespace pmo::gpu {
namespace {

using namespace sm90;

struct Config1d2d : Fp8Config {
  static constexpr int kTileRows = 192, kWarpgroups = 3, kProducerRegisters = 32;
  struct Extra {
    float2 pairs[kTileRows / 2];  // each row's scale, times the columns'
  };
};

template <typename Fp8>
struct Sm90Fp8GroupedGemm1d2d : Fp8Mainloop<Fp8, Config1d2d, Sm90Fp8GroupedGemm1d2d<Fp8>> {
  using Base = Fp8Mainloop<Fp8, Config1d2d, Sm90Fp8GroupedGemm1d2d>;
  using Shared = typename Base::Shared;

#if PMO_WITH_WARPGROUPS
  static constexpr int kCount = Base::kCount, kLaneRows = Shared::kTileRows / kWarpSize;

  PMO_DEVICE static void ProduceExtra(const Parameters& p, const GemmTile& tile,
                                      PipelineState<Shared>& pipe) {
    uint32_t rows[kLaneRows];
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      const int row = Base::RowOfPair(Lane() + i / 2 * kWarpSize) + i % 2 * 8;
      rows[i] = p.gemm.a.scales.OffsetOf(tile.first_row + Min(row, tile.rows - 1));
    }
    const uint32_t column = p.gemm.b.scales.OffsetOf(Min(tile.first_column, p.gemm.columns() - 1));
    const auto fetch = [&](const float* a, const float* b) {
      Array<float, kLaneRows> scales;
#pragma unroll
      for (int i = 0; i < kLaneRows; ++i) scales[i] = a[rows[i]] * b[column];
      return scales;
    };
    Base::LoadScales(p, tile, pipe, fetch, [](const auto& scales, auto& extra) {
#pragma unroll
      for (int i = 0; i < kLaneRows / 2; ++i)
        extra.pairs[Lane() + i * kWarpSize] = {scales[2 * i], scales[2 * i + 1]};
    });
  }

  PMO_DEVICE static void Accumulate(const Parameters& p, const GemmTile& tile,
                                    PipelineState<Shared>& pipe, float (&acc)[kCount]) {
    if (tile.has_bias) {
      const int first = FreshThreadIndex() % 4 * 2;
#pragma unroll
      for (int i = 0; i < kCount / 2; ++i) {
        float* place = acc + i / 2 * 4 + i % 2;
        place[0] = place[2] = BiasAt<float>(p.gemm, tile, i / 2 * 8 + first + i % 2);
      }
    }
    const int top = Warpgroup() * kSubtile;
    float block[kCount] = {};
#pragma unroll 1
    for (int32_t left = tile.k; left > 0; left -= kQuantBlock, pipe.Advance()) {
      pipe.WaitFull();
      WgmmaFence();
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        WgmmaFp8<Fp8>(block, pipe.Descriptor(top * kLineBytes + 32 * step),
                      pipe.Descriptor(sizeof(Shared::Stage::a) + 32 * step), step > 0);
      }
      WgmmaCommit();
      const float2 scales = pipe.extra().pairs[Base::MyPair()];
      SyncWarp();
      WgmmaWait<0>(block);
      pipe.Release(pipe.index());
#pragma unroll
      for (int j = 0; j < kCount; ++j) acc[j] = fmaf(block[j], j & 2 ? scales.y : scales.x, acc[j]);
    }
  }
#endif
};

}  // namespace

void Sm90Fp8Gemm1d2d(const GpuContext& ctx, const Gemm& gemm) {
  VisitDType<Float8E4M3, Float8E5M2>(gemm.a.dtype, [&](auto fp8) {
    LaunchGemm<pass::Forward, pass::Dgrad, pass::Wgrad>(ctx, gemm,
                                                        Sm90Fp8GroupedGemm1d2d<decltype(fp8)>{});
  });
}

}  // namespace pmo::gpu
