"""What a router adds to its op for padding, a replayed routing and the z-loss.

All of it stays on the device. `real` is a bool [T, 1] that is false for padding.
"""

from __future__ import annotations

from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._generated.te import te_aux_scores
from paddle_moe_ops._runtime.checks import Checker
from paddle_moe_ops._runtime.tracing import traceable

from . import functional as F
from ._parameters import as_rows
from .functional._expert_arguments import narrowed_ids

_INTEGERS = (paddle.int64, paddle.int32, paddle.int16, paddle.int8, paddle.uint8)
_SMALLEST = 1e-37  # a normal float32, whose reciprocal is one too


@traceable
def _require_shape(check: Checker, name: str, value: Tensor, x: Tensor, *last: int) -> None:
    sizes, shape = list(value.shape), [*x.shape[:-1], *last]
    if len(sizes) != len(shape) or any(a != b and min(a, b) >= 0 for a, b in zip(sizes, shape)):
        check.refuse(name, f"have shape {shape}, to match x", sizes, ValueError)


def check_mask(check: Checker, mask: Any, x: Tensor) -> None:
    # An additive attention mask is a float, and means the opposite.
    if check.tensor("mask", mask).dtype not in (paddle.bool, *_INTEGERS):
        check.refuse("mask", "have a bool or integer dtype", str(mask.dtype))
    _require_shape(check, "mask", mask, x)


def real_tokens(check: Checker, mask: Any, x: Tensor) -> Tensor:
    check_mask(check, mask, x)
    return mask.astype("bool").reshape([-1, 1])


def kept(rows: Tensor, real: Tensor | None, otherwise: int = 0) -> Tensor:
    """Not a product, since padding may hold NaN, and so may its gradient."""
    if real is None:
        return rows
    return paddle.where(real.expand_as(rows), rows, paddle.full_like(rows, otherwise))


def without_padding(x: Tensor, real: Tensor | None) -> Tensor:
    """x itself, or its rows with zeros for the padding. The CPU has no 16-bit `where`."""
    return x if real is None else paddle.masked_fill(as_rows(x), real.logical_not(), 0)


def given_ids(
    check: Checker, ids: Any, x: Tensor, real: Tensor | None, top_k: int, experts: int
) -> Tensor:
    """As int32 rows, in which each id is -1 or an expert."""
    if check.tensor("expert_ids", ids).dtype not in _INTEGERS:
        check.refuse("expert_ids", "have an integer dtype", str(ids.dtype))
    _require_shape(check, "expert_ids", ids, x, top_k)
    rows = kept(as_rows(narrowed_ids(ids).astype("int32")), real, -1)
    # With room for every pair, this only checks the ids.
    return _ops.moe_limit_capacity(rows, experts, experts, check.caller)


def weights_of(router: Any, logits: Tensor, ids: Tensor) -> Tensor:
    """The weights that `moe_route` would give to these choices."""
    places = ids.clip(min=0)
    if router.score_function == "softmax":
        scores = paddle.index_sample(paddle.nn.functional.softmax(logits), places)
    elif router.score_function == "sigmoid":
        scores = paddle.nn.functional.sigmoid(paddle.index_sample(logits, places))
    else:
        chosen = paddle.index_sample(logits, places)
        scores = paddle.nn.functional.softplus(chosen).clip(min=_SMALLEST).sqrt()
    scores = kept(scores, ids >= 0)
    if router.normalize:
        scores = scores / scores.sum(-1, keepdim=True).clip(min=max(router.norm_min, _SMALLEST))
    return kept(scores * router.scaling_factor, ids >= 0)


def count_of(real: Tensor) -> Tensor:
    return real.astype("int64").sum()


def balancing_loss(router: Any, logits: Tensor, real: Tensor, sequences: Tensor) -> Tensor:
    """`moe_sequence_aux_loss` over the real tokens, and the sequences that have any.

    `sequences` has the shape [..., L, E], in which the logits' rows form sequences.
    """
    chosen, shares = te_aux_scores(logits, router.top_k, router.score_function, False)
    counted = real.astype("float32").expand_as(logits)
    picks, mass, lengths = (
        (part * counted).reshape(sequences.shape).sum(-2)
        for part in (chosen.astype("float32"), shares, counted)
    )
    total = (picks * mass / lengths.clip(min=1).square()).sum()
    present = lengths.clip(max=1).sum() / router.num_experts
    return total / present.clip(min=1) * (router.aux_loss_coeff * router.num_experts / router.top_k)


def z_loss(logits: Tensor, real: Tensor | None) -> Tensor:
    """The mean square of logsumexp, over the real tokens."""
    squares = paddle.logsumexp(logits, -1, keepdim=True).square()
    # paddle.numel would give a tensor on the host, which a GPU waits to copy.
    count = count_of(paddle.ones_like(squares, "int64") if real is None else real)
    return kept(squares, real).sum() / count.astype("float32").clip(min=1)


def load_of(ids: Tensor, experts: int) -> Tensor:
    return F.int_bincount(ids, 0, experts, "int64")
