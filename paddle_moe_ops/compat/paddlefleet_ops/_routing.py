"""Index tables for SonicMoE's layout, from expert ids [T, K] with -1 for an unused slot.

Those whose size is the number of used slots wait for the device, as upstream's do.
"""

from __future__ import annotations

import paddle
from paddle import Tensor

from paddle_moe_ops._generated.functional import int_bincount
from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.checks import Checker

__all__ = ["count_cumsum", "filter_scores", "filter_scores_grad", "router_metadata"]


def _checked_ids(check: Checker, name: str, ids: Tensor) -> Tensor:
    if check.tensor(name, ids).dtype not in (paddle.int32, paddle.int64):
        check.refuse(name, "have dtype int32 or int64", str(ids.dtype))
    return ids


def _used_slots(ids: Tensor) -> Tensor:
    """Their places in the flattened ids, as int64."""
    if not ids.size:
        return buffers.empty([0], paddle.int64, ids)
    return paddle.nonzero(ids.flatten() >= 0).flatten()


def _after_zero(values: Tensor) -> Tensor:
    return paddle.concat([buffers.zeros([1], values.dtype, values), values])


def count_cumsum(x: Tensor, e: int, do_cumsum: bool) -> list[Tensor]:
    """Each of the e experts' slots, and their running sum or an empty tensor. Both are int32."""
    check = Checker("count_cumsum")
    counts = int_bincount(_checked_ids(check, "x", x), 0, check.integer("e", e), "int32")
    if check.flag("do_cumsum", do_cumsum):
        return [counts, paddle.cumsum(counts, dtype="int32")]
    return [counts, buffers.empty([0], paddle.int32, x)]


def filter_scores(probs: Tensor, indices: Tensor) -> Tensor:
    """The probabilities of the used slots, flat and in order."""
    check = Checker("filter_scores")
    if check.tensor("probs", probs).shape != _checked_ids(check, "indices", indices).shape:
        check.refuse(
            "probs", f"have the shape of indices, {list(indices.shape)}", probs, ValueError
        )
    used = _used_slots(indices)
    return (
        probs.flatten().index_select(used) if used.size else buffers.empty([0], probs.dtype, probs)
    )


def filter_scores_grad(indices: Tensor, topkscoresgrad: Tensor) -> Tensor:
    """Puts those back in their slots, among zeros."""
    check, grad = Checker("filter_scores_grad"), topkscoresgrad
    used = _checked_ids(check, "indices", indices) >= 0
    if check.tensor("topkscoresgrad", grad).ndim != 1:
        check.refuse("topkscoresgrad", "have rank 1", grad, ValueError)
    if not indices.size or not grad.size:
        return buffers.zeros(indices.shape, grad.dtype, grad)
    # Place 0 is the zero. A count on the device needs no wait.
    flat = used.flatten().astype("int64")
    return _after_zero(grad).index_select(paddle.cumsum(flat) * flat).reshape(indices.shape)


def router_metadata(
    topkrouterindices: Tensor, expertfrequencyoffset: Tensor, k: int
) -> list[Tensor]:
    """Sorts the used slots by expert, keeping their order.

    Returns `expertfrequencyoffset` after a 0; each sorted row's token; its place among the used
    slots; the inverse of that; and, after a 0, the running sum of the tokens' used slots.
    """
    check = Checker("router_metadata")
    ids = _checked_ids(check, "topkrouterindices", topkrouterindices)
    offsets = _checked_ids(check, "expertfrequencyoffset", expertfrequencyoffset)
    if ids.ndim != 2 or ids.shape[1] != check.integer("k", k):
        check.refuse("topkrouterindices", f"have shape [T, k] = [T, {k}]", ids, ValueError)
    used = _used_slots(ids)
    if not used.size:
        no_slots = buffers.zeros([ids.shape[0] + 1], paddle.int64, ids)
        return [_after_zero(offsets), used, used, used, no_slots]
    # No two keys are equal, so the sort need not be stable.
    order = paddle.argsort(ids.flatten().astype("int64").index_select(used) * int(ids.size) + used)
    ends = _after_zero(paddle.cumsum((ids >= 0).astype("int64").sum(1)))
    return [_after_zero(offsets), used.index_select(order) // k, order, paddle.argsort(order), ends]
