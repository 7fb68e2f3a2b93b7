#include "infermeta/routing_checks.h"

namespace pmo {

void CheckTokens(const MetaTensor& x) {
  RequireRank(x, 2, "[rows, H]");
  Require(x.dim(0) <= INT32_MAX, x.name, " must have fewer than 2^31 rows, but has ", x.dim(0));
}

int64_t CheckRouteTable(const MetaTensor& route, int64_t tokens) {
  RequireRank(route, 2, "[T, K]");
  RequireShape(route, {tokens, route.dim(1)}, "[T, K]");
  RequireDType(route, {DType::kInt32});
  Require(route.dim(1) != 0, route.name, " must have at least one slot, but received shape ",
          route.shape);
  RequireInt32Count("the number of slots K", route.dim(1));
  RequireInt32Count("the number of pairs T * K", route.numel());
  return route.dim(1);
}

void CheckRowmap(const MetaTensor& rowmap, int64_t tokens, int64_t experts) {
  RequireShape(rowmap, {tokens, experts}, "[T, E]");
  RequireDType(rowmap, {DType::kInt32});
  Require(rowmap.dim(1) != 0, rowmap.name, " must have at least one expert, but received shape ",
          rowmap.shape);
  RequireInt32Count("the number of experts E", rowmap.dim(1));
  RequireInt32Count("T * E", rowmap.numel());
}

void CheckRowValues(const MetaTensor& values, int64_t rows) {
  RequireShape(values, values.rank() == 2 ? Shape{rows, 1} : Shape{rows}, "[U] or [U, 1]");
}

void RequireSize(const char* name, int64_t value, int64_t size, const char* what) {
  RequireInRange(name, value, 0);
  Require(size == kDynamic || value == size, name, " must equal ", what, " = ", size,
          ", but received ", value);
}

int64_t CheckedAlignedRows(const std::vector<int64_t>& tokens_per_expert, int64_t experts,
                           const char* alignment_name, int64_t alignment) {
  RequireInRange(alignment_name, alignment, 1);
  Require(experts == kDynamic || static_cast<int64_t>(tokens_per_expert.size()) == experts,
          "tokens_per_expert must have a count for each of the ", experts, " experts, but has ",
          tokens_per_expert.size());
  int64_t rows = 0;
  for (const int64_t count : tokens_per_expert) {
    RequireInRange("each count of tokens_per_expert", count, 0);
    rows += BlocksIn(count, alignment) * alignment;
    RequireInt32Count("the sum of tokens_per_expert with its padding", rows);
  }
  return rows;
}

void RequireFloat8For(const MetaTensor& scale, const MetaTensor& x) {
  if (!scale.present || x.dtype == DType::kUnknown || IsFloat8(x.dtype)) return;
  Fail(ErrorKind::kType, scale.name, " must be None unless ", x.name, " is float8, but that is ",
       x.dtype);
}

}  // namespace pmo
