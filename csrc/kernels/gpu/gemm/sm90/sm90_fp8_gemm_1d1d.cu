// The FP8 GEMM on Hopper, where each column has its own scale, as in a weight's gradient.
// A block's column scales are adjacent.
//
// Scaling is then twice the work, and sets the pace. So a warpgroup never waits for the tensor
// cores: it scales one subtile of its 64 x 256 while they compute the next. Its rows stay in
// registers for all four. Such slow stages need only a short pipeline, which leaves room to store a
// tile at once.
#include "kernels/gpu/gemm/sm90/fp8_mainloop.cuh"

namespace pmo::gpu {
namespace {

using namespace sm90;

struct Config1d1d : Fp8Config {
  static constexpr int kTileRows = 128, kTileColumns = 256, kStages = 3, kOutSlabs = 4;
  static constexpr bool kPrefetchesOutput = true;
  struct Extra {
    float2 pairs[kTileRows / 2];
    // Four columns of one thread, each in the register bank that its partial sums are not in.
    float4 fours[kTileColumns / 4];
  };
};

template <typename Fp8>
struct Sm90Fp8GroupedGemm1d1d : Fp8Mainloop<Fp8, Config1d1d, Sm90Fp8GroupedGemm1d1d<Fp8>> {
  using Base = Fp8Mainloop<Fp8, Config1d1d, Sm90Fp8GroupedGemm1d1d>;
  using Shared = typename Base::Shared;

#if PMO_WITH_WARPGROUPS
  static constexpr int kSubtiles = Shared::kTileColumns / kSubtile,
                       kFours = kSubtileAccumulators / 8;

  PMO_DEVICE static void ProduceExtra(const Parameters& p, const GemmTile& tile,
                                      PipelineState<Shared>& pipe) {
    struct Scales {
      float2 pairs[2];
      float4 fours[2];
    };
    uint32_t rows[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = Base::RowOfPair(Lane() + i / 2 * kWarpSize) + i % 2 * 8;
      rows[i] = p.gemm.a.scales.OffsetOf(tile.first_row + Min(row, tile.rows - 1));
    }
    const int32_t first = tile.first_column + Lane() / 4 * 16 + Lane() % 4 * 2;
    const int32_t left = p.gemm.columns() - first;
    const auto fetch = [&](const float* a, const float* b) {
      const auto column = [&](int c) {
        return BitCast<float>(LoadIf(c < left, reinterpret_cast<const int32_t*>(b + first) + c));
      };
      Scales scales;
#pragma unroll
      for (int i = 0, c = 0; i < 2; ++i, c += 4 * kWarpSize) {
        scales.pairs[i] = {a[rows[2 * i]], a[rows[2 * i + 1]]};
        scales.fours[i] = {column(c + 1), column(c), column(c + 9), column(c + 8)};
      }
      return scales;
    };
    Base::LoadScales(p, tile, pipe, fetch, [](const Scales& scales, auto& extra) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        extra.pairs[Lane() + i * kWarpSize] = scales.pairs[i];
        extra.fours[Lane() + i * kWarpSize] = scales.fours[i];
      }
    });
  }

  // Waits until at most kPending wgmma groups are in flight, and adds `block` times its scales.
  template <int kPending>
  PMO_DEVICE static void Scale(float (&block)[kSubtileAccumulators], float2 rows,
                               const float4* fours, float* acc) {
    constexpr int kAhead = 2;
    float4 columns[kFours];
#pragma unroll
    for (int j = 0; j < kAhead; ++j) columns[j] = fours[4 * j];
    WgmmaWait<kPending>(block);
    FenceRegisters<kSubtileAccumulators>(block);
#pragma unroll
    for (int j = 0; j < kFours; ++j) {
      if (j + kAhead < kFours) columns[j + kAhead] = fours[4 * (j + kAhead)];
      const auto four = BitCast<Array<float, 4>>(columns[j]);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float scaled = block[8 * j + i] * four[i / 4 * 2 + 1 - i % 2];
        acc[8 * j + i] = fmaf(scaled, i & 2 ? rows.y : rows.x, acc[8 * j + i]);
      }
    }
    FenceRegisters<kSubtileAccumulators>(acc);
  }

  PMO_DEVICE static void Accumulate(const Parameters&, const GemmTile& tile,
                                    PipelineState<Shared>& pipe, float (&acc)[kAccumulators]) {
    const uint32_t mine = Swizzled(16 * Warp() + Lane() % 16, Lane() / 16 * kVectorBytes);
    float blocks[2][kSubtileAccumulators] = {};
#pragma unroll 1
    for (int32_t left = tile.k; left > 0; left -= kQuantBlock, pipe.Advance()) {
      pipe.WaitFull();
      uint4 fp8_data[4];
#pragma unroll
      for (int step = 0; step < 4; ++step)
        fp8_data[step] = Ldmatrix<false>(pipe.a() + (mine ^ 32 * step));
      const float2 rows = pipe.extra().pairs[Base::MyPair()];
      const auto start = [&](int subtile) {
        WgmmaFence();
#pragma unroll
        for (int step = 0; step < 4; ++step) {
          const uint32_t offset = sizeof(Shared::Stage::a) + subtile * kSlabBytes + 32 * step;
          WgmmaFp8<Fp8>(blocks[subtile % 2], fp8_data[step], pipe.Descriptor(offset), step > 0);
        }
        WgmmaCommit();
      };
      start(0);
#pragma unroll
      for (int subtile = 0; subtile < kSubtiles; ++subtile) {
        const float4* fours = pipe.extra().fours + subtile * kSubtile / 4 + Lane() % 4;
        if (subtile + 1 < kSubtiles) {
          start(subtile + 1);
          Scale<1>(blocks[subtile % 2], rows, fours, acc + subtile * kSubtileAccumulators);
        } else {
          Scale<0>(blocks[subtile % 2], rows, fours, acc + subtile * kSubtileAccumulators);
        }
      }
      SyncWarp();
      pipe.Release(pipe.index());
    }
  }
#endif
};

}  // namespace

void Sm90Fp8Gemm1d1d(const GpuContext& ctx, const Gemm& gemm) {
  VisitDType<Float8E4M3, Float8E5M2>(gemm.a.dtype, [&](auto fp8) {
    LaunchGemm<pass::Forward, pass::Wgrad>(ctx, gemm, Sm90Fp8GroupedGemm1d1d<decltype(fp8)>{});
  });
}

}  // namespace pmo::gpu
