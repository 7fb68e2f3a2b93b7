// The stable row plan: from each pair's expert to its row in a buffer grouped by expert.
//
// Each expert queues its pairs in a fixed order. A pair's place in that queue decides whether it is
// kept, and its row. Nothing is sorted: places come from counting.
#pragma once

#include "kernels/funcs/row_map.h"

namespace pmo {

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

  // The rest is for a layout that is not padded.
  const int32_t* declared = nullptr;  // [experts], on the host: counts to make room for
  int32_t alignment = 1;              // each expert spans a multiple of this many rows
  // If set, later rows are dropped, and the last expert's gap reaches this far.
  int32_t num_rows = kUnbounded;

  static constexpr int32_t kUnbounded = -1;

  static RowLayout Packed(int64_t experts, int64_t num_rows) {
    RowLayout layout{0, static_cast<int32_t>(experts), INT32_MAX, /*padded=*/false};
    layout.num_rows = static_cast<int32_t>(num_rows);
    return layout;
  }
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
  bool distinct = false;  // a token that names an expert twice is a fault; its first pair is kept
  // Instead of expert_id: [tokens, experts], where a 1 puts the pair in its column's queue. Such
  // a plan queues by token, and has no scatter_index or weights.
  const bool* bool_mask = nullptr;
  const int32_t* int_mask = nullptr;
  QueueOrder order = QueueOrder::kByToken;
  RowLayout layout;

  int32_t* rows;  // [tokens, k]; kNoRow if dropped
  // The outputs below may be null.
  RowRange* gaps = nullptr;           // [local experts]; the rows that no pair takes
  int32_t* scatter_index = nullptr;   // [k, tokens]; 0 if dropped
  const float* weights = nullptr;     // [tokens, k]
  float* kept_weights = nullptr;      // `weights`, or 0 if dropped; may be the same buffer
  int64_t* counts = nullptr;          // [experts] queue lengths
  int64_t* local_counts = nullptr;    // the same, but 0 for an expert that is not local
  int64_t* running_counts = nullptr;  // their inclusive running total, if not aligned or declared

  // If on, an id must be -1 or an expert, and no queue may outgrow its declared count.
  FaultSink faults = {};
  Fault overflow = Fault::kNone;  // what it is to outgrow the capacity or num_rows, if a fault

  // The pair that comes `turn`-th in queueing order.
  PMO_HOST_DEVICE int32_t PairAt(int32_t turn) const {
    return order == QueueOrder::kByToken ? turn : pairs.FromChoiceMajor(turn);
  }
  PMO_HOST_DEVICE int32_t TurnOf(int32_t pair) const {
    return order == QueueOrder::kByToken ? pair : pairs.ToChoiceMajor(pair);
  }

  PMO_HOST_DEVICE bool HasMask() const { return bool_mask || int_mask; }

  // The expert whose queue the pair joins, or -1.
  PMO_HOST_DEVICE int32_t QueueOf(int32_t pair) const {
    if (HasMask()) {
      const int32_t bit = bool_mask ? bool_mask[pair] : int_mask[pair];
      return bit == 1 ? pairs.by_k.Divide(pair).remainder : -1;
    }
    const int32_t expert = expert_id[pair];
    const int32_t earlier_row = admitted ? admitted[pair] : 0;
    return earlier_row != kNoRow && expert >= 0 && expert < experts ? expert : -1;
  }

  PMO_HOST_DEVICE bool IsSkippedRepeat(int32_t pair) const {
    if (!distinct) return false;
    const auto [token, choice] = pairs.by_k.Divide(pair);
    return Route{pairs, expert_id, experts}.Names(expert_id[pair], token, 0, choice);
  }

  // For a pair that joins no queue.
  PMO_HOST_DEVICE void CheckSkipped(int32_t pair) const {
    if (!faults || HasMask() || expert_id[pair] == -1) return;
    const int32_t id = expert_id[pair], token = pairs.by_k.Divide(pair).quotient;
    const bool repeats = id >= 0 && id < experts;
    faults.Report(repeats ? Fault::kRepeatedExpert : Fault::kExpertId, experts, id, token);
  }

  PMO_HOST_DEVICE void CheckRoom(int32_t expert, int32_t count, int32_t preceding) const {
    if (layout.declared && count > layout.declared[expert]) {
      faults.Report(Fault::kDeclaredCount, count, layout.declared[expert], expert);
    }
    if (overflow == Fault::kNone || (!layout.padded && expert < experts - 1)) return;
    const int32_t needed = layout.padded ? count : preceding + Span(expert, count);
    const int32_t room = layout.padded ? layout.capacity : layout.num_rows;
    if (needed > room) faults.Report(overflow, needed, room, expert);
  }

  PMO_HOST_DEVICE bool IsLocal(int32_t expert) const {
    return expert >= layout.first_expert && expert < layout.end_expert;
  }

  // The rows that an expert with `count` queued pairs spans, unless the layout is padded.
  PMO_HOST_DEVICE int32_t Span(int32_t expert, int32_t count) const {
    const int32_t rows = layout.declared ? layout.declared[expert] : count;
    if (layout.alignment == 1 || rows == 0) return rows;
    return ((rows - 1) / layout.alignment + 1) * layout.alignment;
  }

  PMO_HOST_DEVICE int32_t Bounded(int32_t row) const {
    return layout.num_rows == RowLayout::kUnbounded ? row : Min(row, layout.num_rows);
  }

  // `count` pairs queue for this expert, and the spans of lower ones add up to `preceding`.
  PMO_HOST_DEVICE ExpertRows Place(int32_t expert, int32_t count, int32_t preceding) const {
    if (!IsLocal(expert)) return {};
    const int32_t room = layout.declared ? layout.declared[expert] : layout.capacity;
    const int32_t first =
        layout.padded ? (expert - layout.first_expert) * layout.capacity : Bounded(preceding);
    const int32_t kept = Bounded(first + Min(count, room)) - first;
    return {layout.keep_last ? count - kept : 0, kept, first, layout.interleave(first)};
  }

  PMO_HOST_DEVICE RowRange GapAfter(int32_t expert, int32_t count, int32_t preceding) const {
    const ExpertRows place = Place(expert, count, preceding);
    const int32_t end = place.first_row + (layout.padded ? layout.capacity : Span(expert, count));
    const bool takes_tail = expert == experts - 1 && layout.num_rows != RowLayout::kUnbounded;
    return {place.first_row + place.kept, takes_tail ? layout.num_rows : Bounded(end)};
  }

  PMO_HOST_DEVICE void WriteExpert(int32_t expert, int32_t count, int32_t preceding) const {
    if (counts) counts[expert] = count;
    if (local_counts) local_counts[expert] = IsLocal(expert) ? count : 0;
    if (running_counts) running_counts[expert] = preceding + count;
    if (gaps && IsLocal(expert)) {
      gaps[expert - layout.first_expert] = GapAfter(expert, count, preceding);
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
