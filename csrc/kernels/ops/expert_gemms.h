// The steps of an expert layer, on values as they are. FusedGemms and Fp8Gemms have the
// same members, so the layer is written once.
#pragma once

#include "kernels/ops/gemm_kernel.h"
#include "kernels/ops/routed_rows.h"
#include "kernels/ops/swiglu_kernel.h"

namespace pmo {

// Stacked matrices of [K, columns]. With FP8, the FP8 data and scales are those of the pass at
// hand: the transposes for the forward one.
struct ExpertWeight {
  const Tensor& values;
  const Tensor& fp8_data;
  const Tensor& scales;
};

struct OperandUses {
  bool in_gemm;   // in a GEMM with the weights
  bool in_wgrad;  // in a weight's gradient
};

// Room for the SwiGLU's output.
inline Tensor HalfAsWide(const Context& ctx, const Tensor& hidden) {
  return ScratchTensor(ctx, {hidden.dim(0), hidden.dim(1) / 2}, hidden.dtype);
}

template <typename T, typename Context>
class PlainGemms {
 public:
  using Operand = Tensor;
  // Whether Permute stores the wgrad's operand in the buffer that it is given.
  static constexpr bool kWgradUsesBuffer = true;

  PlainGemms(const Context& ctx, const RoutedRows<Context>& rows) : ctx_(ctx), rows_(rows) {}

  // The tokens' rows. They may take the buffer's memory, and last until the next call.
  Operand Permute(const Tensor& tokens, Tensor buffer, OperandUses) const {
    rows_.Permute(tokens, &buffer);
    return buffer;
  }

  // Writes the up-projection to `hidden`, and returns its weighted SwiGLU.
  Operand Activate(const Tensor& x, const ExpertWeight& up, const Tensor& hidden,
                   const Tensor& buffer) const {
    const Tensor out = HalfAsWide(ctx_, hidden);
    WeightGemm(Permute(x, buffer, {}), up, false, hidden);
    ApplyActivation(ctx_, ActivationOf<T>(hidden, rows_.weights(), out));
    return out;
  }

  // Returns the gradient of `hidden` and, made again, the SwiGLU's output, written to `activated`.
  std::pair<Operand, Operand> Backpropagate(const Operand& out_grad, const ExpertWeight& down,
                                            const Tensor& hidden, const Tensor& activated,
                                            const Tensor& weights_grad, OperandUses,
                                            OperandUses) const {
    const Tensor hidden_grad = ScratchTensor(ctx_, hidden.shape, hidden.dtype);
    WeightGemm(out_grad, down, true, activated);
    ApplyActivation(ctx_, ActivationGradOf<T>(hidden, rows_.weights(), activated, hidden_grad,
                                              weights_grad, activated));
    return {hidden_grad, activated};
  }

  void WeightGemm(const Operand& a, const ExpertWeight& weight, bool transpose,
                  const Tensor& out) const {
    RowGemm(ctx_, rows_.groups(), a, weight.values, transpose, out);
  }

  void Wgrad(const Operand& a, const Operand& b, const Tensor& out, bool accumulate) const {
    WgradGemm(ctx_, rows_.groups(), a, b, out, accumulate);
  }

 private:
  const Context& ctx_;
  const RoutedRows<Context>& rows_;
};

}  // namespace pmo
