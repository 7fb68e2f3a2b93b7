#include "infermeta/quant_checks.h"

#include <algorithm>

namespace pmo {

FlatSize CheckFlattened(const MetaTensor& x) {
  if (!x.has_shape) return {kDynamic, kDynamic};
  Require(x.rank() >= 1, x.name, " must have rank 1 or more, but received shape ", x.shape);
  const FlatSize size{x.shape.Product(x.rank() - 1), x.dim(-1)};
  Require(std::max(size.rows, size.columns) < 1 << 30, x.name,
          " must have fewer than 2^30 rows and columns, but received shape ", x.shape);
  return size;
}

FlatSize CheckGateAndUp(const MetaTensor& x) {
  const FlatSize size = CheckFlattened(x);
  if (size.columns == kDynamic) return size;
  Require(size.columns % 2 == 0, x.name,
          " must have an even last size, [..., 2I], but received shape ", x.shape);
  return {size.rows, size.columns / 2};
}

Shape WithWidth(const MetaTensor& x, int64_t width) {
  Shape shape = x.has_shape ? x.shape : Shape{kDynamic};
  shape.back() = width;
  return shape;
}

void CheckRowProbs(const MetaTensor& probs, const MetaTensor& x) {
  if (!probs.has_shape || !x.has_shape) return;
  const int64_t rows = CheckFlattened(x).rows;
  const Shape leading(std::vector<int64_t>(x.shape.begin(), x.shape.end() - 1));
  const Shape allowed[] = {{rows}, {rows, 1}, leading, WithWidth(x, 1)};
  const auto matches = [&](const Shape& shape) { return MayBeEqual(shape, probs.shape); };
  Require(std::any_of(std::begin(allowed), std::end(allowed), matches), probs.name,
          " must have a value for each row of ", x.name, ", as ", allowed[0], " or ", allowed[3],
          ", but received shape ", probs.shape);
}

void RequireClampValue(float clamp_value) {
  Require(clamp_value > 0, "clamp_value must be above 0, but received ", clamp_value);
}

void CheckScaleRows(const MetaTensor& scales, const FlatSize& fp8_data, bool packed) {
  const char* layout = packed ? "[T or more, ceil(H / 512)]" : "[T or more, ceil(H / 128)]";
  RequireRank(scales, 2, layout);
  const int64_t rows =
      scales.dim(0) == kDynamic ? kDynamic : std::max(scales.dim(0), fp8_data.rows);
  RequireShape(scales, {rows, ScaleWords(fp8_data.columns, packed)}, layout);
  RequireDType(scales, {packed ? DType::kInt32 : DType::kFloat32});
}

}  // namespace pmo
