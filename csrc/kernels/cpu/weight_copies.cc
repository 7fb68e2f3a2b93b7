#include "kernels/funcs/weight_copies.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/loops.h"
#include "kernels/funcs/cast.h"

namespace pmo {
namespace {

using namespace cpu;

// Returns whether any digest is new.
bool RecordDigests(const WeightSamples& samples) {
  constexpr int kDigests = WeightSamples::kDigests;
  bool changed[kDigests];
  ParallelFor(kDigests, samples.count / kDigests, [&](int64_t index) {
    uint64_t digest = 0;
    for (int64_t i = samples.FirstOf(index), end = samples.FirstOf(index + 1); i < end; ++i) {
      const int64_t word = samples.WordOf(i);
      digest += WeightSamples::Hash(samples.Load(word), word);
    }
    changed[index] = std::exchange(samples.digests[index], digest) != digest;
  });
  return std::count(changed, changed + kDigests, true);
}

template <typename To>
void Round(const WeightCopy& copy) {
  ParallelFor(int64_t{copy.groups} * copy.rows, copy.columns, [&](int64_t row) {
    const float* source = static_cast<const float*>(copy.samples.memory) + row * copy.columns;
    std::transform(source, source + copy.columns, copy.data.As<To>() + row * copy.columns,
                   [](float value) { return Narrow<To>(value); });
  });
}

float Amax(const Tensor& values) {
  const KeepSubnormals keep_subnormals;
  const TypedPtr elements = TypedPtrOf(values);
  float amax = 0;
  for (int64_t i = 0, count = values.numel(); i < count; ++i)
    amax = Max(amax, std::abs(elements.Load(i)));  // which passes over a NaN
  return amax;
}

void QuantiseWeight(const CpuContext& ctx, const WeightCopy& copy, Fp8Recipe recipe) {
  const bool master = copy.dtype == DType::kFloat32;
  Tensor values = ViewOf(master ? ctx.Scratch<BFloat16>(copy.group_size()) : nullptr,
                         {copy.rows, copy.columns}, master ? DType::kBFloat16 : copy.dtype);
  for (int32_t group = 0; group < copy.groups; ++group) {
    const int64_t first = group * copy.group_size();
    if (master) {
      CastElements(ctx, static_cast<const float*>(copy.samples.memory) + first, copy.group_size(),
                   values.data<BFloat16>());
    } else {
      values.memory = static_cast<uint16_t*>(const_cast<void*>(copy.samples.memory)) + first;
    }
    ScaleRule rule{/*power_of_two=*/recipe == Fp8Recipe::kBlock};
    if (recipe == Fp8Recipe::kTensor) {
      // As a floor, the group's maximum stands for every tile's.
      rule.epsilon = Amax(values);
      copy.scales[group] = copy.scales_t[group] = rule.For(0).decode;
    }
    Quantise(ctx, {QuantSource::Plain(values), rule, /*tiles=*/true},
             {{copy.rows, copy.Target(group, false, recipe), copy.Target(group, true, recipe)}});
  }
}

}  // namespace

void RefreshCopies(const CpuContext& ctx, const std::vector<WeightCopy>& copies, Fp8Recipe recipe) {
  for (const WeightCopy& copy : copies) {
    if (!RecordDigests(copy.samples)) continue;
    if (recipe != Fp8Recipe::kNone) {
      QuantiseWeight(ctx, copy, recipe);
    } else {
      copy.data.dtype == DType::kFloat16 ? Round<Float16>(copy) : Round<BFloat16>(copy);
    }
  }
}

void TransposeFp8(const CpuContext&, const Tensor& data, Tensor* out) {
  constexpr int64_t kStep = 32;  // rows at a time, which stay in the cache
  const int64_t rows = data.dim(1), columns = data.dim(2), steps = CeilDiv(rows, kStep);
  ParallelFor(data.dim(0) * steps, kStep * columns, [&](int64_t task) {
    const int64_t first = task / steps * rows * columns, top = task % steps * kStep;
    const uint8_t* from = data.data<uint8_t>() + first;
    uint8_t* to = out->data<uint8_t>() + first;
    for (int64_t c = 0; c < columns; ++c) {
      for (int64_t r = top; r < Min(top + kStep, rows); ++r)
        to[c * rows + r] = from[r * columns + c];
    }
  });
}

}  // namespace pmo
