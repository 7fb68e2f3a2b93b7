// cp.async for tiles whose stages take only a part of each cache line.
#pragma once

#include "kernels/gpu/ptx/intrinsics.cuh"

namespace pmo::gpu {

// Copies 16 bytes, or writes zeros unless `wanted`. L2 fetches the whole line of 128 bytes.
PMO_DEVICE void CpAsyncPrefetchingIf(bool wanted, uint32_t shared, const void* source) {
  asm volatile(
      "{ .reg .pred p; setp.eq.b32 p, %2, 0;"
      "  cp.async.cg.shared.global.L2::128B [%0], [%1], 16, p; }" ::"r"(shared),
      "l"(source), "r"(static_cast<int>(wanted))
      : "memory");
}

}  // namespace pmo::gpu
