"""The only module that touches Paddle's private names.

Each function here does something for which Paddle, or the oldest one that we support, has no public
call.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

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


def eager_mode() -> Any:
    """A context in which ops run at once, although a graph is being traced."""
    return paddle.base.dygraph.guard()


def _callers() -> Iterator[tuple[str, FrameType]]:
    """The frames of the Python stack from the innermost, each with its module's name."""
    frame: FrameType | None = sys._getframe(1)
    while frame := frame and frame.f_back:
        yield frame.f_globals.get("__name__") or "", frame


class BackwardPass(NamedTuple):
    creates_graph: bool = False
    frees_graph: bool = False
    targets: Sequence[Tensor] = ()  # the inputs of `paddle.grad`


def running_backward_pass() -> BackwardPass:
    """Paddle tells a hook none of this, so it is read from the call that began the pass."""
    for module, frame in _callers():
        if module.startswith("paddle.") and "retain_graph" in frame.f_code.co_varnames:
            given = frame.f_locals
            creates_graph = bool(given.get("create_graph"))
            if frame.f_code.co_name == "grad":  # which works on a copy of the graph
                return BackwardPass(creates_graph, False, paddle.utils.flatten(given["inputs"]))
            return BackwardPass(creates_graph, not given["retain_graph"])
    return BackwardPass()


def in_recompute_replay() -> bool:
    """Whether `recompute(use_reentrant=False)` is running its function for the second time."""
    return any(
        frame.f_code.co_name == "unpack" and module.endswith(".recompute")
        for module, frame in _callers()
    )


def traced_code_disables_gradients() -> bool:
    """Whether `no_grad` may come from the code that `to_static` traces, and not from its caller."""
    for module, frame in _callers():
        if module == "paddle.jit.dy2static.program_translator":
            return False
        if module == "paddle.base.dygraph.base":  # no_grad as a decorator
            return True
        switches = {"no_grad", "set_grad_enabled"}.intersection(frame.f_code.co_names)
        if switches and not module.startswith("paddle_moe_ops."):
            return True
    return True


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
