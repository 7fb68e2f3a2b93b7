"""The experts' parameters and settings, and how the registered ops take them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.checks import Checker, is_tensor
from paddle_moe_ops._runtime.training import DTYPES_16_BIT, as_16_bits, as_dtype, is_master

CALLER = "fused_moe_experts"
LORA_NAMES = ("w1_lora_a", "w1_lora_b", "w2_lora_a", "w2_lora_b")
_FP8_PARTS = ("data", "scales", "data_t", "scales_t")


class ExpertParameters(NamedTuple):
    """As `fused_moe_experts` takes them."""

    w1: Tensor
    w2: Tensor
    b1: Tensor | None = None
    b2: Tensor | None = None
    lora: Sequence[Tensor] | None = None

    def named(self) -> dict[str, Tensor]:
        """Those that are given, under the ops' names for them."""
        given = {"w1": self.w1, "w2": self.w2, "b1": self.b1, "b2": self.b2}
        given.update(zip(LORA_NAMES, self.lora or ()))
        return {name: tensor for name, tensor in given.items() if tensor is not None}

    def tensors(self) -> list[Tensor]:
        return list(self.named().values())


class ExpertSettings(NamedTuple):
    """As `fused_moe_experts` takes them."""

    fp8: str | None = None
    quantised: Sequence[Sequence[Tensor]] | None = None
    fuse_wgrad_accumulation: bool = False
    activation: str = "swiglu"
    limit: float | None = None
    alpha: float = 1.702
    weigh_input: bool = False
    lora_scale: float = 1.0


def check_tensors(tensors: dict[str, Any]) -> None:
    for name, tensor in tensors.items():
        if not is_tensor(tensor) or tensor.is_dist():
            Checker(CALLER).tensor(name, tensor)


def check_parameters(parameters: ExpertParameters) -> None:
    check, lora = Checker(CALLER), parameters.lora
    if lora is not None and len(check.tensors("lora", lora)) != len(LORA_NAMES):
        check.refuse("lora", "hold four Tensors: a and b for w1, and for w2", lora, ValueError)
    check_tensors(parameters.named())
    for name, tensor in parameters.named().items():
        _check_parameter(name, tensor)


def _check_parameter(name: str, tensor: Tensor) -> None:
    check, rank = Checker(CALLER), 2 if name in ("b1", "b2") else 3
    if tensor.ndim != rank:
        check.refuse(name, f"have rank {rank}", list(tensor.shape), ValueError)
    if tensor.dtype not in (paddle.float32, *DTYPES_16_BIT):
        check.refuse(name, "have dtype float32, bfloat16 or float16", str(tensor.dtype))


def narrowed_ids(ids: Tensor) -> Tensor:
    """int64 as int32. Unclipped, a huge id could wrap around to a valid one."""
    return ids.clip(-(2**30), 2**30).astype(paddle.int32) if ids.dtype == paddle.int64 else ids


def routing(expert_ids: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    expert_ids = narrowed_ids(expert_ids)
    return expert_ids, weights.astype(paddle.float32) if weights.dtype in DTYPES_16_BIT else weights


def _quantised(name: str, weight: Tensor) -> Sequence[Tensor]:
    _check_parameter(name, weight)
    return _ops.fp8_weight_quant(as_16_bits(weight.detach()))


def fp8_weights(w1: Tensor, w2: Tensor, fp8: str | None, quantised: Any) -> dict[str, Any]:
    """All None without `fp8`."""
    check = Checker(CALLER)
    if fp8 not in (None, "block"):
        check.refuse("fp8", "be None or 'block'", fp8, ValueError)
    if fp8:
        check.require_float8()
    if quantised is None:
        quantised = [
            _quantised(name, weight) if fp8 else [None] * len(_FP8_PARTS)
            for name, weight in (("w1", w1), ("w2", w2))
        ]
    elif not fp8:
        check.refuse("quantised", "be None unless fp8 is set", quantised, ValueError)
    elif (
        not isinstance(quantised, (list, tuple))
        or [isinstance(parts, (list, tuple)) and len(parts) for parts in quantised]
        != [len(_FP8_PARTS)] * 2
    ):
        check.refuse("quantised", "be what fp8_weight_quant returns for w1 and for w2", quantised)
    return {
        f"{name}_{part}": tensor
        for name, tensors in zip(("w1", "w2"), quantised)
        for part, tensor in zip(_FP8_PARTS, tensors)
    }


def rounded(weight: Tensor, x: Tensor) -> Tensor:
    return weight.astype(x.dtype) if is_master(weight, x) else weight


def scaled(tensor: Tensor, factor: float) -> Tensor:
    """In float32, which the CPU has kernels for."""
    return tensor if factor == 1 else as_dtype(tensor, paddle.float32).scale(factor)


def op_tensors(parameters: ExpertParameters, settings: ExpertSettings, x: Tensor) -> dict[str, Any]:
    """The parameters in the dtypes that `moe_experts_ext` needs beside this x."""
    weights = {"w1": parameters.w1, "w2": parameters.w2}
    tensors: dict[str, Any] = (
        weights if settings.fp8 else {n: rounded(w, x) for n, w in weights.items()}
    )
    bias_dtype = paddle.float32 if settings.fp8 else x.dtype
    for name, bias in (("b1", parameters.b1), ("b2", parameters.b2)):
        if bias is None:
            bias = buffers.empty([0], bias_dtype, x)
        castable = bias.dtype in (DTYPES_16_BIT if settings.fp8 else [paddle.float32])
        tensors[name] = as_dtype(bias, bias_dtype) if castable else bias
    tensors.update(dict.fromkeys(LORA_NAMES))
    for name, adapter in zip(LORA_NAMES, parameters.lora or ()):
        factor = (
            Checker(CALLER).real("lora_scale", settings.lora_scale) if name.endswith("_b") else 1
        )
        tensors[name] = as_dtype(scaled(adapter, factor), x.dtype)
    return tensors


def op_attributes(settings: ExpertSettings) -> dict[str, Any]:
    check, limit = Checker(CALLER), settings.limit
    if limit is not None and not 0 < check.real("limit", limit) < math.inf:
        check.refuse("limit", "be None, or finite and above 0", limit, ValueError)
    return {
        "recipe": settings.fp8 or "none",
        "activation": settings.activation,
        "limit": limit or 0.0,
        "alpha": settings.alpha,
        "weigh_input": settings.weigh_input,
        "caller": CALLER,
    }
