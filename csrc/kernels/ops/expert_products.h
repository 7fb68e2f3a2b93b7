// The steps of an expert layer, on values as they are. FusedProducts and Float8Products have the
// same members, so the layer is written once.
#pragma once

#include "kernels/ops/gemm_kernel.h"
#include "kernels/ops/routed_rows.h"
#include "kernels/ops/swiglu_kernel.h"

namespace pmo {

// Stacked matrices of [depth, columns]. With float8, the codes and scales are those of the pass at
// hand: the transposes for the forward one.
struct ExpertWeight {
  const Tensor& values;
  const Tensor& codes;
  const Tensor& scales;
};

struct OperandUses {
  bool by_weight;   // in a product with the weights
  bool along_rows;  // in a weight's gradient
};

// Room for the SwiGLU's output.
inline Tensor HalfAsWide(const Context& ctx, const Tensor& hidden) {
  return ScratchTensor(ctx, {hidden.dim(0), hidden.dim(1) / 2}, hidden.dtype);
}

template <typename T, typename Context>
class PlainProducts {
 public:
  using Operand = Tensor;
  // Whether rows that are spread for a weight's gradient take the buffer.
  static constexpr bool kSumsRowsInBuffer = true;

  PlainProducts(const Context& ctx, const RoutedRows<Context>& rows) : ctx_(ctx), rows_(rows) {}

  // The tokens' rows. They may take the buffer's memory, and last until the next call.
  Operand Spread(const Tensor& tokens, Tensor buffer, OperandUses) const {
    rows_.Spread(tokens, &buffer);
    return buffer;
  }

  // Writes the up-projection to `hidden`, and returns its weighted SwiGLU.
  Operand Activate(const Tensor& x, const ExpertWeight& up, const Tensor& hidden,
                   const Tensor& buffer) const {
    const Tensor out = HalfAsWide(ctx_, hidden);
    MultiplyByWeight(Spread(x, buffer, {}), up, false, hidden);
    ApplySwiGlu(ctx_, SwiGluOf<T>(hidden, rows_.weights(), out));
    return out;
  }

  // Returns the gradient of `hidden` and, made again, the SwiGLU's output, for which `inside` is
  // room.
  std::pair<Operand, Operand> Backpropagate(const Operand& out_grad, const ExpertWeight& down,
                                            const Tensor& hidden, const Tensor& inside,
                                            const Tensor& weights_grad, OperandUses,
                                            OperandUses) const {
    const Tensor hidden_grad = ScratchTensor(ctx_, hidden.shape, hidden.dtype);
    MultiplyByWeight(out_grad, down, true, inside);
    ApplySwiGlu(
        ctx_, SwiGluGradOf<T>(hidden, rows_.weights(), inside, hidden_grad, weights_grad, inside));
    return {hidden_grad, inside};
  }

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

}  // namespace pmo
