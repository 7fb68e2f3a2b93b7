// The steps of an expert layer in DeepSeek-V3's recipe: e4m3, with a power-of-two scale for each
// 1x128 block. PlainProducts says what the members do.
#pragma once

#include "kernels/funcs/swiglu_fusions.h"
#include "kernels/ops/expert_products.h"
#include "kernels/ops/fp8_gemm_kernel.h"

namespace pmo {

template <typename Context>
class Float8Products {
 public:
  struct Operand {
    Tensor codes, scales, codes_t, scales_t;
  };
  static constexpr bool kSumsRowsInBuffer = false;

  Float8Products(const Context& ctx, const RoutedRows<Context>& rows)
      : ctx_(ctx), rows_(rows), band_count_(GroupBands(row_count(), rows.groups().count)) {}

  // The quantiser gathers the tokens itself, so their rows are never stored.
  Operand Spread(const Tensor& tokens, const Tensor& buffer, OperandUses uses) {
    if (!row_tokens_) row_tokens_ = rows_.TokensOfRows();
    const Operand operand = NewOperand(tokens.dim(1), uses, buffer.memory, spread_codes_t_);
    spread_codes_t_ = operand.codes_t.memory;
    GroupQuantiser job = JobFor(tokens, operand);
    job.source_rows = row_tokens_;
    QuantiseGroups(ctx_, job);
    return operand;
  }

  // With no transpose to make, each token is quantised only once, and its codes are copied.
  Operand Activate(const Tensor& x, const ExpertWeight& up, const Tensor& hidden,
                   const Tensor& buffer) const {
    const Operand once = QuantiseRows(QuantSource::Plain(x), x.dim(0));
    Operand spread = NewOperand(x.dim(1), {true, false}, buffer.memory);
    ctx_.Fence();
    rows_.Spread(once.codes, &spread.codes, once.scales, &spread.scales);
    MultiplyByWeight(spread, up, false, hidden);
    ctx_.Fence();
    return QuantiseRows(QuantSource::SwiGlu(hidden, {}, rows_.weights()), row_count());
  }

  std::pair<Operand, Operand> Backpropagate(const Operand& out_grad, const ExpertWeight& down,
                                            const Tensor& hidden, const Tensor& inside,
                                            const Tensor& weights_grad, OperandUses grad_uses,
                                            OperandUses out_uses) {
    MultiplyByWeight(out_grad, down, true, inside);
    const Operand grad = NewOperand(hidden.dim(1), grad_uses),
                  out = NewOperand(inside.dim(1), out_uses);
    const auto swiglu = [&](const Tensor& hidden_grad) {
      return SwiGluGradOf<BFloat16>(hidden, rows_.weights(), inside, hidden_grad, weights_grad,
                                    inside);
    };
    if (!TryQuantiseSwiGluGrad(ctx_, swiglu({}), JobFor(hidden, grad), JobFor(inside, out))) {
      const Tensor hidden_grad = ScratchTensor(ctx_, hidden.shape, hidden.dtype);
      ApplySwiGlu(ctx_, swiglu(hidden_grad));
      QuantiseGroups(ctx_, JobFor(hidden_grad, grad));
      QuantiseGroups(ctx_, JobFor(inside, out));
    }
    return {grad, out};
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

  int64_t row_count() const { return rows_.groups().rows; }

  Tensor NewScales(int64_t width, int64_t rows) const {
    return ScratchTensor(ctx_, {CeilDiv(width, kQuantBlock), rows}, DType::kFloat32);
  }

  // The codes take the given memory, if any.
  Operand NewOperand(int64_t width, OperandUses uses, void* codes = nullptr,
                     void* codes_t = nullptr) const {
    const auto in = [&](void* memory, const Shape& shape) {
      return memory ? ViewOf(memory, shape, kCode) : ScratchTensor(ctx_, shape, kCode);
    };
    Operand operand;
    if (uses.by_weight) {
      operand.codes = in(codes, {row_count(), width});
      operand.scales = NewScales(width, row_count());
    }
    if (uses.along_rows) {
      operand.codes_t = in(codes_t, {width, band_count_ * kQuantBlock});
      operand.scales_t = NewScales(band_count_ * kQuantBlock, width);
    }
    return operand;
  }

  GroupQuantiser JobFor(const Tensor& values, const Operand& operand) {
    if (!bands_) {
      bands_ = ctx_.template Scratch<Band>(band_count_);
      ForEach(ctx_, band_count_, ListBands{rows_.groups(), bands_});
    }
    GroupQuantiser job{{QuantSource::Plain(values), kRule},
                       rows_.groups(),
                       bands_,
                       static_cast<int32_t>(band_count_)};
    job.WriteTo(operand.codes, operand.scales, operand.codes_t, operand.scales_t);
    job.skips_tail = true;
    return job;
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
  const int64_t band_count_;
  // The backward pass makes these once.
  Band* bands_ = nullptr;
  const int64_t* row_tokens_ = nullptr;
  void* spread_codes_t_ = nullptr;
};

}  // namespace pmo
