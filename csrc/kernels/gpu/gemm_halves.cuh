// The main loop of Hopper's 16-bit products. A warpgroup has half of the tile's columns.
#pragma once

#include "kernels/gpu/gemm_epilogue.cuh"

namespace pmo::gpu::hopper {

inline constexpr int kTileRows = 256;
using HalfShared = SharedMemory<kTileRows, 2>;

template <typename T, bool kATransposed, bool kBTransposed>
struct HalfRoles {
  static constexpr int kStep = 16, kStageDepth = kLineBytes / sizeof(T);

#if PMO_WITH_WARPGROUPS
  PMO_DEVICE static void Load(const Parameters& p, const GemmTile& tile, Ring<HalfShared>& ring) {
    LoadTile<T, kATransposed, kBTransposed>(p, tile, ring);
  }

  template <int kCount>
  PMO_DEVICE static void StartStep(const Ring<HalfShared>& ring, int group, int step,
                                   float (&sums)[kCount]) {
    const auto offset = [&](bool transposed) {
      return step * kStep * (transposed ? kLineBytes : int{sizeof(T)});
    };
    StartProduct<T, 2 * kCount, kBTransposed, kATransposed>(
        sums,
        ring.Describe(offsetof(HalfShared::Stage, b) + group * kSlabBytes + offset(kBTransposed)),
        ring.Describe(offset(kATransposed)));
  }

  // Adds the whole stages that cover `depth`, and calls `meanwhile` as each is multiplied.
  template <int kCount, typename Work>
  PMO_DEVICE static void AddStages(int32_t depth, Ring<HalfShared>& ring, float (&sums)[kCount],
                                   const Work& meanwhile) {
    if (depth <= 0) return;
    const int group = Warpgroup();
    int previous = -1;
#pragma unroll 1
    do {
      ring.WaitUntilFilled();
      BeginProducts();
#pragma unroll
      for (int step = 0; step < kStageDepth / kStep; ++step) StartStep(ring, group, step, sums);
      EndProducts();
      WaitForProducts<1>(sums);
      if (previous >= 0) ring.Release(previous);
      meanwhile();
      previous = ring.index();
      ring.Advance();
    } while ((depth -= kStageDepth) > 0);
    WaitForProducts<0>(sums);
    ring.Release(previous);
  }
#endif
};

}  // namespace pmo::gpu::hopper
