// The main loop of Hopper's 16-bit products. A warpgroup has half of the tile's columns.
#pragma once

#include "kernels/gpu/gemm/sm90/gemm_epilogue.cuh"

namespace pmo::gpu::hopper {

#if PMO_WITH_WARPGROUPS
// Calls visit with the least multiple of 16 in (kLow, kHigh] that holds `rows`.
template <int kLow = 0, int kHigh = BlockLayout::kTileRows, typename Visitor>
PMO_DEVICE void VisitHeight(int32_t rows, const Visitor& visit) {
  constexpr int kMiddle = (kLow + kHigh) / 2;
  if constexpr (kHigh - kLow == 16) {
    visit(Constant<kHigh>{});
  } else if (rows <= kMiddle) {
    VisitHeight<kLow, kMiddle>(rows, visit);
  } else {
    VisitHeight<kMiddle, kHigh>(rows, visit);
  }
}

// Storing a shallow tile takes up to a fifth as long as computing it. So rounded sums wait in spare
// registers, and leave while the tensor cores work on the next tile.
template <typename T, typename Shared>
class WaitingTile {
 public:
  template <int kCount>
  PMO_DEVICE void Hold(const GemmTile& tile, const float (&sums)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) twos_[i] = NarrowTwo<T>(sums[2 * i], sums[2 * i + 1]);
    tile_ = tile;
    turns_left_ = kTurns;
  }

  // The turns between the halves give the copy engine time to read the first.
  PMO_DEVICE void TakeTurn(const Parameters& p) {
    const auto two = [&](int i) { return twos_[i]; };
    if (turns_left_ == kTurns) Epilogue<Shared, true>(p, tile_).StoreSquares<0, 2>(two);
    if (turns_left_ == 1) Epilogue<Shared, true>(p, tile_).StoreSquares<2, 4>(two);
    --turns_left_;
  }
  PMO_DEVICE void Finish(const Parameters& p) {
#pragma unroll 1
    while (turns_left_ > 0) TakeTurn(p);
  }

 private:
  static constexpr int kTurns = 5;
  uint32_t twos_[kSums / 2] = {};
  GemmTile tile_ = {};
  int32_t turns_left_ = 0;
};

#endif

template <typename T, bool kATransposed, bool kBTransposed, typename Layout = BlockLayout>
struct HalfRoles {
  using Shared = SharedMemory<Layout>;
  static constexpr int kStep = 16, kStageDepth = kLineBytes / sizeof(T);

#if PMO_WITH_WARPGROUPS
  template <int kCount>
  PMO_DEVICE static void StartStep(const Ring<Shared>& ring, int group, int step,
                                   float (&sums)[kCount], bool add) {
    const auto offset = [&](bool transposed) {
      return step * kStep * (transposed ? kLineBytes : int{sizeof(T)});
    };
    StartProduct<T, 2 * kCount, kBTransposed, kATransposed>(
        sums,
        ring.Describe(offsetof(typename Shared::Stage, b) + group * kSlabBytes +
                      offset(kBTransposed)),
        ring.Describe(offset(kATransposed)), add);
  }

  // Sums the whole stages that cover `depth`, and calls `meanwhile` as each but the first is
  // multiplied.
  template <int kCount, typename Work>
  PMO_DEVICE static void SumStages(int32_t depth, Ring<Shared>& ring, float (&sums)[kCount],
                                   const Work& meanwhile) {
    depth > 0 ? SumSomeStages(depth, ring, sums, meanwhile) : Clear(sums);
  }

  // The same, for at least one stage.
  template <int kCount, typename Work>
  PMO_DEVICE static void SumSomeStages(int32_t depth, Ring<Shared>& ring, float (&sums)[kCount],
                                       const Work& meanwhile) {
    const int group = Warpgroup();
    const auto start_stage = [&](bool add) {
      ring.WaitUntilFilled();
      BeginProducts();
#pragma unroll
      for (int step = 0; step < kStageDepth / kStep; ++step)
        StartStep(ring, group, step, sums, add || step > 0);
      EndProducts();
    };
    start_stage(false);
    int previous = ring.index();
    ring.Advance();
#pragma unroll 1
    for (; (depth -= kStageDepth) > 0; ring.Advance()) {
      start_stage(true);
      WaitForProducts<1>(sums);
      ring.Release(previous);
      meanwhile();
      previous = ring.index();
    }
    WaitForProducts<0>(sums);
    ring.Release(previous);
  }
#endif
};

}  // namespace pmo::gpu::hopper
