"""The fused FP8 custom ops, as DeepSeek-V3 training code calls them."""

from paddle_moe_ops._generated.fused_quant import *  # noqa: F403
from paddle_moe_ops._runtime import exports as _exports

from ._wrappers import fused_act_dequant as fused_act_dequant
from ._wrappers import fused_stack_transpose_quant as fused_stack_transpose_quant
from ._wrappers import fused_swiglu_probs_bwd as fused_swiglu_probs_bwd
from ._wrappers import fused_transpose_split_quant as fused_transpose_split_quant

_exports.list_public_names(globals())
