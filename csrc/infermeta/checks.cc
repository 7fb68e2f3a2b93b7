#include "infermeta/checks.h"

#include <algorithm>
#include <cmath>
#include <sstream>

namespace pmo {

void RequireDType(const MetaTensor& tensor, std::initializer_list<DType> allowed) {
  if (tensor.dtype == DType::kUnknown) return;
  if (std::find(allowed.begin(), allowed.end(), tensor.dtype) != allowed.end()) return;
  std::ostringstream names;
  for (const DType& dtype : allowed) {
    if (&dtype != allowed.begin()) names << (&dtype + 1 == allowed.end() ? " or " : ", ");
    names << dtype;
  }
  Fail(ErrorKind::kType, tensor.name, " must have dtype ", names.str(), ", but received ",
       tensor.dtype);
}

void RequireSameDType(const MetaTensor& tensor, const MetaTensor& other) {
  if (tensor.dtype == DType::kUnknown || other.dtype == DType::kUnknown) return;
  if (tensor.dtype == other.dtype) return;
  Fail(ErrorKind::kType, tensor.name, " must have the dtype of ", other.name, ", ", other.dtype,
       ", but received ", tensor.dtype);
}

bool MayBeEqual(const Shape& a, const Shape& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](int64_t x, int64_t y) { return x == y || x == kDynamic || y == kDynamic; });
}

void RequireRank(const MetaTensor& tensor, int rank, const char* layout) {
  Require(!tensor.has_shape || tensor.rank() == rank, tensor.name, " must have rank ", rank, ", ",
          layout, ", but received shape ", tensor.shape);
}

void RequireShape(const MetaTensor& tensor, const Shape& expected, const char* layout) {
  if (!tensor.has_shape) return;
  Require(MayBeEqual(expected, tensor.shape), tensor.name, " must have shape ", layout, " = ",
          expected, ", but received ", tensor.shape);
}

void RequireOneElement(const MetaTensor& tensor) {
  Require(tensor.numel() == 1 || tensor.numel() == kDynamic, tensor.name,
          " must hold one element, but received shape ", tensor.shape);
}

void RequireInRange(const char* name, int64_t value, int64_t low, int64_t high, const char* bound) {
  Require(value >= low, name, " must be at least ", low, ", but received ", value);
  if (high == kDynamic || value <= high) return;
  if (bound == nullptr) {
    Fail(ErrorKind::kValue, name, " must be at most ", high, ", but received ", value);
  }
  Fail(ErrorKind::kValue, name, " must be at most ", bound, " = ", high, ", but received ", value);
}

void RequireNotNegative(const char* name, float value) {
  Require(value >= 0, name, " must be at least 0, but received ", value);
}

void RequireFinite(const char* name, float value) {
  Require(std::isfinite(value), name, " must be finite, but received ", value);
}

void RequireInt32Count(const char* what, int64_t count) {
  Require(count <= INT32_MAX, what, " must be below 2^31, but is ", count);
}

}  // namespace pmo
