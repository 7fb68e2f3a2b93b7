from __future__ import annotations

import numpy as np

from .arrays import Array


def _in_range(x: Array, scatter_index: Array) -> Array:
    return (scatter_index >= 0) & (scatter_index < len(x))


def _switches(weights: Array, epsilon: float) -> Array:
    return np.where(np.abs(weights.astype(np.float32)) <= np.float32(epsilon), 0.0, 1.0)


def moe_combine(x: Array, combine_weights: Array, scatter_index: Array) -> tuple[Array]:
    y = np.zeros((len(combine_weights), x.shape[1]))
    live = (combine_weights != 0) & _in_range(x, scatter_index)
    np.add.at(y, np.nonzero(live)[0], combine_weights[live, None] * x[scatter_index[live]])
    return (y,)


def moe_combine_grad(
    x: Array, combine_weights: Array, scatter_index: Array, y_grad: Array
) -> tuple[Array, Array]:
    valid = _in_range(x, scatter_index)
    terms = np.zeros((*scatter_index.shape, x.shape[1]))
    terms[valid] = y_grad[np.nonzero(valid)[0]] * x[scatter_index[valid]]
    x_grad = np.zeros(x.shape)
    live = valid & (combine_weights != 0)
    np.add.at(
        x_grad, scatter_index[live], combine_weights[live, None] * y_grad[np.nonzero(live)[0]]
    )
    return x_grad, terms


def moe_combine_no_weight(
    x: Array, combine_weight: Array, scatter_index: Array, epsilon: float = 1e-15
) -> tuple[Array]:
    return moe_combine(x, _switches(combine_weight, epsilon), scatter_index)


def moe_combine_no_weight_grad(
    x: Array, combine_weight: Array, scatter_index: Array, y_grad: Array, epsilon: float
) -> tuple[Array]:
    return moe_combine_grad(x, _switches(combine_weight, epsilon), scatter_index, y_grad)[:1]
