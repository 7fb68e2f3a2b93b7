// The grouped GEMM: out[r, c] = bias[c] + sum over d of a[r, d] * b[c, d].
//
//   groups split M  each group has its own b and bias, and the tail's rows are 0
//   groups split K  each group has its own out, which is 0 if the group is empty
//
// The first is a layer's forward pass and its input gradient, and the second its weight gradient.
// Sums are float32 and are rounded once, after any addition to `out`.
#pragma once

#include "core/quant_block.h"
#include "kernels/funcs/groups.h"

namespace pmo {

// The scale of an operand's FP8 data, by group, outer index and block of 128 along K.
struct GemmScales {
  const float* data = nullptr;
  int32_t group_stride = 0;
  int32_t outer_stride = 0;
  int32_t block_stride = 0;
  int32_t outer_shift = 0;  // kQuantBlockShift if a block of outer indices shares a scale

  static GemmScales ByGroup(const Tensor& scales) { return {scales.data<float>(), 1}; }
  static GemmScales ByRun(const Tensor& scales, bool block_major) {
    const auto width = static_cast<int32_t>(scales.dim(1));
    return {scales.data<float>(), 0, block_major ? 1 : width, block_major ? width : 1};
  }
  static GemmScales ByTile(const Tensor& scales) {
    const auto width = static_cast<int32_t>(scales.dim(-1));
    return {scales.data<float>(), static_cast<int32_t>(width * scales.dim(-2)), width, 1,
            kQuantBlockShift};
  }

  bool VariesWithinTiles() const { return outer_stride != 0 && outer_shift == 0; }
  PMO_HOST_DEVICE int32_t OffsetOf(int32_t outer) const {
    return (outer >> outer_shift) * outer_stride;
  }
  PMO_HOST_DEVICE const float* Of(int32_t group, int32_t block) const {
    return data + group * group_stride + block * block_stride;
  }
};

// `count` matrices of [outer, K], or of [K, outer] if transposed. FP8 is never
// transposed, and `a` is transposed only if the groups split K.
struct GemmOperand {
  const void* data;
  DType dtype;
  bool transposed;
  int32_t count;
  int32_t lines;
  int32_t width;
  int64_t pitch;  // from one line to the next, in elements
  GemmScales scales = {};
  // If set, line i is line sources[i] of the data. Only on a GPU, and for one aligned operand: of a
  // GEMM in activation_fusions.h, of a 16-bit wgrad, or the wide one of a thin GEMM.
  const int64_t* sources = nullptr;
  static constexpr int64_t kMostGathered = int64_t{8} << 32;  // elements of such data

  static GemmOperand Of(const Tensor& matrices, bool transposed, const GemmScales& scales = {}) {
    return {matrices.memory,
            matrices.dtype,
            transposed,
            static_cast<int32_t>(matrices.rank() == 3 ? matrices.dim(0) : 1),
            static_cast<int32_t>(matrices.dim(-2)),
            static_cast<int32_t>(matrices.dim(-1)),
            matrices.dim(-1),
            scales};
  }

  // Whether every line starts on a multiple of 16 bytes.
  bool IsAligned() const {
    return (reinterpret_cast<uintptr_t>(data) | pitch * SizeOf(dtype)) % 16 == 0;
  }
  PMO_HOST_DEVICE int32_t outer() const { return transposed ? width : lines; }
  PMO_HOST_DEVICE int32_t k() const { return transposed ? lines : width; }
};

// A rectangle of the output that lies within one group.
struct alignas(16) GemmTile {
  int32_t matrix;  // of b and the bias, and the group of the scales
  int32_t first_row;
  int32_t rows;
  int32_t first_column;
  int32_t first_k;
  int32_t k;        // 0 in the tail
  int32_t out_row;  // counted through all of the output's matrices
  int32_t has_bias;
};

// In a wgrad the groups split K. The other two differ only in their kernels' names, for profiles.
enum class GemmPass : int32_t { kForward, kDgrad, kWgrad };

// a * b^T, added to a GEMM whose groups split M. Both are laid out as that GEMM's own operands, but
// are never FP8 or gathered. On a GPU, a 16-bit GEMM takes it as further steps along K.
struct LowRankTerm {
  GemmOperand a = {}, b = {};
};

// Which side of the output is only a few wide, so that a GPU may use a kernel made for that. Such a
// GEMM has no bias and does not accumulate. Its b is transposed unless it is a dgrad, and only a
// wgrad has thin rows.
enum class ThinSide : int32_t { kNeither, kRows, kColumns };

struct Gemm {
  GemmPass pass;
  Groups groups;
  GemmOperand a;
  GemmOperand b;
  TypedPtr out;
  bool accumulate = false;
  TypedPtr bias = {};                        // of a's dtype, or float32 with FP8
  const int32_t* matrix_of_group = nullptr;  // if set; a group with no such matrix is like the tail

  LowRankTerm low_rank = {};
  ThinSide thin = ThinSide::kNeither;
  int32_t out_gap = 0;  // elements between the output's rows; only for Hopper's FP8 kernel

  // The low-rank term as a GEMM of its own, to run after this one.
  Gemm LowRankGemm() const {
    return {pass, groups, low_rank.a, low_rank.b, out, /*accumulate=*/true};
  }
  bool has_low_rank() const { return low_rank.a.data != nullptr; }

  PMO_HOST_DEVICE bool groups_split_k() const { return pass == GemmPass::kWgrad; }
  PMO_HOST_DEVICE int32_t rows() const { return a.outer(); }
  PMO_HOST_DEVICE int32_t columns() const { return b.outer(); }
  PMO_HOST_DEVICE int32_t out_pitch() const { return columns() + out_gap; }
  int64_t out_rows() const { return int64_t{rows()} * (groups_split_k() ? groups.count : 1); }

  // How many rows a group has to write, if it spans `size`. Group `groups.count` is the tail.
  PMO_HOST_DEVICE int32_t RowsToWrite(int32_t group, int32_t size) const {
    const bool tail = group == groups.count;
    if (!groups_split_k()) return tail && accumulate ? 0 : size;
    return tail || (accumulate && size == 0) ? 0 : rows();
  }

  // `top` counts within the rows to write of a group that spans [start, start + size).
  PMO_HOST_DEVICE GemmTile TileOf(int32_t group, int32_t start, int32_t size, int32_t top,
                                  int32_t height, int32_t column) const {
    if (groups_split_k())
      return {group, top, height, column, start, size, group * rows() + top, false};
    const int32_t matrix = matrix_of_group && group < groups.count ? matrix_of_group[group] : group;
    const bool used = group < groups.count && matrix >= 0 && matrix < b.count;
    return {used ? matrix : 0, start + top, height,      column, 0,
            used ? a.k() : 0,  start + top, used && bias};
  }
};

void GroupedGemm(const CpuContext& ctx, const Gemm& gemm);
void GroupedGemm(const GpuContext& ctx, const Gemm& gemm);

}  // namespace pmo
