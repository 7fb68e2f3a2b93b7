"""FP8 GEMMs as Paddle and DeepGEMM spell them."""

from __future__ import annotations

from collections.abc import Sequence

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.checks import Checker, DTypeLike, is_tensor
from paddle_moe_ops._runtime.dtypes import QUANT_BLOCK
from paddle_moe_ops._runtime.fallback import may_replace_paddles


@may_replace_paddles
def fp8_gemm_blockwise(
    a: Tensor,
    a_decode_scale: Tensor,
    b: Tensor,
    b_decode_scale: Tensor,
    out_dtype: DTypeLike | None,
    out: Tensor | None = None,
    bias: Tensor | None = None,
    accumulate: bool = False,
    use_split_accumulator: bool = True,
    is_a_1d_scaled: bool = True,
    is_b_1d_scaled: bool = True,
) -> Tensor:
    """Compute `a @ b.T` from FP8 data and its block scales. It has no autograd.

    Args:
        a: [M, K] float8_e4m3fn or float8_e5m2, where K is a multiple of 128.
        a_decode_scale: float32: [K / 128, M or more] if 1-D scaled, else [ceil(M / 128), K / 128].
        b: [N, K] float8_e4m3fn.
        b_decode_scale: The same for b.
        out_dtype: bfloat16, float16 or float32.
        out: A tensor to write into. Its dtype overrides `out_dtype`.
        bias: Must be None.
        accumulate: Whether to add to `out`, if that is given.
        use_split_accumulator: Ignored: each block's sum always moves to float32.
        is_a_1d_scaled: Whether a has 1x128 blocks, and not 128x128 tiles.
        is_b_1d_scaled: The same for b. At least one of the two is set.

    Returns:
        out: [M, N].
    """
    caller = "fp8_gemm_blockwise"
    check = Checker(caller)
    accumulate = check.flag("accumulate", accumulate)
    if bias is not None:
        check.refuse("bias", "be None", bias, ValueError)
    tensors, kinds = (a, a_decode_scale, b, b_decode_scale), (is_a_1d_scaled, is_b_1d_scaled)
    if out is None:
        return _ops.fp8_gemm(*tensors, *kinds, out_dtype, caller)
    return buffers.filled(out, _ops.fp8_gemm_into(*tensors, out, *kinds, accumulate, caller))


def check_pairs(check: Checker, a: Sequence[Tensor], b: Sequence[Tensor]) -> None:
    check.require_float8()
    for name, pair in (("a", a), ("b", b)):
        if not isinstance(pair, (tuple, list)) or len(pair) != 2 or not all(map(is_tensor, pair)):
            check.refuse(name, "be a pair of Tensors, (FP8 data, scales)", pair)
        if pair[1].dtype == paddle.int32:
            check.refuse(f"the scales of {name}", "be float32, not packed ue8m0", "int32")


def unpack_pairs(
    caller: str, a: Sequence[Tensor], b: Sequence[Tensor]
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """DeepGEMM's scales for a are a view of block-major ones, so transposing them is free."""
    check = Checker(caller)
    check_pairs(check, a, b)
    if a[0].ndim == 2:  # otherwise the op objects to the FP8 data first
        rows, blocks = a[0].shape[0], -(-a[0].shape[1] // QUANT_BLOCK)
        shape = list(a[1].shape)
        known = min(*a[0].shape, *shape, 0) == 0
        if len(shape) != 2 or (known and (shape[0] < rows or shape[1] != blocks)):
            rule = f"have shape [M or more, ceil(K / {QUANT_BLOCK})] = [{rows}, {blocks}]"
            check.refuse("the scales of a", rule, shape, ValueError)
    return a[0], a[1].T, b[0], b[1]


def fp8_gemm_nt(a: Sequence[Tensor], b: Sequence[Tensor], out: Tensor) -> Tensor:
    """DeepGEMM's form of `a @ b.T`.

    Args:
        a: FP8 data of [M, K], with K a multiple of 128, and float32 scales of [M or more, K / 128].
        b: float8_e4m3fn data of [N, K], and float32 scales of [ceil(N / 128), K / 128].
        out: [M, N] bfloat16, float16 or float32, which is overwritten. It may be a slice.

    Returns:
        out: The same tensor.
    """
    caller = "fp8_gemm_nt"
    return buffers.filled(
        out, _ops.fp8_gemm_into(*unpack_pairs(caller, a, b), out, True, False, False, caller)
    )


def m_grouped_fp8_gemm_nt_contiguous(
    a: Sequence[Tensor], b: Sequence[Tensor], out: Tensor, m_indices: Tensor
) -> Tensor:
    """DeepGEMM's grouped form: row m is `a[m] @ b[m_indices[m]].T`.

    Args:
        a: FP8 data of [M, K], and float32 scales of [M or more, ceil(K / 128)].
        b: float8_e4m3fn data of [E, N, K], and float32 scales of
            [E, ceil(N / 128), ceil(K / 128)].
        out: [M, N] bfloat16, float16 or float32, which is overwritten.
        m_indices: [M] int32. In each block of 128 rows, a row has the expert of the block's first
            row, or -1 for an output of zeros.

    Returns:
        out: The same tensor.
    """
    caller = "m_grouped_fp8_gemm_nt_contiguous"
    return buffers.filled(
        out, _ops.fp8_labelled_gemm(*unpack_pairs(caller, a, b), m_indices, out, caller)
    )
