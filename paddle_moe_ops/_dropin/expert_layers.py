"""Reads what paddleformers' layers of experts compute, or says why the op cannot match it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Union

import paddle
from paddle import Tensor
from paddle.nn import Layer

from paddle_moe_ops._runtime.paddle_internals import any_hooked, parameter_of_each, sublayer_of_each
from paddle_moe_ops._runtime.training import DTYPES_16_BIT

# [E, ...], or one tensor for each expert.
Stack = Union[Tensor, "list[Tensor]"]

# A layer is known by the class that defines its `forward`.
_MLP = "paddleformers.nn.mlp.MLP"
_ERNIE_MLP = "paddleformers.transformers.ernie4_5_moe.modeling.Ernie4_5_MoeMLP"
_STACKED = "paddleformers.nn.experts.MoeExperts"
_STACKED_LORA = "paddleformers.peft.lora.lora_layers.LoRAMoeExperts"
_GPT_OSS = "paddleformers.transformers.gpt_oss.modeling.GptOssExperts"
_LINEAR = "paddle.nn.layer.common.Linear"
_LINEAR_LORA = "paddleformers.peft.lora.lora_layers.LoRALinear"
_GATE_AND_UP = ("gate_proj", "up_proj")


class Unsupported(Exception):
    """The message completes "The block stays as it was, because ..."."""


class Projection(NamedTuple):
    weight: Stack
    bias: Tensor | None = None
    adapters: tuple[Stack, Stack] | None = None
    lora_scale: float = 1.0

    def tensors(self) -> Sequence[Tensor]:
        return self.weight if isinstance(self.weight, list) else [self.weight]


class Experts(NamedTuple):
    up: Sequence[Projection]  # gate and up as one, or apart
    down: Projection
    activation: dict[str, Any]  # arguments of `fused_moe_experts`
    interleaved: bool = False  # whether gate and up columns alternate

    def projections(self) -> list[Projection]:
        return [*self.up, self.down]


def _kind(layers: Sequence[Any], *known: str) -> str:
    """The one known kind that all the layers are."""
    classes, kinds = set(map(type, layers)), set()
    for each in classes:
        forward = getattr(each, "forward", each)
        kinds.add(kind := f"{forward.__module__}.{forward.__qualname__}".removesuffix(".forward"))
        if kind not in known:
            raise Unsupported(f"its experts use a {each.__name__}")
    if len(kinds) > 1:
        raise Unsupported(f"its experts mix {' and '.join(sorted(c.__name__ for c in classes))}")
    if any_hooked(layers):
        raise Unsupported(f"a hook on its experts' {each.__name__} would be skipped")
    return kind


def _alike(values: Iterable[Any], what: str) -> Any:
    first, *others = set(values)
    if others:
        raise Unsupported(f"its experts differ in {what}")
    return first


def _require_silu(layers: Sequence[Layer]) -> None:
    for kind in set(map(type, sublayer_of_each(layers, "act_fn"))) - {paddle.nn.Silu}:
        raise Unsupported(f"its experts' activation is {kind.__name__}, not Silu")


def _adapts(layer: Layer) -> bool:
    return not (layer.disable_lora or layer.merged)


def _listed_projection(mlps: Sequence[Layer], name: str) -> Projection:
    linears = sublayer_of_each(mlps, name)
    has_lora = _kind(linears, _LINEAR, _LINEAR_LORA) == _LINEAR_LORA
    if any(bias is not None for bias in parameter_of_each(linears, "bias")):
        raise Unsupported("its experts are a list of layers with biases")
    weights = parameter_of_each(linears, "weight")
    if not (has_lora and _alike(map(_adapts, linears), "their adapters")):
        return Projection(weights)
    if any(dropout and dropout.training for dropout in sublayer_of_each(linears, "lora_dropout")):
        raise Unsupported("its experts' adapters have dropout")
    _, scale = _alike(((linear.r, linear.scaling) for linear in linears), "their adapters")
    adapters = parameter_of_each(linears, "lora_A"), parameter_of_each(linears, "lora_B")
    return Projection(weights, None, adapters, scale)


def _listed(mlps: Sequence[Layer]) -> Experts:
    if not mlps or None in mlps:
        raise Unsupported("its experts are spread over ranks")
    if _kind(mlps, _MLP, _ERNIE_MLP) == _ERNIE_MLP and any(mlp.moe_dropout_prob for mlp in mlps):
        raise Unsupported("its experts have dropout")
    _require_silu(mlps)
    fused = _alike((mlp.fuse_up_gate and mlp.gate_up_proj_name for mlp in mlps), "layout")
    up = [_listed_projection(mlps, name) for name in ([fused] if fused else _GATE_AND_UP)]
    return Experts(up, _listed_projection(mlps, "down_proj"), {})


def _stacked(layer: Layer) -> Experts:
    has_lora = _kind([layer], _STACKED, _STACKED_LORA) == _STACKED_LORA and _adapts(layer)
    _require_silu([layer])
    up, down = Projection(layer.gate_up_proj), Projection(layer.down_proj)
    if has_lora:
        a1, b1 = layer.gate_up_proj_lora_A, layer.gate_up_proj_lora_B
        a2, b2 = layer.down_proj_lora_A, layer.down_proj_lora_B
        up = up._replace(adapters=(a1, b1), lora_scale=layer.scaling)
        down = down._replace(adapters=(a2, b2), lora_scale=layer.scaling)
    return Experts([up], down, {})


def _checked(experts: Experts) -> Experts:
    dtype = experts.down.tensors()[0].dtype
    if dtype not in (paddle.float32, *DTYPES_16_BIT):
        raise Unsupported(f"its experts' dtype is {dtype}")
    for projection in experts.projections():
        weights = projection.tensors()
        shape = weights[0].shape
        if any(weight.is_dist() for weight in weights):
            raise Unsupported("its experts are distributed tensors")
        if any(weight.shape != shape or weight.dtype != dtype for weight in weights):
            raise Unsupported("its experts differ in shape or dtype")
    if len({each.lora_scale for each in experts.projections() if each.adapters}) > 1:
        raise Unsupported("its experts' adapters differ in scale")
    return experts


def swiglu_experts(layer: Layer) -> Experts:
    """Of a list of `MLP`s, or of a stacked `MoeExperts`, with or without LoRA."""
    is_list = isinstance(layer, paddle.nn.LayerList)
    return _checked(_listed(list(layer)) if is_list else _stacked(layer))


def gpt_oss_experts(layer: Layer) -> Experts:
    _kind([layer], _GPT_OSS)
    up = Projection(layer.gate_up_proj, layer.gate_up_proj_bias)
    down = Projection(layer.down_proj, layer.down_proj_bias)
    activation = {"activation": "gpt_oss", "limit": layer.limit, "alpha": layer.alpha}
    return _checked(Experts([up], down, activation, interleaved=True))
