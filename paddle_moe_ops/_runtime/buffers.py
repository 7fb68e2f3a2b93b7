"""Tensors for the ops that work in place."""

from __future__ import annotations

from collections.abc import Sequence

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.paddle_internals import empty_on, zeros_on
from paddle_moe_ops._runtime.training import trains


def zeros(shape: Sequence[int], dtype: paddle.dtype, beside: Tensor) -> Tensor:
    """On the device of `beside`, which need not be the current one."""
    if not paddle.in_dynamic_mode():
        return paddle.zeros(shape, dtype)
    return zeros_on(beside.place, shape, dtype)


def empty(shape: Sequence[int], dtype: paddle.dtype, beside: Tensor) -> Tensor:
    if not paddle.in_dynamic_mode():
        return paddle.empty(shape, dtype)
    return empty_on(beside.place, shape, dtype)


def updated(inputs: Sequence[Tensor], results: Sequence[Tensor]) -> list[Tensor]:
    """The inputs of an op that has updated them. Paddle gives it a copy of a strided view."""
    if not paddle.in_dynamic_mode():
        return list(results)
    for tensor, result in zip(inputs, results):
        if not tensor.is_contiguous():
            with paddle.no_grad():
                tensor[:] = result
    # If `to_static` ran the op, in its default mode, the inputs still have their old history.
    return [tensor.detach() if trains(tensor) else tensor for tensor in inputs]


def filled(out: Tensor, result: Tensor) -> Tensor:
    return updated([out], [result])[0]
