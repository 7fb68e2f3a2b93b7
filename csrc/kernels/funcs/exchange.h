// The routing's side of the token exchange. Rank r owns the r-th run of `experts_per_rank` experts.
#pragma once

#include "core/faults.h"
#include "kernels/funcs/for_each.h"
#include "kernels/funcs/row_map.h"

namespace pmo {

// For each pair. A token travels once to a rank, so only its first pair there names the rank.
template <typename Id>
struct FindRanks {
  PairCount pairs;
  const Id* ids;  // [tokens, k]
  int32_t ranks;
  int32_t experts_per_rank;
  int32_t* pair_rank;  // [tokens, k]; -1 for an unused slot or a later pair
  bool* in_rank;       // [tokens, ranks], all false beforehand
  FaultSink faults;

  PMO_HOST_DEVICE int32_t RankOf(int64_t pair) const {
    const Id id = ids[pair];
    const bool is_expert = id >= 0 && id < ranks * experts_per_rank;
    return is_expert ? static_cast<int32_t>(id) / experts_per_rank : -1;
  }

  PMO_ELEMENT void operator()(int64_t pair) const {
    const auto [token, slot] = pairs.by_k.Divide(pair);
    const int32_t rank = RankOf(pair);
    if (rank < 0 && ids[pair] != -1) {
      faults.Report(Fault::kExpertId, ranks * experts_per_rank, ids[pair], token);
    }
    bool first = rank >= 0;
    for (int32_t back = 1; back <= slot; ++back) first &= RankOf(pair - back) != rank;
    pair_rank[pair] = first ? rank : -1;
    if (first) in_rank[int64_t{token} * ranks + rank] = true;
  }
};

// For each (token, rank). Another rank's expert becomes id -1, with weight 0.
template <typename Id>
struct PackRouting {
  RowMap map;  // [tokens, ranks]
  int64_t k;
  int32_t experts_per_rank;
  const Id* ids;         // [tokens, k]
  const float* weights;  // the same, or null
  Id* row_ids;           // [rows, k]
  float* row_weights;

  PMO_ELEMENT void operator()(int64_t index) const {
    const auto [token, rank] = map.pairs.by_k.Divide(index);
    const int32_t row = map.Row(token, rank);
    if (row == kNoRow) return;
    const Id first = rank * experts_per_rank;
    for (int64_t slot = 0; slot < k; ++slot) {
      const Id id = ids[token * k + slot];
      const bool local = id >= first && id - first < experts_per_rank;
      row_ids[row * k + slot] = local ? id - first : -1;
      if (weights) row_weights[row * k + slot] = local ? weights[token * k + slot] : 0.f;
    }
  }
};

}  // namespace pmo
