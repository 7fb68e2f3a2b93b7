// The rules that InferMeta functions are written in. Each passes for an absent tensor, and where
// what it would compare is not known yet.
#pragma once

#include <initializer_list>

#include "core/quant_block.h"
#include "core/tensor.h"

namespace pmo {

void RequireDType(const MetaTensor& tensor, std::initializer_list<DType> allowed);
void RequireSameDType(const MetaTensor& tensor, const MetaTensor& other);

bool MayBeEqual(const Shape& a, const Shape& b);

// `layout` spells the shape in symbols, such as "[S, H]".
void RequireRank(const MetaTensor& tensor, int rank, const char* layout);
void RequireShape(const MetaTensor& tensor, const Shape& expected, const char* layout);
void RequireOneElement(const MetaTensor& tensor);

// low <= value <= high. `bound` says where `high` comes from.
void RequireInRange(const char* name, int64_t value, int64_t low, int64_t high = INT32_MAX,
                    const char* bound = nullptr);
void RequireNotNegative(const char* name, float value);
void RequireFinite(const char* name, float value);

// Rows and pairs are numbered in int32.
void RequireInt32Count(const char* what, int64_t count);

// The number of blocks that cover a row.
inline int64_t BlocksIn(int64_t width, int64_t block) {
  return width == kDynamic ? kDynamic : (width + block - 1) / block;
}

// The 32-bit words of a row's scales. A packed one holds the exponents of four.
inline int64_t ScaleWords(int64_t width, bool packed = false) {
  return BlocksIn(width, packed ? 4 * kQuantBlock : kQuantBlock);
}

}  // namespace pmo
