// The quantising ops: each names a source, a scale rule and its targets.
#pragma once

#include "kernels/funcs/quant.h"
#include "kernels/ops/dispatch_kernel.h"
#include "kernels/ops/swiglu_kernel.h"

namespace pmo {

inline int32_t FlatRows(const Tensor& x) {
  return static_cast<int32_t>(x.shape.Product(x.rank() - 1));
}

// In runs, with row-major scales.
template <typename Context>
void QuantiseOnce(const Context& ctx, const Quantiser& quantiser, int32_t rows, bool transpose,
                  Tensor* fp8_data, Tensor* scales) {
  QuantPiece piece{rows};
  (transpose ? piece.transposed : piece.straight) =
      QuantTarget::Of(*fp8_data, *scales, /*block_major=*/false);
  Quantise(ctx, quantiser, {piece});
}

// An output that was not asked for is empty.
template <typename T, typename Context>
void Fp8QuantBlockwiseKernel(const Context& ctx, const Tensor& x, float epsilon, bool block_major,
                             bool power_of_two, bool packed, const std::string& quant_method,
                             Tensor* fp8_data, Tensor* scales, Tensor* fp8_data_t,
                             Tensor* scales_t) {
  const bool tiles = quant_method == "128x128";
  const QuantPiece piece{FlatRows(x), QuantTarget::Of(*fp8_data, *scales, block_major, tiles),
                         QuantTarget::Of(*fp8_data_t, *scales_t, block_major, tiles)};
  Quantise(ctx, {QuantSource::Plain(x), {power_of_two || packed, epsilon}, tiles}, {piece});
}

template <typename T, typename Context>
void ActQuantKernel(const Context& ctx, const Tensor& x, bool transpose, bool power_of_two,
                    Tensor* fp8_data, Tensor* scales) {
  QuantiseOnce(ctx, {QuantSource::Plain(x), {power_of_two}}, FlatRows(x), transpose, fp8_data,
               scales);
}

template <typename T, typename Context>
void RequantTransposedKernel(const Context& ctx, const Tensor& x, const Tensor& x_scales,
                             bool power_of_two, Tensor* fp8_data, Tensor* scales) {
  const QuantSource source = QuantSource::Fp8Data(x, x_scales, SourceKind::kFp8);
  QuantiseOnce(ctx, {source, {power_of_two}}, FlatRows(x), /*transpose=*/true, fp8_data, scales);
}

template <typename T, typename Context>
void DequantKernel(const Context& ctx, const Tensor& fp8_data, const Tensor& scales, Tensor* out) {
  Dequantise(ctx, QuantSource::Fp8Data(fp8_data, scales, SourceKind::kRoundedFp8),
             FlatRows(fp8_data), out->data<BFloat16>());
}

template <typename T, typename Context>
void ClampedSwigluQuantKernel(const Context& ctx, const Tensor& x, const Tensor& probs,
                              bool power_of_two, bool packed, float clamp_value, Tensor* fp8_data,
                              Tensor* scales) {
  ScaleRule rule{power_of_two || packed};
  rule.cap = FLT_MAX;
  Quantise(ctx, {QuantSource::Activated(ClampedSwiglu(clamp_value), x, {}, probs), rule},
           {{FlatRows(x), QuantTarget::Of(*fp8_data, *scales, /*block_major=*/packed)}});
}

template <typename T, typename Context>
void WeightedSwigluQuantKernel(const Context& ctx, const Tensor& x, const Tensor& probs,
                               bool power_of_two, Tensor* fp8_data, Tensor* scales) {
  ClampedSwigluQuantKernel<T>(ctx, x, probs, power_of_two, /*packed=*/false, INFINITY, fp8_data,
                              scales);
}

template <typename T, typename Context>
void SwigluQuantKernel(const Context& ctx, const Tensor& x, const Tensor& up, bool transpose,
                       bool power_of_two, Tensor* fp8_data, Tensor* scales) {
  ScaleRule rule{power_of_two};
  rule.e5m2 = fp8_data->dtype == DType::kFloat8E5M2;
  QuantiseOnce(ctx, {QuantSource::Activated({}, x, up, {}), rule}, FlatRows(x), transpose, fp8_data,
               scales);
}

template <typename T, typename Context>
void StackTilesQuantKernel(const Context& ctx, const TensorList& weights, bool transpose,
                           bool power_of_two, bool block_major, Tensor* fp8_data, Tensor* scales) {
  QuantTarget target = QuantTarget::Of(*fp8_data, *scales, block_major, /*tiles=*/true);
  if (!target.fp8_data) return;
  target.rows /= weights.size();
  target.scale_rows /= weights.size();
  std::vector<QuantPiece> pieces;
  for (const Tensor& weight : weights) {
    QuantPiece& piece = pieces.emplace_back(QuantPiece{FlatRows(weight)});
    piece.data = weight.memory;
    (transpose ? piece.transposed : piece.straight) = target;
    target.fp8_data += weight.numel();
    target.scales.memory = target.scales.WordAt(target.scale_rows, 0);
  }
  const ScaleRule rule{power_of_two || target.scales.packed};
  Quantise(ctx, {QuantSource::Plain(weights[0]), rule, /*tiles=*/true}, pieces);
}

template <typename T, typename Context>
void StackTransposeQuantKernel(const Context& ctx, const TensorList& weights, bool transpose,
                               Tensor* fp8_data, Tensor* scales) {
  StackTilesQuantKernel<T>(ctx, weights, transpose, /*power_of_two=*/false, /*block_major=*/false,
                           fp8_data, scales);
}

template <typename T, typename Context>
void StackQuantKernel(const Context& ctx, const TensorList& weights, Tensor* fp8_data,
                      Tensor* scales) {
  StackTransposeQuantKernel<T>(ctx, weights, /*transpose=*/false, fp8_data, scales);
}

template <typename T, typename Context>
void SplitQuantKernel(const Context& ctx, const Tensor& x, const Tensor& x_scales,
                      const TensorList& fp8_data, const TensorList& scales, bool power_of_two,
                      bool wlch) {
  QuantSource source = x_scales.present ? QuantSource::Fp8Data(x, x_scales, SourceKind::kRoundedFp8)
                                        : QuantSource::Plain(x);
  if (x.numel() == 0) return;
  if (wlch) source.order = {static_cast<int32_t>(x.dim(1)), Divisor(x.dim(0)), Divisor(x.dim(2))};
  std::vector<QuantPiece> pieces;
  int32_t first_row = 0;
  for (size_t e = 0; e < fp8_data.size(); ++e) {
    const QuantTarget target = QuantTarget::Of(fp8_data[e], scales[e], /*block_major=*/true);
    if (target.fp8_data) pieces.push_back({target.width, {}, target, first_row});
    first_row += target.width;
  }
  Quantise(ctx, {source, {power_of_two || scales[0].dtype == DType::kInt32}}, pieces);
}

template <typename T, typename Context>
void GateDispatchQuantKernel(const Context& ctx, const Tensor& x, const Tensor& gate_logits,
                             const Tensor& corr_bias, int64_t capacity, bool use_pad,
                             bool power_of_two, Tensor* fp8_data, Tensor* scales,
                             Tensor* combine_weights, Tensor* scatter_index, Tensor* expert_offset,
                             Tensor* expert_id) {
  const RowPlan plan =
      ChooseExperts(ctx, gate_logits, corr_bias, GateLayout(gate_logits, capacity, use_pad),
                    combine_weights, scatter_index, expert_offset, expert_id);
  PlanRows(ctx, plan);
  RowPermute permute = PermuteByPlan(plan, x, fp8_data);
  permute.row_bytes = fp8_data->dim(1);
  permute.metadata.row_scales = {static_cast<uint32_t*>(scales->memory), scales->dim(1), 1};
  permute.metadata.scale_words = static_cast<int32_t>(scales->dim(1));
  permute.metadata.gap_scale = 1;
  QuantiseAndPermuteRows(ctx, {QuantSource::Plain(x), {power_of_two}}, permute);
}

}  // namespace pmo
