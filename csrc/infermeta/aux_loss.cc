#include "generated/infermeta.h"
#include "infermeta/checks.h"

namespace pmo {
namespace {

void CheckGate(const MetaTensor& gate_prob, int64_t num_experts, bool use_group, int64_t moe_k) {
  RequireRank(gate_prob, 2, "[S, E]");
  RequireInt32Count("the number of experts E", gate_prob.dim(1));
  RequireInRange("num_experts", num_experts, 1);
  if (use_group) RequireInRange("moe_k", moe_k, 1);
}

}  // namespace

void CalAuxLossInferMeta(const MetaTensor& gate_prob, const MetaTensor& dispatch_mask,
                         const MetaTensor& tokens_mask, const MetaTensor& dispatch_tokens_mask,
                         int64_t num_experts, bool use_group, int64_t moe_k, float clip_min,
                         MetaTensor* l_aux_loss, MetaTensor* seqlen_float, MetaTensor* ce) {
  CheckGate(gate_prob, num_experts, use_group, moe_k);
  const int64_t experts = gate_prob.dim(1);
  if (dispatch_mask.rank() == 2) {
    RequireShape(dispatch_mask, {dispatch_mask.dim(0), experts}, "[N, E]");
  } else {
    RequireShape(dispatch_mask, {experts}, "[N, E] or [E]");
  }
  RequireDType(dispatch_mask, {DType::kInt64});
  RequireShape(tokens_mask, {gate_prob.dim(0)}, "[S]");
  RequireSameDType(tokens_mask, gate_prob);
  RequireRank(dispatch_tokens_mask, 1, "[M]");
  RequireDType(dispatch_tokens_mask, {DType::kBool});
  RequireNotNegative("clip_min", clip_min);
  l_aux_loss->Set({}, gate_prob.dtype);
  seqlen_float->Set({}, gate_prob.dtype);
  ce->Set({experts}, gate_prob.dtype);
}

void CalAuxLossGradInferMeta(const MetaTensor& gate_prob, const MetaTensor& seqlen_float,
                             const MetaTensor& ce, const MetaTensor& l_aux_loss_grad,
                             int64_t num_experts, bool use_group, int64_t moe_k,
                             MetaTensor* gate_prob_grad) {
  CheckGate(gate_prob, num_experts, use_group, moe_k);
  RequireOneElement(seqlen_float);
  RequireShape(ce, {gate_prob.dim(1)}, "[E]");
  RequireOneElement(l_aux_loss_grad);
  for (const MetaTensor* input : {&seqlen_float, &ce, &l_aux_loss_grad}) {
    RequireSameDType(*input, gate_prob);
  }
  gate_prob_grad->Set(gate_prob.shape, gate_prob.dtype);
}

}  // namespace pmo
