"""Adds each trained token to a router's `load` and `dropped`, once.

One static graph serves the calls under `no_grad` and `recompute` too. Only its backward pass runs
once for each trained call, and nothing but gradients comes out of that. So a graph reports its
counts as the gradient of a tally: a tensor that adds 0 to the router's outputs.
"""

from __future__ import annotations

import weakref
from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime import buffers, paddle_internals
from paddle_moe_ops._runtime.tracing import traceable


def _add(router: Any, load: Tensor, dropped: Tensor | None) -> None:
    paddle.assign(router.load + load, router.load)
    if dropped is not None:
        paddle.assign(router.dropped + dropped, router.dropped)


def _new_tally(router: Any) -> Any:
    """Its gradient is some factor times [load, dropped, ones]."""
    owner = weakref.ref(router)  # a cycle through a hook would never be collected

    def add(gradient: Tensor) -> None:
        counts = gradient[:2] / gradient[2]
        # The factor is 0 if no gradient came back, and not finite in a step that is skipped.
        counts = paddle.where(counts.isfinite(), counts, paddle.zeros_like(counts))
        if (alive := owner()) is not None:
            _add(alive, *counts.round().astype("int64").unbind())

    with paddle_internals.eager_mode():
        existing = router.buffers()
        tally = buffers.zeros([3, router.num_experts], paddle.float64, existing[0])
        tally.stop_gradient = False
        tally.register_hook(add)
    # `paddle.jit.save` accepts only tensors that belong to the layer.
    name = f"_tally_{len(existing)}"
    router.register_buffer(name, tally, persistable=False)
    return getattr(router, name)


@traceable
def counted(
    router: Any, load: Tensor, dropped: Tensor | None, weights: Tensor, loss: Tensor
) -> tuple[Tensor, Tensor]:
    """Counts a call that is made with gradients enabled. Returns the weights and loss to use."""
    if not paddle_internals.in_to_static() or _in_control_flow(load):
        if not paddle_internals.in_recompute_replay():
            _add(router, load, dropped)
        return weights, loss
    dropped = paddle.zeros_like(load) if dropped is None else dropped
    counts = paddle.stack([load, dropped, paddle.ones_like(load)]).astype("float64")
    term = (_new_tally(router) * counts).sum()
    zero = (term - term.detach()).astype("float32")
    return weights + zero, loss + zero


def _in_control_flow(value: Any) -> bool:
    """The turns of a loop would share a tally, each with a factor of its own."""
    return bool(value.block.parent_op.name() != "builtin.module")
