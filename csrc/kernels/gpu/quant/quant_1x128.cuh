// Quantising runs of 128 values, each held by half a warp as a Vec8 in every lane.
#pragma once

#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/quant/quant_loaders.cuh"

namespace pmo::gpu {

inline constexpr int kRunLanes = kQuantBlock / kVec8;

PMO_DEVICE int LaneInRun() { return Lane() % kRunLanes; }
PMO_DEVICE int HalfOfWarp() { return Lane() / kRunLanes; }

// The FP8 data of scaled(0), ..., scaled(7).
template <typename Loader, typename Scaled>
PMO_DEVICE uint2 EncodeVec8(const ScaleRule& rule, const Scaled& scaled) {
  const auto encode = [&](auto fp8) {
    using Fp8 = decltype(fp8);
    return uint2{EncodeFour<Fp8>(scaled(0), scaled(1), scaled(2), scaled(3)),
                 EncodeFour<Fp8>(scaled(4), scaled(5), scaled(6), scaled(7))};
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
      items[i] = join(kept, ShflXor(given, half));
    }
  }
#pragma unroll
  for (int distance = kCount; distance < kRunLanes; distance *= 2) {
    items[0] = join(items[0], ShflXor(items[0], distance));
  }
  return items[0];
}

// Calls store(i, fp8_data) for each run, and returns the scale of run Lane() % kRuns. A scale takes
// two divisions, so each lane works out only that one.
template <typename Loader, int kRuns, typename Rule, typename Store>
PMO_DEVICE float QuantiseRuns(const Array<typename Loader::Vec8, kRuns>& vec8s, const Rule& rule,
                              const Store& store) {
  Array<float, kRuns> amax;
#pragma unroll
  for (int i = 0; i < kRuns; ++i) amax[i] = Amax(vec8s[i]);
  const BlockScale mine =
      rule.For(ReduceOwnItem(amax, [](float a, float b) { return fmaxf(a, b); }));
#pragma unroll
  for (int i = 0; i < kRuns; ++i) {
    const float multiplier = Shfl(mine.multiplier, HalfOfWarp() * kRunLanes + i);
    const Floats values = vec8s[i].Widen();
    store(i, EncodeVec8<Loader>(rule, [&](int j) { return values[j] * multiplier; }));
  }
  return mine.decode;
}

// Stores runs at any alignment, mostly as whole words: each is the end of one lane's Vec8 and the
// start of the next's. `count` values exist from `place` to the end of the row.
static __device__ __noinline__ void StoreShiftedRun(uint64_t fp8_data, uint8_t* place,
                                                    int32_t count) {
  const uint64_t next = Shfl(fp8_data, Lane() + 1);
  const int head = -reinterpret_cast<uintptr_t>(place) % kVec8;
  const bool has_word = count >= head + kVec8 && (head == 0 || LaneInRun() + 1 < kRunLanes);
  if (has_word) {
    *reinterpret_cast<uint64_t*>(place + head) =
        head ? fp8_data >> 8 * head | next << 8 * (kVec8 - head) : fp8_data;
  }
  const int begin = LaneInRun() > 0 && count >= head ? head : 0;
  const int end = has_word ? head : Min(count, kVec8);
#pragma unroll 1
  for (int i = begin; i < end; ++i) place[i] = fp8_data >> 8 * i;
}

// Where a thread stores Vec8s of FP8 data: one column of them, from `row` down.
class Fp8Column {
 public:
  PMO_DEVICE Fp8Column(const QuantTarget& target, int32_t row, int32_t column)
      : first_(target.fp8_data + int64_t{row} * target.width + column),
        width_(target.width),
        count_(target.width - column),
        rows_(count_ > 0 ? target.rows - row : 0),
        aligned_(target.aligned) {}

  // Every lane must take part.
  PMO_DEVICE void Store(int r, uint2 fp8_data) const {
    uint8_t* place = first_ + int64_t{r} * width_;
    if (aligned_) return StoreVec8<true>(fp8_data, place, rows_ - r);
    StoreShiftedRun(BitCast<uint64_t>(fp8_data), place, r < rows_ ? count_ : 0);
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
