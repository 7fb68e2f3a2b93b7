"""The CPU benchmark's peers: the operators composed from plain Paddle ops. Dispatch is padded."""

from __future__ import annotations

import paddle
from paddle import Tensor


def _slots(ids: Tensor, experts: int) -> tuple[Tensor, Tensor]:
    """Each element's place among the equal ones before it, and the count of each value."""
    counts = paddle.bincount(ids, minlength=experts)
    order = paddle.argsort(ids, stable=True)
    places = paddle.arange(len(ids)) - paddle.gather(
        counts.cumsum() - counts, paddle.gather(ids, order)
    )
    return paddle.scatter(paddle.zeros_like(ids), order, places), counts


def _fill_rows(
    x: Tensor, tokens: Tensor, rows: Tensor, kept: Tensor, size: int
) -> tuple[Tensor, Tensor]:
    """One gather writes every row; padding comes from a row of zeros after the last token."""
    row_tokens = paddle.scatter(
        paddle.full([size + 1], len(x), "int64"), paddle.where(kept, rows, size), tokens
    )[:size]
    return paddle.gather(paddle.concat([x, paddle.zeros_like(x[:1])]), row_tokens), row_tokens


def dispatch(
    x: Tensor, scores: Tensor, k: int, capacity: int, world_size: int = 1
) -> tuple[Tensor, ...]:
    size, experts = scores.shape
    weights, ids = paddle.topk(scores, k)
    by_choice = ids.T.flatten()
    slots, counts = _slots(by_choice, experts)
    kept, per_rank = slots < capacity, experts // world_size
    rows = (by_choice % per_rank * world_size + by_choice // per_rank) * capacity + slots
    y, _ = _fill_rows(x, paddle.arange(size).tile([k]), rows, kept, experts * capacity)
    index = paddle.where(kept, by_choice * capacity + slots, 0).reshape([k, size])
    return y, weights * kept.reshape([k, size]).T.astype("float32"), index, counts.cumsum(), ids


def dispatch_partial(
    x: Tensor, weights: Tensor, ids: Tensor, capacity: int, experts: int, local: int
) -> tuple[Tensor, ...]:
    size, k = ids.shape
    ids = ids.astype("int64")
    places, counts = _slots(ids.T.flatten(), experts)
    kept = (capacity > places.reshape([k, size]).T) & (ids < local)
    slots, _ = _slots(paddle.where(kept, ids, local).flatten(), local + 1)
    rows = ids.flatten() * capacity + slots
    y, row_tokens = _fill_rows(
        x, paddle.arange(size * k) // k, rows, kept.flatten(), local * capacity
    )
    index = paddle.where(kept, rows.reshape([size, k]), 0).T
    return y, weights * kept.astype("float32"), index, row_tokens, counts


def combine(x: Tensor, weights: Tensor, index: Tensor) -> Tensor:
    rows = paddle.gather(x, index.flatten()).reshape([*index.shape, -1])
    return paddle.bmm(weights.unsqueeze(1), rows).squeeze(1)


def combine_no_weight(x: Tensor, weights: Tensor, index: Tensor) -> Tensor:
    return combine(x, (weights.abs() > 1e-15).astype(x.dtype), index)


def rms_norm(x: Tensor, scale: Tensor) -> Tensor:
    return x * paddle.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5) * scale


def aux_loss(probs: Tensor, counts: Tensor) -> Tensor:
    size, experts = probs.shape
    return (probs.mean(0) * (counts.astype(probs.dtype) / size)).sum() * experts


def bincount(ids: Tensor, high: int) -> Tensor:
    """Values out of range go to two extra bins."""
    return paddle.bincount(ids.flatten().clip(-1, high) + 1, minlength=high + 2)[1:-1]


def expand_modality(ids: Tensor, n: int) -> Tensor:
    return ids // n * (2 * n) + n + ids % n


def row_owners(counts: Tensor, local: int) -> tuple[Tensor, Tensor]:
    experts = paddle.arange(len(counts), dtype="int32")
    return paddle.repeat_interleave(experts // local, counts), paddle.repeat_interleave(
        experts % local, counts
    )


def gemms(lefts: list[Tensor], rights: list[Tensor], **transposes: bool) -> list[Tensor]:
    """The operands are split beforehand, and the results are not joined."""
    return [paddle.matmul(left, right, **transposes) for left, right in zip(lefts, rights)]
