// Lists, for each row, the items that add to it, so that one block can add them in ascending order
// and no float is ever added atomically.
#pragma once

#include "kernels/funcs/fill.h"
#include "kernels/gpu/common/block.cuh"
#include "kernels/gpu/common/launch.cuh"

namespace pmo::gpu {

// A linked list in no fixed order. Links are item numbers plus one, so that cleared memory is
// empty.
struct Claims {
  int32_t count;
  int32_t head;
};

// items.Target(i) is the row of item i, or -1, also for an i past the last item. items.Check(i)
// reports any fault of an item that has no row. Both are called while an earlier kernel still runs.
struct ClaimLists {
  Claims* of_row;
  int32_t* next;  // by item

  // The row's lowest claimant above `after`, which must exist. Walking the list costs its length
  // each time, so for a long one the warp searches the items instead.
  template <typename Items>
  PMO_DEVICE int32_t Next(const Items& items, int32_t row, Claims claims, int32_t after) const {
    constexpr int kLongestWalk = 32;
    if (claims.count <= kLongestWalk) {
      int32_t lowest = INT32_MAX;
      for (int32_t link = claims.head; link != 0; link = next[link - 1]) {
        if (link - 1 > after) lowest = Min(lowest, link - 1);
      }
      return lowest;
    }
    for (int64_t first = after + 1;; first += kWarpSize) {
      const LaneMask found = Ballot(items.Target(first + Lane()) == row);
      if (found) return first + FirstLane(found);
    }
  }
};

template <typename Items>
__global__ void ClaimKernel(const Items items, const int32_t count, const ClaimLists lists) {
  PdlLaunchDependents();
  const int32_t row = items.Target(GlobalThread());
  if (row < 0 && GlobalThread() < count) items.Check(GlobalThread());
  PdlWait();
  if (row < 0) return;
  atomicAdd(&lists.of_row[row].count, 1);
  lists.next[GlobalThread()] = atomicExch(&lists.of_row[row].head, GlobalThread() + 1);
}

template <typename Items>
ClaimLists ListClaims(const GpuContext& ctx, const Items& items, int32_t count, int32_t rows) {
  constexpr int kThreads = 256;
  const ClaimLists lists{ctx.Scratch<Claims>(rows), ctx.Scratch<int32_t>(count)};
  ClearWords(ctx, lists.of_row, rows * sizeof(Claims));
  Launch(ctx, ClaimKernel<Items>, {CeilDiv(count, kThreads), kThreads}, items, count, lists);
  return lists;
}

}  // namespace pmo::gpu
