// The per-token sum of rows, and its gradient.
#pragma once

#include "kernels/funcs/row_plan.h"

namespace pmo {

// Which rows each token sums, and with what factors. W is the type of the weights.
template <typename W>
struct RowTerms {
  PairCount pairs;
  const W* weights;         // [tokens, k]
  bool unweighted = false;  // a weight only switches its term on (factor 1) or off (factor 0)
  float off_up_to = 0;      // the largest magnitude that switches it off
  const int32_t* index;     // [tokens, k], or [k, tokens]
  bool choice_major = false;
  int32_t num_rows;
  bool skips_past_end = false;  // an index past the last row is legal, and adds nothing
  RankInterleave interleave = {};

  template <typename Real>
  PMO_HOST_DEVICE Real Factor(Real weight) const {
    if (!unweighted) return weight;
    const float value = static_cast<float>(weight);
    return value >= -off_up_to && value <= off_up_to ? 0 : 1;
  }

  PMO_HOST_DEVICE int32_t Index(int32_t token, int32_t choice) const {
    return index[choice_major ? choice * pairs.tokens + token : token * pairs.k + choice];
  }

  // kNoRow if the index is out of range.
  PMO_HOST_DEVICE int32_t Row(int32_t token, int32_t choice) const {
    const int32_t value = Index(token, choice);
    return value >= 0 && value < num_rows ? interleave(value) : kNoRow;
  }
};

// out[s] = sum over j of factor(s, j) * rows[row(s, j)], in ascending j. A term of factor 0 is not
// read. The inputs are inputs of the op: on a GPU they are read while an earlier kernel still runs.
template <typename T, typename W>
struct RowSum {
  RowTerms<W> terms;
  const T* rows;  // [num_rows, width]
  int64_t width;
  T* out;  // [tokens, width]
};

// rows_grad[r] = sum over the pairs that name row r, in ascending order, of factor * out_grad[s].
// The inputs are inputs of the op: on a GPU they are read while an earlier kernel still runs.
template <typename T>
struct RowSumGrad {
  RowTerms<T> terms;
  const T* rows;  // needed only for the last two outputs
  const T* out_grad;
  int64_t width;
  T* rows_grad;
  // At most one of these is set. They cover every pair, whatever its weight.
  T* weights_grad = nullptr;  // [tokens, k]: dot(out_grad[s], rows[row(s, j)])
  T* weight_terms = nullptr;  // [tokens, k, width]: the same products, not summed
};

template <typename T, typename W>
void SumRows(const CpuContext& ctx, const RowSum<T, W>& sum);
template <typename T, typename W>
void SumRows(const GpuContext& ctx, const RowSum<T, W>& sum);

template <typename T>
void SumRowsGrad(const CpuContext& ctx, const RowSumGrad<T>& grad);
template <typename T>
void SumRowsGrad(const GpuContext& ctx, const RowSumGrad<T>& grad);

}  // namespace pmo

// Every (T, W) that an op uses.
#define PMO_FOR_EACH_ROW_SUM(apply)                                                           \
  apply(float, float) apply(double, double) apply(Float16, Float16) apply(BFloat16, BFloat16) \
      apply(double, float) apply(Float16, float) apply(BFloat16, float)
