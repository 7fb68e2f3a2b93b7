"""The ops that work in place, or that share a name with one of Paddle's."""

from __future__ import annotations

from collections.abc import Sequence

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as paddles_ops
from paddle_moe_ops._generated import fused_quant as _ops
from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.checks import Checker


def fused_act_dequant(x: Tensor, xscale: Tensor) -> Tensor:
    """Multiply FP8 data by the scales of its 1x128 blocks. No activation is applied.

    Args:
        x: [M, N] float8_e4m3fn.
        xscale: [M or more, ceil(N / 128)] float32, or packed as [M or more, ceil(N / 512)] int32.

    Returns:
        out: [M, N] bfloat16, the float32 product rounded once.
    """
    return _ops.act_dequant(x, xscale, "fused_act_dequant")


def fused_swiglu_probs_bwd(
    o1: Tensor, do2_s: Tensor, unzipped_probs: Tensor, inplace: bool = False
) -> list[Tensor]:
    """Compute the gradients of `silu(g) * u * prob`, and that value again, in one pass.

    Args:
        o1: [..., 2I] bfloat16, float16 or float32, with R rows. The first half of a row is g, and
            the second is u.
        do2_s: [..., I] in o1's dtype, the gradient of the weighted value.
        unzipped_probs: [R] or [..., 1] float32.
        inplace: Whether do1 overwrites o1, and o2_s overwrites do2_s.

    Returns:
        do1: The gradient of o1.
        probs_grad: [R] float32.
        o2_s: [..., I], the weighted value.
    """
    caller = "fused_swiglu_probs_bwd"
    if not Checker(caller).flag("inplace", inplace):
        return _ops.swiglu_probs_bwd(o1, do2_s, unzipped_probs, caller)
    probs_grad, *results = _ops.swiglu_probs_bwd_in_place(o1, do2_s, unzipped_probs, caller)
    do1, o2_s = buffers.updated([o1, do2_s], results)
    return [do1, probs_grad, o2_s]


def fused_stack_transpose_quant(x: Sequence[Tensor]) -> list[Tensor]:
    """`fused_stack_quant` of each weight's transpose.

    Args:
        x: n bfloat16 tensors of [M, K], where M and K are multiples of 128.

    Returns:
        codes: [n * K, M] float8_e4m3fn.
        scales: float32, one for each tile of that FP8 data.
    """
    return list(paddles_ops.fused_stack_transpose_quant(x))


def check_fillable(check: Checker, outs: Sequence[Tensor], scales: Sequence[Tensor]) -> None:
    check.require_float8()
    for name, tensors in (("outs", outs), ("scales", scales)):
        check.tensors(name, tensors)
        # Paddle would hand over a copy, and cannot write float8 back into a view.
        for tensor in tensors if paddle.in_dynamic_mode() else []:
            if tensor.size and not tensor.is_contiguous():
                check.refuse(f"each element of {name}", "be contiguous", tensor, ValueError)


def fused_transpose_split_quant(
    x: Tensor, outs: Sequence[Tensor], scales: Sequence[Tensor], pow_2_scales: bool
) -> None:
    """Quantise the transpose of each expert's rows into the given tensors, in place.

    A block is 128 tokens of one feature. Each expert owns the next m rows of x.

    Args:
        x: [M, K] bfloat16.
        outs: For each expert, a contiguous [K, m] float8_e4m3fn. The m are multiples of 128 that
            add up to M.
        scales: For each expert, a contiguous [m / 128, K] float32.
        pow_2_scales: Whether the scales are rounded up to powers of two.
    """
    caller = "fused_transpose_split_quant"
    check_fillable(Checker(caller), outs, scales)
    paddles_ops.transpose_split_quant(x, None, outs, scales, pow_2_scales, False, caller)
