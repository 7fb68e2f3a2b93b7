// Finds the few slots of a token that name a row, in a map that may have one for every expert.
#pragma once

#include "kernels/funcs/row_map.h"
#include "kernels/gpu/common/block.cuh"

namespace pmo::gpu {

struct LiveSlot {
  int32_t slot;
  int32_t row;         // kNoRow if there are too few, or if a listed map is wrong
  bool saw_bad_value;  // anywhere among those that this lane read
};

// Gives lane l the token's live slot number skip + l, and returns how many the token has. `list` is
// the warp's own kWarpSize places in shared memory.
PMO_DEVICE int32_t FindLiveSlots(const RowMap& map, int32_t token, int32_t skip, int2* list,
                                 LiveSlot* mine) {
  constexpr int kInFlight = 8;
  const uint32_t slots = Max(map.Slots(token), 0);
  const int32_t* entries = map.entries + token * map.token_stride;
  int32_t total = 0;
  bool bad = map.listed && map.Entry(token, int64_t{2} * map.pairs.k) != slots;
  SyncWarp();
#pragma unroll 1
  for (uint32_t start = 0; start < slots; start += kInFlight * kWarpSize) {
    const uint32_t first = start + Lane();
    const int32_t* next = entries + int64_t{first} * map.slot_stride;
    int32_t entry[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i, next += int64_t{kWarpSize} * map.slot_stride) {
      entry[i] = LoadIf(first + i * kWarpSize < slots, next);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (start + i * kWarpSize >= slots) break;
      const bool named = first + i * kWarpSize < slots && map.InRange(entry[i]);
      bad |= first + i * kWarpSize < slots && !named && entry[i] != kNoRow;
      const LaneMask live = Ballot(named);
      const uint32_t place = total + Popcount(live & LowerLanes()) - skip;
      if (named && place < kWarpSize) {
        list[place] = {static_cast<int32_t>(first + i * kWarpSize), entry[i]};
      }
      total += Popcount(live);
    }
  }
  SyncWarp();
  *mine = {0, kNoRow, bad};
  if (skip + Lane() < total) {
    const int2 found = list[Lane()];
    *mine = {found.x, map.RowOfEntry(token, found.x, found.y)};
    mine->saw_bad_value = bad || mine->row == kNoRow;
  }
  return total;
}

}  // namespace pmo::gpu
