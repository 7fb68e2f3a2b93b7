"""Mirrors `paddle.incubate`. Importing it loads the kernels, and compiles them if need be."""

from paddle_moe_ops._runtime.loader import load_kernels as _load_kernels

# First, so that a missing Paddle or compiler is reported with what to install.
_load_kernels()

from . import nn  # noqa: E402

__all__ = ["nn"]
