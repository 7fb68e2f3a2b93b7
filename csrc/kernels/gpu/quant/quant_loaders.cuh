// How a thread gets an octet, eight adjacent values of a QuantSource.
//
// Load only starts the reads, so that many can be in flight, and Finish does the arithmetic. An
// octet stays in 16 bits where that loses nothing. Values outside the source are 0.
#pragma once

#include "kernels/funcs/quant.h"
#include "kernels/gpu/common/pack.cuh"

namespace pmo::gpu {

inline constexpr int kOctet = 8;
using Floats = Array<float, kOctet>;

struct WideOctet {
  Floats values;

  template <typename ValueAt>
  PMO_DEVICE static WideOctet Of(const ValueAt& value) {
    WideOctet octet;
#pragma unroll
    for (int i = 0; i < kOctet; ++i) octet.values[i] = value(i);
    return octet;
  }
  PMO_DEVICE Floats Widen() const { return values; }
};

// The larger magnitude in each place, NaNs aside, with either sign.
PMO_DEVICE WideOctet Larger(const WideOctet& a, const WideOctet& b) {
  return WideOctet::Of([&](int i) { return fmaxf(fabsf(a.values[i]), fabsf(b.values[i])); });
}
template <typename T>
PMO_DEVICE Pack<T, kOctet> Larger(const Pack<T, kOctet>& a, const Pack<T, kOctet>& b) {
  return {{LargerTwo<T>(a.bits.x, b.bits.x), LargerTwo<T>(a.bits.y, b.bits.y),
           LargerTwo<T>(a.bits.z, b.bits.z), LargerTwo<T>(a.bits.w, b.bits.w)}};
}

// The largest magnitude, NaNs aside.
PMO_DEVICE float Largest(const WideOctet& octet) {
  float largest = 0;
#pragma unroll
  for (int i = 0; i < kOctet; ++i) largest = fmaxf(largest, fabsf(octet.values[i]));
  return largest;
}
template <typename T>
PMO_DEVICE float Largest(const Pack<T, kOctet>& octet) {
  const uint4 bits = octet.bits;
  const float2 two =
      WidenTwo<T>(LargerTwo<T>(LargerTwo<T>(bits.x, bits.y), LargerTwo<T>(bits.z, bits.w)));
  return fmaxf(fmaxf(fabsf(two.x), 0.f), fabsf(two.y));
}

struct OctetPlace {
  int32_t row;
  int32_t column;
  int32_t count;  // of its values that exist; 0 or less for none, and may exceed 8

  PMO_DEVICE int32_t block() const { return static_cast<uint32_t>(column) / kQuantBlock; }
};

// With kVectors, the rows are aligned and hold whole octets.
template <bool kVectors, typename T>
PMO_DEVICE Word<sizeof(T) * kOctet> LoadOctet(const T* first, int32_t count) {
  using Bits = Word<sizeof(T) * kOctet>;
  if constexpr (kVectors) return LoadIf(count > 0, reinterpret_cast<const Bits*>(first));
  Array<T, kOctet> elements = {};
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    if (i < count) elements[i] = first[i];
  }
  return BitCast<Bits>(elements);
}

template <bool kVectors, typename T>
PMO_DEVICE void StoreOctet(Word<sizeof(T) * kOctet> bits, T* first, int32_t count) {
  const auto elements = BitCast<Array<T, kOctet>>(bits);
  if (kVectors && count > 0) *reinterpret_cast<decltype(bits)*>(first) = bits;
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    if (!kVectors && i < count) first[i] = elements[i];
  }
}

template <typename T>
bool HoldsOctets(const T* first, int64_t row_stride) {
  return reinterpret_cast<uintptr_t>(first) % (sizeof(T) * kOctet) == 0 && row_stride % kOctet == 0;
}

template <bool kVectors>
struct LoaderDefaults {
  static constexpr bool kAligned = kVectors;
  static constexpr bool kMayBeE5M2 = false;
  static constexpr bool kMayBeReordered = false;
};

template <typename T, bool kVectors>
struct PlainLoader : LoaderDefaults<kVectors> {
  using Octet = Pack<T, kOctet>;
  using Raw = Octet;
  static constexpr bool kMayBeReordered = true;

  PMO_DEVICE static Raw Load(const QuantSource& source, const OctetPlace& place) {
    const T* row = static_cast<const T*>(source.data) + int64_t{place.row} * source.columns;
    return {LoadOctet<kVectors>(row + place.column, place.count)};
  }
  PMO_DEVICE static Octet Finish(const QuantSource&, const OctetPlace&, const Raw& raw) {
    return raw;
  }
};

template <typename Result, bool kVectors>
struct CodeLoader : LoaderDefaults<kVectors> {
  using Octet = Result;
  struct Raw {
    uint2 codes;
    int32_t scale_word;
  };

  PMO_DEVICE static Raw Load(const QuantSource& source, const OctetPlace& place) {
    const auto* row =
        static_cast<const uint8_t*>(source.data) + int64_t{place.row} * source.columns;
    const auto* word =
        reinterpret_cast<const int32_t*>(source.scales.WordAt(place.row, place.block()));
    return {LoadOctet<kVectors>(row + place.column, place.count), LoadIf(place.count > 0, word)};
  }
  PMO_DEVICE static Octet Finish(const QuantSource& source, const OctetPlace& place,
                                 const Raw& raw) {
    const float scale = source.scales.ScaleIn(raw.scale_word, place.block());
    const auto twos = BitCast<Array<uint16_t, kOctet / 2>>(raw.codes);
    return Octet::Of([&](int i) {
      const float2 two = DecodeTwo(twos[i / 2]);
      return kVectors || i < place.count ? (i % 2 ? two.y : two.x) * scale : 0;
    });
  }
};

// With the exact sigmoid of swiglu.h, arithmetic and not memory would limit its speed.
template <bool kVectors>
struct SwiGluLoader : LoaderDefaults<kVectors> {
  using Octet = WideOctet;
  struct Raw {
    Pack<BFloat16, kOctet> gate;
    Pack<BFloat16, kOctet> up;
    float prob;
  };
  static constexpr bool kMayBeE5M2 = true;

  PMO_DEVICE static Raw Load(const QuantSource& source, const OctetPlace& place) {
    const int64_t first = place.row * source.row_stride + place.column;
    return {{LoadOctet<kVectors>(static_cast<const BFloat16*>(source.data) + first, place.count)},
            {LoadOctet<kVectors>(source.up + first, place.count)},
            source.probs && place.count > 0 ? source.probs[place.row] : 1};
  }
  PMO_DEVICE static Octet Finish(const QuantSource&, const OctetPlace& place, const Raw& raw) {
    const Floats gate = raw.gate.Widen(), up = raw.up.Widen();
    return Octet::Of([&](int i) {
      return kVectors || i < place.count ? gate[i] * QuickSigmoid(gate[i]) * up[i] * raw.prob : 0;
    });
  }
};

template <typename Loader>
inline constexpr bool kIsWide = std::is_same_v<typename Loader::Octet, WideOctet>;

// Loads the octets at place_of(0), ..., place_of(kCount - 1).
template <typename Loader, int kCount, typename PlaceOf>
PMO_DEVICE Array<typename Loader::Octet, kCount> LoadOctets(const QuantSource& source,
                                                            const PlaceOf& place_of) {
  Array<typename Loader::Raw, kCount> raw;
#pragma unroll
  for (int i = 0; i < kCount; ++i) raw[i] = Loader::Load(source, place_of(i));
  Array<typename Loader::Octet, kCount> octets;
#pragma unroll
  for (int i = 0; i < kCount; ++i) octets[i] = Loader::Finish(source, place_of(i), raw[i]);
  return octets;
}

// Whether loads can be vectors, for a source whose data is at `data`.
inline bool SuitsVectors(const QuantSource& source, const void* data) {
  const bool codes = source.kind == SourceKind::kCodes || source.kind == SourceKind::kRoundedCodes;
  return (codes ? HoldsOctets(static_cast<const uint8_t*>(data), source.columns)
                : HoldsOctets(static_cast<const BFloat16*>(data), source.columns)) &&
         HoldsOctets(source.up, 0);
}

// Calls visit(Loader{}) with the source's loader, which must be for one of kKinds.
template <SourceKind... kKinds, typename Visitor>
void VisitLoader(SourceKind kind, bool vectors, const Visitor& visit) {
  const auto visit_kind = [&](auto index, auto are_vectors) {
    constexpr bool kVectors = decltype(are_vectors)::value;
    using Loaders =
        std::tuple<PlainLoader<BFloat16, kVectors>, PlainLoader<Float16, kVectors>,
                   CodeLoader<WideOctet, kVectors>, CodeLoader<Pack<BFloat16, kOctet>, kVectors>,
                   SwiGluLoader<kVectors>>;  // in the order of SourceKind
    if (static_cast<int>(kind) == decltype(index)::value && vectors == kVectors) {
      visit(std::tuple_element_t<decltype(index)::value, Loaders>{});
    }
  };
  Require(((kind == kKinds) || ...), "there is no kernel for this source");
  (visit_kind(Constant<static_cast<int>(kKinds)>{}, std::true_type{}), ...);
  (visit_kind(Constant<static_cast<int>(kKinds)>{}, std::false_type{}), ...);
}

}  // namespace pmo::gpu
