// Scratch inside an output that is not yet written, which lowers an op's peak memory.
#pragma once

#include <memory>

#include "core/context.h"

namespace pmo {

class BorrowedMemory {
 public:
  BorrowedMemory(const Context& ctx, const Tensor& output)
      : ctx_(ctx),
        free_(output.memory),
        bytes_(output.memory ? output.numel() * SizeOf(output.dtype) : 0) {}

  // Lasts until the output is written. What does not fit is ordinary scratch.
  Tensor Take(const Shape& shape, DType dtype) {
    const Tensor taken = TryTake(shape, dtype);
    return taken.present ? taken : ScratchTensor(ctx_, shape, dtype);
  }

  // Absent if it does not fit.
  Tensor TryTake(const Shape& shape, DType dtype) {
    const size_t bytes = MultiplyDims(shape.Product(shape.size()), SizeOf(dtype));
    if (!free_ || !std::align(kAlignment, bytes, free_, bytes_)) return {};
    const Tensor taken = ViewOf(free_, shape, dtype);
    free_ = static_cast<uint8_t*>(free_) + bytes;
    bytes_ -= bytes;
    return taken;
  }

  Tensor Rest() const { return ViewOf(free_, {static_cast<int64_t>(bytes_)}, DType::kUInt8); }

 private:
  static constexpr size_t kAlignment = 256;  // as a GPU's allocations are

  const Context& ctx_;
  void* free_;
  size_t bytes_;
};

}  // namespace pmo
