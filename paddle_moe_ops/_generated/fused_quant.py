# Generated from ops.yaml by tools/generate.py. Do not edit.
# ruff: noqa: E501, F401, RUF022, RUF100
# fmt: off

from __future__ import annotations

from collections.abc import Sequence

from paddle import Tensor

from paddle_moe_ops._runtime.autograd import constant
from paddle_moe_ops._runtime.checks import Checker, DTypeLike
from paddle_moe_ops._runtime.dtypes import dtype_code
from paddle_moe_ops._runtime.fallback import may_replace_paddles
from paddle_moe_ops._runtime.op_call import run_op, updated_list
from paddle_moe_ops._runtime.tracing import traceable

# The others are private, and hand-written functions wrap them.
__all__: list[str] = [
    "fused_act_quant",
    "fused_act_dequant_transpose_act_quant",
    "fused_spaq",
    "fused_swiglu_act_quant",
    "fused_stack_quant",
]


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
    check = Checker("fused_act_quant")
    check.require_float8()
    outputs = run_op(
        check,
        "pmo_fused_act_quant",
        constant(check, check.tensor("x", x)),
        check.flag("transpose_output", transpose_output),
        check.flag("padding_last_dim_to_8x", padding_last_dim_to_8x),
        check.flag("using_pow2_scaling", using_pow2_scaling),
        differentiable=[],
    )
    return [outputs[0], outputs[1]]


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
    check = Checker("fused_act_dequant_transpose_act_quant")
    check.require_float8()
    outputs = run_op(
        check,
        "pmo_fused_act_dequant_transpose_act_quant",
        constant(check, check.tensor("x", x)),
        constant(check, check.tensor("xscale", xscale)),
        check.flag("padding_last_dim_to_8x", padding_last_dim_to_8x),
        check.flag("using_pow2_scaling", using_pow2_scaling),
        differentiable=[],
    )
    return [outputs[0], outputs[1]]


@traceable
def act_dequant(
    x: Tensor,
    xscale: Tensor,
    caller: str = "act_dequant",
) -> Tensor:
    check = Checker(caller)
    check.require_float8()
    outputs = run_op(
        check,
        "pmo_act_dequant",
        constant(check, check.tensor("x", x)),
        constant(check, check.tensor("xscale", xscale)),
        check.text("caller", caller),
        differentiable=[],
    )
    return outputs[0]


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
    check = Checker("fused_spaq")
    check.require_float8()
    outputs = run_op(
        check,
        "pmo_fused_spaq",
        constant(check, check.tensor("x", x)),
        constant(check, check.tensor("prob", prob, optional=True)),
        check.flag("using_pow2_scaling", using_pow2_scaling),
        differentiable=[],
    )
    return [outputs[0], outputs[1]]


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
    check = Checker("fused_swiglu_act_quant")
    check.require_float8()
    outputs = run_op(
        check,
        "pmo_fused_swiglu_act_quant",
        constant(check, check.tensor("x", x)),
        constant(check, check.tensor("y", y, optional=True)),
        check.flag("transpose_output", transpose_output),
        check.flag("to_e4m3", to_e4m3),
        check.flag("using_pow2_scaling", using_pow2_scaling),
        check.flag("padding_last_dim_to_8x", padding_last_dim_to_8x),
        differentiable=[],
    )
    return [outputs[0], outputs[1]]


@traceable
def swiglu_probs_bwd(
    o1: Tensor,
    do2_s: Tensor,
    unzipped_probs: Tensor,
    caller: str = "swiglu_probs_bwd",
) -> list[Tensor]:
    check = Checker(caller)
    outputs = run_op(
        check,
        "pmo_swiglu_probs_bwd",
        constant(check, check.tensor("o1", o1)),
        constant(check, check.tensor("do2_s", do2_s)),
        constant(check, check.tensor("unzipped_probs", unzipped_probs)),
        check.text("caller", caller),
        differentiable=[],
    )
    return [outputs[0], outputs[1], outputs[2]]


@traceable
def swiglu_probs_bwd_in_place(
    o1: Tensor,
    do2_s: Tensor,
    unzipped_probs: Tensor,
    caller: str = "swiglu_probs_bwd_in_place",
) -> list[Tensor]:
    check = Checker(caller)
    outputs = run_op(
        check,
        "pmo_swiglu_probs_bwd_in_place",
        check.tensor("o1", o1),
        check.tensor("do2_s", do2_s),
        constant(check, check.tensor("unzipped_probs", unzipped_probs)),
        check.text("caller", caller),
        differentiable=[],
        updated={0: "o1", 1: "do2_s"},
    )
    return [outputs[0], outputs[1], outputs[1 + 1]]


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
    check = Checker("fused_stack_quant")
    check.require_float8()
    outputs = run_op(
        check,
        "pmo_fused_stack_quant",
        constant(check, check.tensors("x", x)),
        differentiable=[],
    )
    return [outputs[0], outputs[1]]
