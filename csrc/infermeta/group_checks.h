// Rules for groups of rows, and for the matrices that they cut.
#pragma once

#include <vector>

#include "infermeta/checks.h"

namespace pmo {

// Sizes stay below this, so that adding two never overflows an int32.
inline constexpr int64_t kGemmLimit = 1 << 30;

void CheckMatrices(const MetaTensor& tensor, int rank, const char* layout);

// Enough blocks of 128 rows for groups of any sizes, with the rows past the last as one more group.
inline int64_t GroupRowBlocks(int64_t rows, int64_t groups) {
  return rows == kDynamic || groups == kDynamic ? kDynamic : rows / kQuantBlock + groups + 1;
}

// For a list, what GroupSizesCheck does for a tensor.
void CheckGroupSizes(const char* name, const std::vector<int64_t>& sizes, int64_t rows,
                     int64_t alignment = 1);

// The sizes are a tensor or, if that is absent, a list. Returns the number of groups.
int64_t CheckGroups(const MetaTensor& tensor, const std::vector<int64_t>& list, int64_t rows,
                    int64_t alignment = 1);

}  // namespace pmo
