"""Runs ops through Paddle on NumPy arrays, for the self-check and the tests."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import paddle

from paddle_moe_ops._generated.op_table import OPS
from paddle_moe_ops._runtime.arrays import to_array, to_tensor
from paddle_moe_ops._runtime.dtypes import FLOAT8
from paddle_moe_ops._testing.reference.arrays import Array, joined
from paddle_moe_ops._testing.reference.gradients import trainable
from paddle_moe_ops._testing.samples import FP8_VARIANTS


def has_dtype(name: str) -> bool:
    return hasattr(paddle, name)


def can_run(op: str) -> bool:
    return has_dtype(FLOAT8[0]) or not (op in FP8_VARIANTS or OPS[op].needs_float8)


def to_paddle(value: Any, device: str) -> Any:
    """Anything but an array or a list passes through."""
    if isinstance(value, list):
        return [to_paddle(item, device) for item in value]
    return to_tensor(value, device) if isinstance(value, np.ndarray) else value


def to_numpy(tensor: paddle.Tensor | list[paddle.Tensor]) -> Array:
    """A list of pieces becomes one array."""
    return joined(list(map(to_array, tensor))) if isinstance(tensor, list) else to_array(tensor)


def function_of(op: str) -> Any:
    return getattr(importlib.import_module(OPS[op].module), op)


def by_name(op: str, result: Any) -> dict[str, Any]:
    names = OPS[op].outputs
    return dict(zip(names, result if len(names) > 1 else [result]))


def call(op: str, tensors: Mapping[str, Any]) -> dict[str, paddle.Tensor]:
    return by_name(op, function_of(op)(**tensors))


def run(op: str, arguments: Mapping[str, Any], device: str) -> dict[str, Array]:
    outputs = call(op, {name: to_paddle(value, device) for name, value in arguments.items()})
    return {name: to_numpy(tensor) for name, tensor in outputs.items()}


def run_autograd(
    op: str, arguments: Mapping[str, Any], output_grads: Mapping[str, Array], device: str
) -> dict[str, Array]:
    """Both `output_grads` and the result are keyed by the name of what they are the gradient of."""
    tensors = {name: to_paddle(value, device) for name, value in arguments.items()}
    inputs = trainable(arguments, OPS[op].gradients)
    for name in inputs:
        tensors[name].stop_gradient = False
    outputs = call(op, tensors)
    paddle.autograd.backward(
        [outputs[name] for name in output_grads],
        [to_paddle(grad, device) for grad in output_grads.values()],
    )
    return {name: to_numpy(tensors[name].grad) for name in inputs}
