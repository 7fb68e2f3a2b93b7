"""From a forward call to the call of its gradient op, and to what autograd should give."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from paddle_moe_ops._generated.op_table import OPS

from . import compute
from .arrays import Array, is_float


def has_raw_gradient(op: str) -> bool:
    return f"{op}_grad" in OPS


def trainable(values: Mapping[str, Any], names: list[str]) -> list[str]:
    """Those of `names` that can have a gradient: not None, and not float8."""
    return [name for name in names if is_float(values[name])]


def raw_gradient_arguments(op: str, forward: Mapping[str, Any]) -> dict[str, Any]:
    """`forward` holds the op's arguments, outputs and output gradients, by name."""
    available = dict(forward)
    if "gate_logits" in forward:
        available["num_experts"] = forward["gate_logits"].shape[1]
    return {name: available[name] for name in OPS[f"{op}_grad"].arguments}


def expected_gradients(op: str, forward: Mapping[str, Any]) -> dict[str, Array]:
    """An output whose gradient is not in `forward` has one of zeros."""
    if has_raw_gradient(op):
        raw = compute(f"{op}_grad", raw_gradient_arguments(op, forward))
    else:
        zeros = {f"{name}_grad": np.zeros(forward[name].shape) for name in OPS[op].differentiable}
        raw = compute(f"{op}_backward", {**zeros, **forward})
    grads = dict(zip(OPS[op].gradients, raw))
    # moe_combine_grad leaves its second output unreduced.
    return {
        name: grads[name].sum(-1) if grads[name].ndim > forward[name].ndim else grads[name]
        for name in trainable(forward, OPS[op].gradients)
    }
