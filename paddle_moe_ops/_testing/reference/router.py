"""The routers and their balancing losses."""

from __future__ import annotations

from typing import Any

import numpy as np

from .arrays import Array

_EPSILON = 1e-20


def _row_sum(values: Array) -> Array:
    total: Array = values.sum(-1, keepdims=True)
    return total


def _scores(logits: Array, function: str) -> Array:
    if function == "sigmoid":
        sigmoid: Array = 1 / (1 + np.exp(-logits))
        return sigmoid
    if function == "sqrtsoftplus":
        return np.sqrt(np.where(logits > 20, logits, np.log1p(np.exp(logits))))
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(powers / _row_sum(powers))


def _through_scores(logits: Array, function: str, scores_grad: Array) -> Array:
    scores = _scores(logits, function)
    if function == "softmax":
        return np.asarray(scores * (scores_grad - _row_sum(scores_grad * scores)))
    sigmoid = _scores(logits, "sigmoid")
    if function == "sigmoid":
        return np.asarray(scores_grad * sigmoid * _scores(-logits, "sigmoid"))
    slope = np.where(logits > 20, 1, sigmoid) / (2 * scores)
    return np.asarray(scores_grad * np.where(scores == 0, 0, slope))


def _through_division(values: Array, grad: Array, epsilon: float, floor: float = 0) -> Array:
    """From the gradient of values / max(their sum + epsilon, floor) to theirs."""
    total = _row_sum(values) + epsilon
    differences = grad - grad[..., :1]  # so that equal gradients cancel exactly
    crossed = differences * _row_sum(values) - _row_sum(differences * values)
    divided = (crossed + epsilon * grad) / total**2
    return np.where(total < floor, grad / floor, divided)


def best(values: Array, count: int, allowed: Any = True) -> Array:
    """NaN first, then descending, with ties in order."""
    keys = np.broadcast_arrays(
        -np.nan_to_num(values, posinf=np.inf, neginf=-np.inf),
        ~np.isnan(values),
        np.logical_not(allowed),
    )
    return np.lexsort(keys)[..., :count]


def _at(table: Array, ids: Array) -> Array:
    return np.take_along_axis(table, ids, -1)


def _scatter(ids: Array, values: Any, experts: int, dtype: type = float) -> Array:
    table: Array = np.zeros((*ids.shape[:-1], experts), dtype)
    np.put_along_axis(table, ids, values, -1)
    return table


def _choose(ranked: Array, k: int, groups: int, kept: int, scored: int) -> Array:
    size = ranked.shape[-1] // groups
    grouped = ranked.reshape(*ranked.shape[:-1], groups, size)
    group_scores = _at(grouped, best(grouped, scored)).sum(-1)
    return best(ranked, k, _scatter(best(group_scores, kept), True, groups, bool).repeat(size, -1))


def weights_of(
    logits: Array,
    ids: Array,
    score_function: str,
    normalize: bool,
    norm_min: float,
    scaling_factor: float,
    **_: Any,
) -> Array:
    weights = _at(_scores(logits, score_function), ids)
    if normalize:
        weights = weights / np.maximum(_row_sum(weights), norm_min)
    return scaling_factor * weights


def moe_route(
    logits: Array,
    bias: Array | None,
    k: int,
    score_function: str,
    normalize: bool,
    norm_min: float,
    scaling_factor: float,
    num_groups: int,
    group_topk: int | None,
    group_score_k: int,
) -> tuple[Array, Array, Array]:
    scores, kept = _scores(logits, score_function), group_topk or 1
    ranked = scores if bias is None else scores + bias
    if score_function == "softmax" and bias is None and kept == num_groups:
        ranked = logits
    ids = _choose(ranked, k, num_groups, kept, group_score_k)
    weights = weights_of(logits, ids, score_function, normalize, norm_min, scaling_factor)
    return ids, weights, np.bincount(ids.ravel(), minlength=logits.shape[-1])


def moe_route_backward(
    logits: Array,
    expert_ids: Array,
    weights_grad: Array,
    score_function: str,
    normalize: bool,
    norm_min: float,
    scaling_factor: float,
    **_: Any,
) -> tuple[Array]:
    grad = scaling_factor * weights_grad
    if normalize:
        grad = _through_division(
            _at(_scores(logits, score_function), expert_ids), grad, 0, norm_min
        )
    return (_through_scores(logits, score_function, _scatter(expert_ids, grad, logits.shape[-1])),)


def te_aux_scores(
    logits: Array, topk: int, score_function: str, bitmap: bool
) -> tuple[Array, Array]:
    scores = _scores(logits, score_function)
    if score_function != "softmax":
        scores = scores / (_row_sum(scores) + _EPSILON)
    ids = best(logits if score_function == "softmax" else scores, topk)
    return _routing_map(ids, logits.shape[-1], bitmap), scores


def te_aux_scores_backward(
    logits: Array, scores_grad: Array, score_function: str, **_: Any
) -> tuple[Array]:
    if score_function != "softmax":
        scores_grad = _through_division(_scores(logits, score_function), scores_grad, _EPSILON)
    return (_through_scores(logits, score_function, scores_grad),)


def sequence_slopes(logits: Array, counts: Array, k: int, coeff: float) -> Array:
    """The loss is the sum of these times the normalised scores."""
    length, experts = logits.shape[-2:]
    fractions = counts.reshape(*logits.shape[:-2], 1, experts) * experts / np.float64(k * length)
    return np.broadcast_to(coeff * fractions / length / len(counts), logits.shape)


def moe_sequence_aux_loss(
    logits: Array, k: int, score_function: str, coeff: float
) -> tuple[Array, Array]:
    chosen, scores = te_aux_scores(logits, k, score_function, bitmap=False)
    counts = chosen.sum(-2).reshape(-1, logits.shape[-1])
    return (sequence_slopes(logits, counts, k, coeff) * scores).sum(), counts


def moe_sequence_aux_loss_backward(
    logits: Array,
    counts: Array,
    loss_grad: Array,
    k: int,
    score_function: str,
    coeff: float,
    **_: Any,
) -> tuple[Array]:
    scores_grad = loss_grad * sequence_slopes(logits, counts, k, coeff)
    return te_aux_scores_backward(logits, scores_grad, score_function)


def moe_update_bias(bias: Array, load: Array, rate: float) -> tuple[Array]:
    return (bias + rate * np.sign(load.mean() - load),)


def _routing_map(ids: Array, experts: int, bitmap: bool) -> Array:
    chosen = _scatter(ids, True, experts, bool)
    return np.packbits(chosen, -1, "little") if bitmap else chosen


def te_topk(
    logits: Array,
    expert_bias: Array | None,
    topk: int,
    use_pre_softmax: bool,
    scaling_factor: float,
    score_function: str,
    bitmap: bool,
    num_groups: int | None,
    group_topk: int | None,
) -> tuple[Array, Array, Array]:
    groups, kept = (num_groups, group_topk) if num_groups and group_topk else (1, 1)
    softmax, scores = score_function == "softmax", _scores(logits, score_function)
    ranked = scores if expert_bias is None else scores + expert_bias
    if softmax and (not use_pre_softmax or kept == groups):
        ranked = logits
    ids = _choose(ranked, topk, groups, kept, topk // kept)
    weights = _at(scores, ids)
    if softmax and not use_pre_softmax:
        weights = _scores(_at(logits, ids), "softmax")
    elif not softmax and topk > 1:
        weights = weights / (_row_sum(weights) + _EPSILON)
    experts = logits.shape[-1]
    return _scatter(ids, scaling_factor * weights, experts), _routing_map(ids, experts, bitmap), ids


def te_topk_backward(
    logits: Array,
    expert_ids: Array,
    probs_grad: Array,
    use_pre_softmax: bool,
    scaling_factor: float,
    score_function: str,
    **_: Any,
) -> tuple[Array]:
    ids, experts = expert_ids, logits.shape[-1]
    grad = scaling_factor * _at(probs_grad, ids)
    if score_function == "softmax" and not use_pre_softmax:
        return (_scatter(ids, _through_scores(_at(logits, ids), "softmax", grad), experts),)
    if score_function != "softmax" and ids.shape[-1] > 1:
        grad = _through_division(_at(_scores(logits, score_function), ids), grad, _EPSILON)
    return (_through_scores(logits, score_function, _scatter(ids, grad, experts)),)


def te_aux_loss(
    probs: Array,
    tokens_per_expert: Array,
    total_num_tokens_tensor: Array | None,
    total_num_tokens: int,
    num_experts: int,
    topk: int,
    coeff: float,
) -> tuple[Array, Array]:
    tokens = total_num_tokens if total_num_tokens_tensor is None else total_num_tokens_tensor.item()
    slopes = tokens_per_expert * (num_experts * coeff / (topk * tokens**2) if tokens else 0.0)
    return (slopes * probs.sum(0)).sum(), slopes


def te_aux_loss_backward(probs: Array, slopes: Array, loss_grad: Array, **_: Any) -> tuple[Array]:
    return (np.broadcast_to(slopes * loss_grad, probs.shape),)
