#include "generated/infermeta.h"
#include "infermeta/checks.h"

namespace pmo {

void MoeLimitMaskedCapacityInferMeta(const MetaTensor& expert_ids, const MetaTensor& num_tokens,
                                     int64_t num_experts, float capacity_factor,
                                     MetaTensor* kept_ids) {
  MoeLimitCapacityInferMeta(expert_ids, num_experts, capacity_factor, kept_ids);
  RequireOneElement(num_tokens);
  RequireDType(num_tokens, {DType::kInt64});
}

}  // namespace pmo
