"""Averages the gradients that `DataParallel` leaves out: experts', `main_grad`s and late ones."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import paddle
import paddle.distributed as dist
from paddle import Tensor

from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.paddle_internals import after_backward, on_gradient

from . import _late_gradients
from ._collectives import Group
from ._shards import shard_of
from ._topology import note_data_group, replicas_among


def gradient_of(parameter: Tensor) -> Tensor | None:
    return getattr(parameter, "main_grad", parameter.grad)


def average(gradient: Tensor, ranks: Group | None) -> None:
    """In place. Doing it again, after more has been added, gives the mean of the totals."""
    if ranks is not None:
        gradient.scale_(1 / ranks.nranks)
        dist.all_reduce(gradient, group=ranks)


def broadcast_experts(model: paddle.nn.Layer, ranks: Group) -> None:
    for parameter in model.parameters():
        if (shard := shard_of(parameter)) and (replicas := replicas_among(ranks, shard)):
            dist.broadcast(parameter.detach(), replicas.ranks[0], replicas)


class _Averager:
    """Runs at the end of each backward pass that is not under `no_sync`."""

    def __init__(
        self, parallel: paddle.DataParallel, parameters: list[Tensor], reduced: set[int]
    ) -> None:
        """`reduced` has the ids of the parameters that Paddle's reducer knows."""
        self._reduced = reduced
        self._parallel, self._parameters = weakref.proxy(parallel), parameters
        self._changed: set[int] = set()
        self._scheduled = False
        for index, parameter in enumerate(parameters):
            # Weakly, since Python cannot collect a cycle that passes through Paddle's hooks.
            on_gradient(parameter, functools.partial(_call, weakref.WeakMethod(self._note), index))

    def _note(self, index: int) -> None:
        parameter = self._parameters[index]
        bypasses_reducer = hasattr(parameter, "main_grad") or _late_gradients.arriving()
        if bypasses_reducer or id(parameter) not in self._reduced:
            self._changed.add(index)
        if self._parallel.grad_need_sync and not self._scheduled:
            self._scheduled = True
            after_backward(functools.partial(_call, weakref.WeakMethod(self._average)))

    @paddle.no_grad()
    def _average(self) -> None:
        changed, self._changed, self._scheduled = self._changed, set(), False
        ranks = self._parallel.group
        if self._parallel.find_unused_parameters:
            used = paddle.to_tensor([i in changed for i in range(len(self._parameters))], "int32")
            dist.all_reduce(used, group=ranks)
            changed = set(used.numpy().nonzero()[0].tolist())
        for parameter in map(self._parameters.__getitem__, sorted(changed)):
            shard = shard_of(parameter)
            average(_made_gradient(parameter), replicas_among(ranks, shard) if shard else ranks)
            parameter.is_averaged = True


def _call(method: weakref.WeakMethod[Any], *arguments: Any) -> None:
    if (bound := method()) is not None:
        bound(*arguments)


def _made_gradient(parameter: Tensor) -> Tensor:
    """Zeros if only other ranks have used the parameter."""
    if gradient_of(parameter) is None:
        if hasattr(parameter, "main_grad"):
            parameter.main_grad = buffers.zeros(parameter.shape, paddle.float32, parameter)
        else:
            parameter.grad = paddle.zeros_like(parameter)
    return gradient_of(parameter)


def init_reducer(original: Callable[..., None], parallel: paddle.DataParallel) -> None:
    """Keeps from Paddle's reducer what it would only send zeros for."""
    parameters = [
        parameter
        for parameter in parallel.parameters()
        if parameter.trainable and (shard_of(parameter) or not getattr(parameter, "no_sync", False))
    ]
    dense = [parameter for parameter in parameters if not shard_of(parameter)]
    delayed = set(map(id, _late_gradients.delayed_parameters(parallel)))
    hidden = [p for p in dense if hasattr(p, "main_grad") or id(p) in delayed]
    visited = [parameter for parameter in hidden if id(parameter) not in delayed]
    if visited and len(hidden) == len(dense):  # it warns if it hears of no parameter at all
        kept = min(visited, key=lambda parameter: parameter.size)
        hidden = [parameter for parameter in hidden if parameter is not kept]
    reduced = set(map(id, dense)) - set(map(id, hidden))
    for parameter in hidden:
        parameter.no_sync = True
    needs_spare = bool(parameters) and not reduced  # it refuses to have none
    if needs_spare:
        parallel.spare = paddle.nn.PReLU()
    try:
        original(parallel)
    finally:
        if needs_spare:
            del parallel.spare
        for parameter in hidden:
            del parameter.no_sync
    note_data_group(parallel.parameters(), parallel.group)
    for parameter in parallel.parameters():
        parameter.in_data_parallel = True  # which one that is added later is not
    broadcast_experts(parallel, parallel.group)
    parallel.moe_averager = _Averager(parallel, parameters, reduced)


def fused_allreduce(
    original: Callable[..., None],
    parameters: Iterable[Tensor],
    ranks: Group | None,
    bucket_size: int,
    scale: float | None = None,
) -> None:
    """An expert's gradient is already the mean over its group, and needs only its replicas'."""
    parameters, ranks = list(parameters), ranks or dist.get_group()
    note_data_group(parameters, ranks)
    original([p for p in parameters if not shard_of(p)], ranks, bucket_size, scale)
    for parameter in parameters:
        if (shard := shard_of(parameter)) and (gradient := gradient_of(parameter)) is not None:
            average(gradient, replicas_among(ranks, shard))
            if scale is not None and round(scale * ranks.nranks, 6) != 1:
                gradient.scale_(scale * ranks.nranks)
            parameter.is_averaged = True
