from __future__ import annotations

import numpy as np

from .arrays import Array


def _attribute(value: float) -> float:
    """Paddle passes a float attribute as float32."""
    return float(np.float32(value))


def cal_aux_loss(
    gate_prob: Array,
    dispatch_mask: Array,
    tokens_mask: Array | None,
    dispatch_tokens_mask: Array | None,
    num_experts: int,
    use_group: bool,
    moe_k: int,
    clip_min: float,
) -> tuple[Array, Array, Array]:
    floor, rescale = _attribute(clip_min), 1.0
    if dispatch_tokens_mask is not None:
        length = float(dispatch_tokens_mask.sum())
        if tokens_mask is not None and len(dispatch_tokens_mask) != len(gate_prob):
            rescale = length / np.maximum(tokens_mask.sum(), floor)
    else:
        length = gate_prob.size / num_experts if tokens_mask is None else tokens_mask.sum()
    length = max(length, floor)
    ce = np.atleast_2d(dispatch_mask).sum(0) / length
    gain = num_experts / (moe_k if use_group else 1)
    return rescale * gain * (ce * gate_prob.sum(0) / length).sum(), np.array(length), ce


def cal_aux_loss_grad(
    gate_prob: Array,
    seqlen_float: Array,
    ce: Array,
    l_aux_loss_grad: Array,
    num_experts: int,
    use_group: bool,
    moe_k: int,
) -> tuple[Array]:
    gain = num_experts / (moe_k if use_group else 1)
    return (np.broadcast_to(l_aux_loss_grad * gain * ce / seqlen_float, gate_prob.shape),)


def fused_rms_norm_ext(x: Array, scale: Array, epsilon: float = 1e-5) -> tuple[Array, Array]:
    invvar = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + _attribute(epsilon))
    return scale * invvar * x, invvar.ravel()


def fused_rms_norm_ext_grad(
    x: Array, scale: Array, invvar: Array, y_grad: Array, epsilon: float
) -> tuple[Array, Array]:
    r = invvar.reshape(*x.shape[:-1], 1)
    u = y_grad * scale
    x_grad = r * u - x * r**3 * (u * x).mean(-1, keepdims=True)
    return x_grad, (y_grad * x * r).reshape(-1, len(scale)).sum(0)
