// The 16-bit GEMM on Hopper, where groups split K.
#include "kernels/gpu/gemm/sm90/bf16_mainloop.cuh"
#include "kernels/gpu/gemm/sm90/gather.cuh"

namespace pmo::gpu {
namespace {

using namespace sm90;

template <Gathered kGathered>
struct WgradConfig : TileConfig {
  static constexpr int kExtraProducerWarps = kGathered == Gathered::kNeither ? 0 : 2;
  static constexpr int kArrivals = kExtraProducerWarps * kWarpSize;
  static constexpr bool kPrefetchesOutput = true;
};

template <typename T, Gathered kGathered>
struct Sm90Bf16Wgrad : Bf16Mainloop<T, true, true, WgradConfig<kGathered>> {
  using Base = Bf16Mainloop<T, true, true, WgradConfig<kGathered>>;
  using Shared = typename Base::Shared;
  static constexpr int kRowUnit = Shared::kTileRows;

#if PMO_WITH_WARPGROUPS
  PMO_DEVICE static void Produce(const Parameters& p, const GemmTile& tile,
                                 PipelineState<Shared>& pipe) {
    LoadTile<T, true, true, kGathered>(p, p.maps, tile, pipe);
  }

  PMO_DEVICE static void ProduceExtra(const Parameters& p, const GemmTile& tile,
                                      PipelineState<Shared>& pipe) {
    if constexpr (kGathered == Gathered::kA) {
      GatherK<4>(p.gemm.a, tile.first_row, 0, tile, pipe);
    } else {
      GatherK<2>(p.gemm.b, tile.first_column, sizeof(Shared::Stage::a), tile, pipe);
    }
  }

  // A group can end anywhere in a stage. The steps past its end hold zeros, and are left out
  // unless the stage is the first.
  template <typename Work>
  PMO_DEVICE static void Accumulate(int32_t k, PipelineState<Shared>& pipe,
                                    float (&acc)[kAccumulators], const Work& meanwhile) {
    constexpr uint32_t kSteps = Base::kStageK / Base::kStep;
    const uint32_t steps = (k + Base::kStep - 1u) / Base::kStep;
    if (k == 0) return Clear(acc);
    Base::MainloopNonEmpty(steps / kSteps * Base::kStageK, pipe, acc, meanwhile);
    if (steps < kSteps || steps % kSteps == 0) return;
    pipe.WaitFull();
    const int group = Warpgroup();
#pragma unroll 1
    for (int step = 0; step < steps % kSteps; ++step) {
      WgmmaFence();
      Base::StartStep(pipe, group, step, acc, true);
      WgmmaCommit();
    }
    WgmmaWait<0>(acc);
    pipe.Release(pipe.index());
    pipe.Advance();
  }

  PMO_DEVICE static void Consume(const Parameters& p) {
    if (p.store_mode != StoreMode::kTma16Bit) {
      return ForEachTile<Shared>([&](const GemmTile& tile, PipelineState<Shared>& pipe) {
        float acc[kAccumulators] = {};
        Accumulate(tile.k, pipe, acc, [] {});
        Epilogue<Shared, true>(p, tile).Store32Bit(acc);
      });
    }
    DeferredStore<T, Shared> deferred;
    ForEachTile<Shared>([&](const GemmTile& tile, PipelineState<Shared>& pipe) {
      float acc[kAccumulators] = {};
      Accumulate(tile.k, pipe, acc, [&] { deferred.TakeTurn(p); });
      deferred.Finish(p);
      deferred.Hold(tile, acc);
    });
    deferred.Finish(p);
  }
#endif
};

}  // namespace

void Sm90Bf16WgradGemm(const GpuContext& ctx, const Gemm& gemm) {
  VisitDType<BFloat16, Float16>(gemm.a.dtype, [&](auto element) {
    using T = decltype(element);
    if (gemm.a.sources) return LaunchGemm<pass::Wgrad>(ctx, gemm, Sm90Bf16Wgrad<T, Gathered::kA>{});
    if (gemm.b.sources) return LaunchGemm<pass::Wgrad>(ctx, gemm, Sm90Bf16Wgrad<T, Gathered::kB>{});
    LaunchGemm<pass::Wgrad>(ctx, gemm, Sm90Bf16Wgrad<T, Gathered::kNeither>{});
  });
}

}  // namespace pmo::gpu
