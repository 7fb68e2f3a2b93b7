// The dispatcher's ops on tokens that are held as a list of pieces.
#pragma once

#include "kernels/funcs/cast.h"
#include "kernels/funcs/indexed_add.h"

namespace pmo {

template <typename Total, typename Context>
void TokensZipUniqueAddKernel(const Context& ctx, const TensorList& totals, const Tensor& rows,
                              const Tensor& index, int64_t num_totals) {
  std::vector<Total*> pieces;
  for (const Tensor& piece : totals) pieces.push_back(static_cast<Total*>(piece.memory));
  VisitDType<BFloat16, Total>(rows.dtype, [&](auto element) {
    using T = decltype(element);
    AddRowsAt(ctx,
              IndexedAdd<Total, T>{rows.data<T>(), index.data<int64_t>(),
                                   static_cast<int32_t>(index.dim(0)), rows.dim(1),
                                   static_cast<int32_t>(num_totals), Divisor(totals[0].dim(0)),
                                   ctx.Faults(index.name)},
              pieces);
  });
}

template <typename T, typename Context>
void MergeSubbatchCastKernel(const Context& ctx, const TensorList& pieces, Tensor* out) {
  VisitDType<float, BFloat16>(out->dtype, [&](auto element) {
    auto* destination = out->data<decltype(element)>();
    for (const Tensor& piece : pieces) {
      CastElements(ctx, piece.data<T>(), piece.numel(), destination);
      destination += piece.numel();
    }
  });
}

}  // namespace pmo
