// Generated from ops.yaml by tools/generate.py. Do not edit.
// clang-format off
#include "bindings/c_api/runtime.h"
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
      {{x}, {gate_logits}, {corr_bias}},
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
      {{x}, {gate_logits}, {combine_weights}, {scatter_index}, {expert_id}, {y_grad}, {combine_weights_grad}},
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
      {{combine_weights}, {scatter_index}, {expert_id}, {y_grad}, {combine_weights_grad}},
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
      {{x}, {gate_logits}, {corr_bias}},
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
      {{x}, {gate_logits}, {combine_weights}, {scatter_index}, {expert_id}, {y_grad}, {combine_weights_grad}},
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
      {{combine_weights}, {scatter_index}, {expert_id}, {y_grad}, {combine_weights_grad}},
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
      {{x}, {combine_weights}, {expert_id}},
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
      {{x}, {combine_weights_out}, {scatter_index}, {y_grad}, {combine_weights_out_grad}},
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
      {{combine_weights_out}, {scatter_index}, {scatter_index_rev}, {expert_offset}, {expert_nums_local}, {y_grad}, {combine_weights_out_grad}},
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
      {{x}, {combine_weights}, {scatter_index}},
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
      {{x}, {combine_weights}, {scatter_index}, {y_grad}},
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
      {{x}, {combine_weights}, {scatter_index}, {y_grad}},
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
      {{x}, {combine_weight}, {scatter_index}},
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
      {{x}, {combine_weight}, {scatter_index}, {y_grad}},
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
      {{gate_prob}, {dispatch_mask}, {tokens_mask}, {dispatch_tokens_mask}},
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
      {{gate_prob}, {seqlen_float}, {ce}, {l_aux_loss_grad}},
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
      {{x}, {scale}},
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
      {{x}, {scale}, {invvar}, {y_grad}},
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
      {{expert_id}},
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
      {{expert_num_global_tensor}},
      {std::vector<int64_t>(expert_num_global, expert_num_global + expert_num_global_size), num_local_experts});
}

PMO_EXPORT int32_t pmo_moe_limit_capacity(
    PmoRuntime* runtime,
    const PmoTensor* expert_ids,
    int64_t num_experts,
    float capacity_factor,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kMoeLimitCapacity,
      runtime,
      {{expert_ids}},
      {num_experts, capacity_factor, std::string(caller)});
}

PMO_EXPORT int32_t pmo_moe_limit_masked_capacity(
    PmoRuntime* runtime,
    const PmoTensor* expert_ids,
    const PmoTensor* num_tokens,
    int64_t num_experts,
    float capacity_factor,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kMoeLimitMaskedCapacity,
      runtime,
      {{expert_ids}, {num_tokens}},
      {num_experts, capacity_factor, std::string(caller)});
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
      {{x}},
      {low, high, dtype});
}

PMO_EXPORT int32_t pmo_moe_route(
    PmoRuntime* runtime,
    const PmoTensor* logits,
    const PmoTensor* bias,
    int64_t k,
    const char* score_function,
    bool normalize,
    float norm_min,
    float scaling_factor,
    int64_t num_groups,
    int64_t group_topk,
    int64_t group_score_k) {
  return pmo::CallFromC(
      pmo::kMoeRoute,
      runtime,
      {{logits}, {bias}},
      {k, std::string(score_function), normalize, norm_min, scaling_factor, num_groups, group_topk, group_score_k});
}

PMO_EXPORT int32_t pmo_moe_route_backward(
    PmoRuntime* runtime,
    const PmoTensor* logits,
    const PmoTensor* expert_ids,
    const PmoTensor* weights_grad,
    const char* score_function,
    bool normalize,
    float norm_min,
    float scaling_factor) {
  return pmo::CallFromC(
      pmo::kMoeRouteBackward,
      runtime,
      {{logits}, {expert_ids}, {weights_grad}},
      {std::string(score_function), normalize, norm_min, scaling_factor});
}

PMO_EXPORT int32_t pmo_moe_sequence_aux_loss(
    PmoRuntime* runtime,
    const PmoTensor* logits,
    int64_t k,
    const char* score_function,
    float coeff,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kMoeSequenceAuxLoss,
      runtime,
      {{logits}},
      {k, std::string(score_function), coeff, std::string(caller)});
}

PMO_EXPORT int32_t pmo_moe_sequence_aux_loss_backward(
    PmoRuntime* runtime,
    const PmoTensor* logits,
    const PmoTensor* counts,
    const PmoTensor* loss_grad,
    int64_t k,
    const char* score_function,
    float coeff) {
  return pmo::CallFromC(
      pmo::kMoeSequenceAuxLossBackward,
      runtime,
      {{logits}, {counts}, {loss_grad}},
      {k, std::string(score_function), coeff});
}

PMO_EXPORT int32_t pmo_moe_router(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* weight,
    const PmoTensor* logit_bias,
    const PmoTensor* bias,
    const PmoTensor* load,
    int64_t k,
    const char* score_function,
    bool normalize,
    float norm_min,
    float scaling_factor,
    int64_t num_groups,
    int64_t group_topk,
    int64_t group_score_k,
    bool rank_by_logits,
    float loss_coeff,
    bool sequence_loss,
    bool x_trains,
    bool weight_trains,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kMoeRouter,
      runtime,
      {{x}, {weight}, {logit_bias}, {bias}, {load}},
      {k, std::string(score_function), normalize, norm_min, scaling_factor, num_groups, group_topk, group_score_k, rank_by_logits, loss_coeff, sequence_loss, x_trains, weight_trains, std::string(caller)});
}

PMO_EXPORT int32_t pmo_moe_router_backward(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* weight,
    const PmoTensor* logit_bias,
    const PmoTensor* expert_ids,
    const PmoTensor* logits,
    const PmoTensor* loss_counts,
    const PmoTensor* weights_grad,
    const PmoTensor* loss_grad,
    const PmoTensor* logits_grad,
    const PmoTensor* x_link_grad,
    const char* score_function,
    bool normalize,
    float norm_min,
    float scaling_factor,
    float loss_coeff,
    bool sequence_loss,
    bool x_trains,
    bool weight_trains) {
  return pmo::CallFromC(
      pmo::kMoeRouterBackward,
      runtime,
      {{x}, {weight}, {logit_bias}, {expert_ids}, {logits}, {loss_counts}, {weights_grad}, {loss_grad}, {logits_grad}, {x_link_grad}},
      {std::string(score_function), normalize, norm_min, scaling_factor, loss_coeff, sequence_loss, x_trains, weight_trains});
}

PMO_EXPORT int32_t pmo_moe_router_infer(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* weight,
    const PmoTensor* logit_bias,
    const PmoTensor* bias,
    int64_t k,
    const char* score_function,
    bool normalize,
    float norm_min,
    float scaling_factor,
    int64_t num_groups,
    int64_t group_topk,
    int64_t group_score_k,
    bool rank_by_logits,
    float loss_coeff,
    bool sequence_loss,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kMoeRouterInfer,
      runtime,
      {{x}, {weight}, {logit_bias}, {bias}},
      {k, std::string(score_function), normalize, norm_min, scaling_factor, num_groups, group_topk, group_score_k, rank_by_logits, loss_coeff, sequence_loss, std::string(caller)});
}

PMO_EXPORT int32_t pmo_moe_update_bias(
    PmoRuntime* runtime,
    const PmoTensor* bias,
    const PmoTensor* load,
    float rate) {
  return pmo::CallFromC(
      pmo::kMoeUpdateBias,
      runtime,
      {{bias}, {load}},
      {rate});
}

PMO_EXPORT int32_t pmo_moe_permute(
    PmoRuntime* runtime,
    const PmoTensor* hidden_states,
    const PmoTensor* scale,
    const PmoTensor* expert_routemap_topk,
    const PmoTensor* expert_prob_topk,
    int64_t num_experts,
    const int64_t* tokens_per_expert,
    int64_t tokens_per_expert_size,
    int64_t padding_alignment,
    bool do_gather,
    bool using_ue8m0_scale,
    bool return_expert_indices,
    int64_t override_buffer_size,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kMoePermute,
      runtime,
      {{hidden_states}, {scale}, {expert_routemap_topk}, {expert_prob_topk}},
      {num_experts, std::vector<int64_t>(tokens_per_expert, tokens_per_expert + tokens_per_expert_size), padding_alignment, do_gather, using_ue8m0_scale, return_expert_indices, override_buffer_size, std::string(caller)});
}

PMO_EXPORT int32_t pmo_moe_permute_backward(
    PmoRuntime* runtime,
    const PmoTensor* hidden_states,
    const PmoTensor* expert_routemap_topk,
    const PmoTensor* expert_prob_topk,
    const PmoTensor* rowmap,
    const PmoTensor* rows_grad,
    const PmoTensor* row_probs_grad) {
  return pmo::CallFromC(
      pmo::kMoePermuteBackward,
      runtime,
      {{hidden_states}, {expert_routemap_topk}, {expert_prob_topk}, {rowmap}, {rows_grad}, {row_probs_grad}},
      {});
}

PMO_EXPORT int32_t pmo_moe_unpermute(
    PmoRuntime* runtime,
    const PmoTensor* hidden_states_unzipped,
    const PmoTensor* zipped_expertwise_rowmap,
    const PmoTensor* expert_routemap_topk,
    const PmoTensor* token_prob_unzipped,
    int64_t total_zipped_tokens,
    int64_t num_experts,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kMoeUnpermute,
      runtime,
      {{hidden_states_unzipped}, {zipped_expertwise_rowmap}, {expert_routemap_topk}, {token_prob_unzipped}},
      {total_zipped_tokens, num_experts, std::string(caller)});
}

PMO_EXPORT int32_t pmo_moe_unpermute_backward(
    PmoRuntime* runtime,
    const PmoTensor* hidden_states_unzipped,
    const PmoTensor* zipped_expertwise_rowmap,
    const PmoTensor* expert_routemap_topk,
    const PmoTensor* token_prob_unzipped,
    const PmoTensor* tokens_grad,
    const PmoTensor* probs_grad) {
  return pmo::CallFromC(
      pmo::kMoeUnpermuteBackward,
      runtime,
      {{hidden_states_unzipped}, {zipped_expertwise_rowmap}, {expert_routemap_topk}, {token_prob_unzipped}, {tokens_grad}, {probs_grad}},
      {});
}

PMO_EXPORT int32_t pmo_moe_unpermute_weighted(
    PmoRuntime* runtime,
    const PmoTensor* hidden_states_unzipped,
    const PmoTensor* zipped_expertwise_rowmap,
    const PmoTensor* expert_routemap_topk,
    const PmoTensor* token_prob_unzipped,
    int64_t total_zipped_tokens,
    int64_t num_experts,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kMoeUnpermuteWeighted,
      runtime,
      {{hidden_states_unzipped}, {zipped_expertwise_rowmap}, {expert_routemap_topk}, {token_prob_unzipped}},
      {total_zipped_tokens, num_experts, std::string(caller)});
}

PMO_EXPORT int32_t pmo_moe_unpermute_weighted_backward(
    PmoRuntime* runtime,
    const PmoTensor* hidden_states_unzipped,
    const PmoTensor* zipped_expertwise_rowmap,
    const PmoTensor* expert_routemap_topk,
    const PmoTensor* token_prob_unzipped,
    const PmoTensor* tokens_grad,
    const PmoTensor* probs_grad) {
  return pmo::CallFromC(
      pmo::kMoeUnpermuteWeightedBackward,
      runtime,
      {{hidden_states_unzipped}, {zipped_expertwise_rowmap}, {expert_routemap_topk}, {token_prob_unzipped}, {tokens_grad}, {probs_grad}},
      {});
}

PMO_EXPORT int32_t pmo_tokens_unzip_stable(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* xscale,
    const PmoTensor* expert_routemap_topk,
    const PmoTensor* expert_prob_topk,
    int64_t topk,
    int64_t num_experts,
    const int64_t* tokens_per_expert,
    int64_t tokens_per_expert_size,
    int64_t padding_multiplex,
    bool fill_output) {
  return pmo::CallFromC(
      pmo::kTokensUnzipStable,
      runtime,
      {{x}, {xscale}, {expert_routemap_topk}, {expert_prob_topk}},
      {topk, num_experts, std::vector<int64_t>(tokens_per_expert, tokens_per_expert + tokens_per_expert_size), padding_multiplex, fill_output});
}

PMO_EXPORT int32_t pmo_tokens_unzip(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* expert_routemap_topk,
    const PmoTensor* expert_prob_topk,
    int64_t total_unzipped_tokens_num,
    int64_t topk,
    int64_t num_experts) {
  return pmo::CallFromC(
      pmo::kTokensUnzip,
      runtime,
      {{x}, {expert_routemap_topk}, {expert_prob_topk}},
      {total_unzipped_tokens_num, topk, num_experts});
}

PMO_EXPORT int32_t pmo_tokens_guided_unzip(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* zipped_expertwise_rowmap,
    int64_t total_unzipped_token_num,
    int64_t num_experts) {
  return pmo::CallFromC(
      pmo::kTokensGuidedUnzip,
      runtime,
      {{x}, {zipped_expertwise_rowmap}},
      {total_unzipped_token_num, num_experts});
}

PMO_EXPORT int32_t pmo_probs_topk_guided_unzip(
    PmoRuntime* runtime,
    const PmoTensor* probs_topk,
    const PmoTensor* expert_routemap_topk,
    const PmoTensor* zipped_expertwise_rowmap,
    int64_t total_unzipped_token_num,
    int64_t num_experts,
    int64_t topk) {
  return pmo::CallFromC(
      pmo::kProbsTopkGuidedUnzip,
      runtime,
      {{probs_topk}, {expert_routemap_topk}, {zipped_expertwise_rowmap}},
      {total_unzipped_token_num, num_experts, topk});
}

PMO_EXPORT int32_t pmo_tokens_unzip_gather(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* x_scale,
    const PmoTensor* zipped_expertwise_rowmap,
    int64_t expert_id,
    const int64_t* tokens_per_expert,
    int64_t tokens_per_expert_size,
    int64_t padding_multiplex) {
  return pmo::CallFromC(
      pmo::kTokensUnzipGather,
      runtime,
      {{x}, {x_scale}, {zipped_expertwise_rowmap}},
      {expert_id, std::vector<int64_t>(tokens_per_expert, tokens_per_expert + tokens_per_expert_size), padding_multiplex});
}

PMO_EXPORT int32_t pmo_regroup_tokens(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* dout,
    const PmoTensor* expert_idx,
    int64_t expert_num,
    int64_t token_max_per_expert) {
  return pmo::CallFromC(
      pmo::kRegroupTokens,
      runtime,
      {{x}, {dout}, {expert_idx}},
      {expert_num, token_max_per_expert});
}

PMO_EXPORT int32_t pmo_tokens_zip(
    PmoRuntime* runtime,
    const PmoTensor* unzipped_tokens,
    const PmoTensor* zipped_expertwise_rowmap,
    const PmoTensor* expert_routemap_topk,
    const PmoTensor* unzipped_token_probs,
    int64_t total_zipped_tokens,
    int64_t num_experts) {
  return pmo::CallFromC(
      pmo::kTokensZip,
      runtime,
      {{unzipped_tokens}, {zipped_expertwise_rowmap}, {expert_routemap_topk}, {unzipped_token_probs}},
      {total_zipped_tokens, num_experts});
}

PMO_EXPORT int32_t pmo_tokens_weighted_zip(
    PmoRuntime* runtime,
    const PmoTensor* unzipped_tokens,
    const PmoTensor* unzipped_token_probs,
    const PmoTensor* zipped_expertwise_rowmap,
    int64_t total_zipped_tokens,
    int64_t num_experts) {
  return pmo::CallFromC(
      pmo::kTokensWeightedZip,
      runtime,
      {{unzipped_tokens}, {unzipped_token_probs}, {zipped_expertwise_rowmap}},
      {total_zipped_tokens, num_experts});
}

PMO_EXPORT int32_t pmo_tokens_zip_unique_add(
    PmoRuntime* runtime,
    const PmoTensor* x_zipped,
    int64_t x_zipped_size,
    const PmoTensor* x_unzipped,
    const PmoTensor* idx_unzipped,
    int64_t zipped_rows,
    int64_t subbatch_rows,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kTokensZipUniqueAdd,
      runtime,
      {{x_zipped, x_zipped_size}, {x_unzipped}, {idx_unzipped}},
      {zipped_rows, subbatch_rows, std::string(caller)});
}

PMO_EXPORT int32_t pmo_tokens_zip_prob(
    PmoRuntime* runtime,
    const PmoTensor* unzipped_prob,
    int64_t unzipped_prob_size,
    const PmoTensor* zipped_expertwise_rowmap,
    const PmoTensor* dispatched_indices) {
  return pmo::CallFromC(
      pmo::kTokensZipProb,
      runtime,
      {{unzipped_prob, unzipped_prob_size}, {zipped_expertwise_rowmap}, {dispatched_indices}},
      {});
}

PMO_EXPORT int32_t pmo_tokens_zip_prob_seq_subbatch(
    PmoRuntime* runtime,
    const PmoTensor* unzipped_prob,
    int64_t unzipped_prob_size,
    const PmoTensor* zipped_expertwise_rowmap,
    const PmoTensor* dispatched_indices,
    int64_t subbatch_rows,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kTokensZipProbSeqSubbatch,
      runtime,
      {{unzipped_prob, unzipped_prob_size}, {zipped_expertwise_rowmap}, {dispatched_indices}},
      {subbatch_rows, std::string(caller)});
}

PMO_EXPORT int32_t pmo_tokens_unzip_slice(
    PmoRuntime* runtime,
    const PmoTensor* zipped_expertwise_rowmap,
    int64_t num_experts,
    int64_t total_unzipped_rows,
    int64_t start_idx,
    int64_t end_idx,
    int64_t num_tokens,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kTokensUnzipSlice,
      runtime,
      {{zipped_expertwise_rowmap}},
      {num_experts, total_unzipped_rows, start_idx, end_idx, num_tokens, std::string(caller)});
}

PMO_EXPORT int32_t pmo_merge_subbatch_cast(
    PmoRuntime* runtime,
    const PmoTensor* x,
    int64_t x_size,
    int64_t dtype) {
  return pmo::CallFromC(
      pmo::kMergeSubbatchCast,
      runtime,
      {{x, x_size}},
      {dtype});
}

PMO_EXPORT int32_t pmo_fused_topk_to_multihot(
    PmoRuntime* runtime,
    const PmoTensor* expert_routemap_topk,
    const PmoTensor* expert_probability_topk,
    int64_t seqlen,
    int64_t topk,
    int64_t num_experts,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kFusedTopkToMultihot,
      runtime,
      {{expert_routemap_topk}, {expert_probability_topk}},
      {seqlen, topk, num_experts, std::string(caller)});
}

PMO_EXPORT int32_t pmo_fused_multihot_prob_backto_topk(
    PmoRuntime* runtime,
    const PmoTensor* expert_routemap_topk,
    const PmoTensor* expert_probability_multihot,
    int64_t seqlen,
    int64_t topk,
    int64_t num_experts) {
  return pmo::CallFromC(
      pmo::kFusedMultihotProbBacktoTopk,
      runtime,
      {{expert_routemap_topk}, {expert_probability_multihot}},
      {seqlen, topk, num_experts});
}

PMO_EXPORT int32_t pmo_te_permute_by_index(
    PmoRuntime* runtime,
    const PmoTensor* inp,
    const PmoTensor* routing_map,
    int64_t num_out_tokens,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kTePermuteByIndex,
      runtime,
      {{inp}, {routing_map}},
      {num_out_tokens, std::string(caller)});
}

PMO_EXPORT int32_t pmo_te_permute_by_index_backward(
    PmoRuntime* runtime,
    const PmoTensor* inp,
    const PmoTensor* row_id_map,
    const PmoTensor* rows_grad) {
  return pmo::CallFromC(
      pmo::kTePermuteByIndexBackward,
      runtime,
      {{inp}, {row_id_map}, {rows_grad}},
      {});
}

PMO_EXPORT int32_t pmo_te_permute_by_mask(
    PmoRuntime* runtime,
    const PmoTensor* inp,
    const PmoTensor* routing_map,
    const PmoTensor* probs,
    const PmoTensor* scale_inv,
    const int64_t* tokens_per_expert,
    int64_t tokens_per_expert_size,
    int64_t align_size,
    int64_t num_out_tokens,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kTePermuteByMask,
      runtime,
      {{inp}, {routing_map}, {probs}, {scale_inv}},
      {std::vector<int64_t>(tokens_per_expert, tokens_per_expert + tokens_per_expert_size), align_size, num_out_tokens, std::string(caller)});
}

PMO_EXPORT int32_t pmo_te_permute_by_mask_backward(
    PmoRuntime* runtime,
    const PmoTensor* inp,
    const PmoTensor* probs,
    const PmoTensor* row_id_map,
    const PmoTensor* pad_offsets,
    const PmoTensor* rows_grad,
    const PmoTensor* row_probs_grad) {
  return pmo::CallFromC(
      pmo::kTePermuteByMaskBackward,
      runtime,
      {{inp}, {probs}, {row_id_map}, {pad_offsets}, {rows_grad}, {row_probs_grad}},
      {});
}

PMO_EXPORT int32_t pmo_te_permute_by_map(
    PmoRuntime* runtime,
    const PmoTensor* out_grad,
    const PmoTensor* row_id_map,
    const PmoTensor* pad_offsets,
    const PmoTensor* scale_inv,
    int64_t num_out_tokens,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kTePermuteByMap,
      runtime,
      {{out_grad}, {row_id_map}, {pad_offsets}, {scale_inv}},
      {num_out_tokens, std::string(caller)});
}

PMO_EXPORT int32_t pmo_te_unpermute(
    PmoRuntime* runtime,
    const PmoTensor* inp,
    const PmoTensor* row_id_map,
    const PmoTensor* pad_offsets,
    const int64_t* restore_shape,
    int64_t restore_shape_size,
    bool by_index,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kTeUnpermute,
      runtime,
      {{inp}, {row_id_map}, {pad_offsets}},
      {std::vector<int64_t>(restore_shape, restore_shape + restore_shape_size), by_index, std::string(caller)});
}

PMO_EXPORT int32_t pmo_te_unpermute_backward(
    PmoRuntime* runtime,
    const PmoTensor* inp,
    const PmoTensor* row_id_map,
    const PmoTensor* pad_offsets,
    const PmoTensor* out_grad) {
  return pmo::CallFromC(
      pmo::kTeUnpermuteBackward,
      runtime,
      {{inp}, {row_id_map}, {pad_offsets}, {out_grad}},
      {});
}

PMO_EXPORT int32_t pmo_te_unpermute_weighted(
    PmoRuntime* runtime,
    const PmoTensor* inp,
    const PmoTensor* row_id_map,
    const PmoTensor* merging_probs,
    const PmoTensor* pad_offsets,
    const int64_t* restore_shape,
    int64_t restore_shape_size,
    bool by_index,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kTeUnpermuteWeighted,
      runtime,
      {{inp}, {row_id_map}, {merging_probs}, {pad_offsets}},
      {std::vector<int64_t>(restore_shape, restore_shape + restore_shape_size), by_index, std::string(caller)});
}

PMO_EXPORT int32_t pmo_te_unpermute_weighted_backward(
    PmoRuntime* runtime,
    const PmoTensor* inp,
    const PmoTensor* row_id_map,
    const PmoTensor* merging_probs,
    const PmoTensor* pad_offsets,
    const PmoTensor* out_grad) {
  return pmo::CallFromC(
      pmo::kTeUnpermuteWeightedBackward,
      runtime,
      {{inp}, {row_id_map}, {merging_probs}, {pad_offsets}, {out_grad}},
      {});
}

PMO_EXPORT int32_t pmo_te_sort_chunks(
    PmoRuntime* runtime,
    const PmoTensor* inp,
    const PmoTensor* split_sizes,
    const PmoTensor* sorted_index,
    const PmoTensor* probs,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kTeSortChunks,
      runtime,
      {{inp}, {split_sizes}, {sorted_index}, {probs}},
      {std::string(caller)});
}

PMO_EXPORT int32_t pmo_te_sort_chunks_backward(
    PmoRuntime* runtime,
    const PmoTensor* inp,
    const PmoTensor* probs,
    const PmoTensor* row_id_map,
    const PmoTensor* rows_grad,
    const PmoTensor* row_probs_grad) {
  return pmo::CallFromC(
      pmo::kTeSortChunksBackward,
      runtime,
      {{inp}, {probs}, {row_id_map}, {rows_grad}, {row_probs_grad}},
      {});
}

PMO_EXPORT int32_t pmo_te_topk(
    PmoRuntime* runtime,
    const PmoTensor* logits,
    const PmoTensor* expert_bias,
    int64_t topk,
    bool use_pre_softmax,
    float scaling_factor,
    const char* score_function,
    bool bitmap,
    int64_t num_groups,
    int64_t group_topk,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kTeTopk,
      runtime,
      {{logits}, {expert_bias}},
      {topk, use_pre_softmax, scaling_factor, std::string(score_function), bitmap, num_groups, group_topk, std::string(caller)});
}

PMO_EXPORT int32_t pmo_te_topk_backward(
    PmoRuntime* runtime,
    const PmoTensor* logits,
    const PmoTensor* expert_ids,
    const PmoTensor* probs_grad,
    bool use_pre_softmax,
    float scaling_factor,
    const char* score_function) {
  return pmo::CallFromC(
      pmo::kTeTopkBackward,
      runtime,
      {{logits}, {expert_ids}, {probs_grad}},
      {use_pre_softmax, scaling_factor, std::string(score_function)});
}

PMO_EXPORT int32_t pmo_te_aux_scores(
    PmoRuntime* runtime,
    const PmoTensor* logits,
    int64_t topk,
    const char* score_function,
    bool bitmap,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kTeAuxScores,
      runtime,
      {{logits}},
      {topk, std::string(score_function), bitmap, std::string(caller)});
}

PMO_EXPORT int32_t pmo_te_aux_scores_backward(
    PmoRuntime* runtime,
    const PmoTensor* logits,
    const PmoTensor* scores_grad,
    const char* score_function) {
  return pmo::CallFromC(
      pmo::kTeAuxScoresBackward,
      runtime,
      {{logits}, {scores_grad}},
      {std::string(score_function)});
}

PMO_EXPORT int32_t pmo_te_aux_loss(
    PmoRuntime* runtime,
    const PmoTensor* probs,
    const PmoTensor* tokens_per_expert,
    const PmoTensor* total_num_tokens_tensor,
    int64_t total_num_tokens,
    int64_t num_experts,
    int64_t topk,
    float coeff,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kTeAuxLoss,
      runtime,
      {{probs}, {tokens_per_expert}, {total_num_tokens_tensor}},
      {total_num_tokens, num_experts, topk, coeff, std::string(caller)});
}

PMO_EXPORT int32_t pmo_te_aux_loss_backward(
    PmoRuntime* runtime,
    const PmoTensor* probs,
    const PmoTensor* slopes,
    const PmoTensor* loss_grad) {
  return pmo::CallFromC(
      pmo::kTeAuxLossBackward,
      runtime,
      {{probs}, {slopes}, {loss_grad}},
      {});
}

PMO_EXPORT int32_t pmo_fp8_quant_blockwise(
    PmoRuntime* runtime,
    const PmoTensor* x,
    float epsilon,
    bool input_transpose,
    bool output_scale_transpose,
    bool return_transpose_only,
    bool using_pow2_scale,
    bool using_ue8m0_scale,
    const char* quant_method,
    const char* output_type,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kFp8QuantBlockwise,
      runtime,
      {{x}},
      {epsilon, input_transpose, output_scale_transpose, return_transpose_only, using_pow2_scale, using_ue8m0_scale, std::string(quant_method), std::string(output_type), std::string(caller)});
}

PMO_EXPORT int32_t pmo_fused_act_dequant(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* x_scale) {
  return pmo::CallFromC(
      pmo::kFusedActDequant,
      runtime,
      {{x}, {x_scale}},
      {});
}

PMO_EXPORT int32_t pmo_fused_weighted_swiglu_act_quant(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* prob,
    bool using_pow2_scaling) {
  return pmo::CallFromC(
      pmo::kFusedWeightedSwigluActQuant,
      runtime,
      {{x}, {prob}},
      {using_pow2_scaling});
}

PMO_EXPORT int32_t pmo_fused_swiglu_weighted_bwd(
    PmoRuntime* runtime,
    const PmoTensor* o1,
    const PmoTensor* do2_s,
    const PmoTensor* unzipped_probs) {
  return pmo::CallFromC(
      pmo::kFusedSwigluWeightedBwd,
      runtime,
      {{o1}, {do2_s}, {unzipped_probs}},
      {});
}

PMO_EXPORT int32_t pmo_fused_stack_transpose_quant(
    PmoRuntime* runtime,
    const PmoTensor* x,
    int64_t x_size,
    bool transpose) {
  return pmo::CallFromC(
      pmo::kFusedStackTransposeQuant,
      runtime,
      {{x, x_size}},
      {transpose});
}

PMO_EXPORT int32_t pmo_stack_quant(
    PmoRuntime* runtime,
    const PmoTensor* x,
    int64_t x_size,
    bool transpose,
    bool using_pow2_scaling,
    bool using_ue8m0_scale,
    bool output_scale_transpose,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kStackQuant,
      runtime,
      {{x, x_size}},
      {transpose, using_pow2_scaling, using_ue8m0_scale, output_scale_transpose, std::string(caller)});
}

PMO_EXPORT int32_t pmo_transpose_split_quant(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* input_scales,
    const PmoTensor* outs,
    int64_t outs_size,
    const PmoTensor* scales,
    int64_t scales_size,
    bool pow_2_scales,
    bool wlch,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kTransposeSplitQuant,
      runtime,
      {{x}, {input_scales}, {outs, outs_size}, {scales, scales_size}},
      {pow_2_scales, wlch, std::string(caller)});
}

PMO_EXPORT int32_t pmo_moe_gate_dispatch_and_quant(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* gate_logits,
    const PmoTensor* corr_bias,
    int64_t k,
    int64_t capacity,
    bool use_pad,
    bool use_pow2_scale) {
  return pmo::CallFromC(
      pmo::kMoeGateDispatchAndQuant,
      runtime,
      {{x}, {gate_logits}, {corr_bias}},
      {k, capacity, use_pad, use_pow2_scale});
}

PMO_EXPORT int32_t pmo_swiglu(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kSwiglu,
      runtime,
      {{x}},
      {std::string(caller)});
}

PMO_EXPORT int32_t pmo_swiglu_backward(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* out_grad) {
  return pmo::CallFromC(
      pmo::kSwigluBackward,
      runtime,
      {{x}, {out_grad}},
      {});
}

PMO_EXPORT int32_t pmo_weighted_swiglu(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* prob,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kWeightedSwiglu,
      runtime,
      {{x}, {prob}},
      {std::string(caller)});
}

PMO_EXPORT int32_t pmo_weighted_swiglu_backward(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* prob,
    const PmoTensor* out_grad) {
  return pmo::CallFromC(
      pmo::kWeightedSwigluBackward,
      runtime,
      {{x}, {prob}, {out_grad}},
      {});
}

PMO_EXPORT int32_t pmo_clamped_swiglu(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* prob,
    float clamp_value,
    const char* activation,
    float alpha,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kClampedSwiglu,
      runtime,
      {{x}, {prob}},
      {clamp_value, std::string(activation), alpha, std::string(caller)});
}

PMO_EXPORT int32_t pmo_clamped_swiglu_backward(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* prob,
    const PmoTensor* out_grad,
    float clamp_value,
    const char* activation,
    float alpha) {
  return pmo::CallFromC(
      pmo::kClampedSwigluBackward,
      runtime,
      {{x}, {prob}, {out_grad}},
      {clamp_value, std::string(activation), alpha});
}

PMO_EXPORT int32_t pmo_clamped_swiglu_bwd(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* prob,
    const PmoTensor* out_grad,
    float clamp_value,
    bool recompute,
    const char* activation,
    float alpha,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kClampedSwigluBwd,
      runtime,
      {{x}, {prob}, {out_grad}},
      {clamp_value, recompute, std::string(activation), alpha, std::string(caller)});
}

PMO_EXPORT int32_t pmo_clamped_swiglu_quant(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* prob,
    bool using_pow2_scaling,
    bool use_ue8m0,
    float clamp_value,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kClampedSwigluQuant,
      runtime,
      {{x}, {prob}},
      {using_pow2_scaling, use_ue8m0, clamp_value, std::string(caller)});
}

PMO_EXPORT int32_t pmo_grouped_matmul(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* weight,
    const PmoTensor* group_sizes,
    const int64_t* listed_sizes,
    int64_t listed_sizes_size,
    bool trans_weight,
    bool x_trains,
    bool weight_trains,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kGroupedMatmul,
      runtime,
      {{x}, {weight}, {group_sizes}},
      {std::vector<int64_t>(listed_sizes, listed_sizes + listed_sizes_size), trans_weight, x_trains, weight_trains, std::string(caller)});
}

PMO_EXPORT int32_t pmo_grouped_dgrad(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* weight,
    const PmoTensor* group_sizes,
    const int64_t* listed_sizes,
    int64_t listed_sizes_size,
    bool trans_weight,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kGroupedDgrad,
      runtime,
      {{x}, {weight}, {group_sizes}},
      {std::vector<int64_t>(listed_sizes, listed_sizes + listed_sizes_size), trans_weight, std::string(caller)});
}

PMO_EXPORT int32_t pmo_grouped_matmul_backward(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* weight,
    const PmoTensor* group_sizes,
    const PmoTensor* out_grad,
    const int64_t* listed_sizes,
    int64_t listed_sizes_size,
    bool trans_weight,
    bool x_trains,
    bool weight_trains) {
  return pmo::CallFromC(
      pmo::kGroupedMatmulBackward,
      runtime,
      {{x}, {weight}, {group_sizes}, {out_grad}},
      {std::vector<int64_t>(listed_sizes, listed_sizes + listed_sizes_size), trans_weight, x_trains, weight_trains});
}

PMO_EXPORT int32_t pmo_grouped_linear(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* weight,
    const PmoTensor* bias,
    const PmoTensor* group_sizes,
    const int64_t* listed_sizes,
    int64_t listed_sizes_size,
    bool trans_weight,
    bool x_trains,
    bool weight_trains,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kGroupedLinear,
      runtime,
      {{x}, {weight}, {bias}, {group_sizes}},
      {std::vector<int64_t>(listed_sizes, listed_sizes + listed_sizes_size), trans_weight, x_trains, weight_trains, std::string(caller)});
}

PMO_EXPORT int32_t pmo_grouped_linear_backward(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* weight,
    const PmoTensor* group_sizes,
    const PmoTensor* out_grad,
    const int64_t* listed_sizes,
    int64_t listed_sizes_size,
    bool trans_weight,
    bool x_trains,
    bool weight_trains) {
  return pmo::CallFromC(
      pmo::kGroupedLinearBackward,
      runtime,
      {{x}, {weight}, {group_sizes}, {out_grad}},
      {std::vector<int64_t>(listed_sizes, listed_sizes + listed_sizes_size), trans_weight, x_trains, weight_trains});
}

PMO_EXPORT int32_t pmo_grouped_linear_into(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* weight,
    const PmoTensor* bias,
    const PmoTensor* group_sizes,
    const PmoTensor* out,
    const int64_t* listed_sizes,
    int64_t listed_sizes_size,
    bool trans_weight,
    bool accumulate,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kGroupedLinearInto,
      runtime,
      {{x}, {weight}, {bias}, {group_sizes}, {out}},
      {std::vector<int64_t>(listed_sizes, listed_sizes + listed_sizes_size), trans_weight, accumulate, std::string(caller)});
}

PMO_EXPORT int32_t pmo_grouped_wgrad(
    PmoRuntime* runtime,
    const PmoTensor* a,
    const PmoTensor* b,
    const PmoTensor* group_sizes,
    const int64_t* listed_sizes,
    int64_t listed_sizes_size,
    int64_t out_dtype,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kGroupedWgrad,
      runtime,
      {{a}, {b}, {group_sizes}},
      {std::vector<int64_t>(listed_sizes, listed_sizes + listed_sizes_size), out_dtype, std::string(caller)});
}

PMO_EXPORT int32_t pmo_grouped_wgrad_into(
    PmoRuntime* runtime,
    const PmoTensor* a,
    const PmoTensor* b,
    const PmoTensor* group_sizes,
    const PmoTensor* out,
    const int64_t* listed_sizes,
    int64_t listed_sizes_size,
    bool accumulate,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kGroupedWgradInto,
      runtime,
      {{a}, {b}, {group_sizes}, {out}},
      {std::vector<int64_t>(listed_sizes, listed_sizes + listed_sizes_size), accumulate, std::string(caller)});
}

PMO_EXPORT int32_t pmo_batched_gemm(
    PmoRuntime* runtime,
    const PmoTensor* lhs,
    const PmoTensor* rhs,
    const int64_t* batch_sizes,
    int64_t batch_sizes_size,
    bool trans_lhs,
    bool trans_rhs) {
  return pmo::CallFromC(
      pmo::kBatchedGemm,
      runtime,
      {{lhs}, {rhs}},
      {std::vector<int64_t>(batch_sizes, batch_sizes + batch_sizes_size), trans_lhs, trans_rhs});
}

PMO_EXPORT int32_t pmo_batched_gemm_backward(
    PmoRuntime* runtime,
    const PmoTensor* lhs,
    const PmoTensor* rhs,
    const PmoTensor* out_grad,
    const int64_t* batch_sizes,
    int64_t batch_sizes_size,
    bool trans_lhs,
    bool trans_rhs) {
  return pmo::CallFromC(
      pmo::kBatchedGemmBackward,
      runtime,
      {{lhs}, {rhs}, {out_grad}},
      {std::vector<int64_t>(batch_sizes, batch_sizes + batch_sizes_size), trans_lhs, trans_rhs});
}

PMO_EXPORT int32_t pmo_fp8_grouped_linear(
    PmoRuntime* runtime,
    const PmoTensor* a,
    const PmoTensor* a_scale,
    const PmoTensor* b,
    const PmoTensor* b_scale,
    const PmoTensor* bias,
    const PmoTensor* group_sizes,
    const int64_t* listed_sizes,
    int64_t listed_sizes_size,
    bool a_scale_transposed,
    int64_t out_dtype,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kFp8GroupedLinear,
      runtime,
      {{a}, {a_scale}, {b}, {b_scale}, {bias}, {group_sizes}},
      {std::vector<int64_t>(listed_sizes, listed_sizes + listed_sizes_size), a_scale_transposed, out_dtype, std::string(caller)});
}

PMO_EXPORT int32_t pmo_fp8_grouped_dgrad(
    PmoRuntime* runtime,
    const PmoTensor* a,
    const PmoTensor* a_scale,
    const PmoTensor* b,
    const PmoTensor* b_scale,
    const PmoTensor* bias,
    const PmoTensor* group_sizes,
    const int64_t* listed_sizes,
    int64_t listed_sizes_size,
    bool a_scale_transposed,
    int64_t out_dtype,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kFp8GroupedDgrad,
      runtime,
      {{a}, {a_scale}, {b}, {b_scale}, {bias}, {group_sizes}},
      {std::vector<int64_t>(listed_sizes, listed_sizes + listed_sizes_size), a_scale_transposed, out_dtype, std::string(caller)});
}

PMO_EXPORT int32_t pmo_fp8_grouped_linear_into(
    PmoRuntime* runtime,
    const PmoTensor* a,
    const PmoTensor* a_scale,
    const PmoTensor* b,
    const PmoTensor* b_scale,
    const PmoTensor* bias,
    const PmoTensor* group_sizes,
    const PmoTensor* out,
    const int64_t* listed_sizes,
    int64_t listed_sizes_size,
    bool a_scale_transposed,
    bool accumulate,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kFp8GroupedLinearInto,
      runtime,
      {{a}, {a_scale}, {b}, {b_scale}, {bias}, {group_sizes}, {out}},
      {std::vector<int64_t>(listed_sizes, listed_sizes + listed_sizes_size), a_scale_transposed, accumulate, std::string(caller)});
}

PMO_EXPORT int32_t pmo_fp8_grouped_wgrad(
    PmoRuntime* runtime,
    const PmoTensor* a,
    const PmoTensor* a_scale,
    const PmoTensor* b,
    const PmoTensor* b_scale,
    const PmoTensor* group_sizes,
    const int64_t* listed_sizes,
    int64_t listed_sizes_size,
    int64_t out_dtype,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kFp8GroupedWgrad,
      runtime,
      {{a}, {a_scale}, {b}, {b_scale}, {group_sizes}},
      {std::vector<int64_t>(listed_sizes, listed_sizes + listed_sizes_size), out_dtype, std::string(caller)});
}

PMO_EXPORT int32_t pmo_fp8_grouped_wgrad_into(
    PmoRuntime* runtime,
    const PmoTensor* a,
    const PmoTensor* a_scale,
    const PmoTensor* b,
    const PmoTensor* b_scale,
    const PmoTensor* group_sizes,
    const PmoTensor* out,
    const int64_t* listed_sizes,
    int64_t listed_sizes_size,
    bool accumulate,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kFp8GroupedWgradInto,
      runtime,
      {{a}, {a_scale}, {b}, {b_scale}, {group_sizes}, {out}},
      {std::vector<int64_t>(listed_sizes, listed_sizes + listed_sizes_size), accumulate, std::string(caller)});
}

PMO_EXPORT int32_t pmo_fp8_gemm(
    PmoRuntime* runtime,
    const PmoTensor* a,
    const PmoTensor* a_decode_scale,
    const PmoTensor* b,
    const PmoTensor* b_decode_scale,
    bool is_a_1d_scaled,
    bool is_b_1d_scaled,
    int64_t out_dtype,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kFp8Gemm,
      runtime,
      {{a}, {a_decode_scale}, {b}, {b_decode_scale}},
      {is_a_1d_scaled, is_b_1d_scaled, out_dtype, std::string(caller)});
}

PMO_EXPORT int32_t pmo_fp8_gemm_into(
    PmoRuntime* runtime,
    const PmoTensor* a,
    const PmoTensor* a_decode_scale,
    const PmoTensor* b,
    const PmoTensor* b_decode_scale,
    const PmoTensor* out,
    bool is_a_1d_scaled,
    bool is_b_1d_scaled,
    bool accumulate,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kFp8GemmInto,
      runtime,
      {{a}, {a_decode_scale}, {b}, {b_decode_scale}, {out}},
      {is_a_1d_scaled, is_b_1d_scaled, accumulate, std::string(caller)});
}

PMO_EXPORT int32_t pmo_fp8_labelled_gemm(
    PmoRuntime* runtime,
    const PmoTensor* a,
    const PmoTensor* a_scale,
    const PmoTensor* b,
    const PmoTensor* b_scale,
    const PmoTensor* m_indices,
    const PmoTensor* out,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kFp8LabelledGemm,
      runtime,
      {{a}, {a_scale}, {b}, {b_scale}, {m_indices}, {out}},
      {std::string(caller)});
}

PMO_EXPORT int32_t pmo_labelled_gemm(
    PmoRuntime* runtime,
    const PmoTensor* a,
    const PmoTensor* b,
    const PmoTensor* m_indices,
    const PmoTensor* out,
    bool trans_b,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kLabelledGemm,
      runtime,
      {{a}, {b}, {m_indices}, {out}},
      {trans_b, std::string(caller)});
}

PMO_EXPORT int32_t pmo_fp8_masked_gemm(
    PmoRuntime* runtime,
    const PmoTensor* a,
    const PmoTensor* a_scale,
    const PmoTensor* b,
    const PmoTensor* b_scale,
    const PmoTensor* masked_m,
    const PmoTensor* out,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kFp8MaskedGemm,
      runtime,
      {{a}, {a_scale}, {b}, {b_scale}, {masked_m}, {out}},
      {std::string(caller)});
}

PMO_EXPORT int32_t pmo_fp8_grouped_quant(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* group_sizes,
    const int64_t* listed_sizes,
    int64_t listed_sizes_size,
    const char* recipe,
    const char* output_type,
    bool rowwise,
    bool columnwise,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kFp8GroupedQuant,
      runtime,
      {{x}, {group_sizes}},
      {std::vector<int64_t>(listed_sizes, listed_sizes + listed_sizes_size), std::string(recipe), std::string(output_type), rowwise, columnwise, std::string(caller)});
}

PMO_EXPORT int32_t pmo_fp8_weight_quant(
    PmoRuntime* runtime,
    const PmoTensor* weight,
    const char* recipe) {
  return pmo::CallFromC(
      pmo::kFp8WeightQuant,
      runtime,
      {{weight}},
      {std::string(recipe)});
}

PMO_EXPORT int32_t pmo_moe_router_infer_ext(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* weight,
    const PmoTensor* logit_bias,
    const PmoTensor* bias,
    const PmoTensor* gate_weight,
    const PmoTensor* mask,
    int64_t k,
    const char* score_function,
    bool normalize,
    float norm_min,
    float scaling_factor,
    int64_t num_groups,
    int64_t group_topk,
    int64_t group_score_k,
    bool rank_by_logits,
    float loss_coeff,
    bool sequence_loss,
    float z_loss_coeff,
    bool keep_logits,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kMoeRouterInferExt,
      runtime,
      {{x}, {weight}, {logit_bias}, {bias}, {gate_weight}, {mask}},
      {k, std::string(score_function), normalize, norm_min, scaling_factor, num_groups, group_topk, group_score_k, rank_by_logits, loss_coeff, sequence_loss, z_loss_coeff, keep_logits, std::string(caller)});
}

PMO_EXPORT int32_t pmo_fp8_weight_refresh(
    PmoRuntime* runtime,
    const PmoTensor* weight,
    const PmoTensor* digests,
    const PmoTensor* codes,
    const PmoTensor* scales,
    const PmoTensor* codes_t,
    const PmoTensor* scales_t,
    const char* recipe,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kFp8WeightRefresh,
      runtime,
      {{weight}, {digests}, {codes}, {scales}, {codes_t}, {scales_t}},
      {std::string(recipe), std::string(caller)});
}

PMO_EXPORT int32_t pmo_fp8_weights_refresh(
    PmoRuntime* runtime,
    const PmoTensor* weights,
    int64_t weights_size,
    const PmoTensor* digests,
    int64_t digests_size,
    const PmoTensor* data,
    int64_t data_size,
    const PmoTensor* scales,
    int64_t scales_size,
    const char* recipe,
    const int64_t* samples,
    int64_t samples_size,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kFp8WeightsRefresh,
      runtime,
      {{weights, weights_size}, {digests, digests_size}, {data, data_size}, {scales, scales_size}},
      {std::string(recipe), std::vector<int64_t>(samples, samples + samples_size), std::string(caller)});
}

PMO_EXPORT int32_t pmo_rounded_weights_refresh(
    PmoRuntime* runtime,
    const PmoTensor* weights,
    int64_t weights_size,
    const PmoTensor* digests,
    int64_t digests_size,
    const PmoTensor* rounded,
    int64_t rounded_size,
    const int64_t* samples,
    int64_t samples_size,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kRoundedWeightsRefresh,
      runtime,
      {{weights, weights_size}, {digests, digests_size}, {rounded, rounded_size}},
      {std::vector<int64_t>(samples, samples + samples_size), std::string(caller)});
}

PMO_EXPORT int32_t pmo_as_cast_of(
    PmoRuntime* runtime,
    const PmoTensor* master,
    const PmoTensor* rounded,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kAsCastOf,
      runtime,
      {{master}, {rounded}},
      {std::string(caller)});
}

PMO_EXPORT int32_t pmo_as_cast_of_backward(
    PmoRuntime* runtime,
    const PmoTensor* out_grad) {
  return pmo::CallFromC(
      pmo::kAsCastOfBackward,
      runtime,
      {{out_grad}},
      {});
}

PMO_EXPORT int32_t pmo_fp8_transpose(
    PmoRuntime* runtime,
    const PmoTensor* data,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kFp8Transpose,
      runtime,
      {{data}},
      {std::string(caller)});
}

PMO_EXPORT int32_t pmo_moe_experts(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* expert_ids,
    const PmoTensor* weights,
    const PmoTensor* w1,
    const PmoTensor* w2,
    const PmoTensor* w1_codes,
    const PmoTensor* w1_scales,
    const PmoTensor* w1_codes_t,
    const PmoTensor* w1_scales_t,
    const PmoTensor* w2_codes,
    const PmoTensor* w2_scales,
    const PmoTensor* w2_codes_t,
    const PmoTensor* w2_scales_t,
    bool x_trains,
    bool w1_trains,
    bool w2_trains,
    int64_t max_rows,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kMoeExperts,
      runtime,
      {{x}, {expert_ids}, {weights}, {w1}, {w2}, {w1_codes}, {w1_scales}, {w1_codes_t}, {w1_scales_t}, {w2_codes}, {w2_scales}, {w2_codes_t}, {w2_scales_t}},
      {x_trains, w1_trains, w2_trains, max_rows, std::string(caller)});
}

PMO_EXPORT int32_t pmo_moe_experts_backward(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* weights,
    const PmoTensor* w1,
    const PmoTensor* w2,
    const PmoTensor* w1_codes,
    const PmoTensor* w1_scales,
    const PmoTensor* w2_codes,
    const PmoTensor* w2_scales,
    const PmoTensor* hidden,
    const PmoTensor* pair_rows,
    const PmoTensor* counts,
    const PmoTensor* y_grad,
    bool x_trains,
    bool w1_trains,
    bool w2_trains) {
  return pmo::CallFromC(
      pmo::kMoeExpertsBackward,
      runtime,
      {{x}, {weights}, {w1}, {w2}, {w1_codes}, {w1_scales}, {w2_codes}, {w2_scales}, {hidden}, {pair_rows}, {counts}, {y_grad}},
      {x_trains, w1_trains, w2_trains});
}

PMO_EXPORT int32_t pmo_moe_experts_ext(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* x_scales,
    const PmoTensor* expert_ids,
    const PmoTensor* weights,
    const PmoTensor* w1,
    const PmoTensor* w2,
    const PmoTensor* b1,
    const PmoTensor* b2,
    const PmoTensor* w1_data,
    const PmoTensor* w1_scales,
    const PmoTensor* w1_data_t,
    const PmoTensor* w1_scales_t,
    const PmoTensor* w2_data,
    const PmoTensor* w2_scales,
    const PmoTensor* w2_data_t,
    const PmoTensor* w2_scales_t,
    const PmoTensor* shared_ids,
    const PmoTensor* shared_weights,
    const PmoTensor* shared_w1,
    const PmoTensor* shared_w2,
    const PmoTensor* shared_b1,
    const PmoTensor* shared_b2,
    const PmoTensor* shared_w1_data,
    const PmoTensor* shared_w1_scales,
    const PmoTensor* shared_w1_data_t,
    const PmoTensor* shared_w1_scales_t,
    const PmoTensor* shared_w2_data,
    const PmoTensor* shared_w2_scales,
    const PmoTensor* shared_w2_data_t,
    const PmoTensor* shared_w2_scales_t,
    const char* recipe,
    const char* activation,
    float limit,
    float alpha,
    bool weigh_input,
    bool x_trains,
    bool w1_trains,
    bool w2_trains,
    bool shared_w1_trains,
    bool shared_w2_trains,
    bool biases_train,
    int64_t max_rows,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kMoeExpertsExt,
      runtime,
      {{x}, {x_scales}, {expert_ids}, {weights}, {w1}, {w2}, {b1}, {b2}, {w1_data}, {w1_scales}, {w1_data_t}, {w1_scales_t}, {w2_data}, {w2_scales}, {w2_data_t}, {w2_scales_t}, {shared_ids}, {shared_weights}, {shared_w1}, {shared_w2}, {shared_b1}, {shared_b2}, {shared_w1_data}, {shared_w1_scales}, {shared_w1_data_t}, {shared_w1_scales_t}, {shared_w2_data}, {shared_w2_scales}, {shared_w2_data_t}, {shared_w2_scales_t}},
      {std::string(recipe), std::string(activation), limit, alpha, weigh_input, x_trains, w1_trains, w2_trains, shared_w1_trains, shared_w2_trains, biases_train, max_rows, std::string(caller)});
}

PMO_EXPORT int32_t pmo_moe_experts_ext_backward(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* x_scales,
    const PmoTensor* weights,
    const PmoTensor* w1,
    const PmoTensor* w2,
    const PmoTensor* b1,
    const PmoTensor* b2,
    const PmoTensor* w1_data,
    const PmoTensor* w1_scales,
    const PmoTensor* w2_data,
    const PmoTensor* w2_scales,
    const PmoTensor* shared_ids,
    const PmoTensor* shared_weights,
    const PmoTensor* shared_w1,
    const PmoTensor* shared_w2,
    const PmoTensor* shared_b1,
    const PmoTensor* shared_b2,
    const PmoTensor* shared_w1_data,
    const PmoTensor* shared_w1_scales,
    const PmoTensor* shared_w2_data,
    const PmoTensor* shared_w2_scales,
    const PmoTensor* hidden,
    const PmoTensor* pair_rows,
    const PmoTensor* counts,
    const PmoTensor* shared_hidden,
    const PmoTensor* y_grad,
    const char* recipe,
    const char* activation,
    float limit,
    float alpha,
    bool weigh_input,
    bool x_trains,
    bool w1_trains,
    bool w2_trains,
    bool shared_w1_trains,
    bool shared_w2_trains,
    bool biases_train) {
  return pmo::CallFromC(
      pmo::kMoeExpertsExtBackward,
      runtime,
      {{x}, {x_scales}, {weights}, {w1}, {w2}, {b1}, {b2}, {w1_data}, {w1_scales}, {w2_data}, {w2_scales}, {shared_ids}, {shared_weights}, {shared_w1}, {shared_w2}, {shared_b1}, {shared_b2}, {shared_w1_data}, {shared_w1_scales}, {shared_w2_data}, {shared_w2_scales}, {hidden}, {pair_rows}, {counts}, {shared_hidden}, {y_grad}},
      {std::string(recipe), std::string(activation), limit, alpha, weigh_input, x_trains, w1_trains, w2_trains, shared_w1_trains, shared_w2_trains, biases_train});
}

PMO_EXPORT int32_t pmo_moe_experts_infer(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* x_scales,
    const PmoTensor* expert_ids,
    const PmoTensor* weights,
    const PmoTensor* w1,
    const PmoTensor* w1_scales,
    const PmoTensor* b1,
    const PmoTensor* w1_lora_a,
    const PmoTensor* w1_lora_b,
    const PmoTensor* w2,
    const PmoTensor* w2_scales,
    const PmoTensor* b2,
    const PmoTensor* w2_lora_a,
    const PmoTensor* w2_lora_b,
    const PmoTensor* shared_ids,
    const PmoTensor* shared_weights,
    const PmoTensor* shared_w1,
    const PmoTensor* shared_w1_scales,
    const PmoTensor* shared_b1,
    const PmoTensor* shared_w1_lora_a,
    const PmoTensor* shared_w1_lora_b,
    const PmoTensor* shared_w2,
    const PmoTensor* shared_w2_scales,
    const PmoTensor* shared_b2,
    const PmoTensor* shared_w2_lora_a,
    const PmoTensor* shared_w2_lora_b,
    const char* recipe,
    const char* activation,
    float limit,
    float alpha,
    bool weigh_input,
    float lora_scale,
    int64_t max_rows,
    int64_t dtype,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kMoeExpertsInfer,
      runtime,
      {{x}, {x_scales}, {expert_ids}, {weights}, {w1}, {w1_scales}, {b1}, {w1_lora_a}, {w1_lora_b}, {w2}, {w2_scales}, {b2}, {w2_lora_a}, {w2_lora_b}, {shared_ids}, {shared_weights}, {shared_w1}, {shared_w1_scales}, {shared_b1}, {shared_w1_lora_a}, {shared_w1_lora_b}, {shared_w2}, {shared_w2_scales}, {shared_b2}, {shared_w2_lora_a}, {shared_w2_lora_b}},
      {std::string(recipe), std::string(activation), limit, alpha, weigh_input, lora_scale, max_rows, dtype, std::string(caller)});
}

PMO_EXPORT int32_t pmo_moe_experts_fprop(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* x_scales,
    const PmoTensor* expert_ids,
    const PmoTensor* weights,
    const PmoTensor* addend,
    const PmoTensor* w1,
    const PmoTensor* w1_scales,
    const PmoTensor* b1,
    const PmoTensor* w1_lora_a,
    const PmoTensor* w1_lora_b,
    const PmoTensor* w2,
    const PmoTensor* w2_scales,
    const PmoTensor* b2,
    const PmoTensor* w2_lora_a,
    const PmoTensor* w2_lora_b,
    const char* recipe,
    const char* activation,
    float limit,
    float alpha,
    bool weigh_input,
    float lora_scale,
    int64_t max_rows,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kMoeExpertsFprop,
      runtime,
      {{x}, {x_scales}, {expert_ids}, {weights}, {addend}, {w1}, {w1_scales}, {b1}, {w1_lora_a}, {w1_lora_b}, {w2}, {w2_scales}, {b2}, {w2_lora_a}, {w2_lora_b}},
      {std::string(recipe), std::string(activation), limit, alpha, weigh_input, lora_scale, max_rows, std::string(caller)});
}

PMO_EXPORT int32_t pmo_moe_experts_dgrad(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* weights,
    const PmoTensor* w1,
    const PmoTensor* w1_scales,
    const PmoTensor* b1,
    const PmoTensor* w1_lora_a,
    const PmoTensor* w1_lora_b,
    const PmoTensor* w2,
    const PmoTensor* w2_scales,
    const PmoTensor* b2,
    const PmoTensor* w2_lora_a,
    const PmoTensor* w2_lora_b,
    const PmoTensor* hidden,
    const PmoTensor* pair_rows,
    const PmoTensor* counts,
    const PmoTensor* lora_rows,
    const PmoTensor* y_grad,
    const PmoTensor* y_grad_scales,
    const PmoTensor* addend,
    const char* recipe,
    const char* activation,
    float limit,
    float alpha,
    bool weigh_input,
    float lora_scale,
    bool x_trains,
    bool w1_trains,
    bool w2_trains,
    bool biases_train,
    bool lora_trains,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kMoeExpertsDgrad,
      runtime,
      {{x}, {weights}, {w1}, {w1_scales}, {b1}, {w1_lora_a}, {w1_lora_b}, {w2}, {w2_scales}, {b2}, {w2_lora_a}, {w2_lora_b}, {hidden}, {pair_rows}, {counts}, {lora_rows}, {y_grad}, {y_grad_scales}, {addend}},
      {std::string(recipe), std::string(activation), limit, alpha, weigh_input, lora_scale, x_trains, w1_trains, w2_trains, biases_train, lora_trains, std::string(caller)});
}

PMO_EXPORT int32_t pmo_moe_experts_wgrad(
    PmoRuntime* runtime,
    const PmoTensor* tokens,
    const PmoTensor* token_scales,
    const PmoTensor* kept,
    const PmoTensor* kept_scales,
    const PmoTensor* pair_rows,
    const PmoTensor* counts,
    const PmoTensor* out,
    const char* recipe,
    int64_t num_rows,
    bool tokens_first,
    bool accumulate,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kMoeExpertsWgrad,
      runtime,
      {{tokens}, {token_scales}, {kept}, {kept_scales}, {pair_rows}, {counts}, {out}},
      {std::string(recipe), num_rows, tokens_first, accumulate, std::string(caller)});
}

PMO_EXPORT int32_t pmo_fused_act_quant(
    PmoRuntime* runtime,
    const PmoTensor* x,
    bool transpose_output,
    bool padding_last_dim_to_8x,
    bool using_pow2_scaling) {
  return pmo::CallFromC(
      pmo::kFusedActQuant,
      runtime,
      {{x}},
      {transpose_output, padding_last_dim_to_8x, using_pow2_scaling});
}

PMO_EXPORT int32_t pmo_fused_act_dequant_transpose_act_quant(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* xscale,
    bool padding_last_dim_to_8x,
    bool using_pow2_scaling) {
  return pmo::CallFromC(
      pmo::kFusedActDequantTransposeActQuant,
      runtime,
      {{x}, {xscale}},
      {padding_last_dim_to_8x, using_pow2_scaling});
}

PMO_EXPORT int32_t pmo_act_dequant(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* xscale,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kActDequant,
      runtime,
      {{x}, {xscale}},
      {std::string(caller)});
}

PMO_EXPORT int32_t pmo_fused_spaq(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* prob,
    bool using_pow2_scaling) {
  return pmo::CallFromC(
      pmo::kFusedSpaq,
      runtime,
      {{x}, {prob}},
      {using_pow2_scaling});
}

PMO_EXPORT int32_t pmo_fused_swiglu_act_quant(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* y,
    bool transpose_output,
    bool to_e4m3,
    bool using_pow2_scaling,
    bool padding_last_dim_to_8x) {
  return pmo::CallFromC(
      pmo::kFusedSwigluActQuant,
      runtime,
      {{x}, {y}},
      {transpose_output, to_e4m3, using_pow2_scaling, padding_last_dim_to_8x});
}

PMO_EXPORT int32_t pmo_swiglu_probs_bwd(
    PmoRuntime* runtime,
    const PmoTensor* o1,
    const PmoTensor* do2_s,
    const PmoTensor* unzipped_probs,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kSwigluProbsBwd,
      runtime,
      {{o1}, {do2_s}, {unzipped_probs}},
      {std::string(caller)});
}

PMO_EXPORT int32_t pmo_swiglu_probs_bwd_in_place(
    PmoRuntime* runtime,
    const PmoTensor* o1,
    const PmoTensor* do2_s,
    const PmoTensor* unzipped_probs,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kSwigluProbsBwdInPlace,
      runtime,
      {{o1}, {do2_s}, {unzipped_probs}},
      {std::string(caller)});
}

PMO_EXPORT int32_t pmo_fused_stack_quant(
    PmoRuntime* runtime,
    const PmoTensor* x,
    int64_t x_size) {
  return pmo::CallFromC(
      pmo::kFusedStackQuant,
      runtime,
      {{x, x_size}},
      {});
}

PMO_EXPORT int32_t pmo_exchange_layout(
    PmoRuntime* runtime,
    const PmoTensor* topk_idx,
    int64_t num_experts,
    int64_t num_ranks,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kExchangeLayout,
      runtime,
      {{topk_idx}},
      {num_experts, num_ranks, std::string(caller)});
}

PMO_EXPORT int32_t pmo_exchange_pack(
    PmoRuntime* runtime,
    const PmoTensor* x,
    const PmoTensor* x_scales,
    const PmoTensor* is_token_in_rank,
    const PmoTensor* topk_idx,
    const PmoTensor* topk_weights,
    const int64_t* num_tokens_per_rank,
    int64_t num_tokens_per_rank_size,
    int64_t experts_per_rank,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kExchangePack,
      runtime,
      {{x}, {x_scales}, {is_token_in_rank}, {topk_idx}, {topk_weights}},
      {std::vector<int64_t>(num_tokens_per_rank, num_tokens_per_rank + num_tokens_per_rank_size), experts_per_rank, std::string(caller)});
}

PMO_EXPORT int32_t pmo_exchange_sum(
    PmoRuntime* runtime,
    const PmoTensor* rows,
    const PmoTensor* rowmap,
    const PmoTensor* out,
    const char* caller) {
  return pmo::CallFromC(
      pmo::kExchangeSum,
      runtime,
      {{rows}, {rowmap}, {out}},
      {std::string(caller)});
}
