// Serial: a step's ids take only tens of microseconds.
#include "kernels/funcs/expert_ids.h"

#include <algorithm>

#include "kernels/cpu/loops.h"

namespace pmo {

namespace {

// Both work on a local copy, which cannot alias the output and so stays in registers.

// Returns whether every id was valid.
template <typename T>
PMO_VECTORIZED bool ExpandAll(const ModalityExpansion<T>& given) {
  const ModalityExpansion<T> expansion = given;
  T any_negative = 0;
  const int32_t total = expansion.pairs.total();
#pragma omp simd reduction(| : any_negative)
  for (int32_t pair = 0; pair < total; ++pair) {
    any_negative |= expansion.out[pair] = expansion.Expand(pair);
  }
  return any_negative >= 0;
}

template <typename T, typename Count>
void CountAll(const Histogram<T, Count>& given) {
  const Histogram<T, Count> histogram = given;
#pragma GCC unroll 8
  for (int64_t i = 0; i < histogram.size; ++i) {
    const int64_t bin = histogram.BinOf(histogram.values[i]);
    if (bin >= 0) ++histogram.counts[bin];
  }
}

}  // namespace

template <typename T>
void ExpandModality(const CpuContext&, const ModalityExpansion<T>& expansion) {
  if (ExpandAll(expansion)) return;
  expansion.Report(std::find(expansion.out, expansion.out + expansion.pairs.total(), -1) -
                   expansion.out);
}

void ListRowOwners(const CpuContext&, const RowOwners& owners) {
  for (int64_t expert = 0, row = 0; expert < owners.experts; row += owners.counts[expert++]) {
    std::fill_n(owners.rank + row, owners.counts[expert], expert / owners.experts_per_rank);
    std::fill_n(owners.local_expert + row, owners.counts[expert], expert % owners.experts_per_rank);
  }
}

template <typename T, typename Count>
void CountValues(const CpuContext&, const Histogram<T, Count>& histogram) {
  std::fill_n(histogram.counts, histogram.bins, 0);
  CountAll(histogram);
}

template void ExpandModality(const CpuContext&, const ModalityExpansion<int32_t>&);
template void ExpandModality(const CpuContext&, const ModalityExpansion<int64_t>&);
#define INSTANTIATE(T, Count) \
  template void CountValues(const CpuContext&, const Histogram<T, Count>&);
PMO_FOR_EACH_HISTOGRAM(INSTANTIATE)

}  // namespace pmo
