"""Runs ops through Paddle on NumPy arrays, for the self-check and the tests."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import paddle

from paddle_moe_ops._op_table import OPS
from paddle_moe_ops._reference.arrays import Array
from paddle_moe_ops.incubate.nn import functional


def to_paddle(value: Any, device: str) -> Any:
    """Paddle spells bfloat16 as uint16 in NumPy. Anything but an array passes through."""
    if not isinstance(value, np.ndarray):
        return value
    array = value.view(np.uint16) if value.dtype.name == "bfloat16" else value
    return paddle.to_tensor(array.copy(), place=device)


def to_numpy(tensor: paddle.Tensor) -> Array:
    array: Array = tensor.numpy()
    return array.view("bfloat16") if array.dtype == np.uint16 else array


def call(op: str, tensors: Mapping[str, Any]) -> dict[str, paddle.Tensor]:
    result = getattr(functional, op)(**tensors)
    return dict(zip(OPS[op].outputs, result if isinstance(result, tuple) else [result]))


def run(op: str, arguments: Mapping[str, Any], device: str) -> dict[str, Array]:
    outputs = call(op, {name: to_paddle(value, device) for name, value in arguments.items()})
    return {name: to_numpy(tensor) for name, tensor in outputs.items()}


def run_autograd(
    op: str, arguments: Mapping[str, Any], output_grads: Mapping[str, Array], device: str
) -> dict[str, Array]:
    """Both `output_grads` and the result are keyed by the name of what they are the gradient of."""
    tensors = {name: to_paddle(value, device) for name, value in arguments.items()}
    for name in OPS[op].gradients:
        tensors[name].stop_gradient = False
    outputs = call(op, tensors)
    paddle.autograd.backward(
        [outputs[name] for name in output_grads],
        [to_paddle(grad, device) for grad in output_grads.values()],
    )
    return {name: to_numpy(tensors[name].grad) for name in OPS[op].gradients}
