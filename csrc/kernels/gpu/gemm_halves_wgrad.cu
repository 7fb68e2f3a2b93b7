// The 16-bit product on Hopper, where groups cut the depth.
#include "kernels/gpu/gemm_halves.cuh"

namespace pmo::gpu {
namespace {

using namespace hopper;

template <typename T>
struct DepthRoles : HalfRoles<T, true, true> {
  using Shared = HalfShared;
  using Base = HalfRoles<T, true, true>;
  static constexpr int kRowUnit = kTileRows;

#if PMO_WITH_WARPGROUPS
  // A group can end anywhere in a stage. The steps past its end hold zeros, and are left out.
  template <typename Work>
  PMO_DEVICE static void Sum(int32_t depth, Ring<Shared>& ring, float (&sums)[kSums],
                             const Work& meanwhile) {
    constexpr uint32_t kSteps = Base::kStageDepth / Base::kStep;
    const uint32_t steps = (depth + Base::kStep - 1u) / Base::kStep;
    Base::AddStages(steps / kSteps * Base::kStageDepth, ring, sums, meanwhile);
    if (steps % kSteps == 0) return;
    ring.WaitUntilFilled();
    const int group = Warpgroup();
#pragma unroll 1
    for (int step = 0; step < steps % kSteps; ++step) {
      BeginProducts();
      Base::StartStep(ring, group, step, sums);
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
    WaitingTile<T> waiting;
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
  VisitDType<BFloat16, Float16>(
      gemm.a.dtype, [&](auto element) { LaunchRoles<DepthRoles<decltype(element)>>(ctx, gemm); });
}

}  // namespace pmo::gpu
