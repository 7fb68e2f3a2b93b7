"""Which ranks hold the same parameters as this one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NoReturn

import paddle
import paddle.distributed as dist
from paddle import Tensor

from paddle_moe_ops._runtime.paddle_internals import fleet_topology

from ._collectives import Group, all_gather
from ._shards import Shard

WORKS = (
    "Use paddle.DataParallel, or Fleet with sharding V2 (hybrid_configs['sharding_configs']"
    ".split_param = True) and the group of hcg.get_expert_parallel_group() or "
    "hcg.get_sharding_parallel_group()."
)

_by_id: dict[int, Group] = {}
_replicas: dict[tuple[Group, Group], Group] = {}


def refuse(combination: str) -> NoReturn:
    raise ValueError(f"MoELayer: with a group, it cannot train under {combination}. {WORKS}")


def spans(shard: Shard, ranks: Group) -> bool:
    """Whether some of the ranks hold other experts of the same layer."""
    return len(set(ranks.ranks) & set(shard.group.ranks)) > 1


def replicas_among(ranks: Group, shard: Shard) -> Group | None:
    """Those of the ranks that hold this rank's experts, or None if no other does.

    All of the ranks must call this, since it may have to make the group.
    """
    if set(ranks.ranks) <= set(shard.group.ranks):
        return None
    if not spans(shard, ranks):
        return ranks
    fleet = fleet_topology()
    if hasattr(fleet, "get_expert_parallel_group"):
        replicas = fleet.get_moe_sharding_parallel_group()
        is_fleets = shard.group.ranks == fleet.get_expert_parallel_group().ranks
        if is_fleets and set(replicas.ranks) <= set(ranks.ranks):
            return replicas
    if ranks.nranks != dist.get_world_size():
        refuse(f"data parallelism over ranks {ranks.ranks}, given the group {shard.group.ranks}")
    if (ranks, shard.group) not in _replicas:
        _replicas[ranks, shard.group] = _new_replica_group(ranks, shard.group)
    return _replicas[ranks, shard.group]


def _new_replica_group(world: Group, group: Group) -> Group:
    gathered = all_gather(paddle.to_tensor([group.rank, group.nranks]), world)
    places, sizes = zip(*(part.tolist() for part in gathered))
    if len(set(sizes)) > 1:
        refuse(f"data parallelism over groups of different sizes, {sorted(set(sizes))}")
    # Paddle has every rank make every group.
    made = [
        dist.new_group([rank for rank, place in zip(world.ranks, places) if place == wanted])
        for wanted in range(group.nranks)
    ]
    return made[group.rank]


def note_data_group(parameters: Iterable[Tensor], group: Group) -> None:
    """By its id, since Paddle copies a parameter's attributes and cannot copy a group."""
    _by_id[group.id] = group
    for parameter in parameters:
        parameter.data_group_id = group.id


def data_group_of(parameter: Tensor) -> Group | None:
    """The ranks that average the gradient of a dense parameter, apart from Fleet's sharding."""
    if (fleet := fleet_topology()) is not None:
        return fleet.get_data_parallel_group()
    return _by_id.get(getattr(parameter, "data_group_id", -1))


def token_groups(router_weight: Tensor) -> list[Group]:
    """Sums over each of these in turn cover all the tokens that train a router."""
    groups = [data_group_of(router_weight)]
    if (fleet := fleet_topology()) is not None:
        groups.append(fleet.get_sharding_parallel_group())
        if fleet.get_sep_parallel_world_size() > 1:
            groups.append(fleet.get_sep_parallel_group())
        if getattr(router_weight, "sequence_parallel", False):
            groups.append(fleet.get_model_parallel_group())
    return [group for group in groups if group is not None and group.nranks > 1]


def require_data_parallel_layout(shard: Shard) -> None:
    """The gradients' scale holds only where each rank of the group has a batch of its own."""
    if (fleet := fleet_topology()) is None:
        return
    degrees = {
        "mp_degree": fleet.get_model_parallel_world_size(),
        "sep_degree": fleet.get_sep_parallel_world_size(),
    }
    for name, degree in degrees.items():
        if degree > 1:
            refuse(f"{name} = {degree}")
    if spans(shard, fleet.get_pipe_parallel_group()):
        refuse(f"a pipeline whose stages share the group {shard.group.ranks}")
