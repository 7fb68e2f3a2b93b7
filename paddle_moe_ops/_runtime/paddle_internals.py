"""The only module that touches Paddle's private names.

Each function here does something for which Paddle, or the oldest one that we support, has no public
call.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle import Tensor

_core: Any = paddle.base.core

# What stands for a tensor while a static graph is built.
Value = _core.pir.Value
DTYPE_CLASSES = (_core.DataType, _core.VarDesc.VarType)
# Paddle 2.6 has only the eager one.
run_custom_op: Callable[..., Any] = (
    getattr(paddle._C_ops, "_run_custom_op", None) or _core.eager._run_custom_op
)
# Sets the frame hook with which `to_static` traces in its default mode, and returns the old one.
swap_tracer: Callable[[Any], Any] = _core.set_eval_frame


def in_to_static() -> bool:
    return bool(paddle.base.dygraph.base.in_to_static_mode())


def autocast_dtype() -> paddle.dtype | None:
    tracer = paddle.base.framework._dygraph_tracer()
    if tracer is None or tracer._amp_level.name not in ("O1", "O2"):
        return None
    return paddle.bfloat16 if tracer._amp_dtype == "bfloat16" else paddle.float16


def zeros_on(place: Any, shape: Sequence[int], dtype: paddle.dtype) -> Tensor:
    return paddle._C_ops.full(shape, 0.0, dtype, place)


def empty_on(place: Any, shape: Sequence[int], dtype: paddle.dtype) -> Tensor:
    return paddle._C_ops.empty(shape, dtype, place)


def reshape_in_graph(value: Any, shape: Any) -> Any:
    """In place. `paddle.reshape_` works in dynamic mode only."""
    return paddle._C_ops.reshape_(value, shape)


def alias(tensor: Tensor) -> Tensor:
    """The same memory, with an in-place version counter of its own."""
    other = paddle.Tensor()
    other.get_tensor()._share_data_with(tensor.get_tensor())
    return other


class KeepsDtype(paddle.nn.Layer):
    """A layer that `to` and `amp.decorate` move between devices, but never cast."""

    def _apply(self, func: Any, device: Any, dtype: Any, *others: Any, **named: Any) -> None:
        super()._apply(func, device, None, *others, **named)
