#include "kernels/funcs/value_checks.h"

namespace pmo {

int64_t CheckExpertIds(const char* name, const Route& route) {
  int64_t used = 0;
  for (int32_t pair = 0; pair < route.pairs.total(); ++pair) {
    const int32_t id = route.ids[pair];
    if (id == -1) continue;
    Require(route.IsExpert(id), name, " must hold -1 or an expert in [0, ", route.experts,
            "), but holds ", id, " for token ", pair / route.pairs.k);
    ++used;
  }
  return used;
}

std::vector<int64_t> CheckRoute(const char* name, const Route& route) {
  CheckExpertIds(name, route);
  std::vector<int64_t> counts(route.experts);
  std::vector<int32_t> last_token(route.experts, -1);
  for (int32_t token = 0, pair = 0; token < route.pairs.tokens; ++token) {
    for (int32_t slot = 0; slot < route.pairs.k; ++slot, ++pair) {
      const int32_t id = route.ids[pair];
      if (id == -1) continue;
      Require(last_token[id] != token, name, " must name an expert at most once for each token, ",
              "but repeats ", id, " for token ", token);
      last_token[id] = token;
      ++counts[id];
    }
  }
  return counts;
}

std::vector<int64_t> CheckMask(const Tensor& mask) {
  std::vector<int64_t> counts(mask.dim(1));
  for (int64_t token = 0, cell = 0; token < mask.dim(0); ++token) {
    for (int64_t& count : counts) {
      const int32_t value =
          mask.dtype == DType::kBool ? mask.data<bool>()[cell] : mask.data<int32_t>()[cell];
      Require(value == 0 || value == 1, mask.name, " must hold only 0 and 1 as a mask, but holds ",
              value, " for token ", token, ". For expert ids, pass map_type='index'");
      count += value;
      ++cell;
    }
  }
  return counts;
}

void CheckDeclaredCounts(const std::vector<int64_t>& counts, const std::vector<int64_t>& declared) {
  for (size_t expert = 0; expert < counts.size(); ++expert) {
    Require(counts[expert] <= declared[expert], "tokens_per_expert must cover the ", counts[expert],
            " tokens of expert ", expert, ", but gives it ", declared[expert]);
  }
}

void CheckMap(const char* name, const RowMap& map, bool distinct) {
  std::vector<bool> named(distinct ? map.num_rows : 0);
  for (int32_t token = 0; token < map.pairs.tokens; ++token) {
    const int32_t slots = map.listed ? map.Entry(token, int64_t{2} * map.pairs.k) : map.pairs.k;
    Require(slots >= 0 && slots <= map.pairs.k, name, " must end each row with a count in [0, ",
            map.pairs.k, "], but holds ", slots, " for token ", token);
    for (int32_t slot = 0; slot < slots; ++slot) {
      const int32_t entry = map.Entry(token, slot);
      if (entry == kNoRow) continue;
      const int32_t column = map.Column(token, slot), row = map.RowOfEntry(token, slot, entry);
      Require(column >= 0 && column < map.pairs.k, name, " must list experts in [0, ", map.pairs.k,
              "), but holds ", column, " for token ", token);
      Require(row != kNoRow, name, " must hold -1 or a row in [", map.first_row, ", ",
              int64_t{map.first_row} + map.num_rows, ")",
              map.pad_offsets ? " once pad_offsets is added" : "", ", but holds ", entry,
              " for token ", token);
      if (!distinct) continue;
      Require(!named[row], name, " must name a row at most once, but repeats ", entry,
              " for token ", token);
      named[row] = true;
    }
  }
}

}  // namespace pmo
