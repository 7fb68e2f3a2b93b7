// The steps of an expert layer, one kernel each, with every row stored unquantised. FusedGemms and
// Fp8Gemms have the same members, so the layer is written once.
//
// This also runs LoRA over FP8 weights, since the adapters' GEMMs need the unquantised rows.
#pragma once

#include "kernels/ops/experts/fp8_gemms.h"
#include "kernels/ops/gemm_kernel.h"

namespace pmo {

template <typename Context>
class PlainGemms {
 public:
  // Whether Permute stores a wgrad's operand in the buffer that it is given.
  static constexpr bool kWgradUsesBuffer = true;
  // Whether it costs nothing to call Permute once for each use, as w2's wgrad needs if it waits.
  // LastWgrad then does both.
  static constexpr bool kW2MayWait = false;

  PlainGemms(const Context& ctx, const RoutedRows<Context>& rows, const ExpertLayer& layer)
      : ctx_(ctx), rows_(rows), layer_(layer) {}

  // Of a wgrad's operands.
  int64_t padded_rows() const { return rows_.count(); }

  // The tokens' rows. They may take the buffer's memory, and last until the next call.
  Operand Permute(const Tokens& tokens, const Tensor& buffer, OperandUses) const {
    if (rows_.dense()) return {tokens.data};
    rows_.Permute(tokens.data, buffer);
    return {buffer};
  }

  // Writes the up-projection to `hidden`, and returns its weighted activation. If `hidden` has no
  // memory, no backward pass will read it.
  Operand Activate(const Operand& x, const Tensor& lora_rows, const Tensor& probs,
                   Tensor hidden) const {
    if (!hidden.memory) hidden = rows_.Scratch(hidden.shape, hidden.dtype);
    const Tensor out = rows_.Scratch(layer_.width(), hidden.dtype);
    WeightGemm(x, layer_.up, GemmPass::kForward, lora_rows, hidden);
    VisitDType<float, Float16, BFloat16>(hidden.dtype, [&](auto element) {
      ApplyActivation(ctx_, ActivationOf<decltype(element)>(layer_.activation, hidden, probs, out));
    });
    return {out};
  }

  // Takes the output's gradient through the down-projection and the activation. Results that have
  // no memory in `kept` take some.
  ActivationGrads Backpropagate(const Operand& out_grad, const Tensor& lora_rows,
                                const Tensor& probs, const Tensor& hidden, const Tensor& probs_grad,
                                ActivationGrads kept, BackwardMemory<Context>& memory, OperandUses,
                                OperandUses) const {
    kept = memory.Complete(kept, hidden, layer_.width());
    const Tensor &hidden_grad = kept.hidden_grad.data, &activated = kept.activated.data;
    WeightGemm(out_grad, layer_.down, GemmPass::kDgrad, lora_rows, activated);
    VisitDType<float, Float16, BFloat16>(hidden.dtype, [&](auto element) {
      ApplyActivation(
          ctx_, ActivationGradOf<decltype(element)>(layer_.activation, hidden, probs, activated,
                                                    hidden_grad, probs_grad, activated));
    });
    return kept;
  }

  void WeightGemm(const Operand& a, const ExpertWeight& weight, GemmPass pass,
                  const Tensor& lora_rows, const Tensor& out) const {
    Gemm gemm{pass,
              rows_.groups(),
              GemmOperand::Of(a.data, false),
              WeightOperand(weight.values, pass),
              TypedPtrOf(out),
              false,
              BiasOf(weight, pass)};
    if (layer_.recipe == Fp8Recipe::kBlock) {
      ctx_.Fence();
      const Operand quantised = QuantiseOperand(ctx_, QuantSource::Plain(a.data), rows_.count());
      gemm.a = ScaledFp8(quantised.data, quantised.scales);
      gemm.b = ScaledFp8(weight.fp8_data, weight.scales);
    }
    gemm.low_rank = LoraTerm(weight, pass, lora_rows);
    GroupedGemm(ctx_, gemm);
  }

  void Wgrad(const Operand& a, const Operand& b, const Tensor& out, bool accumulate) const {
    WgradGemm(ctx_, rows_.groups(), a.data, b.data, out, accumulate);
  }

 private:
  const Context& ctx_;
  const RoutedRows<Context>& rows_;
  const ExpertLayer& layer_;
};

}  // namespace pmo
