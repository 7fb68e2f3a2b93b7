// The steps of an FP8 expert layer, where the GEMMs gather the tokens, and quantise the activation
// and its gradient themselves. The results are those of Fp8Gemms.
#pragma once

#include "kernels/ops/experts/fp8_gemms.h"

namespace pmo {

class FusedFp8Gemms : public Fp8Gemms<GpuContext> {
 public:
  static constexpr bool kW2MayWait = true;

  // Whether the GPU has the kernels, the width is whole blocks, and every row is aligned.
  static bool Suit(const GpuContext& ctx, const ExpertLayer& layer,
                   std::initializer_list<const Tensor*> matrices) {
    return ctx.features().wgmma && layer.width() > 0 && layer.width() % kQuantBlock == 0 &&
           layer.hidden_size() > 0 && SuitGathering({&layer.up.fp8_data, &layer.down.fp8_data}) &&
           SuitGathering(matrices);
  }

  using Fp8Gemms::Fp8Gemms;

  Operand Permute(const Tokens& tokens, const Tensor& buffer, OperandUses uses) {
    const int64_t* sources = rows_.TokensOfRows();
    // Dense rows get both forms from one pass.
    if (!uses.in_gemm || (!sources && uses.in_wgrad))
      return Fp8Gemms::Permute(tokens, buffer, uses);
    Operand operand = uses.in_wgrad ? Fp8Gemms::Permute(tokens, buffer, {false, true}) : Operand{};
    // A token's scales are adjacent, so a GEMM that gathers it reads them from L1.
    const Operand once =
        tokens.is_fp8() ? Operand{tokens.data, tokens.scales}
                        : QuantiseOperand(ctx_, tokens.source(), tokens.data.dim(0),
                                          /*block_major=*/false, uses.in_wgrad ? Tensor{} : buffer);
    operand.data = once.data;
    operand.scales = once.scales;
    operand.block_major = false;
    operand.sources = sources;
    return operand;
  }

  Operand Activate(const Operand& x, const Tensor&, const Tensor& probs,
                   const Tensor& hidden) const {
    const Operand out = {rows_.Scratch(layer_.width(), kFormat),
                         BlockScales(ctx_, rows_.count(), layer_.width())};
    Fp8GemmWithActivation(ctx_, ByWeight(x, layer_.up, GemmPass::kForward, hidden),
                          ActivationOf<BFloat16>(layer_.activation, hidden, probs, {}),
                          QuantTarget::Of(out.data, out.scales, /*block_major=*/true));
    return out;
  }

  ActivationGrads Backpropagate(const Operand& out_grad, const Tensor&, const Tensor& probs,
                                const Tensor& hidden, const Tensor& probs_grad,
                                const ActivationGrads& kept, BackwardMemory<GpuContext>& memory,
                                OperandUses grad_uses, OperandUses out_uses) {
    const Operand grad = Complete(kept.hidden_grad, hidden.dim(1), grad_uses, memory,
                                  ReadBy::kW1Wgrad),
                  out =
                      Complete(kept.activated, layer_.width(), out_uses, memory, ReadBy::kW2Wgrad);
    // They lend the quantisers only their widths.
    const Tensor activated = ViewOf(nullptr, {rows_.count(), layer_.width()}, hidden.dtype);
    Fp8GemmWithActivationGrad(
        ctx_, ByWeight(out_grad, layer_.down, GemmPass::kDgrad, activated),
        ActivationGradOf<BFloat16>(layer_.activation, hidden, probs, activated, {}, probs_grad, {}),
        QuantiserFor(QuantSource::Plain(hidden), grad),
        QuantiserFor(QuantSource::Plain(activated), out));
    return {grad, out};
  }

  // out = activated^T * the tokens' rows. No gradient is left to hold those, so unless they have
  // memory already, they are made half of their columns at a time.
  void LastWgrad(const Operand& activated, const Tokens& tokens, const Tensor& buffer,
                 const Tensor& out) {
    const int64_t width = tokens.data.dim(1), half = width / 2;
    if (buffer.present || permuted_.data_t.present || tokens.is_fp8() || !HasHalves(width))
      return Wgrad(activated, Permute(tokens, buffer, {false, true}), out, false);
    const Operand rows = Transposed({}, half);
    for (const int64_t first : {int64_t{0}, half}) {
      QuantSource columns = QuantSource::Plain(tokens.data);
      columns.data = static_cast<const uint8_t*>(columns.data) + first * SizeOf(tokens.data.dtype);
      columns.columns = static_cast<int32_t>(half);
      GroupQuantiser quantiser = QuantiserFor(columns, rows);
      quantiser.source_rows = rows_.TokensOfRows();
      QuantiseGroups(ctx_, quantiser);
      Gemm gemm = WgradOf(activated, rows, out, false);
      gemm.out.memory = gemm.out.As<uint8_t>() + first * SizeOf(out.dtype);
      gemm.out_gap = static_cast<int32_t>(half);
      GroupedGemm(ctx_, gemm);
    }
  }
};

}  // namespace pmo
