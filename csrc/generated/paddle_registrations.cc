// Generated from ops.yaml by tools/generate.py. Do not edit.
// clang-format off
#include "bindings/paddle/operators.h"
#include "generated/ops.h"

namespace pmo {

static const Binding kMoeGateDispatchForward = {kMoeGateDispatch, {0, 1, 2}, {0, 1}, {}, {}, false, {7, 8, 9}, {0, 2, 3, 1, 4, 5, 6}};
static const Binding kMoeGateDispatchGradient = {kMoeGateDispatchBackward, {}, {}, {0, 1}, {}, false, {3, 4, 0, 1, 2, 5, 7}, {0, 1}};
static void AddMoeGateDispatch() {
  PMO_BUILD_OP(pmo_moe_gate_dispatch)
      .Inputs({"x", "gate_logits", "corr_bias@OPTIONAL"})
      .Outputs({"y", "combine_weights", "scatter_index", "expert_offset", "expert_id", "x_stand_in", "gate_logits_stand_in"})
      .Attrs({"k: int64_t", "capacity: int64_t", "use_pad: bool"})
      .PMO_SET_CALLBACKS(kMoeGateDispatchForward);
  PMO_BUILD_GRAD_OP(pmo_moe_gate_dispatch)
      .Inputs({"x_stand_in", "gate_logits_stand_in", "combine_weights", "scatter_index", "expert_id", "y@GRAD", "combine_weights@GRAD"})
      .Outputs({"x@GRAD", "gate_logits@GRAD"})
      .Attrs({"k: int64_t", "capacity: int64_t", "use_pad: bool"})
      .PMO_SET_CALLBACKS(kMoeGateDispatchGradient);
}

static const Binding kMoeGateDispatchGradForward = {kMoeGateDispatchGrad, {0, 1, 2, 3}, {}, {}, {}, false, {}, {}};
static void AddMoeGateDispatchGrad() {
  PMO_BUILD_OP(pmo_moe_gate_dispatch_vjp)
      .Inputs({"combine_weights", "scatter_index", "expert_id", "y_grad", "combine_weights_grad@OPTIONAL"})
      .Outputs({"x_grad", "gate_logits_grad"})
      .Attrs({"k: int64_t", "capacity: int64_t", "use_pad: bool", "num_experts: int64_t"})
      .PMO_SET_CALLBACKS(kMoeGateDispatchGradForward);
}

static const Binding kMoeGateDispatchPermuteForward = {kMoeGateDispatchPermute, {0, 1, 2}, {0, 1}, {}, {}, false, {7, 8, 9}, {0, 2, 3, 1, 4, 5, 6}};
static const Binding kMoeGateDispatchPermuteGradient = {kMoeGateDispatchPermuteBackward, {1, 2}, {}, {0, 1}, {}, false, {3, 4, 0, 1, 2, 5, 7}, {0, 1}};
static void AddMoeGateDispatchPermute() {
  PMO_BUILD_OP(pmo_moe_gate_dispatch_permute)
      .Inputs({"x", "gate_logits", "corr_bias@OPTIONAL"})
      .Outputs({"y", "combine_weights", "scatter_index", "expert_offset", "expert_id", "x_stand_in", "gate_logits_stand_in"})
      .Attrs({"k: int64_t", "capacity: int64_t", "world_size: int64_t"})
      .PMO_SET_CALLBACKS(kMoeGateDispatchPermuteForward);
  PMO_BUILD_GRAD_OP(pmo_moe_gate_dispatch_permute)
      .Inputs({"x_stand_in", "gate_logits_stand_in", "combine_weights", "scatter_index", "expert_id", "y@GRAD", "combine_weights@GRAD"})
      .Outputs({"x@GRAD", "gate_logits@GRAD"})
      .Attrs({"k: int64_t", "capacity: int64_t", "world_size: int64_t"})
      .PMO_SET_CALLBACKS(kMoeGateDispatchPermuteGradient);
}

static const Binding kMoeGateDispatchPermuteGradForward = {kMoeGateDispatchPermuteGrad, {0, 1, 2}, {}, {}, {}, false, {}, {}};
static void AddMoeGateDispatchPermuteGrad() {
  PMO_BUILD_OP(pmo_moe_gate_dispatch_permute_vjp)
      .Inputs({"combine_weights", "scatter_index", "expert_id", "y_grad", "combine_weights_grad@OPTIONAL"})
      .Outputs({"x_grad", "gate_logits_grad"})
      .Attrs({"k: int64_t", "capacity: int64_t", "world_size: int64_t"})
      .PMO_SET_CALLBACKS(kMoeGateDispatchPermuteGradForward);
}

static const Binding kMoeGateDispatchPartialNosoftmaxtopkForward = {kMoeGateDispatchPartialNosoftmaxtopk, {0, 1, 2, 3, 4, 5, 6}, {0}, {}, {}, false, {7, 8, 9}, {0, 4, 5, 1, 2, 3, 6}};
static const Binding kMoeGateDispatchPartialNosoftmaxtopkGradient = {kMoeGateDispatchPartialBackward, {}, {}, {0}, {}, false, {2, 0, 1, 3, 7}, {0, 1}};
static void AddMoeGateDispatchPartialNosoftmaxtopk() {
  PMO_BUILD_OP(pmo_moe_gate_dispatch_partial_nosoftmaxtopk)
      .Inputs({"x", "combine_weights", "expert_id"})
      .Outputs({"y", "combine_weights_out", "scatter_index", "scatter_index_rev", "expert_offset", "expert_nums_local", "x_stand_in"})
      .Attrs({"k: int64_t", "capacity: int64_t", "num_experts: int64_t", "use_pad: bool", "expert_start_index: int64_t", "expert_end_index: int64_t", "reverse_token_drop: bool"})
      .PMO_SET_CALLBACKS(kMoeGateDispatchPartialNosoftmaxtopkForward);
  PMO_BUILD_GRAD_OP(pmo_moe_gate_dispatch_partial_nosoftmaxtopk)
      .Inputs({"x_stand_in", "combine_weights_out", "scatter_index", "y@GRAD", "combine_weights_out@GRAD"})
      .Outputs({"x@GRAD", "combine_weights@GRAD"})
      .Attrs({"k: int64_t", "capacity: int64_t", "num_experts: int64_t", "use_pad: bool", "expert_start_index: int64_t", "expert_end_index: int64_t", "reverse_token_drop: bool"})
      .PMO_SET_CALLBACKS(kMoeGateDispatchPartialNosoftmaxtopkGradient);
}

static const Binding kMoeGateDispatchPartialNosoftmaxtopkGradForward = {kMoeGateDispatchPartialNosoftmaxtopkGrad, {0, 1, 2, 3, 4}, {}, {}, {}, false, {}, {}};
static void AddMoeGateDispatchPartialNosoftmaxtopkGrad() {
  PMO_BUILD_OP(pmo_moe_gate_dispatch_partial_nosoftmaxtopk_vjp)
      .Inputs({"combine_weights_out", "scatter_index", "scatter_index_rev", "expert_offset", "expert_nums_local", "y_grad", "combine_weights_out_grad@OPTIONAL"})
      .Outputs({"x_grad", "combine_weights_grad"})
      .Attrs({"k: int64_t", "capacity: int64_t", "use_pad: bool", "expert_start_index: int64_t", "expert_end_index: int64_t"})
      .PMO_SET_CALLBACKS(kMoeGateDispatchPartialNosoftmaxtopkGradForward);
}

static const Binding kMoeCombineForward = {kMoeCombine, {}, {}, {}, {}, false, {1, 2, 3}, {0}};
static const Binding kMoeCombineGradient = {kMoeCombineBackward, {}, {}, {}, {}, false, {0, 1, 2, 3}, {0, 1}};
static void AddMoeCombine() {
  PMO_BUILD_OP(pmo_moe_combine)
      .Inputs({"x", "combine_weights", "scatter_index"})
      .Outputs({"y"})
      .Attrs({})
      .PMO_SET_CALLBACKS(kMoeCombineForward);
  PMO_BUILD_GRAD_OP(pmo_moe_combine)
      .Inputs({"x", "combine_weights", "scatter_index", "y@GRAD"})
      .Outputs({"x@GRAD", "combine_weights@GRAD"})
      .Attrs({})
      .PMO_SET_CALLBACKS(kMoeCombineGradient);
}

static const Binding kMoeCombineGradForward = {kMoeCombineGrad, {}, {}, {}, {}, false, {}, {}};
static void AddMoeCombineGrad() {
  PMO_BUILD_OP(pmo_moe_combine_vjp)
      .Inputs({"x", "combine_weights", "scatter_index", "y_grad"})
      .Outputs({"x_grad", "weight_terms"})
      .Attrs({})
      .PMO_SET_CALLBACKS(kMoeCombineGradForward);
}

static const Binding kMoeCombineNoWeightForward = {kMoeCombineNoWeight, {0}, {0}, {}, {}, false, {2, 3, 4}, {0, 1}};
static const Binding kMoeCombineNoWeightGradient = {kMoeCombineNoWeightGrad, {0}, {}, {0}, {}, false, {2, 0, 1, 3}, {0}};
static void AddMoeCombineNoWeight() {
  PMO_BUILD_OP(pmo_moe_combine_no_weight)
      .Inputs({"x", "combine_weight", "scatter_index"})
      .Outputs({"y", "x_stand_in"})
      .Attrs({"epsilon: float"})
      .PMO_SET_CALLBACKS(kMoeCombineNoWeightForward);
  PMO_BUILD_GRAD_OP(pmo_moe_combine_no_weight)
      .Inputs({"x_stand_in", "combine_weight", "scatter_index", "y@GRAD"})
      .Outputs({"x@GRAD"})
      .Attrs({"epsilon: float"})
      .PMO_SET_CALLBACKS(kMoeCombineNoWeightGradient);
}

static const Binding kMoeCombineNoWeightGradForward = {kMoeCombineNoWeightGrad, {0}, {}, {}, {}, false, {}, {}};
static void AddMoeCombineNoWeightGrad() {
  PMO_BUILD_OP(pmo_moe_combine_no_weight_vjp)
      .Inputs({"x", "combine_weight", "scatter_index", "y_grad"})
      .Outputs({"x_grad"})
      .Attrs({"epsilon: float"})
      .PMO_SET_CALLBACKS(kMoeCombineNoWeightGradForward);
}

static const Binding kCalAuxLossForward = {kCalAuxLoss, {0, 1, 2, 3}, {0}, {}, {}, false, {4, 5, 6, 7}, {0, 1, 2, 3}};
static const Binding kCalAuxLossGradient = {kCalAuxLossGrad, {0, 1, 2}, {}, {0}, {}, false, {2, 0, 1, 3}, {0}};
static void AddCalAuxLoss() {
  PMO_BUILD_OP(pmo_cal_aux_loss)
      .Inputs({"gate_prob", "dispatch_mask", "tokens_mask@OPTIONAL", "dispatch_tokens_mask@OPTIONAL"})
      .Outputs({"l_aux_loss", "seqlen_float", "ce", "gate_prob_stand_in"})
      .Attrs({"num_experts: int64_t", "use_group: bool", "moe_k: int64_t", "clip_min: float"})
      .PMO_SET_CALLBACKS(kCalAuxLossForward);
  PMO_BUILD_GRAD_OP(pmo_cal_aux_loss)
      .Inputs({"gate_prob_stand_in", "seqlen_float", "ce", "l_aux_loss@GRAD"})
      .Outputs({"gate_prob@GRAD"})
      .Attrs({"num_experts: int64_t", "use_group: bool", "moe_k: int64_t", "clip_min: float"})
      .PMO_SET_CALLBACKS(kCalAuxLossGradient);
}

static const Binding kCalAuxLossGradForward = {kCalAuxLossGrad, {0, 1, 2}, {}, {}, {}, false, {}, {}};
static void AddCalAuxLossGrad() {
  PMO_BUILD_OP(pmo_cal_aux_loss_vjp)
      .Inputs({"gate_prob", "seqlen_float", "ce", "l_aux_loss_grad"})
      .Outputs({"gate_prob_grad"})
      .Attrs({"num_experts: int64_t", "use_group: bool", "moe_k: int64_t"})
      .PMO_SET_CALLBACKS(kCalAuxLossGradForward);
}

static const Binding kFusedRmsNormExtForward = {kFusedRmsNormExt, {0}, {}, {}, {}, false, {2, 3}, {0, 1}};
static const Binding kFusedRmsNormExtGradient = {kFusedRmsNormExtGrad, {0}, {}, {}, {}, false, {0, 1, 2, 3}, {0, 1}};
static void AddFusedRmsNormExt() {
  PMO_BUILD_OP(pmo_fused_rms_norm_ext)
      .Inputs({"x", "scale"})
      .Outputs({"y", "invvar"})
      .Attrs({"epsilon: float"})
      .PMO_SET_CALLBACKS(kFusedRmsNormExtForward);
  PMO_BUILD_GRAD_OP(pmo_fused_rms_norm_ext)
      .Inputs({"x", "scale", "invvar", "y@GRAD"})
      .Outputs({"x@GRAD", "scale@GRAD"})
      .Attrs({"epsilon: float"})
      .PMO_SET_CALLBACKS(kFusedRmsNormExtGradient);
}

static const Binding kFusedRmsNormExtGradForward = {kFusedRmsNormExtGrad, {0}, {}, {}, {}, false, {}, {}};
static void AddFusedRmsNormExtGrad() {
  PMO_BUILD_OP(pmo_fused_rms_norm_ext_vjp)
      .Inputs({"x", "scale", "invvar", "y_grad"})
      .Outputs({"x_grad", "scale_grad"})
      .Attrs({"epsilon: float"})
      .PMO_SET_CALLBACKS(kFusedRmsNormExtGradForward);
}

static const Binding kExpandModalityExpertIdForward = {kExpandModalityExpertId, {0, 1, 2, 3}, {}, {}, {}, false, {}, {}};
static void AddExpandModalityExpertId() {
  PMO_BUILD_OP(pmo_expand_modality_expert_id)
      .Inputs({"expert_id"})
      .Outputs({"expert_id_out"})
      .Attrs({"num_expert_per_modality: int64_t", "group_size: int64_t", "modality_offset: int64_t", "is_group_expert: bool"})
      .PMO_SET_CALLBACKS(kExpandModalityExpertIdForward);
}

static const Binding kBuildSrcRankAndLocalExpertIdForward = {kBuildSrcRankAndLocalExpertId, {0, 1}, {}, {}, {}, false, {}, {}};
static void AddBuildSrcRankAndLocalExpertId() {
  PMO_BUILD_OP(pmo_build_src_rank_and_local_expert_id)
      .Inputs({"expert_num_global_tensor"})
      .Outputs({"src_rank", "local_expert_id"})
      .Attrs({"expert_num_global: std::vector<int64_t>", "num_local_experts: int64_t"})
      .PMO_SET_CALLBACKS(kBuildSrcRankAndLocalExpertIdForward);
}

static const Binding kMoeLimitCapacityForward = {kMoeLimitCapacity, {0, 1, 2}, {}, {}, {}, true, {}, {}};
static void AddMoeLimitCapacity() {
  PMO_BUILD_OP(pmo_moe_limit_capacity)
      .Inputs({"expert_ids"})
      .Outputs({"kept_ids"})
      .Attrs({"num_experts: int64_t", "capacity_factor: float", "caller: std::string"})
      .PMO_SET_CALLBACKS(kMoeLimitCapacityForward);
}

static const Binding kMoeLimitMaskedCapacityForward = {kMoeLimitMaskedCapacity, {0, 1, 2}, {}, {}, {}, true, {}, {}};
static void AddMoeLimitMaskedCapacity() {
  PMO_BUILD_OP(pmo_moe_limit_masked_capacity)
      .Inputs({"expert_ids", "num_tokens"})
      .Outputs({"kept_ids"})
      .Attrs({"num_experts: int64_t", "capacity_factor: float", "caller: std::string"})
      .PMO_SET_CALLBACKS(kMoeLimitMaskedCapacityForward);
}

static const Binding kIntBincountForward = {kIntBincount, {0, 1, 2}, {}, {}, {}, false, {}, {}};
static void AddIntBincount() {
  PMO_BUILD_OP(pmo_int_bincount)
      .Inputs({"x"})
      .Outputs({"out"})
      .Attrs({"low: int64_t", "high: int64_t", "dtype: int64_t"})
      .PMO_SET_CALLBACKS(kIntBincountForward);
}

static const Binding kMoeRouteForward = {kMoeRoute, {0, 1, 2, 3, 4, 5, 6, 7}, {}, {}, {}, false, {4, 3}, {2, 0, 1}};
static const Binding kMoeRouteGradient = {kMoeRouteBackward, {1, 2, 3, 4}, {}, {}, {}, false, {0, 1, 2}, {1}};
static void AddMoeRoute() {
  PMO_BUILD_OP(pmo_moe_route)
      .Inputs({"logits", "bias@OPTIONAL"})
      .Outputs({"expert_ids", "weights", "counts"})
      .Attrs({"k: int64_t", "score_function: std::string", "normalize: bool", "norm_min: float", "scaling_factor: float", "num_groups: int64_t", "group_topk: int64_t", "group_score_k: int64_t"})
      .PMO_SET_CALLBACKS(kMoeRouteForward);
  PMO_BUILD_GRAD_OP(pmo_moe_route)
      .Inputs({"logits", "expert_ids", "weights@GRAD"})
      .Outputs({"logits@GRAD"})
      .Attrs({"k: int64_t", "score_function: std::string", "normalize: bool", "norm_min: float", "scaling_factor: float", "num_groups: int64_t", "group_topk: int64_t", "group_score_k: int64_t"})
      .PMO_SET_CALLBACKS(kMoeRouteGradient);
}

static const Binding kMoeSequenceAuxLossForward = {kMoeSequenceAuxLoss, {0, 1, 2, 3}, {}, {}, {}, true, {2}, {0, 1}};
static const Binding kMoeSequenceAuxLossGradient = {kMoeSequenceAuxLossBackward, {0, 1, 2}, {}, {}, {}, true, {0, 1, 2}, {0}};
static void AddMoeSequenceAuxLoss() {
  PMO_BUILD_OP(pmo_moe_sequence_aux_loss)
      .Inputs({"logits"})
      .Outputs({"loss", "counts"})
      .Attrs({"k: int64_t", "score_function: std::string", "coeff: float", "caller: std::string"})
      .PMO_SET_CALLBACKS(kMoeSequenceAuxLossForward);
  PMO_BUILD_GRAD_OP(pmo_moe_sequence_aux_loss)
      .Inputs({"logits", "counts", "loss@GRAD"})
      .Outputs({"logits@GRAD"})
      .Attrs({"k: int64_t", "score_function: std::string", "coeff: float", "caller: std::string"})
      .PMO_SET_CALLBACKS(kMoeSequenceAuxLossGradient);
}

static const Binding kMoeRouterForward = {kMoeRouter, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13}, {}, {}, {4}, true, {8, 9, 10, 7, 3}, {4, 0, 1, 5, 6, 2}};
static const Binding kMoeRouterGradient = {kMoeRouterBackward, {1, 2, 3, 4, 9, 10, 11, 12}, {}, {}, {}, true, {0, 1, 2, 3, 4, 5, 6, 7, 11, 8}, {1, 2, 3}};
static void AddMoeRouter() {
  PMO_BUILD_OP(pmo_moe_router)
      .Inputs({"x", "weight", "logit_bias@OPTIONAL", "bias@OPTIONAL", "load"})
      .Outputs({"expert_ids", "weights", "loss", "logits", "loss_counts", "x_link", "new_load"})
      .Attrs({"k: int64_t", "score_function: std::string", "normalize: bool", "norm_min: float", "scaling_factor: float", "num_groups: int64_t", "group_topk: int64_t", "group_score_k: int64_t", "rank_by_logits: bool", "loss_coeff: float", "sequence_loss: bool", "x_trains: bool", "weight_trains: bool", "caller: std::string"})
      .SetInplaceMap({{"load", "new_load"}})
      .PMO_SET_CALLBACKS(kMoeRouterForward);
  PMO_BUILD_GRAD_OP(pmo_moe_router)
      .Inputs({"x", "weight", "logit_bias@OPTIONAL", "expert_ids", "logits", "loss_counts", "weights@GRAD", "loss@GRAD", "logits@GRAD", "x_link@GRAD"})
      .Outputs({"x@GRAD", "weight@GRAD", "logit_bias@OPTIONAL@GRAD"})
      .Attrs({"k: int64_t", "score_function: std::string", "normalize: bool", "norm_min: float", "scaling_factor: float", "num_groups: int64_t", "group_topk: int64_t", "group_score_k: int64_t", "rank_by_logits: bool", "loss_coeff: float", "sequence_loss: bool", "x_trains: bool", "weight_trains: bool", "caller: std::string"})
      .PMO_SET_CALLBACKS(kMoeRouterGradient);
}

static const Binding kMoeRouterInferForward = {kMoeRouterInfer, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, {}, {}, {}, true, {}, {}};
static void AddMoeRouterInfer() {
  PMO_BUILD_OP(pmo_moe_router_infer)
      .Inputs({"x", "weight", "logit_bias@OPTIONAL", "bias@OPTIONAL"})
      .Outputs({"expert_ids", "weights", "loss"})
      .Attrs({"k: int64_t", "score_function: std::string", "normalize: bool", "norm_min: float", "scaling_factor: float", "num_groups: int64_t", "group_topk: int64_t", "group_score_k: int64_t", "rank_by_logits: bool", "loss_coeff: float", "sequence_loss: bool", "caller: std::string"})
      .PMO_SET_CALLBACKS(kMoeRouterInferForward);
}

static const Binding kMoeUpdateBiasForward = {kMoeUpdateBias, {0}, {}, {}, {}, false, {}, {}};
static void AddMoeUpdateBias() {
  PMO_BUILD_OP(pmo_moe_update_bias)
      .Inputs({"bias", "load"})
      .Outputs({"new_bias"})
      .Attrs({"rate: float"})
      .PMO_SET_CALLBACKS(kMoeUpdateBiasForward);
}

static const Binding kMoePermuteForward = {kMoePermute, {0, 1, 2, 3, 4, 5, 6, 7}, {0, 3}, {}, {}, true, {7, 8, 10, 9}, {0, 4, 1, 2, 3, 5, 6}};
static const Binding kMoePermuteGradient = {kMoePermuteBackward, {}, {}, {0, 2}, {}, true, {2, 0, 3, 1, 4, 5}, {0, 2}};
static void AddMoePermute() {
  PMO_BUILD_OP(pmo_moe_permute)
      .Inputs({"hidden_states", "scale@OPTIONAL", "expert_routemap_topk", "expert_prob_topk"})
      .Outputs({"rows", "rowmap", "row_probs", "row_scales", "row_experts", "hidden_states_stand_in", "expert_prob_topk_stand_in"})
      .Attrs({"num_experts: int64_t", "tokens_per_expert: std::vector<int64_t>", "padding_alignment: int64_t", "do_gather: bool", "using_ue8m0_scale: bool", "return_expert_indices: bool", "override_buffer_size: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kMoePermuteForward);
  PMO_BUILD_GRAD_OP(pmo_moe_permute)
      .Inputs({"hidden_states_stand_in", "expert_routemap_topk", "expert_prob_topk_stand_in", "rowmap", "rows@GRAD", "row_probs@GRAD"})
      .Outputs({"hidden_states@GRAD", "expert_prob_topk@GRAD"})
      .Attrs({"num_experts: int64_t", "tokens_per_expert: std::vector<int64_t>", "padding_alignment: int64_t", "do_gather: bool", "using_ue8m0_scale: bool", "return_expert_indices: bool", "override_buffer_size: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kMoePermuteGradient);
}

static const Binding kMoeUnpermuteForward = {kMoeUnpermute, {0, 1, 2}, {0, 3}, {}, {}, true, {4, 6, 7, 5}, {0, 1, 2, 3}};
static const Binding kMoeUnpermuteGradient = {kMoeUnpermuteBackward, {}, {}, {0, 3}, {}, true, {2, 0, 1, 3, 4, 5}, {0, 1}};
static void AddMoeUnpermute() {
  PMO_BUILD_OP(pmo_moe_unpermute)
      .Inputs({"hidden_states_unzipped", "zipped_expertwise_rowmap", "expert_routemap_topk", "token_prob_unzipped"})
      .Outputs({"tokens", "probs", "hidden_states_unzipped_stand_in", "token_prob_unzipped_stand_in"})
      .Attrs({"total_zipped_tokens: int64_t", "num_experts: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kMoeUnpermuteForward);
  PMO_BUILD_GRAD_OP(pmo_moe_unpermute)
      .Inputs({"hidden_states_unzipped_stand_in", "zipped_expertwise_rowmap", "expert_routemap_topk", "token_prob_unzipped_stand_in", "tokens@GRAD", "probs@GRAD"})
      .Outputs({"hidden_states_unzipped@GRAD", "token_prob_unzipped@GRAD"})
      .Attrs({"total_zipped_tokens: int64_t", "num_experts: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kMoeUnpermuteGradient);
}

static const Binding kMoeUnpermuteWeightedForward = {kMoeUnpermuteWeighted, {0, 1, 2}, {}, {}, {}, true, {2, 3, 4, 5}, {0, 1}};
static const Binding kMoeUnpermuteWeightedGradient = {kMoeUnpermuteWeightedBackward, {}, {}, {}, {}, true, {0, 1, 2, 3, 4, 5}, {0, 3}};
static void AddMoeUnpermuteWeighted() {
  PMO_BUILD_OP(pmo_moe_unpermute_weighted)
      .Inputs({"hidden_states_unzipped", "zipped_expertwise_rowmap", "expert_routemap_topk", "token_prob_unzipped"})
      .Outputs({"tokens", "probs"})
      .Attrs({"total_zipped_tokens: int64_t", "num_experts: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kMoeUnpermuteWeightedForward);
  PMO_BUILD_GRAD_OP(pmo_moe_unpermute_weighted)
      .Inputs({"hidden_states_unzipped", "zipped_expertwise_rowmap", "expert_routemap_topk", "token_prob_unzipped", "tokens@GRAD", "probs@GRAD"})
      .Outputs({"hidden_states_unzipped@GRAD", "token_prob_unzipped@GRAD"})
      .Attrs({"total_zipped_tokens: int64_t", "num_experts: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kMoeUnpermuteWeightedGradient);
}

static const Binding kTokensUnzipStableForward = {kTokensUnzipStable, {0, 1, 2, 3, 4}, {}, {}, {}, false, {}, {}};
static void AddTokensUnzipStable() {
  PMO_BUILD_OP(pmo_tokens_unzip_stable)
      .Inputs({"x", "xscale@OPTIONAL", "expert_routemap_topk", "expert_prob_topk"})
      .Outputs({"rows", "rowmap", "row_probs", "row_scales"})
      .Attrs({"topk: int64_t", "num_experts: int64_t", "tokens_per_expert: std::vector<int64_t>", "padding_multiplex: int64_t", "fill_output: bool"})
      .PMO_SET_CALLBACKS(kTokensUnzipStableForward);
}

static const Binding kTokensUnzipForward = {kTokensUnzip, {0, 1, 2}, {}, {}, {}, false, {}, {}};
static void AddTokensUnzip() {
  PMO_BUILD_OP(pmo_tokens_unzip)
      .Inputs({"x", "expert_routemap_topk", "expert_prob_topk"})
      .Outputs({"rows", "rowmap", "row_probs", "row_experts"})
      .Attrs({"total_unzipped_tokens_num: int64_t", "topk: int64_t", "num_experts: int64_t"})
      .PMO_SET_CALLBACKS(kTokensUnzipForward);
}

static const Binding kTokensGuidedUnzipForward = {kTokensGuidedUnzip, {0, 1}, {}, {}, {}, false, {}, {}};
static void AddTokensGuidedUnzip() {
  PMO_BUILD_OP(pmo_tokens_guided_unzip)
      .Inputs({"x", "zipped_expertwise_rowmap"})
      .Outputs({"rows"})
      .Attrs({"total_unzipped_token_num: int64_t", "num_experts: int64_t"})
      .PMO_SET_CALLBACKS(kTokensGuidedUnzipForward);
}

static const Binding kProbsTopkGuidedUnzipForward = {kProbsTopkGuidedUnzip, {0, 1, 2}, {}, {}, {}, false, {}, {}};
static void AddProbsTopkGuidedUnzip() {
  PMO_BUILD_OP(pmo_probs_topk_guided_unzip)
      .Inputs({"probs_topk", "expert_routemap_topk", "zipped_expertwise_rowmap"})
      .Outputs({"row_probs"})
      .Attrs({"total_unzipped_token_num: int64_t", "num_experts: int64_t", "topk: int64_t"})
      .PMO_SET_CALLBACKS(kProbsTopkGuidedUnzipForward);
}

static const Binding kTokensUnzipGatherForward = {kTokensUnzipGather, {0, 1, 2}, {}, {}, {}, false, {}, {}};
static void AddTokensUnzipGather() {
  PMO_BUILD_OP(pmo_tokens_unzip_gather)
      .Inputs({"x", "x_scale@OPTIONAL", "zipped_expertwise_rowmap"})
      .Outputs({"rows", "row_scales", "row_tokens"})
      .Attrs({"expert_id: int64_t", "tokens_per_expert: std::vector<int64_t>", "padding_multiplex: int64_t"})
      .PMO_SET_CALLBACKS(kTokensUnzipGatherForward);
}

static const Binding kRegroupTokensForward = {kRegroupTokens, {0, 1}, {}, {}, {}, false, {}, {}};
static void AddRegroupTokens() {
  PMO_BUILD_OP(pmo_regroup_tokens)
      .Inputs({"x", "dout", "expert_idx"})
      .Outputs({"x_grouped", "dout_grouped"})
      .Attrs({"expert_num: int64_t", "token_max_per_expert: int64_t"})
      .PMO_SET_CALLBACKS(kRegroupTokensForward);
}

static const Binding kTokensZipForward = {kTokensZip, {0, 1}, {}, {}, {}, false, {}, {}};
static void AddTokensZip() {
  PMO_BUILD_OP(pmo_tokens_zip)
      .Inputs({"unzipped_tokens", "zipped_expertwise_rowmap", "expert_routemap_topk", "unzipped_token_probs"})
      .Outputs({"tokens", "probs"})
      .Attrs({"total_zipped_tokens: int64_t", "num_experts: int64_t"})
      .PMO_SET_CALLBACKS(kTokensZipForward);
}

static const Binding kTokensWeightedZipForward = {kTokensWeightedZip, {0, 1}, {}, {}, {}, false, {}, {}};
static void AddTokensWeightedZip() {
  PMO_BUILD_OP(pmo_tokens_weighted_zip)
      .Inputs({"unzipped_tokens", "unzipped_token_probs", "zipped_expertwise_rowmap"})
      .Outputs({"tokens"})
      .Attrs({"total_zipped_tokens: int64_t", "num_experts: int64_t"})
      .PMO_SET_CALLBACKS(kTokensWeightedZipForward);
}

static const Binding kTokensZipUniqueAddForward = {kTokensZipUniqueAdd, {0, 1, 2}, {}, {}, {0}, true, {}, {}};
static void AddTokensZipUniqueAdd() {
  PMO_BUILD_OP(pmo_tokens_zip_unique_add)
      .Inputs({"x_zipped@VECTOR", "x_unzipped", "idx_unzipped"})
      .Outputs({"totals@VECTOR"})
      .Attrs({"zipped_rows: int64_t", "subbatch_rows: int64_t", "caller: std::string"})
      .SetInplaceMap({{"x_zipped@VECTOR", "totals@VECTOR"}})
      .PMO_SET_CALLBACKS(kTokensZipUniqueAddForward);
}

static const Binding kTokensZipProbForward = {kTokensZipProb, {}, {}, {}, {}, false, {}, {}};
static void AddTokensZipProb() {
  PMO_BUILD_OP(pmo_tokens_zip_prob)
      .Inputs({"unzipped_prob@VECTOR", "zipped_expertwise_rowmap", "dispatched_indices"})
      .Outputs({"probs"})
      .Attrs({})
      .PMO_SET_CALLBACKS(kTokensZipProbForward);
}

static const Binding kTokensZipProbSeqSubbatchForward = {kTokensZipProbSeqSubbatch, {0, 1}, {}, {}, {}, true, {}, {}};
static void AddTokensZipProbSeqSubbatch() {
  PMO_BUILD_OP(pmo_tokens_zip_prob_seq_subbatch)
      .Inputs({"unzipped_prob@VECTOR", "zipped_expertwise_rowmap", "dispatched_indices"})
      .Outputs({"probs"})
      .Attrs({"subbatch_rows: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kTokensZipProbSeqSubbatchForward);
}

static const Binding kTokensUnzipSliceForward = {kTokensUnzipSlice, {0, 1, 2, 3, 4, 5}, {}, {}, {}, true, {}, {}};
static void AddTokensUnzipSlice() {
  PMO_BUILD_OP(pmo_tokens_unzip_slice)
      .Inputs({"zipped_expertwise_rowmap"})
      .Outputs({"row_tokens"})
      .Attrs({"num_experts: int64_t", "total_unzipped_rows: int64_t", "start_idx: int64_t", "end_idx: int64_t", "num_tokens: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kTokensUnzipSliceForward);
}

static const Binding kMergeSubbatchCastForward = {kMergeSubbatchCast, {0}, {}, {}, {}, false, {}, {}};
static void AddMergeSubbatchCast() {
  PMO_BUILD_OP(pmo_merge_subbatch_cast)
      .Inputs({"x@VECTOR"})
      .Outputs({"out"})
      .Attrs({"dtype: int64_t"})
      .PMO_SET_CALLBACKS(kMergeSubbatchCastForward);
}

static const Binding kFusedTopkToMultihotForward = {kFusedTopkToMultihot, {0, 1, 2, 3}, {}, {}, {}, true, {}, {}};
static void AddFusedTopkToMultihot() {
  PMO_BUILD_OP(pmo_fused_topk_to_multihot)
      .Inputs({"expert_routemap_topk", "expert_probability_topk@OPTIONAL"})
      .Outputs({"hot", "hot_probs"})
      .Attrs({"seqlen: int64_t", "topk: int64_t", "num_experts: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kFusedTopkToMultihotForward);
}

static const Binding kFusedMultihotProbBacktoTopkForward = {kFusedMultihotProbBacktoTopk, {0, 1, 2}, {}, {}, {}, false, {}, {}};
static void AddFusedMultihotProbBacktoTopk() {
  PMO_BUILD_OP(pmo_fused_multihot_prob_backto_topk)
      .Inputs({"expert_routemap_topk", "expert_probability_multihot"})
      .Outputs({"probs"})
      .Attrs({"seqlen: int64_t", "topk: int64_t", "num_experts: int64_t"})
      .PMO_SET_CALLBACKS(kFusedMultihotProbBacktoTopkForward);
}

static const Binding kTePermuteByIndexForward = {kTePermuteByIndex, {0, 1}, {0}, {}, {}, true, {3, 4}, {0, 1, 2}};
static const Binding kTePermuteByIndexGradient = {kTePermuteByIndexBackward, {}, {}, {0}, {}, true, {1, 0, 2}, {0}};
static void AddTePermuteByIndex() {
  PMO_BUILD_OP(pmo_te_permute_by_index)
      .Inputs({"inp", "routing_map"})
      .Outputs({"rows", "row_id_map", "inp_stand_in"})
      .Attrs({"num_out_tokens: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kTePermuteByIndexForward);
  PMO_BUILD_GRAD_OP(pmo_te_permute_by_index)
      .Inputs({"inp_stand_in", "row_id_map", "rows@GRAD"})
      .Outputs({"inp@GRAD"})
      .Attrs({"num_out_tokens: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kTePermuteByIndexGradient);
}

static const Binding kTePermuteByMaskForward = {kTePermuteByMask, {0, 1, 2, 3}, {0}, {}, {}, true, {7, 8, 10, 9}, {0, 1, 4, 2, 5, 3, 6}};
static const Binding kTePermuteByMaskGradient = {kTePermuteByMaskBackward, {}, {}, {0}, {}, true, {3, 0, 1, 2, 4, 5}, {0, 3}};
static void AddTePermuteByMask() {
  PMO_BUILD_OP(pmo_te_permute_by_mask)
      .Inputs({"inp", "routing_map", "probs@OPTIONAL", "scale_inv@OPTIONAL"})
      .Outputs({"rows", "row_probs", "row_id_map", "row_scales", "pad_offsets", "padded_counts", "inp_stand_in"})
      .Attrs({"tokens_per_expert: std::vector<int64_t>", "align_size: int64_t", "num_out_tokens: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kTePermuteByMaskForward);
  PMO_BUILD_GRAD_OP(pmo_te_permute_by_mask)
      .Inputs({"inp_stand_in", "probs@OPTIONAL", "row_id_map", "pad_offsets", "rows@GRAD", "row_probs@GRAD"})
      .Outputs({"inp@GRAD", "probs@OPTIONAL@GRAD"})
      .Attrs({"tokens_per_expert: std::vector<int64_t>", "align_size: int64_t", "num_out_tokens: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kTePermuteByMaskGradient);
}

static const Binding kTePermuteByMapForward = {kTePermuteByMap, {0, 1}, {}, {}, {}, true, {}, {}};
static void AddTePermuteByMap() {
  PMO_BUILD_OP(pmo_te_permute_by_map)
      .Inputs({"out_grad", "row_id_map", "pad_offsets@OPTIONAL", "scale_inv@OPTIONAL"})
      .Outputs({"rows", "row_scales"})
      .Attrs({"num_out_tokens: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kTePermuteByMapForward);
}

static const Binding kTeUnpermuteForward = {kTeUnpermute, {0, 1, 2}, {0}, {}, {}, true, {2, 3, 4}, {0, 1}};
static const Binding kTeUnpermuteGradient = {kTeUnpermuteBackward, {}, {}, {0}, {}, true, {2, 0, 1, 3}, {0}};
static void AddTeUnpermute() {
  PMO_BUILD_OP(pmo_te_unpermute)
      .Inputs({"inp", "row_id_map", "pad_offsets@OPTIONAL"})
      .Outputs({"out", "inp_stand_in"})
      .Attrs({"restore_shape: std::vector<int64_t>", "by_index: bool", "caller: std::string"})
      .PMO_SET_CALLBACKS(kTeUnpermuteForward);
  PMO_BUILD_GRAD_OP(pmo_te_unpermute)
      .Inputs({"inp_stand_in", "row_id_map", "pad_offsets@OPTIONAL", "out@GRAD"})
      .Outputs({"inp@GRAD"})
      .Attrs({"restore_shape: std::vector<int64_t>", "by_index: bool", "caller: std::string"})
      .PMO_SET_CALLBACKS(kTeUnpermuteGradient);
}

static const Binding kTeUnpermuteWeightedForward = {kTeUnpermuteWeighted, {0, 1, 2}, {}, {}, {}, true, {1, 2, 3, 4}, {0}};
static const Binding kTeUnpermuteWeightedGradient = {kTeUnpermuteWeightedBackward, {}, {}, {}, {}, true, {0, 1, 2, 3, 4}, {0, 2}};
static void AddTeUnpermuteWeighted() {
  PMO_BUILD_OP(pmo_te_unpermute_weighted)
      .Inputs({"inp", "row_id_map", "merging_probs", "pad_offsets@OPTIONAL"})
      .Outputs({"out"})
      .Attrs({"restore_shape: std::vector<int64_t>", "by_index: bool", "caller: std::string"})
      .PMO_SET_CALLBACKS(kTeUnpermuteWeightedForward);
  PMO_BUILD_GRAD_OP(pmo_te_unpermute_weighted)
      .Inputs({"inp", "row_id_map", "merging_probs", "pad_offsets@OPTIONAL", "out@GRAD"})
      .Outputs({"inp@GRAD", "merging_probs@GRAD"})
      .Attrs({"restore_shape: std::vector<int64_t>", "by_index: bool", "caller: std::string"})
      .PMO_SET_CALLBACKS(kTeUnpermuteWeightedGradient);
}

static const Binding kTeSortChunksForward = {kTeSortChunks, {0}, {0}, {}, {}, true, {4, 5, 6, 7}, {0, 1, 2, 3}};
static const Binding kTeSortChunksGradient = {kTeSortChunksBackward, {}, {}, {0}, {}, true, {2, 0, 1, 3, 4}, {0, 3}};
static void AddTeSortChunks() {
  PMO_BUILD_OP(pmo_te_sort_chunks)
      .Inputs({"inp", "split_sizes", "sorted_index", "probs@OPTIONAL"})
      .Outputs({"rows", "row_probs", "row_id_map", "inp_stand_in"})
      .Attrs({"caller: std::string"})
      .PMO_SET_CALLBACKS(kTeSortChunksForward);
  PMO_BUILD_GRAD_OP(pmo_te_sort_chunks)
      .Inputs({"inp_stand_in", "probs@OPTIONAL", "row_id_map", "rows@GRAD", "row_probs@GRAD"})
      .Outputs({"inp@GRAD", "probs@OPTIONAL@GRAD"})
      .Attrs({"caller: std::string"})
      .PMO_SET_CALLBACKS(kTeSortChunksGradient);
}

static const Binding kTeTopkForward = {kTeTopk, {0, 1, 2, 3, 4, 5, 6, 7}, {}, {}, {}, true, {4, 3}, {0, 1, 2}};
static const Binding kTeTopkGradient = {kTeTopkBackward, {1, 2, 3}, {}, {}, {}, true, {0, 1, 2}, {1}};
static void AddTeTopk() {
  PMO_BUILD_OP(pmo_te_topk)
      .Inputs({"logits", "expert_bias@OPTIONAL"})
      .Outputs({"probs", "routing_map", "expert_ids"})
      .Attrs({"topk: int64_t", "use_pre_softmax: bool", "scaling_factor: float", "score_function: std::string", "bitmap: bool", "num_groups: int64_t", "group_topk: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kTeTopkForward);
  PMO_BUILD_GRAD_OP(pmo_te_topk)
      .Inputs({"logits", "expert_ids", "probs@GRAD"})
      .Outputs({"logits@GRAD"})
      .Attrs({"topk: int64_t", "use_pre_softmax: bool", "scaling_factor: float", "score_function: std::string", "bitmap: bool", "num_groups: int64_t", "group_topk: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kTeTopkGradient);
}

static const Binding kTeAuxScoresForward = {kTeAuxScores, {0, 1, 2, 3}, {}, {}, {}, true, {2}, {0, 1}};
static const Binding kTeAuxScoresGradient = {kTeAuxScoresBackward, {1}, {}, {}, {}, true, {0, 2}, {0}};
static void AddTeAuxScores() {
  PMO_BUILD_OP(pmo_te_aux_scores)
      .Inputs({"logits"})
      .Outputs({"routing_map", "scores"})
      .Attrs({"topk: int64_t", "score_function: std::string", "bitmap: bool", "caller: std::string"})
      .PMO_SET_CALLBACKS(kTeAuxScoresForward);
  PMO_BUILD_GRAD_OP(pmo_te_aux_scores)
      .Inputs({"logits", "scores@GRAD"})
      .Outputs({"logits@GRAD"})
      .Attrs({"topk: int64_t", "score_function: std::string", "bitmap: bool", "caller: std::string"})
      .PMO_SET_CALLBACKS(kTeAuxScoresGradient);
}

static const Binding kTeAuxLossForward = {kTeAuxLoss, {0, 1, 2, 3, 4}, {0}, {}, {}, true, {3, 4, 5}, {0, 1, 2}};
static const Binding kTeAuxLossGradient = {kTeAuxLossBackward, {}, {}, {0}, {}, true, {1, 0, 2}, {0}};
static void AddTeAuxLoss() {
  PMO_BUILD_OP(pmo_te_aux_loss)
      .Inputs({"probs", "tokens_per_expert", "total_num_tokens_tensor@OPTIONAL"})
      .Outputs({"loss", "slopes", "probs_stand_in"})
      .Attrs({"total_num_tokens: int64_t", "num_experts: int64_t", "topk: int64_t", "coeff: float", "caller: std::string"})
      .PMO_SET_CALLBACKS(kTeAuxLossForward);
  PMO_BUILD_GRAD_OP(pmo_te_aux_loss)
      .Inputs({"probs_stand_in", "slopes", "loss@GRAD"})
      .Outputs({"probs@GRAD"})
      .Attrs({"total_num_tokens: int64_t", "num_experts: int64_t", "topk: int64_t", "coeff: float", "caller: std::string"})
      .PMO_SET_CALLBACKS(kTeAuxLossGradient);
}

static const Binding kFp8QuantBlockwiseForward = {kFp8QuantBlockwise, {0, 1, 2, 3, 4, 5, 6, 7, 8}, {}, {}, {}, true, {}, {}};
static void AddFp8QuantBlockwise() {
  PMO_BUILD_OP(pmo_fp8_quant_blockwise)
      .Inputs({"x"})
      .Outputs({"codes", "scales", "codes_t", "scales_t"})
      .Attrs({"epsilon: float", "input_transpose: bool", "output_scale_transpose: bool", "return_transpose_only: bool", "using_pow2_scale: bool", "using_ue8m0_scale: bool", "quant_method: std::string", "output_type: std::string", "caller: std::string"})
      .PMO_SET_CALLBACKS(kFp8QuantBlockwiseForward);
}

static const Binding kFusedActDequantForward = {kFusedActDequant, {}, {}, {}, {}, false, {}, {}};
static void AddFusedActDequant() {
  PMO_BUILD_OP(pmo_fused_act_dequant)
      .Inputs({"x", "x_scale"})
      .Outputs({"out"})
      .Attrs({})
      .PMO_SET_CALLBACKS(kFusedActDequantForward);
}

static const Binding kFusedWeightedSwigluActQuantForward = {kFusedWeightedSwigluActQuant, {0}, {}, {}, {}, false, {}, {}};
static void AddFusedWeightedSwigluActQuant() {
  PMO_BUILD_OP(pmo_fused_weighted_swiglu_act_quant)
      .Inputs({"x", "prob@OPTIONAL"})
      .Outputs({"codes", "scales"})
      .Attrs({"using_pow2_scaling: bool"})
      .PMO_SET_CALLBACKS(kFusedWeightedSwigluActQuantForward);
}

static const Binding kFusedSwigluWeightedBwdForward = {kFusedSwigluWeightedBwd, {}, {}, {}, {}, false, {}, {}};
static void AddFusedSwigluWeightedBwd() {
  PMO_BUILD_OP(pmo_fused_swiglu_weighted_bwd)
      .Inputs({"o1", "do2_s", "unzipped_probs"})
      .Outputs({"do1", "probs_grad", "o2_s"})
      .Attrs({})
      .PMO_SET_CALLBACKS(kFusedSwigluWeightedBwdForward);
}

static const Binding kFusedStackTransposeQuantForward = {kFusedStackTransposeQuant, {0}, {}, {}, {}, false, {}, {}};
static void AddFusedStackTransposeQuant() {
  PMO_BUILD_OP(pmo_fused_stack_transpose_quant)
      .Inputs({"x@VECTOR"})
      .Outputs({"codes", "scales"})
      .Attrs({"transpose: bool"})
      .PMO_SET_CALLBACKS(kFusedStackTransposeQuantForward);
}

static const Binding kStackQuantForward = {kStackQuant, {0, 1, 2, 3, 4}, {}, {}, {}, true, {}, {}};
static void AddStackQuant() {
  PMO_BUILD_OP(pmo_stack_quant)
      .Inputs({"x@VECTOR"})
      .Outputs({"fp8_data", "scales"})
      .Attrs({"transpose: bool", "using_pow2_scaling: bool", "using_ue8m0_scale: bool", "output_scale_transpose: bool", "caller: std::string"})
      .PMO_SET_CALLBACKS(kStackQuantForward);
}

static const Binding kTransposeSplitQuantForward = {kTransposeSplitQuant, {0, 1, 2}, {}, {}, {2, 3}, true, {}, {}};
static void AddTransposeSplitQuant() {
  PMO_BUILD_OP(pmo_transpose_split_quant)
      .Inputs({"x", "input_scales@OPTIONAL", "outs@VECTOR", "scales@VECTOR"})
      .Outputs({"filled_outs@VECTOR", "filled_scales@VECTOR"})
      .Attrs({"pow_2_scales: bool", "wlch: bool", "caller: std::string"})
      .SetInplaceMap({{"outs@VECTOR", "filled_outs@VECTOR"}, {"scales@VECTOR", "filled_scales@VECTOR"}})
      .PMO_SET_CALLBACKS(kTransposeSplitQuantForward);
}

static const Binding kMoeGateDispatchAndQuantForward = {kMoeGateDispatchAndQuant, {0, 1, 2, 3}, {}, {}, {}, false, {}, {}};
static void AddMoeGateDispatchAndQuant() {
  PMO_BUILD_OP(pmo_moe_gate_dispatch_and_quant)
      .Inputs({"x", "gate_logits", "corr_bias@OPTIONAL"})
      .Outputs({"out_fp8", "scale", "combine_weights", "scatter_index", "expert_offset", "expert_id"})
      .Attrs({"k: int64_t", "capacity: int64_t", "use_pad: bool", "use_pow2_scale: bool"})
      .PMO_SET_CALLBACKS(kMoeGateDispatchAndQuantForward);
}

static const Binding kSwigluForward = {kSwiglu, {0}, {}, {}, {}, true, {1}, {0}};
static const Binding kSwigluGradient = {kSwigluBackward, {}, {}, {}, {}, true, {0, 1}, {0}};
static void AddSwiglu() {
  PMO_BUILD_OP(pmo_swiglu)
      .Inputs({"x"})
      .Outputs({"out"})
      .Attrs({"caller: std::string"})
      .PMO_SET_CALLBACKS(kSwigluForward);
  PMO_BUILD_GRAD_OP(pmo_swiglu)
      .Inputs({"x", "out@GRAD"})
      .Outputs({"x@GRAD"})
      .Attrs({"caller: std::string"})
      .PMO_SET_CALLBACKS(kSwigluGradient);
}

static const Binding kWeightedSwigluForward = {kWeightedSwiglu, {0}, {}, {}, {}, true, {1, 2}, {0}};
static const Binding kWeightedSwigluGradient = {kWeightedSwigluBackward, {}, {}, {}, {}, true, {0, 1, 2}, {0, 1}};
static void AddWeightedSwiglu() {
  PMO_BUILD_OP(pmo_weighted_swiglu)
      .Inputs({"x", "prob"})
      .Outputs({"out"})
      .Attrs({"caller: std::string"})
      .PMO_SET_CALLBACKS(kWeightedSwigluForward);
  PMO_BUILD_GRAD_OP(pmo_weighted_swiglu)
      .Inputs({"x", "prob", "out@GRAD"})
      .Outputs({"x@GRAD", "prob@GRAD"})
      .Attrs({"caller: std::string"})
      .PMO_SET_CALLBACKS(kWeightedSwigluGradient);
}

static const Binding kClampedSwigluForward = {kClampedSwiglu, {0, 1, 2, 3}, {}, {}, {}, true, {1, 2}, {0}};
static const Binding kClampedSwigluGradient = {kClampedSwigluBackward, {0, 1, 2}, {}, {}, {}, true, {0, 1, 2}, {0, 1}};
static void AddClampedSwiglu() {
  PMO_BUILD_OP(pmo_clamped_swiglu)
      .Inputs({"x", "prob"})
      .Outputs({"out"})
      .Attrs({"clamp_value: float", "activation: std::string", "alpha: float", "caller: std::string"})
      .PMO_SET_CALLBACKS(kClampedSwigluForward);
  PMO_BUILD_GRAD_OP(pmo_clamped_swiglu)
      .Inputs({"x", "prob", "out@GRAD"})
      .Outputs({"x@GRAD", "prob@GRAD"})
      .Attrs({"clamp_value: float", "activation: std::string", "alpha: float", "caller: std::string"})
      .PMO_SET_CALLBACKS(kClampedSwigluGradient);
}

static const Binding kClampedSwigluBwdForward = {kClampedSwigluBwd, {0, 1, 2, 3, 4}, {}, {}, {}, true, {}, {}};
static void AddClampedSwigluBwd() {
  PMO_BUILD_OP(pmo_clamped_swiglu_bwd)
      .Inputs({"x", "prob", "out_grad"})
      .Outputs({"x_grad", "prob_grad", "out"})
      .Attrs({"clamp_value: float", "recompute: bool", "activation: std::string", "alpha: float", "caller: std::string"})
      .PMO_SET_CALLBACKS(kClampedSwigluBwdForward);
}

static const Binding kClampedSwigluQuantForward = {kClampedSwigluQuant, {0, 1, 2, 3}, {}, {}, {}, true, {}, {}};
static void AddClampedSwigluQuant() {
  PMO_BUILD_OP(pmo_clamped_swiglu_quant)
      .Inputs({"x", "prob@OPTIONAL"})
      .Outputs({"fp8_data", "scales"})
      .Attrs({"using_pow2_scaling: bool", "use_ue8m0: bool", "clamp_value: float", "caller: std::string"})
      .PMO_SET_CALLBACKS(kClampedSwigluQuantForward);
}

static const Binding kGroupedMatmulForward = {kGroupedMatmul, {0, 1, 2, 3, 4}, {}, {}, {}, true, {1, 2, 3}, {0}};
static const Binding kGroupedMatmulGradient = {kGroupedMatmulBackward, {0, 1, 2, 3}, {}, {}, {}, true, {0, 1, 2, 3}, {0, 1}};
static void AddGroupedMatmul() {
  PMO_BUILD_OP(pmo_grouped_matmul)
      .Inputs({"x", "weight", "group_sizes@OPTIONAL"})
      .Outputs({"out"})
      .Attrs({"listed_sizes: std::vector<int64_t>", "trans_weight: bool", "x_trains: bool", "weight_trains: bool", "caller: std::string"})
      .PMO_SET_CALLBACKS(kGroupedMatmulForward);
  PMO_BUILD_GRAD_OP(pmo_grouped_matmul)
      .Inputs({"x", "weight", "group_sizes@OPTIONAL", "out@GRAD"})
      .Outputs({"x@GRAD", "weight@GRAD"})
      .Attrs({"listed_sizes: std::vector<int64_t>", "trans_weight: bool", "x_trains: bool", "weight_trains: bool", "caller: std::string"})
      .PMO_SET_CALLBACKS(kGroupedMatmulGradient);
}

static const Binding kGroupedDgradForward = {kGroupedDgrad, {0, 1, 2}, {}, {}, {}, true, {}, {}};
static void AddGroupedDgrad() {
  PMO_BUILD_OP(pmo_grouped_dgrad)
      .Inputs({"x", "weight", "group_sizes@OPTIONAL"})
      .Outputs({"out"})
      .Attrs({"listed_sizes: std::vector<int64_t>", "trans_weight: bool", "caller: std::string"})
      .PMO_SET_CALLBACKS(kGroupedDgradForward);
}

static const Binding kGroupedLinearForward = {kGroupedLinear, {0, 1, 2, 3, 4}, {}, {}, {}, true, {2, 3, 1, 4}, {0}};
static const Binding kGroupedLinearGradient = {kGroupedLinearBackward, {0, 1, 2, 3}, {}, {}, {}, true, {0, 1, 2, 3}, {1, 2, 0}};
static void AddGroupedLinear() {
  PMO_BUILD_OP(pmo_grouped_linear)
      .Inputs({"x", "weight", "bias", "group_sizes@OPTIONAL"})
      .Outputs({"out"})
      .Attrs({"listed_sizes: std::vector<int64_t>", "trans_weight: bool", "x_trains: bool", "weight_trains: bool", "caller: std::string"})
      .PMO_SET_CALLBACKS(kGroupedLinearForward);
  PMO_BUILD_GRAD_OP(pmo_grouped_linear)
      .Inputs({"x", "weight", "group_sizes@OPTIONAL", "out@GRAD"})
      .Outputs({"x@GRAD", "weight@GRAD", "bias@GRAD"})
      .Attrs({"listed_sizes: std::vector<int64_t>", "trans_weight: bool", "x_trains: bool", "weight_trains: bool", "caller: std::string"})
      .PMO_SET_CALLBACKS(kGroupedLinearGradient);
}

static const Binding kGroupedLinearIntoForward = {kGroupedLinearInto, {0, 1, 2, 3}, {}, {}, {4}, true, {}, {}};
static void AddGroupedLinearInto() {
  PMO_BUILD_OP(pmo_grouped_linear_into)
      .Inputs({"x", "weight", "bias@OPTIONAL", "group_sizes@OPTIONAL", "out"})
      .Outputs({"result"})
      .Attrs({"listed_sizes: std::vector<int64_t>", "trans_weight: bool", "accumulate: bool", "caller: std::string"})
      .SetInplaceMap({{"out", "result"}})
      .PMO_SET_CALLBACKS(kGroupedLinearIntoForward);
}

static const Binding kGroupedWgradForward = {kGroupedWgrad, {0, 1, 2}, {}, {}, {}, true, {}, {}};
static void AddGroupedWgrad() {
  PMO_BUILD_OP(pmo_grouped_wgrad)
      .Inputs({"a", "b", "group_sizes@OPTIONAL"})
      .Outputs({"out"})
      .Attrs({"listed_sizes: std::vector<int64_t>", "out_dtype: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kGroupedWgradForward);
}

static const Binding kGroupedWgradIntoForward = {kGroupedWgradInto, {0, 1, 2}, {}, {}, {3}, true, {}, {}};
static void AddGroupedWgradInto() {
  PMO_BUILD_OP(pmo_grouped_wgrad_into)
      .Inputs({"a", "b", "group_sizes@OPTIONAL", "out"})
      .Outputs({"result"})
      .Attrs({"listed_sizes: std::vector<int64_t>", "accumulate: bool", "caller: std::string"})
      .SetInplaceMap({{"out", "result"}})
      .PMO_SET_CALLBACKS(kGroupedWgradIntoForward);
}

static const Binding kBatchedGemmForward = {kBatchedGemm, {0, 1, 2}, {}, {}, {}, false, {1, 2}, {0}};
static const Binding kBatchedGemmGradient = {kBatchedGemmBackward, {0, 1, 2}, {}, {}, {}, false, {0, 1, 2}, {0, 1}};
static void AddBatchedGemm() {
  PMO_BUILD_OP(pmo_batched_gemm)
      .Inputs({"lhs", "rhs"})
      .Outputs({"out"})
      .Attrs({"batch_sizes: std::vector<int64_t>", "trans_lhs: bool", "trans_rhs: bool"})
      .PMO_SET_CALLBACKS(kBatchedGemmForward);
  PMO_BUILD_GRAD_OP(pmo_batched_gemm)
      .Inputs({"lhs", "rhs", "out@GRAD"})
      .Outputs({"lhs@GRAD", "rhs@GRAD"})
      .Attrs({"batch_sizes: std::vector<int64_t>", "trans_lhs: bool", "trans_rhs: bool"})
      .PMO_SET_CALLBACKS(kBatchedGemmGradient);
}

static const Binding kFp8GroupedLinearForward = {kFp8GroupedLinear, {0, 1, 2, 3}, {}, {}, {}, true, {}, {}};
static void AddFp8GroupedLinear() {
  PMO_BUILD_OP(pmo_fp8_grouped_linear)
      .Inputs({"a", "a_scale", "b", "b_scale", "bias@OPTIONAL", "group_sizes@OPTIONAL"})
      .Outputs({"out"})
      .Attrs({"listed_sizes: std::vector<int64_t>", "a_scale_transposed: bool", "out_dtype: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kFp8GroupedLinearForward);
}

static const Binding kFp8GroupedDgradForward = {kFp8GroupedDgrad, {0, 1, 2, 3}, {}, {}, {}, true, {}, {}};
static void AddFp8GroupedDgrad() {
  PMO_BUILD_OP(pmo_fp8_grouped_dgrad)
      .Inputs({"a", "a_scale", "b", "b_scale", "bias@OPTIONAL", "group_sizes@OPTIONAL"})
      .Outputs({"out"})
      .Attrs({"listed_sizes: std::vector<int64_t>", "a_scale_transposed: bool", "out_dtype: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kFp8GroupedDgradForward);
}

static const Binding kFp8GroupedLinearIntoForward = {kFp8GroupedLinearInto, {0, 1, 2, 3}, {}, {}, {6}, true, {}, {}};
static void AddFp8GroupedLinearInto() {
  PMO_BUILD_OP(pmo_fp8_grouped_linear_into)
      .Inputs({"a", "a_scale", "b", "b_scale", "bias@OPTIONAL", "group_sizes@OPTIONAL", "out"})
      .Outputs({"result"})
      .Attrs({"listed_sizes: std::vector<int64_t>", "a_scale_transposed: bool", "accumulate: bool", "caller: std::string"})
      .SetInplaceMap({{"out", "result"}})
      .PMO_SET_CALLBACKS(kFp8GroupedLinearIntoForward);
}

static const Binding kFp8GroupedWgradForward = {kFp8GroupedWgrad, {0, 1, 2}, {}, {}, {}, true, {}, {}};
static void AddFp8GroupedWgrad() {
  PMO_BUILD_OP(pmo_fp8_grouped_wgrad)
      .Inputs({"a", "a_scale", "b", "b_scale", "group_sizes@OPTIONAL"})
      .Outputs({"out"})
      .Attrs({"listed_sizes: std::vector<int64_t>", "out_dtype: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kFp8GroupedWgradForward);
}

static const Binding kFp8GroupedWgradIntoForward = {kFp8GroupedWgradInto, {0, 1, 2}, {}, {}, {5}, true, {}, {}};
static void AddFp8GroupedWgradInto() {
  PMO_BUILD_OP(pmo_fp8_grouped_wgrad_into)
      .Inputs({"a", "a_scale", "b", "b_scale", "group_sizes@OPTIONAL", "out"})
      .Outputs({"result"})
      .Attrs({"listed_sizes: std::vector<int64_t>", "accumulate: bool", "caller: std::string"})
      .SetInplaceMap({{"out", "result"}})
      .PMO_SET_CALLBACKS(kFp8GroupedWgradIntoForward);
}

static const Binding kFp8GemmForward = {kFp8Gemm, {0, 1, 2, 3}, {}, {}, {}, true, {}, {}};
static void AddFp8Gemm() {
  PMO_BUILD_OP(pmo_fp8_gemm)
      .Inputs({"a", "a_decode_scale", "b", "b_decode_scale"})
      .Outputs({"out"})
      .Attrs({"is_a_1d_scaled: bool", "is_b_1d_scaled: bool", "out_dtype: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kFp8GemmForward);
}

static const Binding kFp8GemmIntoForward = {kFp8GemmInto, {0, 1, 2, 3}, {}, {}, {4}, true, {}, {}};
static void AddFp8GemmInto() {
  PMO_BUILD_OP(pmo_fp8_gemm_into)
      .Inputs({"a", "a_decode_scale", "b", "b_decode_scale", "out"})
      .Outputs({"result"})
      .Attrs({"is_a_1d_scaled: bool", "is_b_1d_scaled: bool", "accumulate: bool", "caller: std::string"})
      .SetInplaceMap({{"out", "result"}})
      .PMO_SET_CALLBACKS(kFp8GemmIntoForward);
}

static const Binding kFp8LabelledGemmForward = {kFp8LabelledGemm, {0}, {}, {}, {5}, true, {}, {}};
static void AddFp8LabelledGemm() {
  PMO_BUILD_OP(pmo_fp8_labelled_gemm)
      .Inputs({"a", "a_scale", "b", "b_scale", "m_indices", "out"})
      .Outputs({"result"})
      .Attrs({"caller: std::string"})
      .SetInplaceMap({{"out", "result"}})
      .PMO_SET_CALLBACKS(kFp8LabelledGemmForward);
}

static const Binding kLabelledGemmForward = {kLabelledGemm, {0, 1}, {}, {}, {3}, true, {}, {}};
static void AddLabelledGemm() {
  PMO_BUILD_OP(pmo_labelled_gemm)
      .Inputs({"a", "b", "m_indices", "out"})
      .Outputs({"result"})
      .Attrs({"trans_b: bool", "caller: std::string"})
      .SetInplaceMap({{"out", "result"}})
      .PMO_SET_CALLBACKS(kLabelledGemmForward);
}

static const Binding kFp8MaskedGemmForward = {kFp8MaskedGemm, {0}, {}, {}, {5}, true, {}, {}};
static void AddFp8MaskedGemm() {
  PMO_BUILD_OP(pmo_fp8_masked_gemm)
      .Inputs({"a", "a_scale", "b", "b_scale", "masked_m", "out"})
      .Outputs({"result"})
      .Attrs({"caller: std::string"})
      .SetInplaceMap({{"out", "result"}})
      .PMO_SET_CALLBACKS(kFp8MaskedGemmForward);
}

static const Binding kFp8GroupedQuantForward = {kFp8GroupedQuant, {0, 1, 2, 3, 4, 5}, {}, {}, {}, true, {}, {}};
static void AddFp8GroupedQuant() {
  PMO_BUILD_OP(pmo_fp8_grouped_quant)
      .Inputs({"x", "group_sizes@OPTIONAL"})
      .Outputs({"codes", "scales", "codes_t", "scales_t"})
      .Attrs({"listed_sizes: std::vector<int64_t>", "recipe: std::string", "output_type: std::string", "rowwise: bool", "columnwise: bool", "caller: std::string"})
      .PMO_SET_CALLBACKS(kFp8GroupedQuantForward);
}

static const Binding kFp8WeightQuantForward = {kFp8WeightQuant, {0}, {}, {}, {}, false, {}, {}};
static void AddFp8WeightQuant() {
  PMO_BUILD_OP(pmo_fp8_weight_quant)
      .Inputs({"weight"})
      .Outputs({"codes", "scales", "codes_t", "scales_t"})
      .Attrs({"recipe: std::string"})
      .PMO_SET_CALLBACKS(kFp8WeightQuantForward);
}

static const Binding kMoeRouterInferExtForward = {kMoeRouterInferExt, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13}, {}, {}, {}, true, {}, {}};
static void AddMoeRouterInferExt() {
  PMO_BUILD_OP(pmo_moe_router_infer_ext)
      .Inputs({"x", "weight", "logit_bias@OPTIONAL", "bias@OPTIONAL", "gate_weight@OPTIONAL", "mask@OPTIONAL"})
      .Outputs({"expert_ids", "weights", "loss", "logits", "shared_ids", "shared_weights"})
      .Attrs({"k: int64_t", "score_function: std::string", "normalize: bool", "norm_min: float", "scaling_factor: float", "num_groups: int64_t", "group_topk: int64_t", "group_score_k: int64_t", "rank_by_logits: bool", "loss_coeff: float", "sequence_loss: bool", "z_loss_coeff: float", "keep_logits: bool", "caller: std::string"})
      .PMO_SET_CALLBACKS(kMoeRouterInferExtForward);
}

static const Binding kFp8WeightRefreshForward = {kFp8WeightRefresh, {0, 1}, {}, {}, {1, 2, 3, 4, 5}, true, {}, {}};
static void AddFp8WeightRefresh() {
  PMO_BUILD_OP(pmo_fp8_weight_refresh)
      .Inputs({"weight", "digests", "codes", "scales", "codes_t", "scales_t"})
      .Outputs({"new_digests", "new_codes", "new_scales", "new_codes_t", "new_scales_t"})
      .Attrs({"recipe: std::string", "caller: std::string"})
      .SetInplaceMap({{"digests", "new_digests"}, {"codes", "new_codes"}, {"scales", "new_scales"}, {"codes_t", "new_codes_t"}, {"scales_t", "new_scales_t"}})
      .PMO_SET_CALLBACKS(kFp8WeightRefreshForward);
}

static const Binding kFp8WeightsRefreshForward = {kFp8WeightsRefresh, {0, 1, 2}, {}, {}, {1}, true, {}, {}};
static void AddFp8WeightsRefresh() {
  PMO_BUILD_OP(pmo_fp8_weights_refresh)
      .Inputs({"weights@VECTOR", "digests@VECTOR", "data@VECTOR", "scales@VECTOR"})
      .Outputs({"new_digests@VECTOR"})
      .Attrs({"recipe: std::string", "samples: std::vector<int64_t>", "caller: std::string"})
      .SetInplaceMap({{"digests@VECTOR", "new_digests@VECTOR"}})
      .PMO_SET_CALLBACKS(kFp8WeightsRefreshForward);
}

static const Binding kRoundedWeightsRefreshForward = {kRoundedWeightsRefresh, {0, 1}, {}, {}, {1}, true, {}, {}};
static void AddRoundedWeightsRefresh() {
  PMO_BUILD_OP(pmo_rounded_weights_refresh)
      .Inputs({"weights@VECTOR", "digests@VECTOR", "rounded@VECTOR"})
      .Outputs({"new_digests@VECTOR"})
      .Attrs({"samples: std::vector<int64_t>", "caller: std::string"})
      .SetInplaceMap({{"digests@VECTOR", "new_digests@VECTOR"}})
      .PMO_SET_CALLBACKS(kRoundedWeightsRefreshForward);
}

static const Binding kAsCastOfForward = {kAsCastOf, {0}, {}, {}, {1}, true, {1, 0}, {}};
static const Binding kAsCastOfGradient = {kAsCastOfBackward, {}, {}, {}, {}, true, {0}, {0}};
static void AddAsCastOf() {
  PMO_BUILD_OP(pmo_as_cast_of)
      .Inputs({"master", "rounded"})
      .Outputs({"out"})
      .Attrs({"caller: std::string"})
      .SetInplaceMap({{"rounded", "out"}})
      .PMO_SET_CALLBACKS(kAsCastOfForward);
  PMO_BUILD_GRAD_OP(pmo_as_cast_of)
      .Inputs({"out@GRAD"})
      .Outputs({"master@GRAD"})
      .Attrs({"caller: std::string"})
      .PMO_SET_CALLBACKS(kAsCastOfGradient);
}

static const Binding kFp8TransposeForward = {kFp8Transpose, {0}, {}, {}, {}, true, {}, {}};
static void AddFp8Transpose() {
  PMO_BUILD_OP(pmo_fp8_transpose)
      .Inputs({"data"})
      .Outputs({"out"})
      .Attrs({"caller: std::string"})
      .PMO_SET_CALLBACKS(kFp8TransposeForward);
}

static const Binding kMoeExpertsForward = {kMoeExperts, {0, 1, 2, 3, 4}, {}, {}, {}, true, {9, 4, 10, 11, 12, 13, 14, 5, 6, 15, 16, 7, 8}, {0, 1, 2, 3}};
static const Binding kMoeExpertsGradient = {kMoeExpertsBackward, {0, 1, 2}, {}, {}, {}, true, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, {5, 6, 7, 8}};
static void AddMoeExperts() {
  PMO_BUILD_OP(pmo_moe_experts)
      .Inputs({"x", "expert_ids", "weights", "w1", "w2", "w1_codes@OPTIONAL", "w1_scales@OPTIONAL", "w1_codes_t@OPTIONAL", "w1_scales_t@OPTIONAL", "w2_codes@OPTIONAL", "w2_scales@OPTIONAL", "w2_codes_t@OPTIONAL", "w2_scales_t@OPTIONAL"})
      .Outputs({"y", "hidden", "pair_rows", "counts"})
      .Attrs({"x_trains: bool", "w1_trains: bool", "w2_trains: bool", "max_rows: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kMoeExpertsForward);
  PMO_BUILD_GRAD_OP(pmo_moe_experts)
      .Inputs({"x", "weights", "w1", "w2", "w1_codes@OPTIONAL", "w1_scales@OPTIONAL", "w2_codes@OPTIONAL", "w2_scales@OPTIONAL", "hidden", "pair_rows", "counts", "y@GRAD"})
      .Outputs({"x@GRAD", "weights@GRAD", "w1@GRAD", "w2@GRAD"})
      .Attrs({"x_trains: bool", "w1_trains: bool", "w2_trains: bool", "max_rows: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kMoeExpertsGradient);
}

static const Binding kMoeExpertsExtForward = {kMoeExpertsExt, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, {}, {}, {}, true, {14, 15, 5, 16, 17, 18, 19, 20, 21, 22, 6, 7, 23, 24, 8, 9, 25, 26, 27, 28, 29, 30, 31, 32, 10, 11, 33, 34, 12, 13}, {0, 1, 2, 3, 4}};
static const Binding kMoeExpertsExtGradient = {kMoeExpertsExtBackward, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, {}, {}, {}, true, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25}, {9, 11, 12, 13, 14, 15, 21, 22, 23, 24, 25}};
static void AddMoeExpertsExt() {
  PMO_BUILD_OP(pmo_moe_experts_ext)
      .Inputs({"x", "x_scales@OPTIONAL", "expert_ids", "weights", "w1", "w2", "b1@OPTIONAL", "b2@OPTIONAL", "w1_data@OPTIONAL", "w1_scales@OPTIONAL", "w1_data_t@OPTIONAL", "w1_scales_t@OPTIONAL", "w2_data@OPTIONAL", "w2_scales@OPTIONAL", "w2_data_t@OPTIONAL", "w2_scales_t@OPTIONAL", "shared_ids@OPTIONAL", "shared_weights@OPTIONAL", "shared_w1@OPTIONAL", "shared_w2@OPTIONAL", "shared_b1@OPTIONAL", "shared_b2@OPTIONAL", "shared_w1_data@OPTIONAL", "shared_w1_scales@OPTIONAL", "shared_w1_data_t@OPTIONAL", "shared_w1_scales_t@OPTIONAL", "shared_w2_data@OPTIONAL", "shared_w2_scales@OPTIONAL", "shared_w2_data_t@OPTIONAL", "shared_w2_scales_t@OPTIONAL"})
      .Outputs({"y", "hidden", "pair_rows", "counts", "shared_hidden"})
      .Attrs({"recipe: std::string", "activation: std::string", "limit: float", "alpha: float", "weigh_input: bool", "x_trains: bool", "w1_trains: bool", "w2_trains: bool", "shared_w1_trains: bool", "shared_w2_trains: bool", "biases_train: bool", "max_rows: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kMoeExpertsExtForward);
  PMO_BUILD_GRAD_OP(pmo_moe_experts_ext)
      .Inputs({"x", "x_scales@OPTIONAL", "weights", "w1", "w2", "b1@OPTIONAL", "b2@OPTIONAL", "w1_data@OPTIONAL", "w1_scales@OPTIONAL", "w2_data@OPTIONAL", "w2_scales@OPTIONAL", "shared_ids@OPTIONAL", "shared_weights@OPTIONAL", "shared_w1@OPTIONAL", "shared_w2@OPTIONAL", "shared_b1@OPTIONAL", "shared_b2@OPTIONAL", "shared_w1_data@OPTIONAL", "shared_w1_scales@OPTIONAL", "shared_w2_data@OPTIONAL", "shared_w2_scales@OPTIONAL", "hidden", "pair_rows", "counts", "shared_hidden", "y@GRAD"})
      .Outputs({"x@GRAD", "weights@GRAD", "w1@GRAD", "w2@GRAD", "b1@OPTIONAL@GRAD", "b2@OPTIONAL@GRAD", "shared_weights@OPTIONAL@GRAD", "shared_w1@OPTIONAL@GRAD", "shared_w2@OPTIONAL@GRAD", "shared_b1@OPTIONAL@GRAD", "shared_b2@OPTIONAL@GRAD"})
      .Attrs({"recipe: std::string", "activation: std::string", "limit: float", "alpha: float", "weigh_input: bool", "x_trains: bool", "w1_trains: bool", "w2_trains: bool", "shared_w1_trains: bool", "shared_w2_trains: bool", "biases_train: bool", "max_rows: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kMoeExpertsExtGradient);
}

static const Binding kMoeExpertsInferForward = {kMoeExpertsInfer, {0, 1, 2, 3, 4, 5, 6, 7, 8}, {}, {}, {}, true, {}, {}};
static void AddMoeExpertsInfer() {
  PMO_BUILD_OP(pmo_moe_experts_infer)
      .Inputs({"x", "x_scales@OPTIONAL", "expert_ids@OPTIONAL", "weights@OPTIONAL", "w1", "w1_scales@OPTIONAL", "b1@OPTIONAL", "w1_lora_a@OPTIONAL", "w1_lora_b@OPTIONAL", "w2", "w2_scales@OPTIONAL", "b2@OPTIONAL", "w2_lora_a@OPTIONAL", "w2_lora_b@OPTIONAL", "shared_ids@OPTIONAL", "shared_weights@OPTIONAL", "shared_w1@OPTIONAL", "shared_w1_scales@OPTIONAL", "shared_b1@OPTIONAL", "shared_w1_lora_a@OPTIONAL", "shared_w1_lora_b@OPTIONAL", "shared_w2@OPTIONAL", "shared_w2_scales@OPTIONAL", "shared_b2@OPTIONAL", "shared_w2_lora_a@OPTIONAL", "shared_w2_lora_b@OPTIONAL"})
      .Outputs({"y"})
      .Attrs({"recipe: std::string", "activation: std::string", "limit: float", "alpha: float", "weigh_input: bool", "lora_scale: float", "max_rows: int64_t", "dtype: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kMoeExpertsInferForward);
}

static const Binding kMoeExpertsFpropForward = {kMoeExpertsFprop, {0, 1, 2, 3, 4, 5, 6, 7}, {}, {}, {}, true, {}, {}};
static void AddMoeExpertsFprop() {
  PMO_BUILD_OP(pmo_moe_experts_fprop)
      .Inputs({"x", "x_scales@OPTIONAL", "expert_ids@OPTIONAL", "weights@OPTIONAL", "addend@OPTIONAL", "w1", "w1_scales@OPTIONAL", "b1@OPTIONAL", "w1_lora_a@OPTIONAL", "w1_lora_b@OPTIONAL", "w2", "w2_scales@OPTIONAL", "b2@OPTIONAL", "w2_lora_a@OPTIONAL", "w2_lora_b@OPTIONAL"})
      .Outputs({"y", "hidden", "pair_rows", "counts", "lora_rows"})
      .Attrs({"recipe: std::string", "activation: std::string", "limit: float", "alpha: float", "weigh_input: bool", "lora_scale: float", "max_rows: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kMoeExpertsFpropForward);
}

static const Binding kMoeExpertsDgradForward = {kMoeExpertsDgrad, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, {}, {}, {}, true, {}, {}};
static void AddMoeExpertsDgrad() {
  PMO_BUILD_OP(pmo_moe_experts_dgrad)
      .Inputs({"x@OPTIONAL", "weights@OPTIONAL", "w1", "w1_scales@OPTIONAL", "b1@OPTIONAL", "w1_lora_a@OPTIONAL", "w1_lora_b@OPTIONAL", "w2", "w2_scales@OPTIONAL", "b2@OPTIONAL", "w2_lora_a@OPTIONAL", "w2_lora_b@OPTIONAL", "hidden", "pair_rows@OPTIONAL", "counts@OPTIONAL", "lora_rows@OPTIONAL", "y_grad", "y_grad_scales@OPTIONAL", "addend@OPTIONAL"})
      .Outputs({"x_grad", "weights_grad", "b1_grad", "b2_grad", "w1_lora_a_grad", "w1_lora_b_grad", "w2_lora_a_grad", "w2_lora_b_grad", "hidden_grad", "hidden_grad_scales", "activated", "activated_scales"})
      .Attrs({"recipe: std::string", "activation: std::string", "limit: float", "alpha: float", "weigh_input: bool", "lora_scale: float", "x_trains: bool", "w1_trains: bool", "w2_trains: bool", "biases_train: bool", "lora_trains: bool", "caller: std::string"})
      .PMO_SET_CALLBACKS(kMoeExpertsDgradForward);
}

static const Binding kMoeExpertsWgradForward = {kMoeExpertsWgrad, {0, 1, 2, 3, 4}, {}, {}, {6}, true, {}, {}};
static void AddMoeExpertsWgrad() {
  PMO_BUILD_OP(pmo_moe_experts_wgrad)
      .Inputs({"tokens", "token_scales@OPTIONAL", "kept", "kept_scales", "pair_rows@OPTIONAL", "counts@OPTIONAL", "out"})
      .Outputs({"weight_grad"})
      .Attrs({"recipe: std::string", "num_rows: int64_t", "tokens_first: bool", "accumulate: bool", "caller: std::string"})
      .SetInplaceMap({{"out", "weight_grad"}})
      .PMO_SET_CALLBACKS(kMoeExpertsWgradForward);
}

static const Binding kFusedActQuantForward = {kFusedActQuant, {0, 1, 2}, {}, {}, {}, false, {}, {}};
static void AddFusedActQuant() {
  PMO_BUILD_OP(pmo_fused_act_quant)
      .Inputs({"x"})
      .Outputs({"codes", "scales"})
      .Attrs({"transpose_output: bool", "padding_last_dim_to_8x: bool", "using_pow2_scaling: bool"})
      .PMO_SET_CALLBACKS(kFusedActQuantForward);
}

static const Binding kFusedActDequantTransposeActQuantForward = {kFusedActDequantTransposeActQuant, {0, 1}, {}, {}, {}, false, {}, {}};
static void AddFusedActDequantTransposeActQuant() {
  PMO_BUILD_OP(pmo_fused_act_dequant_transpose_act_quant)
      .Inputs({"x", "xscale"})
      .Outputs({"codes", "scales"})
      .Attrs({"padding_last_dim_to_8x: bool", "using_pow2_scaling: bool"})
      .PMO_SET_CALLBACKS(kFusedActDequantTransposeActQuantForward);
}

static const Binding kActDequantForward = {kActDequant, {0}, {}, {}, {}, true, {}, {}};
static void AddActDequant() {
  PMO_BUILD_OP(pmo_act_dequant)
      .Inputs({"x", "xscale"})
      .Outputs({"out"})
      .Attrs({"caller: std::string"})
      .PMO_SET_CALLBACKS(kActDequantForward);
}

static const Binding kFusedSpaqForward = {kFusedSpaq, {0}, {}, {}, {}, false, {}, {}};
static void AddFusedSpaq() {
  PMO_BUILD_OP(pmo_fused_spaq)
      .Inputs({"x", "prob@OPTIONAL"})
      .Outputs({"codes", "scales"})
      .Attrs({"using_pow2_scaling: bool"})
      .PMO_SET_CALLBACKS(kFusedSpaqForward);
}

static const Binding kFusedSwigluActQuantForward = {kFusedSwigluActQuant, {0, 1, 2, 3}, {}, {}, {}, false, {}, {}};
static void AddFusedSwigluActQuant() {
  PMO_BUILD_OP(pmo_fused_swiglu_act_quant)
      .Inputs({"x", "y@OPTIONAL"})
      .Outputs({"codes", "scales"})
      .Attrs({"transpose_output: bool", "to_e4m3: bool", "using_pow2_scaling: bool", "padding_last_dim_to_8x: bool"})
      .PMO_SET_CALLBACKS(kFusedSwigluActQuantForward);
}

static const Binding kSwigluProbsBwdForward = {kSwigluProbsBwd, {0}, {}, {}, {}, true, {}, {}};
static void AddSwigluProbsBwd() {
  PMO_BUILD_OP(pmo_swiglu_probs_bwd)
      .Inputs({"o1", "do2_s", "unzipped_probs"})
      .Outputs({"do1", "probs_grad", "o2_s"})
      .Attrs({"caller: std::string"})
      .PMO_SET_CALLBACKS(kSwigluProbsBwdForward);
}

static const Binding kSwigluProbsBwdInPlaceForward = {kSwigluProbsBwdInPlace, {0}, {}, {}, {0, 1}, true, {}, {}};
static void AddSwigluProbsBwdInPlace() {
  PMO_BUILD_OP(pmo_swiglu_probs_bwd_in_place)
      .Inputs({"o1", "do2_s", "unzipped_probs"})
      .Outputs({"probs_grad", "do1", "o2_s"})
      .Attrs({"caller: std::string"})
      .SetInplaceMap({{"o1", "do1"}, {"do2_s", "o2_s"}})
      .PMO_SET_CALLBACKS(kSwigluProbsBwdInPlaceForward);
}

static const Binding kFusedStackQuantForward = {kFusedStackQuant, {}, {}, {}, {}, false, {}, {}};
static void AddFusedStackQuant() {
  PMO_BUILD_OP(pmo_fused_stack_quant)
      .Inputs({"x@VECTOR"})
      .Outputs({"codes", "scales"})
      .Attrs({})
      .PMO_SET_CALLBACKS(kFusedStackQuantForward);
}

static const Binding kExchangeLayoutForward = {kExchangeLayout, {0, 1, 2}, {}, {}, {}, true, {}, {}};
static void AddExchangeLayout() {
  PMO_BUILD_OP(pmo_exchange_layout)
      .Inputs({"topk_idx"})
      .Outputs({"num_tokens_per_rank", "num_tokens_per_expert", "is_token_in_rank"})
      .Attrs({"num_experts: int64_t", "num_ranks: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kExchangeLayoutForward);
}

static const Binding kExchangePackForward = {kExchangePack, {0, 1, 2}, {}, {}, {}, true, {}, {}};
static void AddExchangePack() {
  PMO_BUILD_OP(pmo_exchange_pack)
      .Inputs({"x", "x_scales@OPTIONAL", "is_token_in_rank", "topk_idx@OPTIONAL", "topk_weights@OPTIONAL"})
      .Outputs({"rows", "row_scales", "row_ids", "row_weights", "rowmap"})
      .Attrs({"num_tokens_per_rank: std::vector<int64_t>", "experts_per_rank: int64_t", "caller: std::string"})
      .PMO_SET_CALLBACKS(kExchangePackForward);
}

static const Binding kExchangeSumForward = {kExchangeSum, {0}, {}, {}, {2}, true, {}, {}};
static void AddExchangeSum() {
  PMO_BUILD_OP(pmo_exchange_sum)
      .Inputs({"rows", "rowmap", "out"})
      .Outputs({"result"})
      .Attrs({"caller: std::string"})
      .SetInplaceMap({{"out", "result"}})
      .PMO_SET_CALLBACKS(kExchangeSumForward);
}

const std::unordered_map<std::string_view, Operator> kOperators = {
    {"pmo_moe_gate_dispatch", {"iib", &kMoeGateDispatchForward, &kMoeGateDispatchGradient, AddMoeGateDispatch}},
    {"pmo_moe_gate_dispatch_vjp", {"iibi", &kMoeGateDispatchGradForward, nullptr, AddMoeGateDispatchGrad}},
    {"pmo_moe_gate_dispatch_permute", {"iii", &kMoeGateDispatchPermuteForward, &kMoeGateDispatchPermuteGradient, AddMoeGateDispatchPermute}},
    {"pmo_moe_gate_dispatch_permute_vjp", {"iii", &kMoeGateDispatchPermuteGradForward, nullptr, AddMoeGateDispatchPermuteGrad}},
    {"pmo_moe_gate_dispatch_partial_nosoftmaxtopk", {"iiibiib", &kMoeGateDispatchPartialNosoftmaxtopkForward, &kMoeGateDispatchPartialNosoftmaxtopkGradient, AddMoeGateDispatchPartialNosoftmaxtopk}},
    {"pmo_moe_gate_dispatch_partial_nosoftmaxtopk_vjp", {"iibii", &kMoeGateDispatchPartialNosoftmaxtopkGradForward, nullptr, AddMoeGateDispatchPartialNosoftmaxtopkGrad}},
    {"pmo_moe_combine", {"", &kMoeCombineForward, &kMoeCombineGradient, AddMoeCombine}},
    {"pmo_moe_combine_vjp", {"", &kMoeCombineGradForward, nullptr, AddMoeCombineGrad}},
    {"pmo_moe_combine_no_weight", {"f", &kMoeCombineNoWeightForward, &kMoeCombineNoWeightGradient, AddMoeCombineNoWeight}},
    {"pmo_moe_combine_no_weight_vjp", {"f", &kMoeCombineNoWeightGradForward, nullptr, AddMoeCombineNoWeightGrad}},
    {"pmo_cal_aux_loss", {"ibif", &kCalAuxLossForward, &kCalAuxLossGradient, AddCalAuxLoss}},
    {"pmo_cal_aux_loss_vjp", {"ibi", &kCalAuxLossGradForward, nullptr, AddCalAuxLossGrad}},
    {"pmo_fused_rms_norm_ext", {"f", &kFusedRmsNormExtForward, &kFusedRmsNormExtGradient, AddFusedRmsNormExt}},
    {"pmo_fused_rms_norm_ext_vjp", {"f", &kFusedRmsNormExtGradForward, nullptr, AddFusedRmsNormExtGrad}},
    {"pmo_expand_modality_expert_id", {"iiib", &kExpandModalityExpertIdForward, nullptr, AddExpandModalityExpertId}},
    {"pmo_build_src_rank_and_local_expert_id", {"li", &kBuildSrcRankAndLocalExpertIdForward, nullptr, AddBuildSrcRankAndLocalExpertId}},
    {"pmo_moe_limit_capacity", {"ifs", &kMoeLimitCapacityForward, nullptr, AddMoeLimitCapacity}},
    {"pmo_moe_limit_masked_capacity", {"ifs", &kMoeLimitMaskedCapacityForward, nullptr, AddMoeLimitMaskedCapacity}},
    {"pmo_int_bincount", {"iii", &kIntBincountForward, nullptr, AddIntBincount}},
    {"pmo_moe_route", {"isbffiii", &kMoeRouteForward, &kMoeRouteGradient, AddMoeRoute}},
    {"pmo_moe_sequence_aux_loss", {"isfs", &kMoeSequenceAuxLossForward, &kMoeSequenceAuxLossGradient, AddMoeSequenceAuxLoss}},
    {"pmo_moe_router", {"isbffiiibfbbbs", &kMoeRouterForward, &kMoeRouterGradient, AddMoeRouter}},
    {"pmo_moe_router_infer", {"isbffiiibfbs", &kMoeRouterInferForward, nullptr, AddMoeRouterInfer}},
    {"pmo_moe_update_bias", {"f", &kMoeUpdateBiasForward, nullptr, AddMoeUpdateBias}},
    {"pmo_moe_permute", {"ilibbbis", &kMoePermuteForward, &kMoePermuteGradient, AddMoePermute}},
    {"pmo_moe_unpermute", {"iis", &kMoeUnpermuteForward, &kMoeUnpermuteGradient, AddMoeUnpermute}},
    {"pmo_moe_unpermute_weighted", {"iis", &kMoeUnpermuteWeightedForward, &kMoeUnpermuteWeightedGradient, AddMoeUnpermuteWeighted}},
    {"pmo_tokens_unzip_stable", {"iilib", &kTokensUnzipStableForward, nullptr, AddTokensUnzipStable}},
    {"pmo_tokens_unzip", {"iii", &kTokensUnzipForward, nullptr, AddTokensUnzip}},
    {"pmo_tokens_guided_unzip", {"ii", &kTokensGuidedUnzipForward, nullptr, AddTokensGuidedUnzip}},
    {"pmo_probs_topk_guided_unzip", {"iii", &kProbsTopkGuidedUnzipForward, nullptr, AddProbsTopkGuidedUnzip}},
    {"pmo_tokens_unzip_gather", {"ili", &kTokensUnzipGatherForward, nullptr, AddTokensUnzipGather}},
    {"pmo_regroup_tokens", {"ii", &kRegroupTokensForward, nullptr, AddRegroupTokens}},
    {"pmo_tokens_zip", {"ii", &kTokensZipForward, nullptr, AddTokensZip}},
    {"pmo_tokens_weighted_zip", {"ii", &kTokensWeightedZipForward, nullptr, AddTokensWeightedZip}},
    {"pmo_tokens_zip_unique_add", {"iis", &kTokensZipUniqueAddForward, nullptr, AddTokensZipUniqueAdd}},
    {"pmo_tokens_zip_prob", {"", &kTokensZipProbForward, nullptr, AddTokensZipProb}},
    {"pmo_tokens_zip_prob_seq_subbatch", {"is", &kTokensZipProbSeqSubbatchForward, nullptr, AddTokensZipProbSeqSubbatch}},
    {"pmo_tokens_unzip_slice", {"iiiiis", &kTokensUnzipSliceForward, nullptr, AddTokensUnzipSlice}},
    {"pmo_merge_subbatch_cast", {"i", &kMergeSubbatchCastForward, nullptr, AddMergeSubbatchCast}},
    {"pmo_fused_topk_to_multihot", {"iiis", &kFusedTopkToMultihotForward, nullptr, AddFusedTopkToMultihot}},
    {"pmo_fused_multihot_prob_backto_topk", {"iii", &kFusedMultihotProbBacktoTopkForward, nullptr, AddFusedMultihotProbBacktoTopk}},
    {"pmo_te_permute_by_index", {"is", &kTePermuteByIndexForward, &kTePermuteByIndexGradient, AddTePermuteByIndex}},
    {"pmo_te_permute_by_mask", {"liis", &kTePermuteByMaskForward, &kTePermuteByMaskGradient, AddTePermuteByMask}},
    {"pmo_te_permute_by_map", {"is", &kTePermuteByMapForward, nullptr, AddTePermuteByMap}},
    {"pmo_te_unpermute", {"lbs", &kTeUnpermuteForward, &kTeUnpermuteGradient, AddTeUnpermute}},
    {"pmo_te_unpermute_weighted", {"lbs", &kTeUnpermuteWeightedForward, &kTeUnpermuteWeightedGradient, AddTeUnpermuteWeighted}},
    {"pmo_te_sort_chunks", {"s", &kTeSortChunksForward, &kTeSortChunksGradient, AddTeSortChunks}},
    {"pmo_te_topk", {"ibfsbiis", &kTeTopkForward, &kTeTopkGradient, AddTeTopk}},
    {"pmo_te_aux_scores", {"isbs", &kTeAuxScoresForward, &kTeAuxScoresGradient, AddTeAuxScores}},
    {"pmo_te_aux_loss", {"iiifs", &kTeAuxLossForward, &kTeAuxLossGradient, AddTeAuxLoss}},
    {"pmo_fp8_quant_blockwise", {"fbbbbbsss", &kFp8QuantBlockwiseForward, nullptr, AddFp8QuantBlockwise}},
    {"pmo_fused_act_dequant", {"", &kFusedActDequantForward, nullptr, AddFusedActDequant}},
    {"pmo_fused_weighted_swiglu_act_quant", {"b", &kFusedWeightedSwigluActQuantForward, nullptr, AddFusedWeightedSwigluActQuant}},
    {"pmo_fused_swiglu_weighted_bwd", {"", &kFusedSwigluWeightedBwdForward, nullptr, AddFusedSwigluWeightedBwd}},
    {"pmo_fused_stack_transpose_quant", {"b", &kFusedStackTransposeQuantForward, nullptr, AddFusedStackTransposeQuant}},
    {"pmo_stack_quant", {"bbbbs", &kStackQuantForward, nullptr, AddStackQuant}},
    {"pmo_transpose_split_quant", {"bbs", &kTransposeSplitQuantForward, nullptr, AddTransposeSplitQuant}},
    {"pmo_moe_gate_dispatch_and_quant", {"iibb", &kMoeGateDispatchAndQuantForward, nullptr, AddMoeGateDispatchAndQuant}},
    {"pmo_swiglu", {"s", &kSwigluForward, &kSwigluGradient, AddSwiglu}},
    {"pmo_weighted_swiglu", {"s", &kWeightedSwigluForward, &kWeightedSwigluGradient, AddWeightedSwiglu}},
    {"pmo_clamped_swiglu", {"fsfs", &kClampedSwigluForward, &kClampedSwigluGradient, AddClampedSwiglu}},
    {"pmo_clamped_swiglu_bwd", {"fbsfs", &kClampedSwigluBwdForward, nullptr, AddClampedSwigluBwd}},
    {"pmo_clamped_swiglu_quant", {"bbfs", &kClampedSwigluQuantForward, nullptr, AddClampedSwigluQuant}},
    {"pmo_grouped_matmul", {"lbbbs", &kGroupedMatmulForward, &kGroupedMatmulGradient, AddGroupedMatmul}},
    {"pmo_grouped_dgrad", {"lbs", &kGroupedDgradForward, nullptr, AddGroupedDgrad}},
    {"pmo_grouped_linear", {"lbbbs", &kGroupedLinearForward, &kGroupedLinearGradient, AddGroupedLinear}},
    {"pmo_grouped_linear_into", {"lbbs", &kGroupedLinearIntoForward, nullptr, AddGroupedLinearInto}},
    {"pmo_grouped_wgrad", {"lis", &kGroupedWgradForward, nullptr, AddGroupedWgrad}},
    {"pmo_grouped_wgrad_into", {"lbs", &kGroupedWgradIntoForward, nullptr, AddGroupedWgradInto}},
    {"pmo_batched_gemm", {"lbb", &kBatchedGemmForward, &kBatchedGemmGradient, AddBatchedGemm}},
    {"pmo_fp8_grouped_linear", {"lbis", &kFp8GroupedLinearForward, nullptr, AddFp8GroupedLinear}},
    {"pmo_fp8_grouped_dgrad", {"lbis", &kFp8GroupedDgradForward, nullptr, AddFp8GroupedDgrad}},
    {"pmo_fp8_grouped_linear_into", {"lbbs", &kFp8GroupedLinearIntoForward, nullptr, AddFp8GroupedLinearInto}},
    {"pmo_fp8_grouped_wgrad", {"lis", &kFp8GroupedWgradForward, nullptr, AddFp8GroupedWgrad}},
    {"pmo_fp8_grouped_wgrad_into", {"lbs", &kFp8GroupedWgradIntoForward, nullptr, AddFp8GroupedWgradInto}},
    {"pmo_fp8_gemm", {"bbis", &kFp8GemmForward, nullptr, AddFp8Gemm}},
    {"pmo_fp8_gemm_into", {"bbbs", &kFp8GemmIntoForward, nullptr, AddFp8GemmInto}},
    {"pmo_fp8_labelled_gemm", {"s", &kFp8LabelledGemmForward, nullptr, AddFp8LabelledGemm}},
    {"pmo_labelled_gemm", {"bs", &kLabelledGemmForward, nullptr, AddLabelledGemm}},
    {"pmo_fp8_masked_gemm", {"s", &kFp8MaskedGemmForward, nullptr, AddFp8MaskedGemm}},
    {"pmo_fp8_grouped_quant", {"lssbbs", &kFp8GroupedQuantForward, nullptr, AddFp8GroupedQuant}},
    {"pmo_fp8_weight_quant", {"s", &kFp8WeightQuantForward, nullptr, AddFp8WeightQuant}},
    {"pmo_moe_router_infer_ext", {"isbffiiibfbfbs", &kMoeRouterInferExtForward, nullptr, AddMoeRouterInferExt}},
    {"pmo_fp8_weight_refresh", {"ss", &kFp8WeightRefreshForward, nullptr, AddFp8WeightRefresh}},
    {"pmo_fp8_weights_refresh", {"sls", &kFp8WeightsRefreshForward, nullptr, AddFp8WeightsRefresh}},
    {"pmo_rounded_weights_refresh", {"ls", &kRoundedWeightsRefreshForward, nullptr, AddRoundedWeightsRefresh}},
    {"pmo_as_cast_of", {"s", &kAsCastOfForward, &kAsCastOfGradient, AddAsCastOf}},
    {"pmo_fp8_transpose", {"s", &kFp8TransposeForward, nullptr, AddFp8Transpose}},
    {"pmo_moe_experts", {"bbbis", &kMoeExpertsForward, &kMoeExpertsGradient, AddMoeExperts}},
    {"pmo_moe_experts_ext", {"ssffbbbbbbbis", &kMoeExpertsExtForward, &kMoeExpertsExtGradient, AddMoeExpertsExt}},
    {"pmo_moe_experts_infer", {"ssffbfiis", &kMoeExpertsInferForward, nullptr, AddMoeExpertsInfer}},
    {"pmo_moe_experts_fprop", {"ssffbfis", &kMoeExpertsFpropForward, nullptr, AddMoeExpertsFprop}},
    {"pmo_moe_experts_dgrad", {"ssffbfbbbbbs", &kMoeExpertsDgradForward, nullptr, AddMoeExpertsDgrad}},
    {"pmo_moe_experts_wgrad", {"sibbs", &kMoeExpertsWgradForward, nullptr, AddMoeExpertsWgrad}},
    {"pmo_fused_act_quant", {"bbb", &kFusedActQuantForward, nullptr, AddFusedActQuant}},
    {"pmo_fused_act_dequant_transpose_act_quant", {"bb", &kFusedActDequantTransposeActQuantForward, nullptr, AddFusedActDequantTransposeActQuant}},
    {"pmo_act_dequant", {"s", &kActDequantForward, nullptr, AddActDequant}},
    {"pmo_fused_spaq", {"b", &kFusedSpaqForward, nullptr, AddFusedSpaq}},
    {"pmo_fused_swiglu_act_quant", {"bbbb", &kFusedSwigluActQuantForward, nullptr, AddFusedSwigluActQuant}},
    {"pmo_swiglu_probs_bwd", {"s", &kSwigluProbsBwdForward, nullptr, AddSwigluProbsBwd}},
    {"pmo_swiglu_probs_bwd_in_place", {"s", &kSwigluProbsBwdInPlaceForward, nullptr, AddSwigluProbsBwdInPlace}},
    {"pmo_fused_stack_quant", {"", &kFusedStackQuantForward, nullptr, AddFusedStackQuant}},
    {"pmo_exchange_layout", {"iis", &kExchangeLayoutForward, nullptr, AddExchangeLayout}},
    {"pmo_exchange_pack", {"lis", &kExchangePackForward, nullptr, AddExchangePack}},
    {"pmo_exchange_sum", {"s", &kExchangeSumForward, nullptr, AddExchangeSum}},
};

}  // namespace pmo
