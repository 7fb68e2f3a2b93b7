// Which calls of an expert layer take the decode kernels.
#pragma once

#include "kernels/funcs/decode.h"
#include "kernels/ops/experts/operands.h"

namespace pmo {

inline bool HasVectorRows(const Tensor& matrices) {
  constexpr int kVectorBytes = 16;
  return reinterpret_cast<uintptr_t>(matrices.memory) % kVectorBytes == 0 &&
         matrices.dim(-1) * SizeOf(matrices.dtype) % kVectorBytes == 0;
}

// Nothing, if the decode kernels cannot run these experts.
inline std::optional<DecodeExperts> ForDecoding(const GpuContext& ctx, const ChosenExperts& chosen,
                                                int32_t tokens) {
  const ExpertLayer& layer = chosen.layer;
  const bool fp8 = layer.recipe == Fp8Recipe::kBlock;
  const auto data_of = [&](const ExpertWeight& weight) -> const Tensor& {
    return fp8 ? weight.fp8_data : weight.values;
  };
  const int64_t pairs = chosen.ids.present ? chosen.ids.numel() : tokens;
  if (pairs == 0 || pairs > kMaxDecodePairs || layer.experts() > kMaxDecodeExperts ||
      layer.up.has_lora() || data_of(layer.up).dtype == DType::kFloat32 || layer.width() % 8 != 0 ||
      !HasVectorRows(data_of(layer.up)) || !HasVectorRows(data_of(layer.down))) {
    return std::nullopt;
  }
  const auto weight_of = [&](const ExpertWeight& weight) {
    return DecodeWeight{TypedPtrOf(data_of(weight)), TypedPtrOf(weight.scales).As<float>(),
                        TypedPtrOf(weight.bias)};
  };
  return DecodeExperts{
      chosen.ids.present ? Route::Of(chosen.ids, layer.experts()) : Route{{tokens, 1}, nullptr, 1},
      ctx.Faults(chosen.ids.name),
      TypedPtrOf(chosen.weights).As<float>(),
      static_cast<int32_t>(layer.width()),
      weight_of(layer.up),
      weight_of(layer.down),
      layer.activation};
}

// Computes y and returns true, if the tokens are few and the layer suits the decode kernels.
inline bool TryDecode(const GpuContext& ctx, const ChosenExperts& routed,
                      const ChosenExperts& shared, const Tokens& x, std::optional<int64_t> max_rows,
                      const Tensor& y) {
  const int64_t tokens = y.dim(0);
  if (tokens > kMaxDecodeTokens || !HasVectorRows(x.data)) return false;
  const auto own = ForDecoding(ctx, routed, tokens);
  const auto others = shared.exist() ? ForDecoding(ctx, shared, tokens) : DecodeExperts{};
  // Only the training path's plan reports pairs past max_rows.
  if (!own || !others || max_rows.value_or(INT64_MAX) < own->route.pairs.total()) return false;
  Decode(ctx, {TypedPtrOf(x.data), TypedPtrOf(x.scales).As<float>(), static_cast<int32_t>(y.dim(1)),
               *own, *others, TypedPtrOf(y)});
  return true;
}

}  // namespace pmo
