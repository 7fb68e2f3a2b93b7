"""DeepGEMM's `d = c + a @ b`, for GEMMs that can only add to their output."""

from __future__ import annotations

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.checks import Checker


def start_from(check: Checker, c: Tensor | None, d: Tensor) -> bool:
    """Puts c in d, and returns whether the GEMM is to accumulate."""
    if c is not None and c is not d:
        if check.tensor("c", c).shape != check.tensor("d", d).shape or c.dtype != d.dtype:
            check.refuse("c", f"have d's shape and dtype, {list(d.shape)} {d.dtype}", c, ValueError)
        with paddle.no_grad():
            d[:] = c
    return c is not None
