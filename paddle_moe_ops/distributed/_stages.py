"""One call of a layer's routed experts, as three autograd nodes with a journey between each two.

                dispatch        experts                                  combine
    forward     starts x        waits, computes, starts y                waits
    backward    waits           waits, dgrad, starts x's gradient, wgrad starts y's gradient

So whatever runs between two stages overlaps a journey. The rows stay in the `Microbatch`, since
they may be in flight, or FP8. Autograd sees only one-element links, which keep the nodes in order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.autograd import Function
from paddle_moe_ops._runtime.training import trains
from paddle_moe_ops.incubate.nn.functional._expert_passes import ExpertPasses

from ._exchange import Exchange
from ._late_gradients import LateGradients, anchor

_NAME = "MoELayer"


class Microbatch:
    """Its methods are the stages, each of which takes the link that the one before returned."""

    grad = None  # Paddle's ScheduleNode asks each of a stage's inputs for this

    def __init__(self, exchange: Exchange, shape: Sequence[int]) -> None:
        self.exchange, self.shape = exchange, shape
        self.shared_ids: Tensor | None = None
        self._awaited: tuple[str, Callable[[], Any]] | None = None

    def dispatch(
        self, x: Tensor, ids: Tensor | None, weights: Tensor | None, layer_trains: bool
    ) -> Tensor:
        """If any rank's inputs train, all ranks must join the backward exchange.

        With `layer_trains` they do so unasked, which saves them a wait for each other's answer.
        """
        own = trains(x) or trains(weights)
        joins = paddle.is_grad_enabled() and (layer_trains or self.exchange.anywhere(own))
        self.dtype = x.dtype
        return _Dispatch(self, ids)(x, weights, anchor(x) if joins and not own else None)

    def run_experts(self, link: Tensor, passes: ExpertPasses, late: LateGradients) -> Tensor:
        stage = _Experts(self, passes, late, trains(link))
        return stage(link, passes.shared_weights, *late.inputs(passes.parameters))

    def combine(self, link: Tensor) -> Tensor:
        return _Combine(self)(link)

    def hand_to(self, stage: str, wait: Callable[[], Any], beside: Tensor) -> Tensor:
        """Returns a link, or a link's gradient."""
        self._awaited = stage, wait
        return buffers.zeros([1], paddle.float32, beside)

    def take(self, stage: str) -> Any:
        if self._awaited is None or self._awaited[0] != stage:
            raise RuntimeError(
                f"{_NAME}: each stage of a microbatch must run once and in order, "
                f"but {stage} came out of turn"
            )
        (_, wait), self._awaited = self._awaited, None
        return wait()


class _Stage(Function):
    def __init__(self, microbatch: Microbatch) -> None:
        super().__init__(_NAME)
        self._microbatch, self._exchange = microbatch, microbatch.exchange


class _Dispatch(_Stage):
    def __init__(self, microbatch: Microbatch, ids: Tensor | None) -> None:
        super().__init__(microbatch)
        self._ids = ids

    def forward(self, x: Tensor, weights: Tensor | None, _: Tensor | None) -> Tensor:
        detached = None if weights is None else weights.detach()
        wait = self._exchange.dispatch(x.detach(), self._ids, detached)
        return self._microbatch.hand_to("run_experts", wait, x)

    def backward(self, _: Tensor) -> Sequence[Tensor | None]:
        x_grad, weights_grad = self._microbatch.take("dispatch's backward pass")
        return x_grad, weights_grad, None


class _Experts(_Stage):
    def __init__(
        self,
        microbatch: Microbatch,
        passes: ExpertPasses,
        late: LateGradients,
        inputs_train: bool,
    ) -> None:
        super().__init__(microbatch)
        self._passes, self._parameters, self._late = passes, passes.parameters, late
        self._inputs_train = inputs_train

    def forward(self, link: Tensor, *_: Tensor | None) -> Tensor:
        rows, ids, weights, max_rows = self._microbatch.take("run_experts")
        y, saved = self._passes.forward(
            rows, ids, weights, max_rows, self._microbatch.dtype, self._inputs_train
        )
        self.save(**saved)
        return self._microbatch.hand_to("combine", self._exchange.combine(y), link)

    def backward(self, link_grad: Tensor) -> Sequence[Tensor | None]:
        y_grad = self._microbatch.take("run_experts' backward pass")
        x_grad, weights_grad, gate_grad, wgrad = self._passes.dgrad(
            self.saved(), y_grad, self._inputs_train
        )
        if self._inputs_train:
            wait = self._exchange.dispatch_backward(x_grad, weights_grad)
            link_grad = self._microbatch.hand_to("dispatch's backward pass", wait, link_grad)
        if all(parameter.stop_gradient for parameter in self._parameters):
            return link_grad, gate_grad, *[None] * len(self._parameters)
        return link_grad, gate_grad, *self._late.run_or_keep(self._parameters, wgrad, {})


class _Combine(_Stage):
    def forward(self, link: Tensor) -> Tensor:
        return self._microbatch.take("combine")

    def backward(self, y_grad: Tensor) -> Sequence[Tensor]:
        wait = self._exchange.combine_backward(y_grad)
        return (self._microbatch.hand_to("run_experts' backward pass", wait, y_grad),)
