#include "kernels/funcs/expert_ids.h"

#include <algorithm>

#include "kernels/cpu/loops.h"

namespace pmo {

template <typename T>
void ExpandModality(const CpuContext&, const ModalityExpansion<T>& expansion) {
  T* out = expansion.out;
  cpu::ParallelFor(expansion.size, 1, [&](int64_t i) { out[i] = expansion.Expand(i); });
  const int64_t bad = std::find(out, out + expansion.size, -1) - out;
  if (bad == expansion.size) return;
  Fail(ErrorKind::kValue, "expert_id must be at least 0 and expand to less than 2^31, but is ",
       expansion.ids[bad], " for choice ", bad % expansion.k, " of token ", bad / expansion.k);
}

void ListRowOwners(const CpuContext&, const RowOwners& owners) {
  for (int64_t expert = 0, row = 0; expert < owners.experts; row += owners.counts[expert++]) {
    std::fill_n(owners.rank + row, owners.counts[expert], expert / owners.experts_per_rank);
    std::fill_n(owners.local_expert + row, owners.counts[expert], expert % owners.experts_per_rank);
  }
}

// Serial: about one cycle or two per id, so a step's ids take less time than waking threads.
template <typename T, typename Count>
void CountValues(const CpuContext&, const Histogram<T, Count>& shared) {
  // A local copy cannot alias the counts, so its fields stay in registers.
  const Histogram<T, Count> histogram = shared;
  std::fill_n(histogram.counts, histogram.bins, 0);
  for (int64_t i = 0; i < histogram.size; ++i) {
    const int32_t bin = histogram.BinOf(histogram.values[i]);
    if (bin >= 0) ++histogram.counts[bin];
  }
}

template void ExpandModality(const CpuContext&, const ModalityExpansion<int32_t>&);
template void ExpandModality(const CpuContext&, const ModalityExpansion<int64_t>&);
#define INSTANTIATE(T, Count) \
  template void CountValues(const CpuContext&, const Histogram<T, Count>&);
PMO_FOR_EACH_HISTOGRAM(INSTANTIATE)

}  // namespace pmo
