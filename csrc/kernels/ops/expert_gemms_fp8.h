// The steps of an expert layer in DeepSeek-V3's recipe: e4m3, with a power-of-two scale for each
// 1x128 block. PlainGemms says what the members do.
#pragma once

#include "kernels/funcs/activation_fusions.h"
#include "kernels/ops/expert_gemms.h"
#include "kernels/ops/fp8_gemm_kernel.h"

namespace pmo {

template <typename Context>
class Fp8Gemms {
 public:
  struct Operand {
    Tensor fp8_data, scales, fp8_data_t, scales_t;
  };
  static constexpr bool kWgradUsesBuffer = false;

  Fp8Gemms(const Context& ctx, const RoutedRows<Context>& rows)
      : ctx_(ctx),
        rows_(rows),
        row_block_count_(GroupRowBlocks(row_count(), rows.groups().count)) {}

  // The quantiser gathers the tokens itself, so their rows are never stored.
  Operand Permute(const Tensor& tokens, const Tensor& buffer, OperandUses uses) {
    if (!row_tokens_) row_tokens_ = rows_.TokensOfRows();
    const Operand operand = NewOperand(tokens.dim(1), uses, buffer.memory, permuted_data_t_);
    permuted_data_t_ = operand.fp8_data_t.memory;
    GroupQuantiser args = QuantiserFor(tokens, operand);
    args.source_rows = row_tokens_;
    QuantiseGroups(ctx_, args);
    return operand;
  }

  // With no transpose to make, each token is quantised only once, and its FP8 data is copied.
  Operand Activate(const Tensor& x, const ExpertWeight& up, const Tensor& hidden,
                   const Tensor& buffer) const {
    const Operand once = QuantiseRows(QuantSource::Plain(x), x.dim(0));
    Operand spread = NewOperand(x.dim(1), {true, false}, buffer.memory);
    ctx_.Fence();
    rows_.Permute(once.fp8_data, &spread.fp8_data, once.scales, &spread.scales);
    WeightGemm(spread, up, false, hidden);
    ctx_.Fence();
    return QuantiseRows(QuantSource::Activated(hidden, {}, rows_.weights()), row_count());
  }

  std::pair<Operand, Operand> Backpropagate(const Operand& out_grad, const ExpertWeight& down,
                                            const Tensor& hidden, const Tensor& activated,
                                            const Tensor& weights_grad, OperandUses grad_uses,
                                            OperandUses out_uses) {
    WeightGemm(out_grad, down, true, activated);
    const Operand grad = NewOperand(hidden.dim(1), grad_uses),
                  out = NewOperand(activated.dim(1), out_uses);
    const auto activation = [&](const Tensor& hidden_grad) {
      return ActivationGradOf<BFloat16>(hidden, rows_.weights(), activated, hidden_grad,
                                        weights_grad, activated);
    };
    if (!TryQuantiseActivationGrad(ctx_, activation({}), QuantiserFor(hidden, grad),
                                   QuantiserFor(activated, out))) {
      const Tensor hidden_grad = ScratchTensor(ctx_, hidden.shape, hidden.dtype);
      ApplyActivation(ctx_, activation(hidden_grad));
      QuantiseGroups(ctx_, QuantiserFor(hidden_grad, grad));
      QuantiseGroups(ctx_, QuantiserFor(activated, out));
    }
    return {grad, out};
  }

  void WeightGemm(const Operand& a, const ExpertWeight& weight, bool, const Tensor& out) const {
    GroupedGemm(ctx_, {false, rows_.groups(), ScaledFp8(a.fp8_data, a.scales),
                       ScaledFp8(weight.fp8_data, weight.scales), TypedPtrOf(out)});
  }

  void Wgrad(const Operand& a, const Operand& b, const Tensor& out, bool accumulate) const {
    Groups padded = rows_.groups();
    padded.rows = static_cast<int32_t>(a.fp8_data_t.dim(1));
    padded.alignment = kQuantBlock;
    GroupedGemm(ctx_, {true, padded, ScaledFp8(a.fp8_data_t, a.scales_t),
                       ScaledFp8(b.fp8_data_t, b.scales_t), TypedPtrOf(out), accumulate});
  }

 private:
  static constexpr DType kFormat = DType::kFloat8E4M3;
  static constexpr ScaleRule kRule{/*power_of_two=*/true};

  int64_t row_count() const { return rows_.groups().rows; }

  Tensor NewScales(int64_t width, int64_t rows) const {
    return ScratchTensor(ctx_, {CeilDiv(width, kQuantBlock), rows}, DType::kFloat32);
  }

  // The FP8 data takes the given memory, if any.
  Operand NewOperand(int64_t width, OperandUses uses, void* fp8_data = nullptr,
                     void* fp8_data_t = nullptr) const {
    const auto in = [&](void* memory, const Shape& shape) {
      return memory ? ViewOf(memory, shape, kFormat) : ScratchTensor(ctx_, shape, kFormat);
    };
    Operand operand;
    if (uses.in_gemm) {
      operand.fp8_data = in(fp8_data, {row_count(), width});
      operand.scales = NewScales(width, row_count());
    }
    if (uses.in_wgrad) {
      operand.fp8_data_t = in(fp8_data_t, {width, row_block_count_ * kQuantBlock});
      operand.scales_t = NewScales(row_block_count_ * kQuantBlock, width);
    }
    return operand;
  }

  GroupQuantiser QuantiserFor(const Tensor& values, const Operand& operand) {
    if (!row_blocks_) {
      row_blocks_ = ctx_.template Scratch<RowBlock>(row_block_count_);
      ForEach(ctx_, row_block_count_, ListRowBlocks{rows_.groups(), row_blocks_});
    }
    GroupQuantiser args{{QuantSource::Plain(values), kRule},
                        rows_.groups(),
                        row_blocks_,
                        static_cast<int32_t>(row_block_count_)};
    args.WriteTo(operand.fp8_data, operand.scales, operand.fp8_data_t, operand.scales_t);
    args.skips_tail = true;
    return args;
  }

  Operand QuantiseRows(const QuantSource& source, int64_t rows) const {
    const Operand operand{ScratchTensor(ctx_, {rows, source.columns}, kFormat),
                          NewScales(source.columns, rows)};
    const QuantTarget target =
        QuantTarget::Of(operand.fp8_data, operand.scales, /*block_major=*/true);
    Quantise(ctx_, {source, kRule}, {QuantPiece{static_cast<int32_t>(rows), target}});
    return operand;
  }

  const Context& ctx_;
  const RoutedRows<Context>& rows_;
  const int64_t row_block_count_;
  // The backward pass makes these once.
  RowBlock* row_blocks_ = nullptr;
  const int64_t* row_tokens_ = nullptr;
  void* permuted_data_t_ = nullptr;
};

}  // namespace pmo
