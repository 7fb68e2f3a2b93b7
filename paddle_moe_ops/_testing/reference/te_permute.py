"""Transformer Engine's permutation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array, placed


class _Links(NamedTuple):
    """Every (token, column of the probabilities, row) that a map names."""

    tokens: Array
    columns: Array
    rows: Array

    def sum(self, rows: Array, count: int, probs: Array | None = None) -> Array:
        weights = 1 if probs is None else probs[self.tokens, self.columns, None]
        total = np.zeros((count, rows.shape[1]))
        np.add.at(total, self.tokens, rows[self.rows] * weights)
        return total

    def by_column(self, like: Array, values: Array) -> Array:
        table = np.zeros(like.shape)
        table[self.tokens, self.columns] = values
        return table


def _links(row_id_map: Array, tokens: int, size: int, pad_offsets: Array | None = None) -> _Links:
    if row_id_map.ndim == 1:
        rows = row_id_map.reshape(-1, tokens).T if tokens else np.zeros((0, 1), int)
        columns, named = np.indices(rows.shape)[1], rows >= 0
    else:
        experts = row_id_map.shape[1] // 2
        rows, columns = row_id_map[:, :experts], row_id_map[:, experts:-1]
        named = (np.arange(experts) < row_id_map[:, -1:]) & (rows >= 0)
        named &= (columns >= 0) & (columns < experts)
        if pad_offsets is not None and len(pad_offsets):
            rows = rows + pad_offsets[np.where(named, columns, 0)]
    named &= (rows >= 0) & (rows < size)
    return _Links(np.nonzero(named)[0], columns[named], rows[named])


def _copies(x: Array, scales: Array | None, links: _Links, size: int) -> tuple[Array, Array]:
    moved = np.zeros(0) if scales is None else placed(size, links.rows, scales.T[links.tokens]).T
    return placed(size, links.rows, x[links.tokens]), moved


def te_permute_by_index(inp: Array, routing_map: Array, num_out_tokens: int) -> tuple[Array, Array]:
    size = (num_out_tokens or routing_map.size) if len(inp) else 0
    ranks = routing_map.astype(np.uint32).argsort(axis=None, kind="stable").argsort()
    row_id_map = np.where(ranks < size, ranks, -1).reshape(routing_map.shape).T.ravel()
    return _copies(inp, None, _links(row_id_map, len(inp), size), size)[0], row_id_map


def te_permute_by_index_backward(
    inp: Array, row_id_map: Array, rows_grad: Array, **_: Any
) -> tuple[Array]:
    return (_links(row_id_map, len(inp), len(rows_grad)).sum(rows_grad, len(inp)),)


def te_permute_by_mask(
    inp: Array,
    routing_map: Array,
    probs: Array | None,
    scale_inv: Array | None,
    tokens_per_expert: Sequence[int],
    align_size: int,
    num_out_tokens: int | None,
) -> tuple[Array, ...]:
    mask, experts = routing_map == 1, routing_map.shape[1]
    if num_out_tokens is None:
        counts = np.array(tokens_per_expert)
        padded = -(-counts // align_size) * align_size
        pad_offsets, size = np.cumsum(padded - counts) - (padded - counts), padded.sum()
    else:
        counts, padded, pad_offsets = mask.sum(0), np.zeros(0, int), np.zeros(0, int)
        size = num_out_tokens if len(inp) else 0
    entries = np.cumsum(counts) - counts + mask.cumsum(0) - 1
    mask &= (mask.cumsum(0) <= counts) & (entries < size)
    row_id_map = np.full((len(inp), 2 * experts + 1), -1)
    tokens, chosen = np.nonzero(mask)
    slots = (mask.sum(1, keepdims=True) - mask.cumsum(1))[mask]  # the last expert comes first
    row_id_map[tokens, slots], row_id_map[tokens, experts + slots] = entries[mask], chosen
    row_id_map[:, -1] = mask.sum(1)

    links = _links(row_id_map, len(inp), size, pad_offsets)
    rows, row_scales = _copies(inp, scale_inv, links, size)
    row_probs = np.zeros(0)
    if probs is not None:
        row_probs = placed(size, links.rows, probs[links.tokens, links.columns])
        rows[row_probs == 0] = 0
    return rows, row_probs, row_id_map, row_scales, pad_offsets, padded


def te_permute_by_mask_backward(
    probs: Array | None,
    row_id_map: Array,
    pad_offsets: Array,
    rows_grad: Array,
    row_probs_grad: Array,
    **_: Any,
) -> tuple[Array, Array]:
    links = _links(row_id_map, len(row_id_map), len(rows_grad), pad_offsets)
    probs_grad = (
        np.zeros(0) if probs is None else links.by_column(probs, row_probs_grad[links.rows])
    )
    return links.sum(rows_grad, len(row_id_map)), probs_grad


def te_permute_by_map(
    out_grad: Array,
    row_id_map: Array,
    pad_offsets: Array | None,
    scale_inv: Array | None,
    num_out_tokens: int,
) -> tuple[Array, Array]:
    links = _links(row_id_map, len(out_grad), num_out_tokens, pad_offsets)
    return _copies(out_grad, scale_inv, links, num_out_tokens)


def te_unpermute(
    inp: Array, row_id_map: Array, pad_offsets: Array | None, restore_shape: Sequence[int], **_: Any
) -> tuple[Array]:
    tokens = restore_shape[0] if restore_shape else len(row_id_map)
    return (_links(row_id_map, tokens, len(inp), pad_offsets).sum(inp, tokens),)


def te_unpermute_backward(
    inp: Array, row_id_map: Array, pad_offsets: Array | None, out_grad: Array, **_: Any
) -> tuple[Array]:
    return te_permute_by_map(out_grad, row_id_map, pad_offsets, None, len(inp))[:1]


def te_unpermute_weighted(
    inp: Array, row_id_map: Array, merging_probs: Array, pad_offsets: Array | None, **_: Any
) -> tuple[Array]:
    tokens = len(merging_probs)
    return (_links(row_id_map, tokens, len(inp), pad_offsets).sum(inp, tokens, merging_probs),)


def te_unpermute_weighted_backward(
    inp: Array,
    row_id_map: Array,
    merging_probs: Array,
    pad_offsets: Array | None,
    out_grad: Array,
    **_: Any,
) -> tuple[Array, Array]:
    links = _links(row_id_map, len(out_grad), len(inp), pad_offsets)
    grads, inp_grad = out_grad[links.tokens], np.zeros(inp.shape)
    np.add.at(inp_grad, links.rows, grads * merging_probs[links.tokens, links.columns, None])
    return inp_grad, links.by_column(merging_probs, (grads * inp[links.rows]).sum(1))


def te_sort_chunks(
    inp: Array, split_sizes: Array, sorted_index: Array, probs: Array | None
) -> tuple[Array, Array, Array]:
    chunks = np.split(np.arange(len(inp)), np.cumsum(split_sizes))
    sources = np.concatenate([*(chunks[i] for i in sorted_index), chunks[-1]])
    return inp[sources], np.zeros(0) if probs is None else probs[sources], sources.argsort()


def te_sort_chunks_backward(
    probs: Array | None, row_id_map: Array, rows_grad: Array, row_probs_grad: Array, **_: Any
) -> tuple[Array, Array]:
    return rows_grad[row_id_map], np.zeros(0) if probs is None else row_probs_grad[row_id_map]
