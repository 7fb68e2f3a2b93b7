"""What the layers share: mixed precision, and the float32 `main_grad` of a weight."""

from __future__ import annotations

from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.checks import Checker, is_tensor

DTYPES_16_BIT = (paddle.bfloat16, paddle.float16)


def is_master(weight: Tensor, x: Tensor) -> bool:
    """Whether a float32 weight stands for its rounding to x's 16 bits."""
    return weight.dtype == paddle.float32 and x.dtype in DTYPES_16_BIT


def as_dtype(tensor: Tensor, dtype: paddle.dtype) -> Tensor:
    # Paddle 3 has one object for each dtype, and its == takes ten times as long.
    return tensor if tensor.dtype is dtype or tensor.dtype == dtype else tensor.astype(dtype)


def as_16_bits(tensor: Tensor) -> Tensor:
    return tensor.astype(paddle.bfloat16) if tensor.dtype == paddle.float32 else tensor


def trains(tensor: Tensor | None) -> bool:
    return tensor is not None and paddle.is_grad_enabled() and not tensor.stop_gradient


def may_train(tensor: Any) -> bool:
    """A static graph may learn only later which inputs train."""
    return not paddle.in_dynamic_mode() or not getattr(tensor, "stop_gradient", True)


def main_grad_of(caller: str, name: str, weight: Tensor) -> Tensor | None:
    main_grad: Any = getattr(weight, "main_grad", "no such attribute")
    if main_grad is None:
        return None
    check, rule = Checker(caller), f"be None or a float32 Tensor of shape {list(weight.shape)}"
    if not is_tensor(main_grad) or main_grad.shape != weight.shape:
        check.refuse(f"{name}.main_grad", rule, main_grad, ValueError)
    if main_grad.dtype != paddle.float32:
        check.refuse(f"{name}.main_grad", rule, str(main_grad.dtype))
    return main_grad
