// Every vendor intrinsic and line of PTX that the kernels use.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "kernels/funcs/float8.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define PMO_HOPPER_ASM(...) asm volatile(__VA_ARGS__)
#else
#define PMO_HOPPER_ASM(...)
#endif

#define PMO_DEVICE __device__ __forceinline__

namespace pmo::gpu {

// ---- Warps. Every lane must take part.

inline constexpr int kWarpSize = 32;
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
inline constexpr int kMaxResidentWarps = 64, kMaxResidentBlocks = 32;  // on one multiprocessor
#else
inline constexpr int kMaxResidentWarps = 48, kMaxResidentBlocks = 16;
#endif
using LaneMask = uint32_t;
inline constexpr LaneMask kAllLanes = ~LaneMask{0};

template <typename T>
PMO_DEVICE T Shfl(T value, int lane) {
  return __shfl_sync(kAllLanes, value, lane);
}
template <typename T>
PMO_DEVICE T ShflXor(T value, int lane_xor) {
  return __shfl_xor_sync(kAllLanes, value, lane_xor);
}
PMO_DEVICE LaneMask Ballot(bool holds) { return __ballot_sync(kAllLanes, holds); }
PMO_DEVICE LaneMask MatchAny(int32_t value) { return __match_any_sync(kAllLanes, value); }
PMO_DEVICE int Popcount(LaneMask lanes) { return __popc(lanes); }
PMO_DEVICE int FirstLane(LaneMask lanes) { return __ffs(lanes) - 1; }
PMO_DEVICE int LeadingZeros(uint32_t bits) { return __clz(bits); }
PMO_DEVICE int32_t WarpSum(int32_t value) { return __reduce_add_sync(kAllLanes, value); }
PMO_DEVICE void SyncWarp() { __syncwarp(); }

// ---- Conversions

PMO_DEVICE float Widen(float value) { return value; }
PMO_DEVICE double Widen(double value) { return value; }
PMO_DEVICE float Widen(Float16 value) { return __half2float(__ushort_as_half(value.bits)); }
PMO_DEVICE float Widen(BFloat16 value) { return __uint_as_float(uint32_t{value.bits} << 16); }

template <typename T>
PMO_DEVICE T Narrow(Acc<T> value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return {__half_as_ushort(__float2half_rn(value))};
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
  } else {
    return value;
  }
}

// Turns -0 into 0, and every NaN into one.
PMO_DEVICE float Canonical(float value) { return __fadd_rn(value, 0.f); }
// 1 / value, correctly rounded, for a value in [1, 2^125]. Division would branch to handle others.
PMO_DEVICE float Reciprocal(float value) {
  float estimate;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(value));
  return fmaf(estimate, fmaf(-value, estimate, 1.f), estimate);
}
// Within 5e-6 of the sigmoid, relatively, and 0 below -87.3.
PMO_DEVICE float ApproximateSigmoid(float value) {
  float power, sigmoid;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(value * -1.44269502f));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(sigmoid) : "f"(1 + power));
  return sigmoid;
}
// Never fused into a later addition.
PMO_DEVICE float MulNoFma(float a, float b) { return __fmul_rn(a, b); }

// Two 16-bit values in one register.
template <typename T>
PMO_DEVICE float2 WidenTwo(uint32_t bits) {
  if constexpr (std::is_same_v<T, Float16>) {
    return __half22float2(reinterpret_cast<const __half2&>(bits));
  } else {
    return {__uint_as_float(bits << 16), __uint_as_float(bits & 0xffff0000)};
  }
}

template <typename T>
PMO_DEVICE uint32_t NarrowTwo(float low, float high) {
  uint32_t bits;
  if constexpr (std::is_same_v<T, Float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  }
  return bits;
}

// The larger magnitude in each half, NaNs aside, with either sign.
template <typename T>
PMO_DEVICE uint32_t LargerTwo(uint32_t a, uint32_t b) {
#if __CUDA_ARCH__ >= 860
  uint32_t larger;
  if constexpr (std::is_same_v<T, Float16>) {
    asm("max.xorsign.abs.f16x2 %0, %1, %2;" : "=r"(larger) : "r"(a), "r"(b));
  } else {
    asm("max.xorsign.abs.bf16x2 %0, %1, %2;" : "=r"(larger) : "r"(a), "r"(b));
  }
  return larger;
#else
  using Two = std::conditional_t<std::is_same_v<T, Float16>, __half2, __nv_bfloat162>;
  const Two larger =
      __hmax2(__habs2(reinterpret_cast<const Two&>(a)), __habs2(reinterpret_cast<const Two&>(b)));
  return reinterpret_cast<const uint32_t&>(larger);
#endif
}

template <typename Fp8>
PMO_DEVICE uint32_t EncodeFour(float a, float b, float c, float d) {
#if __CUDA_ARCH__ >= 900
  uint16_t low, high;
  if constexpr (std::is_same_v<Fp8, Float8E5M2>) {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %3, %2; cvt.rn.satfinite.e5m2x2.f32 %1, %5, %4;"
        : "=h"(low), "=h"(high)
        : "f"(a), "f"(b), "f"(c), "f"(d));
  } else {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %3, %2; cvt.rn.satfinite.e4m3x2.f32 %1, %5, %4;"
        : "=h"(low), "=h"(high)
        : "f"(a), "f"(b), "f"(c), "f"(d));
  }
  uint32_t fp8_data;
  asm("mov.b32 %0, {%1, %2};" : "=r"(fp8_data) : "h"(low), "h"(high));
  return fp8_data;
#else
  return BitCast<uint32_t>(uchar4{EncodeFloat8<Fp8>(a), EncodeFloat8<Fp8>(b), EncodeFloat8<Fp8>(c),
                                  EncodeFloat8<Fp8>(d)});
#endif
}

// Two e4m3 values.
PMO_DEVICE float2 DecodeTwo(uint16_t fp8_data) {
#if __CUDA_ARCH__ >= 900
  uint32_t fp16_pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(fp16_pair) : "h"(fp8_data));
  return WidenTwo<Float16>(fp16_pair);
#else
  return {DecodeFloat8({static_cast<uint8_t>(fp8_data)}),
          DecodeFloat8({static_cast<uint8_t>(fp8_data >> 8)})};
#endif
}

// ---- Global memory

// What is loaded this way leaves the cache first, so it pushes less else out.
template <typename Word>
PMO_DEVICE Word LoadOnce(const Word* source) {
  return __ldcs(source);
}

PMO_DEVICE void Prefetch(const void* source) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(source));
}

// Zeros unless `wanted`. A predicate, unlike a branch, keeps several such loads back to back.
template <typename Word>
PMO_DEVICE Word LoadIf(bool wanted, const Word* source) {
  if constexpr (std::is_same_v<Word, uint4>) {
    uint4 word{};
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.v4.u32 {%0, %1, %2, %3}, [%4]; }"
        : "+r"(word.x), "+r"(word.y), "+r"(word.z), "+r"(word.w)
        : "l"(source), "r"(static_cast<int>(wanted)));
    return word;
  } else if constexpr (std::is_same_v<Word, uint2>) {
    uint2 word{};
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p ld.global.v2.u32 {%0, %1}, [%2]; }"
                 : "+r"(word.x), "+r"(word.y)
                 : "l"(source), "r"(static_cast<int>(wanted)));
    return word;
  } else if constexpr (std::is_same_v<Word, int32_t>) {
    int32_t word = 0;
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.b32 %0, [%1]; }"
                 : "+r"(word)
                 : "l"(source), "r"(static_cast<int>(wanted)));
    return word;
  } else {
    return wanted ? *source : Word{};
  }
}

// A predicate, unlike a branch, lets the compiler see that the warp stays together.
PMO_DEVICE void StoreIf(bool wanted, void* destination, uint4 word) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p st.global.v4.u32 [%0], {%1, %2, %3, %4}; }" ::"l"(
          destination),
      "r"(word.x), "r"(word.y), "r"(word.z), "r"(word.w), "r"(static_cast<int>(wanted))
      : "memory");
}
PMO_DEVICE void StoreIf(bool wanted, float* destination, float value) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %2, 0; @p st.global.f32 [%0], %1; }" ::"l"(destination),
      "f"(value), "r"(static_cast<int>(wanted))
      : "memory");
}

template <typename Count>
PMO_DEVICE void AddCount(Count* count, uint32_t amount) {
  using Unsigned = std::conditional_t<sizeof(Count) == 8, unsigned long long, unsigned>;
  atomicAdd(reinterpret_cast<Unsigned*>(count), amount);
}

PMO_DEVICE float Exchange(float* place, float value) { return atomicExch(place, value); }

PMO_DEVICE uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts a copy from global to shared memory that needs no registers. kReused keeps the source in
// L1, which spares L2 when every warp reads the same lines.
template <bool kReused = false, typename Word>
PMO_DEVICE void CpAsync(Word* shared, const Word* source) {
  if constexpr (sizeof(Word) == 16 && !kReused) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(SharedAddress(shared)),
                 "l"(source)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(SharedAddress(shared)),
                 "l"(source), "n"(sizeof(Word))
                 : "memory");
  }
}
PMO_DEVICE void CpAsyncCommit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits until at most kPending of this thread's latest groups are unfinished.
template <int kPending>
PMO_DEVICE void CpAsyncWait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// ---- Overlap between the kernels of one op; see Launch. Nothing before Hopper.

PMO_DEVICE void PdlLaunchDependents() { PMO_HOPPER_ASM("griddepcontrol.launch_dependents;"); }
PMO_DEVICE void PdlWait() { PMO_HOPPER_ASM("griddepcontrol.wait;" :: : "memory"); }

// ---- Bulk copies. Hopper only; addresses and sizes are multiples of 16.

// One thread starts the block's only load; any thread may then wait for it, after a barrier.
PMO_DEVICE void BulkLoad(void* shared, const void* source, uint32_t bytes, uint64_t* arrival) {
  PMO_HOPPER_ASM(
      "mbarrier.init.shared::cta.b64 [%3], 1;"
      "fence.proxy.async.shared::cta;"
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      :
      : "r"(SharedAddress(shared)), "l"(source), "r"(bytes), "r"(SharedAddress(arrival))
      : "memory");
}
PMO_DEVICE void WaitForBulkLoad(uint64_t* arrival) {
  PMO_HOPPER_ASM(
      "{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], 0;"
      "  @!done bra AGAIN; }" ::"r"(SharedAddress(arrival)) : "memory");
}
// Each thread that wrote the shared memory calls this, before a barrier.
PMO_DEVICE void FenceProxyAsync() {
  PMO_HOPPER_ASM("fence.proxy.async.shared::cta;" :: : "memory");
}
PMO_DEVICE void BulkStore(void* destination, const void* shared, uint32_t bytes) {
  PMO_HOPPER_ASM("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" : : "l"(destination),
                 "r"(SharedAddress(shared)), "r"(bytes) : "memory");
}
// Waits until this thread's bulk stores have read their shared memory.
PMO_DEVICE void WaitForBulkStores() {
  PMO_HOPPER_ASM("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" :: : "memory");
}

}  // namespace pmo::gpu
