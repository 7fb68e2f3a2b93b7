// For kernels that read each weight once, multiply FP8 data as fp16, and pass results on as they
// run.
#pragma once

#include "kernels/gpu/ptx/mma.cuh"

namespace pmo::gpu {

// A cache policy under which lines replace each other in L2, and not what is worth keeping.
PMO_DEVICE uint64_t EvictFirst() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

// Copies 16 bytes, or writes zeros unless `wanted`.
PMO_DEVICE void CpAsyncIf(bool wanted, uint32_t shared, const void* source, uint64_t policy) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(shared),
               "l"(source), "r"(wanted ? 16 : 0), "l"(policy)
               : "memory");
}

PMO_DEVICE void WaitCycles(int32_t cycles) {
  for (const int64_t start = clock64(); clock64() - start < cycles;) continue;
}

// Adds 1, after all writes that this thread has made or has seen through a barrier.
PMO_DEVICE void Signal(int32_t* counter) {
  asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(counter) : "memory");
}

// Returns after that many signals. Their senders must already be running, or have ended.
PMO_DEVICE void AwaitSignals(const int32_t* counter, int32_t signals) {
  for (int32_t seen;; __nanosleep(64)) {
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
    if (seen >= signals) return;
  }
}

// Four e4m3 values as fp16, exactly: the first two, then the last two.
PMO_DEVICE uint2 E4m3ToFp16(uint32_t fp8_data) {
  uint2 fp16;
#if __CUDA_ARCH__ >= 900
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2;"
      "  cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high; }"
      : "=r"(fp16.x), "=r"(fp16.y)
      : "r"(fp8_data));
#else
  // With its fields moved to fp16's places, a value is 256 times too small. Only NaN's magnitude
  // carries into the exponent's top bit.
  const auto widen = [](uint32_t in_high_bytes) {
    const uint32_t magnitude = in_high_bytes >> 1 & 0x3f803f80;
    const uint32_t nan = (magnitude + 0x00800080) & 0x40004000;
    return BitCast<uint32_t>(__hmul2(
        BitCast<__half2>((in_high_bytes & 0x80008000) | magnitude | nan), __float2half2_rn(256.f)));
  };
  fp16 = {widen(__byte_perm(fp8_data, 0, 0x1404)), widen(__byte_perm(fp8_data, 0, 0x3424))};
#endif
  return fp16;
}

}  // namespace pmo::gpu
