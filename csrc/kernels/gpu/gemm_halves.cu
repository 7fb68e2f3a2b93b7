// The 16-bit product on Hopper, where groups cut the rows.
//
// The tensor cores compute each tile's transpose. An instruction's height is fixed at 64, but its
// width can be any multiple of 16, so this way a group pays for at most 15 rows that it lacks.
#include "kernels/gpu/gemm_halves.cuh"

namespace pmo::gpu {
namespace {

using namespace hopper;

template <typename T, bool kBTransposed>
struct RowRoles : HalfRoles<T, false, kBTransposed> {
  using Shared = HalfShared;
  static constexpr int kRowUnit = 16;

#if PMO_WITH_WARPGROUPS
  // Only the widest has code for every exit.
  template <int kRows>
  PMO_DEVICE static void MultiplyTile(const Parameters& p, const GemmTile& tile, float2 bias,
                                      Ring<Shared>& ring) {
    float sums[kRows / 2] = {};
    RowRoles::AddStages(tile.depth, ring, sums, [] {});
    if (tile.has_bias) {
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) sums[i] += i & 2 ? bias.y : bias.x;
    }
    const Epilogue<Shared, true, kRows / 2> epilogue(p, tile);
    if constexpr (kRows == kTileRows) {
      if (p.exit != Exit::kHalves) return epilogue.StoreFloats(sums);
    }
    epilogue.template StoreHalves<T>(sums);
  }

  // Calls visit with the narrowest width in (kLow, kHigh] that holds `rows`.
  template <int kLow, int kHigh, typename Visitor>
  PMO_DEVICE static void VisitWidth(int32_t rows, const Visitor& visit) {
    constexpr int kMiddle = (kLow + kHigh) / 2;
    if constexpr (kHigh - kLow == kRowUnit) {
      visit(Constant<kHigh>{});
    } else if (rows <= kMiddle) {
      VisitWidth<kLow, kMiddle>(rows, visit);
    } else {
      VisitWidth<kMiddle, kHigh>(rows, visit);
    }
  }

  PMO_DEVICE static void Multiply(const Parameters& p) {
    ForEachTile<Shared>([&](const GemmTile& tile, Ring<Shared>& ring) {
      const int column = 16 * Warp() + Lane() / 4;
      float2 bias = {};
      if (tile.has_bias)
        bias = {BiasAt<T>(p.gemm, tile, column), BiasAt<T>(p.gemm, tile, column + 8)};
      VisitWidth<0, kTileRows>(p.exit == Exit::kHalves ? tile.rows : kTileRows, [&](auto rows) {
        MultiplyTile<decltype(rows)::value>(p, tile, bias, ring);
      });
    });
  }
#endif
};

}  // namespace

void MultiplyHalvesOnHopper(const GpuContext& ctx, const Gemm& gemm) {
  VisitDType<BFloat16, Float16>(gemm.a.dtype, [&](auto element) {
    using T = decltype(element);
    gemm.b.transposed ? LaunchRoles<RowRoles<T, true>>(ctx, gemm)
                      : LaunchRoles<RowRoles<T, false>>(ctx, gemm);
  });
}

}  // namespace pmo::gpu
