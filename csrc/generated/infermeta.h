// Generated from ops.yaml by tools/generate.py. Do not edit.
// clang-format off
#pragma once

#include <optional>
#include <vector>

#include "core/tensor.h"

namespace pmo {

void MoeGateDispatchInferMeta(
    const MetaTensor& x,
    const MetaTensor& gate_logits,
    const MetaTensor& corr_bias,
    int64_t k,
    int64_t capacity,
    bool use_pad,
    MetaTensor* y,
    MetaTensor* combine_weights,
    MetaTensor* scatter_index,
    MetaTensor* expert_offset,
    MetaTensor* expert_id);

void DispatchBackwardInferMeta(
    const MetaTensor& x,
    const MetaTensor& gate_logits,
    const MetaTensor& y_grad,
    const MetaTensor& combine_weights_grad,
    MetaTensor* x_grad,
    MetaTensor* gate_logits_grad);

void MoeGateDispatchGradInferMeta(
    const MetaTensor& combine_weights,
    const MetaTensor& scatter_index,
    const MetaTensor& expert_id,
    const MetaTensor& y_grad,
    const MetaTensor& combine_weights_grad,
    int64_t k,
    int64_t capacity,
    bool use_pad,
    std::optional<int64_t> num_experts,
    MetaTensor* x_grad,
    MetaTensor* gate_logits_grad);

void MoeGateDispatchPermuteInferMeta(
    const MetaTensor& x,
    const MetaTensor& gate_logits,
    const MetaTensor& corr_bias,
    int64_t k,
    int64_t capacity,
    int64_t world_size,
    MetaTensor* y,
    MetaTensor* combine_weights,
    MetaTensor* scatter_index,
    MetaTensor* expert_offset,
    MetaTensor* expert_id);

void MoeGateDispatchPermuteGradInferMeta(
    const MetaTensor& combine_weights,
    const MetaTensor& scatter_index,
    const MetaTensor& expert_id,
    const MetaTensor& y_grad,
    const MetaTensor& combine_weights_grad,
    int64_t k,
    int64_t capacity,
    int64_t world_size,
    MetaTensor* x_grad,
    MetaTensor* gate_logits_grad);

void MoeGateDispatchPartialInferMeta(
    const MetaTensor& x,
    const MetaTensor& combine_weights,
    const MetaTensor& expert_id,
    int64_t k,
    int64_t capacity,
    int64_t num_experts,
    bool use_pad,
    int64_t expert_start_index,
    int64_t expert_end_index,
    bool reverse_token_drop,
    MetaTensor* y,
    MetaTensor* combine_weights_out,
    MetaTensor* scatter_index,
    MetaTensor* scatter_index_rev,
    MetaTensor* expert_offset,
    MetaTensor* expert_nums_local);

void MoeGateDispatchPartialGradInferMeta(
    const MetaTensor& combine_weights_out,
    const MetaTensor& scatter_index,
    const MetaTensor& y_grad,
    const MetaTensor& combine_weights_out_grad,
    int64_t k,
    int64_t capacity,
    bool use_pad,
    int64_t expert_start_index,
    int64_t expert_end_index,
    MetaTensor* x_grad,
    MetaTensor* combine_weights_grad);

void MoeCombineInferMeta(
    const MetaTensor& x,
    const MetaTensor& combine_weights,
    const MetaTensor& scatter_index,
    MetaTensor* y);

void MoeCombineBackwardInferMeta(
    const MetaTensor& x,
    const MetaTensor& combine_weights,
    const MetaTensor& scatter_index,
    const MetaTensor& y_grad,
    MetaTensor* x_grad,
    MetaTensor* combine_weights_grad);

void MoeCombineGradInferMeta(
    const MetaTensor& x,
    const MetaTensor& combine_weights,
    const MetaTensor& scatter_index,
    const MetaTensor& y_grad,
    MetaTensor* x_grad,
    MetaTensor* weight_terms);

void MoeCombineNoWeightInferMeta(
    const MetaTensor& x,
    const MetaTensor& combine_weight,
    const MetaTensor& scatter_index,
    float epsilon,
    MetaTensor* y);

void MoeCombineNoWeightGradInferMeta(
    const MetaTensor& x,
    const MetaTensor& combine_weight,
    const MetaTensor& scatter_index,
    const MetaTensor& y_grad,
    float epsilon,
    MetaTensor* x_grad);

void CalAuxLossInferMeta(
    const MetaTensor& gate_prob,
    const MetaTensor& dispatch_mask,
    const MetaTensor& tokens_mask,
    const MetaTensor& dispatch_tokens_mask,
    int64_t num_experts,
    bool use_group,
    int64_t moe_k,
    float clip_min,
    MetaTensor* l_aux_loss,
    MetaTensor* seqlen_float,
    MetaTensor* ce);

void CalAuxLossGradInferMeta(
    const MetaTensor& gate_prob,
    const MetaTensor& seqlen_float,
    const MetaTensor& ce,
    const MetaTensor& l_aux_loss_grad,
    int64_t num_experts,
    bool use_group,
    int64_t moe_k,
    MetaTensor* gate_prob_grad);

void RmsNormInferMeta(
    const MetaTensor& x,
    const MetaTensor& scale,
    float epsilon,
    MetaTensor* y,
    MetaTensor* invvar);

void RmsNormGradInferMeta(
    const MetaTensor& x,
    const MetaTensor& scale,
    const MetaTensor& invvar,
    const MetaTensor& y_grad,
    MetaTensor* x_grad,
    MetaTensor* scale_grad);

void ExpandModalityExpertIdInferMeta(
    const MetaTensor& expert_id,
    int64_t num_expert_per_modality,
    int64_t group_size,
    int64_t modality_offset,
    bool is_group_expert,
    MetaTensor* expert_id_out);

void BuildSrcRankAndLocalExpertIdInferMeta(
    const MetaTensor& expert_num_global_tensor,
    const std::vector<int64_t>& expert_num_global,
    int64_t num_local_experts,
    MetaTensor* src_rank,
    MetaTensor* local_expert_id);

void IntBincountInferMeta(
    const MetaTensor& x,
    int64_t low,
    int64_t high,
    DType dtype,
    MetaTensor* out);

}  // namespace pmo
