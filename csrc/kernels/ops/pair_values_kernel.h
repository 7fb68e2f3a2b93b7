// The dispatcher's ops on probabilities and indices alone.
#pragma once

#include "kernels/ops/unpermute_kernel.h"

namespace pmo {

template <typename T, typename Context>
void ProbsTopkGuidedUnzipKernel(const Context& ctx, const Tensor& probs, const Tensor& route,
                                const Tensor& rowmap, Tensor* row_probs) {
  const MappedPairs pairs = RoutedPairs(rowmap, route, row_probs->dim(0));
  CheckRoute(ctx, route.name, pairs.route);
  CheckDistinctRows(ctx, rowmap.name, pairs.map);
  FillZero(ctx, row_probs);
  ForEach(ctx, pairs.total(), PushValues{pairs, TypedPtrOf(probs), TypedPtrOf(*row_probs)});
}

template <typename T, typename Context>
void TokensZipProbKernel(const Context& ctx, const TensorList& row_probs, const Tensor& rowmap,
                         const Tensor& route, Tensor* probs) {
  std::vector<ListPiece> pieces;
  int64_t rows = 0;
  for (const Tensor& piece : row_probs) {
    if (piece.numel() > 0) pieces.push_back({piece.memory, rows});
    rows += piece.numel();
  }
  const MappedPairs pairs = RoutedPairs(rowmap, route, rows);
  CheckRoute(ctx, route.name, pairs.route);
  CheckMap(ctx, rowmap.name, pairs.map);
  ForEach(
      ctx, pairs.total(),
      PullValues{
          pairs, TypedPtrOf(*probs), {}, Upload(ctx, pieces), static_cast<int32_t>(pieces.size())});
}

template <typename T, typename Context>
void TokensUnzipSliceKernel(const Context& ctx, const Tensor& rowmap, int64_t start, int64_t end,
                            Tensor* row_token) {
  RowMap map = RowMap::ByToken(rowmap, row_token->dim(0));
  CheckDistinctRows(ctx, rowmap.name, map);
  map.first_row = static_cast<int32_t>(Min<int64_t>(start, map.num_rows));
  map.num_rows = static_cast<int32_t>(Min<int64_t>(end, map.num_rows)) - map.first_row;
  FillMinusOne(ctx, row_token);
  ForEach(ctx, map.pairs.total(), ListTokens{map, row_token->data<int64_t>()});
}

template <typename T, typename Context>
void FusedTopkToMultihotKernel(const Context& ctx, const Tensor& route, const Tensor& probs,
                               Tensor* hot, Tensor* hot_probs) {
  ForEach(ctx, hot->numel(),
          ToMultihot{Route::Of(route, hot->dim(1)), Divisor(hot->dim(1)), probs.data<float>(),
                     hot->data<int32_t>(), hot_probs->data<float>()});
}

template <typename T, typename Context>
void FusedMultihotProbBacktoTopkKernel(const Context& ctx, const Tensor& route,
                                       const Tensor& hot_probs, Tensor* probs) {
  ForEach(ctx, probs->numel(),
          FromMultihot{Route::Of(route, hot_probs.dim(1)), hot_probs.data<float>(),
                       probs->data<float>()});
}

}  // namespace pmo
