// Transformer Engine's permutation.
#include "generated/infermeta.h"
#include "infermeta/routing_checks.h"

namespace pmo {
namespace {

void CheckProbs(const MetaTensor& probs, const Shape& shape, const char* layout) {
  RequireShape(probs, shape, layout);
  RequireDType(probs, {DType::kFloat32, DType::kFloat16, DType::kBFloat16});
}

void InferRowProbs(const MetaTensor& probs, int64_t rows, MetaTensor* row_probs) {
  row_probs->Set({probs.present ? rows : 0}, probs.present ? probs.dtype : DType::kFloat32);
}

void InferRows(const MetaTensor& x, const MetaTensor& scale_inv, int64_t rows, MetaTensor* x_rows,
               MetaTensor* row_scales) {
  const int64_t words = ScaleWords(x.dim(1));
  RequireFloat8For(scale_inv, x);
  RequireShape(scale_inv, {words, x.dim(0)}, "[ceil(H / 128), T]");
  RequireDType(scale_inv, {DType::kFloat32});
  x_rows->Set({rows, x.dim(1)}, x.dtype);
  row_scales->Set(scale_inv.present ? Shape{words, rows} : Shape{0}, DType::kFloat32);
}

// No tokens give no rows, whatever was asked for.
int64_t RowsFor(int64_t tokens, int64_t num_out_tokens) {
  RequireInRange("num_out_tokens", num_out_tokens, 0);
  return tokens > 0 ? num_out_tokens : tokens;
}

// Returns E.
int64_t CheckMaskMap(const MetaTensor& row_id_map, const MetaTensor& pad_offsets) {
  RequireRank(row_id_map, 2, "[T, 2E + 1] (for an index map, pass map_type='index')");
  RequireDType(row_id_map, {DType::kInt32});
  const int64_t width = row_id_map.dim(1);
  Require(width == kDynamic || (width >= 3 && width % 2 == 1), row_id_map.name,
          " must have shape [T, 2E + 1], but received ", row_id_map.shape);
  const int64_t experts = width == kDynamic ? kDynamic : width / 2;
  RequireInt32Count("the number of experts E", experts);
  RequireInt32Count("T * E", MultiplyDims(row_id_map.dim(0), experts));
  RequireShape(pad_offsets, {experts}, "[E]");
  RequireDType(pad_offsets, {DType::kInt64});
  return experts;
}

// Returns T, which only the probabilities or restore_shape can tell.
int64_t CheckIndexMap(const MetaTensor& row_id_map, const MetaTensor& probs,
                      const MetaTensor& pad_offsets, const std::vector<int64_t>& restore_shape) {
  RequireRank(row_id_map, 1, "[K * T] (for a mask map, pass map_type='mask')");
  RequireDType(row_id_map, {DType::kInt32});
  Require(!pad_offsets.present, "pad_offsets must be None for an index map, but received a Tensor");
  const int64_t pairs = row_id_map.dim(0);
  RequireInt32Count("the number of pairs T * K", pairs);
  if (probs.present) {
    RequireRank(probs, 2, "[T, K]");
    CheckProbs(probs, {kDynamic, kDynamic}, "[T, K]");
    RequireShape(row_id_map, {probs.numel()}, "[K * T]");
    RequireInt32Count("the number of tokens T", probs.dim(0));
    return probs.dim(0);
  }
  if (restore_shape.empty()) return pairs;
  const int64_t tokens = restore_shape[0];
  RequireInRange("restore_shape[0]", tokens, 0);
  Require(pairs == kDynamic || (tokens == 0 ? pairs == 0 : pairs % tokens == 0),
          "restore_shape[0] must divide the ", pairs, " entries of row_id_map, but received ",
          tokens);
  return tokens;
}

}  // namespace

void TePermuteByIndexInferMeta(const MetaTensor& x, const MetaTensor& ids, int64_t num_out_tokens,
                               MetaTensor* x_rows, MetaTensor* row_id_map) {
  CheckTokens(x);
  CheckRouteTable(ids, x.dim(0));
  x_rows->Set({num_out_tokens == 0 ? ids.numel() : RowsFor(x.dim(0), num_out_tokens), x.dim(1)},
              x.dtype);
  row_id_map->Set({ids.numel()}, DType::kInt32);
}

void TePermuteByMaskInferMeta(const MetaTensor& x, const MetaTensor& mask, const MetaTensor& probs,
                              const MetaTensor& scale_inv,
                              const std::vector<int64_t>& tokens_per_expert, int64_t align_size,
                              std::optional<int64_t> num_out_tokens, MetaTensor* x_rows,
                              MetaTensor* row_probs, MetaTensor* row_id_map, MetaTensor* row_scales,
                              MetaTensor* pad_offsets, MetaTensor* padded_counts) {
  CheckTokens(x);
  RequireRank(mask, 2, "[T, E]");
  const int64_t tokens = x.dim(0), experts = mask.dim(1);
  RequireShape(mask, {tokens, experts}, "[T, E]");
  RequireDType(mask, {DType::kBool, DType::kInt32});
  Require(experts != 0, mask.name, " must have at least one expert, but received shape ",
          mask.shape);
  RequireInt32Count("the number of experts E", experts);
  RequireInt32Count("T * E", mask.numel());
  CheckProbs(probs, {tokens, experts}, "[T, E]");
  const int64_t rows =
      num_out_tokens ? RowsFor(tokens, *num_out_tokens)
                     : CheckedAlignedRows(tokens_per_expert, experts, "align_size", align_size);
  InferRows(x, scale_inv, rows, x_rows, row_scales);
  InferRowProbs(probs, rows, row_probs);
  row_id_map->Set({tokens, experts == kDynamic ? kDynamic : 2 * experts + 1}, DType::kInt32);
  for (MetaTensor* output : {pad_offsets, padded_counts}) {
    output->Set({num_out_tokens ? 0 : experts}, DType::kInt64);
  }
}

void TePermuteByMapInferMeta(const MetaTensor& x, const MetaTensor& row_id_map,
                             const MetaTensor& pad_offsets, const MetaTensor& scale_inv,
                             int64_t num_out_tokens, MetaTensor* x_rows, MetaTensor* row_scales) {
  CheckTokens(x);
  CheckMaskMap(row_id_map, pad_offsets);
  RequireShape(row_id_map, {x.dim(0), row_id_map.dim(1)}, "[T, 2E + 1]");
  RequireInRange("num_out_tokens", num_out_tokens, 0);
  InferRows(x, scale_inv, num_out_tokens, x_rows, row_scales);
}

void TeUnpermuteWeightedInferMeta(const MetaTensor& rows, const MetaTensor& row_id_map,
                                  const MetaTensor& probs, const MetaTensor& pad_offsets,
                                  const std::vector<int64_t>& restore_shape, bool by_index,
                                  MetaTensor* out) {
  CheckTokens(rows);
  int64_t tokens = kDynamic;
  if (by_index) {
    tokens = CheckIndexMap(row_id_map, probs, pad_offsets, restore_shape);
  } else {
    const int64_t experts = CheckMaskMap(row_id_map, pad_offsets);
    tokens = row_id_map.dim(0);
    CheckProbs(probs, {tokens, experts}, "[T, E]");
  }
  out->Set({tokens, rows.dim(1)}, rows.dtype);
  if (restore_shape.empty()) return;
  MetaTensor restored{"restore_shape"};
  restored.Set(Shape(restore_shape), rows.dtype);
  RequireShape(restored, out->shape, "[T, H]");
}

void TeUnpermuteInferMeta(const MetaTensor& rows, const MetaTensor& row_id_map,
                          const MetaTensor& pad_offsets, const std::vector<int64_t>& restore_shape,
                          bool by_index, MetaTensor* out) {
  TeUnpermuteWeightedInferMeta(rows, row_id_map, {}, pad_offsets, restore_shape, by_index, out);
}

void TeSortChunksInferMeta(const MetaTensor& x, const MetaTensor& split_sizes,
                           const MetaTensor& sorted_index, const MetaTensor& probs,
                           MetaTensor* x_rows, MetaTensor* row_probs, MetaTensor* row_id_map) {
  CheckTokens(x);
  RequireRank(split_sizes, 1, "[C]");
  RequireInt32Count("the number of chunks C", split_sizes.dim(0));
  RequireShape(sorted_index, {split_sizes.dim(0)}, "[C]");
  RequireDType(split_sizes, {DType::kInt32, DType::kInt64});
  RequireDType(sorted_index, {DType::kInt32, DType::kInt64});
  CheckProbs(probs, {x.dim(0)}, "[T]");
  x_rows->Set({x.dim(0), x.dim(1)}, x.dtype);
  InferRowProbs(probs, x.dim(0), row_probs);
  row_id_map->Set({x.dim(0)}, DType::kInt32);
}

}  // namespace pmo
