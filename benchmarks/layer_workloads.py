"""A layer's forward and backward passes, router included."""

from __future__ import annotations

from typing import Any

from benchmarks import layer_peer_fp8, layer_peers
from benchmarks.layer_case import LayerCase
from benchmarks.timing import Work
from benchmarks.workload import Tensor, Workload
from tools.c_api import Library

_FP8_PARTS = ("codes", "scales", "codes_t", "scales_t")
_ROUTER = {"score_function": "softmax", "normalize": True, "norm_min": 1e-12, "scaling_factor": 1}


def _experts(library: Library, case: LayerCase, fp8: bool) -> dict[str, Any]:
    arguments: dict[str, Any] = {f"{name}_trains": True for name in ("x", "w1", "w2")}
    for name, weight in (("w1", case.w1), ("w2", case.w2)):
        parts = library.call("fp8_weight_quant", weight=weight).values() if fp8 else [None] * 4
        arguments |= {name: weight} | {f"{name}_{p}": part for p, part in zip(_FP8_PARTS, parts)}
    return arguments


def _our_step(library: Library, case: LayerCase, fp8: bool) -> Work:
    """The router's three small GEMMs are cuBLAS's, as they are in Paddle and in the peers."""
    x, experts = case.x, _experts(library, case, fp8)

    def through_experts(ids: Tensor, weights: Tensor) -> list[Tensor]:
        kept = library.call("moe_experts", x=x, expert_ids=ids, weights=weights, **experts)
        grads = library.call(
            "moe_experts_backward", x=x, weights=weights, y_grad=case.y_grad, **kept, **experts
        )
        return [kept["y"], *grads.values()]

    def with_router() -> list[Tensor]:
        logits = x @ case.gate
        ids, weights, _ = library.call("moe_route", logits=logits, bias=None, k=case.k).values()
        y, x_grad, weights_grad, *weight_grads = through_experts(ids, weights)
        (logits_grad,) = library.call(
            "moe_route_backward",
            logits=logits,
            expert_ids=ids,
            weights_grad=weights_grad,
            **_ROUTER,
        ).values()
        return [y, x_grad + logits_grad @ case.gate.T, x.T @ logits_grad, *weight_grads]

    return with_router if case.ids is None else lambda: through_experts(case.ids, case.gate)


def _layer(library: Library, shape: str, fp8: bool) -> Workload:
    case = LayerCase.named(shape)
    peers = {"SonicMoE": layer_peers.sonic(case), "torch.compile": layer_peers.torch_compile(case)}
    if fp8:
        peers["DeepGEMM + torch.compile"] = layer_peer_fp8.deep_gemm(case)
    check = case.check(0.08 if fp8 else 0.012)
    return Workload(_our_step(library, case, fp8), check, 0, peers, case.flops, itemised=True)


def layer(library: Library, shape: str) -> Workload:
    return _layer(library, shape, fp8=False)


def layer_fp8(library: Library, shape: str) -> Workload:
    return _layer(library, shape, fp8=True)
