"""The router rows. Ours also counts each expert's tokens; the peers need not."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from benchmarks import peers
from benchmarks.workload import (
    MODELS,
    Model,
    Tensor,
    Workload,
    calling,
    close_to,
    compiled,
    randn,
    require,
    size_of,
)
from tools.c_api import Library

_GROUPS, _KEPT_GROUPS, _SCALE = 8, 4, 2.5
_LOSS_COEFF = 0.01
WHOLE_ROUTERS = {
    "ernie": MODELS["ernie"],
    "qwen3": Model(16384, 2048, 128, 8),
    "narrow": Model(24576, 1536, 128, 8),
    "8 experts": Model(8192, 4096, 8, 2),
    "dsv3": MODELS["dsv3"],
    "512 experts": Model(16384, 2048, 512, 10),
}


def _routes_like(ranked: Tensor, ids: Tensor, weights: Tensor) -> Callable[..., None]:
    """A near tie may go either way, so ids are compared by value and a few weights may differ."""

    def check(their_ids: Tensor, their_weights: Tensor, counts: Tensor = None) -> None:
        same = (their_ids == ids).all(1)
        require(same.float().mean() > 0.99, "too many tokens chose other experts")
        torch.testing.assert_close(
            ranked.gather(1, their_ids.long()), ranked.gather(1, ids), rtol=1e-4, atol=0
        )
        torch.testing.assert_close(their_weights[same], weights[same], rtol=1e-3, atol=0)
        if counts is not None:
            expected = their_ids.flatten().bincount(minlength=len(counts))
            require(torch.equal(counts.long(), expected), "the counts are not those of the ids")

    return check


def _softmax_route(library: Library, shape: str, peer: Callable[..., object]) -> Workload:
    model = MODELS[shape]
    logits = torch.randn(model.tokens, model.experts, device="cuda")
    best, ids = logits.topk(model.k)
    return Workload(
        calling(library, "moe_route", logits=logits, bias=None, k=model.k),
        _routes_like(logits, ids, best.softmax(1)),
        size_of(logits, best, best),
        {"SonicMoE": partial(peer, logits, model.k)},
    )


def router_softmax(library: Library, shape: str) -> Workload:
    return _softmax_route(library, shape, peers.sonic_top_k)


def router_softmax_counts(library: Library, shape: str) -> Workload:
    """The one row whose peer has to count too."""

    def top_k_and_counts(logits: Tensor, k: int) -> tuple[Tensor, ...]:
        ids, weights = peers.sonic_top_k(logits, k)
        experts = logits.shape[1]
        return ids, weights, torch.histc(ids, experts, 0, experts - 1)

    return _softmax_route(library, shape, top_k_and_counts)


def _weigh(scores: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    weights = scores.gather(1, ids)
    return ids, _SCALE * weights / weights.sum(1, keepdim=True).clamp(min=2**-23)


def _grouped_by_topk(logits: Tensor, bias: Tensor, k: int) -> tuple[Tensor, Tensor]:
    scores = logits.sigmoid()
    groups = (scores + bias).view(len(logits), _GROUPS, -1)
    best = groups.topk(2).values.sum(2).topk(_KEPT_GROUPS).indices
    kept = torch.zeros_like(groups[:, :, 0], dtype=torch.bool).scatter(1, best, True)
    return _weigh(
        scores, groups.masked_fill(~kept[:, :, None], -torch.inf).flatten(1).topk(k).indices
    )


def _grouped_by_argmax(logits: Tensor, bias: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The compiler can fuse maxima, but calls a library kernel for each topk."""

    def take_best(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        best, where = values.max(-1, keepdim=True)
        taken = torch.arange(values.shape[-1], device=values.device) == where
        return best, where, values.masked_fill(taken, -torch.inf)

    scores = logits.sigmoid()
    groups = (scores + bias).view(len(logits), _GROUPS, -1)
    first, _, others = take_best(groups)
    group_scores = first + others.amax(2, keepdim=True)
    ahead = (group_scores.transpose(1, 2) > group_scores).sum(2, keepdim=True)
    left, ids = groups.masked_fill(ahead >= _KEPT_GROUPS, -torch.inf).flatten(1), []
    for _ in range(k):
        _, where, left = take_best(left)
        ids.append(where)
    return _weigh(scores, torch.cat(ids, 1))


def router_grouped(library: Library, shape: str) -> Workload:
    model = MODELS[shape]
    logits = torch.randn(model.tokens, model.experts, device="cuda")
    bias = 0.05 * torch.randn(model.experts, device="cuda")
    ids, weights = _grouped_by_topk(logits, bias, model.k)
    ours = calling(
        library,
        "moe_route",
        logits=logits,
        bias=bias,
        k=model.k,
        score_function="sigmoid",
        num_groups=_GROUPS,
        group_topk=_KEPT_GROUPS,
        scaling_factor=_SCALE,
    )
    formulations = {
        "torch.compile (topk)": partial(compiled(_grouped_by_topk), logits, bias, model.k),
        "torch.compile (argmax)": partial(compiled(_grouped_by_argmax), logits, bias, model.k),
    }
    check = _routes_like(logits.sigmoid() + bias, ids, weights)
    return Workload(ours, check, size_of(logits, weights, weights), formulations)


def _router_arguments(model: Model) -> dict[str, Any]:
    """What a default `TopKRouter` gives its op."""
    return {
        "x": randn(model.tokens, model.hidden),
        "weight": 0.02 * torch.randn(model.hidden, model.experts, device="cuda"),
        "logit_bias": None,
        "bias": torch.zeros(model.experts, device="cuda"),
        "k": model.k,
        "score_function": "softmax",
        "normalize": True,
        "norm_min": 2**-23,
        "scaling_factor": 1.0,
        "num_groups": 1,
        "loss_coeff": _LOSS_COEFF,
    }


def _weights_and_loss(logits: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    tokens, experts = logits.shape
    counts = torch.zeros_like(logits).scatter(1, ids, 1).sum(0)
    gain = _LOSS_COEFF * experts / (ids.numel() * tokens)
    return logits.gather(1, ids).softmax(1), gain * (counts * logits.softmax(1).sum(0)).sum()


def moe_router(library: Library, shape: str) -> Workload:
    """Both passes, with the experts' share of x's gradient added. The check is in float64."""
    model = WHOLE_ROUTERS[shape]
    arguments = _router_arguments(model)
    load = torch.zeros(model.experts, dtype=torch.int64, device="cuda")
    grads = {
        "weights_grad": torch.randn(model.tokens, model.k, device="cuda"),
        "loss_grad": torch.full((), 100.0, device="cuda"),
        "logits_grad": None,
        "x_link_grad": randn(model.tokens, model.hidden) / 32,
    }
    attributes = {"sequence_loss": False, "x_trains": True, "weight_trains": True}

    def ours() -> tuple[Tensor, ...]:
        saved = library.call("moe_router", load=load, **arguments)
        results = library.call("moe_router_backward", **arguments, **saved, **grads, **attributes)
        forward = (saved[name] for name in ("expert_ids", "weights", "loss"))
        return *forward, results["x_grad"], results["weight_grad"]

    def check(ids: Tensor, *results: Tensor) -> None:
        x, weight = (arguments[name].double().requires_grad_() for name in ("x", "weight"))
        logits = x @ weight
        close_to(logits.detach().topk(model.k).values)(logits.detach().gather(1, ids.long()))
        outputs = _weights_and_loss(logits, ids.long())
        incoming = [grads[name].double() for name in ("weights_grad", "loss_grad")]
        x_grad, weight_grad = torch.autograd.grad(outputs, (x, weight), incoming)
        close_to(*(y.detach() for y in outputs), weight_grad)(*results[:2], results[3])
        miss = results[2] - x_grad - grads["x_link_grad"]
        require(miss.norm() < 2**-8 * results[2].double().norm(), "x's gradient is wrong")

    return Workload(ours, check, 4 * size_of(arguments["x"]))


def _route_in_torch(x: Tensor, weight: Tensor, k: int) -> tuple[Tensor, ...]:
    logits = x.float() @ weight
    ids = logits.topk(k).indices
    return ids, *_weights_and_loss(logits, ids)


def moe_router_decode(library: Library, shape: str) -> Workload:
    """The shape is a model and a number of tokens."""
    name, tokens = shape.split()
    arguments = _router_arguments(WHOLE_ROUTERS[name]._replace(tokens=int(tokens)))
    inputs = [arguments[name] for name in ("x", "weight", "k")]
    return Workload(
        calling(library, "moe_router_infer", **arguments),
        close_to(*_route_in_torch(*inputs)),
        size_of(*inputs[:2]),
        {"torch.compile": partial(compiled(_route_in_torch), *inputs)},
    )
