"""The SwiGLU with autograd."""

from __future__ import annotations

from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops


def fused_weighted_swiglu(x: Tensor, prob: Tensor | None = None, name: str | None = None) -> Tensor:
    """Compute `silu(g) * u * prob` in float32, and round it once.

    Gradients reach `x` and `prob`, which are all that is kept for them.

    Args:
        x: [..., 2I] float32, float16 or bfloat16, with R rows. The first half of a row is g, and
            the second is u.
        prob: A value for each row, as [...], [..., 1], [R] or [R, 1], in any of those dtypes. None
            means 1.
        name: Ignored.

    Returns:
        out: [..., I], in x's dtype.
    """
    caller = "fused_weighted_swiglu"
    return _ops.swiglu(x, caller) if prob is None else _ops.weighted_swiglu(x, prob, caller)
