// The order of a backward pass's two wgrads, and its buffers' places. Until it is written, a
// weight's gradient holds buffers that are done with by then, which lowers the peak memory.
#pragma once

#include "core/borrowed_memory.h"
#include "kernels/ops/experts/operands.h"
#include "kernels/ops/experts/routed_rows.h"

namespace pmo {

// The last GEMM that needs a buffer.
enum class ReadBy { kDgrad, kW1Wgrad, kW2Wgrad };

template <typename Context>
class BackwardMemory {
 public:
  // A gradient that is not wanted has no memory.
  BackwardMemory(const Context& ctx, const RoutedRows<Context>& rows, const Tensor& hidden,
                 const Tensor& w1_grad, const Tensor& w2_grad, bool w2_may_wait)
      : rows_(rows),
        w2_last_(w2_may_wait && w1_grad.numel() > 0 && hidden.numel() <= w2_grad.numel()),
        in_w1_(ctx, w1_grad),
        in_w2_(ctx, w2_last_ ? w2_grad : Tensor{}) {}

  // The last wgrad's operand needs memory of its own, and w2's is the smaller. So w2 goes last if
  // its gradient can hold w1's operand, and otherwise first.
  bool w2_last() const { return w2_last_; }

  // Absent if it does not fit in a gradient.
  Tensor TryTake(ReadBy reader, const Shape& shape, DType dtype) {
    if (reader == ReadBy::kW1Wgrad) return in_w2_.TryTake(shape, dtype);
    return reader == ReadBy::kW2Wgrad && w2_last_ ? Tensor{} : in_w1_.TryTake(shape, dtype);
  }

  Tensor Take(ReadBy reader, const Shape& shape, DType dtype) {
    const Tensor taken = TryTake(reader, shape, dtype);
    return taken.present ? taken : rows_.Scratch(shape, dtype);
  }

  // Unquantised rows for whichever of the two has none.
  ActivationGrads Complete(ActivationGrads grads, const Tensor& hidden, int64_t width) {
    if (grads.activated.data.numel() <= 0)
      grads.activated.data = Take(ReadBy::kW2Wgrad, {rows_.count(), width}, hidden.dtype);
    if (grads.hidden_grad.data.numel() <= 0)
      grads.hidden_grad.data = Take(ReadBy::kW1Wgrad, hidden.shape, hidden.dtype);
    return grads;
  }

 private:
  const RoutedRows<Context>& rows_;
  const bool w2_last_;
  BorrowedMemory in_w1_, in_w2_;
};

}  // namespace pmo
