// Copies elements into another float type, or bit for bit into the same one.
#pragma once

#include "kernels/funcs/common.h"

namespace pmo {

template <typename From, typename To>
void CastElements(const CpuContext& ctx, const From* source, int64_t count, To* destination);
template <typename From, typename To>
void CastElements(const GpuContext& ctx, const From* source, int64_t count, To* destination);

}  // namespace pmo

#define PMO_FOR_EACH_CAST(apply)                                                              \
  apply(float, float) apply(float, BFloat16) apply(BFloat16, float) apply(BFloat16, BFloat16) \
      apply(Float16, float)
