// How a thread gets a Vec8, eight adjacent values of a QuantSource.
//
// Load only starts the reads, so that many can be in flight, and Finish does the arithmetic. An
// Vec8 stays in 16 bits where that loses nothing. Values outside the source are 0.
#pragma once

#include "kernels/funcs/quant.h"
#include "kernels/gpu/activation/quick_sigmoid.cuh"
#include "kernels/gpu/common/pack.cuh"

namespace pmo::gpu {

inline constexpr int kVec8 = 8;
using Floats = Array<float, kVec8>;

struct WideVec8 {
  Floats values;

  template <typename ValueAt>
  PMO_DEVICE static WideVec8 Of(const ValueAt& value) {
    WideVec8 vec8;
#pragma unroll
    for (int i = 0; i < kVec8; ++i) vec8.values[i] = value(i);
    return vec8;
  }
  PMO_DEVICE Floats Widen() const { return values; }
};

// The larger magnitude in each place, NaNs aside, with either sign.
PMO_DEVICE WideVec8 Larger(const WideVec8& a, const WideVec8& b) {
  return WideVec8::Of([&](int i) { return fmaxf(fabsf(a.values[i]), fabsf(b.values[i])); });
}
template <typename T>
PMO_DEVICE Pack<T, kVec8> Larger(const Pack<T, kVec8>& a, const Pack<T, kVec8>& b) {
  return {{LargerTwo<T>(a.bits.x, b.bits.x), LargerTwo<T>(a.bits.y, b.bits.y),
           LargerTwo<T>(a.bits.z, b.bits.z), LargerTwo<T>(a.bits.w, b.bits.w)}};
}

// The amax, NaNs aside.
PMO_DEVICE float Amax(const WideVec8& vec8) {
  float amax = 0;
#pragma unroll
  for (int i = 0; i < kVec8; ++i) amax = fmaxf(amax, fabsf(vec8.values[i]));
  return amax;
}
template <typename T>
PMO_DEVICE float Amax(const Pack<T, kVec8>& vec8) {
  const uint4 bits = vec8.bits;
  const float2 two =
      WidenTwo<T>(LargerTwo<T>(LargerTwo<T>(bits.x, bits.y), LargerTwo<T>(bits.z, bits.w)));
  return fmaxf(fmaxf(fabsf(two.x), 0.f), fabsf(two.y));
}

struct Vec8Place {
  int32_t row;
  int32_t column;
  int32_t count;  // of its values that exist; 0 or less for none, and may exceed 8

  PMO_DEVICE int32_t block() const { return static_cast<uint32_t>(column) / kQuantBlock; }
};

// With kVectors, the rows are aligned and hold whole Vec8s.
template <bool kVectors, typename T>
PMO_DEVICE Word<sizeof(T) * kVec8> LoadVec8(const T* first, int32_t count) {
  using Bits = Word<sizeof(T) * kVec8>;
  if constexpr (kVectors) return LoadIf(count > 0, reinterpret_cast<const Bits*>(first));
  Array<T, kVec8> elements = {};
#pragma unroll
  for (int i = 0; i < kVec8; ++i) {
    if (i < count) elements[i] = first[i];
  }
  return BitCast<Bits>(elements);
}

template <bool kVectors, typename T>
PMO_DEVICE void StoreVec8(Word<sizeof(T) * kVec8> bits, T* first, int32_t count) {
  const auto elements = BitCast<Array<T, kVec8>>(bits);
  if (kVectors && count > 0) *reinterpret_cast<decltype(bits)*>(first) = bits;
#pragma unroll
  for (int i = 0; i < kVec8; ++i) {
    if (!kVectors && i < count) first[i] = elements[i];
  }
}

template <typename T>
bool HoldsVec8s(const T* first, int64_t row_stride) {
  return reinterpret_cast<uintptr_t>(first) % (sizeof(T) * kVec8) == 0 && row_stride % kVec8 == 0;
}

template <bool kVectors>
struct LoaderDefaults {
  static constexpr bool kAligned = kVectors;
  static constexpr bool kMayBeE5M2 = false;
  static constexpr bool kMayBeReordered = false;
};

template <typename T, bool kVectors>
struct PlainLoader : LoaderDefaults<kVectors> {
  using Vec8 = Pack<T, kVec8>;
  using Raw = Vec8;
  static constexpr bool kMayBeReordered = true;

  PMO_DEVICE static Raw Load(const QuantSource& source, const Vec8Place& place) {
    const T* row = static_cast<const T*>(source.data) + int64_t{place.row} * source.row_stride;
    return {LoadVec8<kVectors>(row + place.column, place.count)};
  }
  PMO_DEVICE static Vec8 Finish(const QuantSource&, const Vec8Place&, const Raw& raw) {
    return raw;
  }
};

template <typename Result, bool kVectors>
struct Fp8Loader : LoaderDefaults<kVectors> {
  using Vec8 = Result;
  struct Raw {
    uint2 fp8_data;
    int32_t scale_word;
  };

  PMO_DEVICE static Raw Load(const QuantSource& source, const Vec8Place& place) {
    const auto* row =
        static_cast<const uint8_t*>(source.data) + int64_t{place.row} * source.row_stride;
    const auto* word =
        reinterpret_cast<const int32_t*>(source.scales.WordAt(place.row, place.block()));
    return {LoadVec8<kVectors>(row + place.column, place.count), LoadIf(place.count > 0, word)};
  }
  PMO_DEVICE static Vec8 Finish(const QuantSource& source, const Vec8Place& place, const Raw& raw) {
    const float scale = source.scales.ScaleIn(raw.scale_word, place.block());
    const auto twos = BitCast<Array<uint16_t, kVec8 / 2>>(raw.fp8_data);
    return Vec8::Of([&](int i) {
      const float2 two = DecodeTwo(twos[i / 2]);
      return kVectors || i < place.count ? (i % 2 ? two.y : two.x) * scale : 0;
    });
  }
};

struct Float32Loader : LoaderDefaults<false> {
  using Vec8 = WideVec8;
  using Raw = Vec8;

  PMO_DEVICE static Raw Load(const QuantSource& source, const Vec8Place& place) {
    const float* first = static_cast<const float*>(source.data) +
                         int64_t{place.row} * source.row_stride + place.column;
    return Raw::Of([&](int i) { return i < place.count ? first[i] : 0; });
  }
  PMO_DEVICE static Vec8 Finish(const QuantSource&, const Vec8Place&, const Raw& raw) {
    return raw;
  }
};

template <typename Functor, bool kVectors>
struct ActivationLoader : LoaderDefaults<kVectors> {
  using Vec8 = WideVec8;
  struct Raw {
    Pack<BFloat16, kVec8> gate;
    Pack<BFloat16, kVec8> up;
    float prob;
  };
  static constexpr bool kMayBeE5M2 = true;

  PMO_DEVICE static Raw Load(const QuantSource& source, const Vec8Place& place) {
    const int64_t first = int64_t{place.row} * source.row_stride + place.column;
    return {{Functor::kGated ? LoadVec8<kVectors>(static_cast<const BFloat16*>(source.data) + first,
                                                  place.count)
                             : uint4{}},
            {LoadVec8<kVectors>(source.up + first, place.count)},
            source.probs && place.count > 0 ? source.probs[place.row] : 1};
  }
  PMO_DEVICE static Vec8 Finish(const QuantSource& source, const Vec8Place& place, const Raw& raw) {
    const Floats gate = raw.gate.Widen(), up = raw.up.Widen();
    return Vec8::Of([&](int i) {
      return kVectors || i < place.count ? ActivationTerms::Of<Functor, QuickSigmoid>(
                                               source.activation, gate[i], up[i], raw.prob)
                                               .out
                                         : 0;
    });
  }
};

template <typename Loader>
inline constexpr bool kIsWide = std::is_same_v<typename Loader::Vec8, WideVec8>;

// Loads the Vec8s at place_of(0), ..., place_of(kCount - 1).
template <typename Loader, int kCount, typename PlaceOf>
PMO_DEVICE Array<typename Loader::Vec8, kCount> LoadVec8s(const QuantSource& source,
                                                          const PlaceOf& place_of) {
  Array<typename Loader::Raw, kCount> raw;
#pragma unroll
  for (int i = 0; i < kCount; ++i) raw[i] = Loader::Load(source, place_of(i));
  Array<typename Loader::Vec8, kCount> vec8s;
#pragma unroll
  for (int i = 0; i < kCount; ++i) vec8s[i] = Loader::Finish(source, place_of(i), raw[i]);
  return vec8s;
}

// Whether loads can be vectors, for a source whose data is at `data`.
inline bool SuitsVectors(const QuantSource& source, const void* data) {
  const bool fp8_data = source.is_fp8();
  return source.columns % kVec8 == 0 &&
         (fp8_data ? HoldsVec8s(static_cast<const uint8_t*>(data), source.row_stride)
                   : HoldsVec8s(static_cast<const BFloat16*>(data), source.row_stride)) &&
         HoldsVec8s(source.up, 0);
}

// Calls visit(Loader{}) with the source's loader, which must be for one of kKinds.
template <SourceKind... kKinds, typename Visitor>
void VisitLoader(const QuantSource& source, bool vectors, const Visitor& visit) {
  const SourceKind kind = source.kind;
  const auto visit_kind = [&](auto index, auto are_vectors) {
    constexpr bool kVectors = decltype(are_vectors)::value;
    using Loaders =
        std::tuple<PlainLoader<BFloat16, kVectors>, PlainLoader<Float16, kVectors>,
                   Fp8Loader<WideVec8, kVectors>, Fp8Loader<Pack<BFloat16, kVec8>, kVectors>,
                   Float32Loader>;  // in the order of SourceKind
    constexpr int kIndex = decltype(index)::value;
    if (static_cast<int>(kind) != kIndex || vectors != kVectors) return;
    if constexpr (kIndex == static_cast<int>(SourceKind::kActivation)) {
      VisitActivation(source.activation, [&](auto functor) {
        visit(ActivationLoader<decltype(functor), kVectors>{});
      });
    } else {
      visit(std::tuple_element_t<kIndex, Loaders>{});
    }
  };
  Require(((kind == kKinds) || ...), "there is no kernel for this source");
  (visit_kind(Constant<static_cast<int>(kKinds)>{}, std::true_type{}), ...);
  (visit_kind(Constant<static_cast<int>(kKinds)>{}, std::false_type{}), ...);
}

}  // namespace pmo::gpu
