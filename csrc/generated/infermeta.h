// Generated from ops.yaml by tools/generate.py. Do not edit.
// clang-format off
#pragma once

#include <optional>
#include <string>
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

void MoeLimitCapacityInferMeta(
    const MetaTensor& expert_ids,
    int64_t num_experts,
    float capacity_factor,
    MetaTensor* kept_ids);

void MoeLimitMaskedCapacityInferMeta(
    const MetaTensor& expert_ids,
    const MetaTensor& num_tokens,
    int64_t num_experts,
    float capacity_factor,
    MetaTensor* kept_ids);

void IntBincountInferMeta(
    const MetaTensor& x,
    int64_t low,
    int64_t high,
    DType dtype,
    MetaTensor* out);

void MoeRouteInferMeta(
    const MetaTensor& logits,
    const MetaTensor& bias,
    int64_t k,
    const std::string& score_function,
    bool normalize,
    float norm_min,
    float scaling_factor,
    int64_t num_groups,
    std::optional<int64_t> group_topk,
    int64_t group_score_k,
    MetaTensor* expert_ids,
    MetaTensor* weights,
    MetaTensor* counts);

void ChosenWeightsGradInferMeta(
    const MetaTensor& logits,
    const MetaTensor& expert_ids,
    const MetaTensor& weights_grad,
    MetaTensor* logits_grad);

void MoeSequenceAuxLossInferMeta(
    const MetaTensor& logits,
    int64_t k,
    const std::string& score_function,
    float coeff,
    MetaTensor* loss,
    MetaTensor* counts);

void MoeSequenceAuxLossBackwardInferMeta(
    const MetaTensor& logits,
    const MetaTensor& loss_grad,
    MetaTensor* logits_grad);

void MoeRouterInferMeta(
    const MetaTensor& x,
    const MetaTensor& weight,
    const MetaTensor& logit_bias,
    const MetaTensor& bias,
    const MetaTensor& load,
    int64_t k,
    const std::string& score_function,
    bool normalize,
    float norm_min,
    float scaling_factor,
    int64_t num_groups,
    std::optional<int64_t> group_topk,
    int64_t group_score_k,
    bool rank_by_logits,
    float loss_coeff,
    bool sequence_loss,
    MetaTensor* expert_ids,
    MetaTensor* weights,
    MetaTensor* loss,
    MetaTensor* logits,
    MetaTensor* loss_counts,
    MetaTensor* x_link);

void MoeRouterBackwardInferMeta(
    const MetaTensor& x,
    const MetaTensor& weight,
    const MetaTensor& logit_bias,
    const MetaTensor& expert_ids,
    const MetaTensor& weights_grad,
    const MetaTensor& loss_grad,
    const MetaTensor& logits_grad,
    const MetaTensor& x_link_grad,
    bool x_trains,
    bool weight_trains,
    MetaTensor* x_grad,
    MetaTensor* weight_grad,
    MetaTensor* logit_bias_grad);

void MoeRouterInferenceInferMeta(
    const MetaTensor& x,
    const MetaTensor& weight,
    const MetaTensor& logit_bias,
    const MetaTensor& bias,
    int64_t k,
    const std::string& score_function,
    bool normalize,
    float norm_min,
    float scaling_factor,
    int64_t num_groups,
    std::optional<int64_t> group_topk,
    int64_t group_score_k,
    bool rank_by_logits,
    float loss_coeff,
    bool sequence_loss,
    MetaTensor* expert_ids,
    MetaTensor* weights,
    MetaTensor* loss);

void MoeUpdateBiasInferMeta(
    const MetaTensor& bias,
    const MetaTensor& load,
    float rate,
    MetaTensor* new_bias);

void MoePermuteInferMeta(
    const MetaTensor& hidden_states,
    const MetaTensor& scale,
    const MetaTensor& expert_routemap_topk,
    const MetaTensor& expert_prob_topk,
    int64_t num_experts,
    const std::vector<int64_t>& tokens_per_expert,
    int64_t padding_alignment,
    bool do_gather,
    bool using_ue8m0_scale,
    bool return_expert_indices,
    int64_t override_buffer_size,
    MetaTensor* rows,
    MetaTensor* rowmap,
    MetaTensor* row_probs,
    MetaTensor* row_scales,
    MetaTensor* row_experts);

void CopiedRowsAndProbsGradInferMeta(
    const MetaTensor& hidden_states,
    const MetaTensor& expert_prob_topk,
    const MetaTensor& rows_grad,
    const MetaTensor& row_probs_grad,
    MetaTensor* hidden_states_grad,
    MetaTensor* expert_prob_topk_grad);

void MoeUnpermuteInferMeta(
    const MetaTensor& hidden_states_unzipped,
    const MetaTensor& zipped_expertwise_rowmap,
    const MetaTensor& expert_routemap_topk,
    const MetaTensor& token_prob_unzipped,
    int64_t total_zipped_tokens,
    int64_t num_experts,
    MetaTensor* tokens,
    MetaTensor* probs);

void MoeUnpermuteBackwardInferMeta(
    const MetaTensor& hidden_states_unzipped,
    const MetaTensor& expert_routemap_topk,
    const MetaTensor& token_prob_unzipped,
    const MetaTensor& tokens_grad,
    const MetaTensor& probs_grad,
    MetaTensor* hidden_states_unzipped_grad,
    MetaTensor* token_prob_unzipped_grad);

void TokensUnzipStableInferMeta(
    const MetaTensor& x,
    const MetaTensor& xscale,
    const MetaTensor& expert_routemap_topk,
    const MetaTensor& expert_prob_topk,
    int64_t topk,
    int64_t num_experts,
    const std::vector<int64_t>& tokens_per_expert,
    int64_t padding_multiplex,
    bool fill_output,
    MetaTensor* rows,
    MetaTensor* rowmap,
    MetaTensor* row_probs,
    MetaTensor* row_scales);

void TokensUnzipInferMeta(
    const MetaTensor& x,
    const MetaTensor& expert_routemap_topk,
    const MetaTensor& expert_prob_topk,
    int64_t total_unzipped_tokens_num,
    int64_t topk,
    int64_t num_experts,
    MetaTensor* rows,
    MetaTensor* rowmap,
    MetaTensor* row_probs,
    MetaTensor* row_experts);

void TokensGuidedUnzipInferMeta(
    const MetaTensor& x,
    const MetaTensor& zipped_expertwise_rowmap,
    int64_t total_unzipped_token_num,
    int64_t num_experts,
    MetaTensor* rows);

void ProbsTopkGuidedUnzipInferMeta(
    const MetaTensor& probs_topk,
    const MetaTensor& expert_routemap_topk,
    const MetaTensor& zipped_expertwise_rowmap,
    int64_t total_unzipped_token_num,
    int64_t num_experts,
    int64_t topk,
    MetaTensor* row_probs);

void TokensUnzipGatherInferMeta(
    const MetaTensor& x,
    const MetaTensor& x_scale,
    const MetaTensor& zipped_expertwise_rowmap,
    int64_t expert_id,
    const std::vector<int64_t>& tokens_per_expert,
    int64_t padding_multiplex,
    MetaTensor* rows,
    MetaTensor* row_scales,
    MetaTensor* row_tokens);

void RegroupTokensInferMeta(
    const MetaTensor& x,
    const MetaTensor& dout,
    const MetaTensor& expert_idx,
    int64_t expert_num,
    int64_t token_max_per_expert,
    MetaTensor* x_grouped,
    MetaTensor* dout_grouped);

void TokensZipInferMeta(
    const MetaTensor& unzipped_tokens,
    const MetaTensor& zipped_expertwise_rowmap,
    const MetaTensor& expert_routemap_topk,
    const MetaTensor& unzipped_token_probs,
    int64_t total_zipped_tokens,
    int64_t num_experts,
    MetaTensor* tokens,
    MetaTensor* probs);

void TokensWeightedZipInferMeta(
    const MetaTensor& unzipped_tokens,
    const MetaTensor& unzipped_token_probs,
    const MetaTensor& zipped_expertwise_rowmap,
    int64_t total_zipped_tokens,
    int64_t num_experts,
    MetaTensor* tokens);

void TokensZipUniqueAddInferMeta(
    const TensorList& x_zipped,
    const MetaTensor& x_unzipped,
    const MetaTensor& idx_unzipped,
    int64_t zipped_rows,
    int64_t subbatch_rows);

void TokensZipProbInferMeta(
    const TensorList& unzipped_prob,
    const MetaTensor& zipped_expertwise_rowmap,
    const MetaTensor& dispatched_indices,
    MetaTensor* probs);

void TokensZipProbSeqSubbatchInferMeta(
    const TensorList& unzipped_prob,
    const MetaTensor& zipped_expertwise_rowmap,
    const MetaTensor& dispatched_indices,
    int64_t subbatch_rows,
    MetaTensor* probs);

void TokensUnzipSliceInferMeta(
    const MetaTensor& zipped_expertwise_rowmap,
    int64_t num_experts,
    int64_t total_unzipped_rows,
    int64_t start_idx,
    int64_t end_idx,
    std::optional<int64_t> num_tokens,
    MetaTensor* row_tokens);

void MergeSubbatchCastInferMeta(
    const TensorList& x,
    DType dtype,
    MetaTensor* out);

void FusedTopkToMultihotInferMeta(
    const MetaTensor& expert_routemap_topk,
    const MetaTensor& expert_probability_topk,
    int64_t seqlen,
    int64_t topk,
    int64_t num_experts,
    MetaTensor* hot,
    MetaTensor* hot_probs);

void FusedMultihotProbBacktoTopkInferMeta(
    const MetaTensor& expert_routemap_topk,
    const MetaTensor& expert_probability_multihot,
    int64_t seqlen,
    int64_t topk,
    int64_t num_experts,
    MetaTensor* probs);

void TePermuteByIndexInferMeta(
    const MetaTensor& inp,
    const MetaTensor& routing_map,
    int64_t num_out_tokens,
    MetaTensor* rows,
    MetaTensor* row_id_map);

void CopiedRowsGradInferMeta(
    const MetaTensor& inp,
    const MetaTensor& rows_grad,
    MetaTensor* inp_grad);

void TePermuteByMaskInferMeta(
    const MetaTensor& inp,
    const MetaTensor& routing_map,
    const MetaTensor& probs,
    const MetaTensor& scale_inv,
    const std::vector<int64_t>& tokens_per_expert,
    int64_t align_size,
    std::optional<int64_t> num_out_tokens,
    MetaTensor* rows,
    MetaTensor* row_probs,
    MetaTensor* row_id_map,
    MetaTensor* row_scales,
    MetaTensor* pad_offsets,
    MetaTensor* padded_counts);

void TePermuteByMapInferMeta(
    const MetaTensor& out_grad,
    const MetaTensor& row_id_map,
    const MetaTensor& pad_offsets,
    const MetaTensor& scale_inv,
    int64_t num_out_tokens,
    MetaTensor* rows,
    MetaTensor* row_scales);

void TeUnpermuteInferMeta(
    const MetaTensor& inp,
    const MetaTensor& row_id_map,
    const MetaTensor& pad_offsets,
    const std::vector<int64_t>& restore_shape,
    bool by_index,
    MetaTensor* out);

void TeUnpermuteBackwardInferMeta(
    const MetaTensor& inp,
    const MetaTensor& row_id_map,
    const MetaTensor& out_grad,
    MetaTensor* inp_grad);

void TeUnpermuteWeightedInferMeta(
    const MetaTensor& inp,
    const MetaTensor& row_id_map,
    const MetaTensor& merging_probs,
    const MetaTensor& pad_offsets,
    const std::vector<int64_t>& restore_shape,
    bool by_index,
    MetaTensor* out);

void TeUnpermuteWeightedBackwardInferMeta(
    const MetaTensor& inp,
    const MetaTensor& merging_probs,
    const MetaTensor& out_grad,
    MetaTensor* inp_grad,
    MetaTensor* merging_probs_grad);

void TeSortChunksInferMeta(
    const MetaTensor& inp,
    const MetaTensor& split_sizes,
    const MetaTensor& sorted_index,
    const MetaTensor& probs,
    MetaTensor* rows,
    MetaTensor* row_probs,
    MetaTensor* row_id_map);

void TeSortChunksBackwardInferMeta(
    const MetaTensor& inp,
    const MetaTensor& probs,
    const MetaTensor& rows_grad,
    const MetaTensor& row_probs_grad,
    MetaTensor* inp_grad,
    MetaTensor* probs_grad);

void TeTopkInferMeta(
    const MetaTensor& logits,
    const MetaTensor& expert_bias,
    int64_t topk,
    bool use_pre_softmax,
    float scaling_factor,
    const std::string& score_function,
    bool bitmap,
    std::optional<int64_t> num_groups,
    std::optional<int64_t> group_topk,
    MetaTensor* probs,
    MetaTensor* routing_map,
    MetaTensor* expert_ids);

void AllWeightsGradInferMeta(
    const MetaTensor& logits,
    const MetaTensor& probs_grad,
    MetaTensor* logits_grad);

void TeAuxScoresInferMeta(
    const MetaTensor& logits,
    int64_t topk,
    const std::string& score_function,
    bool bitmap,
    MetaTensor* routing_map,
    MetaTensor* scores);

void TeAuxLossInferMeta(
    const MetaTensor& probs,
    const MetaTensor& tokens_per_expert,
    const MetaTensor& total_num_tokens_tensor,
    int64_t total_num_tokens,
    int64_t num_experts,
    int64_t topk,
    float coeff,
    MetaTensor* loss,
    MetaTensor* slopes);

void TeAuxLossBackwardInferMeta(
    const MetaTensor& probs,
    const MetaTensor& loss_grad,
    MetaTensor* probs_grad);

void Fp8QuantBlockwiseInferMeta(
    const MetaTensor& x,
    float epsilon,
    bool input_transpose,
    bool output_scale_transpose,
    bool return_transpose_only,
    bool using_ue8m0_scale,
    const std::string& quant_method,
    const std::string& output_type,
    MetaTensor* codes,
    MetaTensor* scales,
    MetaTensor* codes_t,
    MetaTensor* scales_t);

void DequantInferMeta(
    const MetaTensor& x,
    const MetaTensor& x_scale,
    MetaTensor* out);

void WeightedSwigluQuantInferMeta(
    const MetaTensor& x,
    const MetaTensor& prob,
    MetaTensor* codes,
    MetaTensor* scales);

void SwigluWeightedBwdInferMeta(
    const MetaTensor& o1,
    const MetaTensor& do2_s,
    const MetaTensor& unzipped_probs,
    MetaTensor* do1,
    MetaTensor* probs_grad,
    MetaTensor* o2_s);

void StackTransposeQuantInferMeta(
    const TensorList& x,
    bool transpose,
    MetaTensor* codes,
    MetaTensor* scales);

void StackTilesQuantInferMeta(
    const TensorList& x,
    bool transpose,
    bool using_ue8m0_scale,
    bool output_scale_transpose,
    MetaTensor* fp8_data,
    MetaTensor* scales);

void SplitQuantInferMeta(
    const MetaTensor& x,
    const MetaTensor& input_scales,
    const TensorList& outs,
    const TensorList& scales,
    bool wlch);

void GateDispatchQuantInferMeta(
    const MetaTensor& x,
    const MetaTensor& gate_logits,
    const MetaTensor& corr_bias,
    int64_t k,
    int64_t capacity,
    bool use_pad,
    MetaTensor* out_fp8,
    MetaTensor* scale,
    MetaTensor* combine_weights,
    MetaTensor* scatter_index,
    MetaTensor* expert_offset,
    MetaTensor* expert_id);

void SwigluInferMeta(
    const MetaTensor& x,
    MetaTensor* out);

void SwigluBackwardInferMeta(
    const MetaTensor& x,
    const MetaTensor& out_grad,
    MetaTensor* x_grad);

void WeightedSwigluInferMeta(
    const MetaTensor& x,
    const MetaTensor& prob,
    MetaTensor* out);

void WeightedSwigluBackwardInferMeta(
    const MetaTensor& x,
    const MetaTensor& prob,
    const MetaTensor& out_grad,
    MetaTensor* x_grad,
    MetaTensor* prob_grad);

void ClampedSwigluInferMeta(
    const MetaTensor& x,
    const MetaTensor& prob,
    float clamp_value,
    const std::string& activation,
    float alpha,
    MetaTensor* out);

void ClampedSwigluBwdInferMeta(
    const MetaTensor& x,
    const MetaTensor& prob,
    const MetaTensor& out_grad,
    float clamp_value,
    bool recompute,
    const std::string& activation,
    float alpha,
    MetaTensor* x_grad,
    MetaTensor* prob_grad,
    MetaTensor* out);

void ClampedSwigluQuantInferMeta(
    const MetaTensor& x,
    const MetaTensor& prob,
    bool use_ue8m0,
    float clamp_value,
    MetaTensor* fp8_data,
    MetaTensor* scales);

void GroupedMatmulInferMeta(
    const MetaTensor& x,
    const MetaTensor& weight,
    const MetaTensor& group_sizes,
    const std::vector<int64_t>& listed_sizes,
    bool trans_weight,
    MetaTensor* out);

void GroupedMatmulBackwardInferMeta(
    const MetaTensor& x,
    const MetaTensor& weight,
    const MetaTensor& out_grad,
    bool trans_weight,
    bool x_trains,
    bool weight_trains,
    MetaTensor* x_grad,
    MetaTensor* weight_grad);

void GroupedLinearInferMeta(
    const MetaTensor& x,
    const MetaTensor& weight,
    const MetaTensor& bias,
    const MetaTensor& group_sizes,
    const std::vector<int64_t>& listed_sizes,
    bool trans_weight,
    MetaTensor* out);

void GroupedLinearBackwardInferMeta(
    const MetaTensor& x,
    const MetaTensor& weight,
    const MetaTensor& out_grad,
    bool trans_weight,
    bool x_trains,
    bool weight_trains,
    MetaTensor* x_grad,
    MetaTensor* weight_grad,
    MetaTensor* bias_grad);

void GroupedLinearIntoInferMeta(
    const MetaTensor& x,
    const MetaTensor& weight,
    const MetaTensor& bias,
    const MetaTensor& group_sizes,
    const MetaTensor& out,
    const std::vector<int64_t>& listed_sizes,
    bool trans_weight);

void GroupedWgradInferMeta(
    const MetaTensor& a,
    const MetaTensor& b,
    const MetaTensor& group_sizes,
    const std::vector<int64_t>& listed_sizes,
    DType out_dtype,
    MetaTensor* out);

void GroupedWgradIntoInferMeta(
    const MetaTensor& a,
    const MetaTensor& b,
    const MetaTensor& group_sizes,
    const MetaTensor& out,
    const std::vector<int64_t>& listed_sizes);

void BatchedGemmInferMeta(
    const MetaTensor& lhs,
    const MetaTensor& rhs,
    const std::vector<int64_t>& batch_sizes,
    bool trans_lhs,
    bool trans_rhs,
    MetaTensor* out);

void BatchedGemmBackwardInferMeta(
    const MetaTensor& lhs,
    const MetaTensor& rhs,
    const MetaTensor& out_grad,
    const std::vector<int64_t>& batch_sizes,
    bool trans_lhs,
    bool trans_rhs,
    MetaTensor* lhs_grad,
    MetaTensor* rhs_grad);

void Fp8GroupedLinearInferMeta(
    const MetaTensor& a,
    const MetaTensor& a_scale,
    const MetaTensor& b,
    const MetaTensor& b_scale,
    const MetaTensor& bias,
    const MetaTensor& group_sizes,
    const std::vector<int64_t>& listed_sizes,
    bool a_scale_transposed,
    DType out_dtype,
    MetaTensor* out);

void Fp8GroupedLinearIntoInferMeta(
    const MetaTensor& a,
    const MetaTensor& a_scale,
    const MetaTensor& b,
    const MetaTensor& b_scale,
    const MetaTensor& bias,
    const MetaTensor& group_sizes,
    const MetaTensor& out,
    const std::vector<int64_t>& listed_sizes,
    bool a_scale_transposed);

void Fp8GroupedWgradInferMeta(
    const MetaTensor& a,
    const MetaTensor& a_scale,
    const MetaTensor& b,
    const MetaTensor& b_scale,
    const MetaTensor& group_sizes,
    const std::vector<int64_t>& listed_sizes,
    DType out_dtype,
    MetaTensor* out);

void Fp8GroupedWgradIntoInferMeta(
    const MetaTensor& a,
    const MetaTensor& a_scale,
    const MetaTensor& b,
    const MetaTensor& b_scale,
    const MetaTensor& group_sizes,
    const MetaTensor& out,
    const std::vector<int64_t>& listed_sizes);

void Fp8GemmInferMeta(
    const MetaTensor& a,
    const MetaTensor& a_decode_scale,
    const MetaTensor& b,
    const MetaTensor& b_decode_scale,
    bool is_a_1d_scaled,
    bool is_b_1d_scaled,
    DType out_dtype,
    MetaTensor* out);

void Fp8GemmIntoInferMeta(
    const MetaTensor& a,
    const MetaTensor& a_decode_scale,
    const MetaTensor& b,
    const MetaTensor& b_decode_scale,
    const MetaTensor& out,
    bool is_a_1d_scaled,
    bool is_b_1d_scaled);

void Fp8LabelledGemmInferMeta(
    const MetaTensor& a,
    const MetaTensor& a_scale,
    const MetaTensor& b,
    const MetaTensor& b_scale,
    const MetaTensor& m_indices,
    const MetaTensor& out);

void LabelledGemmInferMeta(
    const MetaTensor& a,
    const MetaTensor& b,
    const MetaTensor& m_indices,
    const MetaTensor& out,
    bool trans_b);

void Fp8MaskedGemmInferMeta(
    const MetaTensor& a,
    const MetaTensor& a_scale,
    const MetaTensor& b,
    const MetaTensor& b_scale,
    const MetaTensor& masked_m,
    const MetaTensor& out);

void Fp8GroupedQuantInferMeta(
    const MetaTensor& x,
    const MetaTensor& group_sizes,
    const std::vector<int64_t>& listed_sizes,
    const std::string& recipe,
    const std::string& output_type,
    bool rowwise,
    bool columnwise,
    MetaTensor* codes,
    MetaTensor* scales,
    MetaTensor* codes_t,
    MetaTensor* scales_t);

void Fp8WeightQuantInferMeta(
    const MetaTensor& weight,
    const std::string& recipe,
    MetaTensor* codes,
    MetaTensor* scales,
    MetaTensor* codes_t,
    MetaTensor* scales_t);

void MoeRouterInferenceExtInferMeta(
    const MetaTensor& x,
    const MetaTensor& weight,
    const MetaTensor& logit_bias,
    const MetaTensor& bias,
    const MetaTensor& gate_weight,
    const MetaTensor& mask,
    int64_t k,
    const std::string& score_function,
    bool normalize,
    float norm_min,
    float scaling_factor,
    int64_t num_groups,
    std::optional<int64_t> group_topk,
    int64_t group_score_k,
    bool rank_by_logits,
    float loss_coeff,
    bool sequence_loss,
    float z_loss_coeff,
    bool keep_logits,
    MetaTensor* expert_ids,
    MetaTensor* weights,
    MetaTensor* loss,
    MetaTensor* logits,
    MetaTensor* shared_ids,
    MetaTensor* shared_weights);

void Fp8WeightRefreshInferMeta(
    const MetaTensor& weight,
    const MetaTensor& digests,
    const MetaTensor& codes,
    const MetaTensor& scales,
    const MetaTensor& codes_t,
    const MetaTensor& scales_t,
    const std::string& recipe);

void Fp8WeightsRefreshInferMeta(
    const TensorList& weights,
    const TensorList& digests,
    const TensorList& data,
    const TensorList& scales,
    const std::string& recipe,
    const std::vector<int64_t>& samples);

void RoundedWeightsRefreshInferMeta(
    const TensorList& weights,
    const TensorList& digests,
    const TensorList& rounded,
    const std::vector<int64_t>& samples);

void AsCastOfInferMeta(
    const MetaTensor& master,
    const MetaTensor& rounded);

void AsCastOfBackwardInferMeta(
    const MetaTensor& out_grad,
    MetaTensor* master_grad);

void Fp8TransposeInferMeta(
    const MetaTensor& data,
    MetaTensor* out);

void MoeExpertsInferMeta(
    const MetaTensor& x,
    const MetaTensor& expert_ids,
    const MetaTensor& weights,
    const MetaTensor& w1,
    const MetaTensor& w2,
    const MetaTensor& w1_codes,
    const MetaTensor& w1_scales,
    const MetaTensor& w1_codes_t,
    const MetaTensor& w1_scales_t,
    const MetaTensor& w2_codes,
    const MetaTensor& w2_scales,
    const MetaTensor& w2_codes_t,
    const MetaTensor& w2_scales_t,
    std::optional<int64_t> max_rows,
    MetaTensor* y,
    MetaTensor* hidden,
    MetaTensor* pair_rows,
    MetaTensor* counts);

void MoeExpertsBackwardInferMeta(
    const MetaTensor& x,
    const MetaTensor& weights,
    const MetaTensor& w1,
    const MetaTensor& w2,
    const MetaTensor& y_grad,
    bool x_trains,
    bool w1_trains,
    bool w2_trains,
    MetaTensor* x_grad,
    MetaTensor* weights_grad,
    MetaTensor* w1_grad,
    MetaTensor* w2_grad);

void MoeExpertsExtInferMeta(
    const MetaTensor& x,
    const MetaTensor& x_scales,
    const MetaTensor& expert_ids,
    const MetaTensor& weights,
    const MetaTensor& w1,
    const MetaTensor& w2,
    const MetaTensor& b1,
    const MetaTensor& b2,
    const MetaTensor& w1_data,
    const MetaTensor& w1_scales,
    const MetaTensor& w1_data_t,
    const MetaTensor& w1_scales_t,
    const MetaTensor& w2_data,
    const MetaTensor& w2_scales,
    const MetaTensor& w2_data_t,
    const MetaTensor& w2_scales_t,
    const MetaTensor& shared_ids,
    const MetaTensor& shared_weights,
    const MetaTensor& shared_w1,
    const MetaTensor& shared_w2,
    const MetaTensor& shared_b1,
    const MetaTensor& shared_b2,
    const MetaTensor& shared_w1_data,
    const MetaTensor& shared_w1_scales,
    const MetaTensor& shared_w1_data_t,
    const MetaTensor& shared_w1_scales_t,
    const MetaTensor& shared_w2_data,
    const MetaTensor& shared_w2_scales,
    const MetaTensor& shared_w2_data_t,
    const MetaTensor& shared_w2_scales_t,
    const std::string& recipe,
    const std::string& activation,
    float limit,
    float alpha,
    bool weigh_input,
    bool x_trains,
    bool w1_trains,
    bool w2_trains,
    bool shared_w1_trains,
    bool shared_w2_trains,
    bool biases_train,
    std::optional<int64_t> max_rows,
    MetaTensor* y,
    MetaTensor* hidden,
    MetaTensor* pair_rows,
    MetaTensor* counts,
    MetaTensor* shared_hidden);

void MoeExpertsExtBackwardInferMeta(
    const MetaTensor& x,
    const MetaTensor& weights,
    const MetaTensor& w1,
    const MetaTensor& w2,
    const MetaTensor& b1,
    const MetaTensor& b2,
    const MetaTensor& shared_weights,
    const MetaTensor& shared_w1,
    const MetaTensor& shared_w2,
    const MetaTensor& shared_b1,
    const MetaTensor& shared_b2,
    const MetaTensor& y_grad,
    bool x_trains,
    bool w1_trains,
    bool w2_trains,
    bool shared_w1_trains,
    bool shared_w2_trains,
    bool biases_train,
    MetaTensor* x_grad,
    MetaTensor* weights_grad,
    MetaTensor* w1_grad,
    MetaTensor* w2_grad,
    MetaTensor* b1_grad,
    MetaTensor* b2_grad,
    MetaTensor* shared_weights_grad,
    MetaTensor* shared_w1_grad,
    MetaTensor* shared_w2_grad,
    MetaTensor* shared_b1_grad,
    MetaTensor* shared_b2_grad);

void MoeExpertsInferInferMeta(
    const MetaTensor& x,
    const MetaTensor& x_scales,
    const MetaTensor& expert_ids,
    const MetaTensor& weights,
    const MetaTensor& w1,
    const MetaTensor& w1_scales,
    const MetaTensor& b1,
    const MetaTensor& w1_lora_a,
    const MetaTensor& w1_lora_b,
    const MetaTensor& w2,
    const MetaTensor& w2_scales,
    const MetaTensor& b2,
    const MetaTensor& w2_lora_a,
    const MetaTensor& w2_lora_b,
    const MetaTensor& shared_ids,
    const MetaTensor& shared_weights,
    const MetaTensor& shared_w1,
    const MetaTensor& shared_w1_scales,
    const MetaTensor& shared_b1,
    const MetaTensor& shared_w1_lora_a,
    const MetaTensor& shared_w1_lora_b,
    const MetaTensor& shared_w2,
    const MetaTensor& shared_w2_scales,
    const MetaTensor& shared_b2,
    const MetaTensor& shared_w2_lora_a,
    const MetaTensor& shared_w2_lora_b,
    const std::string& recipe,
    const std::string& activation,
    float limit,
    float alpha,
    bool weigh_input,
    float lora_scale,
    std::optional<int64_t> max_rows,
    DType dtype,
    MetaTensor* y);

void MoeExpertsFpropInferMeta(
    const MetaTensor& x,
    const MetaTensor& x_scales,
    const MetaTensor& expert_ids,
    const MetaTensor& weights,
    const MetaTensor& addend,
    const MetaTensor& w1,
    const MetaTensor& w1_scales,
    const MetaTensor& b1,
    const MetaTensor& w1_lora_a,
    const MetaTensor& w1_lora_b,
    const MetaTensor& w2,
    const MetaTensor& w2_scales,
    const MetaTensor& b2,
    const MetaTensor& w2_lora_a,
    const MetaTensor& w2_lora_b,
    const std::string& recipe,
    const std::string& activation,
    float limit,
    float alpha,
    bool weigh_input,
    float lora_scale,
    std::optional<int64_t> max_rows,
    MetaTensor* y,
    MetaTensor* hidden,
    MetaTensor* pair_rows,
    MetaTensor* counts,
    MetaTensor* lora_rows);

void MoeExpertsDgradInferMeta(
    const MetaTensor& x,
    const MetaTensor& weights,
    const MetaTensor& w1,
    const MetaTensor& w1_scales,
    const MetaTensor& b1,
    const MetaTensor& w1_lora_a,
    const MetaTensor& w1_lora_b,
    const MetaTensor& w2,
    const MetaTensor& w2_scales,
    const MetaTensor& b2,
    const MetaTensor& w2_lora_a,
    const MetaTensor& w2_lora_b,
    const MetaTensor& hidden,
    const MetaTensor& pair_rows,
    const MetaTensor& counts,
    const MetaTensor& lora_rows,
    const MetaTensor& y_grad,
    const MetaTensor& y_grad_scales,
    const MetaTensor& addend,
    const std::string& recipe,
    const std::string& activation,
    float limit,
    float alpha,
    bool weigh_input,
    float lora_scale,
    bool x_trains,
    bool w1_trains,
    bool w2_trains,
    bool biases_train,
    bool lora_trains,
    MetaTensor* x_grad,
    MetaTensor* weights_grad,
    MetaTensor* b1_grad,
    MetaTensor* b2_grad,
    MetaTensor* w1_lora_a_grad,
    MetaTensor* w1_lora_b_grad,
    MetaTensor* w2_lora_a_grad,
    MetaTensor* w2_lora_b_grad,
    MetaTensor* hidden_grad,
    MetaTensor* hidden_grad_scales,
    MetaTensor* activated,
    MetaTensor* activated_scales);

void MoeExpertsWgradInferMeta(
    const MetaTensor& tokens,
    const MetaTensor& token_scales,
    const MetaTensor& kept,
    const MetaTensor& kept_scales,
    const MetaTensor& pair_rows,
    const MetaTensor& counts,
    const MetaTensor& out,
    const std::string& recipe,
    int64_t num_rows,
    bool tokens_first,
    bool accumulate);

void ActQuantInferMeta(
    const MetaTensor& x,
    bool transpose_output,
    bool padding_last_dim_to_8x,
    MetaTensor* codes,
    MetaTensor* scales);

void RequantTransposedInferMeta(
    const MetaTensor& x,
    const MetaTensor& xscale,
    bool padding_last_dim_to_8x,
    MetaTensor* codes,
    MetaTensor* scales);

void SwigluQuantInferMeta(
    const MetaTensor& x,
    const MetaTensor& y,
    bool transpose_output,
    bool to_e4m3,
    bool padding_last_dim_to_8x,
    MetaTensor* codes,
    MetaTensor* scales);

void SwigluProbsBwdInferMeta(
    const MetaTensor& o1,
    const MetaTensor& do2_s,
    const MetaTensor& unzipped_probs,
    MetaTensor* do1,
    MetaTensor* probs_grad,
    MetaTensor* o2_s);

void SwigluBwdInPlaceInferMeta(
    const MetaTensor& o1,
    const MetaTensor& do2_s,
    const MetaTensor& unzipped_probs,
    MetaTensor* probs_grad);

void StackQuantInferMeta(
    const TensorList& x,
    MetaTensor* codes,
    MetaTensor* scales);

void ExchangeLayoutInferMeta(
    const MetaTensor& topk_idx,
    int64_t num_experts,
    int64_t num_ranks,
    MetaTensor* num_tokens_per_rank,
    MetaTensor* num_tokens_per_expert,
    MetaTensor* is_token_in_rank);

void ExchangePackInferMeta(
    const MetaTensor& x,
    const MetaTensor& x_scales,
    const MetaTensor& is_token_in_rank,
    const MetaTensor& topk_idx,
    const MetaTensor& topk_weights,
    const std::vector<int64_t>& num_tokens_per_rank,
    int64_t experts_per_rank,
    MetaTensor* rows,
    MetaTensor* row_scales,
    MetaTensor* row_ids,
    MetaTensor* row_weights,
    MetaTensor* rowmap);

void ExchangeSumInferMeta(
    const MetaTensor& rows,
    const MetaTensor& rowmap,
    const MetaTensor& out);

}  // namespace pmo
