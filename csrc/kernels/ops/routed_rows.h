// An expert layer's rows: one for each pair that has an expert, grouped by expert with no padding.
// The rows that follow the last group belong to no pair, and may hold anything.
#pragma once

#include "kernels/funcs/groups.h"
#include "kernels/funcs/permute.h"
#include "kernels/funcs/unpermute.h"

namespace pmo {

template <typename Context>
class RoutedRows {
 public:
  RoutedRows(const Context& ctx, const Tensor& pair_rows, const Tensor& counts,
             const Tensor& pair_weights, int64_t rows)
      : ctx_(ctx),
        map_(RowMap::ByToken(pair_rows, rows)),
        groups_{TypedPtrOf(counts), static_cast<int32_t>(counts.dim(0)), map_.num_rows},
        weights_(ScratchTensor(ctx, {rows}, DType::kFloat32)) {
    ClearWords(ctx, weights_.memory, rows * sizeof(float));
    ForEach(ctx, map_.pairs.total(),
            PushValues{{map_}, TypedPtrOf(pair_weights), TypedPtrOf(weights_)});
  }

  const Groups& groups() const { return groups_; }
  const Tensor& weights() const { return weights_; }

  // Copies each token to its rows, and with it any block-major scales.
  void Permute(const Tensor& tokens, Tensor* rows, const Tensor& scales = {},
               Tensor* row_scales = nullptr) const {
    RowPermute permute = PermuteByFullMap(map_, tokens, rows);
    CarryScales(scales, row_scales, /*transposed=*/true, &permute);
    PermuteRows(ctx_, permute);
  }

  // Each row's token, or 0.
  const int64_t* TokensOfRows() const {
    int64_t* tokens = ctx_.template Scratch<int64_t>(groups_.rows);
    ClearWords(ctx_, tokens, groups_.rows * sizeof(int64_t));
    ForEach(ctx_, map_.pairs.total(), ListTokens{map_, tokens});
    return tokens;
  }

  template <typename T>
  void Unpermute(const Tensor& rows, Tensor* tokens) const {
    ctx_.Fence();
    UnpermuteRows(ctx_, RowUnpermute<T>{{map_}, rows.data<T>(), rows.dim(1), tokens->data<T>()});
  }

  void UnpermuteValues(const Tensor& by_row, const Tensor& by_pair) const {
    ForEach(ctx_, map_.pairs.total(), PullValues{{map_}, TypedPtrOf(by_pair), TypedPtrOf(by_row)});
  }

 private:
  const Context& ctx_;
  const RowMap map_;
  const Groups groups_;
  const Tensor weights_;
};

}  // namespace pmo
