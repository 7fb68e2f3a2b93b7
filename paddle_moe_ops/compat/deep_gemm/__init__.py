"""DeepGEMM's functions, under Paddle's names and PaddleFleet's. Each writes into its output."""

from paddle_moe_ops._runtime import exports as _exports
from paddle_moe_ops.compat._lacking import module_getattr as _module_getattr

from . import jit_kernels as jit_kernels
from ._bf16 import k_grouped_bf16_gemm_tn_contiguous as k_grouped_bf16_gemm_tn_contiguous
from ._bf16 import m_grouped_bf16_gemm_nn_contiguous as m_grouped_bf16_gemm_nn_contiguous
from ._bf16 import m_grouped_bf16_gemm_nt_contiguous as m_grouped_bf16_gemm_nt_contiguous
from ._fp8 import fp8_gemm_nt as fp8_gemm_nt
from ._fp8 import gemm_fp8_fp8_bf16_nt as gemm_fp8_fp8_bf16_nt
from ._fp8 import m_grouped_fp8_gemm_nt_contiguous as m_grouped_fp8_gemm_nt_contiguous
from ._fp8 import m_grouped_fp8_gemm_nt_masked as m_grouped_fp8_gemm_nt_masked
from ._fp8 import (
    m_grouped_gemm_fp8_fp8_bf16_nt_contiguous as m_grouped_gemm_fp8_fp8_bf16_nt_contiguous,
)
from ._fp8 import m_grouped_gemm_fp8_fp8_bf16_nt_masked as m_grouped_gemm_fp8_fp8_bf16_nt_masked
from .jit_kernels.utils import *  # noqa: F403

_exports.list_public_names(globals())
__getattr__ = _module_getattr("deep_gemm")
