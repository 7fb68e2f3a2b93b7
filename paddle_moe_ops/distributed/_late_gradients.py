"""Weight gradients that wait, for `backward_dw` or in Paddle's `WeightGradStore`."""

from __future__ import annotations

import collections
import contextvars
import functools
from collections.abc import Callable, Sequence
from typing import Optional

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.autograd import Function, Versions
from paddle_moe_ops._runtime.paddle_internals import uses_dualpipev, weight_grad_store
from paddle_moe_ops._runtime.tracing import never_traced
from paddle_moe_ops._runtime.training import main_grad_of, trains

# Gives one gradient, or None, for each parameter.
Wgrad = Callable[[], Sequence[Optional[Tensor]]]

_arriving = contextvars.ContextVar("arriving", default=False)


def arriving() -> bool:
    """Whether the backward pass that is running only delivers late gradients."""
    return _arriving.get()


def anchor(beside: Tensor) -> Tensor:
    """An input that makes autograd visit a node, and whose own gradient nobody wants."""
    tensor = buffers.empty([1], paddle.float32, beside)
    tensor.stop_gradient = False
    return tensor


def delayed_parameters(model: paddle.nn.Layer) -> list[Tensor]:
    """Those of the layers whose gradients wait for `backward_dw`."""
    return [
        parameter
        for layer in model.sublayers(include_self=True)
        if isinstance(late := getattr(layer, "late_gradients", None), LateGradients) and late.delays
        for parameter in layer.parameters()
    ]


class _Delivery(Function):
    """Takes gradients to the parameters through autograd, which runs their hooks even for None."""

    def __init__(self, caller: str, gradients: Sequence[Tensor | None]) -> None:
        super().__init__(caller)
        self._gradients = gradients

    def forward(self, *parameters: Tensor) -> Tensor:
        return buffers.zeros([1], paddle.float32, parameters[0])

    def backward(self, _: Tensor) -> Sequence[Tensor | None]:
        return self._gradients


class LateGradients:
    """A layer's weight gradients. With `delays`, they wait for `run_oldest`."""

    def __init__(self, caller: str, delays: bool) -> None:
        self.caller, self.delays = caller, delays
        self._waiting: collections.deque[tuple[Sequence[Tensor], Wgrad, Versions]]
        self._waiting = collections.deque()

    def __reduce__(self) -> tuple[type[LateGradients], tuple[str, bool]]:
        """As a copy of a layer has no `grad`, so it has no delayed gradients."""
        return LateGradients, (self.caller, self.delays)

    @never_traced
    def expected(self) -> bool:
        """Whether a forward pass can already tell that its weight gradients may wait."""
        scheduled = uses_dualpipev() or weight_grad_store() is not None
        return self.delays or (scheduled and paddle.in_dynamic_mode())

    def inputs(self, parameters: Sequence[Tensor]) -> list[Tensor | None]:
        """What stands for the parameters in the autograd graph.

        Their hooks, which may reduce a gradient, must not run before it is there.
        """
        if not (self.delays or uses_dualpipev()):
            return list(parameters)
        return [anchor(parameter) if trains(parameter) else None for parameter in parameters]

    def run_or_keep(
        self, parameters: Sequence[Tensor], wgrad: Wgrad, operands: dict[str, Tensor]
    ) -> Sequence[Tensor | None]:
        """Returns the gradients of `inputs`. `operands` must not change until `wgrad` has run."""
        late = parameters, wgrad, Versions(self.caller, operands)
        if (store := weight_grad_store()) is not None:
            store.put(functools.partial(self._deliver, *late))
        elif self.delays:
            self._waiting.append(late)
        elif uses_dualpipev():
            self._deliver(*late)
        else:
            return wgrad()
        return [None] * len(parameters)

    def run_oldest(self, parameters: Sequence[Tensor]) -> None:
        if self._waiting:
            # First, so that the caller can mend a `main_grad` and try again.
            for parameter in parameters:
                if hasattr(parameter, "main_grad"):
                    main_grad_of(self.caller, "weight", parameter)
            self._deliver(*self._waiting.popleft())
        elif self.delays and not all(parameter.stop_gradient for parameter in parameters):
            raise RuntimeError(
                f"{self.caller}: backward_dw must follow its own backward pass, but none is waiting"
            )

    def _deliver(self, parameters: Sequence[Tensor], wgrad: Wgrad, operands: Versions) -> None:
        operands.require_unchanged()
        with paddle.no_grad(), paddle.amp.auto_cast(enable=False):
            gradients = wgrad()
        token = _arriving.set(True)
        try:
            with paddle.set_grad_enabled(True):
                _Delivery(self.caller, gradients)(*parameters).backward()
        finally:
            _arriving.reset(token)
