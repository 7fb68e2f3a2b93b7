#include "generated/infermeta.h"
#include "infermeta/quant_checks.h"
#include "infermeta/routing_checks.h"

namespace pmo {
namespace {

int64_t RoundedUp(int64_t size, int64_t multiple) {
  return MultiplyDims(BlocksIn(size, multiple), multiple);
}

bool IsWholeBlocks(int64_t size) { return size == kDynamic || size % kQuantBlock == 0; }

FlatSize CheckMatrix(const MetaTensor& x) {
  RequireRank(x, 2, "[M, N]");
  return CheckFlattened(x);
}

void RequireWholeTiles(const MetaTensor& x, const char* when) {
  Require(IsWholeBlocks(x.dim(0)) && IsWholeBlocks(x.dim(1)), x.name,
          " must have sizes that are multiples of 128", when, ", but received shape ", x.shape);
}

// In runs, with row-major scales.
void InferRuns(FlatSize size, bool transpose, bool pads, MetaTensor* fp8_data, MetaTensor* scales) {
  if (transpose) size = size.Transposed();
  fp8_data->Set({size.rows, RoundedUp(size.columns, pads ? 8 : 1)}, DType::kFloat8E4M3);
  scales->Set({size.rows, ScaleWords(size.columns)}, DType::kFloat32);
}

}  // namespace

void Fp8QuantBlockwiseInferMeta(const MetaTensor& x, float epsilon, bool input_transpose,
                                bool output_scale_transpose, bool return_transpose_only,
                                bool using_ue8m0_scale, const std::string& quant_method,
                                const std::string& output_type, MetaTensor* fp8_data,
                                MetaTensor* scales, MetaTensor* fp8_data_t, MetaTensor* scales_t) {
  const FlatSize size = CheckMatrix(x);
  const bool tiles = quant_method == "128x128", packed = using_ue8m0_scale;
  Require(tiles || quant_method == "1x128",
          "quant_method must be '1x128' or '128x128', but received '", quant_method, "'");
  Require(output_type == "e4m3", "output_type must be 'e4m3', but received '", output_type, "'");
  Require(input_transpose || !return_transpose_only,
          "return_transpose_only must be False without input_transpose, but received True");
  RequireNotNegative("epsilon", epsilon);
  RequireFinite("epsilon", epsilon);
  if (tiles || input_transpose)
    RequireWholeTiles(x, tiles ? " for '128x128'" : " for input_transpose");

  const auto infer = [&](bool wanted, const FlatSize& of, MetaTensor* its_data,
                         MetaTensor* its_scales) {
    const int64_t rows = tiles && !packed ? BlocksIn(of.rows, kQuantBlock) : RoundedUp(of.rows, 4);
    const int64_t words = ScaleWords(of.columns, packed);
    its_data->Set(wanted ? Shape{of.rows, of.columns} : Shape{0}, DType::kFloat8E4M3);
    its_scales->Set(!wanted                  ? Shape{0}
                    : output_scale_transpose ? Shape{words, rows}
                                             : Shape{rows, words},
                    packed ? DType::kInt32 : DType::kFloat32);
  };
  infer(!return_transpose_only, size, fp8_data, scales);
  infer(input_transpose, size.Transposed(), fp8_data_t, scales_t);
}

void ActQuantInferMeta(const MetaTensor& x, bool transpose, bool pads, MetaTensor* fp8_data,
                       MetaTensor* scales) {
  InferRuns(CheckFlattened(x), transpose, pads, fp8_data, scales);
}

void RequantTransposedInferMeta(const MetaTensor& x, const MetaTensor& x_scales, bool pads,
                                MetaTensor* fp8_data, MetaTensor* scales) {
  CheckScaleRows(x_scales, CheckFlattened(x));
  InferRuns(CheckFlattened(x), /*transpose=*/true, pads, fp8_data, scales);
}

void DequantInferMeta(const MetaTensor& fp8_data, const MetaTensor& scales, MetaTensor* out) {
  const FlatSize size = CheckMatrix(fp8_data);
  RequireDType(scales, {DType::kFloat32, DType::kInt32});
  if (scales.dtype != DType::kUnknown) CheckScaleRows(scales, size, scales.dtype == DType::kInt32);
  out->Set({size.rows, size.columns}, DType::kBFloat16);
}

void WeightedSwigluQuantInferMeta(const MetaTensor& x, const MetaTensor& probs,
                                  MetaTensor* fp8_data, MetaTensor* scales) {
  InferRuns(CheckGateAndUp(x), /*transpose=*/false, /*pads=*/false, fp8_data, scales);
  CheckRowProbs(probs, x);
  RequireDType(probs, {DType::kFloat32});
}

void ClampedSwigluQuantInferMeta(const MetaTensor& x, const MetaTensor& probs, bool packed,
                                 float clamp_value, MetaTensor* fp8_data, MetaTensor* scales) {
  WeightedSwigluQuantInferMeta(x, probs, fp8_data, scales);
  RequireClampValue(clamp_value);
  if (packed)
    scales->Set({ScaleWords(fp8_data->dim(1), true), RoundedUp(fp8_data->dim(0), 4)},
                DType::kInt32);
}

void SwigluQuantInferMeta(const MetaTensor& x, const MetaTensor& up, bool transpose, bool to_e4m3,
                          bool pads, MetaTensor* fp8_data, MetaTensor* scales) {
  if (x.has_shape) RequireShape(up, x.shape, "[..., I]");
  RequireSameDType(up, x);
  InferRuns(up.present ? CheckFlattened(x) : CheckGateAndUp(x), transpose, pads, fp8_data, scales);
  if (!to_e4m3) fp8_data->dtype = DType::kFloat8E5M2;
}

void StackTilesQuantInferMeta(const TensorList& weights, bool transpose, bool packed,
                              bool block_major, MetaTensor* fp8_data, MetaTensor* scales) {
  FlatSize size = CheckMatrix(weights[0]);
  for (const MetaTensor& weight : weights) {
    RequireShape(weight, {size.rows, size.columns}, "[M, K], as the first");
    RequireWholeTiles(weight, "");
  }
  if (transpose) size = size.Transposed();
  const int64_t rows = MultiplyDims(size.rows, weights.size());
  RequireInt32Count("the number of stacked rows", rows);
  fp8_data->Set({rows, size.columns}, DType::kFloat8E4M3);
  const int64_t scale_rows = packed ? rows : BlocksIn(rows, kQuantBlock);
  const int64_t words = ScaleWords(size.columns, packed);
  scales->Set(block_major ? Shape{words, scale_rows} : Shape{scale_rows, words},
              packed ? DType::kInt32 : DType::kFloat32);
}

void StackTransposeQuantInferMeta(const TensorList& weights, bool transpose, MetaTensor* fp8_data,
                                  MetaTensor* scales) {
  StackTilesQuantInferMeta(weights, transpose, /*packed=*/false, /*block_major=*/false, fp8_data,
                           scales);
}

void StackQuantInferMeta(const TensorList& weights, MetaTensor* fp8_data, MetaTensor* scales) {
  StackTransposeQuantInferMeta(weights, /*transpose=*/false, fp8_data, scales);
}

void SplitQuantInferMeta(const MetaTensor& x, const MetaTensor& x_scales,
                         const TensorList& fp8_data, const TensorList& scales, bool wlch) {
  RequireRank(x, wlch ? 4 : 2, wlch ? "[W, L, C, H]" : "[M, K]");
  const FlatSize size = CheckFlattened(x);
  RequireFloat8For(x_scales, x);
  if (IsFloat8(x.dtype) && !x_scales.present) {
    Fail(ErrorKind::kType, x.name,
         " must have dtype bfloat16 unless it comes with scales, but received ", x.dtype);
  }
  CheckScaleRows(x_scales, size);
  Require(fp8_data.size() == scales.size(), scales[0].name, " must have a tensor for each of the ",
          fp8_data.size(), " in ", fp8_data[0].name, ", but has ", scales.size());
  int64_t total = 0;
  for (size_t e = 0; e < fp8_data.size(); ++e) {
    RequireShape(fp8_data[e], {size.columns, kDynamic}, "[K, tokens]");
    RequireDType(fp8_data[e], {DType::kFloat8E4M3});
    const int64_t tokens = fp8_data[e].dim(1);
    Require(IsWholeBlocks(tokens), fp8_data[e].name,
            " must have widths that are multiples of 128, but item ", e, " has ", tokens);
    RequireDType(scales[e], {DType::kFloat32, DType::kInt32});
    const bool packed = scales[e].dtype == DType::kInt32;
    if (scales[e].dtype != DType::kUnknown) {
      RequireShape(scales[e], {ScaleWords(tokens, packed), size.columns},
                   packed ? "[ceil(tokens / 512), K]" : "[tokens / 128, K]");
    }
    total = total == kDynamic || tokens == kDynamic ? kDynamic : total + tokens;
  }
  Require(MayBeEqual({total}, {size.rows}), fp8_data[0].name,
          " must have widths that add up to the ", size.rows, " rows of ", x.name,
          ", but they add up to ", total);
}

void GateDispatchQuantInferMeta(const MetaTensor& x, const MetaTensor& gate_logits,
                                const MetaTensor& corr_bias, int64_t k, int64_t capacity,
                                bool use_pad, MetaTensor* fp8_data, MetaTensor* scales,
                                MetaTensor* combine_weights, MetaTensor* scatter_index,
                                MetaTensor* expert_offset, MetaTensor* expert_id) {
  MetaTensor y;
  MoeGateDispatchInferMeta(x, gate_logits, corr_bias, k, capacity, use_pad, &y, combine_weights,
                           scatter_index, expert_offset, expert_id);
  Require(IsWholeBlocks(CheckFlattened(x).columns), x.name,
          " must have a width H that is a multiple of 128, but received shape ", x.shape);
  InferRuns({y.dim(0), y.dim(1)}, /*transpose=*/false, /*pads=*/false, fp8_data, scales);
}

}  // namespace pmo
