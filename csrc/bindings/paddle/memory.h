// Outputs and scratch memory from Paddle's allocator.
#pragma once

#include <cstdint>
#include <vector>

#include "paddle/phi/api/include/tensor.h"

namespace pmo {

// Older Paddles take an output without memory for one that the op forgot to write.
inline constexpr bool kEmptyOutputsNeedMemory = PMO_PADDLE_VERSION < 303;

paddle::Tensor NewTensor(const std::vector<int64_t>& shape, paddle::DataType dtype,
                         const paddle::Place& place);

// Gives one of the running op's outputs new memory, and returns that.
void* AllocateInto(paddle::Tensor* output, const std::vector<int64_t>& shape,
                   paddle::DataType dtype, const paddle::Place& place);

// A small batch asks for many small buffers, and Paddle takes microseconds over each. So those are
// cut from shared blocks.
class ScratchArena {
 public:
  explicit ScratchArena(const paddle::Place& place);
  ScratchArena(const ScratchArena&) = delete;
  void* Allocate(int64_t bytes);

 private:
  static constexpr int64_t kAlignment = 256, kHostBlock = 32 << 10, kGpuBlock = 1 << 20;

  char* NewBlock(int64_t bytes);

  paddle::Place place_;
  std::vector<paddle::Tensor> blocks_;
  char* next_ = nullptr;
  char* end_ = nullptr;
  alignas(kAlignment) char first_host_block_[kHostBlock];
};

}  // namespace pmo
