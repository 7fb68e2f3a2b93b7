"""Puts the MoE blocks of a paddleformers model on `fused_moe_experts`.

A block becomes an instance of a subclass that has another `forward`. That reads the experts anew in
every call, since LoRA, quantisation and sharding replace or hook them later.
"""

from __future__ import annotations

import functools
import sys
import warnings
from functools import partial
from typing import Any, NamedTuple

import paddle
from paddle.nn import Layer

from paddle_moe_ops._dropin import blocks, stacking
from paddle_moe_ops._dropin.expert_layers import Experts, Unsupported
from paddle_moe_ops._dropin.fused_experts import FusedExperts
from paddle_moe_ops._dropin.stacking import CALLER
from paddle_moe_ops._runtime import paddle_internals as internals
from paddle_moe_ops._runtime.checks import Checker
from paddle_moe_ops._runtime.tracing import never_traced

_PADDLEFORMERS = "1.2."
_FAMILIES = "ERNIE 4.5, DeepSeek-V3, GPT-OSS, Qwen2/3-MoE and GLM-4.5"


def _require_runnable(experts: Experts) -> None:
    if internals.autocast_dtype() is not None and internals.autocast_skips_matmul():
        raise Unsupported("auto_cast has matmul on its black list")
    if not _loaded(experts):
        raise Unsupported("its experts hold no values")


def _loaded(experts: Experts) -> bool:
    return all(all(map(internals.has_memory, each.tensors())) for each in experts.projections())


class _State(NamedTuple):
    name: str
    stock: type[Layer]
    fused: FusedExperts


def _warn(state: _State, reason: object) -> None:
    message = f"{CALLER}: {state.name} runs paddleformers' own code, because {reason}"
    warnings.warn(message, RuntimeWarning, stacklevel=1)


@never_traced
def _run(block: Layer, arguments: Any, named: Any) -> Any:
    state = block.accelerated
    try:
        family = blocks.family_of(block, state.stock)
        experts = family.experts(block)
        _require_runnable(experts)
        run = partial(state.fused, experts)
        return family.forward(state.stock, block, run, *arguments, **named)
    except Unsupported as reason:
        _warn(state, reason)
    return state.stock.forward(block, *arguments, **named)


def _forward(self: Layer, hidden_states: Any = None, *others: Any, **named: Any) -> Any:
    """`to_static` needs a named parameter. ERNIE's has another name, and may come in `named`."""
    arguments = others if hidden_states is None else (hidden_states, *others)
    if paddle.in_dynamic_mode():
        return _run(self, arguments, named)
    _warn(self.accelerated, "a static graph is being built")
    return self.accelerated.stock.forward(self, *arguments, **named)


def _empty_block(stock: type) -> Any:
    return object.__new__(_subclass(stock))


@functools.cache
def _subclass(stock: type) -> type:
    def reduce(self: Layer, protocol: int) -> tuple[Any, ...]:
        """pickle could not find this class by its name."""
        return _empty_block, (stock,), self.__getstate__()

    return type(stock.__name__, (stock,), {"forward": _forward, "__reduce_ex__": reduce})


def _stock_class(block: Layer) -> type:
    kind: type = type(block)
    return kind.__bases__[0] if vars(kind).get("forward") is _forward else kind


def _experts_of(block: Layer) -> Experts:
    family = blocks.family_of(block, _stock_class(block))
    if not (version := sys.modules["paddleformers"].__version__).startswith(_PADDLEFORMERS):
        raise Unsupported(f"it is from paddleformers {version}, not {_PADDLEFORMERS}x")
    if "forward" in vars(block):
        raise Unsupported("its forward has been replaced")
    return family.experts(block)


def accelerate(model: Layer, fp8: str | None) -> list[str]:
    check = Checker(CALLER)
    if not isinstance(model, Layer):
        check.refuse("model", "be a paddle.nn.Layer", model)
    if fp8 not in (None, "block"):
        check.refuse("fp8", "be None or 'block'", fp8, ValueError)
    if fp8:
        check.require_float8()

    found: dict[str, tuple[Layer, Experts]] = {}
    left: dict[str, list[str]] = {}
    for name, layer in model.named_sublayers(include_self=True):
        if blocks.is_block(layer):
            try:
                found[name] = layer, _experts_of(layer)
            except Unsupported as reason:
                left.setdefault(str(reason), []).append(name or "the model")
    report = "".join(f"\n  {', '.join(names)}: {reason}" for reason, names in left.items())
    if not found and (left or not blocks.is_pipeline_stage(model)):
        raise ValueError(
            f"{CALLER}: this {type(model).__name__} has no MoE block that can be converted. "
            f"It takes paddleformers' {_FAMILIES}.{report}"
        )
    if left:
        message = f"{CALLER}: these blocks stay as they were.{report}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)

    for name, (block, experts) in found.items():
        stock = _stock_class(block)
        block.accelerated = _State(name or "the model", stock, FusedExperts(fp8))
        block.__class__ = _subclass(stock)
        # Now, and not in the first call, so that an optimizer finds the parameters where they stay.
        if _loaded(experts):
            for projection in experts.projections():
                if isinstance(projection.weight, list):
                    stacking.pack(projection.weight)
    return list(found)
