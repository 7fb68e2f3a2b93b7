// Generated from ops.yaml by tools/generate.py. Do not edit.
// clang-format off
#include "c_api/runtime.h"
#include "generated/ops.h"

PMO_EXPORT int32_t pmo_moe_gate_dispatch(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* gate_logits,
    const PmoTensor* corr_bias,
    int64_t k,
    int64_t capacity,
    bool use_pad) {
  return pmo::CallFromC(
      pmo::kMoeGateDispatch,
      runtime,
      {x, gate_logits, corr_bias},
      {k, capacity, use_pad});
}

PMO_EXPORT int32_t pmo_moe_gate_dispatch_backward(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* gate_logits,
    const PmoTensor* combine_weights,
    const PmoTensor* scatter_index,
    const PmoTensor* expert_id,
    const PmoTensor* y_grad,
    const PmoTensor* combine_weights_grad) {
  return pmo::CallFromC(
      pmo::kMoeGateDispatchBackward,
      runtime,
      {x, gate_logits, combine_weights, scatter_index, expert_id, y_grad, combine_weights_grad},
      {});
}

PMO_EXPORT int32_t pmo_moe_gate_dispatch_grad(
    PmoRuntime* runtime,
    const PmoTensor* combine_weights,
    const PmoTensor* scatter_index,
    const PmoTensor* expert_id,
    const PmoTensor* y_grad,
    const PmoTensor* combine_weights_grad,
    int64_t k,
    int64_t capacity,
    bool use_pad,
    int64_t num_experts) {
  return pmo::CallFromC(
      pmo::kMoeGateDispatchGrad,
      runtime,
      {combine_weights, scatter_index, expert_id, y_grad, combine_weights_grad},
      {k, capacity, use_pad, num_experts});
}

PMO_EXPORT int32_t pmo_moe_gate_dispatch_permute(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* gate_logits,
    const PmoTensor* corr_bias,
    int64_t k,
    int64_t capacity,
    int64_t world_size) {
  return pmo::CallFromC(
      pmo::kMoeGateDispatchPermute,
      runtime,
      {x, gate_logits, corr_bias},
      {k, capacity, world_size});
}

PMO_EXPORT int32_t pmo_moe_gate_dispatch_permute_backward(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* gate_logits,
    const PmoTensor* combine_weights,
    const PmoTensor* scatter_index,
    const PmoTensor* expert_id,
    const PmoTensor* y_grad,
    const PmoTensor* combine_weights_grad,
    int64_t capacity,
    int64_t world_size) {
  return pmo::CallFromC(
      pmo::kMoeGateDispatchPermuteBackward,
      runtime,
      {x, gate_logits, combine_weights, scatter_index, expert_id, y_grad, combine_weights_grad},
      {capacity, world_size});
}

PMO_EXPORT int32_t pmo_moe_gate_dispatch_permute_grad(
    PmoRuntime* runtime,
    const PmoTensor* combine_weights,
    const PmoTensor* scatter_index,
    const PmoTensor* expert_id,
    const PmoTensor* y_grad,
    const PmoTensor* combine_weights_grad,
    int64_t k,
    int64_t capacity,
    int64_t world_size) {
  return pmo::CallFromC(
      pmo::kMoeGateDispatchPermuteGrad,
      runtime,
      {combine_weights, scatter_index, expert_id, y_grad, combine_weights_grad},
      {k, capacity, world_size});
}

PMO_EXPORT int32_t pmo_moe_gate_dispatch_partial_nosoftmaxtopk(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* combine_weights,
    const PmoTensor* expert_id,
    int64_t k,
    int64_t capacity,
    int64_t num_experts,
    bool use_pad,
    int64_t expert_start_index,
    int64_t expert_end_index,
    bool reverse_token_drop) {
  return pmo::CallFromC(
      pmo::kMoeGateDispatchPartialNosoftmaxtopk,
      runtime,
      {x, combine_weights, expert_id},
      {k, capacity, num_experts, use_pad, expert_start_index, expert_end_index, reverse_token_drop});
}

PMO_EXPORT int32_t pmo_moe_gate_dispatch_partial_backward(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* combine_weights_out,
    const PmoTensor* scatter_index,
    const PmoTensor* y_grad,
    const PmoTensor* combine_weights_out_grad) {
  return pmo::CallFromC(
      pmo::kMoeGateDispatchPartialBackward,
      runtime,
      {x, combine_weights_out, scatter_index, y_grad, combine_weights_out_grad},
      {});
}

PMO_EXPORT int32_t pmo_moe_gate_dispatch_partial_nosoftmaxtopk_grad(
    PmoRuntime* runtime,
    const PmoTensor* combine_weights_out,
    const PmoTensor* scatter_index,
    const PmoTensor* scatter_index_rev,
    const PmoTensor* expert_offset,
    const PmoTensor* expert_nums_local,
    const PmoTensor* y_grad,
    const PmoTensor* combine_weights_out_grad,
    int64_t k,
    int64_t capacity,
    bool use_pad,
    int64_t expert_start_index,
    int64_t expert_end_index) {
  return pmo::CallFromC(
      pmo::kMoeGateDispatchPartialNosoftmaxtopkGrad,
      runtime,
      {combine_weights_out, scatter_index, scatter_index_rev, expert_offset, expert_nums_local, y_grad, combine_weights_out_grad},
      {k, capacity, use_pad, expert_start_index, expert_end_index});
}

PMO_EXPORT int32_t pmo_moe_combine(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* combine_weights,
    const PmoTensor* scatter_index) {
  return pmo::CallFromC(
      pmo::kMoeCombine,
      runtime,
      {x, combine_weights, scatter_index},
      {});
}

PMO_EXPORT int32_t pmo_moe_combine_backward(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* combine_weights,
    const PmoTensor* scatter_index,
    const PmoTensor* y_grad) {
  return pmo::CallFromC(
      pmo::kMoeCombineBackward,
      runtime,
      {x, combine_weights, scatter_index, y_grad},
      {});
}

PMO_EXPORT int32_t pmo_moe_combine_grad(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* combine_weights,
    const PmoTensor* scatter_index,
    const PmoTensor* y_grad) {
  return pmo::CallFromC(
      pmo::kMoeCombineGrad,
      runtime,
      {x, combine_weights, scatter_index, y_grad},
      {});
}

PMO_EXPORT int32_t pmo_moe_combine_no_weight(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* combine_weight,
    const PmoTensor* scatter_index,
    float epsilon) {
  return pmo::CallFromC(
      pmo::kMoeCombineNoWeight,
      runtime,
      {x, combine_weight, scatter_index},
      {epsilon});
}

PMO_EXPORT int32_t pmo_moe_combine_no_weight_grad(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* combine_weight,
    const PmoTensor* scatter_index,
    const PmoTensor* y_grad,
    float epsilon) {
  return pmo::CallFromC(
      pmo::kMoeCombineNoWeightGrad,
      runtime,
      {x, combine_weight, scatter_index, y_grad},
      {epsilon});
}

PMO_EXPORT int32_t pmo_cal_aux_loss(
    PmoRuntime* runtime,
    const PmoTensor* gate_prob,
    const PmoTensor* dispatch_mask,
    const PmoTensor* tokens_mask,
    const PmoTensor* dispatch_tokens_mask,
    int64_t num_experts,
    bool use_group,
    int64_t moe_k,
    float clip_min) {
  return pmo::CallFromC(
      pmo::kCalAuxLoss,
      runtime,
      {gate_prob, dispatch_mask, tokens_mask, dispatch_tokens_mask},
      {num_experts, use_group, moe_k, clip_min});
}

PMO_EXPORT int32_t pmo_cal_aux_loss_grad(
    PmoRuntime* runtime,
    const PmoTensor* gate_prob,
    const PmoTensor* seqlen_float,
    const PmoTensor* ce,
    const PmoTensor* l_aux_loss_grad,
    int64_t num_experts,
    bool use_group,
    int64_t moe_k) {
  return pmo::CallFromC(
      pmo::kCalAuxLossGrad,
      runtime,
      {gate_prob, seqlen_float, ce, l_aux_loss_grad},
      {num_experts, use_group, moe_k});
}

PMO_EXPORT int32_t pmo_fused_rms_norm_ext(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* scale,
    float epsilon) {
  return pmo::CallFromC(
      pmo::kFusedRmsNormExt,
      runtime,
      {x, scale},
      {epsilon});
}

PMO_EXPORT int32_t pmo_fused_rms_norm_ext_grad(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* scale,
    const PmoTensor* invvar,
    const PmoTensor* y_grad,
    float epsilon) {
  return pmo::CallFromC(
      pmo::kFusedRmsNormExtGrad,
      runtime,
      {x, scale, invvar, y_grad},
      {epsilon});
}

PMO_EXPORT int32_t pmo_expand_modality_expert_id(
    PmoRuntime* runtime,
    const PmoTensor* expert_id,
    int64_t num_expert_per_modality,
    int64_t group_size,
    int64_t modality_offset,
    bool is_group_expert) {
  return pmo::CallFromC(
      pmo::kExpandModalityExpertId,
      runtime,
      {expert_id},
      {num_expert_per_modality, group_size, modality_offset, is_group_expert});
}

PMO_EXPORT int32_t pmo_build_src_rank_and_local_expert_id(
    PmoRuntime* runtime,
    const PmoTensor* expert_num_global_tensor,
    const int64_t* expert_num_global,
    int64_t expert_num_global_size,
    int64_t num_local_experts) {
  return pmo::CallFromC(
      pmo::kBuildSrcRankAndLocalExpertId,
      runtime,
      {expert_num_global_tensor},
      {std::vector<int64_t>(expert_num_global, expert_num_global + expert_num_global_size), num_local_experts});
}

PMO_EXPORT int32_t pmo_int_bincount(
    PmoRuntime* runtime,
    const PmoTensor* x,
    int64_t low,
    int64_t high,
    int64_t dtype) {
  return pmo::CallFromC(
      pmo::kIntBincount,
      runtime,
      {x},
      {low, high, dtype});
}
