"""The router and the routed experts for a few tokens, as `MoELayer` runs them under `no_grad`."""

from __future__ import annotations

from typing import Any

import torch

from benchmarks import layer_shapes
from benchmarks.layer_case import matrices, one_expert, require_rows_close
from benchmarks.layer_step import ROUTER
from benchmarks.workload import Tensor, Workload, randn, require, size_of
from tools.c_api import Library

SHAPES = tuple(f"{model} {tokens}" for model in ("ernie", "qwen3") for tokens in (1, 8, 64))
_EXPERTS = {"activation": "swiglu", "limit": 0, "alpha": 1, "weigh_input": False, "lora_scale": 1}


def _call(library: Library, op: str, **arguments: Any) -> dict[str, Tensor]:
    """Optional inputs that are not named are absent."""
    absent = {argument.name: None for argument in library.registry[op].inputs}
    return library.call(op, **absent | arguments)


def _decode(library: Library, shape: str, fp8: bool) -> Workload:
    model, tokens = shape.split()
    sizes = layer_shapes.SHAPES[model]
    _, hidden, width, experts, k = sizes[:5]
    x, gate = randn(int(tokens), hidden), matrices(hidden, experts).float()
    w1, w2 = matrices(experts, hidden, 2 * width), matrices(experts, width, hidden)
    held = {"w1": w1, "w2": w2}
    for name in ("w1", "w2") if fp8 else ():
        *_, data_t, scales_t = library.call("fp8_weight_quant", weight=held[name]).values()
        held |= {name: data_t, f"{name}_scales": scales_t}
    layer = held | _EXPERTS | {"recipe": "block" if fp8 else "none"}

    # `MoELayer` returns its balancing loss under `no_grad` too.
    router = ROUTER | {"x": x, "weight": gate, "k": k, "normalize": True}

    def ours() -> tuple[Tensor, Tensor]:
        ids, weights, _ = _call(library, "moe_router_infer", **router).values()
        y = _call(library, "moe_experts_infer", x=x, expert_ids=ids, weights=weights, **layer)["y"]
        return y, ids

    best, chosen = (x.double() @ gate.double()).topk(k)
    expected = torch.zeros_like(x, dtype=torch.float32)
    for expert in chosen.unique().tolist():
        weight = (best.softmax(1) * (chosen == expert)).sum(1, keepdim=True).float()
        own = {"w1": w1[expert].float(), "w2": w2[expert].float()}
        expected += weight * one_expert(sizes, own, x.float())

    def check(y: Tensor, ids: Tensor) -> None:
        require((ids.sort().values == chosen.sort().values).all(), "the experts differ")
        require_rows_close("y", y, expected, 0.08 if fp8 else 0.012)

    chosen_bytes = len(chosen.unique()) * size_of(held["w1"][0], held["w2"][0])
    return Workload(ours, check, chosen_bytes, copy_name="weights")


def decode(library: Library, shape: str) -> Workload:
    return _decode(library, shape, fp8=False)


def decode_fp8(library: Library, shape: str) -> Workload:
    return _decode(library, shape, fp8=True)
