"""Mirrors `paddle.incubate.nn`."""

from . import functional
from ._grouped_linear import GroupedLinear
from ._moe_layer import MoELayer
from ._rms_norm import RMSNorm
from ._router import Routing, TopKRouter

__all__ = ["GroupedLinear", "MoELayer", "RMSNorm", "Routing", "TopKRouter", "functional"]
