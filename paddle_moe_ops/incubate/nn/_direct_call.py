"""MoELayer's eager calls that go straight to its ops.

The general path gives the same bits, but its sublayer calls and Paddle's small ops take the host
longer than a GPU takes over one token. Even an attribute lookup shows here.
"""

from __future__ import annotations

from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime.checks import checker_of
from paddle_moe_ops._runtime.paddle_internals import (
    autocast_dtype,
    is_grad_enabled,
    unwatched_sublayers,
)
from paddle_moe_ops._runtime.tracing import never_traced

from ._experts import Experts, have_one_precision, op_parameters
from ._parameters import check_rows
from ._router import Routing, SharedGate, TopKRouter
from ._routing_controls import check_mask
from .functional._expert_arguments import CALLER, ExpertParameters, of_pass

_NAME = "MoELayer"
_SUBLAYERS = (
    ("router", TopKRouter),
    ("experts", Experts),
    ("shared_experts", Experts),
    ("shared_gate", SharedGate),
)
_NO_EXPERTS = (None,) * 4
_NO_FP8 = (None,) * 8
_NO_OPERANDS = (None,) * 10
_OPS_MASKS = (paddle.int64, paddle.bool, paddle.int32, paddle.uint8)
_DTYPE_NAMES = {getattr(paddle, name): name for name in ("bfloat16", "float16", "float32")}


@never_traced
def call_directly(layer: Any, x: Any, mask: Any, return_routing: bool) -> tuple[Any, ...] | None:
    """In dynamic mode: the layer's results, or None, having done nothing, for the general path."""
    if not isinstance(x, Tensor) or x.is_dist():
        return None
    if (sublayers := unwatched_sublayers(layer, _SUBLAYERS)) is None:
        return None
    router, experts, shared, gate = sublayers
    if experts.expert_shard:
        return None
    records, has_controls = is_grad_enabled(), router._has_controls()
    if gate is None and mask is None and not (return_routing or has_controls):
        size = x.element_size()
        if (
            (routed := experts.plain_parameters(size, records))
            and (dense := _NO_EXPERTS if shared is None else shared.plain_parameters(size, records))
            and ((dtype := x.dtype) is routed[0].dtype or dtype == routed[0].dtype)
            and (size == 2 or (size == 4 and autocast_dtype() is None))
            and x.shape[-1:] == [layer.hidden_size]
            and not (records and experts.late_gradients.expected())
        ):
            return _plain_call(router, experts, routed, dense, x, records)
    if records or router._drops():
        return None
    return _inference(layer, router, experts, shared, gate, x, mask, return_routing)


def _plain_call(
    router: TopKRouter, experts: Experts, routed: Any, dense: Any, x: Tensor, records: bool
) -> tuple[Tensor, Tensor]:
    """The ops take x and the parameters as they are."""
    ids, weights, aux_loss, x = router._without_controls(x, records)
    activation, limit, alpha, weigh_input = experts.maths
    settings = "none", activation, limit or 0.0, alpha, weigh_input
    if records:
        trains = [t is not None and not t.stop_gradient for t in (x, weights, *routed, *dense)]
        if True in trains:
            x_trains, _, w1, w2, b1, b2, shared_w1, shared_w2, shared_b1, shared_b2 = trains
            flags = x_trains, w1, w2, shared_w1, shared_w2, b1 or b2 or shared_b1 or shared_b2
            tensors = x, None, ids, weights, *routed, *_NO_FP8, None, None, *dense, *_NO_FP8
            flat: tuple[Any, ...] = *tensors, *settings, *flags, None, CALLER
            return _ops.moe_experts_ext(*flat)[0], aux_loss
    (w1, w2, b1, b2), (shared_w1, shared_w2, shared_b1, shared_b2) = routed, dense
    # fmt: off
    inputs = [
        x, None, ids, weights,
        w1, None, b1, None, None, w2, None, b2, None, None,
        None, None,
        shared_w1, None, shared_b1, None, None, shared_w2, None, shared_b2, None, None,
    ]
    # fmt: on
    op = _ops.prepare_moe_experts_infer(*settings, 1.0, None, None, CALLER)
    return op.run(inputs)[0], aux_loss


def _operands(parameters: ExpertParameters) -> tuple[Any, ...]:
    if rounded := parameters.rounded:
        parameters = ExpertParameters(rounded[0], rounded[1], *parameters[2:])
    return of_pass(parameters, True)


def _inference(
    layer: Any,
    router: TopKRouter,
    experts: Experts,
    shared: Experts | None,
    gate: SharedGate | None,
    x: Tensor,
    mask: Any,
    return_routing: bool,
) -> tuple[Any, ...] | None:
    """The router's op, the one that keeps any cached weights current, and the experts' op."""
    check_rows(_NAME, x, layer.hidden_size)
    dtype = layer._compute_dtype(x, autocast_dtype())
    if mask is not None:
        check_mask(checker_of(_NAME), mask, x)
        if mask.dtype not in _OPS_MASKS:
            return None
    owners = [experts] if shared is None else [experts, shared]
    if dtype not in _DTYPE_NAMES or not have_one_precision(owners):
        return None
    logits: Any = None
    shared_ids = shared_weights = None
    if gate is None and mask is None and not (return_routing or router.z_loss_coeff):
        ids, weights, aux_loss, _ = router._without_controls(x, False)
    else:
        ids, weights, aux_loss, logits, shared_ids, shared_weights = router._in_inference(
            x, mask, gate and gate.weight, bool(return_routing)
        )
    routed, *dense = map(_operands, op_parameters(owners, dtype))
    shared_routing = (
        None if mask is None or shared is None else shared_ids,
        None if gate is None else shared_weights,
    )
    settings = experts.op_settings()
    op = _ops.prepare_moe_experts_infer(
        *settings.attributes(), settings.lora_scale, None, _DTYPE_NAMES[dtype], CALLER
    )
    dense_operands = dense[0] if dense else _NO_OPERANDS
    (y,) = op.run([x, None, ids, weights, *routed, *shared_routing, *dense_operands])
    return (y, aux_loss, Routing(ids, weights, logits)) if return_routing else (y, aux_loss)
