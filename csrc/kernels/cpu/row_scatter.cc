#include "kernels/funcs/row_scatter.h"

#include <algorithm>

#include "kernels/cpu/loops.h"

namespace pmo {

void ScatterRows(const CpuContext&, const RowScatter& scatter) {
  const auto* source = static_cast<const char*>(scatter.source);
  auto* destination = static_cast<char*>(scatter.destination);
  const int64_t bytes = scatter.row_bytes;
  const RowMap& map = scatter.map;
  cpu::ParallelFor(map.pairs.tokens, map.pairs.k * (bytes + 1), [&](int64_t token) {
    for (int32_t slot = 0; slot < map.Slots(token); ++slot) {
      const int32_t row = map.Row(token, slot);
      if (row != kNoRow) std::copy_n(source + token * bytes, bytes, destination + row * bytes);
    }
    if (scatter.notes.any()) scatter.notes.WriteToken(cpu::Team{}, map, token);
  });

  const auto zero = [&](int64_t row) {
    std::fill_n(destination + row * bytes, bytes, 0);
    scatter.notes.WriteGap(cpu::Team{}, row, map.pairs.tokens);
  };
  for (const RowRange* gap = scatter.gaps; gap != scatter.gaps + scatter.num_gaps; ++gap) {
    cpu::ParallelFor(gap->end - gap->begin, bytes, [&](int64_t i) { zero(gap->begin + i); });
  }
  cpu::ParallelFor(scatter.marks ? scatter.num_rows : 0, bytes, [&](int64_t row) {
    if (scatter.marks.Load(row) == 0) zero(row);
  });
}

}  // namespace pmo
