"""Gives custom ops and PyLayers the checks that Paddle's own ops have in the backward pass."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.checks import Checker, is_float8
from paddle_moe_ops._runtime.paddle_internals import add_gradient_hook, running_backward_pass


def _no_second_derivative(caller: str) -> RuntimeError:
    return RuntimeError(f"{caller}: has no second derivative, so create_graph must be False")


def refuse_create_graph(caller: str) -> None:
    """For an op that passes no gradient, which may be part of the backward of a user's PyLayer."""
    creates_graph, _, _ = running_backward_pass()
    if creates_graph:
        raise _no_second_derivative(caller)


def constant(check: Checker, value: Any) -> Any:
    """Detaches an input, or a list of them, that the op gives no gradient.

    Paddle would wait for that gradient, and so skip all that came before the input.
    """
    if isinstance(value, list):
        return [constant(check, item) for item in value]
    if not isinstance(value, Tensor) or value.stop_gradient:
        return value
    if paddle.is_grad_enabled():
        refuse_create_graph(check.caller)
    return value.detach()


def guard_op(caller: str, output: Tensor) -> None:
    """Watches the backward passes through the custom op that made `output`."""
    is_output, freed = weakref.ref(output), False

    def before_backward(_: Tensor | None) -> None:
        nonlocal freed
        creates_graph, frees_graph, targets = running_backward_pass()
        if targets and all(target is is_output() for target in targets):
            return  # the pass ends here, without running the op's gradient
        if creates_graph:
            raise _no_second_derivative(caller)
        if freed:
            raise RuntimeError(
                f"{caller}: an earlier backward pass has freed what this one needs. "
                "Give the earlier one retain_graph=True."
            )
        freed = frees_graph

    add_gradient_hook(output, before_backward)


class Versions:
    """Notices that tensors were changed in place. It does not keep them alive."""

    def __init__(self, caller: str, tensors: dict[str, Tensor]) -> None:
        self._caller = caller
        self._seen = {name: (weakref.ref(t), t.inplace_version) for name, t in tensors.items()}

    def require_unchanged(self) -> None:
        for name, (reference, version) in self._seen.items():
            if (tensor := reference()) is not None and tensor.inplace_version != version:
                raise RuntimeError(
                    f"{self._caller}: {name} is needed for a gradient, but has been modified by an "
                    "inplace operation. Change a clone of it instead."
                )


class Function:
    """One call of a function with a hand-written gradient. Use it in place of a bare PyLayer.

    The constructor takes whatever gets no gradient, and the call takes the tensors that may, or
    None. `backward` gets a gradient for each output and returns one, or None, for each argument of
    the call. Integer and float8 outputs pass no gradient.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Sequence[Tensor | None]]
    _context: Any  # a weak reference, since the context owns this object

    def __init__(self, caller: str) -> None:
        self.caller = caller

    def save(self, **tensors: Tensor) -> None:
        """Keeps tensors for `backward`. Call it once at most."""
        # Paddle's recompute would rebuild a strided view without its strides.
        kept = {name: tensor.detach().contiguous() for name, tensor in tensors.items()}
        # It would also rebuild an empty tensor with no place.
        self._empty = {name: kept.pop(name) for name in list(kept) if 0 in kept[name].shape}
        self._names, self._versions = list(kept), Versions(self.caller, kept)
        self._context().save_for_backward(*kept.values())

    def saved(self) -> dict[str, Tensor]:
        self._versions.require_unchanged()
        return dict(zip(self._names, self._context().saved_tensor())) | self._empty

    def __call__(self, *inputs: Tensor | None) -> Any:
        for tensor in inputs:
            Checker(self.caller).tensor("each input", tensor, optional=True)
        result = _MoeOpsFunction.apply(self, *inputs)
        caller, context = self.caller, self._context

        def before_backward(_: Tensor | None) -> None:
            # Paddle drops the context after one pass, and would then follow a null pointer.
            if context() is None:
                raise RuntimeError(
                    f"{caller}: an earlier backward pass has freed what this one needs, and Paddle "
                    "ignores retain_graph for a PyLayer. Add up the losses and run one pass."
                )

        for output in _as_tuple(result):
            if not output.stop_gradient:
                add_gradient_hook(output, before_backward)
                break
        return result


def _as_tuple(result: Any) -> Sequence[Tensor]:
    return result if isinstance(result, (tuple, list)) else (result,)


class _MoeOpsFunction(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Any, function: Function, *inputs: Tensor | None) -> Any:
        ctx.function, function._context = function, weakref.ref(ctx)
        ctx.trains = {i: not t.stop_gradient for i, t in enumerate(inputs) if t is not None}
        result = function.forward(*inputs)
        constants = [t for t in _as_tuple(result) if is_float8(t) or not t.is_floating_point()]
        if constants:
            ctx.mark_non_differentiable(*constants)
        return result

    @staticmethod
    def backward(ctx: Any, *output_grads: Tensor) -> tuple[Tensor | None, ...]:
        if paddle.is_grad_enabled():
            raise _no_second_derivative(ctx.function.caller)
        grads = ctx.function.backward(*output_grads)
        return tuple(grads[i] if trains else None for i, trains in ctx.trains.items())
