// The integer ops.
#include "generated/infermeta.h"
#include "infermeta/routing_checks.h"

namespace pmo {

void ExpandModalityExpertIdInferMeta(const MetaTensor& expert_id, int64_t num_expert_per_modality,
                                     int64_t group_size, int64_t modality_offset,
                                     bool is_group_expert, MetaTensor* expert_id_out) {
  RequireRank(expert_id, 2, "[S, k]");
  RequireInt32Count("the number of pairs S * k", expert_id.numel());
  RequireInRange("num_expert_per_modality", num_expert_per_modality, INT32_MIN);
  if (is_group_expert) {
    RequireInRange("group_size", group_size, 0);
    RequireInt32Count("k * group_size", MultiplyDims(expert_id.dim(1), group_size));
  }
  if (num_expert_per_modality > 0) RequireInRange("modality_offset", modality_offset, 0, 1);
  expert_id_out->Set(expert_id.shape, expert_id.dtype);
}

void BuildSrcRankAndLocalExpertIdInferMeta(const MetaTensor& expert_num_global_tensor,
                                           const std::vector<int64_t>& expert_num_global,
                                           int64_t num_local_experts, MetaTensor* src_rank,
                                           MetaTensor* local_expert_id) {
  const int64_t length = expert_num_global_tensor.numel();
  Require(length == kDynamic || length == static_cast<int64_t>(expert_num_global.size()),
          "expert_num_global must have one count for each of the ", length,
          " elements of expert_num_global_tensor, but has ", expert_num_global.size());
  RequireInRange("num_local_experts", num_local_experts, 1);
  int64_t total = 0;
  for (int64_t count : expert_num_global) {
    RequireInRange("each count in expert_num_global", count, 0);
    total += count;
  }
  RequireInt32Count("the sum of expert_num_global", total);
  src_rank->Set({total}, DType::kInt32);
  local_expert_id->Set({total}, DType::kInt32);
}

void IntBincountInferMeta(const MetaTensor& x, int64_t low, int64_t high, DType dtype,
                          MetaTensor* out) {
  Require(low < high, "high must be greater than low = ", low, ", but received ", high);
  const uint64_t bins = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  Require(bins <= INT32_MAX, "high - low must be below 2^31, but is ", bins);
  if (dtype != DType::kUnknown && dtype != DType::kInt32 && dtype != DType::kInt64) {
    Fail(ErrorKind::kType, "dtype must be int32, int64 or None, but received ", dtype);
  }
  out->Set({static_cast<int64_t>(bins)}, dtype == DType::kUnknown ? x.dtype : dtype);
}

void MoeLimitCapacityInferMeta(const MetaTensor& expert_ids, int64_t num_experts,
                               float capacity_factor, MetaTensor* kept_ids) {
  CheckRouteTable(expert_ids, kDynamic);
  RequireInRange("num_experts", num_experts, 1);
  RequireNotNegative("capacity_factor", capacity_factor);
  RequireFinite("capacity_factor", capacity_factor);
  kept_ids->Set(expert_ids.shape, DType::kInt32);
}

}  // namespace pmo
