"""From a forward call to the call of its raw gradient op, and to what autograd should give."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from paddle_moe_ops._op_table import OPS

from . import compute
from .arrays import Array


def raw_gradient_arguments(op: str, forward: Mapping[str, Any]) -> dict[str, Any]:
    """`forward` holds the op's arguments, outputs and output gradients, by name."""
    available = dict(forward)
    if "gate_logits" in forward:
        available["num_experts"] = forward["gate_logits"].shape[1]
    return {name: available[name] for name in OPS[f"{op}_grad"].arguments}


def expected_gradients(op: str, forward: Mapping[str, Any]) -> dict[str, Array]:
    raw = compute(f"{op}_grad", raw_gradient_arguments(op, forward))
    # moe_combine_grad leaves its second output unreduced.
    return {
        name: grad.sum(-1) if grad.ndim > forward[name].ndim else grad
        for name, grad in zip(OPS[op].gradients, raw)
    }
