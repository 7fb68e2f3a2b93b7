"""Runs a registered op on checked arguments, eagerly or into a static graph."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.autograd import constant, guard_op
from paddle_moe_ops._runtime.checks import Checker, is_float8
from paddle_moe_ops._runtime.native import take_error
from paddle_moe_ops._runtime.paddle_internals import reshape_in_graph, run_custom_op
from paddle_moe_ops._runtime.tracing import fail, graph_records_gradients, refuse_second_derivatives


def _add_to_graph(registered_name: str, *arguments: Any) -> Any:
    """Paddle would abort on an error here, so the adapter keeps it for us."""
    refuse_second_derivatives()
    take_error("pmo_take_inference_error")
    outputs = run_custom_op(registered_name, *arguments)
    if error := take_error("pmo_take_inference_error"):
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


def _memory_of(value: Any) -> list[range]:
    """Paddle gives an op a copy of a strided view, which so overlaps nothing."""
    return [
        range(start := tensor.data_ptr(), start + int(tensor.size) * tensor.element_size())
        for tensor in (value if isinstance(value, list) else [value])
        if isinstance(tensor, Tensor) and tensor.size and tensor.is_contiguous()
    ]


def _update_eagerly(
    check: Checker, registered_name: str, arguments: Sequence[Any], updated: Mapping[int, str]
) -> Any:
    """Runs an op that works in place."""
    memory = [_memory_of(value) for value in arguments]
    for position, name in updated.items():
        others = [span for i, spans in enumerate(memory) if i != position for span in spans]
        if any(a.start < b.stop and b.start < a.stop for a in memory[position] for b in others):
            check.refuse(name, "not overlap another argument", arguments[position], ValueError)
    if not paddle.is_grad_enabled():  # a parameter must stay trainable
        return run_custom_op(registered_name, *[constant(check, value) for value in arguments])
    outputs = run_custom_op(registered_name, *arguments)
    # What made the old values must not get the new ones' gradient. Paddle has refused a leaf.
    for tensor in paddle.utils.flatten([arguments[position] for position in updated]):
        tensor.stop_gradient = True
    return outputs


def run_op(
    check: Checker,
    registered_name: str,
    *arguments: Any,
    differentiable: Collection[int],
    updated: Mapping[int, str] | None = None,
) -> Sequence[Tensor]:
    """Both keywords hold positions: of outputs that pass gradient, and of in-place arguments."""
    eager = paddle.in_dynamic_mode()
    outputs: Sequence[Tensor] = (
        _update_eagerly(check, registered_name, arguments, updated)
        if eager and updated
        else (run_custom_op if eager else _add_to_graph)(registered_name, *arguments)
    )
    trains = eager or graph_records_gradients()
    guarded = not eager
    for index, output in enumerate(outputs):
        # Paddle would put every output in the autograd graph, integers and float8 included.
        if not trains or index not in differentiable or is_float8(output):
            output.stop_gradient = True
        elif not guarded and not output.stop_gradient:
            guard_op(check.caller, output)
            guarded = True
    return outputs
