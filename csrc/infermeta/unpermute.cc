// The dispatcher's ops that collapse rows into tokens.
#include <algorithm>

#include "generated/infermeta.h"
#include "infermeta/routing_checks.h"

namespace pmo {
namespace {

void InferSum(const MetaTensor& rows, const MetaTensor& row_probs, const MetaTensor& rowmap,
              int64_t tokens, int64_t experts, MetaTensor* out) {
  CheckTokens(rows);
  RequireInRange("num_experts", experts, 1);
  CheckRowmap(rowmap, kDynamic, experts);
  RequireSize("total_zipped_tokens", tokens, rowmap.dim(0), "the rowmap's number of tokens T");
  CheckRowValues(row_probs, rows.dim(0));
  RequireDType(row_probs, {DType::kFloat32, DType::kBFloat16});
  out->Set({tokens, rows.dim(1)}, rows.dtype);
}

}  // namespace

void TokensZipInferMeta(const MetaTensor& rows, const MetaTensor& rowmap, const MetaTensor& route,
                        const MetaTensor& row_probs, int64_t tokens, int64_t num_experts,
                        MetaTensor* out, MetaTensor* probs) {
  InferSum(rows, row_probs, rowmap, tokens, num_experts, out);
  probs->Set({tokens, CheckRouteTable(route, tokens)}, row_probs.dtype);
}

void MoeUnpermuteInferMeta(const MetaTensor& rows, const MetaTensor& rowmap,
                           const MetaTensor& route, const MetaTensor& row_probs, int64_t tokens,
                           int64_t num_experts, MetaTensor* out, MetaTensor* probs) {
  RequireDType(row_probs, {DType::kFloat32});
  TokensZipInferMeta(rows, rowmap, route, row_probs, tokens, num_experts, out, probs);
}

void TokensWeightedZipInferMeta(const MetaTensor& rows, const MetaTensor& row_probs,
                                const MetaTensor& rowmap, int64_t tokens, int64_t num_experts,
                                MetaTensor* out) {
  InferSum(rows, row_probs, rowmap, tokens, num_experts, out);
}

void TokensZipUniqueAddInferMeta(const TensorList& totals, const MetaTensor& rows,
                                 const MetaTensor& index, int64_t zipped_rows,
                                 int64_t subbatch_rows) {
  CheckTokens(rows);
  RequireInRange("zipped_rows", zipped_rows, 1);
  const int64_t piece_rows =
      subbatch_rows <= 0 ? zipped_rows : std::min(subbatch_rows, zipped_rows);
  const int64_t pieces = BlocksIn(zipped_rows, piece_rows);
  Require(static_cast<int64_t>(totals.size()) == pieces, totals[0].name, " must have ceil(",
          zipped_rows, " / ", piece_rows, ") = ", pieces, " pieces, but has ", totals.size());
  for (int64_t i = 0; i < pieces; ++i) {
    RequireShape(totals[i], {std::min(piece_rows, zipped_rows - i * piece_rows), rows.dim(1)},
                 pieces == 1 ? "[zipped_rows, H]" : "[its share of zipped_rows, H]");
  }
  RequireDType(rows, {DType::kFloat32, DType::kBFloat16});
  if (totals[0].dtype == DType::kBFloat16) RequireSameDType(rows, totals[0]);
  RequireRank(index, 1, "[n]");
  RequireDType(index, {DType::kInt64});
  Require(rows.dim(0) == kDynamic || index.dim(0) <= rows.dim(0), rows.name,
          " must have a row for each of the ", index.dim(0), " indices, but has ", rows.dim(0));
}

void MergeSubbatchCastInferMeta(const TensorList& pieces, DType dtype, MetaTensor* out) {
  if (dtype != DType::kFloat32 && dtype != DType::kBFloat16) {
    Fail(ErrorKind::kType, "dtype must be float32 or bfloat16, but received ", dtype);
  }
  Shape shape = pieces[0].has_shape ? pieces[0].shape : Shape{kDynamic};
  Require(!shape.empty(), pieces[0].name,
          " must hold tensors of rank 1 or more, but received shape ", shape);
  shape[0] = kDynamic;
  int64_t rows = 0;
  for (const Tensor& piece : pieces) {
    RequireShape(piece, shape, "[any, ...] like its first piece");
    rows = rows == kDynamic || piece.dim(0) == kDynamic ? kDynamic : rows + piece.dim(0);
  }
  shape[0] = rows;
  out->Set(shape, dtype);
}

}  // namespace pmo
