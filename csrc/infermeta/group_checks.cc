#include "infermeta/group_checks.h"

#include "core/faults.h"

namespace pmo {

void CheckGroupSizes(const char* name, const std::vector<int64_t>& sizes, int64_t rows,
                     int64_t alignment) {
  const FaultSink faults{name};
  int64_t total = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] < 0 || sizes[i] >= kGemmLimit) faults.Report(Fault::kGroupSize, i, sizes[i]);
    total += BlocksIn(sizes[i], alignment) * alignment;
  }
  if (rows == kDynamic || total <= rows) return;
  faults.Report(alignment == 1 ? Fault::kGroupTotal : Fault::kPaddedGroupTotal, rows, total,
                alignment);
}

int64_t CheckGroups(const MetaTensor& tensor, const std::vector<int64_t>& list, int64_t rows,
                    int64_t alignment) {
  if (!tensor.present) {
    CheckGroupSizes(tensor.name, list, rows, alignment);
    return list.size();
  }
  RequireDType(tensor, {DType::kInt32, DType::kInt64});
  CheckMatrices(tensor, 1, "[E]");
  return tensor.dim(0);
}

void CheckMatrices(const MetaTensor& tensor, int rank, const char* layout) {
  RequireRank(tensor, rank, layout);
  if (!tensor.has_shape) return;
  for (const int64_t size :
       {tensor.shape.Product(rank - 1), tensor.dim(0), tensor.dim(-1), tensor.dim(rank / 2)}) {
    Require(size < kGemmLimit, tensor.name,
            " must have fewer than 2^30 rows and columns, but received shape ", tensor.shape);
  }
}

}  // namespace pmo
