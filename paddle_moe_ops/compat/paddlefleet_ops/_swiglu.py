"""SwiGLU of x [R, 2I], which is the gate and then up, times a value for each row, [R] or [R, 1].

A clamp limits the gate from above and up on both sides. What it changes gets no gradient.
"""

from __future__ import annotations

import math

from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops.compat.FusedQuantOps import fused_swiglu_probs_bwd

__all__ = [
    "fused_swiglu_probs_bwd",
    "fused_swiglu_scale",
    "fused_swiglu_scale_bwd",
    "fused_swiglu_scale_clamp",
    "fused_swiglu_scale_clamp_bwd",
    "fused_swiglu_weighted_clamp_bwd",
]


def fused_swiglu_scale(x: Tensor, scale: Tensor) -> Tensor:
    """[R, I], with autograd."""
    return _ops.weighted_swiglu(x, scale, "fused_swiglu_scale")


def fused_swiglu_scale_clamp(x: Tensor, scale: Tensor, clamp_value: float) -> Tensor:
    """[R, I], with autograd."""
    return _ops.clamped_swiglu(x, scale, clamp_value, caller="fused_swiglu_scale_clamp")


def fused_swiglu_scale_bwd(x: Tensor, scale: Tensor, dout: Tensor) -> list[Tensor]:
    """The gradients of x and of the scale, each in its shape."""
    caller = "fused_swiglu_scale_bwd"
    return list(_ops.clamped_swiglu_bwd(x, scale, dout, math.inf, False, caller=caller)[:2])


def fused_swiglu_scale_clamp_bwd(
    x: Tensor, scale: Tensor, dout: Tensor, clamp_value: float
) -> list[Tensor]:
    """The gradients of x and, as [R, 1], of the scale."""
    caller = "fused_swiglu_scale_clamp_bwd"
    x_grad, scale_grad, _ = _ops.clamped_swiglu_bwd(
        x, scale, dout, clamp_value, False, caller=caller
    )
    return [x_grad, scale_grad.flatten().unsqueeze(1)]


def fused_swiglu_weighted_clamp_bwd(
    x: Tensor, probs: Tensor, dout: Tensor, clamp_value: float
) -> list[Tensor]:
    """The gradients of x and, as [R, 1], of probs; then the forward value again."""
    caller = "fused_swiglu_weighted_clamp_bwd"
    x_grad, probs_grad, out = _ops.clamped_swiglu_bwd(
        x, probs, dout, clamp_value, True, caller=caller
    )
    return [x_grad, probs_grad.flatten().unsqueeze(1), out]
