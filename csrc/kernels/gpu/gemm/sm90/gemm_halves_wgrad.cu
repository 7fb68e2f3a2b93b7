// The 16-bit product on Hopper, where groups cut the depth.
#include "kernels/gpu/gemm/sm90/gemm_gather.cuh"
#include "kernels/gpu/gemm/sm90/gemm_halves.cuh"

namespace pmo::gpu {
namespace {

using namespace hopper;

template <Gathered kGathered>
struct DepthLayout : BlockLayout {
  static constexpr int kHelpingWarps = kGathered == Gathered::kNeither ? 0 : 2;
  static constexpr int kArrivals = kHelpingWarps * kWarpSize;
  static constexpr bool kPrefetchesOutput = true;
};

template <typename T, Gathered kGathered>
struct DepthRoles : HalfRoles<T, true, true, DepthLayout<kGathered>> {
  using Base = HalfRoles<T, true, true, DepthLayout<kGathered>>;
  using Shared = typename Base::Shared;
  static constexpr int kRowUnit = Shared::kTileRows;

#if PMO_WITH_WARPGROUPS
  PMO_DEVICE static void Load(const Parameters& p, const GemmTile& tile, Ring<Shared>& ring) {
    LoadTile<T, true, true, kGathered>(p, tile, ring);
  }

  PMO_DEVICE static void LoadExtra(const Parameters& p, const GemmTile& tile, Ring<Shared>& ring) {
    if constexpr (kGathered == Gathered::kA) {
      GatherDepth<4>(p.gemm.a, tile.first_row, 0, tile, ring);
    } else {
      GatherDepth<2>(p.gemm.b, tile.first_column, sizeof(Shared::Stage::a), tile, ring);
    }
  }

  // A group can end anywhere in a stage. The steps past its end hold zeros, and are left out
  // unless the stage is the first.
  template <typename Work>
  PMO_DEVICE static void Sum(int32_t depth, Ring<Shared>& ring, float (&sums)[kSums],
                             const Work& meanwhile) {
    constexpr uint32_t kSteps = Base::kStageDepth / Base::kStep;
    const uint32_t steps = (depth + Base::kStep - 1u) / Base::kStep;
    if (depth == 0) return Clear(sums);
    Base::SumSomeStages(steps / kSteps * Base::kStageDepth, ring, sums, meanwhile);
    if (steps < kSteps || steps % kSteps == 0) return;
    ring.WaitUntilFilled();
    const int group = Warpgroup();
#pragma unroll 1
    for (int step = 0; step < steps % kSteps; ++step) {
      BeginProducts();
      Base::StartStep(ring, group, step, sums, true);
      EndProducts();
    }
    WaitForProducts<0>(sums);
    ring.Release(ring.index());
    ring.Advance();
  }

  PMO_DEVICE static void Multiply(const Parameters& p) {
    if (p.exit != Exit::kHalves) {
      return ForEachTile<Shared>([&](const GemmTile& tile, Ring<Shared>& ring) {
        float sums[kSums] = {};
        Sum(tile.depth, ring, sums, [] {});
        Epilogue<Shared, true>(p, tile).StoreFloats(sums);
      });
    }
    WaitingTile<T, Shared> waiting;
    ForEachTile<Shared>([&](const GemmTile& tile, Ring<Shared>& ring) {
      float sums[kSums] = {};
      Sum(tile.depth, ring, sums, [&] { waiting.TakeTurn(p); });
      waiting.Finish(p);
      waiting.Hold(tile, sums);
    });
    waiting.Finish(p);
  }
#endif
};

}  // namespace

void MultiplyHalvesAlongRowsOnHopper(const GpuContext& ctx, const Gemm& gemm) {
  VisitDType<BFloat16, Float16>(gemm.a.dtype, [&](auto element) {
    using T = decltype(element);
    if (gemm.a.sources) return LaunchRoles<DepthRoles<T, Gathered::kA>>(ctx, gemm);
    if (gemm.b.sources) return LaunchRoles<DepthRoles<T, Gathered::kB>>(ctx, gemm);
    LaunchRoles<DepthRoles<T, Gathered::kNeither>>(ctx, gemm);
  });
}

}  // namespace pmo::gpu
