"""Runs a model's own expert parameters through `fused_moe_experts`, or through its steps."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._dropin import stacking
from paddle_moe_ops._dropin.expert_layers import Experts, Projection, Stack
from paddle_moe_ops._dropin.unfused import Fp8Parts, Linear, gate_first, unfused_experts
from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.paddle_internals import (
    address_of,
    alias,
    autocast_dtype,
    shares_allocation,
)
from paddle_moe_ops._runtime.training import as_16_bits, as_dtype
from paddle_moe_ops.incubate.nn import _weight_cache
from paddle_moe_ops.incubate.nn._weight_writes import watch
from paddle_moe_ops.incubate.nn.functional import fp8_weight_quant, fused_moe_experts


def _joined(parts: list[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else paddle.concat(parts, axis)


def _weight(projections: Sequence[Projection], interleaved: bool, dtype: paddle.dtype) -> Tensor:
    """The projections side by side, gate first. It is the parameters' own memory if it can be."""
    stacks = [
        stacking.stacked(each.weight) if isinstance(each.weight, list) else each.weight
        for each in projections
    ]
    parts = [as_dtype(stack, dtype) for stack in stacks]
    if len(parts) > 1:  # concat has no 16-bit gradient on a CPU
        return paddle.stack(parts, 2).flatten(2)
    return gate_first(parts[0]) if interleaved else parts[0]


def _whole(stack: Stack) -> Tensor:
    return paddle.stack(stack) if isinstance(stack, list) else stack


def _adapters(projections: Sequence[Projection]) -> tuple[Tensor, Tensor] | None:
    """a and b for the projections side by side: b is then block diagonal."""
    downs, ups = [], []
    for index, projection in enumerate(projections):
        if projection.adapters:
            a, b = map(_whole, projection.adapters)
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


def _fused_options(experts: Experts, w1: Tensor, w2: Tensor) -> dict[str, Any]:
    options = dict(experts.activation)
    if (b1 := experts.up[0].bias) is not None:
        options |= {"b1": gate_first(b1), "b2": experts.down.bias}
    # The op takes adapters of one rank on both weights, so zeros fill in.
    first, second = _adapters(experts.up), _adapters([experts.down])
    if ranks := [pair[0].shape[2] for pair in (first, second) if pair]:
        options["lora"] = _padded(first, max(ranks), w1) + _padded(second, max(ranks), w2)
        options["lora_scale"] = next(p.lora_scale for p in experts.projections() if p.adapters)
    return options


def _linear(projection: Projection, weight: Tensor) -> Linear:
    if not projection.adapters:
        return Linear(weight, projection.bias)
    a, b = map(_whole, projection.adapters)
    return Linear(weight, projection.bias, a, b * projection.lora_scale)


def _copy_is_cheaper(experts: Experts, pairs: int) -> bool:
    """Whether rearranging w1 for the fused op moves fewer elements than unfused steps would.

    Over both passes, the first moves 12 * H * I for each expert, or 8 * H * I if w1 is frozen. The
    second moves about 8 * (H + I) more for each pair, or twice that with adapters.
    """
    down = experts.down.tensors()
    width, hidden = down[0].shape[-2:]
    count = len(down) if isinstance(experts.down.weight, list) else down[0].shape[0]
    by_expert = (8 if experts.up[0].tensors()[0].stop_gradient else 12) * hidden * width
    by_pair = (16 if any(p.adapters for p in experts.projections()) else 8) * (hidden + width)
    return bool(count * by_expert <= pairs * by_pair)


class _LastingView:
    """A packed list's [E, ...] view, kept until a write: the cache knows a weight by its object."""

    def __init__(self) -> None:
        self._view: Any = None
        self._stamp: list[int] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _LastingView, ()

    def of(self, view: Tensor, weights: list[Tensor]) -> Tensor:
        stamp = [address_of(view), *(weight.inplace_version for weight in weights)]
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
        self._views = _LastingView(), _LastingView(), _LastingView()

    def __call__(self, experts: Experts, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        """x is [T, H], and so is the result, in x's dtype."""
        dtype = experts.down.tensors()[0].dtype
        if dtype == paddle.float32:
            dtype = autocast_dtype() or x.dtype
        with paddle.amp.auto_cast(enable=False):
            return as_dtype(self._run(experts, as_dtype(x, dtype), ids, weights), x.dtype)

    def _is_fused(self, experts: Experts, pairs: int) -> bool:
        """FP8 weights can be kept only in the layout of the parameters that they follow."""
        if pairs == 0 or (len(experts.up) == 1 and not experts.interleaved):
            return True
        return not self._fp8 and _copy_is_cheaper(experts, pairs)

    def _run(self, experts: Experts, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        dtype = experts.down.tensors()[0].dtype if self._fp8 else x.dtype
        fused = self._is_fused(experts, ids.size)
        ups = [experts.up] if fused else [[each] for each in experts.up]
        makers = [partial(_weight, each, fused and experts.interleaved, dtype) for each in ups]
        makers.append(partial(_weight, [experts.down], False, dtype))
        sources, stacks = [each[0] for each in ups] + [experts.down], [make() for make in makers]
        copied = [not shares_allocation(s, of.tensors()[0]) for s, of in zip(stacks, sources)]
        quantised = self._quantised(stacks, sources, any(copied)) if self._fp8 else None
        if fused:
            w1, w2 = stacks
            options = _fused_options(experts, w1, w2)
            y = fused_moe_experts(
                x, ids, weights, w1, w2, fp8=self._fp8, quantised=quantised, **options
            )
        else:
            linears = list(map(_linear, sources, stacks))
            y = unfused_experts(x, ids, weights, linears, quantised, **experts.activation)
        for stack, is_copy, make in zip(stacks, copied, makers):
            if is_copy:
                # Beside its FP8 data, a backward pass reads only a weight's shape and dtype.
                blank = partial(buffers.empty, stack.shape, dtype, ids)
                stacking.drop_until_backward(y, stack, blank if self._fp8 else make)
        return y

    def _quantised(
        self, stacks: list[Tensor], sources: list[Projection], copied: bool
    ) -> list[Fp8Parts]:
        if copied:  # which the cache would keep alive
            return [fp8_weight_quant(as_16_bits(stack.detach())) for stack in stacks]
        lasting = [
            view.of(stack, source.weight) if isinstance(source.weight, list) else stack
            for view, stack, source in zip(self._views, stacks, sources)
        ]
        return _weight_cache.quantised(lasting, "block", stacking.CALLER)
