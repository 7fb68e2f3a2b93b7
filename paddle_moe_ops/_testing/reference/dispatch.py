from __future__ import annotations

import numpy as np

from .arrays import Array

Outputs = tuple[Array, ...]


def _top_k(gate_logits: Array, corr_bias: Array | None, k: int) -> Array:
    scores = gate_logits.astype(np.float32)
    if corr_bias is not None:
        scores = scores + corr_bias.astype(np.float32)
    # A stable sort on two keys: NaN first, then descending.
    return np.lexsort((-scores, ~np.isnan(scores)))[:, :k]


def _queue(expert_id: Array, expert: int, by_choice: bool) -> tuple[Array, Array]:
    """The tokens and choices of the expert's pairs, in queue order."""
    if by_choice:
        choices, tokens = np.nonzero(np.equal(expert_id.T, expert))
    else:
        tokens, choices = np.nonzero(np.equal(expert_id, expert))
    return tokens, choices


def moe_gate_dispatch(
    x: Array, gate_logits: Array, corr_bias: Array | None, k: int, capacity: int, use_pad: bool
) -> Outputs:
    size, experts = gate_logits.shape
    expert_id = _top_k(gate_logits, corr_bias, k)
    counts = np.bincount(expert_id.ravel(), minlength=experts)
    y = np.zeros((experts * capacity if use_pad else size * k, x.shape[1]))
    weights, index = np.zeros((size, k)), np.zeros((k, size), int)
    for expert in range(experts):
        tokens, choices = (part[:capacity] for part in _queue(expert_id, expert, use_pad))
        rows = (expert * capacity if use_pad else counts[:expert].sum()) + np.arange(len(tokens))
        y[rows] = x[tokens]
        weights[tokens, choices] = gate_logits[tokens, expert]
        index[choices, tokens] = rows
    return y, weights, index, counts.cumsum(), expert_id


def moe_gate_dispatch_permute(
    x: Array, gate_logits: Array, corr_bias: Array | None, k: int, capacity: int, world_size: int
) -> Outputs:
    y, *routing = moe_gate_dispatch(x, gate_logits, corr_bias, k, capacity, True)
    by_rank = y.reshape(world_size, gate_logits.shape[1] // world_size, capacity, x.shape[1])
    return by_rank.swapaxes(0, 1), *routing


def moe_gate_dispatch_partial_nosoftmaxtopk(
    x: Array,
    combine_weights: Array,
    expert_id: Array,
    k: int,
    capacity: int,
    num_experts: int,
    use_pad: bool,
    expert_start_index: int,
    expert_end_index: int,
    reverse_token_drop: bool,
) -> Outputs:
    size = len(x)
    weights, index = np.zeros((size, k)), np.zeros((k, size), int)
    counts = np.array([(expert_id == expert).sum() for expert in range(num_experts)])
    local_counts = np.zeros(num_experts, int)
    row_tokens: list[int] = []
    for expert in range(expert_start_index, expert_end_index):
        queue = list(zip(*_queue(expert_id, expert, by_choice=True)))
        kept = sorted((queue[::-1] if reverse_token_drop else queue)[:capacity])
        local_counts[expert] = len(queue if use_pad else kept)
        for token, choice in kept:
            weights[token, choice] = combine_weights[token, choice]
            index[choice, token] = len(row_tokens)
            row_tokens.append(token)
        if use_pad:
            row_tokens += [size] * (capacity - len(kept))
    zero_row = np.zeros((1, x.shape[1]))
    if not row_tokens and not use_pad:
        return zero_row, weights, index, np.array(0), counts, local_counts
    reverse = np.array(row_tokens, int)
    return np.concatenate([x, zero_row])[reverse], weights, index, reverse, counts, local_counts


def _sum_live_rows(weights: Array, scatter_index: Array, y_grad: Array) -> Array:
    x_grad = np.zeros((len(weights), y_grad.shape[1]))
    for choice, rows in enumerate(scatter_index):
        live = (weights[:, choice] != 0) & (rows >= 0) & (rows < len(y_grad))
        x_grad[live] += y_grad[rows[live]]
    return x_grad


def moe_gate_dispatch_grad(
    combine_weights: Array,
    scatter_index: Array,
    expert_id: Array,
    y_grad: Array,
    combine_weights_grad: Array | None,
    k: int,
    capacity: int,
    use_pad: bool,
    num_experts: int | None = None,
) -> Outputs:
    experts = num_experts or len(y_grad) // capacity
    logits_grad = np.zeros((len(combine_weights), experts))
    if combine_weights_grad is not None:
        live = (combine_weights != 0) & (expert_id >= 0) & (expert_id < experts)
        np.add.at(logits_grad, (np.nonzero(live)[0], expert_id[live]), combine_weights_grad[live])
    return _sum_live_rows(combine_weights, scatter_index, y_grad), logits_grad


def moe_gate_dispatch_permute_grad(
    combine_weights: Array,
    scatter_index: Array,
    expert_id: Array,
    y_grad: Array,
    combine_weights_grad: Array | None,
    k: int,
    capacity: int,
    world_size: int,
) -> Outputs:
    experts = len(y_grad) * world_size
    rows = y_grad.swapaxes(0, 1).reshape(experts * capacity, y_grad.shape[3])
    saved = combine_weights, scatter_index, expert_id
    return moe_gate_dispatch_grad(*saved, rows, combine_weights_grad, k, capacity, True, experts)


def moe_gate_dispatch_partial_nosoftmaxtopk_grad(
    combine_weights_out: Array,
    scatter_index: Array,
    y_grad: Array,
    combine_weights_out_grad: Array | None,
    **_unused: object,
) -> Outputs:
    incoming = 0.0 if combine_weights_out_grad is None else combine_weights_out_grad
    weights_grad = np.where(combine_weights_out != 0, incoming, 0.0)
    return _sum_live_rows(combine_weights_out, scatter_index, y_grad), weights_grad
