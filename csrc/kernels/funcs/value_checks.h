// Checks of index values, which only the CPU can make without waiting. Each raises.
#pragma once

#include <vector>

#include "kernels/funcs/row_map.h"

namespace pmo {

// Ids are -1 or an expert. Returns how many are experts.
int64_t CheckExpertIds(const char* name, const Route& route);

// Ids are -1 or an expert, and no token names one twice. Returns each expert's number of tokens.
std::vector<int64_t> CheckRoute(const char* name, const Route& route);

// Every value is 0 or 1. Returns each column's number of ones.
std::vector<int64_t> CheckMask(const Tensor& mask);

// No expert has more tokens than declared.
void CheckDeclaredCounts(const std::vector<int64_t>& counts, const std::vector<int64_t>& declared);

// Entries are -1 or a row, and with `distinct` no row is named twice.
void CheckMap(const char* name, const RowMap& map, bool distinct);

}  // namespace pmo
