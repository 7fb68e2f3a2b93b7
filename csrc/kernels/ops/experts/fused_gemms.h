// The steps of a 16-bit expert layer, where the GEMMs gather the tokens and apply the activation
// themselves. PlainGemms says what the members do.
#pragma once

#include "kernels/funcs/activation_fusions.h"
#include "kernels/ops/experts/backward_memory.h"

namespace pmo {

class FusedGemms {
 public:
  static constexpr bool kWgradUsesBuffer = false, kW2MayWait = true;

  static bool Suit(std::initializer_list<const Tensor*> matrices) {
    const auto is_16_bit = [](const Tensor* rows) {
      return !rows->present || SizeOf(rows->dtype) == 2;
    };
    return std::all_of(matrices.begin(), matrices.end(), is_16_bit) && SuitGathering(matrices);
  }

  FusedGemms(const GpuContext& ctx, const RoutedRows<GpuContext>& rows, const ExpertLayer& layer)
      : ctx_(ctx), rows_(rows), layer_(layer) {}

  int64_t padded_rows() const { return rows_.count(); }

  Operand Permute(const Tokens& tokens, const Tensor&, OperandUses) const {
    Operand operand{tokens.data};
    operand.sources = rows_.TokensOfRows();
    return operand;
  }

  Operand Activate(const Operand& x, const Tensor& lora_rows, const Tensor& probs,
                   const Tensor& hidden) const {
    const Tensor out = rows_.Scratch(layer_.width(), hidden.dtype);
    VisitDType<Float16, BFloat16>(hidden.dtype, [&](auto element) {
      GemmWithActivation(ctx_, ByWeight(x, layer_.up, GemmPass::kForward, lora_rows, hidden),
                         ActivationOf<decltype(element)>(layer_.activation, hidden, probs, out));
    });
    return {out};
  }

  ActivationGrads Backpropagate(const Operand& out_grad, const Tensor& lora_rows,
                                const Tensor& probs, const Tensor& hidden, const Tensor& probs_grad,
                                ActivationGrads kept, BackwardMemory<GpuContext>& memory,
                                OperandUses, OperandUses) const {
    kept = memory.Complete(kept, hidden, layer_.width());
    const Tensor &hidden_grad = kept.hidden_grad.data, &activated = kept.activated.data;
    VisitDType<Float16, BFloat16>(hidden.dtype, [&](auto element) {
      GemmWithActivationGrad(
          ctx_, ByWeight(out_grad, layer_.down, GemmPass::kDgrad, lora_rows, activated),
          ActivationGradOf<decltype(element)>(layer_.activation, hidden, probs, activated,
                                              hidden_grad, probs_grad, activated));
    });
    return kept;
  }

  void WeightGemm(const Operand& a, const ExpertWeight& weight, GemmPass pass,
                  const Tensor& lora_rows, const Tensor& out) const {
    GroupedGemm(ctx_, ByWeight(a, weight, pass, lora_rows, out));
  }

  void Wgrad(const Operand& a, const Operand& b, const Tensor& out, bool accumulate) const {
    GroupedGemm(ctx_, {GemmPass::kWgrad, rows_.groups(), a.ForGemm(rows_.groups(), true),
                       b.ForGemm(rows_.groups(), true), TypedPtrOf(out), accumulate});
  }

  void LastWgrad(const Operand& activated, const Tokens& tokens, const Tensor& buffer,
                 const Tensor& out) const {
    Wgrad(activated, Permute(tokens, buffer, {false, true}), out, false);
  }

 private:
  Gemm ByWeight(const Operand& a, const ExpertWeight& weight, GemmPass pass,
                const Tensor& lora_rows, const Tensor& out) const {
    Gemm gemm{pass,
              rows_.groups(),
              a.ForGemm(rows_.groups(), false),
              WeightOperand(weight.values, pass),
              TypedPtrOf(out),
              false,
              BiasOf(weight, pass),
              weight.matrix_of_expert};
    gemm.low_rank = LoraTerm(weight, pass, lora_rows);
    return gemm;
  }

  const GpuContext& ctx_;
  const RoutedRows<GpuContext>& rows_;
  const ExpertLayer& layer_;
};

}  // namespace pmo
