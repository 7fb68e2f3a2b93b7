// Quantising runs of 128 values, each held by half a warp as an octet in every lane.
#pragma once

#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/quant/quant_loaders.cuh"

namespace pmo::gpu {

inline constexpr int kRunLanes = kQuantBlock / kOctet;

PMO_DEVICE int LaneInRun() { return Lane() % kRunLanes; }
PMO_DEVICE int HalfOfWarp() { return Lane() / kRunLanes; }

// The codes of scaled(0), ..., scaled(7).
template <typename Loader, typename Scaled>
PMO_DEVICE uint2 EncodeOctet(const ScaleRule& rule, const Scaled& scaled) {
  const auto encode = [&](auto code) {
    using Code = decltype(code);
    return uint2{EncodeFour<Code>(scaled(0), scaled(1), scaled(2), scaled(3)),
                 EncodeFour<Code>(scaled(4), scaled(5), scaled(6), scaled(7))};
  };
  return Loader::kMayBeE5M2 && rule.e5m2 ? encode(Float8E5M2{}) : encode(Float8E4M3{});
}

// Gives each lane item Lane() % kCount, joined over its half of the warp. Each exchange halves the
// items that a lane looks after.
template <int kCount, typename Join>
PMO_DEVICE float ReduceOwnItem(Array<float, kCount> items, const Join& join) {
#pragma unroll
  for (int half = kCount / 2; half > 0; half /= 2) {
    const bool upper = Lane() & half;
#pragma unroll
    for (int i = 0; i < half; ++i) {
      const float kept = upper ? items[i + half] : items[i],
                  given = upper ? items[i] : items[i + half];
      items[i] = join(kept, FromPartnerLane(given, half));
    }
  }
#pragma unroll
  for (int distance = kCount; distance < kRunLanes; distance *= 2) {
    items[0] = join(items[0], FromPartnerLane(items[0], distance));
  }
  return items[0];
}

// Calls store(i, codes) for each run, and returns the scale of run Lane() % kRuns. A scale takes
// two divisions, so each lane works out only that one.
template <typename Loader, int kRuns, typename Store>
PMO_DEVICE float QuantiseRuns(const Array<typename Loader::Octet, kRuns>& octets,
                              const ScaleRule& rule, const Store& store) {
  Array<float, kRuns> largest;
#pragma unroll
  for (int i = 0; i < kRuns; ++i) largest[i] = Largest(octets[i]);
  const BlockScale mine =
      rule.For(ReduceOwnItem(largest, [](float a, float b) { return fmaxf(a, b); }));
#pragma unroll
  for (int i = 0; i < kRuns; ++i) {
    const float multiplier = FromLane(mine.multiplier, HalfOfWarp() * kRunLanes + i);
    const Floats values = octets[i].Widen();
    store(i, EncodeOctet<Loader>(rule, [&](int j) { return values[j] * multiplier; }));
  }
  return mine.decode;
}

// Stores runs at any alignment, mostly as whole words: each is the end of one lane's octet and the
// start of the next's. `count` codes exist from `place` to the end of the row.
static __device__ __noinline__ void StoreShiftedRun(uint64_t codes, uint8_t* place, int32_t count) {
  const uint64_t next = FromLane(codes, Lane() + 1);
  const int head = -reinterpret_cast<uintptr_t>(place) % kOctet;
  const bool has_word = count >= head + kOctet && (head == 0 || LaneInRun() + 1 < kRunLanes);
  if (has_word) {
    *reinterpret_cast<uint64_t*>(place + head) =
        head ? codes >> 8 * head | next << 8 * (kOctet - head) : codes;
  }
  const int begin = LaneInRun() > 0 && count >= head ? head : 0;
  const int end = has_word ? head : Min(count, kOctet);
#pragma unroll 1
  for (int i = begin; i < end; ++i) place[i] = codes >> 8 * i;
}

// Where a thread stores octets of codes: one column of them, from `row` down.
class CodeColumn {
 public:
  PMO_DEVICE CodeColumn(const QuantTarget& target, int32_t row, int32_t column)
      : first_(target.codes + int64_t{row} * target.width + column),
        width_(target.width),
        count_(target.width - column),
        rows_(count_ > 0 ? target.rows - row : 0),
        aligned_(target.aligned) {}

  // Every lane must take part.
  PMO_DEVICE void Store(int r, uint2 codes) const {
    uint8_t* place = first_ + int64_t{r} * width_;
    if (aligned_) return StoreOctet<true>(codes, place, rows_ - r);
    StoreShiftedRun(BitCast<uint64_t>(codes), place, r < rows_ ? count_ : 0);
  }

 private:
  uint8_t* first_;
  int32_t width_;
  int32_t count_;
  int32_t rows_;
  bool aligned_;
};

// Quantises a piece that has only a straight target, in runs.
void QuantiseRows(const GpuContext& ctx, const Quantiser& quantiser, const QuantPiece& piece);

}  // namespace pmo::gpu
