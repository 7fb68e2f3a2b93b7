"""Checks an op's tensors and runs it, eagerly or into a static graph.

csrc/bindings/paddle/operators.cc says how pmo_run and pmo_train take their arguments.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import paddle
from paddle import Tensor, in_dynamic_mode

from paddle_moe_ops._runtime import named_ops
from paddle_moe_ops._runtime.autograd import constant, guard_op, refuse_create_graph
from paddle_moe_ops._runtime.checks import Checker, is_float8
from paddle_moe_ops._runtime.native import take_error
from paddle_moe_ops._runtime.paddle_internals import (
    is_grad_enabled,
    reshape_in_graph,
    run_custom_op,
)
from paddle_moe_ops._runtime.signature import Gradient, Layout, Signature
from paddle_moe_ops._runtime.tracing import fail, graph_records_gradients, refuse_second_derivatives

# An op's attributes by type. The first text is its registered name.
_Packed = tuple[list[int], list[float], list[str]]
_Outputs = Sequence[Tensor]


def _checked(check: Checker, op: Signature, inputs: list[Any]) -> list[Any]:
    return [
        check.tensors(name, value) if i in op.lists else check.tensor(name, value, i in op.optional)
        for i, (name, value) in enumerate(zip(op.inputs, inputs))
    ]


def _updated_list(check: Checker, name: str, tensors: list[Tensor]) -> list[Tensor]:
    """A static graph merges tensors that are made alike, unless it sees an op update them.

    It does not look into an op's lists, so each item gets an update that changes nothing.
    """
    for tensor in tensors:
        if -1 in tensor.shape and is_float8(tensor):  # whose shape Paddle cannot read
            rule = "have a fixed shape in a static graph"
            check.refuse(f"each element of {name}", rule, tensor.shape, ValueError)
    return [reshape_in_graph(t, paddle.shape(t) if -1 in t.shape else t.shape) for t in tensors]


def _add_to_graph(check: Checker, op: Signature, inputs: list[Any], packed: _Packed) -> _Outputs:
    inputs = _checked(check, op, inputs)
    for i in op.constants:
        inputs[i] = constant(check, inputs[i])
    for i in op.updated:
        if i in op.lists:
            inputs[i] = _updated_list(check, op.inputs[i], inputs[i])
    integers, reals, (name, *texts) = packed
    named_ops.register([name])
    refuse_second_derivatives()
    # Paddle would abort on an error here, so the adapter keeps it for us.
    take_error("pmo_take_inference_error")
    outputs: list[Tensor] = run_custom_op(name, *inputs, *op.unpack(integers, reals, texts))
    if error := take_error("pmo_take_inference_error"):
        fail(error)
    differentiable = op.gradient.outputs if op.gradient and graph_records_gradients() else ()
    for index, output in enumerate(outputs):
        if index not in differentiable or is_float8(output):
            output.stop_gradient = True
    if op.gradient and op.updated:  # the stand-ins come between the new and the updated outputs
        del outputs[op.new_outputs : -len(op.updated)]
    return outputs


def _train(
    check: Checker, op: Signature, gradient: Gradient, inputs: list[Any], packed: _Packed
) -> _Outputs:
    absent = tuple([tensor is None for tensor in inputs])
    if (layout := op.layouts.get(absent)) is None:
        layout = op.layouts[absent] = Layout(op, gradient, inputs)
    for i in layout.constants:
        if not inputs[i].stop_gradient:
            inputs[i] = constant(check, inputs[i])
    (integers, reals, texts), (a, b, c) = packed, layout.ends
    flat = [None if i < 0 else inputs[i] for i in layout.positions]
    integers = integers + layout.gaps
    results = run_custom_op(
        "pmo_train", flat[:a], flat[a:b], flat[b:c], flat[c:], integers, reals, texts
    )
    outputs = [results[i] for i in gradient.output_order]
    guarded = False
    for index, output in enumerate(outputs):
        # Paddle would put every output in the autograd graph, integers and float8 included.
        if index not in gradient.outputs or output.element_size() == 1:
            output.stop_gradient = True
        elif not guarded:
            guard_op(check.caller, output)
            guarded = True
    for i in op.updated:  # which Paddle has made part of the graph too
        inputs[i].stop_gradient = True
    return outputs


def _flat(inputs: list[Any], positions: Sequence[int]) -> list[Any]:
    return [t for i in positions for t in (inputs[i] if type(inputs[i]) is list else [inputs[i]])]


def _run_in_general(check: Checker, op: Signature, inputs: list[Any], packed: _Packed) -> _Outputs:
    """Records no gradient. There may be lists among the inputs, and tensors to update."""
    updated, others = _flat(inputs, op.updated), _flat(inputs, op.read_only)
    if not is_grad_enabled():  # a parameter must stay trainable
        updated = [tensor if tensor.stop_gradient else tensor.detach() for tensor in updated]
    elif any(tensor is not None and not tensor.stop_gradient for tensor in others):
        refuse_create_graph(check.caller)
    integers, reals, texts = packed
    integers = [len(inputs[i]) for i in op.lists] + integers
    outputs = run_custom_op("pmo_run", op.output_slots + updated, others, integers, reals, texts)
    # What made the old values must not get the new ones' gradient. Paddle has refused a leaf.
    for tensor in updated:
        tensor.stop_gradient = True
    return outputs


def run_op(
    check: Checker,
    op: Signature,
    inputs: list[Any],
    integers: list[int],
    reals: list[float],
    texts: list[str],
) -> _Outputs:
    """Takes checked attributes by type, where the first text is the op's registered name."""
    packed = integers, reals, texts
    if not in_dynamic_mode():
        return _add_to_graph(check, op, inputs, packed)
    if op.lists:
        return _run_in_general(check, op, _checked(check, op, inputs), packed)
    # A valid call costs only these two loops. `_checked` words the error.
    enabled, records = is_grad_enabled(), False
    for tensor in inputs:
        if tensor is not None:
            if not isinstance(tensor, Tensor) or tensor.is_dist():
                _checked(check, op, inputs)
            if enabled and not records:
                records = not tensor.stop_gradient
    for i in op.required:
        if inputs[i] is None:
            _checked(check, op, inputs)
    if records and (gradient := op.gradient):
        for i in gradient.inputs:
            if inputs[i] is not None and not inputs[i].stop_gradient:
                return _train(check, op, gradient, inputs, packed)
    if op.updated:
        return _run_in_general(check, op, inputs, packed)
    if records:
        refuse_create_graph(check.caller)
    return run_custom_op("pmo_run", op.output_slots, inputs, integers, reals, texts)


class PreparedOp:
    """An op whose attributes have been checked once. It has no lists, and updates no input."""

    __slots__ = ("check", "op", "packed")

    def __init__(
        self,
        check: Checker,
        op: Signature,
        integers: list[int],
        reals: list[float],
        texts: list[str],
    ) -> None:
        self.check, self.op, self.packed = check, op, (integers, reals, texts)

    def run(self, inputs: list[Any]) -> _Outputs:
        """Only in dynamic mode, where nothing trains. The adapter refuses a None that it needs."""
        for tensor in inputs:
            if tensor is not None and (not isinstance(tensor, Tensor) or tensor.is_dist()):
                _checked(self.check, self.op, inputs)
        integers, reals, texts = self.packed
        return run_custom_op("pmo_run", self.op.output_slots, inputs, integers, reals, texts)
