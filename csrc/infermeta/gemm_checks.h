// Rules that the GEMMs share.
#pragma once

#include "infermeta/group_checks.h"

namespace pmo {

// For x of [M, K] and its weights. Returns the GEMM's shape, [M, N].
Shape CheckRowGemm(const MetaTensor& x, const MetaTensor& weight, int64_t groups,
                   bool trans_weight);

// [groups, rows, columns], within the limits.
Shape StackedShape(int64_t groups, int64_t rows, int64_t columns);

// A given output.
void CheckOut(const MetaTensor& out, const Shape& shape, std::initializer_list<DType> dtypes);

// The dtype asked for, which is `fallback` if left at None.
DType CheckOutDType(DType out_dtype, DType fallback, std::initializer_list<DType> dtypes);

}  // namespace pmo
