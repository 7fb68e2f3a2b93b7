"""Tensors for the ops that work in place."""

from __future__ import annotations

from collections.abc import Sequence

import paddle
from paddle import Tensor


def zeros(shape: Sequence[int], dtype: paddle.dtype, beside: Tensor) -> Tensor:
    """On the device of `beside`, which need not be the current one."""
    if not paddle.in_dynamic_mode():
        return paddle.zeros(shape, dtype)
    return paddle._C_ops.full(shape, 0.0, dtype, beside.place)


def empty(shape: Sequence[int], dtype: paddle.dtype, beside: Tensor) -> Tensor:
    if not paddle.in_dynamic_mode():
        return paddle.empty(shape, dtype)
    return paddle._C_ops.empty(shape, dtype, beside.place)


def updated(inputs: Sequence[Tensor], results: Sequence[Tensor]) -> list[Tensor]:
    """The inputs of an op that has updated them. Paddle gives it a copy of a strided view."""
    if not paddle.in_dynamic_mode():
        return list(results)
    for tensor, result in zip(inputs, results):
        if not tensor.is_contiguous():
            with paddle.no_grad():
                tensor[:] = result
    return list(inputs)


def filled(out: Tensor, result: Tensor) -> Tensor:
    return updated([out], [result])[0]
