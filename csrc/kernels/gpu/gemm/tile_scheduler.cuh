// Maps a tile index to its group, rows and columns. It runs on the device, where the sizes are.
#pragma once

#include "kernels/funcs/gemm.h"
#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/gemm/kernels.cuh"

namespace pmo::gpu {

// A group's rows are shared evenly, in multiples of kRowUnit, among as few tiles as hold them.
// Tiles go down a swath of rows before they go across, so those that run together share both
// operands in L2.
//
// A warp holds 32 groups at a time. Every lane must take part, and the tiles must be asked for in
// rising order.
template <int kRows, int kColumns, int kRowUnit = kRows>
class TileScheduler {
 public:
  static int64_t MostTiles(const Gemm& gemm) {
    const int64_t down = gemm.groups_split_k()
                             ? CeilDiv(gemm.rows(), kRows) * gemm.groups.count
                             : gemm.rows() / kRows + int64_t{gemm.groups.count} + 1;
    const int64_t tiles = MultiplyDims(down, CeilDiv(gemm.columns(), kColumns));
    Require(tiles < 1 << 30, "the output must make fewer than 2^30 tiles, but makes ", tiles);
    return tiles;
  }

  PMO_DEVICE explicit TileScheduler(const Gemm& gemm) : gemm_(gemm) {}

  // Past the last tile, the result has no rows.
  PMO_DEVICE GemmTile Find(int32_t index) {
    LaneMask beyond;
    while (!(beyond = Ballot(index < tile_end_))) {
      if (first_group_ + kWarpSize > gemm_.groups.count) return {};
      LoadNextGroups();
    }
    const int lane = FirstLane(beyond);
    const int32_t group = first_group_ + lane, size = Shfl(size_, lane);
    const uint32_t rows = gemm_.RowsToWrite(group, size), down = (rows + kRows - 1) / kRows;
    const uint32_t place = index - (Shfl(tile_end_, lane) - down * Across());
    const uint32_t swaths = Max<uint32_t>((down + kSwath / 2) / kSwath, 1),
                   swath = (down + swaths - 1) / swaths;
    const uint32_t swath_top = place / Across() / swath * swath;
    const uint32_t in_swath = place - swath_top * Across();
    const uint32_t swath_height = Min<uint32_t>(down - swath_top, swath);
    const uint32_t row_tile = swath_top + in_swath % swath_height;
    const uint32_t units = (rows + kRowUnit - 1) / kRowUnit, each = units / down,
                   taller = units % down;
    const uint32_t top = (row_tile * each + Min(row_tile, taller)) * kRowUnit;
    return gemm_.TileOf(group, Shfl(end_, lane) - size, size, top,
                        Min((each + (row_tile < taller)) * kRowUnit, rows - top),
                        in_swath / swath_height * kColumns);
  }

 private:
  static constexpr int kSwath =
      2560 / kRows;  // about as tall as the tiles that run together are wide

  PMO_DEVICE uint32_t Across() const { return (gemm_.columns() + kColumns - 1u) / kColumns; }

  // Prefix sums that saturate at `limit`, so that they never overflow.
  PMO_DEVICE static int32_t RunningSum(int32_t before, int32_t value, int32_t limit) {
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const int32_t earlier = Shfl(value, Lane() - distance);
      if (Lane() >= distance) value = Min(value + earlier, limit);
    }
    return Min(before + value, limit);
  }

  PMO_DEVICE void LoadNextGroups() {
    const Groups& groups = gemm_.groups;
    first_group_ += kWarpSize;
    const int32_t group = first_group_ + Lane(), before = Shfl(end_, kWarpSize - 1);
    end_ = RunningSum(before, group < groups.count ? groups.Size(group) : groups.rows, groups.rows);
    const int32_t previous_end = Shfl(end_, Lane() - 1);
    size_ = end_ - (Lane() ? previous_end : before);
    const uint32_t rows = group <= groups.count ? gemm_.RowsToWrite(group, size_) : 0;
    tile_end_ = RunningSum(Shfl(tile_end_, kWarpSize - 1), (rows + kRows - 1) / kRows * Across(),
                           INT32_MAX);
  }

  const Gemm& gemm_;
  int32_t first_group_ = -kWarpSize;
  int32_t size_ = 0;
  int32_t end_ = 0;
  int32_t tile_end_ = 0;
};

}  // namespace pmo::gpu
