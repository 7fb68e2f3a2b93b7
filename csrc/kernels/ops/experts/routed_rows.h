// An expert layer's rows: one for each pair that has an expert, grouped by expert with no padding.
// The rows that follow the last group belong to no pair, and may hold anything.
//
// Dense rows are the tokens themselves, which all go to one expert. They have no map to follow.
#pragma once

#include "core/borrowed_memory.h"
#include "kernels/funcs/gemm_functors.h"
#include "kernels/funcs/groups.h"
#include "kernels/funcs/permute.h"
#include "kernels/funcs/unpermute.h"

namespace pmo {

template <typename Context>
class RoutedRows {
 public:
  // With no `pair_rows` they are dense. `spare` is an output that is written only after their use.
  RoutedRows(const Context& ctx, const Tensor& pair_rows, const Tensor& counts, int64_t rows,
             const Tensor& spare = {})
      : ctx_(ctx),
        dense_(!pair_rows.present),
        map_(dense_ ? RowMap{} : RowMap::ByToken(pair_rows, rows)),
        groups_(dense_ ? Groups::Even(1, rows)
                       : Groups{TypedPtrOf(counts), static_cast<int32_t>(counts.dim(0)),
                                map_.num_rows}),
        spare_(ctx, spare) {}

  bool dense() const { return dense_; }
  const RowMap& map() const { return map_; }
  const Groups& groups() const { return groups_; }
  int64_t count() const { return groups_.rows; }
  // Large buffers come from these two, so that they can lie in the spare memory.
  Tensor Scratch(const Shape& shape, DType dtype) const { return spare_.Take(shape, dtype); }
  Tensor Scratch(int64_t width, DType dtype) const { return Scratch({count(), width}, dtype); }

  // Each row's value, or 0. If `by_pair` is absent, all are 1.
  Tensor PermuteValues(const Tensor& by_pair) const {
    if (dense_ && by_pair.present) return ViewOf(by_pair.memory, {count()}, DType::kFloat32);
    if (!by_pair.present) {
      const Tensor ones = ScratchTensor(ctx_, {count()}, DType::kFloat32);
      ForEach(ctx_, count(), FillOnes{TypedPtrOf(ones)});
      return ones;
    }
    // The GEMMs will ask for the rows' tokens, so the same two launches list those.
    const int64_t token_slots = RoundUp(count(), 2);  // which keeps the values aligned
    const int64_t bytes = token_slots * sizeof(int64_t) + count() * sizeof(float);
    tokens_ = reinterpret_cast<int64_t*>(ctx_.template Scratch<uint8_t>(bytes));
    const Tensor by_row = ViewOf(tokens_ + token_slots, {count()}, DType::kFloat32);
    ClearWords(ctx_, tokens_, bytes);
    ForEach(
        ctx_, map_.pairs.total(),
        PushValuesAndTokens{{{map_}, TypedPtrOf(by_pair), TypedPtrOf(by_row)}, {map_, tokens_}});
    return by_row;
  }

  // Copies each token to its rows, and with it any scales, which become block-major. This and
  // the two that follow TokensOfRows are not for dense rows.
  void Permute(const Tensor& tokens, Tensor rows, const Tensor& scales = {},
               bool block_major = false, Tensor row_scales = {}) const {
    RowPermute permute = PermuteByFullMap(map_, tokens, &rows);
    CarryScales(scales, &row_scales, block_major, &permute);
    if (scales.present)
      permute.metadata.row_scales = ScaleTable::Of(row_scales, /*transposed=*/true);
    PermuteRows(ctx_, permute);
  }

  // Each row's token, or 0. Null for dense rows.
  const int64_t* TokensOfRows() const {
    if (tokens_ || dense_) return tokens_;
    tokens_ = ctx_.template Scratch<int64_t>(count());
    ClearWords(ctx_, tokens_, count() * sizeof(int64_t));
    ForEach(ctx_, map_.pairs.total(), ListTokens{map_, tokens_});
    return tokens_;
  }

  // Sums each token's rows, times its pairs' weights if given, and any addend. That may be
  // `tokens`. Rows that are narrower than the tokens give their columns from `first_column` on.
  void Unpermute(const Tensor& rows, Tensor tokens, const Tensor& weights, const Tensor& addend,
                 int64_t first_column = 0) const {
    ctx_.Fence();
    VisitDType<float, Float16, BFloat16>(rows.dtype, [&](auto element) {
      using T = decltype(element);
      RowUnpermute<T> sum{{map_, TypedPtrOf(weights)},
                          rows.data<T>(),
                          rows.dim(1),
                          tokens.data<T>() + first_column};
      if (addend.memory) sum.addend = addend.data<T>() + first_column;
      sum.out_gap = tokens.dim(1) - rows.dim(1);
      UnpermuteRows(ctx_, sum);
    });
  }

  void UnpermuteValues(const Tensor& by_row, const Tensor& by_pair) const {
    ForEach(ctx_, map_.pairs.total(), PullValues{{map_}, TypedPtrOf(by_pair), TypedPtrOf(by_row)});
  }

 private:
  const Context& ctx_;
  const bool dense_;
  const RowMap map_;
  const Groups groups_;
  mutable BorrowedMemory spare_;
  mutable int64_t* tokens_ = nullptr;
};

}  // namespace pmo
