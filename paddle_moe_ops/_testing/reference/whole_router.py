"""The router as one op, from x to the choices and the loss."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import router
from .arrays import Array

# Relative to the amax. The gradient of a bf16 x is a GEMM of operands that are rounded to bf16.
SUM_ERROR, BF16_DGRAD_ERROR = 1e-5, 2.0**-7


def _sequences(logits: Array, sequence_loss: bool) -> Array:
    return logits if sequence_loss and logits.ndim > 2 else logits.reshape(-1, logits.shape[-1])


def _forward(
    x: Array,
    weight: Array,
    logit_bias: Array | None,
    bias: Array | None,
    k: int,
    score_function: str,
    rank_by_logits: bool,
    loss_coeff: float,
    sequence_loss: bool,
    **routing: Any,
) -> tuple[Array, ...]:
    logits = x @ weight + (logit_bias if logit_bias is not None and logit_bias.size else 0)
    experts = logits.shape[-1]
    if rank_by_logits:
        ids = router.best(logits if bias is None else logits + bias, k)
        weights = router.weights_of(logits, ids, score_function, **routing)
    else:
        ids, weights, _ = router.moe_route(logits, bias, k, score_function, **routing)
    sequences = _sequences(logits, sequence_loss)
    chosen = (router.best(sequences, k)[..., None] == np.arange(experts)).sum((-3, -2))
    counts = chosen.reshape(-1, experts) * (loss_coeff != 0)
    shares = router.te_aux_scores(sequences, k, score_function, bitmap=False)[1]
    loss = (router.sequence_slopes(sequences, counts, k, loss_coeff) * shares).sum()
    return ids, weights, loss, logits, counts


def moe_router_infer(**arguments: Any) -> tuple[Array, ...]:
    return _forward(**arguments)[:3]


def moe_router_infer_ext(
    x: Array,
    gate_weight: Array | None,
    mask: Array | None,
    z_loss_coeff: float,
    keep_logits: bool,
    **arguments: Any,
) -> tuple[Array, ...]:
    ids, weights, loss, logits, _ = _forward(x, **arguments)
    none = gates = shared_ids = np.zeros(0)
    if gate_weight is not None:
        gates = 1 / (1 + np.exp(-x @ gate_weight))
    real = np.ones(x.shape[:-1], bool) if mask is None else mask != 0
    if mask is not None:
        apart = arguments["sequence_loss"] and x.ndim > 2 and real.any()
        places = np.ndindex(x.shape[:-2]) if apart else [()]
        sequences = [x[at][real[at]] for at in places if real[at].any()]
        losses = [float(_forward(tokens, **arguments)[2]) for tokens in sequences]
        loss = np.asarray(np.mean(losses or [0.0]))
        ids, shared_ids = np.where(real[..., None], ids, -1), real.reshape(-1, 1) - 1
        weights, logits = (np.where(real[..., None], each, 0) for each in (weights, logits))
        gates = none if gate_weight is None else np.where(real[..., None], gates, 0)
    if z_loss_coeff and real.any():
        loss = loss + z_loss_coeff * np.mean(np.logaddexp.reduce(logits[real], -1) ** 2)
    return ids, weights, np.asarray(loss), logits if keep_logits else none, shared_ids, gates


def moe_router(
    load: Array, x_trains: bool, weight_trains: bool, **arguments: Any
) -> tuple[Array, ...]:
    outputs = _forward(**arguments)
    return *outputs, np.zeros(0), load + np.bincount(outputs[0].ravel(), minlength=len(load))


def moe_router_backward(
    x: Array,
    weight: Array,
    logit_bias: Array | None,
    expert_ids: Array,
    logits: Array,
    loss_counts: Array,
    loss_grad: Array,
    logits_grad: Array,
    x_link_grad: Array,
    loss_coeff: float,
    sequence_loss: bool,
    x_trains: bool,
    weight_trains: bool,
    **others: Any,
) -> tuple[Array, ...]:
    (of_weights,) = router.moe_route_backward(logits, expert_ids, **others)
    (of_loss,) = router.moe_sequence_aux_loss_backward(
        _sequences(logits, sequence_loss),
        loss_counts,
        loss_grad,
        expert_ids.shape[-1],
        others["score_function"],
        loss_coeff,
    )
    grad = logits_grad + of_weights + of_loss.reshape(logits.shape)
    rows, none = grad.reshape(-1, grad.shape[-1]), np.zeros(0)
    return (
        grad @ weight.T + (x_link_grad if x_link_grad.size else 0) if x_trains else none,
        x.reshape(-1, len(weight)).T @ rows if weight_trains else none,
        rows.sum(0) if logit_bias is not None and logit_bias.size else none,
    )
