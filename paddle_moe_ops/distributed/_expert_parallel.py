"""Takes tokens to the ranks that own their experts, and brings the results back."""

from __future__ import annotations

from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.tracing import never_traced, require_dynamic_mode
from paddle_moe_ops._runtime.training import as_16_bits, as_dtype, trains
from paddle_moe_ops.incubate.nn import functional as F

from ._collectives import Group, all_gather, all_to_all


class _Exchange:
    """One call's traffic. A token travels once to each rank that has any of its experts."""

    def __init__(
        self, ids: Tensor, experts_each: int, group: Group, float8: bool, inputs_train: bool
    ) -> None:
        self._group, self._float8 = group, float8
        self.first_expert, self.experts_each = group.rank * experts_each, experts_each
        ranks = paddle.arange(group.nranks, dtype="int32")
        place = ids.unsqueeze(-1) - ranks * experts_each
        owns = ((place >= 0) & (place < experts_each)).astype("int32")  # [T, K, ranks]
        pairs = owns.sum(1, "int32")
        wanted = pairs.clip(max=1)
        self._route = wanted * (ranks + 1) - 1
        flags = paddle.full([group.nranks], int(inputs_train), "int32")
        own = paddle.stack([wanted.sum(0, "int32"), pairs.sum(0, "int32"), flags])
        table = paddle.stack(all_gather(own, group)).numpy()  # the call's one wait for the device
        # A rank that has nothing for another sends it a row of zeros.
        self._counts = table[:, 0].clip(min=1)
        self.local_pairs = int(table[:, 1, group.rank].sum())
        self.any_inputs_train = bool(table[:, 2].any())
        self._no_probs = buffers.zeros(self._route.shape, paddle.float32, ids)

    def spread(self, tokens: Tensor, scales: Tensor | None = None) -> list[Tensor]:
        sent = self._counts[self._group.rank].tolist()
        rows, self._rowmap, self._row_probs, row_scales = F.moe_permute(
            tokens, scales, self._route, self._no_probs, len(sent), sent, 1
        )
        payload = [rows] if scales is None else [rows, row_scales]
        return [all_to_all(tensor, self._counts.tolist(), self._group) for tensor in payload]

    def spread_activations(self, tokens: Tensor) -> Tensor:
        if not self._float8:
            return self.spread(tokens)[0]
        quantised = F.fp8_quant_blockwise(as_16_bits(tokens), output_scale_transpose=False)
        codes, scales = self.spread(*quantised)
        return as_dtype(F.fused_act_dequant(codes, scales), tokens.dtype)

    def collect(self, rows: Tensor) -> Tensor:
        returned = all_to_all(rows, self._counts.T.tolist(), self._group)
        tokens, ranks = self._route.shape
        y, _ = F.moe_unpermute(returned, self._rowmap, self._route, self._row_probs, tokens, ranks)
        return y


def _packed(weights: Tensor, ids: Tensor) -> Tensor:
    """The ids ride with the weights, counted from 1 so that a row of zeros names no expert."""
    tokens, top_k = ids.shape
    if tokens == 0:  # Paddle 3.0 cannot join empty tensors
        return buffers.zeros([0, 2 * top_k], paddle.float32, ids)
    return paddle.concat([weights, (ids + 1).astype("float32")], axis=1)


class _Dispatch(paddle.autograd.PyLayer):
    """`anchor` trains if any rank's inputs do, so that all ranks join the backward exchange."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weights: Tensor, anchor: Tensor, ids: Tensor, exchange: _Exchange
    ) -> tuple[Tensor, Tensor, Tensor]:
        ctx.exchange, ctx.trains = exchange, [not t.stop_gradient for t in (x, weights)]
        (routing,) = exchange.spread(_packed(weights, ids))
        row_weights, numbers = paddle.split(routing, 2, axis=1)
        row_ids = numbers.astype("int32") - (exchange.first_expert + 1)
        is_local = (row_ids >= 0) & (row_ids < exchange.experts_each)
        row_ids = paddle.where(is_local, row_ids, paddle.full_like(row_ids, -1))
        ctx.mark_non_differentiable(row_ids)
        return exchange.spread_activations(x), row_weights, row_ids

    @staticmethod
    def backward(
        ctx: Any, rows_grad: Tensor, weights_grad: Tensor, _: Tensor
    ) -> tuple[Tensor | None, ...]:
        grads = [ctx.exchange.collect(grad) for grad in (rows_grad, weights_grad)]
        return (*(grad if wanted else None for grad, wanted in zip(grads, ctx.trains)), None, None)


class _Combine(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, exchange: _Exchange) -> Tensor:
        ctx.exchange = exchange
        return exchange.collect(rows)

    @staticmethod
    def backward(ctx: Any, y_grad: Tensor) -> Tensor:
        return ctx.exchange.spread_activations(y_grad)


@never_traced
def run_on_owners(
    experts: Any, x: Tensor, ids: Tensor, weights: Tensor, group: Group, float8: bool
) -> Tensor:
    """What `experts(x, ids, weights)` would give if it held all the group's experts."""
    require_dynamic_mode("MoELayer", "layers with a group")
    exchange = _Exchange(ids, experts.w1.shape[0], group, float8, trains(x) or trains(weights))
    anchor = buffers.empty([1], paddle.float32, x)
    anchor.stop_gradient = not exchange.any_inputs_train
    rows, row_weights, row_ids = _Dispatch.apply(x, weights, anchor, ids, exchange)
    return _Combine.apply(experts(rows, row_ids, row_weights, exchange.local_pairs), exchange)
