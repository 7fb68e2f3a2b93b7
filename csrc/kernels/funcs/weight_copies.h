// Keeping the FP8 or 16-bit copies of weights current, with no host sync.
//
// A weight's bytes are cut into words of 16, and those into windows of `stride` words. One word of
// each window is a sample, so a stride of 1 reads everything. The samples are hashed into kDigests
// digests. If any differs from last time, the whole weight is converted again.
#pragma once

#include "core/fp8_recipe.h"
#include "kernels/funcs/quant.h"

namespace pmo {

// Every step can be undone, so different bits give different results.
PMO_HOST_DEVICE uint64_t Mix(uint64_t bits) {
  constexpr uint64_t kFactor = 0xd6e8feb86659fd93;
  bits = (bits ^ bits >> 32) * kFactor;
  bits = (bits ^ bits >> 32) * kFactor;
  return bits ^ bits >> 32;
}

struct WeightSamples {
  static constexpr int kDigests = 256;
  static constexpr int kWordBytes = 16;
  struct alignas(kWordBytes) Word {
    uint64_t low, high;
  };

  const void* memory;
  int64_t bytes;
  int64_t stride;
  int64_t count;
  uint64_t* digests;

  // `most` samples, or 0 for all.
  static WeightSamples Of(const Tensor& weight, const Tensor& digests, int64_t most) {
    const int64_t bytes = weight.numel() * SizeOf(weight.dtype), words = CeilDiv(bytes, kWordBytes);
    const int64_t stride = most ? Max<int64_t>(CeilDiv(words, most), 1) : 1;
    return {weight.memory, bytes, stride, CeilDiv(words, stride),
            static_cast<uint64_t*>(digests.memory)};
  }

  PMO_HOST_DEVICE int64_t FirstOf(int digest) const { return count * digest / kDigests; }

  // Its place in the window varies, or else all samples could fall in the same columns.
  PMO_HOST_DEVICE int64_t WordOf(int64_t sample) const {
    const uint32_t fraction = static_cast<uint32_t>(sample) * 0x9e3779b9u;
    return sample * stride + (fraction * static_cast<uint64_t>(stride) >> 32);
  }

  // Zeros follow the weight's last byte.
  PMO_HOST_DEVICE Word Load(int64_t word) const {
    const int64_t first = word * kWordBytes;
    if (first + kWordBytes <= bytes && reinterpret_cast<uintptr_t>(memory) % kWordBytes == 0)
      return static_cast<const Word*>(memory)[word];
    const auto half = [&](int64_t from) {
      uint64_t bits = 0;
      PMO_KEEP_LOOP
      for (int i = 0; i < 4; ++i) {
        if (from + 2 * i < bytes)
          bits |= uint64_t{static_cast<const uint16_t*>(memory)[from / 2 + i]} << 16 * i;
      }
      return bits;
    };
    return {half(first), half(first + 8)};
  }

  // A digest is the sum of this over its samples. So a change to one element of a sample always
  // shows, and other changes to samples hide with a chance of about 2^-64.
  PMO_HOST_DEVICE static uint64_t Hash(const Word& value, int64_t word) {
    constexpr uint64_t kSpread = 0x9e3779b97f4a7c15;
    const uint64_t place = kSpread * static_cast<uint64_t>(2 * word + 1);
    return Mix(value.low + place) + Mix(value.high + place + kSpread);
  }
};

struct WeightCopy {
  WeightSamples samples;
  DType dtype;                    // the weight's. float32 passes through bfloat16 to FP8.
  int32_t groups, rows, columns;  // the weight's shape
  TypedPtr data;                  // FP8 data, or the weight rounded to 16 bits
  // With FP8, the rest of what fp8_weight_quant gives.
  float* scales = nullptr;
  uint8_t* data_t = nullptr;
  float* scales_t = nullptr;

  PMO_HOST_DEVICE int64_t group_size() const { return int64_t{rows} * columns; }
  PMO_HOST_DEVICE int32_t row_blocks() const { return CeilDiv(rows, kQuantBlock); }
  PMO_HOST_DEVICE int32_t column_blocks() const { return CeilDiv(columns, kQuantBlock); }

  // Where one group goes. The tensor recipe's scale is stored apart.
  PMO_HOST_DEVICE QuantTarget Target(int32_t group, bool transposed, Fp8Recipe recipe) const {
    uint8_t* first = transposed ? data_t : data.As<uint8_t>();
    const int32_t height = transposed ? columns : rows, width = transposed ? rows : columns;
    float* own_scales = (transposed ? scales_t : scales) + group * row_blocks() * column_blocks();
    return {first + group * group_size(),
            height,
            width,
            {recipe == Fp8Recipe::kBlock ? own_scales : nullptr,
             transposed ? row_blocks() : column_blocks(), 1},
            height,
            /*scale_per_tile=*/true,
            (reinterpret_cast<uintptr_t>(first) | width) % 8 == 0};
  }
};

// With Fp8Recipe::kNone, the copies are roundings of float32. No weight is empty.
void RefreshCopies(const CpuContext& ctx, const std::vector<WeightCopy>& copies, Fp8Recipe recipe);
void RefreshCopies(const GpuContext& ctx, const std::vector<WeightCopy>& copies, Fp8Recipe recipe);

// out[g] = the transpose of data[g], for FP8 data of [G, rows, columns].
void TransposeFp8(const CpuContext& ctx, const Tensor& data, Tensor* out);
void TransposeFp8(const GpuContext& ctx, const Tensor& data, Tensor* out);

}  // namespace pmo
