// N adjacent elements, moved by one instruction.
#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>

#include "kernels/gpu/ptx/intrinsics.cuh"

namespace pmo::gpu {

inline constexpr int kVectorBytes = 16;

template <int kBytes>
using Word = std::tuple_element_t<kBytes >= 8 ? 2 + kBytes / 8 : kBytes / 2,
                                  std::tuple<uint8_t, uint16_t, uint32_t, uint2, uint4>>;

template <typename T, int N>
struct Array {
  T items[N];
  PMO_DEVICE T& operator[](int i) { return items[i]; }
  PMO_DEVICE const T& operator[](int i) const { return items[i]; }
};

template <typename T, int N>
struct Pack {
  using Bits = Word<sizeof(T) * N>;
  using Values = Array<Acc<T>, N>;
  static constexpr bool kPaired = sizeof(T) == 2 && N > 1;

  Bits bits;

  // `index` counts packs from `row`.
  PMO_DEVICE static const Bits* At(const T* row, int64_t index) {
    return reinterpret_cast<const Bits*>(row) + index;
  }
  PMO_DEVICE static Pack Load(const T* row, int64_t index) { return {*At(row, index)}; }
  PMO_DEVICE void Store(T* row, int64_t index) const { reinterpret_cast<Bits*>(row)[index] = bits; }

  PMO_DEVICE Values Widen() const {
    Values values;
    if constexpr (kPaired) {
      const auto twos = BitCast<Array<uint32_t, N / 2>>(bits);
#pragma unroll
      for (int i = 0; i < N / 2; ++i) {
        const float2 two = WidenTwo<T>(twos[i]);
        values[2 * i] = two.x;
        values[2 * i + 1] = two.y;
      }
    } else {
      const auto elements = BitCast<Array<T, N>>(bits);
#pragma unroll
      for (int i = 0; i < N; ++i) values[i] = gpu::Widen(elements[i]);
    }
    return values;
  }

  // Rounds value(0), ..., value(N - 1).
  template <typename ValueAt>
  PMO_DEVICE static Pack Of(const ValueAt& value) {
    if constexpr (kPaired) {
      Array<uint32_t, N / 2> twos;
#pragma unroll
      for (int i = 0; i < N / 2; ++i) twos[i] = NarrowTwo<T>(value(2 * i), value(2 * i + 1));
      return {BitCast<Bits>(twos)};
    } else {
      Array<T, N> elements;
#pragma unroll
      for (int i = 0; i < N; ++i) elements[i] = Narrow<T>(value(i));
      return {BitCast<Bits>(elements)};
    }
  }
};

template <int N>
using Constant = std::integral_constant<int, N>;

// Calls visit(Constant<N>) with the widest pack that rows of `width` elements at all these
// addresses allow: a full vector of the largest type, or else one element. Null suits any.
template <typename Visitor, typename... T>
void VisitPackSize(int64_t width, const Visitor& visit, const T*... rows) {
  constexpr int kFull = kVectorBytes / std::max({sizeof(T)...});
  const bool aligned = ((reinterpret_cast<uintptr_t>(rows) % (kFull * sizeof(T)) == 0) && ...);
  if (aligned && width % kFull == 0) return visit(Constant<kFull>{});
  visit(Constant<1>{});
}

// Calls visit(Constant<N>) for the first N that is at least `value`, or else the last.
template <int kFirst, int... kRest, typename Visitor>
void VisitAtLeast(int64_t value, const Visitor& visit) {
  if constexpr (sizeof...(kRest) > 0) {
    if (value > kFirst) return VisitAtLeast<kRest...>(value, visit);
  }
  visit(Constant<kFirst>{});
}

}  // namespace pmo::gpu
