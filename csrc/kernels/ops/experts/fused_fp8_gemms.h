// The steps of an FP8 expert layer, where the GEMMs gather the tokens, and quantise the activation
// and its gradient themselves. The results are those of Fp8Gemms.
#pragma once

#include <algorithm>

#include "kernels/ops/experts/fp8_gemms.h"

namespace pmo {

class FusedFp8Gemms : public Fp8Gemms<GpuContext> {
 public:
  static constexpr bool kW2MayWait = true;

  // Whether the GPU has the kernels, the width is whole blocks, and every row is aligned.
  static bool Suit(const GpuContext& ctx, const ExpertLayer& layer,
                   std::initializer_list<const Tensor*> matrices) {
    const auto aligned = [](const Tensor* rows) {
      return !rows->present || (GemmOperand::Of(*rows, false).IsAligned() &&
                                rows->numel() < GemmOperand::kMostGathered);
    };
    return ctx.features().wgmma && layer.width() > 0 && layer.width() % kQuantBlock == 0 &&
           layer.hidden_size() > 0 && aligned(&layer.up.fp8_data) &&
           aligned(&layer.down.fp8_data) && std::all_of(matrices.begin(), matrices.end(), aligned);
  }

  using Fp8Gemms::Fp8Gemms;

  Operand Permute(const Tokens& tokens, const Tensor& buffer, OperandUses uses) {
    const int64_t* sources = rows_.TokensOfRows();
    // Dense rows get both forms from one pass.
    if (!uses.in_gemm || (!sources && uses.in_wgrad))
      return Fp8Gemms::Permute(tokens, buffer, uses);
    Operand operand = uses.in_wgrad ? Fp8Gemms::Permute(tokens, buffer, {false, true}) : Operand{};
    const Tokens once =
        tokens.is_fp8() ? tokens : Quantised(tokens, uses.in_wgrad ? Tensor{} : buffer);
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

 private:
  // A token's scales are adjacent, so a GEMM that gathers it reads them from L1.
  Tokens Quantised(const Tokens& tokens, const Tensor& buffer) const {
    const int64_t count = tokens.data.dim(0), width = tokens.data.dim(1);
    const Tokens once{BorrowedMemory(ctx_, buffer).Take({count, width}, kFormat),
                      ScratchTensor(ctx_, {count, CeilDiv(width, kQuantBlock)}, DType::kFloat32)};
    const QuantTarget target = QuantTarget::Of(once.data, once.scales, /*block_major=*/false);
    Quantise(ctx_, {tokens.source(), kBlockRule},
             {QuantPiece{static_cast<int32_t>(count), target}});
    return once;
  }
};

}  // namespace pmo
