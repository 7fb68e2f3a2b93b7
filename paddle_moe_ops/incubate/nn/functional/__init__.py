# Generated from ops.yaml by tools/generate.py. Do not edit.
"""Mixture-of-Experts operators, with the signatures of `paddle.incubate.nn.functional`."""

from ._ops import (
    build_src_rank_and_local_expert_id,
    cal_aux_loss,
    cal_aux_loss_grad,
    expand_modality_expert_id,
    fused_rms_norm_ext,
    fused_rms_norm_ext_grad,
    int_bincount,
    moe_combine,
    moe_combine_grad,
    moe_combine_no_weight,
    moe_combine_no_weight_grad,
    moe_gate_dispatch,
    moe_gate_dispatch_grad,
    moe_gate_dispatch_partial_nosoftmaxtopk,
    moe_gate_dispatch_partial_nosoftmaxtopk_grad,
    moe_gate_dispatch_permute,
    moe_gate_dispatch_permute_grad,
)

__all__ = [
    "build_src_rank_and_local_expert_id",
    "cal_aux_loss",
    "cal_aux_loss_grad",
    "expand_modality_expert_id",
    "fused_rms_norm_ext",
    "fused_rms_norm_ext_grad",
    "int_bincount",
    "moe_combine",
    "moe_combine_grad",
    "moe_combine_no_weight",
    "moe_combine_no_weight_grad",
    "moe_gate_dispatch",
    "moe_gate_dispatch_grad",
    "moe_gate_dispatch_partial_nosoftmaxtopk",
    "moe_gate_dispatch_partial_nosoftmaxtopk_grad",
    "moe_gate_dispatch_permute",
    "moe_gate_dispatch_permute_grad",
]
