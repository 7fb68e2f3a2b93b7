#include "kernels/funcs/permute.h"

#include <algorithm>

#include "kernels/cpu/loops.h"

namespace pmo {

void PermuteRows(const CpuContext&, const RowPermute& permute) {
  const auto* source = static_cast<const char*>(permute.source);
  auto* destination = static_cast<char*>(permute.destination);
  const int64_t bytes = permute.row_bytes;
  const RowMap& map = permute.map;
  cpu::ParallelFor(map.pairs.tokens, map.pairs.k * (bytes + 1), [&](int64_t token) {
    for (int32_t slot = 0; slot < map.Slots(token); ++slot) {
      const int32_t row = map.Row(token, slot);
      if (row != kNoRow) std::copy_n(source + token * bytes, bytes, destination + row * bytes);
    }
    if (permute.metadata.any()) permute.metadata.WriteToken(cpu::Team{}, map, token);
  });

  const auto zero = [&](int64_t row) {
    std::fill_n(destination + row * bytes, bytes, 0);
    permute.metadata.WriteGap(cpu::Team{}, row, map.pairs.tokens);
  };
  for (const RowRange* gap = permute.gaps; gap != permute.gaps + permute.num_gaps; ++gap) {
    cpu::ParallelFor(gap->end - gap->begin, bytes, [&](int64_t i) { zero(gap->begin + i); });
  }
  cpu::ParallelFor(permute.marks ? permute.num_rows : 0, bytes, [&](int64_t row) {
    if (permute.marks.Load(row) == 0) zero(row);
  });
}

}  // namespace pmo
