"""Mixture-of-Experts operators for PaddlePaddle.

The operators are in `paddle_moe_ops.incubate.nn.functional`, and other libraries' signatures in
`paddle_moe_ops.compat`. `install` makes existing model code use them. Importing this top level
loads neither Paddle nor the kernels.
"""

from __future__ import annotations

import importlib
from types import ModuleType

from paddle_moe_ops._dropin.install import install, uninstall

__all__ = ["install", "set_num_sms", "synchronize", "uninstall"]
__version__ = "0.1.0"


def set_num_sms(count: int | None) -> None:
    """Keeps Hopper's persistent GEMMs to `count` multiprocessors, to leave the rest to an exchange.

    It holds for the whole process, and changes no result. A captured CUDA graph keeps its count.

    Args:
        count: At least 2; an odd one is rounded down. None means all.
    """
    from paddle_moe_ops._runtime.num_sms import set_cap

    set_cap(count)


def synchronize() -> None:
    """Waits for every GPU that an op has run on, and raises any bad value that a kernel met.

    Without this call, a later op raises it.

    Raises:
        ValueError: Names the op that met the value, the argument and the value.
    """
    from paddle_moe_ops._runtime.native import take_gpu_fault

    if error := take_gpu_fault(wait=True):
        raise error


def __getattr__(name: str) -> ModuleType:
    if name in ("compat", "distributed", "incubate"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
