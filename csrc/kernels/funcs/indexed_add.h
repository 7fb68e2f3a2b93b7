// Adding rows into a tensor that is held as a list of pieces.
#pragma once

#include <vector>

#include "kernels/funcs/common.h"

namespace pmo {

// totals[index[i]] += rows[i], in place, for i ascending, rounding after each add. A negative index
// is skipped.
template <typename Total, typename T>
struct IndexedAdd {
  const T* rows;  // [count or more, width]
  const int64_t* index;
  int32_t count;
  int64_t width;
  int32_t num_totals;
  Divisor piece_rows;  // of every piece of totals but the last
  FaultSink faults;

  PMO_HOST_DEVICE int32_t Target(int64_t i) const {
    return i < count && index[i] >= 0 && index[i] < num_totals ? index[i] : -1;
  }
  PMO_HOST_DEVICE void Check(int64_t i) const {
    if (index[i] >= num_totals) faults.Report(Fault::kZippedRow, num_totals, index[i], i);
  }
  PMO_HOST_DEVICE Total* RowOf(Total* const* pieces, int32_t target) const {
    const auto [piece, row] = piece_rows.Divide(target);
    return pieces[piece] + row * width;
  }
};

template <typename Total, typename T>
void AddRowsAt(const CpuContext& ctx, const IndexedAdd<Total, T>& add,
               const std::vector<Total*>& pieces);
template <typename Total, typename T>
void AddRowsAt(const GpuContext& ctx, const IndexedAdd<Total, T>& add,
               const std::vector<Total*>& pieces);

}  // namespace pmo

#define PMO_FOR_EACH_INDEXED_ADD(apply) \
  apply(float, float) apply(float, BFloat16) apply(BFloat16, BFloat16)
