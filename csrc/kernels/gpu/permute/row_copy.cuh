// Moving rows as plain words, for the scatter kernels.
#pragma once

#include "kernels/funcs/row_scatter.h"
#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/common/pack.cuh"

namespace pmo::gpu {

// Calls visit(W{}) with the widest word that the rows' size and addresses allow.
template <typename Visitor>
void VisitWord(const RowScatter& scatter, const Visitor& visit) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(scatter.source) |
                         reinterpret_cast<uintptr_t>(scatter.destination) | scatter.row_bytes;
  if (bits % 16 == 0) return visit(Word<16>{});
  if (bits % 4 == 0) return visit(Word<4>{});
  if (bits % 2 == 0) return visit(Word<2>{});
  visit(Word<1>{});
}

// kWords words of a token's row, `stride` apart from word `first`, held in one thread's registers.
template <typename W, int kWords>
class RowPiece {
 public:
  PMO_DEVICE RowPiece(const RowScatter& scatter, int64_t token, int64_t first, int stride)
      : row_words_(scatter.row_bytes / sizeof(W)), first_(first), stride_(stride) {
    const W* source = static_cast<const W*>(scatter.source) + token * row_words_ + first;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if (Holds(i)) words_[i] = source[i * stride];
    }
  }

  PMO_DEVICE void CopyTo(const RowScatter& scatter, int32_t row) const {
    if (row == kNoRow) return;
    W* destination = static_cast<W*>(scatter.destination) + row * row_words_ + first_;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if (Holds(i)) destination[i * stride_] = words_[i];
    }
  }

 private:
  PMO_DEVICE bool Holds(int i) const { return first_ + i * stride_ < row_words_; }

  W words_[kWords];
  int64_t row_words_;
  int64_t first_;
  int stride_;
};

// The warp zeroes rows first, first + step, ... below `end`.
template <typename W>
PMO_DEVICE void ZeroRows(const RowScatter& scatter, int64_t first, int32_t end, int64_t step) {
  const int64_t row_words = scatter.row_bytes / sizeof(W);
#pragma unroll 1
  for (int64_t row = first; row < end; row += step) {
    W* destination = static_cast<W*>(scatter.destination) + row * row_words;
#pragma unroll 1
    for (int64_t i = Lane(); i < row_words; i += kWarpSize) destination[i] = W{};
    scatter.notes.WriteGap(Team{}, row, scatter.map.pairs.tokens);
  }
}

inline bool HasRowsToZero(const RowScatter& scatter) {
  return scatter.num_gaps > 0 || scatter.marks;
}

// Warp w of n takes every gap row whose number is w modulo n, which shares out even one huge gap.
template <typename W>
PMO_DEVICE void ZeroGaps(const RowScatter& scatter, int zero_blocks) {
  WaitForPreviousKernel();
  const uint32_t warps = zero_blocks * WarpsPerBlock(), warp = GlobalWarp();
  for (int64_t base = 0; base < scatter.num_gaps; base += kWarpSize) {
    const RowRange gap =
        base + Lane() < scatter.num_gaps ? scatter.gaps[base + Lane()] : RowRange{};
    const uint32_t first = gap.begin + (warp + warps - gap.begin % warps) % warps;
    for (LaneMask todo = LanesWhere(first < gap.end); todo; todo &= todo - 1) {
      const int lane = FirstLane(todo);
      ZeroRows<W>(scatter, FromLane(first, lane), FromLane(gap.end, lane), warps);
    }
  }
  if (!scatter.marks) return;
  for (int64_t base = warp; base < scatter.num_rows; base += warps * kWarpSize) {
    const int64_t row = base + Lane() * warps;
    const bool unmarked = row < scatter.num_rows && scatter.marks.Load(row) == 0;
    for (LaneMask todo = LanesWhere(unmarked); todo; todo &= todo - 1) {
      const int32_t found = base + FirstLane(todo) * warps;
      ZeroRows<W>(scatter, found, found + 1, 1);
    }
  }
}

}  // namespace pmo::gpu
