// The dispatcher's ops on probabilities and indices alone.
#include "generated/infermeta.h"
#include "infermeta/routing_checks.h"

namespace pmo {
namespace {

void InferZippedProbs(const TensorList& pieces, const MetaTensor& rowmap, const MetaTensor& route,
                      MetaTensor* probs) {
  int64_t rows = 0;
  for (const Tensor& piece : pieces) {
    CheckRowValues(piece, kDynamic);
    if (piece.numel() != kDynamic) rows += piece.numel();
    RequireInt32Count("the number of rows U", rows);
  }
  CheckRowmap(rowmap, kDynamic, kDynamic);
  probs->Set({rowmap.dim(0), CheckRouteTable(route, rowmap.dim(0))}, pieces[0].dtype);
}

void CheckMultihot(const MetaTensor& route, int64_t seqlen, int64_t topk, int64_t num_experts) {
  RequireSize("topk", topk, CheckRouteTable(route, kDynamic), "the number of slots K");
  RequireSize("seqlen", seqlen, route.dim(0), "the number of tokens T");
  RequireInRange("num_experts", num_experts, 1);
  RequireInt32Count("seqlen * num_experts", seqlen * num_experts);
}

}  // namespace

void ProbsTopkGuidedUnzipInferMeta(const MetaTensor& probs, const MetaTensor& route,
                                   const MetaTensor& rowmap, int64_t rows, int64_t num_experts,
                                   int64_t topk, MetaTensor* row_probs) {
  RequireSize("topk", topk, CheckRouteTable(route, kDynamic), "the number of slots K");
  RequireShape(probs, {route.dim(0), topk}, "[T, K]");
  RequireInRange("num_experts", num_experts, 1);
  CheckRowmap(rowmap, route.dim(0), num_experts);
  RequireInRange("total_unzipped_token_num", rows, 0);
  row_probs->Set({rows}, probs.dtype);
}

void TokensZipProbInferMeta(const TensorList& pieces, const MetaTensor& rowmap,
                            const MetaTensor& route, MetaTensor* probs) {
  InferZippedProbs(pieces, rowmap, route, probs);
  Require(rowmap.dim(1) == kDynamic || rowmap.dim(1) == static_cast<int64_t>(pieces.size()),
          pieces[0].name, " must have a tensor for each of the ", rowmap.dim(1),
          " experts, but has ", pieces.size());
}

void TokensZipProbSeqSubbatchInferMeta(const TensorList& pieces, const MetaTensor& rowmap,
                                       const MetaTensor& route, int64_t subbatch_rows,
                                       MetaTensor* probs) {
  InferZippedProbs(pieces, rowmap, route, probs);
  RequireInRange("subbatch_rows", subbatch_rows, 1, kDynamic);
  for (const Tensor& piece : pieces) {
    const int64_t rows = piece.dim(0);
    Require(rows == kDynamic || rows == subbatch_rows ||
                (&piece == &pieces.back() && rows < subbatch_rows),
            piece.name, " must be cut every subbatch_rows = ", subbatch_rows, " rows, but piece ",
            &piece - pieces.data(), " has ", rows);
  }
}

void TokensUnzipSliceInferMeta(const MetaTensor& rowmap, int64_t num_experts, int64_t rows,
                               int64_t start_idx, int64_t end_idx, std::optional<int64_t> tokens,
                               MetaTensor* row_token) {
  RequireInRange("num_experts", num_experts, 1);
  CheckRowmap(rowmap, tokens.value_or(kDynamic), num_experts);
  RequireInRange("total_unzipped_rows", rows, 0);
  RequireInRange("start_idx", start_idx, 0, kDynamic);
  RequireInRange("end_idx", end_idx, start_idx, kDynamic);
  row_token->Set({rows}, DType::kInt64);
}

void FusedTopkToMultihotInferMeta(const MetaTensor& route, const MetaTensor& probs, int64_t seqlen,
                                  int64_t topk, int64_t num_experts, MetaTensor* hot,
                                  MetaTensor* hot_probs) {
  CheckMultihot(route, seqlen, topk, num_experts);
  RequireShape(probs, {seqlen, topk}, "[T, K]");
  RequireDType(probs, {DType::kFloat32});
  hot->Set({seqlen, num_experts}, DType::kInt32);
  hot_probs->Set(probs.present ? hot->shape : Shape{0}, DType::kFloat32);
}

void FusedMultihotProbBacktoTopkInferMeta(const MetaTensor& route, const MetaTensor& hot_probs,
                                          int64_t seqlen, int64_t topk, int64_t num_experts,
                                          MetaTensor* probs) {
  CheckMultihot(route, seqlen, topk, num_experts);
  RequireShape(hot_probs, {seqlen, num_experts}, "[T, E]");
  probs->Set({seqlen, topk}, DType::kFloat32);
}

}  // namespace pmo
