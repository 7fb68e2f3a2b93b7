"""How functions and errors behave under `paddle.jit.to_static`."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

import paddle

from paddle_moe_ops._runtime import paddle_internals

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Result = TypeVar("_Result")

_failed_graphs: set[Any] = set()


def traceable(function: _Function) -> _Function:
    """Makes `to_static` record the function as one op, instead of rewriting its body."""
    marker = getattr(paddle.jit, "marker", None)
    mark = getattr(marker, "unified", None) or paddle.jit.not_to_static
    mark(function)
    return function


def never_traced(function: _Function) -> _Function:
    """Makes `to_static`, in its default mode, run the function and all that it calls eagerly."""

    @functools.wraps(function)
    def untraced(*arguments: Any) -> Any:
        tracer = paddle_internals.swap_tracer(None)
        try:
            return function(*arguments)
        finally:
            paddle_internals.swap_tracer(tracer)

    return cast(_Function, untraced)


@traceable
def graph_records_gradients() -> bool:
    """`to_static` keeps a graph that it traced under its caller's `no_grad` for training too."""
    return paddle.is_grad_enabled() or not paddle_internals.traced_code_disables_gradients()


@traceable
def _graph_grad_mode() -> Any:
    return paddle.set_grad_enabled(graph_records_gradients())


def trainable_call(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Calls the function. In a graph it can train later, even if the first call does not."""
    if paddle.in_dynamic_mode():
        return function(*arguments)
    with _graph_grad_mode():
        return function(*arguments)


def fail(error: Exception) -> NoReturn:
    """Raises the error, and keeps alive the graph that it may leave half traced.

    Paddle files a trace's parameters under its graph's address, and forgets them only if the trace
    ends well. A later graph at that address would take them over, and read freed memory.
    """
    if paddle_internals.in_to_static():
        _failed_graphs.add(paddle.static.default_main_program())
    raise error


def require_dynamic_mode(caller: str, settings: str) -> None:
    if not paddle.in_dynamic_mode():
        message = f"{caller}: {settings} need dynamic mode, but a static graph is being built"
        fail(RuntimeError(message))


def _call_vjp(original: Callable[..., Any], op: Any, *arguments: Any) -> Any:
    """Paddle makes a custom op's gradients constants, so a second pass would never reach them."""
    grads = original(op, *arguments)
    if op.name().startswith("custom_op.pmo_"):
        for grad in paddle.utils.flatten(grads):
            if grad is not None and grad.initialized():
                grad.stop_gradient = False
    return grads


def _has_vjp(original: Callable[[Any], bool], op: Any) -> bool:
    if found := re.fullmatch(r"custom_op\.pmo_(\w+)_grad_?", op.name()):
        remedy = "so detach what paddle.grad returns inside a static graph"
        fail(RuntimeError(f"{found[1]}: has no second derivative, {remedy}"))
    return original(op)


@functools.cache
def refuse_second_derivatives() -> None:
    """From now on, in static graphs, where Paddle would leave our ops out of them."""
    paddle_internals.wrap("call_vjp", _call_vjp)
    paddle_internals.wrap("has_vjp", _has_vjp)
