# Generated from ops.yaml by tools/generate.py. Do not edit.
# ruff: noqa: E501
# fmt: off
"""What the self-check needs to know of each public op."""

from typing import NamedTuple


class OpInfo(NamedTuple):
    dtypes: list[str]
    arguments: list[str]
    outputs: list[str]
    differentiable: list[str]  # outputs that pass gradient
    gradients: list[str]  # inputs that get one


OPS = {
    "moe_gate_dispatch": OpInfo(
        dtypes=["float32", "float64", "float16", "bfloat16"],
        arguments=["x", "gate_logits", "corr_bias", "k", "capacity", "use_pad"],
        outputs=["y", "combine_weights", "scatter_index", "expert_offset", "expert_id"],
        differentiable=["y", "combine_weights"],
        gradients=["x", "gate_logits"],
    ),
    "moe_gate_dispatch_grad": OpInfo(
        dtypes=["float32", "float64", "float16", "bfloat16"],
        arguments=["combine_weights", "scatter_index", "expert_id", "y_grad", "combine_weights_grad", "k", "capacity", "use_pad", "num_experts"],
        outputs=["x_grad", "gate_logits_grad"],
        differentiable=[],
        gradients=[],
    ),
    "moe_gate_dispatch_permute": OpInfo(
        dtypes=["float32", "float64", "float16", "bfloat16"],
        arguments=["x", "gate_logits", "corr_bias", "k", "capacity", "world_size"],
        outputs=["y", "combine_weights", "scatter_index", "expert_offset", "expert_id"],
        differentiable=["y", "combine_weights"],
        gradients=["x", "gate_logits"],
    ),
    "moe_gate_dispatch_permute_grad": OpInfo(
        dtypes=["float32", "float64", "float16", "bfloat16"],
        arguments=["combine_weights", "scatter_index", "expert_id", "y_grad", "combine_weights_grad", "k", "capacity", "world_size"],
        outputs=["x_grad", "gate_logits_grad"],
        differentiable=[],
        gradients=[],
    ),
    "moe_gate_dispatch_partial_nosoftmaxtopk": OpInfo(
        dtypes=["float32", "float64", "float16", "bfloat16"],
        arguments=["x", "combine_weights", "expert_id", "k", "capacity", "num_experts", "use_pad", "expert_start_index", "expert_end_index", "reverse_token_drop"],
        outputs=["y", "combine_weights_out", "scatter_index", "scatter_index_rev", "expert_offset", "expert_nums_local"],
        differentiable=["y", "combine_weights_out"],
        gradients=["x", "combine_weights"],
    ),
    "moe_gate_dispatch_partial_nosoftmaxtopk_grad": OpInfo(
        dtypes=["float32", "float64", "float16", "bfloat16"],
        arguments=["combine_weights_out", "scatter_index", "scatter_index_rev", "expert_offset", "expert_nums_local", "y_grad", "combine_weights_out_grad", "k", "capacity", "use_pad", "expert_start_index", "expert_end_index"],
        outputs=["x_grad", "combine_weights_grad"],
        differentiable=[],
        gradients=[],
    ),
    "moe_combine": OpInfo(
        dtypes=["float32", "float64", "float16", "bfloat16"],
        arguments=["x", "combine_weights", "scatter_index"],
        outputs=["y"],
        differentiable=["y"],
        gradients=["x", "combine_weights"],
    ),
    "moe_combine_grad": OpInfo(
        dtypes=["float32", "float64", "float16", "bfloat16"],
        arguments=["x", "combine_weights", "scatter_index", "y_grad"],
        outputs=["x_grad", "weight_terms"],
        differentiable=[],
        gradients=[],
    ),
    "moe_combine_no_weight": OpInfo(
        dtypes=["float32", "float64", "float16", "bfloat16"],
        arguments=["x", "combine_weight", "scatter_index", "epsilon"],
        outputs=["y"],
        differentiable=["y"],
        gradients=["x"],
    ),
    "moe_combine_no_weight_grad": OpInfo(
        dtypes=["float32", "float64", "float16", "bfloat16"],
        arguments=["x", "combine_weight", "scatter_index", "y_grad", "epsilon"],
        outputs=["x_grad"],
        differentiable=[],
        gradients=[],
    ),
    "cal_aux_loss": OpInfo(
        dtypes=["float32", "float64", "float16", "bfloat16"],
        arguments=["gate_prob", "dispatch_mask", "tokens_mask", "dispatch_tokens_mask", "num_experts", "use_group", "moe_k", "clip_min"],
        outputs=["l_aux_loss", "seqlen_float", "ce"],
        differentiable=["l_aux_loss"],
        gradients=["gate_prob"],
    ),
    "cal_aux_loss_grad": OpInfo(
        dtypes=["float32", "float64", "float16", "bfloat16"],
        arguments=["gate_prob", "seqlen_float", "ce", "l_aux_loss_grad", "num_experts", "use_group", "moe_k"],
        outputs=["gate_prob_grad"],
        differentiable=[],
        gradients=[],
    ),
    "fused_rms_norm_ext": OpInfo(
        dtypes=["float32", "float64", "float16", "bfloat16"],
        arguments=["x", "scale", "epsilon"],
        outputs=["y", "invvar"],
        differentiable=["y"],
        gradients=["x", "scale"],
    ),
    "fused_rms_norm_ext_grad": OpInfo(
        dtypes=["float32", "float64", "float16", "bfloat16"],
        arguments=["x", "scale", "invvar", "y_grad", "epsilon"],
        outputs=["x_grad", "scale_grad"],
        differentiable=[],
        gradients=[],
    ),
    "expand_modality_expert_id": OpInfo(
        dtypes=["int32", "int64"],
        arguments=["expert_id", "num_expert_per_modality", "group_size", "modality_offset", "is_group_expert"],
        outputs=["expert_id_out"],
        differentiable=[],
        gradients=[],
    ),
    "build_src_rank_and_local_expert_id": OpInfo(
        dtypes=["int64"],
        arguments=["expert_num_global_tensor", "expert_num_global", "num_local_experts"],
        outputs=["src_rank", "local_expert_id"],
        differentiable=[],
        gradients=[],
    ),
    "int_bincount": OpInfo(
        dtypes=["int32", "int64"],
        arguments=["x", "low", "high", "dtype"],
        outputs=["out"],
        differentiable=[],
        gradients=[],
    ),
}
