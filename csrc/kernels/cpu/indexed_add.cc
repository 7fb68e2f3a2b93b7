#include "kernels/funcs/indexed_add.h"

#include "kernels/cpu/convert.h"
#include "kernels/cpu/loops.h"

namespace pmo {
namespace {

constexpr int64_t kColumnsPerTask = 512;

template <typename Total, typename T>
PMO_VECTORIZED void AddInto(Total* totals, const T* row, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    totals[i] = cpu::NarrowSum<Total>(cpu::Widen(totals[i]) + cpu::Widen(row[i]));
  }
}

}  // namespace

// Threads share out the columns, so that repeated indices add up in order.
template <typename Total, typename T>
void AddRowsAt(const CpuContext&, const IndexedAdd<Total, T>& add,
               const std::vector<Total*>& pieces) {
  for (int32_t i = 0; i < add.count; ++i) add.Check(i);
  const auto add_columns = [&](int64_t task) {
    const int64_t first = task * kColumnsPerTask;
    for (int32_t i = 0; i < add.count; ++i) {
      if (add.Target(i) < 0) continue;
      AddInto(add.RowOf(pieces.data(), add.Target(i)) + first, add.rows + i * add.width + first,
              Min(kColumnsPerTask, add.width - first));
    }
  };
  cpu::ParallelFor(CeilDiv(add.width, kColumnsPerTask), add.count * kColumnsPerTask, add_columns);
}

#define INSTANTIATE(Total, T)                                             \
  template void AddRowsAt(const CpuContext&, const IndexedAdd<Total, T>&, \
                          const std::vector<Total*>&);
PMO_FOR_EACH_INDEXED_ADD(INSTANTIATE)

}  // namespace pmo
