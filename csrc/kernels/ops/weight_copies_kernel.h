// The copies of its weights that a layer's GEMMs read.
#pragma once

#include "kernels/funcs/cast.h"
#include "kernels/funcs/weight_copies.h"

namespace pmo {

inline WeightCopy CopyOf(const Tensor& weight, const Tensor& digests, int64_t samples,
                         const Tensor& data) {
  const auto size = [&](int axis) { return static_cast<int32_t>(weight.dim(axis)); };
  return {WeightSamples::Of(weight, digests, samples),
          weight.dtype,
          size(0),
          size(1),
          size(2),
          TypedPtrOf(data)};
}

template <typename T, typename Context>
void Fp8WeightsRefreshKernel(const Context& ctx, const TensorList& weights,
                             const TensorList& digests, const TensorList& data,
                             const TensorList& scales, const std::string& recipe,
                             const std::vector<int64_t>& samples) {
  std::vector<WeightCopy> copies;
  for (size_t i = 0; i < weights.size(); ++i) {
    WeightCopy& copy = copies.emplace_back(CopyOf(weights[i], digests[i], samples[i], data[2 * i]));
    copy.scales = TypedPtrOf(scales[2 * i]).As<float>();
    copy.data_t = TypedPtrOf(data[2 * i + 1]).As<uint8_t>();
    copy.scales_t = TypedPtrOf(scales[2 * i + 1]).As<float>();
  }
  RefreshCopies(ctx, copies, ParseRecipe(recipe));
}

template <typename T, typename Context>
void RoundedWeightsRefreshKernel(const Context& ctx, const TensorList& weights,
                                 const TensorList& digests, const TensorList& rounded,
                                 const std::vector<int64_t>& samples) {
  std::vector<WeightCopy> copies;
  for (size_t i = 0; i < weights.size(); ++i)
    copies.push_back(CopyOf(weights[i], digests[i], samples[i], rounded[i]));
  RefreshCopies(ctx, copies, Fp8Recipe::kNone);
}

template <typename T, typename Context>
void AsCastOfKernel(const Context&, const Tensor&, const Tensor&) {}

template <typename T, typename Context>
void AsCastOfBackwardKernel(const Context& ctx, const Tensor& out_grad, Tensor* master_grad) {
  CastElements(ctx, out_grad.data<T>(), out_grad.numel(), master_grad->data<float>());
}

template <typename T, typename Context>
void Fp8TransposeKernel(const Context& ctx, const Tensor& data, Tensor* out) {
  TransposeFp8(ctx, data, out);
}

}  // namespace pmo
