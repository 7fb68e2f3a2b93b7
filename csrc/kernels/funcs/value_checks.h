// Functors that check index values, for CheckEach. Kernels that load the values anyway call them
// directly, which saves a launch.
#pragma once

#include "kernels/funcs/fill.h"
#include "kernels/funcs/for_each.h"
#include "kernels/funcs/row_map.h"

namespace pmo {

// Ids are -1 or an expert, and no token names one twice. The index is a pair.
struct RouteCheck {
  Route route;
  FaultSink faults;

  PMO_ELEMENT void operator()(int64_t pair) const {
    const auto [token, slot] = route.pairs.by_k.Divide(pair);
    const int32_t id = route.ids[pair];
    if (id == -1) return;
    if (!route.IsExpert(id)) return faults.Report(Fault::kExpertId, route.experts, id, token);
    if (route.Names(id, token, 0, slot))
      faults.Report(Fault::kRepeatedExpert, route.experts, id, token);
  }
};

template <typename Context>
void CheckRoute(const Context& ctx, const char* name, const Route& route) {
  CheckEach(ctx, route.pairs.total(), RouteCheck{route, ctx.Faults(name)});
}

// The index is a cell of [tokens, experts].
struct MaskCheck {
  const int32_t* mask;
  Divisor by_experts;
  FaultSink faults;

  PMO_ELEMENT void operator()(int64_t cell) const {
    if (mask[cell] == 0 || mask[cell] == 1) return;
    faults.Report(Fault::kMaskValue, mask[cell], by_experts.Divide(cell).quotient);
  }
};

// Entries are -1 or a row. The index is a pair of the map.
struct MapCheck {
  RowMap map;
  FaultSink faults;
  float* marks = nullptr;  // if set, a row's is raised from 0 to 1, and no row may be named twice

  PMO_ELEMENT void operator()(int64_t pair) const {
    const auto [token, slot] = map.pairs.by_k.Divide(pair);
    const int32_t k = map.pairs.k, slots = map.listed ? map.Entry(token, int64_t{2} * k) : k;
    if (slot == 0 && (slots < 0 || slots > k)) faults.Report(Fault::kSlotCount, k, slots, token);
    const int32_t entry = slot < slots ? map.Entry(token, slot) : kNoRow;
    if (entry == kNoRow) return;
    const int32_t column = map.Column(token, slot), row = map.RowOfEntry(token, slot, entry);
    if (column < 0 || column >= k) return faults.Report(Fault::kListedExpert, k, column, token);
    if (row == kNoRow) {
      return faults.Report(map.pad_offsets ? Fault::kPaddedMapRow : Fault::kMapRow, map.first_row,
                           int64_t{map.first_row} + map.num_rows, entry, token);
    }
    if (marks && backend::Exchange(marks + row, 1) != 0) {
      faults.Report(Fault::kRepeatedRow, entry, token);
    }
  }
};

template <typename Context>
void CheckMap(const Context& ctx, const char* name, const RowMap& map) {
  CheckEach(ctx, map.pairs.total(), MapCheck{map, ctx.Faults(name)});
}

// Also refuses a row that is named twice. Returns 1 for each row that is named, and 0 for the
// others and for any spare rows after them.
template <typename Context>
float* CheckDistinctRows(const Context& ctx, const char* name, const RowMap& map,
                         int32_t spare_rows = 0) {
  const int64_t rows = int64_t{map.num_rows} + spare_rows;
  float* marks = ctx.template Scratch<float>(rows);
  ClearWords(ctx, marks, rows * sizeof(float));
  CheckEach(ctx, map.pairs.total(), MapCheck{map, ctx.Faults(name), marks});
  return marks;
}

// A tensor of counts equals its copy from the host. The index is an element.
struct SameCountsCheck {
  const int64_t* listed;
  const int64_t* counts;
  FaultSink faults;

  PMO_ELEMENT void operator()(int64_t i) const {
    if (listed[i] != counts[i]) faults.Report(Fault::kCountMismatch, i, listed[i], counts[i]);
  }
};

}  // namespace pmo
