// What travels with a permute besides the rows: values for each row, and the map in a caller's
// form. Every output may be null.
#pragma once

#include "kernels/funcs/row_map.h"
#include "kernels/funcs/typed_ptr.h"

namespace pmo {

// Scales are moved as 32-bit words, and never interpreted.
struct ScaleTable {
  uint32_t* words = nullptr;
  int64_t row_stride;
  int64_t word_stride;

  static ScaleTable Of(const Tensor& scales, bool transposed) {
    return {static_cast<uint32_t*>(scales.memory), transposed ? 1 : scales.dim(1),
            transposed ? scales.dim(1) : 1};
  }

  PMO_HOST_DEVICE uint32_t& At(int32_t row, int32_t word) const {
    return words[row * row_stride + word * word_stride];
  }
};

struct PermuteMetadata {
  const int32_t* expert_id = nullptr;  // [tokens, k]; a pair of id -1 has a row, but no expert
  TypedPtr probs;                      // [tokens, k]
  ScaleTable scales;
  int32_t scale_words = 0;  // for each row

  int32_t* row_token = nullptr;   // `tokens` in a gap
  int32_t* row_expert = nullptr;  // -1 in a gap
  TypedPtr row_probs;
  ScaleTable row_scales;
  float gap_scale = 0;
  int32_t* rows_by_expert = nullptr;  // [tokens, experts]
  int32_t experts = 0;
  int32_t* listed_rows = nullptr;        // a listed RowMap; the slots must be the experts
  const int64_t* pad_offsets = nullptr;  // taken off its entries

  PMO_HOST_DEVICE bool any() const {
    return row_token || row_expert || row_probs || scale_words || rows_by_expert || listed_rows;
  }

  template <typename Team>
  PMO_ELEMENT void WriteGap(const Team& team, int32_t row, int32_t tokens) const {
    for (int32_t word = team.rank(); word < scale_words; word += team.size()) {
      row_scales.At(row, word) = BitCast<uint32_t>(gap_scale);
    }
    if (team.rank() != 0) return;
    if (row_token) row_token[row] = tokens;
    if (row_expert) row_expert[row] = -1;
    if (row_probs) row_probs.StoreBits(row, 0);
  }

  template <typename Team>
  PMO_ELEMENT void WriteToken(const Team& team, const RowMap& map, int32_t token) const {
    int32_t* by_expert = rows_by_expert ? rows_by_expert + int64_t{token} * experts : nullptr;
    if (by_expert) FillWithNoRow(team, by_expert, experts);
    for (int64_t first = 0; first < map.pairs.k; first += team.size()) {
      // Loaded whether or not there is a row, so that the three loads overlap.
      const int32_t pair = token * map.pairs.k + Min<int64_t>(first + team.rank(), map.pairs.k - 1);
      const int32_t expert = expert_id ? expert_id[pair] : 0;
      const uint32_t prob = row_probs ? probs.LoadBits(pair) : 0;
      const int32_t row = map.Row(token, first + team.rank());
      if (row != kNoRow) {
        if (row_token) row_token[row] = token;
        if (row_expert) row_expert[row] = expert;
        if (row_probs) row_probs.StoreBits(row, expert < 0 ? 0 : prob);
        if (by_expert && expert >= 0) by_expert[expert] = row;
      }
      if (scale_words) CopyScales(team, token, row);
    }
    if (listed_rows) WriteListed(team, map, token);
  }

 private:
  template <typename Team>
  PMO_ELEMENT static void FillWithNoRow(const Team& team, int32_t* cells, int64_t count) {
    for (int64_t i = team.rank(); i < count; i += team.size()) cells[i] = kNoRow;
    team.Sync();
  }

  // The team copies the token's scales to the row of each member that has one.
  template <typename Team>
  PMO_ELEMENT void CopyScales(const Team& team, int32_t token, int32_t my_row) const {
    const uint32_t members = team.Where(my_row != kNoRow);
    for (int32_t first = 0; members && first < scale_words; first += team.size()) {
      const int32_t word = first + team.rank();
      const uint32_t scale = word < scale_words ? scales.At(token, word) : 0;
      for (uint32_t todo = members; todo; todo &= todo - 1) {
        const int32_t row = team.FromFirst(todo, my_row);
        if (word < scale_words) row_scales.At(row, word) = scale;
      }
    }
  }

  // Higher experts have higher rows, and the list wants the highest first.
  template <typename Team>
  PMO_ELEMENT void WriteListed(const Team& team, const RowMap& map, int32_t token) const {
    const int64_t slots = map.pairs.k;
    int32_t* list = listed_rows + token * (2 * slots + 1);
    FillWithNoRow(team, list, 2 * slots);
    int32_t count = 0;
    for (int64_t last = slots - 1; last >= 0; last -= team.size()) {
      const int32_t expert = last - team.rank();
      const int32_t row = expert >= 0 ? map.Row(token, expert) : kNoRow;
      const uint32_t members = team.Where(row != kNoRow);
      if (row != kNoRow) {
        const int32_t place = count + team.CountBelow(members);
        list[place] = row - (pad_offsets ? pad_offsets[expert] : 0);
        list[slots + place] = expert;
      }
      count += team.Count(members);
    }
    if (team.rank() == 0) list[2 * slots] = count;
  }
};

}  // namespace pmo
