// The float8 product on Hopper, where each column has its own scale, as in a weight's gradient.
// A block's column scales are adjacent.
//
// Scaling is then twice the work, and sets the pace. So a warpgroup never waits for the tensor
// cores: it scales one square of its 64 x 256 while they compute the next. Its rows stay in
// registers for all four. Slow stages need no deep ring, which leaves room to store a tile at once.
#include "kernels/gpu/gemm/sm90/gemm_codes.cuh"

namespace pmo::gpu {
namespace {

using namespace hopper;

struct ColumnScaleLayout : CodeLayout {
  static constexpr int kTileRows = 128, kTileColumns = 256, kStages = 3, kOutSlabs = 4;
  static constexpr bool kPrefetchesOutput = true;
  struct Extra {
    float2 pairs[kTileRows / 2];
    // Four columns of one thread, each in the register bank that its products are not in.
    float4 fours[kTileColumns / 4];
  };
};

template <typename Code>
struct ColumnScaleRoles : CodeRoles<Code, ColumnScaleLayout, ColumnScaleRoles<Code>> {
  using Base = CodeRoles<Code, ColumnScaleLayout, ColumnScaleRoles>;
  using Shared = typename Base::Shared;

#if PMO_WITH_WARPGROUPS
  static constexpr int kSquares = Shared::kTileColumns / kSquare, kFours = kSquareSums / 8;

  PMO_DEVICE static void LoadExtra(const Parameters& p, const GemmTile& tile, Ring<Shared>& ring) {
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
    Base::LoadScales(p, tile, ring, fetch, [](const Scales& scales, auto& extra) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        extra.pairs[Lane() + i * kWarpSize] = scales.pairs[i];
        extra.fours[Lane() + i * kWarpSize] = scales.fours[i];
      }
    });
  }

  // Waits until at most kPending products are unfinished, and adds `block` times its scales.
  template <int kPending>
  PMO_DEVICE static void Scale(float (&block)[kSquareSums], float2 rows, const float4* fours,
                               float* sums) {
    constexpr int kAhead = 2;
    float4 columns[kFours];
#pragma unroll
    for (int j = 0; j < kAhead; ++j) columns[j] = fours[4 * j];
    WaitForProducts<kPending>(block);
    Settle<kSquareSums>(block);
#pragma unroll
    for (int j = 0; j < kFours; ++j) {
      if (j + kAhead < kFours) columns[j + kAhead] = fours[4 * (j + kAhead)];
      const auto four = BitCast<Array<float, 4>>(columns[j]);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float scaled = block[8 * j + i] * four[i / 4 * 2 + 1 - i % 2];
        sums[8 * j + i] = fmaf(scaled, i & 2 ? rows.y : rows.x, sums[8 * j + i]);
      }
    }
    Settle<kSquareSums>(sums);
  }

  PMO_DEVICE static void Sum(const Parameters&, const GemmTile& tile, Ring<Shared>& ring,
                             float (&sums)[kSums]) {
    const uint32_t mine = Swizzled(16 * Warp() + Lane() % 16, Lane() / 16 * kVectorBytes);
    float blocks[2][kSquareSums] = {};
#pragma unroll 1
    for (int32_t left = tile.depth; left > 0; left -= kQuantBlock, ring.Advance()) {
      ring.WaitUntilFilled();
      uint4 codes[4];
#pragma unroll
      for (int step = 0; step < 4; ++step)
        codes[step] = LoadMatrices<false>(ring.a() + (mine ^ 32 * step));
      const float2 rows = ring.extra().pairs[Base::MyPair()];
      const auto start = [&](int square) {
        BeginProducts();
#pragma unroll
        for (int step = 0; step < 4; ++step) {
          const uint32_t offset = sizeof(Shared::Stage::a) + square * kSlabBytes + 32 * step;
          StartCodeProduct<Code>(blocks[square % 2], codes[step], ring.Describe(offset), step > 0);
        }
        EndProducts();
      };
      start(0);
#pragma unroll
      for (int square = 0; square < kSquares; ++square) {
        const float4* fours = ring.extra().fours + square * kSquare / 4 + Lane() % 4;
        if (square + 1 < kSquares) {
          start(square + 1);
          Scale<1>(blocks[square % 2], rows, fours, sums + square * kSquareSums);
        } else {
          Scale<0>(blocks[square % 2], rows, fours, sums + square * kSquareSums);
        }
      }
      SyncWarp();
      ring.Release(ring.index());
    }
  }
#endif
};

}  // namespace

void MultiplyCodesByColumnOnHopper(const GpuContext& ctx, const Gemm& gemm) {
  VisitDType<Float8E4M3, Float8E5M2>(
      gemm.a.dtype, [&](auto code) { LaunchRoles<ColumnScaleRoles<decltype(code)>>(ctx, gemm); });
}

}  // namespace pmo::gpu
