// Rules that the permute and unpermute ops share.
#pragma once

#include <vector>

#include "infermeta/checks.h"

namespace pmo {

// Rows of tokens: [T, H].
void CheckTokens(const MetaTensor& x);

// int32 [T, K]. Returns K.
int64_t CheckRouteTable(const MetaTensor& route, int64_t tokens);

// int32 [T, E].
void CheckRowmap(const MetaTensor& rowmap, int64_t tokens, int64_t experts);

// A value for each row: [U] or [U, 1].
void CheckRowValues(const MetaTensor& values, int64_t rows);

// An attribute that repeats a size of a tensor.
void RequireSize(const char* name, int64_t value, int64_t size, const char* what);

// Checks a list of counts and its alignment, and returns the rows that they span.
int64_t CheckedAlignedRows(const std::vector<int64_t>& tokens_per_expert, int64_t experts,
                           const char* alignment_name, int64_t alignment);

// Scales come with FP8 rows alone.
void RequireFloat8For(const MetaTensor& scale, const MetaTensor& x);

}  // namespace pmo
