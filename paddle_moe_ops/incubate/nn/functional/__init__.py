"""Mixture-of-Experts operators, with Paddle's signatures where Paddle has the operator."""

from paddle_moe_ops._generated.functional import *  # noqa: F403
from paddle_moe_ops._runtime import exports as _exports

from ._experts import fused_moe_experts as fused_moe_experts
from ._fp8_gemm import fp8_gemm_blockwise as fp8_gemm_blockwise
from ._fp8_gemm import fp8_gemm_nt as fp8_gemm_nt
from ._fp8_gemm import m_grouped_fp8_gemm_nt_contiguous as m_grouped_fp8_gemm_nt_contiguous
from ._fp8_grouped_gemm import fp8_grouped_gemm as fp8_grouped_gemm
from ._fp8_grouped_gemm import fp8_grouped_gemm_wgrad as fp8_grouped_gemm_wgrad
from ._fp8_grouped_gemm import fp8_grouped_quant as fp8_grouped_quant
from ._gemm import grouped_gemm as grouped_gemm
from ._gemm import grouped_gemm_wgrad as grouped_gemm_wgrad
from ._permute import moe_permute as moe_permute
from ._permute import moe_unpermute as moe_unpermute
from ._quant import fp8_quant_blockwise as fp8_quant_blockwise
from ._quant import fused_transpose_split_quant as fused_transpose_split_quant
from ._quant import fused_transpose_wlch_split_quant as fused_transpose_wlch_split_quant
from ._router import moe_sequence_aux_loss as moe_sequence_aux_loss
from ._swiglu import fused_weighted_swiglu as fused_weighted_swiglu

_exports.list_public_names(globals())
