#include "core/context.h"

#include <utility>

namespace pmo {

void Context::Allocate(Tensor* output, Shape shape) const {
  output->shape = std::move(shape);
  Require(MultiplyDims(output->numel(), SizeOf(output->dtype)) < INT64_MAX, "output ", output->name,
          " must be smaller than 2^63 bytes, but would have shape ", output->shape);
  output->memory = allocator_.AllocateOutput(*output);
}

}  // namespace pmo
