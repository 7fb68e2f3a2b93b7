// The stable row plan: from each pair's expert to its row in a buffer grouped by expert.
//
// Each expert queues its pairs in a fixed order. A pair's place in that queue decides whether it is
// kept, and its row. Nothing is sorted: places come from counting.
#pragma once

#include "kernels/funcs/common.h"

namespace pmo {

inline constexpr int32_t kNoRow = -1;

enum class QueueOrder { kByToken, kByChoice };

struct RowRange {
  int32_t begin;
  int32_t end;
};

struct RowLayout {
  int32_t first_expert;  // only experts in [first_expert, end_expert) are local and keep pairs
  int32_t end_expert;
  int32_t capacity;
  bool padded;  // an expert spans `capacity` rows; otherwise one row for each queued pair
  bool keep_last = false;
  RankInterleave interleave = {};
};

// Where one expert's queue lands.
struct ExpertRows {
  int32_t first_kept;  // place in the queue
  int32_t kept;
  int32_t first_index;  // as scatter_index reports it, before interleaving
  int32_t first_row;
};

struct RowPlan {
  PairCount pairs;
  int32_t experts;
  const int32_t* expert_id;           // [tokens, k]; ids outside [0, experts) join no queue
  const int32_t* admitted = nullptr;  // `rows` of an earlier plan; its dropped pairs join no queue
  QueueOrder order;
  RowLayout layout;

  int32_t* rows;  // [tokens, k]; kNoRow if dropped
  // The outputs below may be null.
  RowRange* gaps = nullptr;           // [local experts]; the rows that no pair takes
  int32_t* scatter_index = nullptr;   // [k, tokens]; 0 if dropped
  const float* weights = nullptr;     // [tokens, k]
  float* kept_weights = nullptr;      // `weights`, or 0 if dropped; may be the same buffer
  int64_t* counts = nullptr;          // [experts] queue lengths
  int64_t* local_counts = nullptr;    // the same, but 0 for an expert that is not local
  int64_t* running_counts = nullptr;  // their inclusive running total

  // The pair that comes `turn`-th in queueing order.
  PMO_HOST_DEVICE int32_t PairAt(int32_t turn) const {
    return order == QueueOrder::kByToken ? turn : pairs.FromChoiceMajor(turn);
  }
  PMO_HOST_DEVICE int32_t TurnOf(int32_t pair) const {
    return order == QueueOrder::kByToken ? pair : pairs.ToChoiceMajor(pair);
  }

  // The expert whose queue the pair joins, or -1.
  PMO_HOST_DEVICE int32_t QueueOf(int32_t pair) const {
    const int32_t expert = expert_id[pair];
    const int32_t earlier_row = admitted ? admitted[pair] : 0;
    return earlier_row != kNoRow && expert >= 0 && expert < experts ? expert : -1;
  }

  PMO_HOST_DEVICE bool IsLocal(int32_t expert) const {
    return expert >= layout.first_expert && expert < layout.end_expert;
  }

  // `count` pairs queue for this expert, and `preceding` for lower ones.
  PMO_HOST_DEVICE ExpertRows Place(int32_t expert, int32_t count, int32_t preceding) const {
    if (!IsLocal(expert)) return {};
    const int32_t kept = Min(count, layout.capacity);
    const int32_t first =
        layout.padded ? (expert - layout.first_expert) * layout.capacity : preceding;
    return {layout.keep_last ? count - kept : 0, kept, first, layout.interleave(first)};
  }

  PMO_HOST_DEVICE RowRange GapAfter(const ExpertRows& place, int32_t count) const {
    return {place.first_row + place.kept,
            place.first_row + (layout.padded ? layout.capacity : count)};
  }

  PMO_HOST_DEVICE void WriteExpert(int32_t expert, int32_t count, int32_t preceding) const {
    if (counts) counts[expert] = count;
    if (local_counts) local_counts[expert] = IsLocal(expert) ? count : 0;
    if (running_counts) running_counts[expert] = preceding + count;
    if (gaps && IsLocal(expert)) {
      gaps[expert - layout.first_expert] = GapAfter(Place(expert, count, preceding), count);
    }
  }

  PMO_HOST_DEVICE static int32_t RowAt(const ExpertRows& place, int32_t place_in_queue) {
    const int32_t slot = place_in_queue - place.first_kept;
    return slot >= 0 && slot < place.kept ? place.first_row + slot : kNoRow;
  }

  PMO_HOST_DEVICE void WritePair(int32_t pair, const ExpertRows& place,
                                 int32_t place_in_queue) const {
    const int32_t row = RowAt(place, place_in_queue);
    rows[pair] = row;
    if (scatter_index) {
      scatter_index[pairs.ToChoiceMajor(pair)] =
          row == kNoRow ? 0 : place.first_index + (row - place.first_row);
    }
    if (!kept_weights) return;
    if (row == kNoRow) {
      kept_weights[pair] = 0.f;
    } else if (kept_weights != weights) {
      kept_weights[pair] = weights[pair];
    }
  }
};

void PlanRows(const CpuContext& ctx, const RowPlan& plan);
void PlanRows(const GpuContext& ctx, const RowPlan& plan);

}  // namespace pmo
