// Views of dense, contiguous tensors. The framework owns the memory.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <ostream>
#include <utility>
#include <vector>

#include "core/dtype.h"
#include "core/errors.h"

namespace pmo {

// A size known only at run time: a dynamic dimension of a static graph, or one that depends on
// data.
inline constexpr int64_t kDynamic = -1;

inline constexpr int64_t MultiplyDims(int64_t a, int64_t b) {
  if (a == kDynamic || b == kDynamic) return kDynamic;
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

struct Shape : std::vector<int64_t> {
  Shape() = default;
  Shape(std::initializer_list<int64_t> dims) : vector(dims) {}
  explicit Shape(std::vector<int64_t> dims) : vector(std::move(dims)) {}

  // Product of the first `count` dimensions; saturates.
  int64_t Product(size_t count) const {
    int64_t product = 1;
    for (size_t i = 0; i < count; ++i) product = MultiplyDims(product, (*this)[i]);
    return product;
  }
};

inline std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  out << '[';
  for (size_t i = 0; i < shape.size(); ++i) out << (i ? ", " : "") << shape[i];
  return out << ']';
}

// What InferMeta sees. A static graph infers shapes and dtypes in separate passes, so either may be
// missing; checks then pass, and run again on the real tensors.
struct MetaTensor {
  const char* name = "";
  bool present = false;
  bool has_shape = false;
  Shape shape;
  DType dtype = DType::kUnknown;

  int rank() const { return static_cast<int>(shape.size()); }
  // A negative axis counts from the end.
  int64_t dim(int axis) const {
    if (!has_shape) return kDynamic;
    const int least_rank = axis < 0 ? -axis : axis + 1;
    Require(rank() >= least_rank, name, " must have rank ", least_rank,
            " or more, but received shape ", shape);
    return shape[axis < 0 ? axis + rank() : axis];
  }
  int64_t numel() const { return has_shape ? shape.Product(shape.size()) : kDynamic; }

  void Set(Shape new_shape, DType new_dtype) {
    present = has_shape = true;
    shape = std::move(new_shape);
    dtype = new_dtype;
  }
};

struct Tensor : MetaTensor {
  void* memory = nullptr;  // null if absent; any alignment that suits one element

  template <typename T>
  const T* data() const {
    return static_cast<const T*>(memory);
  }
  template <typename T>
  T* data() {
    return static_cast<T*>(memory);
  }
};

// Never empty. Its items all have its name and one dtype.
using TensorList = std::vector<Tensor>;

}  // namespace pmo
