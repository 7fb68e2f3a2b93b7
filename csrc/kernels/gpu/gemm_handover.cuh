// Passes a 16-bit product's rounded tiles to the free warps, which finish them while the
// tensor cores go on. Shared memory has room for half of a tile, so the other half waits in the
// multiplying warps' registers.
#pragma once

#include "kernels/gpu/gemm_epilogue.cuh"

namespace pmo::gpu::hopper {

#if PMO_WITH_WARPGROUPS

inline constexpr int kPartRows = 2 * kSquare;

// The multiplying warps' side.
template <typename T, typename Shared>
class Giver {
 public:
  template <int kCount>
  PMO_DEVICE void Give(const GemmTile& tile, const float (&sums)[kCount]) {
    const auto two = [&](int i) { return NarrowTwo<T>(sums[2 * i], sums[2 * i + 1]); };
    Hand<Min(kCount / 2, kTwos)>({tile.first_row, Min(tile.rows, kPartRows), tile.first_column},
                                 two);
#pragma unroll
    for (int i = kTwos; i < kCount / 2; ++i) held_[i - kTwos] = two(i);
    rest_ = {tile.first_row + kPartRows, tile.rows - kPartRows, tile.first_column};
  }

  PMO_DEVICE void GiveRestIfFree() {
    if (rest_.rows > 0 && LanesWhere(HasPassed(SharedAddress(&shared().part_used), parity_))) {
      GiveRest();
    }
  }
  PMO_DEVICE void GiveRest() {
    if (rest_.rows <= 0) return;
    Hand<kTwos>(rest_, [&](int i) { return held_[i]; });
    rest_.rows = 0;
  }
  PMO_DEVICE void End() {
    GiveRest();
    Hand<0>({}, [](int) { return 0u; });
  }

 private:
  static constexpr int kTwos = kSums / 4;

  PMO_DEVICE static Shared& shared() { return SharedOfBlock<Shared>(); }

  template <int kCount, typename Two>
  PMO_DEVICE void Hand(const TilePart& part, const Two& two) {
    WaitForPhase(SharedAddress(&shared().part_used), parity_);
    parity_ ^= 1;
    const uint32_t thread = FreshThreadIndex();
    const uint32_t slabs = SharedAddress(shared().out[thread / kWarpgroupSize]);
#pragma unroll
    for (int square = 0; square < 2; ++square) {
      StageSquare<true, kCount>(slabs + square * kSlabBytes, square, thread, two);
    }
    if (thread == 0) shared().part = part;
    SyncWarp();
    if (thread % kWarpSize == 0) Arrive(SharedAddress(&shared().part_given));
  }

  uint32_t held_[kTwos] = {};
  TilePart rest_ = {};
  uint32_t parity_ = 1;
};

// Calls body(part) in every thread of the free warps, for each part that they are given.
template <typename Shared, typename Body>
PMO_DEVICE void ForEachPart(const Body& body) {
  Shared& shared = SharedOfBlock<Shared>();
  for (uint32_t parity = 0;; parity ^= 1) {
    WaitForPhase(SharedAddress(&shared.part_given), parity);
    const TilePart part = shared.part;
    if (part.rows == 0) return;
    body(part);
    SyncWarp();
    if (Lane() == 0) Arrive(SharedAddress(&shared.part_used));
  }
}

// One of the eight vectors in a row of the part's left or right half.
template <typename Shared>
PMO_DEVICE uint4 VectorOfPart(int half, int row, int vector) {
  return *reinterpret_cast<const uint4*>(SharedOfBlock<Shared>().out[half] +
                                         Swizzled(row, vector * kVectorBytes));
}

#endif

}  // namespace pmo::gpu::hopper
