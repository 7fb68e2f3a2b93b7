"""moe_permute, moe_unpermute and the TokenDispatcherUtils ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .arrays import Array, placed
from .quant import BLOCK


def _used_slots(route: Array, experts: int) -> Array:
    repeats = np.tril(route[:, :, None] == route[:, None, :], -1).any(2)
    used: Array = (route >= 0) & (route < experts) & ~repeats
    return used


def _entries(rowmap: Array, rows: int) -> tuple[Array, Array]:
    """The token and the row of each entry that names one."""
    named = (rowmap >= 0) & (rowmap < rows)
    return np.nonzero(named)[0], rowmap[named]


def _slot_rows(rowmap: Array, route: Array, rows: int) -> Array:
    used = _used_slots(route, rowmap.shape[1])
    found = np.take_along_axis(rowmap, np.where(used, route, 0), 1)
    return np.where(used & (found >= 0) & (found < rows), found, -1)


def _slot_values(values: Array, rowmap: Array, route: Array) -> Array:
    result: Array = np.append(values.ravel(), 0.0)[_slot_rows(rowmap, route, values.size)]
    return result


def _row_values(values: Array, rowmap: Array, route: Array, rows: int) -> Array:
    found = _slot_rows(rowmap, route, rows)
    return placed(rows, found[found >= 0], values[found >= 0])


def _sum(rows: Array, rowmap: Array, weights: Array | None = None) -> Array:
    tokens, named = _entries(rowmap, len(rows))
    total = np.zeros((len(rowmap), rows.shape[1]))
    np.add.at(total, tokens, rows[named] * (1 if weights is None else weights.ravel()[named, None]))
    return total


def _padded(counts: Any, alignment: int) -> Array:
    return -(-np.array(counts, np.int64) // alignment) * alignment


def moe_permute(
    hidden_states: Array,
    scale: Array | None,
    expert_routemap_topk: Array,
    expert_prob_topk: Array,
    num_experts: int,
    tokens_per_expert: Sequence[int],
    padding_alignment: int,
    do_gather: bool,
    using_ue8m0_scale: bool,
    return_expert_indices: bool,
    override_buffer_size: int,
) -> tuple[Array, ...]:
    route = expert_routemap_topk
    used = _used_slots(route, num_experts)
    queues = [np.nonzero(used & (route == expert))[0] for expert in range(num_experts)]
    counts = tokens_per_expert if override_buffer_size < 0 else [len(queue) for queue in queues]
    spans = _padded(counts, padding_alignment)
    size = spans.sum() if override_buffer_size < 0 else override_buffer_size
    rowmap = np.full((len(route), num_experts), -1)
    for expert, first in enumerate(np.cumsum(spans) - spans):
        kept = queues[expert][: max(min(counts[expert], size - first), 0)]
        rowmap[kept, expert] = first + np.arange(len(kept))
    tokens, rows = _entries(rowmap, size)
    return (
        placed(size, rows, hidden_states[tokens])[: size * do_gather],
        rowmap,
        _row_values(expert_prob_topk, rowmap, route, size),
        placed(size, rows, scale[tokens]) if do_gather and scale is not None else np.zeros(0),
        placed(size, rows, np.nonzero(rowmap >= 0)[1], -1)[: size * return_expert_indices],
    )


def moe_permute_backward(
    expert_routemap_topk: Array, rowmap: Array, rows_grad: Array, row_probs_grad: Array, **_: Any
) -> tuple[Array, Array]:
    return _sum(rows_grad, rowmap), _slot_values(row_probs_grad, rowmap, expert_routemap_topk)


def moe_unpermute(
    hidden_states_unzipped: Array,
    zipped_expertwise_rowmap: Array,
    expert_routemap_topk: Array,
    token_prob_unzipped: Array,
    weighted: bool = False,
    **_: Any,
) -> tuple[Array, Array]:
    rowmap, probs = zipped_expertwise_rowmap, token_prob_unzipped
    return (
        _sum(hidden_states_unzipped, rowmap, probs if weighted else None),
        _slot_values(probs, rowmap, expert_routemap_topk),
    )


def moe_unpermute_backward(
    hidden_states_unzipped: Array,
    zipped_expertwise_rowmap: Array,
    expert_routemap_topk: Array,
    token_prob_unzipped: Array,
    tokens_grad: Array,
    probs_grad: Array,
    weighted: bool = False,
    **_: Any,
) -> tuple[Array, Array]:
    rowmap, size = zipped_expertwise_rowmap, len(hidden_states_unzipped)
    tokens, rows = _entries(rowmap, size)
    rows_grad = placed(size, rows, tokens_grad[tokens])
    row_probs_grad = _row_values(probs_grad, rowmap, expert_routemap_topk, size)
    if weighted:
        row_probs_grad[rows] += (hidden_states_unzipped[rows] * tokens_grad[tokens]).sum(1)
        rows_grad[rows] *= token_prob_unzipped.ravel()[rows, None]
    return rows_grad, row_probs_grad.reshape(token_prob_unzipped.shape)


def moe_unpermute_weighted(**arguments: Any) -> tuple[Array, Array]:
    return moe_unpermute(**arguments, weighted=True)


def moe_unpermute_weighted_backward(**arguments: Any) -> tuple[Array, Array]:
    return moe_unpermute_backward(**arguments, weighted=True)


def tokens_unzip_stable(
    x: Array,
    xscale: Array | None,
    topk: int,
    padding_multiplex: int,
    fill_output: bool,
    **routing: Any,
) -> tuple[Array, ...]:
    flags = {"using_ue8m0_scale": False, "return_expert_indices": False, "override_buffer_size": -1}
    layout = {"padding_alignment": padding_multiplex, "do_gather": fill_output}
    return moe_permute(x, xscale, **routing, **layout, **flags)[:4]  # type: ignore[arg-type]


def tokens_unzip(
    x: Array,
    expert_routemap_topk: Array,
    expert_prob_topk: Array,
    total_unzipped_tokens_num: int,
    topk: int,
    num_experts: int,
) -> tuple[Array, ...]:
    size, route = total_unzipped_tokens_num, expert_routemap_topk
    rows = placed(size, np.arange(len(x)), x)
    rowmap = np.full((len(x), num_experts), -1)
    row_probs, row_experts = np.zeros(size), np.full(size, -1)
    spare = iter(range(len(x), size))
    for token, used in enumerate(_used_slots(route, num_experts)):
        for number, slot in enumerate(np.nonzero(used)[0]):
            if (row := next(spare, None) if number else token) is not None:
                rows[row], row_probs[row] = x[token], expert_prob_topk[token, slot]
                rowmap[token, route[token, slot]], row_experts[row] = row, route[token, slot]
    return rows, rowmap, row_probs, row_experts


def tokens_guided_unzip(
    x: Array, zipped_expertwise_rowmap: Array, total_unzipped_token_num: int, num_experts: int
) -> tuple[Array]:
    tokens, rows = _entries(zipped_expertwise_rowmap, total_unzipped_token_num)
    return (placed(total_unzipped_token_num, rows, x[tokens]),)


def probs_topk_guided_unzip(
    probs_topk: Array,
    expert_routemap_topk: Array,
    zipped_expertwise_rowmap: Array,
    total_unzipped_token_num: int,
    **_: Any,
) -> tuple[Array]:
    rowmap, size = zipped_expertwise_rowmap, total_unzipped_token_num
    return (_row_values(probs_topk, rowmap, expert_routemap_topk, size),)


def tokens_unzip_gather(
    x: Array,
    x_scale: Array | None,
    zipped_expertwise_rowmap: Array,
    expert_id: int,
    tokens_per_expert: Sequence[int],
    padding_multiplex: int,
) -> tuple[Array, Array, Array]:
    spans, count = _padded(tokens_per_expert, padding_multiplex), tokens_per_expert[expert_id]
    column = zipped_expertwise_rowmap[:, expert_id, None] - spans[:expert_id].sum()
    tokens, rows = _entries(column, count)
    no_scales = np.zeros((0, -(-x.shape[1] // BLOCK)))
    return (
        placed(spans[expert_id], rows, x[tokens]),
        no_scales if x_scale is None else placed(spans[expert_id], rows, x_scale[tokens]),
        placed(count, rows, tokens, -1),
    )


def regroup_tokens(
    x: Array, dout: Array, expert_idx: Array, expert_num: int, token_max_per_expert: int
) -> tuple[Array, ...]:
    sources = np.full((expert_num, token_max_per_expert), -1)
    for expert, places in enumerate(sources):
        queue = np.nonzero(expert_idx == expert)[0][:token_max_per_expert]
        places[: len(queue)] = queue
    rows = np.flatnonzero(sources >= 0)
    return tuple(placed(sources.size, rows, table[sources.flat[rows]]) for table in (x, dout))


def tokens_zip(
    unzipped_tokens: Array, unzipped_token_probs: Array, **routing: Any
) -> tuple[Array, Array]:
    return moe_unpermute(unzipped_tokens, token_prob_unzipped=unzipped_token_probs, **routing)


def tokens_weighted_zip(
    unzipped_tokens: Array, unzipped_token_probs: Array, zipped_expertwise_rowmap: Array, **_: Any
) -> tuple[Array]:
    return (_sum(unzipped_tokens, zipped_expertwise_rowmap, unzipped_token_probs),)


def tokens_zip_unique_add(
    x_zipped: Sequence[Array], x_unzipped: Array, idx_unzipped: Array, zipped_rows: int, **_: Any
) -> tuple[Array]:
    """The rounding after each add is part of the contract, so this one keeps the pieces' dtype."""
    totals = np.concatenate(x_zipped)
    for row, token in zip(x_unzipped, idx_unzipped):
        if 0 <= token < zipped_rows:
            totals[token] = (totals[token].astype(np.float64) + row).astype(np.float32)
    return (totals.astype(np.float64),)


def tokens_zip_prob(
    unzipped_prob: Sequence[Array],
    zipped_expertwise_rowmap: Array,
    dispatched_indices: Array,
    **_: Any,
) -> tuple[Array]:
    values = np.concatenate([piece.ravel() for piece in unzipped_prob]).astype(np.float64)
    return (_slot_values(values, zipped_expertwise_rowmap, dispatched_indices),)


tokens_zip_prob_seq_subbatch = tokens_zip_prob


def tokens_unzip_slice(
    zipped_expertwise_rowmap: Array,
    total_unzipped_rows: int,
    start_idx: int,
    end_idx: int,
    **_: Any,
) -> tuple[Array]:
    tokens, rows = _entries(zipped_expertwise_rowmap, total_unzipped_rows)
    inside = (rows >= start_idx) & (rows < end_idx)
    return (placed(total_unzipped_rows, rows[inside].astype(int) - start_idx, tokens[inside], -1),)


def merge_subbatch_cast(x: Sequence[Array], dtype: str) -> tuple[Array]:
    return (np.concatenate(x).astype(np.float64),)


def _last_slots(route: Array, experts: int) -> tuple[Array, Array]:
    tokens, slots = np.nonzero(_used_slots(route[:, ::-1], experts)[:, ::-1])
    return tokens, slots


def fused_topk_to_multihot(
    expert_routemap_topk: Array,
    expert_probability_topk: Array | None,
    seqlen: int,
    topk: int,
    num_experts: int,
) -> tuple[Array, Array]:
    slots = _last_slots(expert_routemap_topk, num_experts)
    cells = slots[0], expert_routemap_topk[slots]
    hot, hot_probs = np.zeros((seqlen, num_experts), int), np.zeros((seqlen, num_experts))
    hot[cells] = 1
    if expert_probability_topk is None:
        return hot, np.zeros(0)
    hot_probs[cells] = expert_probability_topk[slots]
    return hot, hot_probs


def fused_multihot_prob_backto_topk(
    expert_routemap_topk: Array, expert_probability_multihot: Array, num_experts: int, **_: Any
) -> tuple[Array]:
    slots = _last_slots(expert_routemap_topk, num_experts)
    probs = np.zeros(expert_routemap_topk.shape)
    probs[slots] = expert_probability_multihot[slots[0], expert_routemap_topk[slots]]
    return (probs,)
