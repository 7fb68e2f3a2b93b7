// Consecutive groups of rows, whose sizes are in the device's memory.
#pragma once

#include "infermeta/group_checks.h"
#include "kernels/funcs/fill.h"
#include "kernels/funcs/for_each.h"

namespace pmo {

// The rows that follow the last group are the tail. A negative size counts as 0, and the groups end
// where the rows do, so no size leads outside a tensor.
struct Groups {
  TypedPtr sizes;  // if null, each group has `each` rows
  int32_t count = 0;
  int32_t rows = 0;
  int32_t each = 0;
  int32_t alignment = 1;  // a power of two, to which each size is rounded up

  static Groups Even(int64_t count, int64_t each) {
    return {{},
            static_cast<int32_t>(count),
            static_cast<int32_t>(count * each),
            static_cast<int32_t>(each)};
  }

  // At most `rows`. The caller cuts it to what the earlier groups have left.
  PMO_ELEMENT int32_t Size(int32_t group) const {
    const int64_t size =
        Min<int64_t>(Max<int64_t>(sizes ? sizes.LoadInteger(group) : each, 0), rows);
    return Min<int64_t>((size + alignment - 1) & -alignment, rows);
  }
};

// For CheckAsTeam.
struct GroupSizesCheck {
  Groups groups;
  FaultSink faults;

  template <typename Team>
  PMO_ELEMENT void operator()(const Team& team, int64_t) const {
    int64_t total = 0;
    for (int64_t group = team.rank(); group < groups.count; group += team.size()) {
      const int64_t size = groups.sizes.LoadInteger(group);
      if (size < 0 || size >= kGemmLimit) {
        faults.Report(Fault::kGroupSize, group, size);
      } else {
        total += RoundUp(size, groups.alignment);
      }
    }
    total = team.Sum(total);
    if (total > groups.rows && team.rank() == 0) {
      faults.Report(groups.alignment == 1 ? Fault::kGroupTotal : Fault::kPaddedGroupTotal,
                    groups.rows, total, groups.alignment);
    }
  }
};

// The sizes are a tensor or, if that is absent, a list.
template <typename Context>
Groups GroupsOf(const Context& ctx, const Tensor& tensor, const std::vector<int64_t>& list,
                int64_t rows, int32_t alignment = 1) {
  Groups groups{TypedPtrOf(tensor),
                static_cast<int32_t>(tensor.present ? tensor.dim(0) : list.size()),
                static_cast<int32_t>(rows), 0, alignment};
  if (!tensor.present) {
    groups.sizes = TypedPtrAt(Upload(ctx, std::vector<int32_t>(list.begin(), list.end())));
  } else {
    CheckAsTeam(ctx, GroupSizesCheck{groups, ctx.Faults(tensor.name)});
  }
  return groups;
}

}  // namespace pmo
