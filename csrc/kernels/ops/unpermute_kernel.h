// The dispatcher's ways to collapse rows into tokens, and the gradients of both directions.
#pragma once

#include "kernels/funcs/permute.h"
#include "kernels/funcs/unpermute.h"
#include "kernels/funcs/value_checks.h"

namespace pmo {

// The gradient of a permute. Absent and FP8 gradients count as zeros.
template <typename T, typename Context>
void SumCopies(const Context& ctx, const RowMap& map, const Tensor& rows, Tensor* out,
               const FaultSink& map_faults = {}) {
  if constexpr (sizeof(T) > 1) {
    if (rows.present) {
      return UnpermuteRows(
          ctx, RowUnpermute<T>{{map}, rows.data<T>(), out->dim(1), out->data<T>(), map_faults});
    }
  }
  FillZero(ctx, out);
}

// The gradients of a weighted sum. An absent one counts as zeros.
template <typename T, typename Context>
void WeightedSumGrad(const Context& ctx, const RowTerms& terms, const Tensor& rows,
                     const Tensor& out_grad, Tensor* rows_grad, Tensor* weights_grad) {
  FillZero(ctx, weights_grad);
  if (!out_grad.present || !terms.weights) return FillZero(ctx, rows_grad);
  UnpermuteRowsGrad(ctx, RowUnpermuteGrad<T>{terms, rows.data<T>(), out_grad.data<T>(), rows.dim(1),
                                             rows_grad->data<T>(), TypedPtrOf(*weights_grad)});
}

inline MappedPairs RoutedPairs(const Tensor& rowmap, const Tensor& route, int64_t rows) {
  return {RowMap::ByToken(rowmap, rows), Route::Of(route, rowmap.dim(1))};
}

inline RowTerms WeightedByRow(const RowMap& map, const Tensor& row_probs) {
  return {map, TypedPtrOf(row_probs), /*weights_by_row=*/true};
}

template <typename T, typename Context>
void MoePermuteBackwardKernel(const Context& ctx, const Tensor& route, const Tensor& rowmap,
                              const Tensor& rows_grad, const Tensor& row_probs_grad, Tensor* x_grad,
                              Tensor* probs_grad) {
  SumCopies<T>(ctx, RowMap::ByToken(rowmap, rows_grad.dim(0)), rows_grad, x_grad);
  if (!row_probs_grad.present) return FillZero(ctx, probs_grad);
  const MappedPairs pairs = RoutedPairs(rowmap, route, row_probs_grad.dim(0));
  ForEach(ctx, pairs.total(),
          PullValues{pairs, TypedPtrOf(*probs_grad), TypedPtrOf(row_probs_grad)}, Start::kAtOnce);
}

template <typename T, typename Context>
void UnpermuteWithProbs(const Context& ctx, const Tensor& rows, const Tensor& rowmap,
                        const Tensor& route, const Tensor& row_probs, bool weighted, Tensor* tokens,
                        Tensor* probs) {
  const MappedPairs pairs = RoutedPairs(rowmap, route, rows.dim(0));
  const RowTerms terms = weighted ? WeightedByRow(pairs.map, row_probs) : RowTerms{pairs.map};
  UnpermuteRows(ctx, RowUnpermute<T>{terms, rows.data<T>(), rows.dim(1), tokens->data<T>(),
                                     ctx.Faults(rowmap.name)});
  const PullValues pull{pairs, TypedPtrOf(*probs), TypedPtrOf(row_probs)};
  CheckEach(ctx, pairs.total(), CheckedPullValues{pull, ctx.Faults(route.name)}, Start::kAtOnce);
}

template <typename T, typename Context>
void MoeUnpermuteKernel(const Context& ctx, const Tensor& rows, const Tensor& rowmap,
                        const Tensor& route, const Tensor& row_probs, Tensor* tokens,
                        Tensor* probs) {
  UnpermuteWithProbs<T>(ctx, rows, rowmap, route, row_probs, /*weighted=*/false, tokens, probs);
}

template <typename T, typename Context>
void MoeUnpermuteWeightedKernel(const Context& ctx, const Tensor& rows, const Tensor& rowmap,
                                const Tensor& route, const Tensor& row_probs, Tensor* tokens,
                                Tensor* probs) {
  UnpermuteWithProbs<T>(ctx, rows, rowmap, route, row_probs, /*weighted=*/true, tokens, probs);
}

template <typename T, typename Context>
void TokensWeightedZipKernel(const Context& ctx, const Tensor& rows, const Tensor& row_probs,
                             const Tensor& rowmap, Tensor* tokens) {
  const RowMap map = RowMap::ByToken(rowmap, rows.dim(0));
  UnpermuteRows(ctx, RowUnpermute<T>{WeightedByRow(map, row_probs), rows.data<T>(), rows.dim(1),
                                     tokens->data<T>(), ctx.Faults(rowmap.name)});
}

template <typename Context>
void AddProbsGrad(const Context& ctx, const MappedPairs& pairs, const Tensor& probs_grad,
                  Tensor* row_probs_grad) {
  if (!probs_grad.present) return;
  ForEach(ctx, pairs.total(),
          PushValues{pairs, TypedPtrOf(probs_grad), TypedPtrOf(*row_probs_grad), /*adds=*/true});
}

template <typename T, typename Context>
void MoeUnpermuteBackwardKernel(const Context& ctx, const Tensor& rowmap, const Tensor& route,
                                const Tensor& tokens_grad, const Tensor& probs_grad,
                                Tensor* rows_grad, Tensor* row_probs_grad) {
  const MappedPairs pairs = RoutedPairs(rowmap, route, rows_grad->dim(0));
  FillZero(ctx, row_probs_grad);
  AddProbsGrad(ctx, pairs, probs_grad, row_probs_grad);
  if (!tokens_grad.present) {
    CheckDistinctRows(ctx, rowmap.name, pairs.map);
    return FillZero(ctx, rows_grad);
  }
  PermuteRows(ctx, PermuteByMap(ctx, rowmap.name, pairs.map, tokens_grad, rows_grad));
}

template <typename T, typename Context>
void MoeUnpermuteWeightedBackwardKernel(const Context& ctx, const Tensor& rows,
                                        const Tensor& rowmap, const Tensor& route,
                                        const Tensor& row_probs, const Tensor& tokens_grad,
                                        const Tensor& probs_grad, Tensor* rows_grad,
                                        Tensor* row_probs_grad) {
  const MappedPairs pairs = RoutedPairs(rowmap, route, rows.dim(0));
  CheckDistinctRows(ctx, rowmap.name, pairs.map);
  WeightedSumGrad<T>(ctx, WeightedByRow(pairs.map, row_probs), rows, tokens_grad, rows_grad,
                     row_probs_grad);
  AddProbsGrad(ctx, pairs, probs_grad, row_probs_grad);
}

}  // namespace pmo
