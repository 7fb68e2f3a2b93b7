"""Shows one parameter of each expert to the op as a single [E, ...] tensor.

The parameters stay the objects that they were, and become adjacent views of one allocation. Nothing
else holds that allocation or remembers the layout. Each call looks where the parameters are now, so
whatever moves them, such as `Layer.to` or a loader, leaves no stale copy.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime import paddle_internals as internals
from paddle_moe_ops._runtime.autograd import Function
from paddle_moe_ops._runtime.training import trains

CALLER = "paddle_moe_ops.accelerate"
_ALLOCATOR_PADDING = 4096


def _size(tensor: Tensor) -> int:
    return int(tensor.size * tensor.element_size())


def _adjacent(weights: Sequence[Tensor]) -> bool:
    first = weights[0]
    start, size = internals.address_of(first), _size(first)
    return all(
        internals.address_of(weight) == start + index * size
        and internals.shares_allocation(weight, first)
        and weight.is_contiguous()
        for index, weight in enumerate(weights)
    )


def _alone(tensor: Tensor) -> bool:
    (offset, allocated), size = internals.memory_extent(tensor), _size(tensor)
    return offset == 0 and allocated < size + min(size, _ALLOCATOR_PADDING)


def _cast_in_place(
    original: Callable[..., Tensor], x: Tensor, *others: Any, **named: Any
) -> Tensor:
    """Paddle writes a wider dtype over whatever follows the tensor in its allocation."""
    if isinstance(x, Tensor) and x.persistable and internals.has_memory(x) and not _alone(x):
        internals.set_memory(x, x.detach().clone())
    return original(x, *others, **named)


@functools.cache
def _guard_casts() -> None:
    internals.wrap("cast_in_place", _cast_in_place)


def _require_apart(weights: Sequence[Tensor]) -> None:
    starts = sorted(internals.address_of(w) for w in weights if w.is_contiguous())
    size = _size(weights[0])
    if any(0 < later - start < size for start, later in zip(starts, starts[1:])):
        raise RuntimeError(
            f"{CALLER}: the experts' weights have overwritten each other, since an in-place call "
            "such as paddle.assign gave them a wider dtype or a larger shape. Build the model "
            "again, and use Layer.to or set_value."
        )


def _movable(weights: Sequence[Tensor]) -> bool:
    """An optimizer that has flattened a parameter would go on updating its old memory."""
    if internals.sharding_flattens_parameters() and not all(w.stop_gradient for w in weights):
        return False
    if len({internals.address_of(weight) for weight in weights}) < len(weights):  # tied
        return False
    size = _size(weights[0])
    for index, weight in enumerate(weights):
        offset, allocated = internals.memory_extent(weight)
        in_place = offset == index * size and allocated // size == len(weights)
        if not (in_place or _alone(weight)):
            return False
    return True


def pack(weights: Sequence[Tensor]) -> bool:
    """Makes the weights adjacent if that is safe, and returns whether they are."""
    if _adjacent(weights):
        return True
    _require_apart(weights)
    if not _movable(weights):
        return False
    _guard_casts()
    with paddle.no_grad(), paddle.amp.auto_cast(enable=False):
        stack = paddle.stack(weights)
        if str(stack.place) != str(weights[0].place):  # offloaded, and meant to stay so
            return False
        for weight, part in zip(weights, stack.unbind()):
            internals.set_memory(weight, part)
    return _adjacent(weights)


class _View(Function):
    def forward(self, *weights: Tensor) -> Tensor:
        return internals.extended(weights[0], len(weights))

    def backward(self, grad: Tensor) -> Sequence[Tensor]:
        parts: Sequence[Tensor] = grad.contiguous().unbind()
        return parts


def stacked(weights: Sequence[Tensor]) -> Tensor:
    """`paddle.stack`, without the copy wherever the weights can be packed."""
    if not pack(weights):
        return paddle.stack(weights)
    if not any(map(trains, weights)):
        return internals.extended(weights[0], len(weights))
    return _View(CALLER)(*weights)


def drop_until_backward(y: Tensor, copy: Tensor, rebuild: Callable[[], Tensor]) -> None:
    """Frees a copy of weights that the op of `y` has saved, and restores it for that op's gradient.

    Otherwise a forward pass would end up holding one for every layer.
    """
    if not trains(y):
        return
    internals.set_memory(copy, None)
    waiting = [copy]

    def restore(_: Tensor) -> None:
        # The hook lives as long as the loss does, so it must let go of the copy.
        while waiting:
            with paddle.no_grad(), paddle.amp.auto_cast(enable=False):
                internals.set_memory(waiting.pop(), rebuild())

    y.register_hook(restore)
