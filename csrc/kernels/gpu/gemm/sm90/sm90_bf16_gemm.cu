// The 16-bit GEMM on Hopper, where groups split M.
//
// The tensor cores compute each tile's transpose. wgmma's M is fixed at 64, but its N can be any
// multiple of 16, so this pads a group by at most 15 rows.
#include "kernels/gpu/gemm/sm90/bf16_mainloop.cuh"

namespace pmo::gpu {
namespace {

using namespace sm90;

template <typename T, bool kBTransposed>
struct Sm90Bf16GroupedGemm : Bf16Mainloop<T, false, kBTransposed> {
  using Shared = SharedMemory<TileConfig>;
  static constexpr int kRowUnit = 16;

#if PMO_WITH_WARPGROUPS
  PMO_DEVICE static void Produce(const Parameters& p, const GemmTile& tile,
                                 PipelineState<Shared>& pipe) {
    LoadTile<T, false, kBTransposed>(p, p.maps, tile, pipe);
    GemmTile low_rank = tile;
    low_rank.k = LowRankK(p, tile);
    LoadTile<T, false, kBTransposed>(p, p.low_rank_maps, low_rank, pipe);
  }

  template <int kCount, typename Work>
  PMO_DEVICE static void Accumulate(const Parameters& p, const GemmTile& tile,
                                    PipelineState<Shared>& pipe, float (&acc)[kCount],
                                    const Work& meanwhile) {
    const int column = 16 * Warp() + Lane() / 4;
    float2 bias = {};
    if (tile.has_bias)
      bias = {BiasAt<T>(p.gemm, tile, column), BiasAt<T>(p.gemm, tile, column + 8)};
    Sm90Bf16GroupedGemm::Mainloop(tile.k + LowRankK(p, tile), pipe, acc, meanwhile);
    if (tile.has_bias) AddBias(acc, bias);
  }

  PMO_DEVICE static void Consume(const Parameters& p) {
    if (p.store_mode != StoreMode::kTma16Bit) {
      return ForEachTile<Shared>([&](const GemmTile& tile, PipelineState<Shared>& pipe)
                                     PMO_INLINED {
                                       float acc[kAccumulators] = {};
                                       Accumulate(p, tile, pipe, acc, [] {});
                                       Epilogue<Shared, true>(p, tile).Store32Bit(acc);
                                     });
    }
    DeferredStore<T, Shared> deferred;
    ForEachTile<Shared>([&](const GemmTile& tile, PipelineState<Shared>& pipe) PMO_INLINED {
      VisitHeight(tile.rows, [&](auto rows) PMO_INLINED {
        float acc[decltype(rows)::value / 2] = {};
        Accumulate(p, tile, pipe, acc, [&] { deferred.TakeTurn(p); });
        deferred.Finish(p);
        deferred.Hold(tile, acc);
      });
    });
    deferred.Finish(p);
  }
#endif
};

}  // namespace

void Sm90Bf16Gemm(const GpuContext& ctx, const Gemm& gemm) {
  VisitDType<BFloat16, Float16>(gemm.a.dtype, [&](auto element) {
    using T = decltype(element);
    gemm.b.transposed
        ? LaunchGemm<pass::Forward, pass::Dgrad>(ctx, gemm, Sm90Bf16GroupedGemm<T, true>{})
        : LaunchGemm<pass::Forward, pass::Dgrad>(ctx, gemm, Sm90Bf16GroupedGemm<T, false>{});
  });
}

}  // namespace pmo::gpu
