"""The quantising functions whose results depend on their flags, or are lists."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.checks import Checker
from paddle_moe_ops._runtime.dtypes import QUANT_BLOCK
from paddle_moe_ops._runtime.fallback import may_replace_paddles


@may_replace_paddles
def fp8_quant_blockwise(
    x: Tensor,
    epsilon: float = 0.0,
    input_transpose: bool = False,
    output_scale_transpose: bool = True,
    return_transpose_only: bool = False,
    using_pow2_scale: bool = True,
    using_ue8m0_scale: bool = False,
    quant_method: str = "1x128",
    output_type: str = "e4m3",
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """Quantise x, its transpose or both to float8_e4m3fn, with a scale for each block.

    A value is about its FP8 value times its scale. Before `output_scale_transpose`, the scales are:

    | quant_method | float32 | ue8m0, as int32 |
    |---|---|---|
    | '1x128' | [M', ceil(N / 128)] | [M', ceil(N / 512)] |
    | '128x128' | [M / 128, N / 128] | [M, ceil(N / 512)], the same in each of a tile's rows |

    M' is M rounded up to a multiple of 4, and the extra rows are 0.

    Args:
        x: [M, N] bfloat16 or float16. With input_transpose or '128x128', M and N are multiples of
            128.
        epsilon: A floor on each block's largest magnitude.
        input_transpose: Whether to quantise the transpose of x too.
        output_scale_transpose: Whether to return the scales transposed.
        return_transpose_only: Whether to leave out x itself. It needs input_transpose.
        using_pow2_scale: Whether the scales are rounded up to powers of two.
        using_ue8m0_scale: Whether to pack each scale's exponent into a byte. It implies
            using_pow2_scale.
        quant_method: The block, '1x128' or '128x128'.
        output_type: Only 'e4m3'.
        name: Ignored.

    Returns:
        codes: [M, N]. Left out with return_transpose_only.
        scales: Their scales. Left out with them.
        codes_t: [N, M], quantised anew from the transpose. Only with input_transpose.
        scales_t: Their scales.
    """
    outputs = _ops.fp8_quant_blockwise(
        x,
        epsilon,
        input_transpose,
        output_scale_transpose,
        return_transpose_only,
        using_pow2_scale,
        using_ue8m0_scale,
        quant_method,
        output_type,
    )
    return outputs[2 if return_transpose_only else 0 : 4 if input_transpose else 2]


def _checked_shape(caller: str, x: Tensor, rank: int, layout: str) -> list[int]:
    check = Checker(caller)
    check.require_float8()
    check.tensor("x", x)
    if x.ndim != rank or x.shape[-1] < 0:
        check.refuse("x", f"have shape {layout}, with a fixed last size", list(x.shape), ValueError)
    return list(x.shape)


def _checked_counts(
    caller: str, tokens_per_expert: Iterable[Any], leading: Sequence[int]
) -> list[int]:
    check, name = Checker(caller), "tokens_per_expert"
    try:
        counts = [int(count) for count in tokens_per_expert]
    except (TypeError, ValueError, OverflowError):
        check.refuse(name, "be a list of ints", tokens_per_expert)
    for count in counts:
        if count < 0 or count % QUANT_BLOCK:
            check.refuse(
                f"each count of {name}",
                f"be 0 or a positive multiple of {QUANT_BLOCK}",
                count,
                ValueError,
            )
    if min(leading) >= 0 and sum(counts) != math.prod(leading):
        check.refuse(
            f"the sum of {name}",
            f"equal the {math.prod(leading)} rows of x",
            sum(counts),
            ValueError,
        )
    return counts


def _split(
    caller: str,
    x: Tensor,
    input_scales: Tensor | None,
    tokens_per_expert: Iterable[Any],
    pow_2_scales: bool,
) -> tuple[list[Tensor], list[Tensor]]:
    """A custom op cannot make a list of tensors, but it can fill one."""
    *leading, width = x.shape
    counts = _checked_counts(caller, tokens_per_expert, leading)
    if not counts:
        return [], []
    outs = [buffers.empty([width, count], paddle.float8_e4m3fn, x) for count in counts]
    scales = [buffers.empty([count // QUANT_BLOCK, width], paddle.float32, x) for count in counts]
    return _ops.transpose_split_quant(
        x, input_scales, outs, scales, pow_2_scales, x.ndim == 4, caller
    )


@may_replace_paddles
def fused_transpose_split_quant(
    x: Tensor,
    input_scales: Tensor | None,
    tokens_per_expert: Sequence[int],
    pow_2_scales: bool = False,
) -> tuple[list[Tensor], list[Tensor]]:
    """Quantise the transpose of each expert's rows, for its weight gradient.

    A block is 128 tokens of one feature. An empty expert keeps its place in the lists. If M or K is
    0, both lists are empty.

    Args:
        x: [M, K] bfloat16, or float8_e4m3fn, which first goes through fused_act_dequant.
        input_scales: [M or more, ceil(K / 128)] float32 for a float8 x, else None.
        tokens_per_expert: Counts m with their padding: multiples of 128 that add up to M.
        pow_2_scales: Whether the scales are rounded up to powers of two.

    Returns:
        outs: For each expert, [K, m] float8_e4m3fn.
        scales: For each expert, [m / 128, K] float32.
    """
    caller = "fused_transpose_split_quant"
    if 0 in _checked_shape(caller, x, 2, "[M, K]"):
        return [], []
    return _split(caller, x, input_scales, tokens_per_expert, pow_2_scales)


@may_replace_paddles
def fused_transpose_wlch_split_quant(
    x: Tensor, tokens_per_expert: Sequence[int], pow_2_scales: bool = False
) -> tuple[list[Tensor], list[Tensor]]:
    """`fused_transpose_split_quant` of x with its first two axes swapped, as [L * W * C, H].

    Args:
        x: [W, L, C, H] bfloat16.
        tokens_per_expert: Counts m: multiples of 128 that add up to L * W * C.
        pow_2_scales: Whether the scales are rounded up to powers of two.

    Returns:
        outs: For each expert, [H, m] float8_e4m3fn.
        scales: For each expert, [m / 128, H] float32.
    """
    caller = "fused_transpose_wlch_split_quant"
    _checked_shape(caller, x, 4, "[W, L, C, H]")
    return _split(caller, x, None, tokens_per_expert, pow_2_scales)
