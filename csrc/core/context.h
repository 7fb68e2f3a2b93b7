// What a kernel gets from its caller: memory and, on a GPU, a stream.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "core/tensor.h"

namespace pmo {

// Implemented by each binding over its framework's allocator.
class Allocator {
 public:
  virtual ~Allocator() = default;
  // `output` is one of the running call's outputs.
  virtual void* AllocateOutput(const Tensor& output) = 0;
  // Aligned to 16 bytes, uninitialised, and valid for all work that the running call enqueues.
  virtual void* AllocateScratch(int64_t bytes) = 0;
};

class Context {
 public:
  explicit Context(Allocator& allocator) : allocator_(allocator) {}
  virtual ~Context() = default;

  // Kernels call this only for an output whose shape InferMeta left dynamic.
  virtual void Allocate(Tensor* output, Shape shape) const;

  template <typename T>
  T* Scratch(int64_t count) const {
    return static_cast<T*>(allocator_.AllocateScratch(MultiplyDims(count, sizeof(T))));
  }

 private:
  Allocator& allocator_;
};

inline Tensor ViewOf(void* memory, Shape shape, DType dtype) {
  Tensor view;
  view.Set(std::move(shape), dtype);
  view.memory = memory;
  return view;
}

inline Tensor ScratchTensor(const Context& ctx, const Shape& shape, DType dtype) {
  return ViewOf(ctx.Scratch<uint8_t>(MultiplyDims(shape.Product(shape.size()), SizeOf(dtype))),
                shape, dtype);
}

class CpuContext : public Context {
 public:
  static constexpr bool kOnHost = true;  // so index values can be checked
  using Context::Context;
  void Allocate(Tensor* output, Shape shape) const override;
  int64_t Read(const int64_t* value) const { return *value; }
  void Fence() const {}
};

// Makes a GPU current for its lifetime.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  int previous_ = 0;
};

// Describes the current GPU. Holds no CUDA type, so that op kernels are plain C++.
class GpuContext : public Context {
 public:
  static constexpr bool kOnHost = false;
  // Tests can make the GPU pass for an older one, of compute capability `act_as`.
  GpuContext(Allocator& allocator, void* stream, int act_as = 0);

  void* stream() const { return stream_; }
  int multiprocessors() const { return multiprocessors_; }
  int max_shared_bytes() const { return max_shared_bytes_; }
  int capability() const { return capability_; }  // such as 90
  // Whether both the GPU and the loaded code have the instructions that Hopper introduced.
  bool hopper() const { return hopper_; }
  // The same for those that only Hopper has.
  bool has_warpgroups() const { return hopper_ && capability_ == 90; }

  // Waits for the stream.
  int64_t Read(const int64_t* value) const;

  // Records whether this call's latest stream operation is a kernel, and returns whether the one
  // before was. Only a kernel after a kernel can use programmatic dependent launch (PDL).
  bool Enqueue(bool kernel) const { return std::exchange(last_was_kernel_, kernel); }
  // The next kernel starts only after the earlier ones end. For a primitive that reads its inputs
  // early, when this call has written them.
  void Fence() const { Enqueue(/*kernel=*/false); }

 private:
  void* stream_;
  int multiprocessors_ = 0;
  int max_shared_bytes_ = 0;
  int capability_ = 0;
  bool hopper_ = false;
  mutable bool last_was_kernel_ = false;
};

}  // namespace pmo
