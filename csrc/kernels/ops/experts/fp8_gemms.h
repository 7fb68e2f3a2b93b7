// The steps of an expert layer in the block recipe, with e4m3 throughout. PlainGemms says what the
// members do. There is no LoRA here.
#pragma once

#include "kernels/funcs/activation_fusions.h"
#include "kernels/ops/experts/backward_memory.h"
#include "kernels/ops/fp8_gemm_kernel.h"

namespace pmo {

inline constexpr ScaleRule kBlockRule{/*power_of_two=*/true};

inline Tensor BlockScales(const Context& ctx, int64_t rows, int64_t width) {
  return ScratchTensor(ctx, {CeilDiv(width, kQuantBlock), rows}, DType::kFloat32);
}

// A GPU reads the source early, so fence first if this call has written it. The FP8 data lies in
// `buffer` if it fits.
template <typename Context>
Operand QuantiseOperand(const Context& ctx, const QuantSource& source, int64_t rows,
                        bool block_major = true, const Tensor& buffer = {}) {
  Operand operand{BorrowedMemory(ctx, buffer).Take({rows, source.columns}, DType::kFloat8E4M3),
                  BlockScales(ctx, rows, source.columns)};
  operand.block_major = block_major;
  if (!block_major) std::swap(operand.scales.shape[0], operand.scales.shape[1]);
  const QuantTarget target = QuantTarget::Of(operand.data, operand.scales, block_major);
  Quantise(ctx, {source, kBlockRule}, {QuantPiece{static_cast<int32_t>(rows), target}});
  return operand;
}

template <typename Context>
class Fp8Gemms {
 public:
  static constexpr bool kWgradUsesBuffer = false, kW2MayWait = false;

  Fp8Gemms(const Context& ctx, const RoutedRows<Context>& rows, const ExpertLayer& layer)
      : ctx_(ctx),
        rows_(rows),
        layer_(layer),
        row_block_count_(GroupRowBlocks(rows.count(), rows.groups().count)) {}

  // Of a wgrad's operands.
  int64_t padded_rows() const { return row_block_count_ * kQuantBlock; }

  Operand Permute(const Tokens& tokens, const Tensor& buffer, OperandUses uses) {
    const int64_t width = tokens.data.dim(1);
    if (rows_.dense() && !uses.in_wgrad)
      return QuantiseOperand(ctx_, tokens.source(), rows_.count());
    BorrowedMemory room(ctx_, buffer);
    Operand operand =
        uses.in_wgrad ? Transposed(uses.in_gemm ? Tensor{} : buffer, width) : Operand{};
    if (uses.in_gemm) {
      operand.data = room.Take({rows_.count(), width}, kFormat);
      operand.scales = BlockScales(ctx_, rows_.count(), width);
    }
    if (uses.in_wgrad) {
      // The quantiser gathers the tokens itself, so their rows are never stored.
      GroupQuantiser quantiser = QuantiserFor(tokens.source(), operand);
      quantiser.source_rows = rows_.TokensOfRows();
      QuantiseGroups(ctx_, quantiser);
    } else if (tokens.is_fp8()) {
      rows_.Permute(tokens.data, operand.data, tokens.scales, /*block_major=*/false,
                    operand.scales);
    } else {
      // With no transpose to make, each token is quantised only once, and its FP8 data is copied.
      const Operand once = QuantiseOperand(ctx_, tokens.source(), tokens.data.dim(0));
      ctx_.Fence();
      rows_.Permute(once.data, operand.data, once.scales, /*block_major=*/true, operand.scales);
    }
    return operand;
  }

  Operand Activate(const Operand& x, const Tensor&, const Tensor& probs, Tensor hidden) const {
    if (!hidden.memory) hidden = rows_.Scratch(hidden.shape, hidden.dtype);
    WeightGemm(x, layer_.up, GemmPass::kForward, {}, hidden);
    ctx_.Fence();
    return QuantiseOperand(ctx_, QuantSource::Activated(layer_.activation, hidden, {}, probs),
                           rows_.count());
  }

  ActivationGrads Backpropagate(const Operand& out_grad, const Tensor&, const Tensor& probs,
                                const Tensor& hidden, const Tensor& probs_grad,
                                const ActivationGrads& kept, BackwardMemory<Context>& memory,
                                OperandUses grad_uses, OperandUses out_uses) {
    const Tensor activated =
        memory.Take(ReadBy::kDgrad, {rows_.count(), layer_.width()}, hidden.dtype);
    WeightGemm(out_grad, layer_.down, GemmPass::kDgrad, {}, activated);
    const Operand grad = Complete(kept.hidden_grad, hidden.dim(1), grad_uses, memory,
                                  ReadBy::kW1Wgrad),
                  out =
                      Complete(kept.activated, layer_.width(), out_uses, memory, ReadBy::kW2Wgrad);
    const auto activation = [&](const Tensor& hidden_grad) {
      return ActivationGradOf<BFloat16>(layer_.activation, hidden, probs, activated, hidden_grad,
                                        probs_grad, activated);
    };
    const GroupQuantiser out_quantiser = QuantiserFor(QuantSource::Plain(activated), out);
    if (!TryQuantiseActivationGrad(ctx_, activation({}),
                                   QuantiserFor(QuantSource::Plain(hidden), grad), out_quantiser)) {
      const Tensor hidden_grad = rows_.Scratch(hidden.dim(1), hidden.dtype);
      ApplyActivation(ctx_, activation(hidden_grad));
      QuantiseGroups(ctx_, QuantiserFor(QuantSource::Plain(hidden_grad), grad));
      QuantiseGroups(ctx_, out_quantiser);
    }
    return {grad, out};
  }

  void WeightGemm(const Operand& a, const ExpertWeight& weight, GemmPass pass, const Tensor&,
                  const Tensor& out) const {
    GroupedGemm(ctx_, ByWeight(a, weight, pass, out));
  }

  void Wgrad(const Operand& a, const Operand& b, const Tensor& out, bool accumulate) const {
    GroupedGemm(ctx_, WgradOf(a, b, out, accumulate));
  }

 protected:
  static constexpr DType kFormat = DType::kFloat8E4M3;

  Gemm ByWeight(const Operand& a, const ExpertWeight& weight, GemmPass pass,
                const Tensor& out) const {
    GemmOperand rows = a.ForGemm(rows_.groups(), false);
    rows.scales = GemmScales::ByRun(a.scales, a.block_major);
    return {pass,
            rows_.groups(),
            rows,
            ScaledFp8(weight.fp8_data, weight.scales),
            TypedPtrOf(out),
            false,
            BiasOf(weight, pass),
            weight.matrix_of_expert};
  }

  Gemm WgradOf(const Operand& a, const Operand& b, const Tensor& out, bool accumulate) const {
    Groups padded = rows_.groups();
    padded.rows = static_cast<int32_t>(a.data_t.dim(1));
    padded.alignment = kQuantBlock;
    return {GemmPass::kWgrad,
            padded,
            ScaledFp8(a.data_t, a.scales_t),
            ScaledFp8(b.data_t, b.scales_t),
            TypedPtrOf(out),
            accumulate};
  }

  // Memory for the tokens' transposed rows: the buffer if they fit, or else the same as last time,
  // when they were at least as wide.
  Operand Transposed(const Tensor& buffer, int64_t width) {
    const Shape shape = {width, padded_rows()};
    Tensor data_t = BorrowedMemory(ctx_, buffer).TryTake(shape, kFormat);
    if (!data_t.present) {
      if (!permuted_.data_t.present) permuted_.data_t = rows_.Scratch(shape, kFormat);
      data_t = permuted_.data_t;
    }
    if (!permuted_.scales_t.present) permuted_.scales_t = BlockScales(ctx_, width, padded_rows());
    return {{},
            {},
            data_t,
            ViewOf(permuted_.scales_t.memory, {row_block_count_, width}, DType::kFloat32)};
  }

  // The forms that `uses` needs. Those that `given` has no memory for take some.
  Operand Complete(const Operand& given, int64_t width, OperandUses uses,
                   BackwardMemory<Context>& memory, ReadBy wgrad) const {
    const auto scales = [&](ReadBy reader, int64_t rows, int64_t columns) {
      return memory.Take(reader, {CeilDiv(columns, kQuantBlock), rows}, DType::kFloat32);
    };
    Operand operand;
    if (uses.in_gemm) {
      operand.data = memory.Take(ReadBy::kDgrad, {rows_.count(), width}, kFormat);
      operand.scales = scales(ReadBy::kDgrad, rows_.count(), width);
    }
    if (uses.in_wgrad) {
      operand.data_t =
          given.data_t.memory ? given.data_t : memory.Take(wgrad, {width, padded_rows()}, kFormat);
      operand.scales_t =
          given.scales_t.memory ? given.scales_t : scales(wgrad, width, padded_rows());
    }
    return operand;
  }

  GroupQuantiser QuantiserFor(const QuantSource& source, const Operand& operand) {
    if (!row_blocks_) {
      row_blocks_ = ctx_.template Scratch<RowBlock>(row_block_count_);
      const int32_t groups = rows_.groups().count + 1;
      padding_before_ = ctx_.template Scratch<uint32_t>(groups);
      ForEachAsTeam(ctx_, groups, groups,
                    ListRowBlocks{rows_.groups(), static_cast<int32_t>(row_block_count_),
                                  row_blocks_, padding_before_});
    }
    GroupQuantiser quantiser{{source, kBlockRule},
                             rows_.groups(),
                             row_blocks_,
                             static_cast<int32_t>(row_block_count_),
                             Fp8Recipe::kBlock};
    quantiser.WriteTo(operand.data, operand.scales, operand.data_t, operand.scales_t);
    quantiser.skips_tail = true;
    quantiser.padding_before = padding_before_;
    return quantiser;
  }

  const Context& ctx_;
  const RoutedRows<Context>& rows_;
  const ExpertLayer& layer_;
  const int64_t row_block_count_;
  // The backward pass makes these once.
  RowBlock* row_blocks_ = nullptr;
  uint32_t* padding_before_ = nullptr;
  Operand permuted_;
};

}  // namespace pmo
