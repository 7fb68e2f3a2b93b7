"""The ops on either side of the token exchange."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .arrays import Array


def exchange_layout(topk_idx: Array, num_experts: int, num_ranks: int) -> tuple[Array, ...]:
    pairs = (topk_idx[:, :, None] == np.arange(num_experts)).sum(1)
    in_rank = pairs.reshape(len(pairs), num_ranks, num_experts // num_ranks).any(2)
    return in_rank.sum(0), pairs.sum(0), in_rank


def exchange_pack(
    x: Array,
    x_scales: Array | None,
    is_token_in_rank: Array,
    topk_idx: Array | None,
    topk_weights: Array | None,
    num_tokens_per_rank: Sequence[int],
    experts_per_rank: int,
) -> tuple[Array, ...]:
    starts = np.cumsum([0, *num_tokens_per_rank])
    rowmap = np.where(is_token_in_rank, starts[:-1] + is_token_in_rank.cumsum(0) - 1, -1)
    tokens, ranks = np.nonzero(is_token_in_rank)

    def packed(table: Array | None, kept: Array | bool = True, empty: int = 0) -> Array:
        if table is None:
            return np.zeros(0)
        rows = np.full((starts[-1], table.shape[1]), empty, table.dtype)
        rows[rowmap[tokens, ranks]] = np.where(kept, table[tokens], table.dtype.type(empty))
        return rows

    if topk_idx is None:
        return packed(x), packed(x_scales), np.zeros(0, int), np.zeros(0), rowmap
    local = topk_idx[tokens] // experts_per_rank == ranks[:, None]
    ids = packed(topk_idx % experts_per_rank, local, -1)
    return packed(x), packed(x_scales), ids, packed(topk_weights, local), rowmap


def exchange_sum(rows: Array, rowmap: Array, out: Array) -> tuple[Array]:
    total = np.zeros_like(out)
    tokens, ranks = np.nonzero(rowmap >= 0)
    np.add.at(total, tokens, rows[rowmap[tokens, ranks]])
    return (total,)
