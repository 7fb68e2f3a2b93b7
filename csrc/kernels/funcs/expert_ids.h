// Integer work on expert ids and counts.
#pragma once

#include "kernels/funcs/common.h"

namespace pmo {

template <typename T>
struct ModalityExpansion {
  const T* ids;
  int64_t size;
  int64_t k;
  int64_t group_size;  // 0 if ids are not within groups
  int64_t experts_per_modality;
  int64_t modality;
  T* out;

  // -1 if the id is negative or the result does not fit int32.
  PMO_HOST_DEVICE T Expand(int64_t element) const {
    if (ids[element] < 0 || ids[element] > INT32_MAX) return -1;
    int64_t id = ids[element] + element % k * group_size;
    if (id > INT32_MAX) return -1;
    const int64_t n = experts_per_modality;
    if (n > 0) id = (id / n * 2 + modality) * n + id % n;
    return id > INT32_MAX ? -1 : static_cast<T>(id);
  }
};

// Expert g takes the next counts[g] of `total` entries.
struct RowOwners {
  const int64_t* counts;
  int64_t experts;
  int32_t experts_per_rank;
  int32_t total;
  int32_t* rank;
  int32_t* local_expert;
};

template <typename T, typename Count>
struct Histogram {
  const T* values;
  int64_t size;
  int64_t low;
  int32_t bins;
  Count* counts;

  // -1 if out of range. Unsigned arithmetic cannot overflow, and folds both comparisons into one.
  PMO_HOST_DEVICE int32_t BinOf(T value) const {
    const uint64_t offset = static_cast<uint64_t>(int64_t{value}) - static_cast<uint64_t>(low);
    return offset < static_cast<uint64_t>(bins) ? static_cast<int32_t>(offset) : -1;
  }
};

template <typename T>
void ExpandModality(const CpuContext& ctx, const ModalityExpansion<T>& expansion);
template <typename T>
void ExpandModality(const GpuContext& ctx, const ModalityExpansion<T>& expansion);

void ListRowOwners(const CpuContext& ctx, const RowOwners& owners);
void ListRowOwners(const GpuContext& ctx, const RowOwners& owners);

template <typename T, typename Count>
void CountValues(const CpuContext& ctx, const Histogram<T, Count>& histogram);
template <typename T, typename Count>
void CountValues(const GpuContext& ctx, const Histogram<T, Count>& histogram);

}  // namespace pmo

#define PMO_FOR_EACH_HISTOGRAM(apply) \
  apply(int32_t, int32_t) apply(int32_t, int64_t) apply(int64_t, int32_t) apply(int64_t, int64_t)
