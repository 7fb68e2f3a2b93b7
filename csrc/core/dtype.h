// Element types, and the switch from a run-time dtype to a C++ type.
#pragma once

#include <cstdint>
#include <ostream>
#include <type_traits>

#include "core/errors.h"

namespace pmo {

// Storage only: each back end brings its own conversions.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};
struct Float8E4M3 {
  uint8_t bits;
};
struct Float8E5M2 {
  uint8_t bits;
};

// The values cross the C boundary; paddle_moe_ops/_runtime/dtypes.py lists them in the same order.
enum class DType : int32_t {
  kUnknown,  // not yet inferred, or an attribute left at None
  kBool,
  kInt32,
  kInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kUInt8,
  kFloat8E4M3,
  kFloat8E5M2,
};

struct DTypeTraits {
  const char* name;
  int bytes;
};

inline constexpr DTypeTraits kDTypeTraits[] = {
    {"unknown", 0}, {"bool", 1},          {"int32", 4},       {"int64", 8},
    {"float16", 2}, {"bfloat16", 2},      {"float32", 4},     {"float64", 8},
    {"uint8", 1},   {"float8_e4m3fn", 1}, {"float8_e5m2", 1},
};

inline int SizeOf(DType dtype) { return kDTypeTraits[static_cast<int>(dtype)].bytes; }

inline bool IsFloat8(DType dtype) {
  return dtype == DType::kFloat8E4M3 || dtype == DType::kFloat8E5M2;
}

inline std::ostream& operator<<(std::ostream& out, DType dtype) {
  return out << kDTypeTraits[static_cast<int>(dtype)].name;
}

template <typename T>
inline constexpr DType kDTypeOf = DType::kUnknown;
template <>
inline constexpr DType kDTypeOf<bool> = DType::kBool;
template <>
inline constexpr DType kDTypeOf<int32_t> = DType::kInt32;
template <>
inline constexpr DType kDTypeOf<int64_t> = DType::kInt64;
template <>
inline constexpr DType kDTypeOf<Float16> = DType::kFloat16;
template <>
inline constexpr DType kDTypeOf<BFloat16> = DType::kBFloat16;
template <>
inline constexpr DType kDTypeOf<float> = DType::kFloat32;
template <>
inline constexpr DType kDTypeOf<double> = DType::kFloat64;
template <>
inline constexpr DType kDTypeOf<uint8_t> = DType::kUInt8;
template <>
inline constexpr DType kDTypeOf<Float8E4M3> = DType::kFloat8E4M3;
template <>
inline constexpr DType kDTypeOf<Float8E5M2> = DType::kFloat8E5M2;

// The type that sums of T are kept in.
template <typename T>
using Acc = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Calls visit(T{}) for the T among Types that dtype names.
template <typename... Types, typename Visitor>
void VisitDType(DType dtype, Visitor&& visit) {
  const bool found = ((dtype == kDTypeOf<Types> && (visit(Types{}), true)) || ...);
  if (!found) Fail(ErrorKind::kType, "there is no kernel for dtype ", dtype);
}

}  // namespace pmo

#define PMO_FOR_EACH_FLOAT(apply) apply(float) apply(double) apply(Float16) apply(BFloat16)
