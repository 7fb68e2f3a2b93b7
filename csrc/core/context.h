// What a kernel gets from its caller: memory and, on a GPU, a stream.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "core/faults.h"
#include "core/gpu_generation.h"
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
  // `op` is the name that errors report.
  Context(Allocator& allocator, const char* op) : allocator_(allocator), op_(op) {}
  virtual ~Context() = default;

  // Kernels call this only for an output whose shape InferMeta left dynamic.
  virtual void Allocate(Tensor* output, Shape shape) const;

  template <typename T>
  T* Scratch(int64_t count) const {
    return static_cast<T*>(allocator_.AllocateScratch(MultiplyDims(count, sizeof(T))));
  }

 protected:
  const char* op() const { return op_; }

 private:
  Allocator& allocator_;
  const char* op_;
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
  static constexpr bool kOnHost = true;
  using Context::Context;
  void Allocate(Tensor* output, Shape shape) const override;
  int64_t Read(const int64_t* value) const { return *value; }
  FaultSink Faults(const char* argument) const { return {argument, op()}; }
  void Fence() const {}
};

// Makes a GPU current for its lifetime.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device);
  ~DeviceGuard();
  static int Current();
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
  GpuContext(Allocator& allocator, const char* op, void* stream, int act_as = 0);

  void* stream() const { return stream_; }
  int multiprocessors() const { return multiprocessors_; }
  // Those that a persistent GEMM may occupy.
  int gemm_multiprocessors() const;
  int max_shared_bytes() const { return max_shared_bytes_; }
  const GpuFeatures& features() const { return FeaturesOf(generation_); }

  // Where this call's kernels report a bad value in that argument.
  FaultSink Faults(const char* argument) const;

  // Returns a copy on the GPU of the argument's host memory, which is free for reuse on return.
  void* CopyToDevice(const Tensor& on_host) const;
  // Waits for the stream.
  int64_t Read(const int64_t* value) const;

  // Records whether this call's latest stream operation is a kernel, and returns whether the one
  // before was. Only a kernel after a kernel can use programmatic dependent launch (PDL).
  bool Enqueue(bool kernel) const { return std::exchange(last_was_kernel_, kernel); }
  // The next kernel starts only after the earlier ones end. For a primitive that reads its inputs
  // early, when this call has written them.
  void Fence() const { Enqueue(/*kernel=*/false); }

 private:
  static FaultRecord* RecordOf(int device);

  void* stream_;
  FaultRecord* fault_record_ = nullptr;
  int multiprocessors_ = 0;
  int max_shared_bytes_ = 0;
  GpuGeneration generation_ = GpuGeneration::kSm80;
  mutable bool last_was_kernel_ = false;
};

}  // namespace pmo
