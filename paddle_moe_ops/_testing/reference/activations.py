"""The experts' activations, each with its derivatives by the gate and by up."""

from __future__ import annotations

import numpy as np

from .arrays import Array


def _sigmoid(z: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -z)))


def _glu(name: str, g: Array, u: Array, alpha: float) -> tuple[Array, Array, Array]:
    if name == "geglu":
        tanh = np.tanh(np.sqrt(2 / np.pi) * (g + 0.044715 * g**3))
        inner_slope = np.sqrt(2 / np.pi) * (1 + 3 * 0.044715 * g**2)
        gated, slope = g * (1 + tanh) / 2, (1 + tanh + g * (1 - tanh**2) * inner_slope) / 2
    else:
        alpha, u = (alpha, u + 1) if name == "gpt_oss" else (1, u)
        sigmoid = _sigmoid(alpha * g)
        gated, slope = g * sigmoid, sigmoid * (1 + alpha * g * (1 - sigmoid))
    return gated * u, slope * u, gated


def evaluate(
    name: str, hidden: Array, limit: float, alpha: float, rounded: Array | None = None
) -> tuple[Array, Array]:
    """Returns the value, and its derivative by each column of `hidden`.

    A clamp's derivative jumps, so the kernel's own `rounded` hidden says which side a value is on.
    """
    if name == "relu2":
        return np.maximum(hidden, 0) ** 2, 2 * np.maximum(hidden, 0)
    limit = float(np.float32(limit)) or np.inf
    g, u = np.split(hidden, 2, axis=1)
    value, by_gate, by_up = _glu(name, np.minimum(g, limit), np.clip(u, -limit, limit), alpha)
    g, u = np.split(hidden if rounded is None else rounded, 2, axis=1)
    return value, np.hstack([by_gate * ~(g > limit), by_up * ~(abs(u) > limit)])
