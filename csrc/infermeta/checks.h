// The rules that InferMeta functions are written in. Each passes for an absent tensor, and where
// what it would compare is not known yet.
#pragma once

#include <initializer_list>

#include "core/tensor.h"

namespace pmo {

void RequireDType(const MetaTensor& tensor, std::initializer_list<DType> allowed);
void RequireSameDType(const MetaTensor& tensor, const MetaTensor& other);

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

}  // namespace pmo
