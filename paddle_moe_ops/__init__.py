"""Mixture-of-Experts operators for PaddlePaddle.

The operators are in `paddle_moe_ops.incubate.nn.functional`, and other libraries' signatures in
`paddle_moe_ops.compat`. `install` makes existing model code use them. Importing this top level
loads neither Paddle nor the kernels.
"""

from __future__ import annotations

import importlib
from types import ModuleType

from paddle_moe_ops._dropin.install import install, uninstall

__all__ = ["install", "uninstall"]
__version__ = "0.1.0"


def __getattr__(name: str) -> ModuleType:
    if name in ("compat", "distributed", "incubate"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
