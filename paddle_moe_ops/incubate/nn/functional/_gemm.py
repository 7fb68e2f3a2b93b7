"""The grouped GEMMs of float32 and bf16/fp16 tensors."""

from __future__ import annotations

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.checks import Checker, DTypeLike
from paddle_moe_ops._runtime.group_sizes import GroupSizes, as_arguments
from paddle_moe_ops._runtime.training import may_train


def grouped_gemm(
    x: Tensor,
    weight: Tensor,
    group_sizes: GroupSizes,
    bias: Tensor | None = None,
    trans_weight: bool = False,
    out: Tensor | None = None,
    accumulate: bool = False,
    name: str | None = None,
) -> Tensor:
    """Multiply consecutive groups of rows, each by its own weight: `x_e @ weight[e] + bias[e]`.

    Gradients reach `x`, `weight` and `bias`. By hand, the gradient of x is this GEMM of the
    output's gradient with `trans_weight` flipped, and that of the weight is `grouped_gemm_wgrad`.

    Args:
        x: [M, K] bfloat16, float16 or float32.
        weight: [E, K, N], in x's dtype.
        group_sizes: The E groups' row counts, as a list or an int32 or int64 tensor on x's device.
            Any may be 0, and they may add up to less than M.
        bias: [E, N] in x's dtype, or None.
        trans_weight: Whether the weight is [E, N, K].
        out: A tensor to write into, in x's dtype or float32. With it there is no autograd.
        accumulate: Whether to add to `out`, if that is given.
        name: Ignored.

    Returns:
        out: [M, N]. Rows past the last group are 0, or are left alone when accumulating.
    """
    caller = "grouped_gemm"
    check = Checker(caller)
    accumulate = check.flag("accumulate", accumulate)
    shared = {"trans_weight": trans_weight, **as_arguments(caller, group_sizes)}
    if out is None:
        shared |= {"x_trains": may_train(x), "weight_trains": may_train(weight)}
        if bias is None:
            return _ops.grouped_matmul(x, weight, **shared)
        return _ops.grouped_linear(x, weight, bias, **shared)
    if (
        paddle.in_dynamic_mode()
        and paddle.is_grad_enabled()
        and any(map(may_train, (x, weight, bias)))
    ):
        check.refuse("out", "be None when an input needs a gradient", out, ValueError)
    return buffers.filled(
        out, _ops.grouped_linear_into(x, weight, bias, out=out, accumulate=accumulate, **shared)
    )


def grouped_gemm_wgrad(
    a: Tensor,
    b: Tensor,
    group_sizes: GroupSizes,
    out_dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    accumulate: bool = False,
    name: str | None = None,
) -> Tensor:
    """Compute `a_e.T @ b_e` for each group of rows. It has no autograd.

    The gradient of an [E, K, N] weight comes from `(x, out_grad)`, and that of an [E, N, K] one
    from `(out_grad, x)`.

    Args:
        a: [M, P] bfloat16, float16 or float32.
        b: [M, Q], in a's dtype.
        group_sizes: As in `grouped_gemm`. Rows past the last group are never read.
        out_dtype: a's dtype, which None stands for, or float32.
        out: A tensor to write into, such as a float32 `main_grad`. Its dtype overrides `out_dtype`.
        accumulate: Whether to add to `out`, if that is given.
        name: Ignored.

    Returns:
        out: [E, P, Q]. An empty group's is 0, or is left alone when accumulating.
    """
    caller = "grouped_gemm_wgrad"
    accumulate = Checker(caller).flag("accumulate", accumulate)
    groups = as_arguments(caller, group_sizes)
    if out is None:
        return _ops.grouped_wgrad(a, b, out_dtype=out_dtype, **groups)
    return buffers.filled(
        out, _ops.grouped_wgrad_into(a, b, out=out, accumulate=accumulate, **groups)
    )
