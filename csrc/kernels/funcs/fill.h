// Filling memory with one byte, or from the host.
#pragma once

#include <cstring>
#include <vector>

#include "kernels/funcs/common.h"

namespace pmo {

inline void FillBytes(const CpuContext&, void* memory, int64_t bytes, uint8_t value) {
  if (bytes > 0) std::memset(memory, value, bytes);
}
void FillBytes(const GpuContext& ctx, void* memory, int64_t bytes, uint8_t value);

template <typename Context>
void FillZero(const Context& ctx, Tensor* tensor) {
  FillBytes(ctx, tensor->memory, tensor->numel() * SizeOf(tensor->dtype), 0);
}

template <typename Context>
void FillMinusOne(const Context& ctx, Tensor* integers) {
  FillBytes(ctx, integers->memory, integers->numel() * SizeOf(integers->dtype), 0xff);
}

// Zeroes 32-bit words. On a GPU this is a kernel, so that the next one can overlap it.
inline void ClearWords(const CpuContext& ctx, void* memory, int64_t bytes) {
  FillBytes(ctx, memory, bytes, 0);
}
void ClearWords(const GpuContext& ctx, void* memory, int64_t bytes);

// Copies 32-bit words. They reach a GPU as kernel arguments, which needs no wait and no pinned
// memory, and which a CUDA graph keeps.
inline void CopyFromHost(const CpuContext&, void* destination, const void* source, int64_t bytes) {
  if (bytes > 0) std::memcpy(destination, source, bytes);
}
void CopyFromHost(const GpuContext& ctx, void* destination, const void* source, int64_t bytes);

template <typename Context, typename T>
T* Upload(const Context& ctx, const std::vector<T>& values, T* destination = nullptr) {
  static_assert(sizeof(T) % sizeof(uint32_t) == 0);
  if (destination == nullptr) destination = ctx.template Scratch<T>(values.size());
  CopyFromHost(ctx, destination, values.data(), values.size() * sizeof(T));
  return destination;
}

}  // namespace pmo
