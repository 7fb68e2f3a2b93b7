#include "core/context.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <utility>

namespace pmo {
namespace {

std::atomic<int32_t> gemm_multiprocessor_cap{INT32_MAX};

}  // namespace

// At least 2, which one cluster needs.
PMO_EXPORT void pmo_set_num_sms(int32_t count) { gemm_multiprocessor_cap = count; }

int GpuContext::gemm_multiprocessors() const {
  return std::min(multiprocessors_, gemm_multiprocessor_cap.load());
}

void Context::Allocate(Tensor* output, Shape shape) const {
  output->shape = std::move(shape);
  Require(MultiplyDims(output->numel(), SizeOf(output->dtype)) < INT64_MAX, "output ", output->name,
          " must be smaller than 2^63 bytes, but would have shape ", output->shape);
  output->memory = allocator_.AllocateOutput(*output);
}

// A large output is usually fresh from the system, and taking its page faults 4 KiB at a time costs
// several times more than writing it. The advice may be ignored, which does no harm.
void CpuContext::Allocate(Tensor* output, Shape shape) const {
  Context::Allocate(output, std::move(shape));
  constexpr uintptr_t kHugePage = 2 << 20;
  const auto address = reinterpret_cast<uintptr_t>(output->memory);
  const uintptr_t begin = (address + kHugePage - 1) / kHugePage * kHugePage;
  const uintptr_t end = (address + output->numel() * SizeOf(output->dtype)) / kHugePage * kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
}

}  // namespace pmo
