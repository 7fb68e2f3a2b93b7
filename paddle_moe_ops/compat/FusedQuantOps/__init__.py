# Generated from ops.yaml by tools/generate.py. Do not edit.
# ruff: noqa: I001
"""The fused FP8 custom ops, as DeepSeek-V3 training code calls them."""

from ._ops import fused_act_dequant_transpose_act_quant
from ._ops import fused_act_quant
from ._ops import fused_spaq
from ._ops import fused_stack_quant
from ._ops import fused_swiglu_act_quant
from ._wrappers import fused_act_dequant
from ._wrappers import fused_stack_transpose_quant
from ._wrappers import fused_swiglu_probs_bwd
from ._wrappers import fused_transpose_split_quant

__all__ = [
    "fused_act_dequant",
    "fused_act_dequant_transpose_act_quant",
    "fused_act_quant",
    "fused_spaq",
    "fused_stack_quant",
    "fused_stack_transpose_quant",
    "fused_swiglu_act_quant",
    "fused_swiglu_probs_bwd",
    "fused_transpose_split_quant",
]
