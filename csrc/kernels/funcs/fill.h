#pragma once

#include <cstring>

#include "kernels/funcs/common.h"

namespace pmo {

inline void FillZero(const CpuContext&, void* memory, int64_t bytes) {
  if (bytes > 0) std::memset(memory, 0, bytes);
}
void FillZero(const GpuContext& ctx, void* memory, int64_t bytes);

template <typename Context>
void FillZero(const Context& ctx, Tensor* tensor) {
  FillZero(ctx, tensor->memory, tensor->numel() * SizeOf(tensor->dtype));
}

}  // namespace pmo
