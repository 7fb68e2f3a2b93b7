// The order of a backward pass's two wgrads, and its buffers' places. Until it is written, a
// weight's gradient holds buffers that are done with by then, which lowers the peak memory.
#pragma once

#include "core/borrowed_memory.h"
#include "kernels/funcs/fill.h"
#include "kernels/ops/experts/operands.h"
#include "kernels/ops/experts/routed_rows.h"

namespace pmo {

// Whether each half of so many columns is whole tiles, of FP8 scales and of Hopper's GEMMs.
inline bool HasHalves(int64_t columns) { return columns > 0 && columns % 512 == 0; }

// For a dgrad that gives one half of its columns: the weight [E, K, N] is also [2E, K / 2, N].
template <typename Context>
ExpertWeight HalfOfWeight(const Context& ctx, ExpertWeight weight, int32_t half) {
  std::vector<int32_t> matrices(weight.values.dim(0));
  for (size_t expert = 0; expert < matrices.size(); ++expert) matrices[expert] = 2 * expert + half;
  weight.matrix_of_expert = Upload(ctx, matrices);
  for (Tensor* part : {&weight.values, &weight.fp8_data, &weight.scales, &weight.lora_a}) {
    if (part->present) part->shape = {2 * part->dim(0), part->dim(1) / 2, part->dim(2)};
  }
  return weight;
}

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

  // All that is left for w1's wgrad.
  Tensor RestForW1Wgrad() const { return in_w2_.Rest(); }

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
