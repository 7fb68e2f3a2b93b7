// Conversions between storage types and the types that sums are kept in. They have no branches and
// never touch a float32 subnormal, so loops over them vectorise and flush-to-zero cannot change
// them.
#pragma once

#include "kernels/funcs/common.h"

namespace pmo::cpu {

inline float Widen(float value) { return value; }
inline double Widen(double value) { return value; }
inline float Widen(BFloat16 value) { return BitCast<float>(uint32_t{value.bits} << 16); }

inline constexpr uint32_t kHalfToFloatBias = (127 - 15) << 23;

inline float Widen(Float16 value) {
  const int32_t magnitude = value.bits & 0x7fff;
  const uint32_t subnormal = BitCast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
  const uint32_t normal = (magnitude << 13) + kHalfToFloatBias;
  const uint32_t special = (magnitude << 13) | 0x7f800000;
  const uint32_t bits = magnitude < 0x400 ? subnormal : magnitude < 0x7c00 ? normal : special;
  return BitCast<float>(bits | (uint32_t{value.bits} & 0x8000) << 16);
}

template <typename T>
inline T Narrow(Acc<T> value) {
  return value;
}

template <>
inline BFloat16 Narrow<BFloat16>(float value) {
  return {
      static_cast<uint16_t>(value != value ? 0x7fff : RoundShift<16>(BitCast<uint32_t>(value)))};
}

template <>
inline Float16 Narrow<Float16>(float value) {
  const uint32_t bits = BitCast<uint32_t>(value);
  const int32_t magnitude = bits & 0x7fffffff;
  // Next to 0.5 a float32 has steps of 2^-24, so the addition does the rounding.
  const uint32_t subnormal =
      BitCast<uint32_t>(BitCast<float>(magnitude) + 0.5f) - BitCast<uint32_t>(0.5f);
  const uint32_t normal = RoundShift<13>(magnitude - kHalfToFloatBias);
  const uint32_t special = magnitude > 0x7f800000 ? 0x7fff : 0x7c00;
  const uint32_t half = magnitude < BitCast<int32_t>(0x1p-14f)  ? subnormal
                        : magnitude < BitCast<int32_t>(0x1p16f) ? normal
                                                                : special;
  return {static_cast<uint16_t>(half | (bits >> 16 & 0x8000))};
}

// Turns -0 into 0, and every NaN into the one that a GPU's arithmetic gives.
inline float Canonical(float value) {
  return value != value ? BitCast<float>(INT32_MAX) : value + 0;
}

// Narrow for the result of arithmetic, whose NaN must have the bits that a GPU would give it.
template <typename T>
inline T NarrowSum(Acc<T> value) {
  if constexpr (std::is_same_v<T, float>) return value != value ? Canonical(value) : value;
  if constexpr (std::is_same_v<T, Float16>)
    return Narrow<T>(value != value ? Canonical(value) : value);
  return Narrow<T>(value);
}

inline float Reciprocal(float value) { return 1 / value; }

// Never fused into a later addition; the build turns contraction off.
inline float MulNoFma(float a, float b) { return a * b; }

}  // namespace pmo::cpu
