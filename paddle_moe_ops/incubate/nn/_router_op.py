"""Calls the op that takes a router from x to its choices."""

from __future__ import annotations

from typing import Optional

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime import buffers, paddle_internals
from paddle_moe_ops._runtime.tracing import traceable
from paddle_moe_ops._runtime.training import may_train

# The op's attributes, from k to loss_coeff and sequence_loss.
Settings = tuple[int, str, bool, float, float, int, Optional[int], int, bool, float, bool]
# Before 3.3, `backward([y, loss])` may run a root's node twice if the other root depends on it.
_ROOTS_MUST_BE_APART = (int(paddle.version.major), int(paddle.version.minor)) < (3, 3)


@traceable
def route(
    caller: str,
    x: Tensor,
    weight: Tensor,
    logit_bias: Tensor | None,
    bias: Tensor | None,
    load: Tensor | None,
    settings: Settings,
) -> tuple[Tensor, ...]:
    """Returns the ids, weights, loss and logits, `load` with the choices added, and x.

    `load` changes in place, and None is zeros. Where the returned x is used in place of the given
    one, its gradient is added to the router's share in the router's GEMM, which saves autograd a
    pass over both.
    """
    eager, x_trains = paddle.in_dynamic_mode(), may_train(x)
    if logit_bias is None and not eager:
        logit_bias = paddle.zeros([0], "float32")
    # The op would give its autograd node to the tensor that it updates.
    load = buffers.zeros(weight.shape[1:], paddle.int64, weight) if load is None else load.detach()
    ids, weights, loss, logits, _, link, load = _ops.moe_router(
        x, weight, logit_bias, bias, load, *settings, x_trains, may_train(weight), caller
    )
    if not settings[-2]:  # a ScheduleNode would want a gradient for a loss that is skipped
        loss.stop_gradient = True
    elif _ROOTS_MUST_BE_APART and eager and not loss.stop_gradient:
        weights, loss = weights.clone(), loss.clone()
    if eager and x_trains and not link.stop_gradient and paddle_internals.has_memory(x):
        x = paddle_internals.with_history_of(x, link)
    return ids, weights, loss, logits, load, x
