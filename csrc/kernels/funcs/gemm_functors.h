// The small work around GEMMs.
#pragma once

#include "core/quant_block.h"
#include "kernels/funcs/for_each.h"
#include "kernels/funcs/row_map.h"

namespace pmo {

struct FillOnes {
  TypedPtr values;

  PMO_ELEMENT void operator()(int64_t i) const { values.Store(i, 1.f); }
};

// Brings a bias or an adapter into the dtype that its GEMM takes.
struct ScaleAndCast {
  TypedPtr values;
  float factor;
  TypedPtr out;

  PMO_ELEMENT void operator()(int64_t i) const { out.Store(i, factor * values.Load(i)); }
};

// The index is a row.
struct LabelCheck {
  const int32_t* labels;
  int64_t experts;
  FaultSink faults;

  PMO_ELEMENT void operator()(int64_t row) const {
    const int32_t label = labels[row], first = labels[row / kQuantBlock * kQuantBlock];
    if (label == -1) return;
    if (label < 0 || label >= experts) return faults.Report(Fault::kLabel, experts, row, label);
    if (label != first) faults.Report(Fault::kLabelBlock, kQuantBlock, row, label, first);
  }
};

// From a label for each row to a group for each block of 128 rows. A block's first row speaks for
// it. The first block of a run of equal labels takes all of the run, so that tiles can span blocks.
struct GroupLabelledRows {
  const int32_t* labels;
  int32_t rows;
  int32_t* sizes;
  int32_t* matrices;

  template <typename Team>
  PMO_ELEMENT void operator()(Team team, int64_t block) const {
    const int32_t first = block * kQuantBlock, label = labels[first];
    int32_t end = first;
    for (bool goes_on = block == 0 || labels[first - kQuantBlock] != label; goes_on;) {
      const int32_t row = end + team.rank() * kQuantBlock;
      const uint32_t others = team.Where(row >= rows || labels[row] != label);
      goes_on = others == 0;
      end = goes_on ? end + team.size() * kQuantBlock : team.FromFirst(others, row);
    }
    if (team.rank() != 0) return;
    sizes[block] = Min(end, rows) - first;
    matrices[block] = label;
  }
};

// Each expert's `capacity` rows become two groups: those in use, and the rest, with no matrix.
struct GroupMaskedRows {
  const int32_t* counts;
  int32_t capacity;
  int32_t* sizes;
  int32_t* matrices;
  FaultSink faults;

  PMO_ELEMENT void operator()(int64_t expert) const {
    const int32_t count = counts[expert], used = Min(Max(count, 0), capacity);
    if (count != used) faults.Report(Fault::kGroupSize, expert, count, capacity + 1);
    sizes[2 * expert] = used;
    sizes[2 * expert + 1] = capacity - used;
    matrices[2 * expert] = expert;
    matrices[2 * expert + 1] = -1;
  }
};

// Zeroes the rows whose label is not their block's.
struct ClearStrayRows {
  const int32_t* labels;
  TypedPtr out;
  int32_t columns;

  template <typename Team>
  PMO_ELEMENT void operator()(Team team, int64_t row) const {
    if (labels[row] == labels[row / kQuantBlock * kQuantBlock]) return;
    for (int32_t c = team.rank(); c < columns; c += team.size())
      out.StoreBits(row * columns + c, 0);
  }
};

}  // namespace pmo
