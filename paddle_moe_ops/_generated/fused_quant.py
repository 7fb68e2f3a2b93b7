# Generated from ops.yaml by tools/generate.py. Do not edit.
# ruff: noqa: E501, F401, RUF022, RUF100
# fmt: off

from __future__ import annotations

import functools
from collections.abc import Sequence

from paddle import Tensor

from paddle_moe_ops._runtime.checks import DTypeLike, checker_of
from paddle_moe_ops._runtime.dtypes import NO_INTEGER, dtype_code
from paddle_moe_ops._runtime.fallback import may_replace_paddles
from paddle_moe_ops._runtime.op_call import PreparedOp, run_op
from paddle_moe_ops._runtime.signature import Gradient, Signature, with_length
from paddle_moe_ops._runtime.tracing import traceable

# The others are private, and hand-written functions wrap them.
__all__: list[str] = [
    "fused_act_quant",
    "fused_act_dequant_transpose_act_quant",
    "fused_spaq",
    "fused_swiglu_act_quant",
    "fused_stack_quant",
]


_FUSED_ACT_QUANT = Signature(
    inputs=["x"],
    attribute_types="bbb",
    new_outputs=2,
)


@traceable
@may_replace_paddles
def fused_act_quant(
    x: Tensor,
    transpose_output: bool,
    padding_last_dim_to_8x: bool,
    using_pow2_scaling: bool,
) -> list[Tensor]:
    """Quantise x, or its transpose, in 1x128 blocks. No activation is applied.

    Args:
        x: [..., N], flattened to [M, N]. Dtypes: bfloat16.
        transpose_output: Whether to transpose the values first, so that blocks run down their
            columns.
        padding_last_dim_to_8x: Whether to widen the FP8 data with zeros to a multiple of 8.
        using_pow2_scaling: Whether the scales are rounded up to powers of two.

    Returns:
        codes: [M, N] float8_e4m3fn, or [N, M] if transposed.
        scales: [rows, ceil(columns / 128)] float32, for the FP8 data's rows and columns.
    """
    check = checker_of("fused_act_quant")
    check.require_float8()
    outputs = run_op(
        check,
        _FUSED_ACT_QUANT,
        [x],
        [
            0 if transpose_output is False else 1 if transpose_output is True else int(check.flag("transpose_output", transpose_output)),
            0 if padding_last_dim_to_8x is False else 1 if padding_last_dim_to_8x is True else int(check.flag("padding_last_dim_to_8x", padding_last_dim_to_8x)),
            0 if using_pow2_scaling is False else 1 if using_pow2_scaling is True else int(check.flag("using_pow2_scaling", using_pow2_scaling)),
        ],
        [],
        ["pmo_fused_act_quant"],
    )
    return [outputs[0], outputs[1]]


_FUSED_ACT_DEQUANT_TRANSPOSE_ACT_QUANT = Signature(
    inputs=["x", "xscale"],
    attribute_types="bb",
    new_outputs=2,
)


@traceable
@may_replace_paddles
def fused_act_dequant_transpose_act_quant(
    x: Tensor,
    xscale: Tensor,
    padding_last_dim_to_8x: bool,
    using_pow2_scaling: bool,
) -> list[Tensor]:
    """Dequantise to float32, transpose, and quantise again in 1x128 blocks.

    Args:
        x: [..., N] FP8 data, flattened to [M, N]. Dtypes: float8_e4m3fn.
        xscale: [M or more, ceil(N / 128)] float32.
        padding_last_dim_to_8x: Whether to widen the FP8 data with zeros to a multiple of 8.
        using_pow2_scaling: Whether the scales are rounded up to powers of two.

    Returns:
        codes: [N, M] float8_e4m3fn.
        scales: [N, ceil(M / 128)] float32.
    """
    check = checker_of("fused_act_dequant_transpose_act_quant")
    check.require_float8()
    outputs = run_op(
        check,
        _FUSED_ACT_DEQUANT_TRANSPOSE_ACT_QUANT,
        [x, xscale],
        [
            0 if padding_last_dim_to_8x is False else 1 if padding_last_dim_to_8x is True else int(check.flag("padding_last_dim_to_8x", padding_last_dim_to_8x)),
            0 if using_pow2_scaling is False else 1 if using_pow2_scaling is True else int(check.flag("using_pow2_scaling", using_pow2_scaling)),
        ],
        [],
        ["pmo_fused_act_dequant_transpose_act_quant"],
    )
    return [outputs[0], outputs[1]]


_ACT_DEQUANT = Signature(
    inputs=["x", "xscale"],
    attribute_types="s",
    new_outputs=1,
)


@traceable
def act_dequant(
    x: Tensor,
    xscale: Tensor,
    caller: str = "act_dequant",
) -> Tensor:
    check = checker_of(caller)
    check.require_float8()
    outputs = run_op(
        check,
        _ACT_DEQUANT,
        [x, xscale],
        [],
        [],
        [
            "pmo_act_dequant",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_FUSED_SPAQ = Signature(
    inputs=["x", "prob"],
    attribute_types="b",
    new_outputs=2,
    optional=[1],
)


@traceable
@may_replace_paddles
def fused_spaq(
    x: Tensor,
    prob: Tensor | None,
    using_pow2_scaling: bool,
) -> list[Tensor]:
    """Quantise `silu(g) * u * prob` in 1x128 blocks, with no rounding on the way.

    A row of zeros gives FP8 data of 0 and scales of 1.

    Args:
        x: [..., 2I], flattened to R rows. The first half of a row is g, and the second is u.
            Dtypes: bfloat16.
        prob: [R] or [R, 1] float32, or None.
        using_pow2_scaling: Whether the scales are rounded up to powers of two.

    Returns:
        codes: [R, I] float8_e4m3fn.
        scales: [R, ceil(I / 128)] float32.
    """
    check = checker_of("fused_spaq")
    check.require_float8()
    outputs = run_op(
        check,
        _FUSED_SPAQ,
        [x, prob],
        [0 if using_pow2_scaling is False else 1 if using_pow2_scaling is True else int(check.flag("using_pow2_scaling", using_pow2_scaling))],
        [],
        ["pmo_fused_spaq"],
    )
    return [outputs[0], outputs[1]]


_FUSED_SWIGLU_ACT_QUANT = Signature(
    inputs=["x", "y"],
    attribute_types="bbbb",
    new_outputs=2,
    optional=[1],
)


@traceable
@may_replace_paddles
def fused_swiglu_act_quant(
    x: Tensor,
    y: Tensor | None,
    transpose_output: bool,
    to_e4m3: bool,
    using_pow2_scaling: bool,
    padding_last_dim_to_8x: bool = False,
) -> list[Tensor]:
    """`fused_act_quant` of `silu(g) * u`, with no rounding on the way. The last two flags are in the other order.

    Args:
        x: g as [..., I] if y is given, else g and u side by side as [..., 2I]. It is flattened to R
            rows. Dtypes: bfloat16.
        y: u in x's shape and dtype, or None.
        transpose_output: Whether to transpose the values first, so that blocks run down their
            columns.
        to_e4m3: Whether the FP8 data is float8_e4m3fn, and not float8_e5m2.
        using_pow2_scaling: Whether the scales are rounded up to powers of two.
        padding_last_dim_to_8x: Whether to widen the FP8 data with zeros to a multiple of 8.

    Returns:
        codes: [R, I], or [I, R] if transposed.
        scales: [rows, ceil(columns / 128)] float32, for the FP8 data's rows and columns.
    """
    check = checker_of("fused_swiglu_act_quant")
    check.require_float8()
    outputs = run_op(
        check,
        _FUSED_SWIGLU_ACT_QUANT,
        [x, y],
        [
            0 if transpose_output is False else 1 if transpose_output is True else int(check.flag("transpose_output", transpose_output)),
            0 if to_e4m3 is False else 1 if to_e4m3 is True else int(check.flag("to_e4m3", to_e4m3)),
            0 if using_pow2_scaling is False else 1 if using_pow2_scaling is True else int(check.flag("using_pow2_scaling", using_pow2_scaling)),
            0 if padding_last_dim_to_8x is False else 1 if padding_last_dim_to_8x is True else int(check.flag("padding_last_dim_to_8x", padding_last_dim_to_8x)),
        ],
        [],
        ["pmo_fused_swiglu_act_quant"],
    )
    return [outputs[0], outputs[1]]


_SWIGLU_PROBS_BWD = Signature(
    inputs=["o1", "do2_s", "unzipped_probs"],
    attribute_types="s",
    new_outputs=3,
)


@traceable
def swiglu_probs_bwd(
    o1: Tensor,
    do2_s: Tensor,
    unzipped_probs: Tensor,
    caller: str = "swiglu_probs_bwd",
) -> list[Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _SWIGLU_PROBS_BWD,
        [o1, do2_s, unzipped_probs],
        [],
        [],
        [
            "pmo_swiglu_probs_bwd",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return [outputs[0], outputs[1], outputs[2]]


_SWIGLU_PROBS_BWD_IN_PLACE = Signature(
    inputs=["o1", "do2_s", "unzipped_probs"],
    attribute_types="s",
    new_outputs=1,
    updated=[0, 1],
)


@traceable
def swiglu_probs_bwd_in_place(
    o1: Tensor,
    do2_s: Tensor,
    unzipped_probs: Tensor,
    caller: str = "swiglu_probs_bwd_in_place",
) -> list[Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _SWIGLU_PROBS_BWD_IN_PLACE,
        [o1, do2_s, unzipped_probs],
        [],
        [],
        [
            "pmo_swiglu_probs_bwd_in_place",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return [outputs[0], outputs[1], outputs[1 + 1]]


_FUSED_STACK_QUANT = Signature(
    inputs=["x"],
    attribute_types="",
    new_outputs=2,
    lists=[0],
)


@traceable
@may_replace_paddles
def fused_stack_quant(
    x: Sequence[Tensor],
) -> list[Tensor]:
    """Stack weights and quantise them in 128x128 tiles. The scales are not rounded to powers of two.

    Args:
        x: n tensors of [M, K], where M and K are multiples of 128. Dtypes: bfloat16.

    Returns:
        codes: [n * M, K] float8_e4m3fn.
        scales: float32, one for each tile of the FP8 data.
    """
    check = checker_of("fused_stack_quant")
    check.require_float8()
    outputs = run_op(
        check,
        _FUSED_STACK_QUANT,
        [x],
        [],
        [],
        ["pmo_fused_stack_quant"],
    )
    return [outputs[0], outputs[1]]
