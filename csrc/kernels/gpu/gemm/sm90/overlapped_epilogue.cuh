// Runs a 16-bit GEMM's epilogue during the next tile's mainloop, a few rows at a time.
//
// Rounded accumulators pass through shared memory, from which any thread can take whole vectors of
// a row. It holds half of a tile (a TilePart), so the other half waits in registers.
#pragma once

#include "kernels/gpu/gemm/sm90/epilogue.cuh"

namespace pmo::gpu::sm90 {

#if PMO_WITH_WARPGROUPS

inline constexpr int kPartRows = 2 * kSubtile;

struct TilePart {
  int32_t first_row, rows, first_column;
};

// One of the eight vectors in a row of the part's left or right half.
template <typename Shared>
PMO_DEVICE uint4 VectorOfPart(int half, int row, int vector) {
  return *reinterpret_cast<const uint4*>(SharedOfBlock<Shared>().out[half] +
                                         Swizzled(row, vector * kVectorBytes));
}

// A Finisher has Begin(part), and Step(part, top) for Finisher::kRows rows from `top` on.
template <typename T, typename Shared, typename EpilogueOp>
class OverlappedEpilogue {
 public:
  PMO_DEVICE explicit OverlappedEpilogue(const EpilogueOp& op) : op_(op) {}

  // Does a little work, but never waits for another warp.
  PMO_DEVICE void TakeTurn() {
    if (top_ < part_.rows) {
      if (top_ == 0 && !Ballot(MbarrierTest(Full(), parity_))) return;
      op_.Step(part_, top_);
      if ((top_ += EpilogueOp::kRows) >= part_.rows) ArriveAsWarp(Empty());
    } else if (rest_rows_ > 0 && Ballot(MbarrierTest(Empty(), parity_))) {
      Stage<kTwos>({part_.first_row + kPartRows, rest_rows_, part_.first_column},
                   [&](int i) { return held_[i]; });
      rest_rows_ = 0;
    }
  }

  PMO_DEVICE void Finish() {
#pragma unroll 1
    while (top_ < part_.rows || rest_rows_ > 0) TakeTurn();
  }

  template <int kCount>
  PMO_DEVICE void Accept(const GemmTile& tile, const float (&acc)[kCount]) {
    const auto two = [&](int i) { return NarrowTwo<T>(acc[2 * i], acc[2 * i + 1]); };
    Finish();
    MbarrierWait(Empty(), parity_);
    Stage<kCount / 2>({tile.first_row, Min(tile.rows, kPartRows), tile.first_column}, two);
#pragma unroll
    for (int i = kTwos; i < kCount / 2; ++i) held_[i - kTwos] = two(i);
    rest_rows_ = tile.rows - kPartRows;
  }

 private:
  static constexpr int kTwos = kAccumulators / 4;

  PMO_DEVICE static uint32_t Full() { return SharedAddress(&SharedOfBlock<Shared>().out_full); }
  PMO_DEVICE static uint32_t Empty() { return SharedAddress(&SharedOfBlock<Shared>().out_empty); }
  PMO_DEVICE static void ArriveAsWarp(uint32_t barrier) {
    SyncWarp();
    MbarrierArriveIf(ElectOne(), barrier);
  }

  template <int kCount, typename Two>
  PMO_DEVICE void Stage(const TilePart& part, const Two& two) {
    const uint32_t thread = FreshThreadIndex();
    const uint32_t slabs = SharedAddress(SharedOfBlock<Shared>().out[thread / kWarpgroupSize]);
#pragma unroll
    for (int subtile = 0; subtile < 2; ++subtile) {
      StageSubtile<true, kCount>(slabs + subtile * kSlabBytes, subtile, thread, two);
    }
    ArriveAsWarp(Full());
    part_ = part;
    top_ = 0;
    parity_ ^= 1;
    op_.Begin(part_);
  }

  EpilogueOp op_;
  uint32_t held_[kTwos] = {};
  TilePart part_ = {};
  int32_t top_ = 0, rest_rows_ = 0;
  uint32_t parity_ = 1;
};

#endif

}  // namespace pmo::gpu::sm90
