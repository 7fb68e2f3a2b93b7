"""The expert layer, one expert at a time. Its gradient starts again from the layer's inputs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from . import swiglu as activation
from .arrays import Array


def chain_error(dtype: np.dtype[Any]) -> float:
    """Each of the layer's steps rounds its result to `dtype`."""
    return max(2 * float(ml_dtypes.finfo(dtype).eps), 2e-5)


def _pairs_of_each(expert_ids: Array, experts: int) -> Iterator[tuple[int, Array, Array]]:
    for expert in range(experts):
        tokens, slots = np.nonzero(expert_ids == expert)
        yield expert, tokens, slots


def moe_experts(
    x: Array,
    expert_ids: Array,
    weights: Array,
    w1: Array,
    w2: Array,
    max_rows: int | None = None,
    **_: Any,
) -> list[Array]:
    rows = expert_ids.size if max_rows is None else min(expert_ids.size, max_rows)
    y, hidden = np.zeros(x.shape), np.zeros((rows, w1.shape[2]))
    pair_rows, counts = np.full(expert_ids.shape, -1), np.zeros(len(w1), int)
    for expert, tokens, slots in _pairs_of_each(expert_ids, len(w1)):
        own = pair_rows[tokens, slots] = counts.sum() + np.arange(len(tokens))
        counts[expert] = len(tokens)
        hidden[own] = x[tokens] @ w1[expert]
        np.add.at(
            y,
            tokens,
            weights[tokens, slots, None] * (activation.swiglu(hidden[own])[0] @ w2[expert]),
        )
    return [y, hidden, pair_rows, counts]


def moe_experts_backward(
    x: Array, expert_ids: Array, weights: Array, w1: Array, w2: Array, y_grad: Array, **_: Any
) -> list[Array]:
    grads = x_grad, weights_grad, w1_grad, w2_grad = [
        np.zeros(array.shape) for array in (x, weights, w1, w2)
    ]
    for expert, tokens, slots in _pairs_of_each(expert_ids, len(w1)):
        hidden = x[tokens] @ w1[expert]
        (activated,) = activation.swiglu(hidden)
        weights_grad[tokens, slots] = (y_grad[tokens] * (activated @ w2[expert])).sum(1)
        out_grad = weights[tokens, slots, None] * y_grad[tokens]
        w2_grad[expert] = activated.T @ out_grad
        (hidden_grad,) = activation.swiglu_backward(hidden, out_grad @ w2[expert].T)
        w1_grad[expert] = x[tokens].T @ hidden_grad
        np.add.at(x_grad, tokens, hidden_grad @ w1[expert].T)
    return grads


def moe_experts_backward_into(
    pair_rows: Array,
    counts: Array,
    w1_main_grad: Array,
    w2_main_grad: Array,
    adds_to_w1: bool,
    adds_to_w2: bool,
    **arguments: Any,
) -> list[Array]:
    expert_ids = np.where(pair_rows < 0, -1, np.searchsorted(counts.cumsum(), pair_rows, "right"))
    *others, w1_grad, w2_grad = moe_experts_backward(expert_ids=expert_ids, **arguments)
    return [
        *others,
        w1_grad + w1_main_grad if adds_to_w1 else w1_grad,
        w2_grad + w2_main_grad if adds_to_w2 else w2_grad,
    ]
