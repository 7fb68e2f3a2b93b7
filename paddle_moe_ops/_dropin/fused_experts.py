"""Runs a model's own expert parameters through `fused_moe_experts`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._dropin import stacking
from paddle_moe_ops._dropin.expert_layers import Experts, Projection, Stack
from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.paddle_internals import alias, autocast_dtype, shares_allocation
from paddle_moe_ops._runtime.training import as_dtype
from paddle_moe_ops.incubate.nn import _weight_cache
from paddle_moe_ops.incubate.nn._weight_writes import watch
from paddle_moe_ops.incubate.nn.functional import fused_moe_experts


def _joined(parts: list[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else paddle.concat(parts, axis)


def _gate_first(tensor: Tensor) -> Tensor:
    """From alternating gate and up columns."""
    pairs = tensor.reshape([-1, tensor.shape[-1] // 2, 2])
    return pairs.transpose([0, 2, 1]).contiguous().reshape(tensor.shape)


def _rows(stack: Tensor, chosen: Tensor | None) -> Tensor:
    return stack if chosen is None else paddle.index_select(stack, chosen)


def _weight(
    projections: list[Projection], interleaved: bool, chosen: Tensor | None, dtype: paddle.dtype
) -> Tensor:
    """w1 or w2. It is the parameters' own memory if their layout and dtype are the op's."""
    stacks = [
        stacking.stacked(each.weight) if isinstance(each.weight, list) else each.weight
        for each in projections
    ]
    parts = [as_dtype(_rows(stack, chosen), dtype) for stack in stacks]
    if len(parts) > 1:  # concat has no 16-bit gradient on a CPU
        return paddle.stack(parts, 2).flatten(2)
    return _gate_first(parts[0]) if interleaved else parts[0]


def _adapters(projections: list[Projection]) -> tuple[Tensor, Tensor] | None:
    """a and b for the projections side by side: b is then block diagonal."""

    def whole(stack: Stack) -> Tensor:
        return paddle.stack(stack) if isinstance(stack, list) else stack

    downs, ups = [], []
    for index, projection in enumerate(projections):
        if projection.adapters:
            a, b = map(whole, projection.adapters)
            blocks = [b if i == index else paddle.zeros_like(b) for i in range(len(projections))]
            downs.append(a)
            ups.append(_joined(blocks, 2))
    return (_joined(downs, 2), _joined(ups, 1)) if downs else None


def _padded(adapters: tuple[Tensor, Tensor] | None, rank: int, weight: Tensor) -> list[Tensor]:
    count, inner, outer = weight.shape
    if not (missing := rank - (adapters[0].shape[2] if adapters else 0)):
        return list(adapters or ())
    dtype = (adapters[0] if adapters else weight).dtype
    a = buffers.zeros([count, inner, missing], dtype, weight)
    b = buffers.zeros([count, missing, outer], dtype, weight)
    if adapters is None:
        return [a, b]
    return [paddle.concat([adapters[0], a], 2), paddle.concat([adapters[1], b], 1)]


def _lora_arguments(experts: Experts, w1: Tensor, w2: Tensor) -> dict[str, Any]:
    """The op takes adapters of one rank on both weights, so zeros fill in."""
    first, second = _adapters(list(experts.up)), _adapters([experts.down])
    if not (ranks := [pair[0].shape[2] for pair in (first, second) if pair]):
        return {}
    return {
        "lora": _padded(first, max(ranks), w1) + _padded(second, max(ranks), w2),
        "lora_scale": next(each.lora_scale for each in experts.projections() if each.adapters),
    }


class _LastingView:
    """A packed list's [E, ...] view, kept until a write: the cache knows a weight by its object."""

    def __init__(self) -> None:
        self._view: Any = None
        self._stamp: list[int] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _LastingView, ()

    def of(self, view: Tensor, weights: list[Tensor]) -> Tensor:
        stamp = [view.data_ptr(), *(weight.inplace_version for weight in weights)]
        if stamp != self._stamp:
            self._view, self._stamp = alias(view), stamp
            for weight in weights:
                watch(weight, self)
        return self._view

    def on_write(self) -> None:
        self._view, self._stamp = None, []

    def before_replay(self) -> None:
        """A CUDA graph reads the cache's copy, which looks after itself."""


class FusedExperts:
    """One block's calls. It keeps nothing of the weights but their FP8 form."""

    def __init__(self, fp8: str | None) -> None:
        self._fp8 = fp8
        self._views = _LastingView(), _LastingView()

    def __call__(self, experts: Experts, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        """x is [T, H], and so is the result, in x's dtype."""
        dtype = experts.down.tensors()[0].dtype
        if dtype == paddle.float32:
            dtype = autocast_dtype() or x.dtype
        with paddle.amp.auto_cast(enable=False):
            return as_dtype(self._run(experts, as_dtype(x, dtype), ids, weights), x.dtype)

    def _run(self, experts: Experts, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        chosen = None
        if self._copies_chosen_only(experts, ids):
            chosen, ids = ids.flatten(), paddle.arange(ids.size, dtype="int32").reshape(ids.shape)
        dtype = experts.down.tensors()[0].dtype if self._fp8 else x.dtype
        makers: list[Callable[[], Tensor]] = [
            partial(_weight, list(experts.up), experts.interleaved, chosen, dtype),
            partial(_weight, [experts.down], False, chosen, dtype),
        ]
        w1, w2 = (make() for make in makers)
        options = experts.activation | _lora_arguments(experts, w1, w2)
        if experts.down.bias is not None:
            options["b1"] = _gate_first(_rows(experts.up[0].bias, chosen))
            options["b2"] = _rows(experts.down.bias, chosen)
        sources = experts.up[0], experts.down
        copied = [not shares_allocation(w, of.tensors()[0]) for w, of in zip((w1, w2), sources)]
        # The cache would keep a copy alive, so the op quantises those in each call.
        if self._fp8 and not any(copied):
            lasting = [
                view.of(weight, source.weight) if isinstance(source.weight, list) else weight
                for view, weight, source in zip(self._views, (w1, w2), sources)
            ]
            options["quantised"] = _weight_cache.quantised(lasting, self._fp8, stacking.CALLER)
        y = fused_moe_experts(x, ids, weights, w1, w2, fp8=self._fp8, **options)
        for weight, is_copy, make in zip((w1, w2), copied, makers):
            if is_copy:
                stacking.drop_until_backward(y, weight, make)
        return y

    def _copies_chosen_only(self, experts: Experts, ids: Tensor) -> bool:
        """In decoding, rearranging every expert's w1 would cost more than all the rest."""
        rearranged = len(experts.up) > 1 or experts.interleaved
        if paddle.is_grad_enabled() or self._fp8 or not rearranged:
            return False
        down = experts.down.weight
        count = len(down) if isinstance(down, list) else down.shape[0]
        return 0 < 2 * ids.size <= count and not any(p.adapters for p in experts.projections())
