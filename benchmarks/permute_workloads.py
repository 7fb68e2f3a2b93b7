"""The permute and unpermute rows. Every peer gets the routing in the form that suits it best."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from benchmarks import peers
from benchmarks.dispatch_workloads import permute_peers
from benchmarks.sum_workloads import compiled_combines, is_combined
from benchmarks.timing import Work
from benchmarks.workload import (
    MODELS,
    Model,
    Tensor,
    Workload,
    calling,
    compiled,
    gate_probs,
    randn,
    require,
    size_of,
)
from paddle_moe_ops._runtime.dtypes import QUANT_BLOCK
from tools.c_api import Library

_SPARSE_TOKENS = 28000
_LOCAL_EXPERTS = 8
_SPARSE_ALIGNMENT = 128


class _Routing:
    """One routing, in every form."""

    def __init__(self, ids: Tensor, weights: Tensor, experts: int, alignment: int = 1) -> None:
        self.ids, self.weights, self.alignment = ids.int(), weights, alignment
        named = ids[:, :, None] == torch.arange(experts, device="cuda")
        self.mask, self.dense_weights = named.any(1), (named * weights[:, :, None]).sum(1)
        self.counts = self.mask.sum(0)
        padded = (self.counts + alignment - 1) // alignment * alignment
        self.size = int(padded.sum())
        self.pad_offsets = (padded - self.counts).cumsum(0) - (padded - self.counts)
        places = padded.cumsum(0) - padded + self.mask.cumsum(0) - 1
        self.rowmap = torch.where(self.mask, places, -1).int()

    @classmethod
    def of(cls, model: Model) -> _Routing:
        weights, ids = gate_probs(model).topk(model.k)
        return cls(ids, weights / weights.sum(1, keepdim=True), model.experts)

    def rows_of(self, x: Tensor) -> Tensor:
        rows = x.new_zeros(self.size, x.shape[1])
        rows[self.rowmap[self.mask]] = x[self.mask.nonzero()[:, 0]]
        return rows

    def row_weights(self) -> Tensor:
        rows = self.weights.new_zeros(self.size)
        rows[self.rowmap[self.mask]] = self.dense_weights[self.mask]
        return rows

    def permute_arguments(self) -> dict[str, Any]:
        return {
            "expert_routemap_topk": self.ids,
            "expert_prob_topk": self.weights,
            "num_experts": len(self.counts),
            "tokens_per_expert": self.counts.tolist(),
            "padding_alignment": self.alignment,
            "do_gather": True,
            "using_ue8m0_scale": False,
            "return_expert_indices": False,
            "override_buffer_size": -1,
        }


def _equal_to(*expected: Tensor) -> Callable[..., None]:
    def check(*outputs: Tensor) -> None:
        require(len(outputs) >= len(expected), "an output is missing")
        for output, wanted in zip(outputs, expected):
            require(torch.equal(output.view(wanted.dtype), wanted), "a row is not in its place")

    return check


def permute(library: Library, shape: str) -> Workload:
    """Ours also writes the [T, E] rowmap and the rows' probabilities; the peers need not."""
    model = MODELS[shape]
    x, routing = randn(model.tokens, model.hidden), _Routing.of(model)
    ours = calling(
        library, "moe_permute", hidden_states=x, scale=None, **routing.permute_arguments()
    )
    others: dict[str, Work] = {
        name: partial(run, routing.ids) for name, run in permute_peers(x, model).items()
    }
    others["TE"] = lambda: peers.te_permute(x, peers.te_index(routing.mask), routing.size)
    return Workload(ours, _equal_to(routing.rows_of(x)), (model.k + 1) * size_of(x), others)


def _add_pad_offsets(te_map: Tensor, pad_offsets: Tensor) -> Tensor:
    experts = len(pad_offsets)
    shifts = pad_offsets[te_map[:, experts:-1].clamp(0, experts - 1)].int()
    return torch.cat([te_map[:, :experts] + shifts, te_map[:, experts:]], 1)


def permute_sparse(library: Library, shape: str) -> Workload:
    """What one rank receives: only tokens that chose at least one of its experts."""
    model = MODELS[shape]
    weights, ids = gate_probs(model._replace(tokens=6 * _SPARSE_TOKENS)).topk(model.k)
    received = (ids < _LOCAL_EXPERTS).any(1).nonzero()[:_SPARSE_TOKENS, 0]
    ids = torch.where(ids < _LOCAL_EXPERTS, ids, -1)[received]
    routing = _Routing(ids, weights[received], _LOCAL_EXPERTS, _SPARSE_ALIGNMENT)
    x = randn(_SPARSE_TOKENS, model.hidden).to(torch.float8_e4m3fn)
    data, scales = (
        x.view(torch.uint8),
        torch.rand(len(x), model.hidden // QUANT_BLOCK, device="cuda"),
    )
    expected = routing.rows_of(data), routing.rows_of(scales), routing.row_weights()
    pads, add_pad_offsets = (expected[2] == 0).nonzero()[:, 0], compiled(_add_pad_offsets)
    te_permute = partial(
        peers.te_permute, data, rows=routing.size, probs=routing.dense_weights, scales=scales
    )

    def te_zeroing_only_pads() -> list[Tensor]:
        outputs = te_permute(add_pad_offsets(peers.te_index(routing.mask), routing.pad_offsets))
        return [output.index_fill_(0, pads, 0) for output in outputs]

    others: dict[str, Work] = {
        "TE": lambda: te_permute(peers.te_index(routing.mask), pad_offsets=routing.pad_offsets),
        "TE, zeroing only the pads": te_zeroing_only_pads,
    }
    results = ["rows", "row_scales", "row_probs"]
    ours = calling(
        library,
        "moe_permute",
        results,
        hidden_states=x,
        scale=scales,
        **routing.permute_arguments(),
    )
    return Workload(ours, _equal_to(*expected), size_of(x, scales, *expected), others)


def _te_unpermute_peer(y: Tensor, routing: _Routing) -> Work:
    te_map = cache(lambda: peers.te_index(routing.mask))  # made while warming up
    return lambda: peers.te_unpermute(y, te_map(), routing.dense_weights)


def unpermute(library: Library, shape: str) -> Workload:
    """Weighted. Ours also searches the [T, E] rowmap, and gathers the slots' probabilities."""
    model = MODELS[shape]
    routing = _Routing.of(model)
    y, rows = randn(routing.size, model.hidden), routing.rowmap.gather(1, routing.ids.long())
    ours = calling(
        library,
        "moe_unpermute_weighted",
        ["tokens"],
        hidden_states_unzipped=y,
        zipped_expertwise_rowmap=routing.rowmap,
        expert_routemap_topk=routing.ids,
        token_prob_unzipped=routing.row_weights(),
        total_zipped_tokens=model.tokens,
        num_experts=model.experts,
    )
    others = compiled_combines(y, routing.weights, rows) | {"TE": _te_unpermute_peer(y, routing)}
    min_bytes = size_of(y) + size_of(y) // model.k
    return Workload(ours, is_combined(y, routing.weights, rows), min_bytes, others)


def _our_te_permute(library: Library, x: Tensor, routing: _Routing) -> Work:
    return calling(
        library,
        "te_permute_by_mask",
        ["rows", "row_probs", "row_id_map"],
        inp=x,
        routing_map=routing.mask,
        probs=routing.dense_weights,
        scale_inv=None,
        tokens_per_expert=[],
        align_size=1,
        num_out_tokens=routing.size,
    )


def te_permute(library: Library, shape: str) -> Workload:
    model = MODELS[shape]
    x, routing = randn(model.tokens, model.hidden), _Routing.of(model)

    def te() -> tuple[Tensor, ...]:
        te_map = peers.te_index(routing.mask)
        return peers.te_permute(x, te_map, routing.size, routing.dense_weights)[::2]

    check = _equal_to(routing.rows_of(x), routing.row_weights())
    return Workload(
        _our_te_permute(library, x, routing), check, (model.k + 1) * size_of(x), {"TE": te}
    )


def te_unpermute(library: Library, shape: str) -> Workload:
    model = MODELS[shape]
    routing = _Routing.of(model)
    y, rows = randn(routing.size, model.hidden), routing.rowmap.gather(1, routing.ids.long())
    row_id_map = _our_te_permute(library, randn(model.tokens, 1), routing)()[2]
    ours = calling(
        library,
        "te_unpermute_weighted",
        inp=y,
        row_id_map=row_id_map,
        merging_probs=routing.dense_weights,
        pad_offsets=None,
        restore_shape=[],
        by_index=False,
    )
    min_bytes = size_of(y) + size_of(y) // model.k
    return Workload(
        ours,
        is_combined(y, routing.weights, rows),
        min_bytes,
        {"TE": _te_unpermute_peer(y, routing)},
    )
