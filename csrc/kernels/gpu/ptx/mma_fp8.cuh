// mma.sync on FP8 data, with or without an instruction for it.
#pragma once

#include "kernels/gpu/ptx/mma.cuh"

// The instruction needs sm_89 and CUDA 12.4. Hopper would only emulate it, and comes here only when
// a test makes it pass for an older GPU, so it runs the A100's code.
#if __CUDA_ARCH__ >= 890 && __CUDA_ARCH__ != 900 && CUDART_VERSION >= 12040
#define PMO_WITH_FP8_MMA 1
#else
#define PMO_WITH_FP8_MMA 0
#endif

namespace pmo::gpu {

// 16 outer indices by 32 along K, from an Ldmatrix.
#if PMO_WITH_FP8_MMA
template <typename Fp8>
struct Fp8Fragment {
  static constexpr float kShortfall = 1;
  uint4 data;

  PMO_DEVICE static Fp8Fragment Of(uint4 fp8_data) { return {fp8_data}; }
};
#else
// Float16 holds FP8 exactly, though an e4m3 comes out kShortfall times too small.
template <typename Fp8>
struct Fp8Fragment {
  static constexpr bool kE5m2 = std::is_same_v<Fp8, Float8E5M2>;
  static constexpr float kShortfall = kE5m2 ? 1 : 256;
  uint4 even, odd;

  PMO_DEVICE static Fp8Fragment Of(uint4 d) {
    return {{OddBytes(d.x << 8), OddBytes(d.y << 8), OddBytes(d.z << 8), OddBytes(d.w << 8)},
            {OddBytes(d.x), OddBytes(d.y), OddBytes(d.z), OddBytes(d.w)}};
  }
  PMO_DEVICE static uint32_t OddBytes(uint32_t fp8_data) {
    const uint32_t magnitudes = fp8_data & 0x7f007f00,
                   nans = (magnitudes + 0x01000100) & 0x80008000;
    return kE5m2 ? fp8_data & 0xff00ff00 : (magnitudes | nans) >> 1 | (fp8_data & 0x80008000);
  }
};
#endif

// acc[16, 8] += a[16, 32] * b[8, 32]^T, over both shortfalls. `half` chooses b's 8 of 16.
template <typename Fp8>
PMO_DEVICE void MmaSyncFp8(float (&acc)[4], const Fp8Fragment<Fp8>& a,
                           const Fp8Fragment<Float8E4M3>& b, int half) {
#if PMO_WITH_FP8_MMA
#define PMO_MMA(type)                                                   \
  asm("mma.sync.aligned.m16n8k32.row.col.f32." type                     \
      ".e4m3.f32 "                                                      \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])          \
      : "r"(a.data.x), "r"(a.data.y), "r"(a.data.z), "r"(a.data.w),     \
        "r"(half ? b.data.z : b.data.x), "r"(half ? b.data.w : b.data.y))
  if constexpr (std::is_same_v<Fp8, Float8E5M2>) {
    PMO_MMA("e5m2");
  } else {
    PMO_MMA("e4m3");
  }
#undef PMO_MMA
#else
  MmaSync<Float16>(acc, a.even, half ? b.even.z : b.even.x, half ? b.even.w : b.even.y);
  MmaSync<Float16>(acc, a.odd, half ? b.odd.z : b.odd.x, half ? b.odd.w : b.odd.y);
#endif
}

}  // namespace pmo::gpu
