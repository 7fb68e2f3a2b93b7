// The products of an expert layer, of values as they are or of their block-scaled float8 codes.
// Both classes have the same members, so the layer is written once.
#pragma once

#include <array>

#include "kernels/fp8_gemm_kernel.h"
#include "kernels/gemm_kernel.h"
#include "kernels/group_quant_kernel.h"
#include "kernels/routed_rows.h"
#include "kernels/swiglu_kernel.h"

namespace pmo {

// Stacked matrices of [depth, columns]. With float8, the codes and scales are those of the pass at
// hand: the transposes for the forward one.
struct ExpertWeight {
  const Tensor& values;
  const Tensor& codes;
  const Tensor& scales;
};

// Rows are H wide outside the experts, and I or 2I inside. Preparing an operand ends the life of
// the last one from the same side.
enum Side { kOutside, kInside };

struct OperandUses {
  bool by_weight;   // in a product with the weights
  bool along_rows;  // in a weight's gradient
};

template <typename T, typename Context>
class PlainProducts {
 public:
  using Hidden = T;
  using Operand = Tensor;

  PlainProducts(const Context& ctx, const RoutedRows<Context>& rows) : ctx_(ctx), rows_(rows) {}

  Operand SpreadOperand(const Tensor& tokens, Tensor buffer) const {
    rows_.Spread(tokens, &buffer);
    return buffer;
  }

  Operand ActivatedOperand(const Tensor& hidden) const {
    const Tensor out = ScratchTensor(ctx_, {hidden.dim(0), hidden.dim(1) / 2}, hidden.dtype);
    ApplySwiGlu(ctx_, SwiGluOf<T>(hidden, rows_.weights(), out));
    return out;
  }

  Operand Prepare(const Tensor& values, Side, OperandUses) const { return values; }

  void MultiplyByWeight(const Operand& a, const ExpertWeight& weight, bool transpose,
                        const Tensor& out) const {
    MultiplyRows(ctx_, rows_.groups(), a, weight.values, transpose, out);
  }

  void AddUpRows(const Operand& a, const Operand& b, const Tensor& out, bool accumulate) const {
    MultiplyAlongRows(ctx_, rows_.groups(), a, b, out, accumulate);
  }

 private:
  const Context& ctx_;
  const RoutedRows<Context>& rows_;
};

// DeepSeek-V3's recipe: e4m3, with power-of-two scales for each 1x128 block of the rows.
template <typename Context>
class Float8Products {
 public:
  using Hidden = BFloat16;
  struct Operand {
    Tensor codes, scales, codes_t, scales_t;
  };

  // `widths` are those of the widest operand from each side.
  Float8Products(const Context& ctx, const RoutedRows<Context>& rows,
                 const std::array<int64_t, 2>& widths)
      : ctx_(ctx), rows_(rows), widths_(widths) {}

  // Each token is quantised once. The codes take the buffer's memory.
  Operand SpreadOperand(const Tensor& tokens, const Tensor& buffer) const {
    const Operand once = QuantiseRows(QuantSource::Plain(tokens), tokens.dim(0));
    Operand spread{ViewOf(buffer.memory, buffer.shape, kCode),
                   NewScales(buffer.dim(1), buffer.dim(0))};
    ctx_.Fence();
    rows_.Spread(once.codes, &spread.codes, once.scales, &spread.scales);
    return spread;
  }

  Operand ActivatedOperand(const Tensor& hidden) const {
    ctx_.Fence();
    return QuantiseRows(QuantSource::SwiGlu(hidden, {}, rows_.weights()), hidden.dim(0));
  }

  Operand Prepare(const Tensor& values, Side side, OperandUses uses) {
    const int64_t rows = values.dim(0), width = values.dim(1);
    const int64_t bands = GroupBands(rows, rows_.groups().count), padded = bands * kQuantBlock;
    Operand operand;
    if (uses.by_weight) {
      // No two such operands are in use at once.
      operand.codes =
          ViewOf(Reserve(&codes_, rows * Max(widths_[0], widths_[1])), {rows, width}, kCode);
      operand.scales = NewScales(width, rows);
    }
    if (uses.along_rows) {
      operand.codes_t =
          ViewOf(Reserve(&codes_t_[side], widths_[side] * padded), {width, padded}, kCode);
      operand.scales_t = NewScales(padded, width);
    }
    QuantiseByRecipe(ctx_, values, rows_.groups(), bands, "block", /*weights=*/false, operand.codes,
                     operand.scales, operand.codes_t, operand.scales_t);
    return operand;
  }

  void MultiplyByWeight(const Operand& a, const ExpertWeight& weight, bool,
                        const Tensor& out) const {
    Multiply(ctx_, {false, rows_.groups(), ScaledCodes(a.codes, a.scales),
                    ScaledCodes(weight.codes, weight.scales), NumbersOf(out)});
  }

  void AddUpRows(const Operand& a, const Operand& b, const Tensor& out, bool accumulate) const {
    Groups padded = rows_.groups();
    padded.rows = static_cast<int32_t>(a.codes_t.dim(1));
    padded.alignment = kQuantBlock;
    Multiply(ctx_, {true, padded, ScaledCodes(a.codes_t, a.scales_t),
                    ScaledCodes(b.codes_t, b.scales_t), NumbersOf(out), accumulate});
  }

 private:
  static constexpr DType kCode = DType::kFloat8E4M3;
  static constexpr ScaleRule kRule{/*power_of_two=*/true};

  Tensor NewScales(int64_t width, int64_t rows) const {
    return ScratchTensor(ctx_, {CeilDiv(width, kQuantBlock), rows}, DType::kFloat32);
  }

  uint8_t* Reserve(uint8_t** memory, int64_t bytes) const {
    if (!*memory) *memory = ctx_.template Scratch<uint8_t>(bytes);
    return *memory;
  }

  Operand QuantiseRows(const QuantSource& source, int64_t rows) const {
    const Operand operand{ScratchTensor(ctx_, {rows, source.columns}, kCode),
                          NewScales(source.columns, rows)};
    const QuantTarget target = QuantTarget::Of(operand.codes, operand.scales, /*block_major=*/true);
    Quantise(ctx_, {source, kRule}, {QuantPiece{static_cast<int32_t>(rows), target}});
    return operand;
  }

  const Context& ctx_;
  const RoutedRows<Context>& rows_;
  const std::array<int64_t, 2> widths_;
  uint8_t* codes_ = nullptr;
  uint8_t* codes_t_[2] = {};
};

}  // namespace pmo
