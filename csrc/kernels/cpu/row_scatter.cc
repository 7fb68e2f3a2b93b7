#include "kernels/funcs/row_scatter.h"

#include <algorithm>

#include "kernels/cpu/loops.h"

namespace pmo {

void ScatterRows(const CpuContext&, const RowScatter& scatter) {
  const auto* source = static_cast<const char*>(scatter.source);
  auto* destination = static_cast<char*>(scatter.destination);
  const int64_t bytes = scatter.row_bytes;
  const int32_t k = scatter.pairs.k;
  cpu::ParallelFor(scatter.pairs.tokens, k * bytes, [&](int64_t token) {
    for (int32_t j = 0; j < k; ++j) {
      const int32_t row = scatter.rows[token * k + j];
      if (row == kNoRow) continue;
      std::copy_n(source + token * bytes, bytes, destination + row * bytes);
      if (scatter.row_token) scatter.row_token[row] = static_cast<int32_t>(token);
    }
  });
  for (const RowRange* gap = scatter.gaps; gap != scatter.gaps + scatter.num_gaps; ++gap) {
    cpu::ParallelFor(gap->end - gap->begin, bytes, [&](int64_t offset) {
      const int64_t row = gap->begin + offset;
      std::fill_n(destination + row * bytes, bytes, 0);
      if (scatter.row_token) scatter.row_token[row] = scatter.pairs.tokens;
    });
  }
}

}  // namespace pmo
