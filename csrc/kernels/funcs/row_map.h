// Where each token's copies lie in a buffer of rows. Every library's map is a view of this kind:
//
//   by token    [T, K] or [T, E]  a slot is a choice, or an expert
//   by choice   [K, T]
//   listed      [T, 2E + 1]       Transformer Engine's: n rows, their n experts from column E on,
//                                 and n last
//
// Maps come from callers, so a value that is out of range is read as "no row".
#pragma once

#include "kernels/funcs/common.h"

namespace pmo {

inline constexpr int32_t kNoRow = -1;

struct RowMap {
  PairCount pairs;  // tokens, and slots for each
  const int32_t* entries;
  int64_t token_stride;
  int32_t slot_stride;
  int32_t num_rows;
  int32_t first_row = 0;  // the entry that means row 0
  bool listed = false;
  const int64_t* pad_offsets = nullptr;  // if listed: [E], added to the entries of each expert
  RankInterleave interleave = {};

  static RowMap ByToken(PairCount pairs, const int32_t* entries, int64_t rows) {
    return {pairs, entries, pairs.k, 1, static_cast<int32_t>(Min<int64_t>(rows, INT32_MAX))};
  }
  static RowMap ByToken(const Tensor& table, int64_t rows) {
    return ByToken(PairsOf(table), table.data<int32_t>(), rows);
  }
  static RowMap ByChoice(PairCount pairs, const int32_t* entries, int64_t rows) {
    RowMap map = ByToken(pairs, entries, rows);
    map.token_stride = 1;
    map.slot_stride = pairs.tokens;
    return map;
  }
  static RowMap Listed(const Tensor& table, const Tensor& pad_offsets, int64_t rows) {
    const PairCount pairs{static_cast<int32_t>(table.dim(0)),
                          static_cast<int32_t>(table.dim(1) / 2)};
    RowMap map = ByToken(pairs, table.data<int32_t>(), rows);
    map.token_stride = table.dim(1);
    map.listed = true;
    if (pad_offsets.numel() > 0) map.pad_offsets = pad_offsets.data<int64_t>();
    return map;
  }

  PMO_HOST_DEVICE int32_t Entry(int32_t token, int64_t slot) const {
    return entries[token * token_stride + slot * slot_stride];
  }
  PMO_HOST_DEVICE bool InRange(int32_t entry) const {
    return entry >= first_row && entry - first_row < num_rows;
  }

  // The token's slots from this one on are unused.
  PMO_HOST_DEVICE int32_t Slots(int32_t token) const {
    return listed ? Min(Entry(token, int64_t{2} * pairs.k), pairs.k) : pairs.k;
  }
  // The slot's column in a [tokens, k] table of weights.
  PMO_HOST_DEVICE int32_t Column(int32_t token, int32_t slot) const {
    return listed ? Entry(token, int64_t{pairs.k} + slot) : slot;
  }

  PMO_HOST_DEVICE int32_t RowOfEntry(int32_t token, int32_t slot, int32_t entry) const {
    if (!InRange(entry)) return kNoRow;
    if (!listed) return interleave(entry - first_row);
    const int32_t expert = Column(token, slot);
    if (expert < 0 || expert >= pairs.k) return kNoRow;
    const int64_t offset = pad_offsets ? pad_offsets[expert] : 0;
    return offset >= 0 && offset < num_rows - entry ? entry + offset : kNoRow;
  }
  PMO_HOST_DEVICE int32_t Row(int32_t token, int64_t slot) const {
    return slot < Slots(token) ? RowOfEntry(token, slot, Entry(token, slot)) : kNoRow;
  }
};

// Each token's experts, [tokens, k]. A slot is unused if its id is outside [0, experts).
struct Route {
  PairCount pairs;
  const int32_t* ids;
  int32_t experts;

  static Route Of(const Tensor& table, int64_t experts) {
    return {PairsOf(table), table.data<int32_t>(), static_cast<int32_t>(experts)};
  }

  PMO_HOST_DEVICE bool IsExpert(int32_t id) const { return id >= 0 && id < experts; }

  // Whether one of the token's slots in [begin, end) names the expert.
  PMO_HOST_DEVICE bool Names(int32_t expert, int32_t token, int32_t begin, int32_t end) const {
    bool found = false;
    for (int32_t slot = begin; slot < end; ++slot) found |= ids[token * pairs.k + slot] == expert;
    return found;
  }
  // -1 if the slot is unused, or repeats an earlier one.
  PMO_HOST_DEVICE int32_t Expert(int32_t token, int32_t slot) const {
    const int32_t id = ids[token * pairs.k + slot];
    const bool repeats = Names(id, token, 0, slot);
    return IsExpert(id) && !repeats ? id : -1;
  }
};

}  // namespace pmo
