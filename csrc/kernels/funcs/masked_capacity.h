#pragma once

#include "kernels/funcs/for_each.h"

namespace pmo {

// The index is a pair. kept_ids = ids, or -1 from the capacity-th pair of an expert's queue on.
struct KeepWithinCapacity {
  const int32_t* rows;            // packed by expert; negative for a pair with no expert
  const int64_t* running_counts;  // [experts], inclusive
  const int32_t* ids;
  const int64_t* tokens;  // those that are not padding
  double capacity_per_token;
  int32_t* kept_ids;

  PMO_ELEMENT void operator()(int64_t pair) const {
    kept_ids[pair] = -1;
    if (rows[pair] < 0) return;
    const int32_t id = ids[pair];
    const int64_t place = rows[pair] - (id > 0 ? running_counts[id - 1] : 0);
    if (place < capacity_per_token * *tokens) kept_ids[pair] = id;
  }
};

}  // namespace pmo
