// out[g] = the sum over group g's rows r of factors[r] * source[source_rows[r]]: a bias's gradient.
#pragma once

#include "kernels/funcs/groups.h"
#include "kernels/funcs/quant.h"

namespace pmo {

struct GroupSum {
  QuantSource source;  // plain values or FP8 data
  Groups groups;
  TypedPtr out;                          // [groups, columns]
  const int64_t* source_rows = nullptr;  // null means r
  const float* factors = nullptr;        // null means 1
};

void SumGroups(const CpuContext& ctx, const GroupSum& sum);
void SumGroups(const GpuContext& ctx, const GroupSum& sum);

}  // namespace pmo
