"""The router rows. Ours also counts each expert's tokens; the peers need not."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch

from benchmarks import peers
from benchmarks.workload import MODELS, Tensor, Workload, calling, compiled, require, size_of
from tools.c_api import Library

_GROUPS, _KEPT_GROUPS, _SCALE = 8, 4, 2.5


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
