// The steps of a 16-bit expert layer, where the GEMMs gather the tokens and apply the SwiGLU
// themselves. PlainGemms says what the members do.
#pragma once

#include <algorithm>

#include "kernels/funcs/activation_fusions.h"
#include "kernels/ops/expert_gemms.h"

namespace pmo {

template <typename T>
class FusedGemms {
 public:
  using Operand = GemmOperand;
  static constexpr bool kWgradUsesBuffer = false;

  // Whether the GPU has the kernels, and all rows and their halves are whole vectors.
  static bool Suit(const GpuContext& ctx, const ExpertWeight& up, const ExpertWeight& down,
                   std::initializer_list<const Tensor*> activations) {
    const auto aligned = [](const Tensor* rows) {
      return GemmOperand::Of(*rows, false).IsAligned();
    };
    const auto gatherable = [&](const Tensor* rows) {
      return aligned(rows) && rows->numel() < GemmOperand::kMostGathered;
    };
    return ctx.features().wgmma && down.values.dim(1) % 8 == 0 && aligned(&up.values) &&
           aligned(&down.values) && std::all_of(activations.begin(), activations.end(), gatherable);
  }

  FusedGemms(const GpuContext& ctx, const RoutedRows<GpuContext>& rows)
      : ctx_(ctx), rows_(rows), row_tokens_(rows.TokensOfRows()) {}

  Operand Permute(const Tensor& tokens, const Tensor&, OperandUses) const {
    Operand operand = GemmOperand::Of(tokens, false);
    operand.lines = rows_.groups().rows;
    operand.sources = row_tokens_;
    return operand;
  }

  Operand Activate(const Tensor& x, const ExpertWeight& up, const Tensor& hidden,
                   const Tensor& buffer) const {
    const Tensor out = HalfAsWide(ctx_, hidden);
    GemmWithActivation(ctx_, ByWeight(Permute(x, buffer, {}), up, false, hidden),
                       ActivationOf<T>(hidden, rows_.weights(), out));
    return GemmOperand::Of(out, false);
  }

  std::pair<Operand, Operand> Backpropagate(const Operand& out_grad, const ExpertWeight& down,
                                            const Tensor& hidden, const Tensor& activated,
                                            const Tensor& weights_grad, OperandUses,
                                            OperandUses) const {
    const Tensor hidden_grad = ScratchTensor(ctx_, hidden.shape, hidden.dtype);
    GemmWithActivation(ctx_, ByWeight(out_grad, down, true, activated),
                       ActivationGradOf<T>(hidden, rows_.weights(), activated, hidden_grad,
                                           weights_grad, activated));
    return {GemmOperand::Of(hidden_grad, false), GemmOperand::Of(activated, false)};
  }

  void WeightGemm(const Operand& a, const ExpertWeight& weight, bool transpose,
                  const Tensor& out) const {
    GroupedGemm(ctx_, ByWeight(a, weight, transpose, out));
  }

  void Wgrad(Operand a, Operand b, const Tensor& out, bool accumulate) const {
    a.transposed = b.transposed = true;
    GroupedGemm(ctx_, {true, rows_.groups(), a, b, TypedPtrOf(out), accumulate});
  }

 private:
  Gemm ByWeight(const Operand& a, const ExpertWeight& weight, bool transpose,
                const Tensor& out) const {
    return {false, rows_.groups(), a, GemmOperand::Of(weight.values, !transpose), TypedPtrOf(out)};
  }

  const GpuContext& ctx_;
  const RoutedRows<GpuContext>& rows_;
  const int64_t* const row_tokens_;
};

}  // namespace pmo
