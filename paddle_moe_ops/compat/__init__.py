"""Other libraries' signatures over the same kernels. Importing it loads them."""

from paddle_moe_ops._runtime.loader import load_kernels as _load_kernels

# First, so that a missing Paddle or compiler is reported with what to install.
_load_kernels()

from . import FusedQuantOps, TokenDispatcherUtils, deep_ep, deep_gemm, paddlefleet_ops, te  # noqa: E402

__all__ = ["FusedQuantOps", "TokenDispatcherUtils", "deep_ep", "deep_gemm", "paddlefleet_ops", "te"]
