"""The dispatch rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch

from benchmarks import peers
from benchmarks.timing import Work
from benchmarks.workload import (
    MODELS,
    Model,
    Tensor,
    Workload,
    calling,
    close_to,
    compiled,
    gate_probs,
    randn,
    require,
    size_of,
)
from tools.c_api import Library

_CAPACITY = 768
_WORLD_SIZE = 8
_SMALL_BATCH = 128


def _gather(x: Tensor, tokens: Tensor) -> Tensor:
    return x[tokens]


def scatter_rows(x: Tensor, rows: Tensor) -> Tensor:
    y = x.new_empty(rows.numel(), x.shape[1])
    return y.index_put_((rows,), x[:, None])


def _mask(ids: Tensor, experts: Tensor) -> Tensor:
    return (ids[:, :, None] == experts).any(1)


def permute_peers(x: Tensor, model: Model) -> dict[str, Callable[[Tensor], tuple[Tensor, Tensor]]]:
    """Each goes from the ids to y and each token's rows."""
    k, experts = model.k, torch.arange(model.experts, device="cuda")
    row_map = torch.full((model.tokens, 2 * k + 1), k, dtype=torch.int32, device="cuda")
    gather, scatter, mask = map(compiled, (_gather, scatter_rows, _mask))

    def after_sonic(
        permute: Callable[[Tensor, Tensor], Tensor], ids: Tensor
    ) -> tuple[Tensor, Tensor]:
        rows, tokens = peers.sonic_index(ids, model.experts)
        return permute(rows, tokens), rows

    def te_rows(rows: Tensor, _: Tensor) -> Tensor:
        row_map[:, :k] = rows
        return peers.te_permute(x, row_map, rows.numel())[0]

    def te_whole(ids: Tensor) -> tuple[Tensor, Tensor]:
        te_map = peers.te_index(mask(ids, experts))
        return peers.te_permute(x, te_map, ids.numel())[0], te_map[:, :k]

    return {
        "SonicMoE + torch.compile gather": partial(
            after_sonic, lambda _, tokens: gather(x, tokens)
        ),
        "SonicMoE + torch.compile scatter": partial(after_sonic, lambda rows, _: scatter(x, rows)),
        "SonicMoE + TE row copy": partial(after_sonic, te_rows),
        "TE": te_whole,
    }


def _dispatch_peers(x: Tensor, scores: Tensor, model: Model) -> dict[str, Work]:
    """Each returns y, the ids and the rows, as the unpadded op does."""

    def after_top_k(permute: Callable[[Tensor], tuple[Tensor, Tensor]]) -> tuple[Tensor, ...]:
        ids = peers.sonic_top_k(scores, model.k)[0]
        y, rows = permute(ids)
        return y, ids, rows.T

    return {
        "SonicMoE top-k + TE" if name == "TE" else name: partial(after_top_k, permute)
        for name, permute in permute_peers(x, model).items()
    }


def require_routed(scores: Tensor, ids: Tensor, rows: Tensor) -> None:
    """The ids are the best, and the [k, tokens] rows go by expert and then by token."""
    # Compared by score, since SonicMoE overwrites each score's last bits with its index.
    chosen = scores.gather(1, ids.long()).sort(descending=True).values
    torch.testing.assert_close(chosen, scores.topk(len(rows)).values, rtol=1e-4, atol=0)
    wanted = ids.flatten().argsort(stable=True).argsort().view(ids.shape).sort().values
    require(torch.equal(rows.T.sort().values, wanted), "the rows do not match the ids")


def _unpadded(library: Library, model: Model) -> Workload:
    x, scores = randn(model.tokens, model.hidden), gate_probs(model)
    inputs = {"x": x, "gate_logits": scores, "corr_bias": None}
    attributes = {"k": model.k, "capacity": model.tokens, "use_pad": False}
    results = ["y", "expert_id", "scatter_index"]
    ours = calling(library, "moe_gate_dispatch", results, **inputs, **attributes)

    def check(y: Tensor, ids: Tensor, rows: Tensor) -> None:
        require_routed(scores, ids, rows)
        require(all(torch.equal(y[choice], x) for choice in rows), "y is not x grouped by expert")

    min_bytes = size_of(x, scores) + model.k * size_of(x)
    return Workload(ours, check, min_bytes, _dispatch_peers(x, scores, model))


def gate_dispatch(library: Library, shape: str) -> Workload:
    return _unpadded(library, MODELS[shape])


def gate_dispatch_small(library: Library, shape: str) -> Workload:
    return _unpadded(library, MODELS[shape]._replace(tokens=_SMALL_BATCH))


def _padded_tokens(ids: Tensor, experts: int) -> Tensor:
    """[experts, capacity] tokens, first choices first; len(ids) marks padding."""
    table = torch.full((experts, _CAPACITY), len(ids), device="cuda")
    for expert in range(experts):
        tokens = (expert == ids.T).nonzero()[:_CAPACITY, 1]
        table[expert, : len(tokens)] = tokens
    return table


def _copy_workload(ours: Work, x: Tensor, tokens: Tensor, routing: Tensor) -> Workload:
    expected = torch.cat([x, torch.zeros_like(x[:1])])[tokens]
    tokens_read = int((tokens.unique() < len(x)).sum())

    def check(y: Tensor) -> None:
        require(torch.equal(y.flatten(), expected.flatten()), "y does not hold the expected rows")

    return Workload(ours, check, size_of(expected, routing) + tokens_read * size_of(x[0]))


def _padded(library: Library, model: Model, op: str, world_size: int) -> Workload:
    x, scores = randn(model.tokens, model.hidden), gate_probs(model)
    inputs = {"x": x, "gate_logits": scores, "corr_bias": None}
    attributes = {"k": model.k, "capacity": _CAPACITY, "use_pad": True, "world_size": world_size}
    ids = scores.argsort(dim=1, descending=True, stable=True)[:, : model.k]
    tokens = _padded_tokens(ids, model.experts).view(world_size, -1, _CAPACITY).transpose(0, 1)
    return _copy_workload(calling(library, op, ["y"], **inputs, **attributes), x, tokens, scores)


def gate_dispatch_padded(library: Library, shape: str) -> Workload:
    return _padded(library, MODELS[shape], "moe_gate_dispatch", 1)


def gate_dispatch_permute(library: Library, shape: str) -> Workload:
    return _padded(library, MODELS[shape], "moe_gate_dispatch_permute", _WORLD_SIZE)


def gate_dispatch_partial(library: Library, shape: str) -> Workload:
    model = MODELS[shape]
    x = randn(model.tokens, model.hidden)
    weights, ids = gate_probs(model).topk(model.k)
    arguments = {
        "x": x,
        "combine_weights": weights,
        "expert_id": ids.int(),
        "k": model.k,
        "capacity": _CAPACITY,
        "num_experts": model.experts,
        "use_pad": True,
        "expert_start_index": 0,
        "expert_end_index": model.experts // 2,
        "reverse_token_drop": False,
    }
    ours = calling(library, "moe_gate_dispatch_partial_nosoftmaxtopk", ["y"], **arguments)
    return _copy_workload(ours, x, _padded_tokens(ids, model.experts // 2).sort().values, ids.int())


def gate_dispatch_grad(library: Library, shape: str) -> Workload:
    model = MODELS[shape]
    x, scores = randn(model.tokens, model.hidden), gate_probs(model)
    attributes = {"k": model.k, "capacity": model.tokens, "use_pad": False}
    saved = library.call("moe_gate_dispatch", x=x, gate_logits=scores, corr_bias=None, **attributes)
    y_grad, weights_grad = randn(*saved.pop("y").shape), torch.randn_like(saved["combine_weights"])
    grads = {"y_grad": y_grad, "combine_weights_grad": weights_grad, "num_experts": model.experts}
    ours = calling(library, "moe_gate_dispatch_grad", **saved, **grads, **attributes)
    x_grad = sum(y_grad[rows].float() for rows in saved["scatter_index"])
    scores_grad = torch.zeros_like(scores).scatter(1, saved["expert_id"].long(), weights_grad)
    return Workload(ours, close_to(x_grad, scores_grad), size_of(y_grad, x, scores))
