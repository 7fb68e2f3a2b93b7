"""The rows that reduce: combine, RMS norm, the aux loss and bincount."""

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

_NORM_ROWS = 16384
_EPSILON = 1e-5


def _floats(*tensors: Tensor) -> list[Tensor]:
    return [tensor.float() if tensor.is_floating_point() else tensor for tensor in tensors]


def _routed(model: Model) -> dict[str, Tensor]:
    weights, ids = gate_probs(model).topk(model.k)
    rows = ids.flatten().argsort(stable=True).argsort().view(ids.shape)
    return {
        "x": randn(ids.numel(), model.hidden),
        "combine_weights": (weights / weights.sum(1, keepdim=True)).bfloat16(),
        "scatter_index": rows.int(),
    }


def _combine_unrolled(x: Tensor, weights: Tensor, rows: Tensor) -> tuple[Tensor]:
    total: Tensor = sum(weights[:, j, None].float() * x[rows[:, j]] for j in range(rows.shape[1]))
    return (total.to(x.dtype),)


def _combine_reduced(x: Tensor, weights: Tensor, rows: Tensor) -> tuple[Tensor]:
    return ((weights[:, :, None].float() * x[rows]).sum(1).to(x.dtype),)


def compiled_combines(x: Tensor, weights: Tensor, rows: Tensor) -> dict[str, Work]:
    return {
        "torch.compile (unrolled)": partial(compiled(_combine_unrolled), x, weights, rows),
        "torch.compile (reduced)": partial(compiled(_combine_reduced), x, weights, rows),
    }


def is_combined(x: Tensor, weights: Tensor, rows: Tensor) -> Callable[..., None]:
    return close_to(*_combine_unrolled(*_floats(x, weights, rows)))


def combine(library: Library, shape: str) -> Workload:
    model = MODELS[shape]
    inputs = _routed(model)
    min_bytes = size_of(*inputs.values()) + size_of(inputs["x"]) // model.k
    ours = calling(library, "moe_combine", **inputs)
    return Workload(
        ours, is_combined(*inputs.values()), min_bytes, compiled_combines(*inputs.values())
    )


# Unlike ours, both may assume that every row is used exactly once.
def _combine_grad_by_pair(
    x: Tensor, weights: Tensor, rows: Tensor, y_grad: Tensor
) -> tuple[Tensor, Tensor]:
    grad = y_grad[:, None].float()
    x_grad = torch.empty_like(x).index_put_((rows,), (weights[:, :, None] * grad).to(x.dtype))
    return x_grad, (x[rows] * grad).sum(2).to(x.dtype)


def _combine_grad_by_row(
    x: Tensor, weights: Tensor, rows: Tensor, y_grad: Tensor
) -> tuple[Tensor, Tensor]:
    pairs = torch.empty_like(rows.flatten())
    pairs[rows.flatten()] = torch.arange(len(x), dtype=rows.dtype, device=x.device)
    grad = y_grad[pairs // rows.shape[1]].float()
    x_grad = weights.flatten()[pairs, None] * grad
    return x_grad.to(x.dtype), (x * grad).sum(1)[rows].to(x.dtype)


def combine_grad(library: Library, shape: str) -> Workload:
    model = MODELS[shape]
    inputs = _routed(model) | {"y_grad": randn(model.tokens, model.hidden)}
    formulations = {
        "torch.compile (by pair)": partial(compiled(_combine_grad_by_pair), *inputs.values()),
        "torch.compile (by row)": partial(compiled(_combine_grad_by_row), *inputs.values()),
    }
    check = close_to(*_combine_grad_by_pair(*_floats(*inputs.values())))
    min_bytes = size_of(*inputs.values(), inputs["x"])
    return Workload(
        calling(library, "moe_combine_backward", **inputs), check, min_bytes, formulations
    )


def _norm(x: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    wide = x.float()
    invvar = ((wide * wide).mean(1, keepdim=True) + _EPSILON).rsqrt()
    return (wide * invvar * scale.float()).to(scale.dtype), invvar.view(-1)


def _norm_grad(x: Tensor, scale: Tensor, invvar: Tensor, y_grad: Tensor) -> tuple[Tensor, Tensor]:
    normal, scaled = x * invvar[:, None], y_grad.float() * scale
    x_grad = (scaled - normal * (scaled * normal).mean(1, keepdim=True)) * invvar[:, None]
    return x_grad.to(x.dtype), (y_grad * normal).sum(0).to(scale.dtype)


def rms_norm(library: Library, shape: str) -> Workload:
    x, scale = randn(_NORM_ROWS, int(shape)), randn(int(shape))
    others: dict[str, Work] = {
        "torch.compile": partial(compiled(_norm), x, scale),
        "Liger": partial(peers.liger_rms_norm, x, scale, _EPSILON),
        "QuACK": partial(peers.quack_rms_norm, x, scale, _EPSILON),
    }
    ours = calling(library, "fused_rms_norm_ext", x=x, scale=scale, epsilon=_EPSILON)
    return Workload(ours, close_to(*_norm(*_floats(x, scale))), 2 * size_of(x), others)


def rms_norm_grad(library: Library, shape: str) -> Workload:
    x, scale = randn(_NORM_ROWS, int(shape)), randn(int(shape))
    inputs = {"x": x, "scale": scale, "invvar": _norm(x, scale)[1], "y_grad": randn(*x.shape)}
    others: dict[str, Work] = {
        "torch.compile": partial(compiled(_norm_grad), *inputs.values()),
        "QuACK": partial(peers.quack_rms_norm_grad, *inputs.values()),
    }
    ours = calling(library, "fused_rms_norm_ext_grad", **inputs, epsilon=_EPSILON)
    return Workload(ours, close_to(*_norm_grad(*_floats(*inputs.values()))), 3 * size_of(x), others)


def _aux_by_column(probs: Tensor, counts: Tensor, length: Tensor) -> tuple[Tensor, ...]:
    ce = counts / len(probs)
    return (probs.mean(0) * ce).sum() * len(ce), length, ce


def _aux_flat(probs: Tensor, counts: Tensor, length: Tensor) -> tuple[Tensor, ...]:
    ce = counts / len(probs)
    return (probs * ce).sum() * (len(ce) / len(probs)), length, ce


def aux_loss(library: Library, shape: str) -> Workload:
    model = MODELS[shape]
    probs = gate_probs(model)
    counts = probs.topk(model.k).indices.flatten().bincount(minlength=model.experts)
    inputs = probs, counts, torch.tensor(float(model.tokens), device="cuda")
    ours = calling(
        library,
        "cal_aux_loss",
        gate_prob=probs,
        dispatch_mask=counts,
        tokens_mask=None,
        dispatch_tokens_mask=None,
        num_experts=model.experts,
        use_group=False,
        moe_k=model.k,
        clip_min=1e-6,
    )
    formulations: dict[str, Work] = {
        "torch.compile (by column)": partial(compiled(_aux_by_column), *inputs),
        "torch.compile (flat)": partial(compiled(_aux_flat), *inputs),
    }
    return Workload(ours, close_to(*_aux_by_column(*inputs)), size_of(probs), formulations)


def int_bincount(library: Library, shape: str) -> Workload:
    model = MODELS[shape]
    ids = gate_probs(model).topk(model.k).indices.int().flatten()
    ones, bins = torch.ones_like(ids), model.experts
    # torch.bincount waits for the device, so it cannot be captured in a graph.
    others: dict[str, Work] = {
        "torch (histc)": lambda: (ids.histc(bins, 0, bins),),
        "torch (index_add)": lambda: (ids.new_zeros(bins).index_add_(0, ids, ones),),
    }

    def check(counts: Tensor) -> None:
        require(torch.equal(counts.long(), ids.bincount(minlength=bins)), "the counts differ")

    ours = calling(library, "int_bincount", x=ids, low=0, high=bins, dtype="int64")
    return Workload(ours, check, size_of(ids), others)
