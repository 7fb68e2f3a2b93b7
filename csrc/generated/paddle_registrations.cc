// Generated from ops.yaml by tools/generate.py. Do not edit.
// clang-format off
#include "generated/ops.h"
#include "bindings/paddle/adapter.h"

static const pmo::Binding kMoeGateDispatchForward = {pmo::kMoeGateDispatch, {0, 1, 2}, {0, 1}, {}, false};
PD_BUILD_OP(pmo_moe_gate_dispatch)
    .Inputs({"x", "gate_logits", "corr_bias@OPTIONAL"})
    .Outputs({"y", "combine_weights", "scatter_index", "expert_offset", "expert_id", "x_stand_in", "gate_logits_stand_in"})
    .Attrs({"k: int64_t", "capacity: int64_t", "use_pad: bool"})
    .PMO_SET_CALLBACKS(kMoeGateDispatchForward);

static const pmo::Binding kMoeGateDispatchGradient = {pmo::kMoeGateDispatchBackward, {}, {}, {0, 1}, false};
PD_BUILD_GRAD_OP(pmo_moe_gate_dispatch)
    .Inputs({"x_stand_in", "gate_logits_stand_in", "combine_weights", "scatter_index", "expert_id", "y@GRAD", "combine_weights@GRAD"})
    .Outputs({"x@GRAD", "gate_logits@GRAD"})
    .Attrs({"k: int64_t", "capacity: int64_t", "use_pad: bool"})
    .PMO_SET_CALLBACKS(kMoeGateDispatchGradient);

static const pmo::Binding kMoeGateDispatchGradForward = {pmo::kMoeGateDispatchGrad, {0, 1, 2, 3}, {}, {}, false};
PD_BUILD_OP(pmo_moe_gate_dispatch_vjp)
    .Inputs({"combine_weights", "scatter_index", "expert_id", "y_grad", "combine_weights_grad@OPTIONAL"})
    .Outputs({"x_grad", "gate_logits_grad"})
    .Attrs({"k: int64_t", "capacity: int64_t", "use_pad: bool", "num_experts: int64_t"})
    .PMO_SET_CALLBACKS(kMoeGateDispatchGradForward);

static const pmo::Binding kMoeGateDispatchPermuteForward = {pmo::kMoeGateDispatchPermute, {0, 1, 2}, {0, 1}, {}, false};
PD_BUILD_OP(pmo_moe_gate_dispatch_permute)
    .Inputs({"x", "gate_logits", "corr_bias@OPTIONAL"})
    .Outputs({"y", "combine_weights", "scatter_index", "expert_offset", "expert_id", "x_stand_in", "gate_logits_stand_in"})
    .Attrs({"k: int64_t", "capacity: int64_t", "world_size: int64_t"})
    .PMO_SET_CALLBACKS(kMoeGateDispatchPermuteForward);

static const pmo::Binding kMoeGateDispatchPermuteGradient = {pmo::kMoeGateDispatchPermuteBackward, {1, 2}, {}, {0, 1}, false};
PD_BUILD_GRAD_OP(pmo_moe_gate_dispatch_permute)
    .Inputs({"x_stand_in", "gate_logits_stand_in", "combine_weights", "scatter_index", "expert_id", "y@GRAD", "combine_weights@GRAD"})
    .Outputs({"x@GRAD", "gate_logits@GRAD"})
    .Attrs({"k: int64_t", "capacity: int64_t", "world_size: int64_t"})
    .PMO_SET_CALLBACKS(kMoeGateDispatchPermuteGradient);

static const pmo::Binding kMoeGateDispatchPermuteGradForward = {pmo::kMoeGateDispatchPermuteGrad, {0, 1, 2}, {}, {}, false};
PD_BUILD_OP(pmo_moe_gate_dispatch_permute_vjp)
    .Inputs({"combine_weights", "scatter_index", "expert_id", "y_grad", "combine_weights_grad@OPTIONAL"})
    .Outputs({"x_grad", "gate_logits_grad"})
    .Attrs({"k: int64_t", "capacity: int64_t", "world_size: int64_t"})
    .PMO_SET_CALLBACKS(kMoeGateDispatchPermuteGradForward);

static const pmo::Binding kMoeGateDispatchPartialNosoftmaxtopkForward = {pmo::kMoeGateDispatchPartialNosoftmaxtopk, {0, 1, 2, 3, 4, 5, 6}, {0}, {}, false};
PD_BUILD_OP(pmo_moe_gate_dispatch_partial_nosoftmaxtopk)
    .Inputs({"x", "combine_weights", "expert_id"})
    .Outputs({"y", "combine_weights_out", "scatter_index", "scatter_index_rev", "expert_offset", "expert_nums_local", "x_stand_in"})
    .Attrs({"k: int64_t", "capacity: int64_t", "num_experts: int64_t", "use_pad: bool", "expert_start_index: int64_t", "expert_end_index: int64_t", "reverse_token_drop: bool"})
    .PMO_SET_CALLBACKS(kMoeGateDispatchPartialNosoftmaxtopkForward);

static const pmo::Binding kMoeGateDispatchPartialNosoftmaxtopkGradient = {pmo::kMoeGateDispatchPartialBackward, {}, {}, {0}, false};
PD_BUILD_GRAD_OP(pmo_moe_gate_dispatch_partial_nosoftmaxtopk)
    .Inputs({"x_stand_in", "combine_weights_out", "scatter_index", "y@GRAD", "combine_weights_out@GRAD"})
    .Outputs({"x@GRAD", "combine_weights@GRAD"})
    .Attrs({"k: int64_t", "capacity: int64_t", "num_experts: int64_t", "use_pad: bool", "expert_start_index: int64_t", "expert_end_index: int64_t", "reverse_token_drop: bool"})
    .PMO_SET_CALLBACKS(kMoeGateDispatchPartialNosoftmaxtopkGradient);

static const pmo::Binding kMoeGateDispatchPartialNosoftmaxtopkGradForward = {pmo::kMoeGateDispatchPartialNosoftmaxtopkGrad, {0, 1, 2, 3, 4}, {}, {}, false};
PD_BUILD_OP(pmo_moe_gate_dispatch_partial_nosoftmaxtopk_vjp)
    .Inputs({"combine_weights_out", "scatter_index", "scatter_index_rev", "expert_offset", "expert_nums_local", "y_grad", "combine_weights_out_grad@OPTIONAL"})
    .Outputs({"x_grad", "combine_weights_grad"})
    .Attrs({"k: int64_t", "capacity: int64_t", "use_pad: bool", "expert_start_index: int64_t", "expert_end_index: int64_t"})
    .PMO_SET_CALLBACKS(kMoeGateDispatchPartialNosoftmaxtopkGradForward);

static const pmo::Binding kMoeCombineForward = {pmo::kMoeCombine, {}, {}, {}, false};
PD_BUILD_OP(pmo_moe_combine)
    .Inputs({"x", "combine_weights", "scatter_index"})
    .Outputs({"y"})
    .Attrs({})
    .PMO_SET_CALLBACKS(kMoeCombineForward);

static const pmo::Binding kMoeCombineGradient = {pmo::kMoeCombineBackward, {}, {}, {}, false};
PD_BUILD_GRAD_OP(pmo_moe_combine)
    .Inputs({"x", "combine_weights", "scatter_index", "y@GRAD"})
    .Outputs({"x@GRAD", "combine_weights@GRAD"})
    .Attrs({})
    .PMO_SET_CALLBACKS(kMoeCombineGradient);

static const pmo::Binding kMoeCombineGradForward = {pmo::kMoeCombineGrad, {}, {}, {}, false};
PD_BUILD_OP(pmo_moe_combine_vjp)
    .Inputs({"x", "combine_weights", "scatter_index", "y_grad"})
    .Outputs({"x_grad", "weight_terms"})
    .Attrs({})
    .PMO_SET_CALLBACKS(kMoeCombineGradForward);

static const pmo::Binding kMoeCombineNoWeightForward = {pmo::kMoeCombineNoWeight, {0}, {0}, {}, false};
PD_BUILD_OP(pmo_moe_combine_no_weight)
    .Inputs({"x", "combine_weight", "scatter_index"})
    .Outputs({"y", "x_stand_in"})
    .Attrs({"epsilon: float"})
    .PMO_SET_CALLBACKS(kMoeCombineNoWeightForward);

static const pmo::Binding kMoeCombineNoWeightGradient = {pmo::kMoeCombineNoWeightGrad, {0}, {}, {0}, false};
PD_BUILD_GRAD_OP(pmo_moe_combine_no_weight)
    .Inputs({"x_stand_in", "combine_weight", "scatter_index", "y@GRAD"})
    .Outputs({"x@GRAD"})
    .Attrs({"epsilon: float"})
    .PMO_SET_CALLBACKS(kMoeCombineNoWeightGradient);

static const pmo::Binding kMoeCombineNoWeightGradForward = {pmo::kMoeCombineNoWeightGrad, {0}, {}, {}, false};
PD_BUILD_OP(pmo_moe_combine_no_weight_vjp)
    .Inputs({"x", "combine_weight", "scatter_index", "y_grad"})
    .Outputs({"x_grad"})
    .Attrs({"epsilon: float"})
    .PMO_SET_CALLBACKS(kMoeCombineNoWeightGradForward);

static const pmo::Binding kCalAuxLossForward = {pmo::kCalAuxLoss, {0, 1, 2, 3}, {0}, {}, false};
PD_BUILD_OP(pmo_cal_aux_loss)
    .Inputs({"gate_prob", "dispatch_mask", "tokens_mask@OPTIONAL", "dispatch_tokens_mask@OPTIONAL"})
    .Outputs({"l_aux_loss", "seqlen_float", "ce", "gate_prob_stand_in"})
    .Attrs({"num_experts: int64_t", "use_group: bool", "moe_k: int64_t", "clip_min: float"})
    .PMO_SET_CALLBACKS(kCalAuxLossForward);

static const pmo::Binding kCalAuxLossGradient = {pmo::kCalAuxLossGrad, {0, 1, 2}, {}, {0}, false};
PD_BUILD_GRAD_OP(pmo_cal_aux_loss)
    .Inputs({"gate_prob_stand_in", "seqlen_float", "ce", "l_aux_loss@GRAD"})
    .Outputs({"gate_prob@GRAD"})
    .Attrs({"num_experts: int64_t", "use_group: bool", "moe_k: int64_t", "clip_min: float"})
    .PMO_SET_CALLBACKS(kCalAuxLossGradient);

static const pmo::Binding kCalAuxLossGradForward = {pmo::kCalAuxLossGrad, {0, 1, 2}, {}, {}, false};
PD_BUILD_OP(pmo_cal_aux_loss_vjp)
    .Inputs({"gate_prob", "seqlen_float", "ce", "l_aux_loss_grad"})
    .Outputs({"gate_prob_grad"})
    .Attrs({"num_experts: int64_t", "use_group: bool", "moe_k: int64_t"})
    .PMO_SET_CALLBACKS(kCalAuxLossGradForward);

static const pmo::Binding kFusedRmsNormExtForward = {pmo::kFusedRmsNormExt, {0}, {}, {}, false};
PD_BUILD_OP(pmo_fused_rms_norm_ext)
    .Inputs({"x", "scale"})
    .Outputs({"y", "invvar"})
    .Attrs({"epsilon: float"})
    .PMO_SET_CALLBACKS(kFusedRmsNormExtForward);

static const pmo::Binding kFusedRmsNormExtGradient = {pmo::kFusedRmsNormExtGrad, {0}, {}, {}, false};
PD_BUILD_GRAD_OP(pmo_fused_rms_norm_ext)
    .Inputs({"x", "scale", "invvar", "y@GRAD"})
    .Outputs({"x@GRAD", "scale@GRAD"})
    .Attrs({"epsilon: float"})
    .PMO_SET_CALLBACKS(kFusedRmsNormExtGradient);

static const pmo::Binding kFusedRmsNormExtGradForward = {pmo::kFusedRmsNormExtGrad, {0}, {}, {}, false};
PD_BUILD_OP(pmo_fused_rms_norm_ext_vjp)
    .Inputs({"x", "scale", "invvar", "y_grad"})
    .Outputs({"x_grad", "scale_grad"})
    .Attrs({"epsilon: float"})
    .PMO_SET_CALLBACKS(kFusedRmsNormExtGradForward);

static const pmo::Binding kExpandModalityExpertIdForward = {pmo::kExpandModalityExpertId, {0, 1, 2, 3}, {}, {}, false};
PD_BUILD_OP(pmo_expand_modality_expert_id)
    .Inputs({"expert_id"})
    .Outputs({"expert_id_out"})
    .Attrs({"num_expert_per_modality: int64_t", "group_size: int64_t", "modality_offset: int64_t", "is_group_expert: bool"})
    .PMO_SET_CALLBACKS(kExpandModalityExpertIdForward);

static const pmo::Binding kBuildSrcRankAndLocalExpertIdForward = {pmo::kBuildSrcRankAndLocalExpertId, {0, 1}, {}, {}, false};
PD_BUILD_OP(pmo_build_src_rank_and_local_expert_id)
    .Inputs({"expert_num_global_tensor"})
    .Outputs({"src_rank", "local_expert_id"})
    .Attrs({"expert_num_global: std::vector<int64_t>", "num_local_experts: int64_t"})
    .PMO_SET_CALLBACKS(kBuildSrcRankAndLocalExpertIdForward);

static const pmo::Binding kMoeLimitCapacityForward = {pmo::kMoeLimitCapacity, {0, 1, 2}, {}, {}, true};
PD_BUILD_OP(pmo_moe_limit_capacity)
    .Inputs({"expert_ids"})
    .Outputs({"kept_ids"})
    .Attrs({"num_experts: int64_t", "capacity_factor: float", "caller: std::string"})
    .PMO_SET_CALLBACKS(kMoeLimitCapacityForward);

static const pmo::Binding kMoeLimitMaskedCapacityForward = {pmo::kMoeLimitMaskedCapacity, {0, 1, 2}, {}, {}, true};
PD_BUILD_OP(pmo_moe_limit_masked_capacity)
    .Inputs({"expert_ids", "num_tokens"})
    .Outputs({"kept_ids"})
    .Attrs({"num_experts: int64_t", "capacity_factor: float", "caller: std::string"})
    .PMO_SET_CALLBACKS(kMoeLimitMaskedCapacityForward);

static const pmo::Binding kIntBincountForward = {pmo::kIntBincount, {0, 1, 2}, {}, {}, false};
PD_BUILD_OP(pmo_int_bincount)
    .Inputs({"x"})
    .Outputs({"out"})
    .Attrs({"low: int64_t", "high: int64_t", "dtype: int64_t"})
    .PMO_SET_CALLBACKS(kIntBincountForward);

static const pmo::Binding kMoeRouteForward = {pmo::kMoeRoute, {0, 1, 2, 3, 4, 5, 6, 7}, {}, {}, false};
PD_BUILD_OP(pmo_moe_route)
    .Inputs({"logits", "bias@OPTIONAL"})
    .Outputs({"expert_ids", "weights", "counts"})
    .Attrs({"k: int64_t", "score_function: std::string", "normalize: bool", "norm_min: float", "scaling_factor: float", "num_groups: int64_t", "group_topk: int64_t", "group_score_k: int64_t"})
    .PMO_SET_CALLBACKS(kMoeRouteForward);

static const pmo::Binding kMoeRouteGradient = {pmo::kMoeRouteBackward, {1, 2, 3, 4}, {}, {}, false};
PD_BUILD_GRAD_OP(pmo_moe_route)
    .Inputs({"logits", "expert_ids", "weights@GRAD"})
    .Outputs({"logits@GRAD"})
    .Attrs({"k: int64_t", "score_function: std::string", "normalize: bool", "norm_min: float", "scaling_factor: float", "num_groups: int64_t", "group_topk: int64_t", "group_score_k: int64_t"})
    .PMO_SET_CALLBACKS(kMoeRouteGradient);

static const pmo::Binding kMoeSequenceAuxLossForward = {pmo::kMoeSequenceAuxLoss, {0, 1, 2, 3}, {}, {}, true};
PD_BUILD_OP(pmo_moe_sequence_aux_loss)
    .Inputs({"logits"})
    .Outputs({"loss", "counts"})
    .Attrs({"k: int64_t", "score_function: std::string", "coeff: float", "caller: std::string"})
    .PMO_SET_CALLBACKS(kMoeSequenceAuxLossForward);

static const pmo::Binding kMoeSequenceAuxLossGradient = {pmo::kMoeSequenceAuxLossBackward, {0, 1, 2}, {}, {}, true};
PD_BUILD_GRAD_OP(pmo_moe_sequence_aux_loss)
    .Inputs({"logits", "counts", "loss@GRAD"})
    .Outputs({"logits@GRAD"})
    .Attrs({"k: int64_t", "score_function: std::string", "coeff: float", "caller: std::string"})
    .PMO_SET_CALLBACKS(kMoeSequenceAuxLossGradient);

static const pmo::Binding kMoeUpdateBiasForward = {pmo::kMoeUpdateBias, {0}, {}, {}, false};
PD_BUILD_OP(pmo_moe_update_bias)
    .Inputs({"bias", "load"})
    .Outputs({"new_bias"})
    .Attrs({"rate: float"})
    .PMO_SET_CALLBACKS(kMoeUpdateBiasForward);

static const pmo::Binding kMoePermuteForward = {pmo::kMoePermute, {0, 1, 2, 3, 4, 5, 6, 7}, {0, 3}, {}, true};
PD_BUILD_OP(pmo_moe_permute)
    .Inputs({"hidden_states", "scale@OPTIONAL", "expert_routemap_topk", "expert_prob_topk"})
    .Outputs({"rows", "rowmap", "row_probs", "row_scales", "row_experts", "hidden_states_stand_in", "expert_prob_topk_stand_in"})
    .Attrs({"num_experts: int64_t", "tokens_per_expert: std::vector<int64_t>", "padding_alignment: int64_t", "do_gather: bool", "using_ue8m0_scale: bool", "return_expert_indices: bool", "override_buffer_size: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kMoePermuteForward);

static const pmo::Binding kMoePermuteGradient = {pmo::kMoePermuteBackward, {}, {}, {0, 2}, true};
PD_BUILD_GRAD_OP(pmo_moe_permute)
    .Inputs({"hidden_states_stand_in", "expert_routemap_topk", "expert_prob_topk_stand_in", "rowmap", "rows@GRAD", "row_probs@GRAD"})
    .Outputs({"hidden_states@GRAD", "expert_prob_topk@GRAD"})
    .Attrs({"num_experts: int64_t", "tokens_per_expert: std::vector<int64_t>", "padding_alignment: int64_t", "do_gather: bool", "using_ue8m0_scale: bool", "return_expert_indices: bool", "override_buffer_size: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kMoePermuteGradient);

static const pmo::Binding kMoeUnpermuteForward = {pmo::kMoeUnpermute, {0, 1, 2}, {0, 3}, {}, true};
PD_BUILD_OP(pmo_moe_unpermute)
    .Inputs({"hidden_states_unzipped", "zipped_expertwise_rowmap", "expert_routemap_topk", "token_prob_unzipped"})
    .Outputs({"tokens", "probs", "hidden_states_unzipped_stand_in", "token_prob_unzipped_stand_in"})
    .Attrs({"total_zipped_tokens: int64_t", "num_experts: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kMoeUnpermuteForward);

static const pmo::Binding kMoeUnpermuteGradient = {pmo::kMoeUnpermuteBackward, {}, {}, {0, 3}, true};
PD_BUILD_GRAD_OP(pmo_moe_unpermute)
    .Inputs({"hidden_states_unzipped_stand_in", "zipped_expertwise_rowmap", "expert_routemap_topk", "token_prob_unzipped_stand_in", "tokens@GRAD", "probs@GRAD"})
    .Outputs({"hidden_states_unzipped@GRAD", "token_prob_unzipped@GRAD"})
    .Attrs({"total_zipped_tokens: int64_t", "num_experts: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kMoeUnpermuteGradient);

static const pmo::Binding kMoeUnpermuteWeightedForward = {pmo::kMoeUnpermuteWeighted, {0, 1, 2}, {}, {}, true};
PD_BUILD_OP(pmo_moe_unpermute_weighted)
    .Inputs({"hidden_states_unzipped", "zipped_expertwise_rowmap", "expert_routemap_topk", "token_prob_unzipped"})
    .Outputs({"tokens", "probs"})
    .Attrs({"total_zipped_tokens: int64_t", "num_experts: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kMoeUnpermuteWeightedForward);

static const pmo::Binding kMoeUnpermuteWeightedGradient = {pmo::kMoeUnpermuteWeightedBackward, {}, {}, {}, true};
PD_BUILD_GRAD_OP(pmo_moe_unpermute_weighted)
    .Inputs({"hidden_states_unzipped", "zipped_expertwise_rowmap", "expert_routemap_topk", "token_prob_unzipped", "tokens@GRAD", "probs@GRAD"})
    .Outputs({"hidden_states_unzipped@GRAD", "token_prob_unzipped@GRAD"})
    .Attrs({"total_zipped_tokens: int64_t", "num_experts: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kMoeUnpermuteWeightedGradient);

static const pmo::Binding kTokensUnzipStableForward = {pmo::kTokensUnzipStable, {0, 1, 2, 3, 4}, {}, {}, false};
PD_BUILD_OP(pmo_tokens_unzip_stable)
    .Inputs({"x", "xscale@OPTIONAL", "expert_routemap_topk", "expert_prob_topk"})
    .Outputs({"rows", "rowmap", "row_probs", "row_scales"})
    .Attrs({"topk: int64_t", "num_experts: int64_t", "tokens_per_expert: std::vector<int64_t>", "padding_multiplex: int64_t", "fill_output: bool"})
    .PMO_SET_CALLBACKS(kTokensUnzipStableForward);

static const pmo::Binding kTokensUnzipForward = {pmo::kTokensUnzip, {0, 1, 2}, {}, {}, false};
PD_BUILD_OP(pmo_tokens_unzip)
    .Inputs({"x", "expert_routemap_topk", "expert_prob_topk"})
    .Outputs({"rows", "rowmap", "row_probs", "row_experts"})
    .Attrs({"total_unzipped_tokens_num: int64_t", "topk: int64_t", "num_experts: int64_t"})
    .PMO_SET_CALLBACKS(kTokensUnzipForward);

static const pmo::Binding kTokensGuidedUnzipForward = {pmo::kTokensGuidedUnzip, {0, 1}, {}, {}, false};
PD_BUILD_OP(pmo_tokens_guided_unzip)
    .Inputs({"x", "zipped_expertwise_rowmap"})
    .Outputs({"rows"})
    .Attrs({"total_unzipped_token_num: int64_t", "num_experts: int64_t"})
    .PMO_SET_CALLBACKS(kTokensGuidedUnzipForward);

static const pmo::Binding kProbsTopkGuidedUnzipForward = {pmo::kProbsTopkGuidedUnzip, {0, 1, 2}, {}, {}, false};
PD_BUILD_OP(pmo_probs_topk_guided_unzip)
    .Inputs({"probs_topk", "expert_routemap_topk", "zipped_expertwise_rowmap"})
    .Outputs({"row_probs"})
    .Attrs({"total_unzipped_token_num: int64_t", "num_experts: int64_t", "topk: int64_t"})
    .PMO_SET_CALLBACKS(kProbsTopkGuidedUnzipForward);

static const pmo::Binding kTokensUnzipGatherForward = {pmo::kTokensUnzipGather, {0, 1, 2}, {}, {}, false};
PD_BUILD_OP(pmo_tokens_unzip_gather)
    .Inputs({"x", "x_scale@OPTIONAL", "zipped_expertwise_rowmap"})
    .Outputs({"rows", "row_scales", "row_tokens"})
    .Attrs({"expert_id: int64_t", "tokens_per_expert: std::vector<int64_t>", "padding_multiplex: int64_t"})
    .PMO_SET_CALLBACKS(kTokensUnzipGatherForward);

static const pmo::Binding kRegroupTokensForward = {pmo::kRegroupTokens, {0, 1}, {}, {}, false};
PD_BUILD_OP(pmo_regroup_tokens)
    .Inputs({"x", "dout", "expert_idx"})
    .Outputs({"x_grouped", "dout_grouped"})
    .Attrs({"expert_num: int64_t", "token_max_per_expert: int64_t"})
    .PMO_SET_CALLBACKS(kRegroupTokensForward);

static const pmo::Binding kTokensZipForward = {pmo::kTokensZip, {0, 1}, {}, {}, false};
PD_BUILD_OP(pmo_tokens_zip)
    .Inputs({"unzipped_tokens", "zipped_expertwise_rowmap", "expert_routemap_topk", "unzipped_token_probs"})
    .Outputs({"tokens", "probs"})
    .Attrs({"total_zipped_tokens: int64_t", "num_experts: int64_t"})
    .PMO_SET_CALLBACKS(kTokensZipForward);

static const pmo::Binding kTokensWeightedZipForward = {pmo::kTokensWeightedZip, {0, 1}, {}, {}, false};
PD_BUILD_OP(pmo_tokens_weighted_zip)
    .Inputs({"unzipped_tokens", "unzipped_token_probs", "zipped_expertwise_rowmap"})
    .Outputs({"tokens"})
    .Attrs({"total_zipped_tokens: int64_t", "num_experts: int64_t"})
    .PMO_SET_CALLBACKS(kTokensWeightedZipForward);

static const pmo::Binding kTokensZipUniqueAddForward = {pmo::kTokensZipUniqueAdd, {0, 1, 2}, {}, {}, true};
PD_BUILD_OP(pmo_tokens_zip_unique_add)
    .Inputs({"x_zipped@VECTOR", "x_unzipped", "idx_unzipped"})
    .Outputs({"totals@VECTOR"})
    .Attrs({"zipped_rows: int64_t", "subbatch_rows: int64_t", "caller: std::string"})
    .SetInplaceMap({{"x_zipped@VECTOR", "totals@VECTOR"}})
    .PMO_SET_CALLBACKS(kTokensZipUniqueAddForward);

static const pmo::Binding kTokensZipProbForward = {pmo::kTokensZipProb, {}, {}, {}, false};
PD_BUILD_OP(pmo_tokens_zip_prob)
    .Inputs({"unzipped_prob@VECTOR", "zipped_expertwise_rowmap", "dispatched_indices"})
    .Outputs({"probs"})
    .Attrs({})
    .PMO_SET_CALLBACKS(kTokensZipProbForward);

static const pmo::Binding kTokensZipProbSeqSubbatchForward = {pmo::kTokensZipProbSeqSubbatch, {0, 1}, {}, {}, true};
PD_BUILD_OP(pmo_tokens_zip_prob_seq_subbatch)
    .Inputs({"unzipped_prob@VECTOR", "zipped_expertwise_rowmap", "dispatched_indices"})
    .Outputs({"probs"})
    .Attrs({"subbatch_rows: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kTokensZipProbSeqSubbatchForward);

static const pmo::Binding kTokensUnzipSliceForward = {pmo::kTokensUnzipSlice, {0, 1, 2, 3, 4, 5}, {}, {}, true};
PD_BUILD_OP(pmo_tokens_unzip_slice)
    .Inputs({"zipped_expertwise_rowmap"})
    .Outputs({"row_tokens"})
    .Attrs({"num_experts: int64_t", "total_unzipped_rows: int64_t", "start_idx: int64_t", "end_idx: int64_t", "num_tokens: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kTokensUnzipSliceForward);

static const pmo::Binding kMergeSubbatchCastForward = {pmo::kMergeSubbatchCast, {0}, {}, {}, false};
PD_BUILD_OP(pmo_merge_subbatch_cast)
    .Inputs({"x@VECTOR"})
    .Outputs({"out"})
    .Attrs({"dtype: int64_t"})
    .PMO_SET_CALLBACKS(kMergeSubbatchCastForward);

static const pmo::Binding kFusedTopkToMultihotForward = {pmo::kFusedTopkToMultihot, {0, 1, 2, 3}, {}, {}, true};
PD_BUILD_OP(pmo_fused_topk_to_multihot)
    .Inputs({"expert_routemap_topk", "expert_probability_topk@OPTIONAL"})
    .Outputs({"hot", "hot_probs"})
    .Attrs({"seqlen: int64_t", "topk: int64_t", "num_experts: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kFusedTopkToMultihotForward);

static const pmo::Binding kFusedMultihotProbBacktoTopkForward = {pmo::kFusedMultihotProbBacktoTopk, {0, 1, 2}, {}, {}, false};
PD_BUILD_OP(pmo_fused_multihot_prob_backto_topk)
    .Inputs({"expert_routemap_topk", "expert_probability_multihot"})
    .Outputs({"probs"})
    .Attrs({"seqlen: int64_t", "topk: int64_t", "num_experts: int64_t"})
    .PMO_SET_CALLBACKS(kFusedMultihotProbBacktoTopkForward);

static const pmo::Binding kTePermuteByIndexForward = {pmo::kTePermuteByIndex, {0, 1}, {0}, {}, true};
PD_BUILD_OP(pmo_te_permute_by_index)
    .Inputs({"inp", "routing_map"})
    .Outputs({"rows", "row_id_map", "inp_stand_in"})
    .Attrs({"num_out_tokens: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kTePermuteByIndexForward);

static const pmo::Binding kTePermuteByIndexGradient = {pmo::kTePermuteByIndexBackward, {}, {}, {0}, true};
PD_BUILD_GRAD_OP(pmo_te_permute_by_index)
    .Inputs({"inp_stand_in", "row_id_map", "rows@GRAD"})
    .Outputs({"inp@GRAD"})
    .Attrs({"num_out_tokens: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kTePermuteByIndexGradient);

static const pmo::Binding kTePermuteByMaskForward = {pmo::kTePermuteByMask, {0, 1, 2, 3}, {0}, {}, true};
PD_BUILD_OP(pmo_te_permute_by_mask)
    .Inputs({"inp", "routing_map", "probs@OPTIONAL", "scale_inv@OPTIONAL"})
    .Outputs({"rows", "row_probs", "row_id_map", "row_scales", "pad_offsets", "padded_counts", "inp_stand_in"})
    .Attrs({"tokens_per_expert: std::vector<int64_t>", "align_size: int64_t", "num_out_tokens: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kTePermuteByMaskForward);

static const pmo::Binding kTePermuteByMaskGradient = {pmo::kTePermuteByMaskBackward, {}, {}, {0}, true};
PD_BUILD_GRAD_OP(pmo_te_permute_by_mask)
    .Inputs({"inp_stand_in", "probs@OPTIONAL", "row_id_map", "pad_offsets", "rows@GRAD", "row_probs@GRAD"})
    .Outputs({"inp@GRAD", "probs@OPTIONAL@GRAD"})
    .Attrs({"tokens_per_expert: std::vector<int64_t>", "align_size: int64_t", "num_out_tokens: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kTePermuteByMaskGradient);

static const pmo::Binding kTePermuteByMapForward = {pmo::kTePermuteByMap, {0, 1}, {}, {}, true};
PD_BUILD_OP(pmo_te_permute_by_map)
    .Inputs({"out_grad", "row_id_map", "pad_offsets@OPTIONAL", "scale_inv@OPTIONAL"})
    .Outputs({"rows", "row_scales"})
    .Attrs({"num_out_tokens: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kTePermuteByMapForward);

static const pmo::Binding kTeUnpermuteForward = {pmo::kTeUnpermute, {0, 1, 2}, {0}, {}, true};
PD_BUILD_OP(pmo_te_unpermute)
    .Inputs({"inp", "row_id_map", "pad_offsets@OPTIONAL"})
    .Outputs({"out", "inp_stand_in"})
    .Attrs({"restore_shape: std::vector<int64_t>", "by_index: bool", "caller: std::string"})
    .PMO_SET_CALLBACKS(kTeUnpermuteForward);

static const pmo::Binding kTeUnpermuteGradient = {pmo::kTeUnpermuteBackward, {}, {}, {0}, true};
PD_BUILD_GRAD_OP(pmo_te_unpermute)
    .Inputs({"inp_stand_in", "row_id_map", "pad_offsets@OPTIONAL", "out@GRAD"})
    .Outputs({"inp@GRAD"})
    .Attrs({"restore_shape: std::vector<int64_t>", "by_index: bool", "caller: std::string"})
    .PMO_SET_CALLBACKS(kTeUnpermuteGradient);

static const pmo::Binding kTeUnpermuteWeightedForward = {pmo::kTeUnpermuteWeighted, {0, 1, 2}, {}, {}, true};
PD_BUILD_OP(pmo_te_unpermute_weighted)
    .Inputs({"inp", "row_id_map", "merging_probs", "pad_offsets@OPTIONAL"})
    .Outputs({"out"})
    .Attrs({"restore_shape: std::vector<int64_t>", "by_index: bool", "caller: std::string"})
    .PMO_SET_CALLBACKS(kTeUnpermuteWeightedForward);

static const pmo::Binding kTeUnpermuteWeightedGradient = {pmo::kTeUnpermuteWeightedBackward, {}, {}, {}, true};
PD_BUILD_GRAD_OP(pmo_te_unpermute_weighted)
    .Inputs({"inp", "row_id_map", "merging_probs", "pad_offsets@OPTIONAL", "out@GRAD"})
    .Outputs({"inp@GRAD", "merging_probs@GRAD"})
    .Attrs({"restore_shape: std::vector<int64_t>", "by_index: bool", "caller: std::string"})
    .PMO_SET_CALLBACKS(kTeUnpermuteWeightedGradient);

static const pmo::Binding kTeSortChunksForward = {pmo::kTeSortChunks, {0}, {0}, {}, true};
PD_BUILD_OP(pmo_te_sort_chunks)
    .Inputs({"inp", "split_sizes", "sorted_index", "probs@OPTIONAL"})
    .Outputs({"rows", "row_probs", "row_id_map", "inp_stand_in"})
    .Attrs({"caller: std::string"})
    .PMO_SET_CALLBACKS(kTeSortChunksForward);

static const pmo::Binding kTeSortChunksGradient = {pmo::kTeSortChunksBackward, {}, {}, {0}, true};
PD_BUILD_GRAD_OP(pmo_te_sort_chunks)
    .Inputs({"inp_stand_in", "probs@OPTIONAL", "row_id_map", "rows@GRAD", "row_probs@GRAD"})
    .Outputs({"inp@GRAD", "probs@OPTIONAL@GRAD"})
    .Attrs({"caller: std::string"})
    .PMO_SET_CALLBACKS(kTeSortChunksGradient);

static const pmo::Binding kTeTopkForward = {pmo::kTeTopk, {0, 1, 2, 3, 4, 5, 6, 7}, {}, {}, true};
PD_BUILD_OP(pmo_te_topk)
    .Inputs({"logits", "expert_bias@OPTIONAL"})
    .Outputs({"probs", "routing_map", "expert_ids"})
    .Attrs({"topk: int64_t", "use_pre_softmax: bool", "scaling_factor: float", "score_function: std::string", "bitmap: bool", "num_groups: int64_t", "group_topk: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kTeTopkForward);

static const pmo::Binding kTeTopkGradient = {pmo::kTeTopkBackward, {1, 2, 3}, {}, {}, true};
PD_BUILD_GRAD_OP(pmo_te_topk)
    .Inputs({"logits", "expert_ids", "probs@GRAD"})
    .Outputs({"logits@GRAD"})
    .Attrs({"topk: int64_t", "use_pre_softmax: bool", "scaling_factor: float", "score_function: std::string", "bitmap: bool", "num_groups: int64_t", "group_topk: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kTeTopkGradient);

static const pmo::Binding kTeAuxScoresForward = {pmo::kTeAuxScores, {0, 1, 2, 3}, {}, {}, true};
PD_BUILD_OP(pmo_te_aux_scores)
    .Inputs({"logits"})
    .Outputs({"routing_map", "scores"})
    .Attrs({"topk: int64_t", "score_function: std::string", "bitmap: bool", "caller: std::string"})
    .PMO_SET_CALLBACKS(kTeAuxScoresForward);

static const pmo::Binding kTeAuxScoresGradient = {pmo::kTeAuxScoresBackward, {1}, {}, {}, true};
PD_BUILD_GRAD_OP(pmo_te_aux_scores)
    .Inputs({"logits", "scores@GRAD"})
    .Outputs({"logits@GRAD"})
    .Attrs({"topk: int64_t", "score_function: std::string", "bitmap: bool", "caller: std::string"})
    .PMO_SET_CALLBACKS(kTeAuxScoresGradient);

static const pmo::Binding kTeAuxLossForward = {pmo::kTeAuxLoss, {0, 1, 2, 3, 4}, {0}, {}, true};
PD_BUILD_OP(pmo_te_aux_loss)
    .Inputs({"probs", "tokens_per_expert", "total_num_tokens_tensor@OPTIONAL"})
    .Outputs({"loss", "slopes", "probs_stand_in"})
    .Attrs({"total_num_tokens: int64_t", "num_experts: int64_t", "topk: int64_t", "coeff: float", "caller: std::string"})
    .PMO_SET_CALLBACKS(kTeAuxLossForward);

static const pmo::Binding kTeAuxLossGradient = {pmo::kTeAuxLossBackward, {}, {}, {0}, true};
PD_BUILD_GRAD_OP(pmo_te_aux_loss)
    .Inputs({"probs_stand_in", "slopes", "loss@GRAD"})
    .Outputs({"probs@GRAD"})
    .Attrs({"total_num_tokens: int64_t", "num_experts: int64_t", "topk: int64_t", "coeff: float", "caller: std::string"})
    .PMO_SET_CALLBACKS(kTeAuxLossGradient);

static const pmo::Binding kFp8QuantBlockwiseForward = {pmo::kFp8QuantBlockwise, {0, 1, 2, 3, 4, 5, 6, 7, 8}, {}, {}, true};
PD_BUILD_OP(pmo_fp8_quant_blockwise)
    .Inputs({"x"})
    .Outputs({"codes", "scales", "codes_t", "scales_t"})
    .Attrs({"epsilon: float", "input_transpose: bool", "output_scale_transpose: bool", "return_transpose_only: bool", "using_pow2_scale: bool", "using_ue8m0_scale: bool", "quant_method: std::string", "output_type: std::string", "caller: std::string"})
    .PMO_SET_CALLBACKS(kFp8QuantBlockwiseForward);

static const pmo::Binding kFusedActDequantForward = {pmo::kFusedActDequant, {}, {}, {}, false};
PD_BUILD_OP(pmo_fused_act_dequant)
    .Inputs({"x", "x_scale"})
    .Outputs({"out"})
    .Attrs({})
    .PMO_SET_CALLBACKS(kFusedActDequantForward);

static const pmo::Binding kFusedWeightedSwigluActQuantForward = {pmo::kFusedWeightedSwigluActQuant, {0}, {}, {}, false};
PD_BUILD_OP(pmo_fused_weighted_swiglu_act_quant)
    .Inputs({"x", "prob@OPTIONAL"})
    .Outputs({"codes", "scales"})
    .Attrs({"using_pow2_scaling: bool"})
    .PMO_SET_CALLBACKS(kFusedWeightedSwigluActQuantForward);

static const pmo::Binding kFusedSwigluWeightedBwdForward = {pmo::kFusedSwigluWeightedBwd, {}, {}, {}, false};
PD_BUILD_OP(pmo_fused_swiglu_weighted_bwd)
    .Inputs({"o1", "do2_s", "unzipped_probs"})
    .Outputs({"do1", "probs_grad", "o2_s"})
    .Attrs({})
    .PMO_SET_CALLBACKS(kFusedSwigluWeightedBwdForward);

static const pmo::Binding kFusedStackTransposeQuantForward = {pmo::kFusedStackTransposeQuant, {0}, {}, {}, false};
PD_BUILD_OP(pmo_fused_stack_transpose_quant)
    .Inputs({"x@VECTOR"})
    .Outputs({"codes", "scales"})
    .Attrs({"transpose: bool"})
    .PMO_SET_CALLBACKS(kFusedStackTransposeQuantForward);

static const pmo::Binding kStackQuantForward = {pmo::kStackQuant, {0, 1, 2, 3, 4}, {}, {}, true};
PD_BUILD_OP(pmo_stack_quant)
    .Inputs({"x@VECTOR"})
    .Outputs({"fp8_data", "scales"})
    .Attrs({"transpose: bool", "using_pow2_scaling: bool", "using_ue8m0_scale: bool", "output_scale_transpose: bool", "caller: std::string"})
    .PMO_SET_CALLBACKS(kStackQuantForward);

static const pmo::Binding kTransposeSplitQuantForward = {pmo::kTransposeSplitQuant, {0, 1, 2}, {}, {}, true};
PD_BUILD_OP(pmo_transpose_split_quant)
    .Inputs({"x", "input_scales@OPTIONAL", "outs@VECTOR", "scales@VECTOR"})
    .Outputs({"filled_outs@VECTOR", "filled_scales@VECTOR"})
    .Attrs({"pow_2_scales: bool", "wlch: bool", "caller: std::string"})
    .SetInplaceMap({{"outs@VECTOR", "filled_outs@VECTOR"}, {"scales@VECTOR", "filled_scales@VECTOR"}})
    .PMO_SET_CALLBACKS(kTransposeSplitQuantForward);

static const pmo::Binding kMoeGateDispatchAndQuantForward = {pmo::kMoeGateDispatchAndQuant, {0, 1, 2, 3}, {}, {}, false};
PD_BUILD_OP(pmo_moe_gate_dispatch_and_quant)
    .Inputs({"x", "gate_logits", "corr_bias@OPTIONAL"})
    .Outputs({"out_fp8", "scale", "combine_weights", "scatter_index", "expert_offset", "expert_id"})
    .Attrs({"k: int64_t", "capacity: int64_t", "use_pad: bool", "use_pow2_scale: bool"})
    .PMO_SET_CALLBACKS(kMoeGateDispatchAndQuantForward);

static const pmo::Binding kSwigluForward = {pmo::kSwiglu, {0}, {}, {}, true};
PD_BUILD_OP(pmo_swiglu)
    .Inputs({"x"})
    .Outputs({"out"})
    .Attrs({"caller: std::string"})
    .PMO_SET_CALLBACKS(kSwigluForward);

static const pmo::Binding kSwigluGradient = {pmo::kSwigluBackward, {}, {}, {}, true};
PD_BUILD_GRAD_OP(pmo_swiglu)
    .Inputs({"x", "out@GRAD"})
    .Outputs({"x@GRAD"})
    .Attrs({"caller: std::string"})
    .PMO_SET_CALLBACKS(kSwigluGradient);

static const pmo::Binding kWeightedSwigluForward = {pmo::kWeightedSwiglu, {0}, {}, {}, true};
PD_BUILD_OP(pmo_weighted_swiglu)
    .Inputs({"x", "prob"})
    .Outputs({"out"})
    .Attrs({"caller: std::string"})
    .PMO_SET_CALLBACKS(kWeightedSwigluForward);

static const pmo::Binding kWeightedSwigluGradient = {pmo::kWeightedSwigluBackward, {}, {}, {}, true};
PD_BUILD_GRAD_OP(pmo_weighted_swiglu)
    .Inputs({"x", "prob", "out@GRAD"})
    .Outputs({"x@GRAD", "prob@GRAD"})
    .Attrs({"caller: std::string"})
    .PMO_SET_CALLBACKS(kWeightedSwigluGradient);

static const pmo::Binding kClampedSwigluForward = {pmo::kClampedSwiglu, {0, 1}, {}, {}, true};
PD_BUILD_OP(pmo_clamped_swiglu)
    .Inputs({"x", "prob"})
    .Outputs({"out"})
    .Attrs({"clamp_value: float", "caller: std::string"})
    .PMO_SET_CALLBACKS(kClampedSwigluForward);

static const pmo::Binding kClampedSwigluGradient = {pmo::kClampedSwigluBackward, {0}, {}, {}, true};
PD_BUILD_GRAD_OP(pmo_clamped_swiglu)
    .Inputs({"x", "prob", "out@GRAD"})
    .Outputs({"x@GRAD", "prob@GRAD"})
    .Attrs({"clamp_value: float", "caller: std::string"})
    .PMO_SET_CALLBACKS(kClampedSwigluGradient);

static const pmo::Binding kClampedSwigluBwdForward = {pmo::kClampedSwigluBwd, {0, 1, 2}, {}, {}, true};
PD_BUILD_OP(pmo_clamped_swiglu_bwd)
    .Inputs({"x", "prob", "out_grad"})
    .Outputs({"x_grad", "prob_grad", "out"})
    .Attrs({"clamp_value: float", "recompute: bool", "caller: std::string"})
    .PMO_SET_CALLBACKS(kClampedSwigluBwdForward);

static const pmo::Binding kClampedSwigluQuantForward = {pmo::kClampedSwigluQuant, {0, 1, 2, 3}, {}, {}, true};
PD_BUILD_OP(pmo_clamped_swiglu_quant)
    .Inputs({"x", "prob@OPTIONAL"})
    .Outputs({"fp8_data", "scales"})
    .Attrs({"using_pow2_scaling: bool", "use_ue8m0: bool", "clamp_value: float", "caller: std::string"})
    .PMO_SET_CALLBACKS(kClampedSwigluQuantForward);

static const pmo::Binding kGroupedMatmulForward = {pmo::kGroupedMatmul, {0, 1, 2, 3, 4}, {}, {}, true};
PD_BUILD_OP(pmo_grouped_matmul)
    .Inputs({"x", "weight", "group_sizes@OPTIONAL"})
    .Outputs({"out"})
    .Attrs({"listed_sizes: std::vector<int64_t>", "trans_weight: bool", "x_trains: bool", "weight_trains: bool", "caller: std::string"})
    .PMO_SET_CALLBACKS(kGroupedMatmulForward);

static const pmo::Binding kGroupedMatmulGradient = {pmo::kGroupedMatmulBackward, {0, 1, 2, 3}, {}, {}, true};
PD_BUILD_GRAD_OP(pmo_grouped_matmul)
    .Inputs({"x", "weight", "group_sizes@OPTIONAL", "out@GRAD"})
    .Outputs({"x@GRAD", "weight@GRAD"})
    .Attrs({"listed_sizes: std::vector<int64_t>", "trans_weight: bool", "x_trains: bool", "weight_trains: bool", "caller: std::string"})
    .PMO_SET_CALLBACKS(kGroupedMatmulGradient);

static const pmo::Binding kGroupedDgradForward = {pmo::kGroupedDgrad, {0, 1, 2}, {}, {}, true};
PD_BUILD_OP(pmo_grouped_dgrad)
    .Inputs({"x", "weight", "group_sizes@OPTIONAL"})
    .Outputs({"out"})
    .Attrs({"listed_sizes: std::vector<int64_t>", "trans_weight: bool", "caller: std::string"})
    .PMO_SET_CALLBACKS(kGroupedDgradForward);

static const pmo::Binding kGroupedLinearForward = {pmo::kGroupedLinear, {0, 1, 2, 3, 4}, {}, {}, true};
PD_BUILD_OP(pmo_grouped_linear)
    .Inputs({"x", "weight", "bias", "group_sizes@OPTIONAL"})
    .Outputs({"out"})
    .Attrs({"listed_sizes: std::vector<int64_t>", "trans_weight: bool", "x_trains: bool", "weight_trains: bool", "caller: std::string"})
    .PMO_SET_CALLBACKS(kGroupedLinearForward);

static const pmo::Binding kGroupedLinearGradient = {pmo::kGroupedLinearBackward, {0, 1, 2, 3}, {}, {}, true};
PD_BUILD_GRAD_OP(pmo_grouped_linear)
    .Inputs({"x", "weight", "group_sizes@OPTIONAL", "out@GRAD"})
    .Outputs({"x@GRAD", "weight@GRAD", "bias@GRAD"})
    .Attrs({"listed_sizes: std::vector<int64_t>", "trans_weight: bool", "x_trains: bool", "weight_trains: bool", "caller: std::string"})
    .PMO_SET_CALLBACKS(kGroupedLinearGradient);

static const pmo::Binding kGroupedLinearIntoForward = {pmo::kGroupedLinearInto, {0, 1, 2, 3}, {}, {}, true};
PD_BUILD_OP(pmo_grouped_linear_into)
    .Inputs({"x", "weight", "bias@OPTIONAL", "group_sizes@OPTIONAL", "out"})
    .Outputs({"result"})
    .Attrs({"listed_sizes: std::vector<int64_t>", "trans_weight: bool", "accumulate: bool", "caller: std::string"})
    .SetInplaceMap({{"out", "result"}})
    .PMO_SET_CALLBACKS(kGroupedLinearIntoForward);

static const pmo::Binding kGroupedWgradForward = {pmo::kGroupedWgrad, {0, 1, 2}, {}, {}, true};
PD_BUILD_OP(pmo_grouped_wgrad)
    .Inputs({"a", "b", "group_sizes@OPTIONAL"})
    .Outputs({"out"})
    .Attrs({"listed_sizes: std::vector<int64_t>", "out_dtype: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kGroupedWgradForward);

static const pmo::Binding kGroupedWgradIntoForward = {pmo::kGroupedWgradInto, {0, 1, 2}, {}, {}, true};
PD_BUILD_OP(pmo_grouped_wgrad_into)
    .Inputs({"a", "b", "group_sizes@OPTIONAL", "out"})
    .Outputs({"result"})
    .Attrs({"listed_sizes: std::vector<int64_t>", "accumulate: bool", "caller: std::string"})
    .SetInplaceMap({{"out", "result"}})
    .PMO_SET_CALLBACKS(kGroupedWgradIntoForward);

static const pmo::Binding kBatchedGemmForward = {pmo::kBatchedGemm, {0, 1, 2}, {}, {}, false};
PD_BUILD_OP(pmo_batched_gemm)
    .Inputs({"lhs", "rhs"})
    .Outputs({"out"})
    .Attrs({"batch_sizes: std::vector<int64_t>", "trans_lhs: bool", "trans_rhs: bool"})
    .PMO_SET_CALLBACKS(kBatchedGemmForward);

static const pmo::Binding kBatchedGemmGradient = {pmo::kBatchedGemmBackward, {0, 1, 2}, {}, {}, false};
PD_BUILD_GRAD_OP(pmo_batched_gemm)
    .Inputs({"lhs", "rhs", "out@GRAD"})
    .Outputs({"lhs@GRAD", "rhs@GRAD"})
    .Attrs({"batch_sizes: std::vector<int64_t>", "trans_lhs: bool", "trans_rhs: bool"})
    .PMO_SET_CALLBACKS(kBatchedGemmGradient);

static const pmo::Binding kFp8GroupedLinearForward = {pmo::kFp8GroupedLinear, {0, 1, 2, 3}, {}, {}, true};
PD_BUILD_OP(pmo_fp8_grouped_linear)
    .Inputs({"a", "a_scale", "b", "b_scale", "bias@OPTIONAL", "group_sizes@OPTIONAL"})
    .Outputs({"out"})
    .Attrs({"listed_sizes: std::vector<int64_t>", "a_scale_transposed: bool", "out_dtype: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kFp8GroupedLinearForward);

static const pmo::Binding kFp8GroupedDgradForward = {pmo::kFp8GroupedDgrad, {0, 1, 2, 3}, {}, {}, true};
PD_BUILD_OP(pmo_fp8_grouped_dgrad)
    .Inputs({"a", "a_scale", "b", "b_scale", "bias@OPTIONAL", "group_sizes@OPTIONAL"})
    .Outputs({"out"})
    .Attrs({"listed_sizes: std::vector<int64_t>", "a_scale_transposed: bool", "out_dtype: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kFp8GroupedDgradForward);

static const pmo::Binding kFp8GroupedLinearIntoForward = {pmo::kFp8GroupedLinearInto, {0, 1, 2, 3}, {}, {}, true};
PD_BUILD_OP(pmo_fp8_grouped_linear_into)
    .Inputs({"a", "a_scale", "b", "b_scale", "bias@OPTIONAL", "group_sizes@OPTIONAL", "out"})
    .Outputs({"result"})
    .Attrs({"listed_sizes: std::vector<int64_t>", "a_scale_transposed: bool", "accumulate: bool", "caller: std::string"})
    .SetInplaceMap({{"out", "result"}})
    .PMO_SET_CALLBACKS(kFp8GroupedLinearIntoForward);

static const pmo::Binding kFp8GroupedWgradForward = {pmo::kFp8GroupedWgrad, {0, 1, 2}, {}, {}, true};
PD_BUILD_OP(pmo_fp8_grouped_wgrad)
    .Inputs({"a", "a_scale", "b", "b_scale", "group_sizes@OPTIONAL"})
    .Outputs({"out"})
    .Attrs({"listed_sizes: std::vector<int64_t>", "out_dtype: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kFp8GroupedWgradForward);

static const pmo::Binding kFp8GroupedWgradIntoForward = {pmo::kFp8GroupedWgradInto, {0, 1, 2}, {}, {}, true};
PD_BUILD_OP(pmo_fp8_grouped_wgrad_into)
    .Inputs({"a", "a_scale", "b", "b_scale", "group_sizes@OPTIONAL", "out"})
    .Outputs({"result"})
    .Attrs({"listed_sizes: std::vector<int64_t>", "accumulate: bool", "caller: std::string"})
    .SetInplaceMap({{"out", "result"}})
    .PMO_SET_CALLBACKS(kFp8GroupedWgradIntoForward);

static const pmo::Binding kFp8GemmForward = {pmo::kFp8Gemm, {0, 1, 2, 3}, {}, {}, true};
PD_BUILD_OP(pmo_fp8_gemm)
    .Inputs({"a", "a_decode_scale", "b", "b_decode_scale"})
    .Outputs({"out"})
    .Attrs({"is_a_1d_scaled: bool", "is_b_1d_scaled: bool", "out_dtype: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kFp8GemmForward);

static const pmo::Binding kFp8GemmIntoForward = {pmo::kFp8GemmInto, {0, 1, 2, 3}, {}, {}, true};
PD_BUILD_OP(pmo_fp8_gemm_into)
    .Inputs({"a", "a_decode_scale", "b", "b_decode_scale", "out"})
    .Outputs({"result"})
    .Attrs({"is_a_1d_scaled: bool", "is_b_1d_scaled: bool", "accumulate: bool", "caller: std::string"})
    .SetInplaceMap({{"out", "result"}})
    .PMO_SET_CALLBACKS(kFp8GemmIntoForward);

static const pmo::Binding kFp8LabelledGemmForward = {pmo::kFp8LabelledGemm, {0}, {}, {}, true};
PD_BUILD_OP(pmo_fp8_labelled_gemm)
    .Inputs({"a", "a_scale", "b", "b_scale", "m_indices", "out"})
    .Outputs({"result"})
    .Attrs({"caller: std::string"})
    .SetInplaceMap({{"out", "result"}})
    .PMO_SET_CALLBACKS(kFp8LabelledGemmForward);

static const pmo::Binding kLabelledGemmForward = {pmo::kLabelledGemm, {0, 1}, {}, {}, true};
PD_BUILD_OP(pmo_labelled_gemm)
    .Inputs({"a", "b", "m_indices", "out"})
    .Outputs({"result"})
    .Attrs({"trans_b: bool", "caller: std::string"})
    .SetInplaceMap({{"out", "result"}})
    .PMO_SET_CALLBACKS(kLabelledGemmForward);

static const pmo::Binding kFp8MaskedGemmForward = {pmo::kFp8MaskedGemm, {0}, {}, {}, true};
PD_BUILD_OP(pmo_fp8_masked_gemm)
    .Inputs({"a", "a_scale", "b", "b_scale", "masked_m", "out"})
    .Outputs({"result"})
    .Attrs({"caller: std::string"})
    .SetInplaceMap({{"out", "result"}})
    .PMO_SET_CALLBACKS(kFp8MaskedGemmForward);

static const pmo::Binding kFp8GroupedQuantForward = {pmo::kFp8GroupedQuant, {0, 1, 2, 3, 4, 5}, {}, {}, true};
PD_BUILD_OP(pmo_fp8_grouped_quant)
    .Inputs({"x", "group_sizes@OPTIONAL"})
    .Outputs({"codes", "scales", "codes_t", "scales_t"})
    .Attrs({"listed_sizes: std::vector<int64_t>", "recipe: std::string", "output_type: std::string", "rowwise: bool", "columnwise: bool", "caller: std::string"})
    .PMO_SET_CALLBACKS(kFp8GroupedQuantForward);

static const pmo::Binding kFp8WeightQuantForward = {pmo::kFp8WeightQuant, {0}, {}, {}, false};
PD_BUILD_OP(pmo_fp8_weight_quant)
    .Inputs({"weight"})
    .Outputs({"codes", "scales", "codes_t", "scales_t"})
    .Attrs({"recipe: std::string"})
    .PMO_SET_CALLBACKS(kFp8WeightQuantForward);

static const pmo::Binding kFp8WeightRefreshForward = {pmo::kFp8WeightRefresh, {0, 1}, {}, {}, true};
PD_BUILD_OP(pmo_fp8_weight_refresh)
    .Inputs({"weight", "digests", "codes", "scales", "codes_t", "scales_t"})
    .Outputs({"new_digests", "new_codes", "new_scales", "new_codes_t", "new_scales_t"})
    .Attrs({"recipe: std::string", "caller: std::string"})
    .SetInplaceMap({{"digests", "new_digests"}, {"codes", "new_codes"}, {"scales", "new_scales"}, {"codes_t", "new_codes_t"}, {"scales_t", "new_scales_t"}})
    .PMO_SET_CALLBACKS(kFp8WeightRefreshForward);

static const pmo::Binding kFp8WeightsRefreshForward = {pmo::kFp8WeightsRefresh, {0, 1, 2}, {}, {}, true};
PD_BUILD_OP(pmo_fp8_weights_refresh)
    .Inputs({"weights@VECTOR", "digests@VECTOR", "data@VECTOR", "scales@VECTOR"})
    .Outputs({"new_digests@VECTOR", "new_data@VECTOR", "new_scales@VECTOR"})
    .Attrs({"recipe: std::string", "samples: int64_t", "caller: std::string"})
    .SetInplaceMap({{"digests@VECTOR", "new_digests@VECTOR"}, {"data@VECTOR", "new_data@VECTOR"}, {"scales@VECTOR", "new_scales@VECTOR"}})
    .PMO_SET_CALLBACKS(kFp8WeightsRefreshForward);

static const pmo::Binding kRoundedWeightsRefreshForward = {pmo::kRoundedWeightsRefresh, {0, 1}, {}, {}, true};
PD_BUILD_OP(pmo_rounded_weights_refresh)
    .Inputs({"weights@VECTOR", "digests@VECTOR", "rounded@VECTOR"})
    .Outputs({"new_digests@VECTOR", "new_rounded@VECTOR"})
    .Attrs({"samples: int64_t", "caller: std::string"})
    .SetInplaceMap({{"digests@VECTOR", "new_digests@VECTOR"}, {"rounded@VECTOR", "new_rounded@VECTOR"}})
    .PMO_SET_CALLBACKS(kRoundedWeightsRefreshForward);

static const pmo::Binding kAsCastOfForward = {pmo::kAsCastOf, {0}, {}, {}, true};
PD_BUILD_OP(pmo_as_cast_of)
    .Inputs({"master", "rounded"})
    .Outputs({"out"})
    .Attrs({"caller: std::string"})
    .SetInplaceMap({{"rounded", "out"}})
    .PMO_SET_CALLBACKS(kAsCastOfForward);

static const pmo::Binding kAsCastOfGradient = {pmo::kAsCastOfBackward, {}, {}, {}, true};
PD_BUILD_GRAD_OP(pmo_as_cast_of)
    .Inputs({"out@GRAD"})
    .Outputs({"master@GRAD"})
    .Attrs({"caller: std::string"})
    .PMO_SET_CALLBACKS(kAsCastOfGradient);

static const pmo::Binding kFp8TransposeForward = {pmo::kFp8Transpose, {0}, {}, {}, true};
PD_BUILD_OP(pmo_fp8_transpose)
    .Inputs({"data"})
    .Outputs({"out"})
    .Attrs({"caller: std::string"})
    .PMO_SET_CALLBACKS(kFp8TransposeForward);

static const pmo::Binding kMoeExpertsForward = {pmo::kMoeExperts, {0, 1, 2, 3, 4}, {}, {}, true};
PD_BUILD_OP(pmo_moe_experts)
    .Inputs({"x", "expert_ids", "weights", "w1", "w2", "w1_codes@OPTIONAL", "w1_scales@OPTIONAL", "w1_codes_t@OPTIONAL", "w1_scales_t@OPTIONAL", "w2_codes@OPTIONAL", "w2_scales@OPTIONAL", "w2_codes_t@OPTIONAL", "w2_scales_t@OPTIONAL"})
    .Outputs({"y", "hidden", "pair_rows", "counts"})
    .Attrs({"x_trains: bool", "w1_trains: bool", "w2_trains: bool", "max_rows: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kMoeExpertsForward);

static const pmo::Binding kMoeExpertsGradient = {pmo::kMoeExpertsBackward, {0, 1, 2}, {}, {}, true};
PD_BUILD_GRAD_OP(pmo_moe_experts)
    .Inputs({"x", "weights", "w1", "w2", "w1_codes@OPTIONAL", "w1_scales@OPTIONAL", "w2_codes@OPTIONAL", "w2_scales@OPTIONAL", "hidden", "pair_rows", "counts", "y@GRAD"})
    .Outputs({"x@GRAD", "weights@GRAD", "w1@GRAD", "w2@GRAD"})
    .Attrs({"x_trains: bool", "w1_trains: bool", "w2_trains: bool", "max_rows: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kMoeExpertsGradient);

static const pmo::Binding kMoeExpertsExtForward = {pmo::kMoeExpertsExt, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, {}, {}, true};
PD_BUILD_OP(pmo_moe_experts_ext)
    .Inputs({"x", "x_scales@OPTIONAL", "expert_ids", "weights", "w1", "w2", "b1", "b2", "w1_data@OPTIONAL", "w1_scales@OPTIONAL", "w1_data_t@OPTIONAL", "w1_scales_t@OPTIONAL", "w2_data@OPTIONAL", "w2_scales@OPTIONAL", "w2_data_t@OPTIONAL", "w2_scales_t@OPTIONAL", "w1_lora_a@OPTIONAL", "w1_lora_b@OPTIONAL", "w2_lora_a@OPTIONAL", "w2_lora_b@OPTIONAL"})
    .Outputs({"y", "hidden", "pair_rows", "counts", "lora_rows"})
    .Attrs({"recipe: std::string", "activation: std::string", "limit: float", "alpha: float", "weigh_input: bool", "x_trains: bool", "w1_trains: bool", "w2_trains: bool", "biases_train: bool", "max_rows: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kMoeExpertsExtForward);

static const pmo::Binding kMoeExpertsExtGradient = {pmo::kMoeExpertsExtBackward, {0, 1, 2, 3, 4, 5, 6, 7, 8}, {}, {}, true};
PD_BUILD_GRAD_OP(pmo_moe_experts_ext)
    .Inputs({"x", "x_scales@OPTIONAL", "weights", "w1", "w2", "b1", "b2", "w1_data@OPTIONAL", "w1_scales@OPTIONAL", "w2_data@OPTIONAL", "w2_scales@OPTIONAL", "w1_lora_a@OPTIONAL", "w1_lora_b@OPTIONAL", "w2_lora_a@OPTIONAL", "w2_lora_b@OPTIONAL", "hidden", "pair_rows", "counts", "y@GRAD"})
    .Outputs({"x@GRAD", "weights@GRAD", "w1@GRAD", "w2@GRAD", "b1@GRAD", "b2@GRAD"})
    .Attrs({"recipe: std::string", "activation: std::string", "limit: float", "alpha: float", "weigh_input: bool", "x_trains: bool", "w1_trains: bool", "w2_trains: bool", "biases_train: bool", "max_rows: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kMoeExpertsExtGradient);

static const pmo::Binding kMoeExpertsDgradForward = {pmo::kMoeExpertsDgrad, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, {}, {}, true};
PD_BUILD_OP(pmo_moe_experts_dgrad)
    .Inputs({"x@OPTIONAL", "weights", "w1", "w2", "b1", "b2", "w1_data@OPTIONAL", "w1_scales@OPTIONAL", "w2_data@OPTIONAL", "w2_scales@OPTIONAL", "w1_lora_a@OPTIONAL", "w1_lora_b@OPTIONAL", "w2_lora_a@OPTIONAL", "w2_lora_b@OPTIONAL", "hidden", "pair_rows", "counts", "lora_rows@OPTIONAL", "y_grad", "y_grad_scales@OPTIONAL"})
    .Outputs({"x_grad", "weights_grad", "b1_grad", "b2_grad", "w1_lora_a_grad", "w1_lora_b_grad", "w2_lora_a_grad", "w2_lora_b_grad", "hidden_grad", "hidden_grad_scales", "activated", "activated_scales"})
    .Attrs({"recipe: std::string", "activation: std::string", "limit: float", "alpha: float", "weigh_input: bool", "x_trains: bool", "w1_trains: bool", "w2_trains: bool", "biases_train: bool", "lora_trains: bool", "caller: std::string"})
    .PMO_SET_CALLBACKS(kMoeExpertsDgradForward);

static const pmo::Binding kMoeExpertsWgradForward = {pmo::kMoeExpertsWgrad, {0, 1, 2, 3, 4}, {}, {}, true};
PD_BUILD_OP(pmo_moe_experts_wgrad)
    .Inputs({"tokens", "token_scales@OPTIONAL", "kept", "kept_scales", "pair_rows", "counts", "out"})
    .Outputs({"weight_grad"})
    .Attrs({"recipe: std::string", "num_rows: int64_t", "tokens_first: bool", "accumulate: bool", "caller: std::string"})
    .SetInplaceMap({{"out", "weight_grad"}})
    .PMO_SET_CALLBACKS(kMoeExpertsWgradForward);

static const pmo::Binding kFusedActQuantForward = {pmo::kFusedActQuant, {0, 1, 2}, {}, {}, false};
PD_BUILD_OP(pmo_fused_act_quant)
    .Inputs({"x"})
    .Outputs({"codes", "scales"})
    .Attrs({"transpose_output: bool", "padding_last_dim_to_8x: bool", "using_pow2_scaling: bool"})
    .PMO_SET_CALLBACKS(kFusedActQuantForward);

static const pmo::Binding kFusedActDequantTransposeActQuantForward = {pmo::kFusedActDequantTransposeActQuant, {0, 1}, {}, {}, false};
PD_BUILD_OP(pmo_fused_act_dequant_transpose_act_quant)
    .Inputs({"x", "xscale"})
    .Outputs({"codes", "scales"})
    .Attrs({"padding_last_dim_to_8x: bool", "using_pow2_scaling: bool"})
    .PMO_SET_CALLBACKS(kFusedActDequantTransposeActQuantForward);

static const pmo::Binding kActDequantForward = {pmo::kActDequant, {0}, {}, {}, true};
PD_BUILD_OP(pmo_act_dequant)
    .Inputs({"x", "xscale"})
    .Outputs({"out"})
    .Attrs({"caller: std::string"})
    .PMO_SET_CALLBACKS(kActDequantForward);

static const pmo::Binding kFusedSpaqForward = {pmo::kFusedSpaq, {0}, {}, {}, false};
PD_BUILD_OP(pmo_fused_spaq)
    .Inputs({"x", "prob@OPTIONAL"})
    .Outputs({"codes", "scales"})
    .Attrs({"using_pow2_scaling: bool"})
    .PMO_SET_CALLBACKS(kFusedSpaqForward);

static const pmo::Binding kFusedSwigluActQuantForward = {pmo::kFusedSwigluActQuant, {0, 1, 2, 3}, {}, {}, false};
PD_BUILD_OP(pmo_fused_swiglu_act_quant)
    .Inputs({"x", "y@OPTIONAL"})
    .Outputs({"codes", "scales"})
    .Attrs({"transpose_output: bool", "to_e4m3: bool", "using_pow2_scaling: bool", "padding_last_dim_to_8x: bool"})
    .PMO_SET_CALLBACKS(kFusedSwigluActQuantForward);

static const pmo::Binding kSwigluProbsBwdForward = {pmo::kSwigluProbsBwd, {0}, {}, {}, true};
PD_BUILD_OP(pmo_swiglu_probs_bwd)
    .Inputs({"o1", "do2_s", "unzipped_probs"})
    .Outputs({"do1", "probs_grad", "o2_s"})
    .Attrs({"caller: std::string"})
    .PMO_SET_CALLBACKS(kSwigluProbsBwdForward);

static const pmo::Binding kSwigluProbsBwdInPlaceForward = {pmo::kSwigluProbsBwdInPlace, {0}, {}, {}, true};
PD_BUILD_OP(pmo_swiglu_probs_bwd_in_place)
    .Inputs({"o1", "do2_s", "unzipped_probs"})
    .Outputs({"probs_grad", "do1", "o2_s"})
    .Attrs({"caller: std::string"})
    .SetInplaceMap({{"o1", "do1"}, {"do2_s", "o2_s"}})
    .PMO_SET_CALLBACKS(kSwigluProbsBwdInPlaceForward);

static const pmo::Binding kFusedStackQuantForward = {pmo::kFusedStackQuant, {}, {}, {}, false};
PD_BUILD_OP(pmo_fused_stack_quant)
    .Inputs({"x@VECTOR"})
    .Outputs({"codes", "scales"})
    .Attrs({})
    .PMO_SET_CALLBACKS(kFusedStackQuantForward);

static const pmo::Binding kExchangeLayoutForward = {pmo::kExchangeLayout, {0, 1, 2}, {}, {}, true};
PD_BUILD_OP(pmo_exchange_layout)
    .Inputs({"topk_idx"})
    .Outputs({"num_tokens_per_rank", "num_tokens_per_expert", "is_token_in_rank"})
    .Attrs({"num_experts: int64_t", "num_ranks: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kExchangeLayoutForward);

static const pmo::Binding kExchangePackForward = {pmo::kExchangePack, {0, 1, 2}, {}, {}, true};
PD_BUILD_OP(pmo_exchange_pack)
    .Inputs({"x", "x_scales@OPTIONAL", "is_token_in_rank", "topk_idx@OPTIONAL", "topk_weights@OPTIONAL"})
    .Outputs({"rows", "row_scales", "row_ids", "row_weights", "rowmap"})
    .Attrs({"num_tokens_per_rank: std::vector<int64_t>", "experts_per_rank: int64_t", "caller: std::string"})
    .PMO_SET_CALLBACKS(kExchangePackForward);

static const pmo::Binding kExchangeSumForward = {pmo::kExchangeSum, {0}, {}, {}, true};
PD_BUILD_OP(pmo_exchange_sum)
    .Inputs({"rows", "rowmap", "out"})
    .Outputs({"result"})
    .Attrs({"caller: std::string"})
    .SetInplaceMap({{"out", "result"}})
    .PMO_SET_CALLBACKS(kExchangeSumForward);
