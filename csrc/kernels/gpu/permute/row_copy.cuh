// Moving rows as plain words, for the permute kernels.
#pragma once

#include "kernels/funcs/permute.h"
#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/common/pack.cuh"

namespace pmo::gpu {

// Calls visit(W{}) with the widest word that the rows' size and addresses allow.
template <typename Visitor>
void VisitWord(const RowPermute& permute, const Visitor& visit) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(permute.source) |
                         reinterpret_cast<uintptr_t>(permute.destination) | permute.row_bytes;
  if (bits % 16 == 0) return visit(Word<16>{});
  if (bits % 4 == 0) return visit(Word<4>{});
  if (bits % 2 == 0) return visit(Word<2>{});
  visit(Word<1>{});
}

// kWords words of a token's row, `stride` apart from word `first`, held in one thread's registers.
template <typename W, int kWords>
class RowPiece {
 public:
  PMO_DEVICE RowPiece(const RowPermute& permute, int64_t token, int64_t first, int stride)
      : row_words_(permute.row_bytes / sizeof(W)), first_(first), stride_(stride) {
    const W* source = static_cast<const W*>(permute.source) + token * row_words_ + first;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if (Holds(i)) words_[i] = source[i * stride];
    }
  }

  PMO_DEVICE void CopyTo(const RowPermute& permute, int32_t row) const {
    if (row == kNoRow) return;
    W* destination = static_cast<W*>(permute.destination) + row * row_words_ + first_;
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
PMO_DEVICE void ZeroRows(const RowPermute& permute, int64_t first, int32_t end, int64_t step) {
  const int64_t row_words = permute.row_bytes / sizeof(W);
#pragma unroll 1
  for (int64_t row = first; row < end; row += step) {
    W* destination = static_cast<W*>(permute.destination) + row * row_words;
#pragma unroll 1
    for (int64_t i = Lane(); i < row_words; i += kWarpSize) destination[i] = W{};
    permute.metadata.WriteGap(Team{}, row, permute.map.pairs.tokens);
  }
}

inline bool HasRowsToZero(const RowPermute& permute) {
  return permute.num_gaps > 0 || permute.marks;
}

// Warp w of n takes every gap row whose number is w modulo n, which shares out even one huge gap.
template <typename W>
PMO_DEVICE void ZeroGaps(const RowPermute& permute, int zero_blocks) {
  PdlWait();
  const uint32_t warps = zero_blocks * WarpsPerBlock(), warp = GlobalWarp();
  for (int64_t base = 0; base < permute.num_gaps; base += kWarpSize) {
    const RowRange gap =
        base + Lane() < permute.num_gaps ? permute.gaps[base + Lane()] : RowRange{};
    const uint32_t first = gap.begin + (warp + warps - gap.begin % warps) % warps;
    for (LaneMask todo = Ballot(first < gap.end); todo; todo &= todo - 1) {
      const int lane = FirstLane(todo);
      ZeroRows<W>(permute, Shfl(first, lane), Shfl(gap.end, lane), warps);
    }
  }
  if (!permute.marks) return;
  for (int64_t base = warp; base < permute.num_rows; base += warps * kWarpSize) {
    const int64_t row = base + Lane() * warps;
    const bool unmarked = row < permute.num_rows && permute.marks.Load(row) == 0;
    for (LaneMask todo = Ballot(unmarked); todo; todo &= todo - 1) {
      const int32_t found = base + FirstLane(todo) * warps;
      ZeroRows<W>(permute, found, found + 1, 1);
    }
  }
}

}  // namespace pmo::gpu
