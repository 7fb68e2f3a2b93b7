// Each token's k best experts, best first.
#pragma once

#include "kernels/funcs/common.h"

namespace pmo {

struct TopK {
  const float* scores;  // [tokens, experts]
  const float* bias;    // [experts] or null; added for ranking only
  PairCount pairs;
  int32_t experts;
  int32_t* expert_id;  // [tokens, k]; ties go to the lower expert
  float* weights;      // [tokens, k], the chosen scores
};

// Orders floats as unsigned integers, with NaN highest and -0 equal to 0. No float maps to 0, which
// is left to mean "no expert".
PMO_HOST_DEVICE uint32_t RankingKey(float score) {
  if (score != score) return UINT32_MAX;
  const uint32_t bits = BitCast<uint32_t>(score);
  return bits >> 31 ? 0u - bits : bits | 0x80000000u;
}

PMO_HOST_DEVICE uint32_t RankingKey(const TopK& top, const float* token_scores, int32_t expert) {
  return RankingKey(top.bias ? token_scores[expert] + top.bias[expert] : token_scores[expert]);
}

void SelectTopK(const CpuContext& ctx, const TopK& top);
void SelectTopK(const GpuContext& ctx, const TopK& top);

}  // namespace pmo
