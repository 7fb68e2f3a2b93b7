"""The expert layer, one expert at a time. Its gradient starts again from the layer's inputs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from . import quant
from . import swiglu as activation
from .arrays import Array

# An intermediate value that rounds the other way in FP8 moves by an eighth, and so does any result
# that it dominates. Such values are rare, which `fp8_norm_error` holds the results to.
FP8_CHAIN_ERROR = 0.15


def chain_error(dtype: np.dtype[Any]) -> float:
    """Each of the layer's steps rounds its result to `dtype`."""
    return max(2 * float(ml_dtypes.finfo(dtype).eps), 2e-5)


def fp8_norm_error(pairs: int) -> float:
    """Relative to a result's norm. With few pairs, one rounding weighs more."""
    return float(0.012 + 0.125 / np.sqrt(max(pairs, 1)))


class _Recipe:
    """Rounds where DeepSeek-V3's FP8 recipe does if the weights have FP8 data, and else nowhere."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self._arguments = arguments
        self._fp8 = arguments.get("w1_codes") is not None

    def weight(self, name: str, values: Array, expert: int) -> Array:
        if not self._fp8:
            return np.asarray(values[expert])
        data, scales = (self._arguments[f"{name}_{part}"][expert] for part in ("codes", "scales"))
        return quant.dequantise(data, scales, quant.BLOCK)

    def operand(self, values: Array) -> Array:
        """A GEMM's operand, with K along its rows."""
        rule = quant.Rule(power_of_two=True)
        return quant.dequantise(*quant.quantise(values, rule)) if self._fp8 else values

    def stored(self, values: Array) -> Array:
        return values.astype("bfloat16").astype(np.float64) if self._fp8 else values

    def wgrad(self, rows: Array, out_grad: Array) -> Array:
        return self.operand(rows.T) @ self.operand(out_grad.T).T


def _pairs_of_each(expert_ids: Array) -> Iterator[tuple[int, Array, Array]]:
    for expert in np.unique(expert_ids[expert_ids >= 0]):
        tokens, slots = np.nonzero(expert_ids == expert)
        yield expert, tokens, slots


def moe_experts(
    x: Array,
    expert_ids: Array,
    weights: Array,
    w1: Array,
    w2: Array,
    max_rows: int | None = None,
    **others: Any,
) -> list[Array]:
    recipe = _Recipe(others)
    rows = expert_ids.size if max_rows is None else min(expert_ids.size, max_rows)
    y, hidden = np.zeros(x.shape), np.zeros((rows, w1.shape[2]))
    pair_rows, counts = np.full(expert_ids.shape, -1), np.zeros(len(w1), int)
    for expert, tokens, slots in _pairs_of_each(expert_ids):
        own = pair_rows[tokens, slots] = counts.sum() + np.arange(len(tokens))
        counts[expert] = len(tokens)
        hidden[own] = recipe.operand(x[tokens]) @ recipe.weight("w1", w1, expert)
        (activated,) = activation.weighted_swiglu(
            recipe.stored(hidden[own]), weights[tokens, slots]
        )
        np.add.at(y, tokens, recipe.operand(activated) @ recipe.weight("w2", w2, expert))
    return [y, hidden, pair_rows, counts]


def moe_experts_backward(
    x: Array, expert_ids: Array, weights: Array, w1: Array, w2: Array, y_grad: Array, **others: Any
) -> list[Array]:
    recipe = _Recipe(others)
    grads = x_grad, weights_grad, w1_grad, w2_grad = [
        np.zeros(array.shape) for array in (x, weights, w1, w2)
    ]
    for expert, tokens, slots in _pairs_of_each(expert_ids):
        up, down = recipe.weight("w1", w1, expert), recipe.weight("w2", w2, expert)
        hidden = recipe.stored(recipe.operand(x[tokens]) @ up)
        (activated,) = activation.weighted_swiglu(hidden, weights[tokens, slots])
        activated_grad = recipe.stored(recipe.operand(y_grad[tokens]) @ down.T)
        hidden_grad, weights_grad[tokens, slots] = activation.weighted_swiglu_backward(
            hidden, weights[tokens, slots], activated_grad
        )
        hidden_grad = recipe.stored(hidden_grad)
        w2_grad[expert] = recipe.wgrad(recipe.stored(activated), y_grad[tokens])
        w1_grad[expert] = recipe.wgrad(x[tokens], hidden_grad)
        np.add.at(x_grad, tokens, recipe.operand(hidden_grad) @ up.T)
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
