"""The four journeys of one call's rows. Each is started, and returns the wait for its result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.training import as_16_bits, as_dtype
from paddle_moe_ops.incubate.nn import functional as F
from paddle_moe_ops.incubate.nn.functional._expert_passes import Rows

from ._dispatchers import Dispatcher


class Received(NamedTuple):
    rows: Rows
    ids: Tensor | None  # only shared experts' rows, which never travel, can lack these two
    weights: Tensor | None
    max_rows: int | None  # a bound on the pairs that have an expert here


class Exchange:
    """Of a rank that has all the experts, where nothing travels."""

    def anywhere(self, flag: bool) -> bool:
        return flag

    def dispatch(self, x: Tensor, ids: Any, weights: Any) -> Callable[[], Received]:
        return lambda: Received(x, ids, weights, None)

    def combine(self, rows: Tensor) -> Callable[[], Tensor]:
        return lambda: rows

    def combine_backward(self, y_grad: Tensor) -> Callable[[], Rows]:
        return lambda: y_grad

    def dispatch_backward(self, rows_grad: Tensor, weights_grad: Tensor) -> Callable[[], Any]:
        return lambda: (rows_grad, weights_grad)


class GroupExchange(Exchange):
    """Through a `Buffer`, of which it uses only what DeepEP's has.

    An expert hears from the losses of all R ranks, while the other parameters get their mean. So
    the output's gradient travels divided by R, and the inputs' gradients are multiplied back.
    """

    def __init__(self, dispatcher: Dispatcher, num_experts: int, fp8: bool) -> None:
        self._dispatcher, self._num_experts, self._fp8 = dispatcher, num_experts, fp8
        self._buffer, self._ranks = dispatcher.buffer, dispatcher.buffer.group.nranks

    def anywhere(self, flag: bool) -> bool:
        count = paddle.to_tensor([int(flag)], "int32")
        paddle.distributed.all_reduce(count, group=self._buffer.group)
        return bool(count)

    def dispatch(self, x: Tensor, ids: Tensor, weights: Tensor) -> Callable[[], Received]:
        ids = as_dtype(ids, self._dispatcher.ids_dtype)
        per_rank, per_node, per_expert, is_token_in_rank, _ = self._buffer.get_dispatch_layout(
            ids, self._num_experts
        )
        rows, ids, weights, pairs, self._handle, event = self._buffer.dispatch(
            self._on_wire(x),
            topk_idx=ids.contiguous(),
            topk_weights=weights.contiguous(),
            num_tokens_per_rank=per_rank,
            num_tokens_per_rdma_rank=per_node,
            is_token_in_rank=is_token_in_rank,
            num_tokens_per_expert=per_expert,
            async_finish=True,
            **self._dispatcher.options,
        )
        return _after(
            event, lambda: Received(rows, as_dtype(ids, paddle.int32), weights, sum(pairs))
        )

    def combine(self, rows: Tensor) -> Callable[[], Tensor]:
        y, _, event = self._buffer.combine(rows, handle=self._handle, async_finish=True)
        return _after(event, lambda: y)

    def combine_backward(self, y_grad: Tensor) -> Callable[[], Rows]:
        rows, *_, event = self._buffer.dispatch(
            self._on_wire(y_grad.scale(1 / self._ranks)), handle=self._handle, async_finish=True
        )
        return _after(event, lambda: rows)

    def dispatch_backward(self, rows_grad: Tensor, weights_grad: Tensor) -> Callable[[], Any]:
        *sums, event = self._buffer.combine(
            rows_grad,
            handle=self._handle,
            topk_weights=weights_grad,
            async_finish=True,
        )
        return _after(event, lambda: [total.scale(self._ranks) for total in sums])

    def _on_wire(self, x: Tensor) -> Rows:
        if not self._fp8:
            return x.contiguous()
        data, scales = F.fp8_quant_blockwise(as_16_bits(x), output_scale_transpose=False)
        return data, scales[: x.shape[0]] if x.shape[0] else scales  # without its padding


def _after(event: Any, result: Callable[[], Any]) -> Callable[[], Any]:
    def wait() -> Any:
        event.current_stream_wait()
        return result()

    return wait
