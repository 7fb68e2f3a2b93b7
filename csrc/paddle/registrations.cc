// Generated from ops.yaml by tools/generate.py. Do not edit.
// clang-format off
#include "generated/ops.h"
#include "paddle/adapter.h"

static const pmo::Binding kMoeGateDispatchForward = {pmo::kMoeGateDispatch, {0, 1, 2}, {0, 1}, {}};
PD_BUILD_OP(pmo_moe_gate_dispatch)
    .Inputs({"x", "gate_logits", "corr_bias@OPTIONAL"})
    .Outputs({"y", "combine_weights", "scatter_index", "expert_offset", "expert_id", "x_stand_in", "gate_logits_stand_in"})
    .Attrs({"k: int64_t", "capacity: int64_t", "use_pad: bool"})
    .PMO_SET_CALLBACKS(kMoeGateDispatchForward);

static const pmo::Binding kMoeGateDispatchGradient = {pmo::kMoeGateDispatchBackward, {}, {}, {0, 1}};
PD_BUILD_GRAD_OP(pmo_moe_gate_dispatch)
    .Inputs({"x_stand_in", "gate_logits_stand_in", "combine_weights", "scatter_index", "expert_id", "y@GRAD", "combine_weights@GRAD"})
    .Outputs({"x@GRAD", "gate_logits@GRAD"})
    .Attrs({"k: int64_t", "capacity: int64_t", "use_pad: bool"})
    .PMO_SET_CALLBACKS(kMoeGateDispatchGradient);

static const pmo::Binding kMoeGateDispatchGradForward = {pmo::kMoeGateDispatchGrad, {0, 1, 2, 3}, {}, {}};
PD_BUILD_OP(pmo_moe_gate_dispatch_vjp)
    .Inputs({"combine_weights", "scatter_index", "expert_id", "y_grad", "combine_weights_grad@OPTIONAL"})
    .Outputs({"x_grad", "gate_logits_grad"})
    .Attrs({"k: int64_t", "capacity: int64_t", "use_pad: bool", "num_experts: int64_t"})
    .PMO_SET_CALLBACKS(kMoeGateDispatchGradForward);

static const pmo::Binding kMoeGateDispatchPermuteForward = {pmo::kMoeGateDispatchPermute, {0, 1, 2}, {0, 1}, {}};
PD_BUILD_OP(pmo_moe_gate_dispatch_permute)
    .Inputs({"x", "gate_logits", "corr_bias@OPTIONAL"})
    .Outputs({"y", "combine_weights", "scatter_index", "expert_offset", "expert_id", "x_stand_in", "gate_logits_stand_in"})
    .Attrs({"k: int64_t", "capacity: int64_t", "world_size: int64_t"})
    .PMO_SET_CALLBACKS(kMoeGateDispatchPermuteForward);

static const pmo::Binding kMoeGateDispatchPermuteGradient = {pmo::kMoeGateDispatchPermuteBackward, {1, 2}, {}, {0, 1}};
PD_BUILD_GRAD_OP(pmo_moe_gate_dispatch_permute)
    .Inputs({"x_stand_in", "gate_logits_stand_in", "combine_weights", "scatter_index", "expert_id", "y@GRAD", "combine_weights@GRAD"})
    .Outputs({"x@GRAD", "gate_logits@GRAD"})
    .Attrs({"k: int64_t", "capacity: int64_t", "world_size: int64_t"})
    .PMO_SET_CALLBACKS(kMoeGateDispatchPermuteGradient);

static const pmo::Binding kMoeGateDispatchPermuteGradForward = {pmo::kMoeGateDispatchPermuteGrad, {0, 1, 2}, {}, {}};
PD_BUILD_OP(pmo_moe_gate_dispatch_permute_vjp)
    .Inputs({"combine_weights", "scatter_index", "expert_id", "y_grad", "combine_weights_grad@OPTIONAL"})
    .Outputs({"x_grad", "gate_logits_grad"})
    .Attrs({"k: int64_t", "capacity: int64_t", "world_size: int64_t"})
    .PMO_SET_CALLBACKS(kMoeGateDispatchPermuteGradForward);

static const pmo::Binding kMoeGateDispatchPartialNosoftmaxtopkForward = {pmo::kMoeGateDispatchPartialNosoftmaxtopk, {0, 1, 2, 3, 4, 5, 6}, {0}, {}};
PD_BUILD_OP(pmo_moe_gate_dispatch_partial_nosoftmaxtopk)
    .Inputs({"x", "combine_weights", "expert_id"})
    .Outputs({"y", "combine_weights_out", "scatter_index", "scatter_index_rev", "expert_offset", "expert_nums_local", "x_stand_in"})
    .Attrs({"k: int64_t", "capacity: int64_t", "num_experts: int64_t", "use_pad: bool", "expert_start_index: int64_t", "expert_end_index: int64_t", "reverse_token_drop: bool"})
    .PMO_SET_CALLBACKS(kMoeGateDispatchPartialNosoftmaxtopkForward);

static const pmo::Binding kMoeGateDispatchPartialNosoftmaxtopkGradient = {pmo::kMoeGateDispatchPartialBackward, {}, {}, {0}};
PD_BUILD_GRAD_OP(pmo_moe_gate_dispatch_partial_nosoftmaxtopk)
    .Inputs({"x_stand_in", "combine_weights_out", "scatter_index", "y@GRAD", "combine_weights_out@GRAD"})
    .Outputs({"x@GRAD", "combine_weights@GRAD"})
    .Attrs({"k: int64_t", "capacity: int64_t", "num_experts: int64_t", "use_pad: bool", "expert_start_index: int64_t", "expert_end_index: int64_t", "reverse_token_drop: bool"})
    .PMO_SET_CALLBACKS(kMoeGateDispatchPartialNosoftmaxtopkGradient);

static const pmo::Binding kMoeGateDispatchPartialNosoftmaxtopkGradForward = {pmo::kMoeGateDispatchPartialNosoftmaxtopkGrad, {0, 1, 2, 3, 4}, {}, {}};
PD_BUILD_OP(pmo_moe_gate_dispatch_partial_nosoftmaxtopk_vjp)
    .Inputs({"combine_weights_out", "scatter_index", "scatter_index_rev", "expert_offset", "expert_nums_local", "y_grad", "combine_weights_out_grad@OPTIONAL"})
    .Outputs({"x_grad", "combine_weights_grad"})
    .Attrs({"k: int64_t", "capacity: int64_t", "use_pad: bool", "expert_start_index: int64_t", "expert_end_index: int64_t"})
    .PMO_SET_CALLBACKS(kMoeGateDispatchPartialNosoftmaxtopkGradForward);

static const pmo::Binding kMoeCombineForward = {pmo::kMoeCombine, {}, {}, {}};
PD_BUILD_OP(pmo_moe_combine)
    .Inputs({"x", "combine_weights", "scatter_index"})
    .Outputs({"y"})
    .Attrs({})
    .PMO_SET_CALLBACKS(kMoeCombineForward);

static const pmo::Binding kMoeCombineGradient = {pmo::kMoeCombineBackward, {}, {}, {}};
PD_BUILD_GRAD_OP(pmo_moe_combine)
    .Inputs({"x", "combine_weights", "scatter_index", "y@GRAD"})
    .Outputs({"x@GRAD", "combine_weights@GRAD"})
    .Attrs({})
    .PMO_SET_CALLBACKS(kMoeCombineGradient);

static const pmo::Binding kMoeCombineGradForward = {pmo::kMoeCombineGrad, {}, {}, {}};
PD_BUILD_OP(pmo_moe_combine_vjp)
    .Inputs({"x", "combine_weights", "scatter_index", "y_grad"})
    .Outputs({"x_grad", "weight_terms"})
    .Attrs({})
    .PMO_SET_CALLBACKS(kMoeCombineGradForward);

static const pmo::Binding kMoeCombineNoWeightForward = {pmo::kMoeCombineNoWeight, {0}, {0}, {}};
PD_BUILD_OP(pmo_moe_combine_no_weight)
    .Inputs({"x", "combine_weight", "scatter_index"})
    .Outputs({"y", "x_stand_in"})
    .Attrs({"epsilon: float"})
    .PMO_SET_CALLBACKS(kMoeCombineNoWeightForward);

static const pmo::Binding kMoeCombineNoWeightGradient = {pmo::kMoeCombineNoWeightGrad, {0}, {}, {0}};
PD_BUILD_GRAD_OP(pmo_moe_combine_no_weight)
    .Inputs({"x_stand_in", "combine_weight", "scatter_index", "y@GRAD"})
    .Outputs({"x@GRAD"})
    .Attrs({"epsilon: float"})
    .PMO_SET_CALLBACKS(kMoeCombineNoWeightGradient);

static const pmo::Binding kMoeCombineNoWeightGradForward = {pmo::kMoeCombineNoWeightGrad, {0}, {}, {}};
PD_BUILD_OP(pmo_moe_combine_no_weight_vjp)
    .Inputs({"x", "combine_weight", "scatter_index", "y_grad"})
    .Outputs({"x_grad"})
    .Attrs({"epsilon: float"})
    .PMO_SET_CALLBACKS(kMoeCombineNoWeightGradForward);

static const pmo::Binding kCalAuxLossForward = {pmo::kCalAuxLoss, {0, 1, 2, 3}, {0}, {}};
PD_BUILD_OP(pmo_cal_aux_loss)
    .Inputs({"gate_prob", "dispatch_mask", "tokens_mask@OPTIONAL", "dispatch_tokens_mask@OPTIONAL"})
    .Outputs({"l_aux_loss", "seqlen_float", "ce", "gate_prob_stand_in"})
    .Attrs({"num_experts: int64_t", "use_group: bool", "moe_k: int64_t", "clip_min: float"})
    .PMO_SET_CALLBACKS(kCalAuxLossForward);

static const pmo::Binding kCalAuxLossGradient = {pmo::kCalAuxLossGrad, {0, 1, 2}, {}, {0}};
PD_BUILD_GRAD_OP(pmo_cal_aux_loss)
    .Inputs({"gate_prob_stand_in", "seqlen_float", "ce", "l_aux_loss@GRAD"})
    .Outputs({"gate_prob@GRAD"})
    .Attrs({"num_experts: int64_t", "use_group: bool", "moe_k: int64_t", "clip_min: float"})
    .PMO_SET_CALLBACKS(kCalAuxLossGradient);

static const pmo::Binding kCalAuxLossGradForward = {pmo::kCalAuxLossGrad, {0, 1, 2}, {}, {}};
PD_BUILD_OP(pmo_cal_aux_loss_vjp)
    .Inputs({"gate_prob", "seqlen_float", "ce", "l_aux_loss_grad"})
    .Outputs({"gate_prob_grad"})
    .Attrs({"num_experts: int64_t", "use_group: bool", "moe_k: int64_t"})
    .PMO_SET_CALLBACKS(kCalAuxLossGradForward);

static const pmo::Binding kFusedRmsNormExtForward = {pmo::kFusedRmsNormExt, {0}, {}, {}};
PD_BUILD_OP(pmo_fused_rms_norm_ext)
    .Inputs({"x", "scale"})
    .Outputs({"y", "invvar"})
    .Attrs({"epsilon: float"})
    .PMO_SET_CALLBACKS(kFusedRmsNormExtForward);

static const pmo::Binding kFusedRmsNormExtGradient = {pmo::kFusedRmsNormExtGrad, {0}, {}, {}};
PD_BUILD_GRAD_OP(pmo_fused_rms_norm_ext)
    .Inputs({"x", "scale", "invvar", "y@GRAD"})
    .Outputs({"x@GRAD", "scale@GRAD"})
    .Attrs({"epsilon: float"})
    .PMO_SET_CALLBACKS(kFusedRmsNormExtGradient);

static const pmo::Binding kFusedRmsNormExtGradForward = {pmo::kFusedRmsNormExtGrad, {0}, {}, {}};
PD_BUILD_OP(pmo_fused_rms_norm_ext_vjp)
    .Inputs({"x", "scale", "invvar", "y_grad"})
    .Outputs({"x_grad", "scale_grad"})
    .Attrs({"epsilon: float"})
    .PMO_SET_CALLBACKS(kFusedRmsNormExtGradForward);

static const pmo::Binding kExpandModalityExpertIdForward = {pmo::kExpandModalityExpertId, {0, 1, 2, 3}, {}, {}};
PD_BUILD_OP(pmo_expand_modality_expert_id)
    .Inputs({"expert_id"})
    .Outputs({"expert_id_out"})
    .Attrs({"num_expert_per_modality: int64_t", "group_size: int64_t", "modality_offset: int64_t", "is_group_expert: bool"})
    .PMO_SET_CALLBACKS(kExpandModalityExpertIdForward);

static const pmo::Binding kBuildSrcRankAndLocalExpertIdForward = {pmo::kBuildSrcRankAndLocalExpertId, {0, 1}, {}, {}};
PD_BUILD_OP(pmo_build_src_rank_and_local_expert_id)
    .Inputs({"expert_num_global_tensor"})
    .Outputs({"src_rank", "local_expert_id"})
    .Attrs({"expert_num_global: std::vector<int64_t>", "num_local_experts: int64_t"})
    .PMO_SET_CALLBACKS(kBuildSrcRankAndLocalExpertIdForward);

static const pmo::Binding kIntBincountForward = {pmo::kIntBincount, {0, 1, 2}, {}, {}};
PD_BUILD_OP(pmo_int_bincount)
    .Inputs({"x"})
    .Outputs({"out"})
    .Attrs({"low: int64_t", "high: int64_t", "dtype: int64_t"})
    .PMO_SET_CALLBACKS(kIntBincountForward);
