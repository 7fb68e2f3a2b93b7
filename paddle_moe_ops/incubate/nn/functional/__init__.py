# Generated from ops.yaml by tools/generate.py. Do not edit.
# ruff: noqa: I001
"""Mixture-of-Experts operators, with Paddle's signatures where Paddle has the operator."""

from ._experts import fused_moe_experts
from ._fp8_gemm import fp8_gemm_blockwise
from ._fp8_gemm import fp8_gemm_nt
from ._fp8_gemm import m_grouped_fp8_gemm_nt_contiguous
from ._fp8_grouped_gemm import fp8_grouped_gemm
from ._fp8_grouped_gemm import fp8_grouped_gemm_wgrad
from ._fp8_grouped_gemm import fp8_grouped_quant
from ._gemm import grouped_gemm
from ._gemm import grouped_gemm_wgrad
from ._ops import batched_gemm
from ._ops import build_src_rank_and_local_expert_id
from ._ops import cal_aux_loss
from ._ops import cal_aux_loss_grad
from ._ops import expand_modality_expert_id
from ._ops import fp8_weight_quant
from ._ops import fused_act_dequant
from ._ops import fused_rms_norm_ext
from ._ops import fused_rms_norm_ext_grad
from ._ops import fused_stack_transpose_quant
from ._ops import fused_swiglu_weighted_bwd
from ._ops import fused_weighted_swiglu_act_quant
from ._ops import int_bincount
from ._ops import moe_combine
from ._ops import moe_combine_grad
from ._ops import moe_combine_no_weight
from ._ops import moe_combine_no_weight_grad
from ._ops import moe_gate_dispatch
from ._ops import moe_gate_dispatch_and_quant
from ._ops import moe_gate_dispatch_grad
from ._ops import moe_gate_dispatch_partial_nosoftmaxtopk
from ._ops import moe_gate_dispatch_partial_nosoftmaxtopk_grad
from ._ops import moe_gate_dispatch_permute
from ._ops import moe_gate_dispatch_permute_grad
from ._ops import moe_route
from ._ops import moe_update_bias
from ._permute import moe_permute
from ._permute import moe_unpermute
from ._quant import fp8_quant_blockwise
from ._quant import fused_transpose_split_quant
from ._quant import fused_transpose_wlch_split_quant
from ._router import moe_sequence_aux_loss
from ._swiglu import fused_weighted_swiglu

__all__ = [
    "batched_gemm",
    "build_src_rank_and_local_expert_id",
    "cal_aux_loss",
    "cal_aux_loss_grad",
    "expand_modality_expert_id",
    "fp8_gemm_blockwise",
    "fp8_gemm_nt",
    "fp8_grouped_gemm",
    "fp8_grouped_gemm_wgrad",
    "fp8_grouped_quant",
    "fp8_quant_blockwise",
    "fp8_weight_quant",
    "fused_act_dequant",
    "fused_moe_experts",
    "fused_rms_norm_ext",
    "fused_rms_norm_ext_grad",
    "fused_stack_transpose_quant",
    "fused_swiglu_weighted_bwd",
    "fused_transpose_split_quant",
    "fused_transpose_wlch_split_quant",
    "fused_weighted_swiglu",
    "fused_weighted_swiglu_act_quant",
    "grouped_gemm",
    "grouped_gemm_wgrad",
    "int_bincount",
    "m_grouped_fp8_gemm_nt_contiguous",
    "moe_combine",
    "moe_combine_grad",
    "moe_combine_no_weight",
    "moe_combine_no_weight_grad",
    "moe_gate_dispatch",
    "moe_gate_dispatch_and_quant",
    "moe_gate_dispatch_grad",
    "moe_gate_dispatch_partial_nosoftmaxtopk",
    "moe_gate_dispatch_partial_nosoftmaxtopk_grad",
    "moe_gate_dispatch_permute",
    "moe_gate_dispatch_permute_grad",
    "moe_permute",
    "moe_route",
    "moe_sequence_aux_loss",
    "moe_unpermute",
    "moe_update_bias",
]
