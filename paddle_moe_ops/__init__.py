"""Mixture-of-Experts operators for PaddlePaddle.

The operators are in `paddle_moe_ops.incubate.nn.functional`, and other libraries' signatures in
`paddle_moe_ops.compat`. `install` makes existing model code use them, and `accelerate` puts a
paddleformers model on the fused experts. Importing this top level loads neither Paddle nor the
kernels.
"""

from __future__ import annotations

import importlib
from typing import Any

from paddle_moe_ops._dropin.install import install, uninstall

__all__ = ["accelerate", "install", "set_num_sms", "synchronize", "uninstall"]
__version__ = "0.1.0"


def accelerate(model: Any, fp8: str | None = None) -> list[str]:
    """Puts the routed experts of a paddleformers 1.2 model on `fused_moe_experts`, in place.

    The model keeps its routing, its parameters and its state dict, and holds no second copy of the
    weights. Call this before you make the optimizer. A second call sets `fp8` anew.

    Args:
        model: ERNIE 4.5, DeepSeek-V3, GPT-OSS, Qwen2/3-MoE or GLM-4.5, or a layer that holds one.
        fp8: None, or 'block' for DeepSeek-V3's FP8 GEMMs in the routed experts.

    Returns:
        The names of the blocks that it changed.

    Raises:
        ValueError: If there is none, except in a pipeline's stage of dense layers. It names each
            MoE block and what is in the way.

    Warns:
        RuntimeWarning: Names the blocks that are left as they were, and why.
    """
    from paddle_moe_ops._dropin import accelerate

    return accelerate.accelerate(model, fp8)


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


def __getattr__(name: str) -> Any:
    if name in ("compat", "distributed", "incubate"):
        return importlib.import_module(f"{__name__}.{name}")
    if name == "MoELoadCallback":  # which needs paddleformers
        return importlib.import_module(f"{__name__}._dropin.callback").MoELoadCallback
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
