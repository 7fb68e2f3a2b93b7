"""MoELayer's usual eager call, which goes straight to its two ops.

The general path issues the same ops with the same arguments, but its sublayer calls and its cases
for LoRA, FP8 and master weights take the host longer than a GPU takes over one token.
"""

from __future__ import annotations

from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime.paddle_internals import autocast_dtype, calls_only_forward

from ._experts import Experts
from ._router import TopKRouter
from .functional._expert_arguments import CALLER

_NO_EXPERTS = (None,) * 4
_NO_FP8 = (None,) * 8


def call_directly(layer: Any, x: Any) -> tuple[Tensor, Tensor] | None:
    """y and the auxiliary loss, or None, having done nothing, if this call is not the usual one."""
    if not (isinstance(x, Tensor) and paddle.in_dynamic_mode()) or x.is_dist():
        return None
    router, experts, shared, dtype = layer.router, layer.experts, layer.shared_experts, x.dtype
    records, size = paddle.is_grad_enabled(), x.element_size()
    if (
        not (size == 2 or (size == 4 and autocast_dtype() is None))
        or x.shape[-1:] != [layer.hidden_size]
        or layer.shared_gate is not None
        or not calls_only_forward(router, TopKRouter)
        or router._has_controls()
        or not (routed := _plain_parameters(experts, dtype, records))
        or not (
            dense := _NO_EXPERTS if shared is None else _plain_parameters(shared, dtype, records)
        )
        or (records and experts.late_gradients.expected())
    ):
        return None
    ids, weights, aux_loss, x = router._without_controls(x, records)
    settings = experts.op_attributes()
    if records:
        trains = [t is not None and not t.stop_gradient for t in (x, weights, *routed, *dense)]
        if True in trains:
            x_trains, _, w1, w2, b1, b2, shared_w1, shared_w2, shared_b1, shared_b2 = trains
            flags = x_trains, w1, w2, shared_w1, shared_w2, b1 or b2 or shared_b1 or shared_b2
            tensors = x, None, ids, weights, *routed, *_NO_FP8, None, None, *dense, *_NO_FP8
            flat: tuple[Any, ...] = *tensors, *settings, *flags, None, CALLER
            return _ops.moe_experts_ext(*flat)[0], aux_loss
    flat = x, None, ids, weights, *_of_pass(*routed), None, None, *_of_pass(*dense), *settings
    flat += 1.0, None, CALLER
    return _ops.moe_experts_infer(*flat), aux_loss


def _plain_parameters(experts: Any, dtype: paddle.dtype, records: bool) -> tuple[Any, ...] | None:
    return (
        experts.plain_parameters(dtype, records) if calls_only_forward(experts, Experts) else None
    )


def _of_pass(w1: Any, w2: Any, b1: Any, b2: Any) -> tuple[Any, ...]:
    return w1, None, b1, None, None, w2, None, b2, None, None
