#include "infermeta/gemm_checks.h"

namespace pmo {

Shape CheckRowGemm(const MetaTensor& x, const MetaTensor& weight, int64_t groups,
                   bool trans_weight) {
  const char* layout = trans_weight ? "[E, N, K]" : "[E, K, N]";
  CheckMatrices(weight, 3, layout);
  const int64_t k = x.dim(1), columns = weight.dim(trans_weight ? 1 : 2);
  RequireShape(weight, trans_weight ? Shape{groups, columns, k} : Shape{groups, k, columns},
               layout);
  return {x.dim(0), columns};
}

Shape StackedShape(int64_t groups, int64_t rows, int64_t columns) {
  MetaTensor out{"the output"};
  out.Set({groups, rows, columns}, DType::kUnknown);
  CheckMatrices(out, 3, "");
  return out.shape;
}

void CheckOut(const MetaTensor& out, const Shape& shape, std::initializer_list<DType> dtypes) {
  RequireShape(out, shape, shape.size() == 2 ? "[M, N]" : "[E, P, Q]");
  RequireDType(out, dtypes);
}

DType CheckOutDType(DType out_dtype, DType fallback, std::initializer_list<DType> dtypes) {
  if (out_dtype == DType::kUnknown) return fallback;
  MetaTensor out{"the output, by out_dtype,"};
  out.dtype = out_dtype;
  RequireDType(out, dtypes);
  return out_dtype;
}

}  // namespace pmo
