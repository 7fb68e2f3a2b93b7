// The 16-bit product on Hopper, where groups cut the rows.
//
// The tensor cores compute each tile's transpose. An instruction's height is fixed at 64, but its
// width can be any multiple of 16, so this way a group pays for at most 15 rows that it lacks.
#include "kernels/gpu/gemm/sm90/gemm_halves.cuh"

namespace pmo::gpu {
namespace {

using namespace hopper;

template <typename T, bool kBTransposed>
struct RowRoles : HalfRoles<T, false, kBTransposed> {
  using Shared = SharedMemory<BlockLayout>;
  static constexpr int kRowUnit = 16;

#if PMO_WITH_WARPGROUPS
  PMO_DEVICE static void Load(const Parameters& p, const GemmTile& tile, Ring<Shared>& ring) {
    LoadTile<T, false, kBTransposed>(p, tile, ring);
  }

  template <int kCount, typename Work>
  PMO_DEVICE static void Sum(const Parameters& p, const GemmTile& tile, Ring<Shared>& ring,
                             float (&sums)[kCount], const Work& meanwhile) {
    const int column = 16 * Warp() + Lane() / 4;
    float2 bias = {};
    if (tile.has_bias)
      bias = {BiasAt<T>(p.gemm, tile, column), BiasAt<T>(p.gemm, tile, column + 8)};
    RowRoles::SumStages(tile.depth, ring, sums, meanwhile);
    if (!tile.has_bias) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] += i & 2 ? bias.y : bias.x;
  }

  PMO_DEVICE static void Multiply(const Parameters& p) {
    if (p.exit != Exit::kHalves) {
      return ForEachTile<Shared>([&](const GemmTile& tile, Ring<Shared>& ring) PMO_INLINED {
        float sums[kSums] = {};
        Sum(p, tile, ring, sums, [] {});
        Epilogue<Shared, true>(p, tile).StoreFloats(sums);
      });
    }
    WaitingTile<T, Shared> waiting;
    ForEachTile<Shared>([&](const GemmTile& tile, Ring<Shared>& ring) PMO_INLINED {
      VisitHeight(tile.rows, [&](auto rows) PMO_INLINED {
        float sums[decltype(rows)::value / 2] = {};
        Sum(p, tile, ring, sums, [&] { waiting.TakeTurn(p); });
        waiting.Finish(p);
        waiting.Hold(tile, sums);
      });
    });
    waiting.Finish(p);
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
