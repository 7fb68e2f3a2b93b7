"""Puts the wrappers around Paddle's trainers. None changes a model that has no need of it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import paddle.distributed as dist

from paddle_moe_ops._runtime.paddle_internals import wrap

from . import _data_parallel, _fleet, _optimizer_step, _state_dicts
from ._shards import own_random_numbers, shard_of


def adapt_to_main_grads() -> None:
    """For any job of several ranks, where a weight's gradient may go round autograd."""
    if dist.get_world_size() > 1:
        _wrap_data_parallelism()


@functools.cache
def _wrap_data_parallelism() -> None:
    wrap("data_parallel", _data_parallel.init_reducer)
    wrap("fused_allreduce", _data_parallel.fused_allreduce)
    wrap("sharding_v2_slice", _fleet.slice_parameter)
    wrap("sharding_v2_own", _fleet.own_slices)
    wrap("sharding_v2_clear", _fleet.clear_gradients)


@functools.cache
def adapt_to_experts() -> None:
    """Once a layer has spread its experts over a group."""
    _wrap_data_parallelism()
    wrap("fleet_model", _fleet.wrap_model)
    wrap("comm_buffer", _fleet.comm_buffer)
    wrap("sharding_v1", _fleet.sharding_v1)
    wrap("sharding_stage_2", _fleet.sharding_stage_2)
    wrap("sharding_stage_3", _fleet.sharding_stage_3)
    wrap("update", _optimizer_step.update)
    wrap("clip", _optimizer_step.clip)
    wrap("fleet_clip", _optimizer_step.fleet_clip)
    wrap("set_state_dict", _state_dicts.set_state_dict)
    wrap("checkpoint", _state_dicts.flatten_for_checkpoint)
    wrap("initializer", _initialize)
    wrap("lazy_initializer", _initialize)


def _initialize(original: Callable[..., Any], *given: Any, **named: Any) -> Any:
    shard = next(filter(None, map(shard_of, [*given, *named.values()])), None)
    with own_random_numbers(shard):
        return original(*given, **named)
