// out[g] = the sum over group g's rows r of factors[r] * source[source_rows[r]]: a bias's gradient.
#pragma once

#include "kernels/funcs/groups.h"
#include "kernels/funcs/quant.h"
#include "kernels/funcs/row_map.h"

namespace pmo {

struct GroupSum {
  QuantSource source;  // plain values or FP8 data
  Groups groups;
  TypedPtr out;                          // [groups, columns]; null if unwanted
  const int64_t* source_rows = nullptr;  // null means r
  const float* factors = nullptr;        // null means 1
  // If set, the same reads also give the factors' gradients: each row's dot product with its
  // group's bias, as a share for each 128 columns. The tail's shares are not written.
  TypedPtr bias = {};       // [groups, columns]
  float* shares = nullptr;  // [blocks, rows]
};

// Adds its row's shares to a pair's value. The index is a pair.
struct AddShares {
  RowMap map;
  const float* shares;
  int32_t blocks;
  float* by_pair;

  PMO_ELEMENT void operator()(int64_t pair) const {
    const auto [token, slot] = map.pairs.by_k.Divide(pair);
    const int32_t row = map.Row(token, slot);
    if (row == kNoRow) return;
    float total = 0;
    for (int64_t block = 0; block < blocks; ++block) total += shares[block * map.num_rows + row];
    by_pair[pair] += total;
  }
};

void SumGroups(const CpuContext& ctx, const GroupSum& sum);
void SumGroups(const GpuContext& ctx, const GroupSum& sum);

}  // namespace pmo
