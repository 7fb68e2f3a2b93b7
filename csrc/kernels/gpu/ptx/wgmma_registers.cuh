// The 16-bit wgmma whose left operand is in registers.
#pragma once

#include "kernels/gpu/ptx/wgmma.cuh"

namespace pmo::gpu {

#if PMO_WITH_WARPGROUPS

// acc[64, 64] = left[64, 16] * right[64, 16]^T in bf16, added to acc if `add`. A warp holds 16 rows
// of `left`, as for MmaSync.
template <bool kRightTransposed>
PMO_DEVICE void WgmmaFromRegisters(float (&acc)[32], uint4 left, uint64_t right, bool add) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %37, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16"
      " {" PMO_SUMS_64 "}, {%32, %33, %34, %35}, %36, p, 1, 1, %38; }"
      : PMO_BOUND_64("+f")
      : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "l"(right), "r"(int{add}),
        "n"(int{kRightTransposed}));
}

// As FenceRegisters. A wgmma's operand must be complete before WgmmaFence.
PMO_DEVICE void FenceOperand(uint4& left) {
  asm volatile("" : "+r"(left.x), "+r"(left.y), "+r"(left.z), "+r"(left.w)::"memory");
}

#endif

}  // namespace pmo::gpu
