"""The experts' parameters and settings, and how the registered ops take them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime.checks import Checker, is_tensor
from paddle_moe_ops._runtime.training import DTYPES_16_BIT, as_16_bits, is_master

CALLER = "fused_moe_experts"
LORA_NAMES = ("w1_lora_a", "w1_lora_b", "w2_lora_a", "w2_lora_b")
_FP8_PARTS = ("data", "scales", "data_t", "scales_t")
_NO_PARTS = (None,) * 4
_NO_SHARED_EXPERTS = (None,) * 12


class ExpertParameters(NamedTuple):
    """As `fused_moe_experts` takes them."""

    w1: Tensor
    w2: Tensor
    b1: Tensor | None = None
    b2: Tensor | None = None
    lora: Sequence[Tensor] | None = None
    quantised: Sequence[Sequence[Tensor]] | None = None
    rounded: Sequence[Tensor] | None = None  # master weights w1 and w2, in x's dtype

    def is_frozen(self) -> bool:
        """If so, w1 and w2 are the FP8 data that a forward pass reads, and there is no other."""
        return self.quantised is not None and self.quantised[0][0] is None

    def named(self) -> dict[str, Tensor]:
        """Those that are given, under the ops' names for them."""
        given = {"w1": self.w1, "w2": self.w2, "b1": self.b1, "b2": self.b2}
        given.update(zip(LORA_NAMES, self.lora or ()))
        return {name: tensor for name, tensor in given.items() if tensor is not None}

    def tensors(self) -> list[Tensor]:
        return list(self.named().values())


class SharedExperts(NamedTuple):
    """One expert that every token visits, and whose output joins the routed experts' sum."""

    parameters: ExpertParameters
    ids: Tensor | None = None  # [T, 1] int32: 0, or -1 for a token that stays away
    weights: Tensor | None = None  # [..., 1] float32


class ExpertSettings(NamedTuple):
    """As `fused_moe_experts` takes them."""

    fp8: str | None = None
    fuse_wgrad_accumulation: bool = False
    activation: str = "swiglu"
    limit: float | None = None
    alpha: float = 1.702
    weigh_input: bool = False
    lora_scale: float = 1.0

    def attributes(self) -> tuple[str, str, float, float, bool]:
        """Those that every op of the layer begins with."""
        return self.fp8 or "none", self.activation, self.limit or 0.0, self.alpha, self.weigh_input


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


def check_settings(settings: ExpertSettings) -> None:
    check, limit = Checker(CALLER), settings.limit
    if settings.fp8 not in (None, "block"):
        check.refuse("fp8", "be None or 'block'", settings.fp8, ValueError)
    if settings.fp8:
        check.require_float8()
    check.flag("fuse_wgrad_accumulation", settings.fuse_wgrad_accumulation)
    if limit is not None and not 0 < check.real("limit", limit) < math.inf:
        check.refuse("limit", "be None, or finite and above 0", limit, ValueError)


def check_quantised(parameters: ExpertParameters, fp8: str | None) -> None:
    check, quantised = Checker(CALLER), parameters.quantised
    if not fp8:
        check.refuse("quantised", "be None unless fp8 is set", quantised, ValueError)
    rule = "be what fp8_weight_quant returns for w1 and for w2"
    if (
        not isinstance(quantised, (list, tuple))
        or [isinstance(parts, (list, tuple)) and len(parts) for parts in quantised]
        != [len(_FP8_PARTS)] * 2
    ):
        check.refuse("quantised", rule, quantised)
    # Some ops get only the FP8 data, and could not tell that it is another weight's.
    for weight, (data, *_) in zip(parameters[:2], quantised):
        if list(check.tensor("quantised", data).shape) != list(weight.shape):
            check.refuse("quantised", rule, data, ValueError)


def _quantised(name: str, weight: Tensor) -> Sequence[Tensor]:
    _check_parameter(name, weight)
    return _ops.fp8_weight_quant(as_16_bits(weight.detach()))


def for_gemms(parameters: ExpertParameters, fp8: str | None, x: Tensor) -> ExpertParameters:
    """With their FP8 data, or else with master weights rounded to x's dtype."""
    w1, w2 = parameters.w1, parameters.w2
    if fp8:
        if parameters.quantised is not None:
            return parameters
        return parameters._replace(quantised=[_quantised("w1", w1), _quantised("w2", w2)])
    if w1.element_size() == w2.element_size() == x.element_size():  # so neither is a master
        return parameters
    w1, w2 = parameters.rounded or (w.astype(x.dtype) if is_master(w, x) else w for w in (w1, w2))
    return parameters._replace(w1=w1, w2=w2)


def _for_dgrad(
    data: Tensor | None, scales: Tensor, data_t: Tensor, scales_t: Tensor
) -> Sequence[Tensor]:
    """A frozen weight has this layout only while the op runs."""
    if data is not None:
        return data, scales
    return _ops.fp8_transpose(data_t, CALLER), scales_t.transpose([0, 2, 1]).contiguous()


def of_pass(parameters: ExpertParameters, forward: bool) -> tuple[Any, ...]:
    """What `for_gemms` gave, as the ops of a single pass take it."""
    w1, w2, b1, b2, lora, quantised, _ = parameters
    a1, l1, a2, l2 = lora or _NO_PARTS
    s1 = s2 = None
    if quantised is not None:
        (w1, s1), (w2, s2) = [parts[2:] if forward else _for_dgrad(*parts) for parts in quantised]
    return w1, s1, b1, a1, l1, w2, s2, b2, a2, l2


def shared_of_forward(shared: SharedExperts | None, fp8: str | None, x: Tensor) -> tuple[Any, ...]:
    if shared is None:
        return _NO_SHARED_EXPERTS
    return shared.ids, shared.weights, *of_pass(for_gemms(shared.parameters, fp8, x), True)


def stand_in() -> Tensor | None:
    """For None, to which a static graph cannot give a gradient."""
    return None if paddle.in_dynamic_mode() else paddle.empty([0], "float32")


def of_both_passes(parameters: ExpertParameters | None, none: Tensor | None) -> tuple[Any, ...]:
    """What `for_gemms` gave, as `moe_experts_ext` takes it. `none` is a stand-in."""
    if parameters is None:
        return none, none, none, none, *_NO_PARTS, *_NO_PARTS
    w1, w2, b1, b2, _, quantised, _ = parameters
    up, down = quantised or (_NO_PARTS, _NO_PARTS)
    return w1, w2, none if b1 is None else b1, none if b2 is None else b2, *up, *down
