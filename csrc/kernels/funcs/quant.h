// The block quantiser. Every quantising op is a choice of three things:
//
//   source  values as stored, dequantised FP8 data, or an activation
//   block   a run of 128 along a row of the output, or a tile of 128 x 128
//   target  the values' own orientation, their transpose, or both
//
// Each step is one float32 operation, so both back ends give the same bits, an activation's aside.
#pragma once

#include <cfloat>
#include <new>
#include <vector>

#include "core/quant_block.h"
#include "kernels/funcs/activation.h"
#include "kernels/funcs/float8.h"
#include "kernels/funcs/permute.h"

namespace pmo {

struct BlockScale {
  float multiplier;
  float decode;  // the one that is stored
};

struct ScaleRule {
  bool power_of_two = false;
  float epsilon = 0;
  bool e5m2 = false;        // only with an activation, or in groups
  float cap = 0x1.fep127f;  // stands for a multiplier that overflows

  // `amax` ignores NaNs.
  PMO_HOST_DEVICE BlockScale For(float amax) const {
    const float range = e5m2 ? kFp8Max<Float8E5M2> : kFp8Max<Float8E4M3>;
    const float floored = Max(amax, epsilon);
    float multiplier = range / (floored == 0 ? range : floored);
    if (multiplier > FLT_MAX) multiplier = cap;
    if (power_of_two) multiplier = BitCast<float>(BitCast<uint32_t>(multiplier) & 0xff800000);
    return {multiplier, 1 / multiplier};
  }
};

// A scale for each (row, block): a float, or its exponent as one byte of a word for four blocks.
struct ScaleMatrix {
  void* memory = nullptr;
  int32_t row_stride = 0;
  int32_t word_stride = 0;
  bool packed = false;

  static ScaleMatrix Of(const Tensor& scales, bool block_major = false) {
    const auto width = static_cast<int32_t>(scales.dim(1));
    return {scales.memory, block_major ? 1 : width, block_major ? width : 1,
            scales.dtype == DType::kInt32};
  }

  PMO_HOST_DEVICE uint32_t* WordAt(int32_t row, int32_t block) const {
    return static_cast<uint32_t*>(memory) + int64_t{row} * row_stride +
           int64_t{block >> 2 * packed} * word_stride;
  }
  PMO_HOST_DEVICE float ScaleIn(uint32_t word, int32_t block) const {
    return BitCast<float>(packed ? (word >> 8 * (block & 3) & 0xff) << 23 : word);
  }
  PMO_HOST_DEVICE void Store(int32_t row, int32_t block, float scale) const {
    uint32_t* word = WordAt(row, block);
    if (packed) {
      reinterpret_cast<uint8_t*>(word)[block & 3] = BitCast<uint32_t>(scale) >> 23;
    } else {
      *word = BitCast<uint32_t>(scale);
    }
  }
};

enum class SourceKind {
  kBFloat16,
  kFloat16,
  kFp8,         // e4m3 times its scale
  kRoundedFp8,  // the same, rounded to bfloat16
  kFloat32,     // only for a sum
  kActivation,  // of bfloat16
};

// Rows of values. Their memory is an input of the op: a GPU reads it while earlier kernels run.
struct QuantSource {
  SourceKind kind;
  const void* data;  // an activation's gates
  int32_t columns;
  int32_t row_stride;
  RankInterleave order = {};  // gives the place of a row of plain values
  union {
    ScaleMatrix scales = {};  // of FP8 data
    ActivationSpec activation;
  };
  const BFloat16* up = nullptr;
  const float* probs = nullptr;  // weight an activation's rows; may be null

  bool is_fp8() const { return kind == SourceKind::kFp8 || kind == SourceKind::kRoundedFp8; }

  static QuantSource Plain(const Tensor& x) {
    const SourceKind kind = x.dtype == DType::kFloat32   ? SourceKind::kFloat32
                            : x.dtype == DType::kFloat16 ? SourceKind::kFloat16
                                                         : SourceKind::kBFloat16;
    const auto width = static_cast<int32_t>(x.dim(-1));
    return {kind, x.memory, width, width};
  }
  static QuantSource Fp8Data(const Tensor& fp8_data, const Tensor& scales, SourceKind kind) {
    QuantSource source = Plain(fp8_data);
    source.kind = kind;
    source.scales = ScaleMatrix::Of(scales);
    return source;
  }
  // Without `up`, it is the last part of each row of x.
  static QuantSource Activated(const ActivationSpec& activation, const Tensor& x, const Tensor& up,
                               const Tensor& probs) {
    QuantSource source = Plain(x);
    source.kind = SourceKind::kActivation;
    if (!up.present) source.columns /= activation.parts();
    new (&source.activation) ActivationSpec(activation);
    source.up =
        up.present ? up.data<BFloat16>() : x.data<BFloat16>() + activation.gated * source.columns;
    source.probs = probs.data<float>();
    return source;
  }

  PMO_HOST_DEVICE int32_t blocks() const {
    return (uint32_t{kQuantBlock} - 1 + columns) / kQuantBlock;
  }
};

// FP8 data of [rows, width] and their scales. Columns past the values, and scales past the rows and
// blocks, are written as 0.
struct QuantTarget {
  uint8_t* fp8_data = nullptr;  // null if not wanted
  int32_t rows = 0;
  int32_t width = 0;
  ScaleMatrix scales;
  int32_t scale_rows = 0;
  bool scale_per_tile = false;  // and not for each of a tile's rows
  bool aligned = false;         // every row starts on a multiple of 8 bytes

  static QuantTarget Of(const Tensor& fp8_data, const Tensor& scales, bool block_major,
                        bool tiles = false) {
    if (fp8_data.numel() == 0) return {};
    const ScaleMatrix matrix = ScaleMatrix::Of(scales, block_major);
    return {static_cast<uint8_t*>(fp8_data.memory),
            static_cast<int32_t>(fp8_data.dim(0)),
            static_cast<int32_t>(fp8_data.dim(1)),
            matrix,
            static_cast<int32_t>(scales.dim(block_major ? 1 : 0)),
            tiles && !matrix.packed,
            (reinterpret_cast<uintptr_t>(fp8_data.memory) | fp8_data.dim(1)) % 8 == 0};
  }

  // The last row and the last block also write the padding that follows them.
  PMO_HOST_DEVICE void StoreScale(int32_t row, int32_t block, float scale) const {
    if (!scales.memory) return;
    if (scale_per_tile) {
      if (row % kQuantBlock == 0) scales.Store(row / kQuantBlock, block, scale);
      return;
    }
    scales.Store(row, block, scale);
    const int32_t end_row = row == rows - 1 ? scale_rows : row + 1;
    const bool ends_word = scales.packed && block == (width - 1) / kQuantBlock;
    const int32_t end_block = (ends_word ? block | 3 : block) + 1;
    if (end_row == row + 1 && end_block == block + 1) return;
    PMO_KEEP_LOOP
    for (int32_t r = row; r < end_row; ++r) {
      PMO_KEEP_LOOP
      for (int32_t b = block + (r == row); b < end_block; ++b) scales.Store(r, b, 0);
    }
  }
};

// Rows of the source that have targets of their own.
struct QuantPiece {
  int32_t rows;
  QuantTarget straight;
  QuantTarget transposed = {};
  int32_t first_row = 0;
  const void* data = nullptr;  // if set, it stands for the source's
};

struct Quantiser {
  QuantSource source;
  ScaleRule rule;
  bool tiles = false;
};
// nvcc treats a larger kernel argument differently, and QuantTilesKernel then spills.
static_assert(sizeof(Quantiser) <= 128);

void Quantise(const CpuContext& ctx, const Quantiser& quantiser,
              const std::vector<QuantPiece>& pieces);
void Quantise(const GpuContext& ctx, const Quantiser& quantiser,
              const std::vector<QuantPiece>& pieces);

// out = the values of a source of kRoundedFp8.
void Dequantise(const CpuContext& ctx, const QuantSource& source, int32_t rows, BFloat16* out);
void Dequantise(const GpuContext& ctx, const QuantSource& source, int32_t rows, BFloat16* out);

// PermuteRows of the FP8 data and row-major scales of bfloat16 tokens, each quantised once. Their
// width is a multiple of 128, and the destination is aligned. The scales are the only metadata.
void QuantiseAndPermuteRows(const CpuContext& ctx, const Quantiser& quantiser,
                            const RowPermute& permute);
void QuantiseAndPermuteRows(const GpuContext& ctx, const Quantiser& quantiser,
                            const RowPermute& permute);

}  // namespace pmo
