// The float8 product on Hopper, where a tile's columns share their scale.
//
// Scaling a block takes longer than its product did, since the two compete for the register file.
// So it takes three warpgroups to keep the tensor cores busy.
#include "kernels/gpu/gemm/sm90/gemm_codes.cuh"

namespace pmo::gpu {
namespace {

using namespace hopper;

struct TileScaleLayout : CodeLayout {
  static constexpr int kTileRows = 192, kWarpgroups = 3, kFewRegisters = 32;
  struct Extra {
    float2 pairs[kTileRows / 2];  // each row's scale, times the columns'
  };
};

template <typename Code>
struct TileScaleRoles : CodeRoles<Code, TileScaleLayout, TileScaleRoles<Code>> {
  using Base = CodeRoles<Code, TileScaleLayout, TileScaleRoles>;
  using Shared = typename Base::Shared;

#if PMO_WITH_WARPGROUPS
  static constexpr int kCount = Base::kCount, kLaneRows = Shared::kTileRows / kWarpSize;

  PMO_DEVICE static void LoadExtra(const Parameters& p, const GemmTile& tile, Ring<Shared>& ring) {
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
    Base::LoadScales(p, tile, ring, fetch, [](const auto& scales, auto& extra) {
#pragma unroll
      for (int i = 0; i < kLaneRows / 2; ++i)
        extra.pairs[Lane() + i * kWarpSize] = {scales[2 * i], scales[2 * i + 1]};
    });
  }

  PMO_DEVICE static void Sum(const Parameters& p, const GemmTile& tile, Ring<Shared>& ring,
                             float (&sums)[kCount]) {
    if (tile.has_bias) {
      const int first = FreshThreadIndex() % 4 * 2;
#pragma unroll
      for (int i = 0; i < kCount / 2; ++i) {
        float* place = sums + i / 2 * 4 + i % 2;
        place[0] = place[2] = BiasAt<float>(p.gemm, tile, i / 2 * 8 + first + i % 2);
      }
    }
    const int top = Warpgroup() * kSquare;
    float block[kCount] = {};
#pragma unroll 1
    for (int32_t left = tile.depth; left > 0; left -= kQuantBlock, ring.Advance()) {
      ring.WaitUntilFilled();
      BeginProducts();
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        StartCodeProduct<Code>(block, ring.Describe(top * kLineBytes + 32 * step),
                               ring.Describe(sizeof(Shared::Stage::a) + 32 * step), step > 0);
      }
      EndProducts();
      const float2 scales = ring.extra().pairs[Base::MyPair()];
      SyncWarp();
      WaitForProducts<0>(block);
      ring.Release(ring.index());
#pragma unroll
      for (int j = 0; j < kCount; ++j)
        sums[j] = fmaf(block[j], j & 2 ? scales.y : scales.x, sums[j]);
    }
  }
#endif
};

}  // namespace

void MultiplyCodesOnHopper(const GpuContext& ctx, const Gemm& gemm) {
  VisitDType<Float8E4M3, Float8E5M2>(
      gemm.a.dtype, [&](auto code) { LaunchRoles<TileScaleRoles<decltype(code)>>(ctx, gemm); });
}

}  // namespace pmo::gpu
