// Hopper's tensor cores, a warpgroup at a time.
#pragma once

#include "kernels/gpu/ptx/mbarrier.cuh"

// For a large lambda around wgmma, which a real call would serialise.
#define PMO_INLINED __attribute__((always_inline))

namespace pmo::gpu {

inline constexpr int kWarpgroupSize = 4 * kWarpSize;

#if PMO_WITH_WARPGROUPS

// True in one lane, in a way that lets the compiler keep its operands in uniform registers.
PMO_DEVICE bool ElectOne() {
  uint32_t chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(chosen));
  return chosen;
}
// threadIdx.x, read anew. What follows from it is then not worked out early and kept in registers.
PMO_DEVICE uint32_t FreshThreadIndex() {
  uint32_t index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}
template <int kCount>
PMO_DEVICE void SetMaxRegistersDec() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount>
PMO_DEVICE void SetMaxRegistersInc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}
PMO_DEVICE void NamedBarrierSync(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// The reverse of Ldmatrix.
template <bool kTransposed>
PMO_DEVICE void Stmatrix(uint32_t row, uint4 m) {
  if constexpr (kTransposed) {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
        "r"(m.x), "r"(m.y), "r"(m.z), "r"(m.w)
        : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                 "r"(m.x), "r"(m.y), "r"(m.z), "r"(m.w)
                 : "memory");
  }
}

// The compiler may move neither the making of these values past this point, nor their use before
// it.
template <int kCount>
PMO_DEVICE void FenceRegisters(float* values) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(values[i])::"memory");
}

// Zeroes the accumulators here, and not ahead of a branch where other paths would pay for it.
template <int kCount>
PMO_DEVICE void Clear(float (&acc)[kCount]) {
#pragma unroll
  for (float& sum : acc) asm volatile("mov.b32 %0, 0;" : "=f"(sum));
}

PMO_DEVICE void WgmmaFence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
PMO_DEVICE void WgmmaCommit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
// Waits until at most kPending groups are unfinished. The accumulators must not be read any
// earlier.
template <int kPending, int kCount>
PMO_DEVICE void WgmmaWait(float (&acc)[kCount]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  if (kPending == 0) FenceRegisters<kCount>(acc);
}

// An operand in shared memory: swizzled lines of 128 bytes, in slabs of 64 lines if transposed.
// It is named by a unit, which rises by 1 every 16 bytes.
PMO_DEVICE uint32_t OperandUnit(uint32_t shared) {
  constexpr uint32_t kSlab = 8192 / 16 << 16;
  return kSlab | (shared & 0x3ffff) / 16;
}
PMO_DEVICE uint64_t WgmmaDescriptor(uint32_t unit) {
  constexpr uint64_t kSwizzled = uint64_t{1} << 62, kEightLines = uint64_t{1024 / 16} << 32;
  return kSwizzled | kEightLines | unit;
}

// PTX wants an instruction's registers spelled out.
#define PMO_SUMS_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define PMO_SUMS_32 PMO_SUMS_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define PMO_SUMS_48 PMO_SUMS_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define PMO_SUMS_64 PMO_SUMS_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define PMO_SUMS_80 PMO_SUMS_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define PMO_SUMS_96 PMO_SUMS_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define PMO_SUMS_112 PMO_SUMS_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define PMO_SUMS_128 PMO_SUMS_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define PMO_SUMS_144 PMO_SUMS_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define PMO_SUMS_160 PMO_SUMS_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define PMO_SUMS_176 PMO_SUMS_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define PMO_SUMS_192 PMO_SUMS_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define PMO_SUMS_208 PMO_SUMS_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define PMO_SUMS_224 PMO_SUMS_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define PMO_SUMS_240 PMO_SUMS_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define PMO_SUMS_256 PMO_SUMS_240 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define PMO_EIGHT(c, i)                                                                 \
  c(acc[i]), c(acc[i + 1]), c(acc[i + 2]), c(acc[i + 3]), c(acc[i + 4]), c(acc[i + 5]), \
      c(acc[i + 6]), c(acc[i + 7])
#define PMO_BOUND_16(c) PMO_EIGHT(c, 0)
#define PMO_BOUND_32(c) PMO_BOUND_16(c), PMO_EIGHT(c, 8)
#define PMO_BOUND_48(c) PMO_BOUND_32(c), PMO_EIGHT(c, 16)
#define PMO_BOUND_64(c) PMO_BOUND_48(c), PMO_EIGHT(c, 24)
#define PMO_BOUND_80(c) PMO_BOUND_64(c), PMO_EIGHT(c, 32)
#define PMO_BOUND_96(c) PMO_BOUND_80(c), PMO_EIGHT(c, 40)
#define PMO_BOUND_112(c) PMO_BOUND_96(c), PMO_EIGHT(c, 48)
#define PMO_BOUND_128(c) PMO_BOUND_112(c), PMO_EIGHT(c, 56)
#define PMO_BOUND_144(c) PMO_BOUND_128(c), PMO_EIGHT(c, 64)
#define PMO_BOUND_160(c) PMO_BOUND_144(c), PMO_EIGHT(c, 72)
#define PMO_BOUND_176(c) PMO_BOUND_160(c), PMO_EIGHT(c, 80)
#define PMO_BOUND_192(c) PMO_BOUND_176(c), PMO_EIGHT(c, 88)
#define PMO_BOUND_208(c) PMO_BOUND_192(c), PMO_EIGHT(c, 96)
#define PMO_BOUND_224(c) PMO_BOUND_208(c), PMO_EIGHT(c, 104)
#define PMO_BOUND_240(c) PMO_BOUND_224(c), PMO_EIGHT(c, 112)
#define PMO_BOUND_256(c) PMO_BOUND_240(c), PMO_EIGHT(c, 120)

// acc[64, kWidth] = left[64, 16] * right[kWidth, 16]^T, added to acc if `add`.
template <typename T, int kWidth, bool kLeftTransposed, bool kRightTransposed>
PMO_DEVICE void Wgmma(float (&acc)[kWidth / 2], uint64_t left, uint64_t right, bool add) {
// l, r, lt, rt and a are the numbers of the operands that follow the accumulators.
#define PMO_WGMMA(width, type, l, r, lt, rt, a)                                                \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #a                                           \
               ", 0;"                                                                          \
               "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type             \
               " {" PMO_SUMS_##width "}, %" #l ", %" #r ", p, 1, 1, %" #lt ", %" #rt "; }"     \
               : PMO_BOUND_##width("+f")                                                       \
               : "l"(left), "l"(right), "n"(int{kLeftTransposed}), "n"(int{kRightTransposed}), \
                 "r"(int{add}))
#define PMO_WIDTH(width, ...)                                   \
  if constexpr (kWidth == width && std::is_same_v<T, Float16>)  \
    PMO_WGMMA(width, "f16", __VA_ARGS__);                       \
  if constexpr (kWidth == width && std::is_same_v<T, BFloat16>) \
  PMO_WGMMA(width, "bf16", __VA_ARGS__)
  static_assert(kWidth % 16 == 0 && kWidth > 0 && kWidth <= 256);
  PMO_WIDTH(16, 8, 9, 10, 11, 12);
  PMO_WIDTH(32, 16, 17, 18, 19, 20);
  PMO_WIDTH(48, 24, 25, 26, 27, 28);
  PMO_WIDTH(64, 32, 33, 34, 35, 36);
  PMO_WIDTH(80, 40, 41, 42, 43, 44);
  PMO_WIDTH(96, 48, 49, 50, 51, 52);
  PMO_WIDTH(112, 56, 57, 58, 59, 60);
  PMO_WIDTH(128, 64, 65, 66, 67, 68);
  PMO_WIDTH(144, 72, 73, 74, 75, 76);
  PMO_WIDTH(160, 80, 81, 82, 83, 84);
  PMO_WIDTH(176, 88, 89, 90, 91, 92);
  PMO_WIDTH(192, 96, 97, 98, 99, 100);
  PMO_WIDTH(208, 104, 105, 106, 107, 108);
  PMO_WIDTH(224, 112, 113, 114, 115, 116);
  PMO_WIDTH(240, 120, 121, 122, 123, 124);
  PMO_WIDTH(256, 128, 129, 130, 131, 132);
#undef PMO_WIDTH
#undef PMO_WGMMA
}

// acc[64, 128] = left[64, 32] * right[128, 32]^T, added to acc if `add`.
// Right is e4m3.
template <typename LeftFp8>
PMO_DEVICE void WgmmaFp8(float (&acc)[64], uint64_t left, uint64_t right, bool add) {
#define PMO_WGMMA(type)                                                                          \
  asm volatile(                                                                                  \
      "{ .reg .pred p; setp.ne.b32 p, %66, 0; wgmma.mma_async.sync.aligned.m64n128k32.f32." type \
      ".e4m3 {" PMO_SUMS_128 "}, %64, %65, p, 1, 1; }"                                           \
      : PMO_BOUND_128("+f")                                                                      \
      : "l"(left), "l"(right), "r"(int{add}))
  if constexpr (std::is_same_v<LeftFp8, Float8E5M2>) {
    PMO_WGMMA("e5m2");
  } else {
    PMO_WGMMA("e4m3");
  }
#undef PMO_WGMMA
}

// The same for 64 columns, with `left` in registers, as Ldmatrix gives it.
template <typename LeftFp8>
PMO_DEVICE void WgmmaFp8(float (&acc)[32], uint4 left, uint64_t right, bool add) {
#define PMO_WGMMA(type)                                                                         \
  asm volatile(                                                                                 \
      "{ .reg .pred p; setp.ne.b32 p, %37, 0; wgmma.mma_async.sync.aligned.m64n64k32.f32." type \
      ".e4m3 {" PMO_SUMS_64 "}, {%32, %33, %34, %35}, %36, p, 1, 1; }"                          \
      : PMO_BOUND_64("+f")                                                                      \
      : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "l"(right), "r"(int{add}))
  if constexpr (std::is_same_v<LeftFp8, Float8E5M2>) {
    PMO_WGMMA("e5m2");
  } else {
    PMO_WGMMA("e4m3");
  }
#undef PMO_WGMMA
}

#endif

}  // namespace pmo::gpu
