"""Mirrors `paddle.incubate.nn`."""

from . import functional

__all__ = ["functional"]
