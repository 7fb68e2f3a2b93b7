// Integer work on expert ids and counts.
#pragma once

#include "kernels/funcs/common.h"

namespace pmo {

template <typename T>
struct ModalityExpansion {
  const T* ids;
  PairCount pairs;
  int32_t group_size;  // 0 if ids are not within groups; k * group_size fits int32
  int32_t experts_per_modality;
  int32_t modality;
  T* out;
  FaultSink faults;
  Divisor by_modality{experts_per_modality};

  // -1 if the id is negative or the result does not fit int32. Branch-free, so that it vectorises.
  PMO_HOST_DEVICE T Expand(int32_t pair) const {
    const T given = ids[pair];
    const uint32_t id =
        static_cast<uint32_t>(given) + pairs.by_k.Divide(pair).remainder * group_size;
    // id / n * 2n + modality * n + id % n is id plus this.
    const uint32_t shift =
        (static_cast<uint32_t>(by_modality.Divide(id & INT32_MAX).quotient) + modality) *
        experts_per_modality;
    // No sum here wraps unless one of its terms has reached 2^31.
    const bool invalid =
        (static_cast<std::make_unsigned_t<T>>(given) | id | shift | (id + shift)) >> 31;
    return static_cast<int32_t>(id + shift) | -int32_t{invalid};
  }

  PMO_HOST_DEVICE void Report(int32_t pair) const {
    const auto [token, choice] = pairs.by_k.Divide(pair);
    faults.Report(Fault::kModalityId, ids[pair], choice, token);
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

// A GPU reads the values early, so fence first if this call has written them.
template <typename T, typename Count>
void CountValues(const CpuContext& ctx, const Histogram<T, Count>& histogram);
template <typename T, typename Count>
void CountValues(const GpuContext& ctx, const Histogram<T, Count>& histogram);

}  // namespace pmo

#define PMO_FOR_EACH_HISTOGRAM(apply) \
  apply(int32_t, int32_t) apply(int32_t, int64_t) apply(int64_t, int32_t) apply(int64_t, int64_t)
