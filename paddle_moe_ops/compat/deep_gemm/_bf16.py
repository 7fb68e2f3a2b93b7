"""The grouped bf16 GEMMs. They take float16 and float32 too, and `compiled_dims` is ignored."""

from __future__ import annotations

from collections.abc import Sequence

from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.checks import Checker

from ._addend import start_from


def m_grouped_bf16_gemm_nn_contiguous(
    a: Tensor, b: Tensor, d: Tensor, m_indices: Tensor, compiled_dims: str = "nk"
) -> None:
    """`d[m] = a[m] @ b[m_indices[m]]`, for a [M, K] and b [G, K, N].

    In each block of 128 rows, a row has the label of the block's first row, or -1 for zeros.
    """
    caller = "m_grouped_bf16_gemm_nn_contiguous"
    buffers.filled(d, _ops.labelled_gemm(a, b, m_indices, d, False, caller))


def m_grouped_bf16_gemm_nt_contiguous(
    a: Tensor, b: Tensor, d: Tensor, m_indices: Tensor, compiled_dims: str = "nk"
) -> None:
    """The same for b [G, N, K], which is transposed."""
    caller = "m_grouped_bf16_gemm_nt_contiguous"
    buffers.filled(d, _ops.labelled_gemm(a, b, m_indices, d, True, caller))


def k_grouped_bf16_gemm_tn_contiguous(
    a: Tensor,
    b: Tensor,
    d: Tensor,
    ks: Sequence[int],
    ks_tensor: Tensor,
    c: Tensor | None = None,
    compiled_dims: str = "mn",
) -> None:
    """`d[g] = c[g] + a_g.T @ b_g`, for consecutive groups of rows of a [M, P] and b [M, Q].

    The groups have the sizes in `ks_tensor`, which may be any; `ks` is not read. c may be d.
    """
    caller = "k_grouped_bf16_gemm_tn_contiguous"
    check = Checker(caller)
    check.tensor("ks_tensor", ks_tensor)
    accumulate = start_from(check, c, d)
    buffers.filled(d, _ops.grouped_wgrad_into(a, b, ks_tensor, d, [], accumulate, caller))
