// With this macro, Paddle's device headers would need those of cuBLAS and cuDNN.
#undef PADDLE_WITH_CUDA
// Without this one, dense_tensor.h needs a file that Paddle 2.6 does not ship.
#define PADDLE_WITH_CUSTOM_KERNEL

#include "bindings/paddle/memory.h"

#include <algorithm>
#include <utility>

#include "bindings/paddle/errors.h"
#include "paddle/phi/api/ext/op_meta_info.h"
#include "paddle/phi/api/include/api.h"
#include "paddle/phi/api/include/context_pool.h"
#include "paddle/phi/core/dense_tensor.h"
#include "paddle/phi/core/device_context.h"

namespace pmo {
namespace {

bool IsEmpty(const std::vector<int64_t>& shape) {
  return std::count(shape.begin(), shape.end(), 0);
}

}  // namespace

paddle::Tensor NewTensor(const std::vector<int64_t>& shape, paddle::DataType dtype,
                         const paddle::Place& place) try {
  if (!kEmptyOutputsNeedMemory || !IsEmpty(shape)) {
    return paddle::experimental::empty(shape, dtype, place);
  }
  return paddle::experimental::as_strided(paddle::experimental::empty({1}, dtype, place), shape,
                                          std::vector<int64_t>(shape.size(), 1), 0);
} catch (...) {
  RethrowAsOutOfMemory();
}

// What `empty` does, without its search for a kernel and its second tensor.
void* AllocateInto(paddle::Tensor* output, const std::vector<int64_t>& shape,
                   paddle::DataType dtype, const paddle::Place& place) {
  // In a static graph the output may still hold an earlier run's result, which must stay as it is.
  if (output->initialized() || (kEmptyOutputsNeedMemory && IsEmpty(shape))) {
    paddle::AssignTensorImpl(NewTensor(shape, dtype, place), output);
    return output->data();
  }
  auto* dense = static_cast<phi::DenseTensor*>(output->impl().get());
  const phi::DenseTensorMeta meta(dtype, phi::make_ddim(shape));
  dense->set_meta(meta);  // the overload for a temporary refuses a tensor that has a shape
  try {
    const phi::DeviceContext* device =
        paddle::experimental::DeviceContextPool::Instance().Get(place);
    return device->phi::DeviceContext::Alloc(dense, dtype);
  } catch (...) {
    RethrowAsOutOfMemory();
  }
}

ScratchArena::ScratchArena(const paddle::Place& place) : place_(place) {
  if (place.GetType() != phi::AllocationType::CPU) return;
  next_ = first_host_block_;
  end_ = next_ + kHostBlock;
}

void* ScratchArena::Allocate(int64_t bytes) {
  const int64_t block = place_.GetType() == phi::AllocationType::CPU ? kHostBlock : kGpuBlock;
  if (bytes > block / 2) return NewBlock(bytes);
  bytes = (bytes + kAlignment - 1) / kAlignment * kAlignment;
  if (bytes > end_ - next_) {
    next_ = NewBlock(block);
    end_ = next_ + block;
  }
  return std::exchange(next_, next_ + bytes);
}

char* ScratchArena::NewBlock(int64_t bytes) {
  blocks_.push_back(NewTensor({bytes}, paddle::DataType::UINT8, place_));
  return static_cast<char*>(blocks_.back().data());
}

}  // namespace pmo
