"""Mirrors `paddle.incubate.nn`."""

from . import functional
from ._grouped_linear import GroupedLinear

__all__ = ["GroupedLinear", "functional"]
