// Tensor cores, a warp at a time, and the copies that feed them. Shared memory is named by its
// address.
#pragma once

#include "kernels/gpu/ptx/intrinsics.cuh"

namespace pmo::gpu {

// Where byte `byte` of a line of 128 bytes lies. The shuffle spreads a column over the banks.
PMO_DEVICE uint32_t Swizzled(uint32_t line, uint32_t byte) {
  return line * 128 + (byte ^ line % 8 * 16);
}

template <typename T>
PMO_DEVICE T* SharedAt(uint32_t address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

// first + 16 * count. The compiler cannot hoist the multiplication, which would take two registers.
PMO_DEVICE const uint8_t* VectorsOn(const uint8_t* first, uint32_t count) {
  const uint8_t* address;
  asm volatile("mad.wide.u32 %0, %1, 16, %2;" : "=l"(address) : "r"(count), "l"(first));
  return address;
}

// Copies 16 bytes, or writes zeros unless `wanted`.
PMO_DEVICE void CpAsyncIf(bool wanted, uint32_t shared, const void* source) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared), "l"(source),
               "r"(wanted ? 16 : 0)
               : "memory");
}

// Four 8x8 matrices of 16-bit values. Lane l names row l % 8 of matrix l / 8.
template <bool kTransposed>
PMO_DEVICE uint4 Ldmatrix(uint32_t row) {
  uint4 m;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(row)
                 : "memory");
  }
  return m;
}

// acc[16, 8] += a[16, 16] * b[8, 16]^T
template <typename T>
PMO_DEVICE void MmaSync(float (&acc)[4], uint4 a, uint32_t b_low, uint32_t b_high) {
#define PMO_MMA(type)                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type            \
      ".f32 "                                                           \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])          \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high))
  if constexpr (std::is_same_v<T, Float16>) {
    PMO_MMA("f16");
  } else {
    PMO_MMA("bf16");
  }
#undef PMO_MMA
}

}  // namespace pmo::gpu
