// The per-token sum of rows, and its gradient.
#pragma once

#include "kernels/funcs/row_map.h"
#include "kernels/funcs/typed_ptr.h"
#include "kernels/funcs/value_checks.h"

namespace pmo {

// Which rows each token sums, and with what factors.
struct RowTerms {
  RowMap map;
  TypedPtr weights = {};        // [tokens, k]; null means 1
  bool weights_by_row = false;  // they are [num_rows] instead

  // The gate dispatch ops mark a dropped pair by its weight, not in the map: a term of factor 0 is
  // not read, and its entry may be anything.
  bool zero_drops = false;
  bool switches = false;        // a weight only switches its term on (factor 1) or off (factor 0)
  float off_up_to = 0;          // the largest magnitude that switches it off
  bool skips_past_end = false;  // an entry past the last row is legal, and adds nothing

  // `row` matters only with weights_by_row.
  PMO_HOST_DEVICE int32_t WeightIndex(int32_t token, int32_t slot, int32_t row) const {
    return weights_by_row ? row : token * map.pairs.k + map.Column(token, slot);
  }

  template <typename Real>
  PMO_ELEMENT Real Factor(int32_t weight_index) const {
    if (!weights) return 1;
    const Real weight = weights.Load<Real>(weight_index);
    if (!switches) return weight;
    const float value = static_cast<float>(weight);
    return value >= -off_up_to && value <= off_up_to ? 0 : 1;
  }

  // The row that the pair adds, or kNoRow.
  template <typename Real>
  PMO_ELEMENT int32_t LiveRow(int32_t pair) const {
    const auto [token, slot] = map.pairs.by_k.Divide(pair);
    const int32_t row = map.Row(token, slot);
    return zero_drops && Factor<Real>(pair) == 0 ? kNoRow : row;
  }
  template <typename Real>
  PMO_ELEMENT Real FactorOfPair(int32_t pair, int32_t row) const {
    const auto [token, slot] = map.pairs.by_k.Divide(pair);
    return Factor<Real>(WeightIndex(token, slot, row));
  }
};

// Checks the map of a sum. The index is a pair.
template <typename Real>
struct TermCheck {
  RowTerms terms;
  FaultSink faults;

  PMO_ELEMENT void operator()(int64_t pair) const {
    const RowMap& map = terms.map;
    if (!terms.zero_drops) return MapCheck{map, faults}(pair);
    const auto [token, choice] = map.pairs.by_k.Divide(pair);
    const int32_t entry = map.Entry(token, choice);
    if (entry >= 0 && (entry < map.num_rows || terms.skips_past_end)) return;
    if (terms.Factor<Real>(pair) == 0) return;
    faults.Report(Fault::kLiveIndex, map.num_rows, entry, choice, token);
  }
};

// out[s] = sum over j of factor(s, j) * rows[row(s, j)], by fused multiply-adds from +0, in
// ascending j, and then addend[s]. Without weights, a token's only term is copied bit for bit.
//
// The inputs are inputs of the op: on a GPU they are read while an earlier kernel still runs.
template <typename T>
struct RowUnpermute {
  RowTerms terms;
  const T* rows;  // [num_rows, width]
  int64_t width;
  T* out;                     // [tokens, width]
  FaultSink map_faults = {};  // off for a map that the package has made
  const T* addend = nullptr;  // [tokens, width], and may be `out`; not with zero_drops
  int64_t out_gap = 0;        // elements between the tokens of those two

  PMO_HOST_DEVICE int64_t out_pitch() const { return width + out_gap; }
};

// rows_grad[r] = sum over the pairs that name row r, in ascending order, of factor * out_grad[s].
// The inputs are inputs of the op: on a GPU they are read while an earlier kernel still runs.
template <typename T>
struct RowUnpermuteGrad {
  RowTerms terms;
  const T* rows;  // needed only for the last two outputs
  const T* out_grad;
  int64_t width;
  T* rows_grad;
  // With zero_drops, at most one of these is set, and it covers every pair, whatever its weight.
  // Without, weights_grad is set and has been zeroed, and only pairs that have a row write to it.
  TypedPtr weights_grad = {};  // laid out as the weights: dot(out_grad[s], rows[row(s, j)])
  T* weight_terms = nullptr;   // [tokens, k, width]: the same products, not summed
  FaultSink map_faults = {};   // only with zero_drops
};

template <typename T>
void UnpermuteRows(const CpuContext& ctx, const RowUnpermute<T>& sum);
template <typename T>
void UnpermuteRows(const GpuContext& ctx, const RowUnpermute<T>& sum);

template <typename T>
void UnpermuteRowsGrad(const CpuContext& ctx, const RowUnpermuteGrad<T>& grad);
template <typename T>
void UnpermuteRowsGrad(const GpuContext& ctx, const RowUnpermuteGrad<T>& grad);

}  // namespace pmo
