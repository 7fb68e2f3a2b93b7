// FP8 conversions without branches, for the CPU and for GPUs that lack the instructions.
#pragma once

#include "kernels/funcs/common.h"

namespace pmo {

inline constexpr uint8_t kFloat8NaN = 0x7f;

template <typename Fp8>
inline constexpr float kFp8Max = std::is_same_v<Fp8, Float8E5M2> ? 57344.f : 448.f;

// To nearest with ties to even, saturating.
template <typename Fp8>
PMO_HOST_DEVICE uint8_t EncodeFloat8(float value) {
  constexpr int kMantissaBits = std::is_same_v<Fp8, Float8E5M2> ? 2 : 3;
  constexpr int32_t kBias = (1 << (6 - kMantissaBits)) - 1, kBiasGap = (127 - kBias) << 23;
  // Next to this a float32 has the steps of a subnormal code, so an addition does the rounding.
  constexpr float kRounder = 1 << (24 - kBias - kMantissaBits);
  constexpr float kLargest = kFp8Max<Fp8>;
  const int32_t bits = BitCast<int32_t>(value);
  const int32_t magnitude = Min(bits & INT32_MAX, BitCast<int32_t>(kLargest));
  const uint32_t subnormal =
      BitCast<uint32_t>(BitCast<float>(magnitude) + kRounder) - BitCast<uint32_t>(kRounder);
  const uint32_t normal = RoundShift<23 - kMantissaBits>(magnitude - kBiasGap);
  const uint32_t fp8 = magnitude < kBiasGap + (1 << 23) ? subnormal : normal;
  return value != value ? kFloat8NaN : fp8 | (bits >> 24 & 0x80);
}

PMO_HOST_DEVICE float DecodeFloat8(Float8E4M3 fp8) {
  const int32_t magnitude = fp8.bits & 0x7f;
  const uint32_t subnormal = BitCast<uint32_t>(static_cast<float>(magnitude) * 0x1p-9f);
  const uint32_t normal = (magnitude << 20) + ((127 - 7) << 23);
  const uint32_t bits = magnitude < 8 ? subnormal : magnitude < kFloat8NaN ? normal : INT32_MAX;
  return BitCast<float>(bits | (uint32_t{fp8.bits} & 0x80) << 24);
}

}  // namespace pmo
