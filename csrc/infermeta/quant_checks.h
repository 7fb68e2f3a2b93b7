// Rules that the quantising and SwiGLU ops share.
#pragma once

#include "infermeta/checks.h"

namespace pmo {

// The size of a tensor whose leading axes are flattened.
struct FlatSize {
  int64_t rows;
  int64_t columns;

  FlatSize Transposed() const { return {columns, rows}; }
};

// For [..., N].
FlatSize CheckFlattened(const MetaTensor& x);
// For [..., 2I]; gives I columns.
FlatSize CheckGateAndUp(const MetaTensor& x);

// x's shape, with another last size.
Shape WithWidth(const MetaTensor& x, int64_t width);

// One for each row of x: flat or in x's leading shape, either with or without a last axis of 1.
void CheckRowProbs(const MetaTensor& probs, const MetaTensor& x);

void RequireClampValue(float clamp_value);

// Row-major scales of 1x128 blocks, which may have rows to spare.
void CheckScaleRows(const MetaTensor& scales, const FlatSize& fp8_data, bool packed = false);

}  // namespace pmo
