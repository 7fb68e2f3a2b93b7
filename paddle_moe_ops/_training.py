"""What the layers share: mixed precision, and the float32 `main_grad` of a weight."""

from __future__ import annotations

from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._op_call import OpCall, fail, is_tensor

HALVES = (paddle.bfloat16, paddle.float16)


def is_master(weight: Tensor, x: Tensor) -> bool:
    """Whether a float32 weight stands for its rounding to x's 16 bits."""
    return weight.dtype == paddle.float32 and x.dtype in HALVES


def as_dtype(tensor: Tensor, dtype: paddle.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.astype(dtype)


def as_16_bits(tensor: Tensor) -> Tensor:
    return tensor.astype(paddle.bfloat16) if tensor.dtype == paddle.float32 else tensor


def autocast_dtype() -> paddle.dtype | None:
    tracer = paddle.base.framework._dygraph_tracer()
    if tracer is None or tracer._amp_level.name not in ("O1", "O2"):
        return None
    return paddle.bfloat16 if tracer._amp_dtype == "bfloat16" else paddle.float16


def trains(tensor: Tensor) -> bool:
    return paddle.is_grad_enabled() and not tensor.stop_gradient


def may_train(tensor: Any) -> bool:
    """A static graph may learn only later which inputs train."""
    return not paddle.in_dynamic_mode() or not getattr(tensor, "stop_gradient", True)


def require_dynamic_mode(caller: str, settings: str) -> None:
    if not paddle.in_dynamic_mode():
        message = f"{caller}: {settings} need dynamic mode, but a static graph is being built"
        fail(RuntimeError(message))


def main_grad_of(caller: str, name: str, weight: Tensor) -> Tensor | None:
    main_grad: Any = getattr(weight, "main_grad", "no such attribute")
    if main_grad is None:
        return None
    call, rule = OpCall(caller), f"be None or a float32 Tensor of shape {list(weight.shape)}"
    if not is_tensor(main_grad) or main_grad.shape != weight.shape:
        call.refuse(f"{name}.main_grad", rule, main_grad, ValueError)
    if main_grad.dtype != paddle.float32:
        call.refuse(f"{name}.main_grad", rule, str(main_grad.dtype))
    return main_grad
