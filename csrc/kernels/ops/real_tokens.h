// What an op does about padding. The host never learns which tokens are real.
#pragma once

#include "kernels/funcs/permute.h"

namespace pmo {

template <typename Context>
class RealTokens {
 public:
  // `mask` is false or 0 for padding, and is not empty.
  RealTokens(const Context& ctx, const Tensor& mask)
      : ctx_(ctx),
        tokens_(mask.numel()),
        one_each_{tokens_, 1},
        count_(ctx.template Scratch<int64_t>(1)) {
    RowPlan real = OneQueue();
    real.counts = count_;
    if (mask.dtype == DType::kBool) {
      real.bool_mask = mask.data<bool>();
    } else {
      // An integer is not 0 if one of its 32-bit words is not.
      const int32_t words = SizeOf(mask.dtype) / sizeof(int32_t);
      const int32_t* is_zero = HasZero(mask.data<int32_t>(), tokens_ * words, 1);
      real.int_mask = HasZero(is_zero, tokens_, words);
    }
    PlanRows(ctx, real);

    zeros_ = NewIntegers(tokens_);
    ClearWords(ctx, zeros_, tokens_ * sizeof(int32_t));
    RowPlan all = OneQueue();  // in which a token's row is its own index
    all.expert_id = zeros_;
    PlanRows(ctx, all);
    own_rows_ = NewIntegers(tokens_);
    ForEach(ctx, tokens_, KeepPlacedIds{real.rows, all.rows, own_rows_});
  }

  // One int64 on the device.
  TypedPtr count() const { return TypedPtrAt(count_); }

  // Copies each real token's row. Padding gets -1 in int32, and 0 in another dtype.
  void Keep(const void* rows, Tensor* out) const {
    out->dtype == DType::kInt32 ? FillMinusOne(ctx_, out) : FillZero(ctx_, out);
    ctx_.Fence();  // a GPU reads the rows early
    PermuteRows(ctx_, {RowMap::ByToken(one_each_, own_rows_, tokens_), rows, out->memory, tokens_,
                       out->dim(-1) * SizeOf(out->dtype)});
    ctx_.Fence();
  }

  // [T, 1]: 0, or -1 for padding.
  void WriteIdsOfOneExpert(Tensor* ids) const {
    ForEach(ctx_, tokens_, KeepPlacedIds{own_rows_, zeros_, ids->data<int32_t>()});
  }

 private:
  int32_t* NewIntegers(int64_t count) const { return ctx_.template Scratch<int32_t>(count); }

  RowPlan OneQueue() const {
    RowPlan plan{one_each_, /*experts=*/1};
    plan.layout = RowLayout::Packed(1, tokens_);
    plan.rows = NewIntegers(tokens_);
    return plan;
  }

  // 1 for each row of the table that holds a 0, and 0 for the others.
  const int32_t* HasZero(const int32_t* values, int32_t rows, int32_t columns) const {
    const PairCount table{rows, columns};
    int32_t* found = NewIntegers(rows);
    ForEach(ctx_, rows, ToMultihot{Route{table, values, 1}, Divisor(1), nullptr, found});
    return found;
  }

  const Context& ctx_;
  const int32_t tokens_;
  const PairCount one_each_;
  int64_t* const count_;
  int32_t* zeros_;
  int32_t* own_rows_;  // each token's index, or kNoRow for padding
};

}  // namespace pmo
