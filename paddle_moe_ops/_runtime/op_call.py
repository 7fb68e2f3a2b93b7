"""Runs a registered op on checked arguments, eagerly or into a static graph."""

from __future__ import annotations

import ctypes
from collections.abc import Collection, Sequence
from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.checks import Checker, is_float8
from paddle_moe_ops._runtime.dtypes import ERROR_TYPES
from paddle_moe_ops._runtime.loader import load_kernels
from paddle_moe_ops._runtime.paddle_internals import reshape_in_graph, run_custom_op
from paddle_moe_ops._runtime.tracing import fail

_adapter = ctypes.CDLL(str(load_kernels()))


def _take_inference_error() -> Exception | None:
    message = ctypes.c_char_p()
    kind = _adapter.pmo_take_inference_error(ctypes.byref(message))
    return ERROR_TYPES[kind]((message.value or b"").decode()) if kind else None


def _add_to_graph(registered_name: str, *arguments: Any) -> Any:
    """Paddle would abort on an error here, so the adapter keeps it for us."""
    _take_inference_error()
    outputs = run_custom_op(registered_name, *arguments)
    if error := _take_inference_error():
        fail(error)
    return outputs


def updated_list(check: Checker, name: str, values: Any) -> list[Tensor]:
    """Checks a list of tensors that the op updates in place.

    A static graph merges tensors that are made alike, unless it sees an op update them. It does not
    look into an op's lists, so there each item gets an update that changes nothing.
    """
    tensors = check.tensors(name, values)
    if paddle.in_dynamic_mode():
        return tensors
    for tensor in tensors:
        if -1 in tensor.shape and is_float8(tensor):  # whose shape Paddle cannot read
            rule = "have a fixed shape in a static graph"
            check.refuse(f"each element of {name}", rule, tensor.shape, ValueError)
    return [reshape_in_graph(t, paddle.shape(t) if -1 in t.shape else t.shape) for t in tensors]


def run_op(
    registered_name: str, *arguments: Any, differentiable: Collection[int]
) -> Sequence[Tensor]:
    """`differentiable` are the positions of the outputs that pass gradient."""
    run = run_custom_op if paddle.in_dynamic_mode() else _add_to_graph
    outputs: Sequence[Tensor] = run(registered_name, *arguments)
    # Paddle would put every output in the autograd graph, integers and float8 included.
    for index, output in enumerate(outputs):
        if index not in differentiable or is_float8(output):
            output.stop_gradient = True
    return outputs
