// Functors that move one value for each pair of a map. Unless one says otherwise, its index is a
// pair.
#pragma once

#include "kernels/funcs/for_each.h"
#include "kernels/funcs/row_map.h"
#include "kernels/funcs/value_checks.h"

namespace pmo {

// The pairs of a map, or the pairs of a route whose experts are the map's slots.
struct MappedPairs {
  RowMap map;
  Route route = {};

  struct Link {
    int32_t row;
    int32_t cell;  // in the [tokens, k] table of values; -1 for an unused slot of a listed map
  };

  PMO_HOST_DEVICE int32_t total() const {
    return (route.experts ? route.pairs : map.pairs).total();
  }

  PMO_HOST_DEVICE Link operator()(int32_t pair) const {
    if (route.experts) {
      const auto [token, slot] = route.pairs.by_k.Divide(pair);
      const int32_t expert = route.Expert(token, slot);
      return {expert < 0 ? kNoRow : map.Row(token, expert), pair};
    }
    const auto [token, slot] = map.pairs.by_k.Divide(pair);
    const int32_t row = map.Row(token, slot);
    if (!map.listed) return {row, pair};
    return {row, row == kNoRow ? -1 : token * map.pairs.k + map.Column(token, slot)};
  }
};

// One tensor of a list that is read as their concatenation.
struct ListPiece {
  void* memory;
  int64_t first_row;
};

// by_pair[pair] = by_row[row], or 0 for a pair with no row.
struct PullValues {
  MappedPairs pairs;
  TypedPtr by_pair;
  TypedPtr by_row;
  const ListPiece* pieces = nullptr;  // stand for by_row's memory
  int32_t num_pieces = 0;

  PMO_ELEMENT uint32_t BitsOfRow(int32_t row) const {
    if (!pieces) return by_row.LoadBits(row);
    int32_t low = 0;
    for (int32_t high = num_pieces; high - low > 1;) {
      const int32_t middle = low + (high - low) / 2;
      (pieces[middle].first_row <= row ? low : high) = middle;
    }
    return TypedPtr{pieces[low].memory, by_pair.dtype}.LoadBits(row - pieces[low].first_row);
  }

  PMO_ELEMENT void operator()(int64_t pair) const {
    const auto [row, cell] = pairs(pair);
    if (cell >= 0) by_pair.StoreBits(cell, row == kNoRow ? 0 : BitsOfRow(row));
  }
};

// by_row[row] = by_pair[pair], or with `adds` their sum.
struct PushValues {
  MappedPairs pairs;
  TypedPtr by_pair;
  TypedPtr by_row;
  bool adds = false;

  PMO_ELEMENT void operator()(int64_t pair) const {
    const auto [row, cell] = pairs(pair);
    if (row == kNoRow) return;
    if (adds) return by_row.Store(row, by_row.Load(row) + by_pair.Load(cell));
    by_row.StoreBits(row, by_pair.LoadBits(cell));
  }
};

// PullValues for a route, which it checks on the way.
struct CheckedPullValues {
  PullValues pull;
  FaultSink route_faults;

  PMO_ELEMENT void operator()(int64_t pair) const {
    RouteCheck{pull.pairs.route, route_faults}(pair);
    pull(pair);
  }
};

// kept_ids = ids, or -1 for a pair with no row.
struct KeepPlacedIds {
  const int32_t* rows;
  const int32_t* ids;
  int32_t* kept_ids;

  PMO_ELEMENT void operator()(int64_t pair) const {
    kept_ids[pair] = rows[pair] == kNoRow ? -1 : ids[pair];
  }
};

struct ListTokens {
  RowMap map;
  int64_t* row_token;

  PMO_ELEMENT void operator()(int64_t pair) const {
    const auto [token, slot] = map.pairs.by_k.Divide(pair);
    const int32_t row = map.Row(token, slot);
    if (row != kNoRow) row_token[row] = token;
  }
};

// PushValues and ListTokens in one launch.
struct PushValuesAndTokens {
  PushValues values;
  ListTokens tokens;

  PMO_ELEMENT void operator()(int64_t pair) const {
    values(pair);
    tokens(pair);
  }
};

// Sorts a route's pairs into two queues: 0 has each token's first used slot, or its slot 0 if it
// uses none, and 1 has the other used slots.
struct SplitLeadingSlots {
  Route route;
  int32_t* queue;
  int32_t* expert_id;  // -1 if unused

  PMO_ELEMENT void operator()(int64_t pair) const {
    const auto [token, slot] = route.pairs.by_k.Divide(pair);
    int32_t leading = 0;
    while (leading < route.pairs.k && !route.IsExpert(route.ids[pair - slot + leading])) ++leading;
    if (leading == route.pairs.k) leading = 0;
    const int32_t expert = route.Expert(token, slot);
    expert_id[pair] = expert;
    queue[pair] = slot == leading ? 0 : expert < 0 ? -1 : 1;
  }
};

// The index is a cell of [tokens, experts]. Of slots that repeat an id, the last wins.
struct ToMultihot {
  Route route;
  Divisor by_experts;
  const float* probs;  // may be null
  int32_t* hot;
  float* hot_probs;

  PMO_ELEMENT void operator()(int64_t cell) const {
    const auto [token, expert] = by_experts.Divide(cell);
    int32_t found = -1;
    for (int32_t slot = 0, pair = token * route.pairs.k; slot < route.pairs.k; ++slot, ++pair) {
      if (route.ids[pair] == expert) found = pair;
    }
    hot[cell] = found >= 0;
    if (probs) hot_probs[cell] = found >= 0 ? probs[found] : 0;
  }
};

struct FromMultihot {
  Route route;
  const float* hot_probs;
  float* probs;

  PMO_ELEMENT void operator()(int64_t pair) const {
    const auto [token, slot] = route.pairs.by_k.Divide(pair);
    const int32_t id = route.ids[pair];
    const bool wins = route.IsExpert(id) && !route.Names(id, token, slot + 1, route.pairs.k);
    probs[pair] = wins ? hot_probs[token * route.experts + id] : 0;
  }
};

}  // namespace pmo
