"""Parameters of which each rank of a group holds its own run of experts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.checks import Checker

from ._collectives import Group, all_gather


def mark_as_shard(experts: paddle.nn.Layer, group: Group) -> None:
    experts._expert_group = group
    for parameter in experts.parameters():
        # Data parallelism neither broadcasts nor averages a parameter with `no_sync`. Fleet's
        # sharding, and ERNIE's trainers, know an expert by the other mark.
        parameter.no_sync = parameter.expert = True


def _shards(caller: str, model: Any) -> Iterator[tuple[str, Tensor, Group]]:
    if not isinstance(model, paddle.nn.Layer):
        Checker(caller).refuse("model", "be a paddle.nn.Layer", model)
    groups = {
        id(parameter): layer._expert_group
        for layer in model.sublayers(include_self=True)
        if "_expert_group" in vars(layer)
        for parameter in layer.parameters()
    }
    state = model.state_dict()
    return ((key, value, groups[id(value)]) for key, value in state.items() if id(value) in groups)


def gather_state_dict(model: paddle.nn.Layer) -> dict[str, Tensor]:
    """The state dict that the model would have on one rank. Every rank must call this.

    The gathered weights are on the CPU, so a GPU holds only one of them at a time.
    """
    gathered = {
        key: paddle.concat([part.cpu() for part in all_gather(shard.detach(), group)]).cpu()
        for key, shard, group in _shards("gather_state_dict", model)
    }
    return {**model.state_dict(), **gathered}


def shard_state_dict(model: paddle.nn.Layer, state: Mapping[str, Any]) -> dict[str, Any]:
    """This rank's part of a one-rank state dict, for `model.set_state_dict`."""
    check, own = Checker("shard_state_dict"), dict(state)
    for key, shard, group in _shards("shard_state_dict", model):
        if key not in state:
            check.refuse("state", f"have the key {key!r}", sorted(state), ValueError)
        count = shard.shape[0]
        whole = [count * group.nranks, *shard.shape[1:]]
        if list(state[key].shape) != whole:
            check.refuse(f"state[{key!r}]", f"have shape {whole}", state[key], ValueError)
        own[key] = state[key][count * group.rank : count * (group.rank + 1)]
    return own
