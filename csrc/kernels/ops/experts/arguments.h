// From the arguments of the expert layer's ops to what its passes take.
#pragma once

#include "kernels/funcs/gemm_functors.h"
#include "kernels/ops/experts/operands.h"

namespace pmo {

// A static graph cannot give a gradient to None, so a tensor of shape [0] stands for it.
inline Tensor OrAbsent(const Tensor& tensor) {
  return tensor.rank() == 1 && tensor.dim(0) == 0 ? Tensor{} : tensor;
}

// [..., N] as [T, N].
inline Tensor AsRows(const Tensor& given) {
  Tensor tensor = OrAbsent(given);
  if (tensor.present && tensor.rank() != 2)
    tensor.shape = {tensor.shape.Product(tensor.rank() - 1), tensor.dim(-1)};
  return tensor;
}

// For an op of one pass, whose `matrices` are that pass's FP8 data if they have scales.
inline ExpertWeight WeightOfPass(GemmPass pass, const Tensor& matrices, const Tensor& scales,
                                 const Tensor& bias, const Tensor& lora_a, const Tensor& lora_b) {
  if (!scales.present) return {matrices, {}, {}, bias, lora_a, lora_b};
  Tensor values = ViewOf(nullptr, matrices.shape, matrices.dtype);
  if (pass == GemmPass::kForward) std::swap(values.shape[1], values.shape[2]);
  // Frozen weights hold their FP8 data as uint8.
  const Tensor fp8_data = ViewOf(matrices.memory, matrices.shape, DType::kFloat8E4M3);
  return {values, fp8_data, scales, bias, lora_a, lora_b};
}

// What routed and shared experts have in common.
struct LayerSettings {
  Fp8Recipe recipe;
  ActivationSpec activation;
  DType dtype;  // of y
  float lora_scale = 1;

  // Only routing weights can multiply an expert's input.
  LayerSettings OfShared() const {
    LayerSettings shared = *this;
    shared.activation.weighs_input = false;
    return shared;
  }

  // Biases and adapters are small, and are copied if their GEMMs need another dtype or scale.
  template <typename Context>
  ExpertLayer Layer(const Context& ctx, ExpertWeight up, ExpertWeight down) const {
    const auto convert = [&](Tensor& tensor, DType wanted, float factor) {
      if (tensor.numel() <= 0 || (tensor.dtype == wanted && factor == 1)) return;
      const Tensor copy = ScratchTensor(ctx, tensor.shape, wanted);
      ForEach(ctx, copy.numel(), ScaleAndCast{TypedPtrOf(tensor), factor, TypedPtrOf(copy)});
      tensor = copy;
    };
    for (ExpertWeight* weight : {&up, &down}) {
      weight->values = OrAbsent(weight->values);
      convert(weight->bias, recipe == Fp8Recipe::kNone ? dtype : DType::kFloat32, 1);
      convert(weight->lora_a, dtype, 1);
      convert(weight->lora_b, dtype, lora_scale);
    }
    return {std::move(up), std::move(down), recipe, activation};
  }
};

}  // namespace pmo
