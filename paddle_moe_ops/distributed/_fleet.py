"""Tells Fleet's sharding where each expert's replicas are, or refuses before it mixes experts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.paddle_internals import (
    fleet_topology,
    keep_gradient_memory,
    link_slice_gradients,
    parameters_of,
)

from ._collectives import Group
from ._data_parallel import broadcast_experts
from ._shards import Shard, shard_of
from ._topology import refuse, replicas_among, require_data_parallel_layout, spans

# paddleformers' Trainer scales the gradients of this colour by 1 / ranks, as the layer already has.
_TRAINERS_COLOUR = "moe_expert"


class _Colour(dict[str, Any]):
    """Paddle copies a parameter's attributes to move it, and cannot copy a group."""

    def __deepcopy__(self, memo: Any) -> _Colour:
        return self


def _shards(parameters: Iterable[Tensor]) -> set[Shard]:
    return {shard for parameter in parameters if (shard := shard_of(parameter))}


def wrap_model(original: Callable[..., None], model: Any, *given: Any, **named: Any) -> None:
    original(model, *given, **named)
    fleet = fleet_topology()
    for ranks in (fleet.get_sharding_parallel_group(), fleet.get_data_parallel_group()):
        broadcast_experts(model, ranks)


def slice_parameter(original: Callable[..., Tensor], optimizer: Any, parameter: Tensor) -> Tensor:
    """Sharding V2 reduces the parameters of one colour together, over that colour's group."""
    piece = original(optimizer, parameter)
    piece.is_slice, colour = True, getattr(parameter, "color", None)
    # It also takes the first parameter of a buffer to say whether all have a main_grad.
    kind = "main_grad" if hasattr(parameter, "main_grad") else "grad"
    if shard := shard_of(parameter):
        require_data_parallel_layout(shard)
        if isinstance(colour, dict) and colour.get("color") == _TRAINERS_COLOUR:
            refuse(f"the colour {_TRAINERS_COLOUR!r}, which is scaled again: set no colour")
        piece.expert_shard, fleet = shard, fleet_topology()
        alone = fleet.get_model_parallel_group()
        replicas = replicas_among(fleet.get_sharding_parallel_group(), shard) or alone
        if colour is None:
            parameter.color = _Colour(color=f"routed_expert_{kind}", group=replicas)
    elif colour is None and kind == "main_grad" and not _all_have_main_grads(optimizer):
        parameter.color = kind
    return piece


def _all_have_main_grads(optimizer: Any) -> bool:
    return all(hasattr(parameter, "main_grad") for parameter in parameters_of(optimizer))


def own_slices(original: Callable[..., list[Tensor]], optimizer: Any, *given: Any) -> list[Tensor]:
    """Sharding V2 would find none in its first step, and so not average over `dp_degree`."""
    link_slice_gradients(optimizer)
    return original(optimizer, *given)


def clear_gradients(
    original: Callable[..., None], optimizer: Any, *given: Any, **named: Any
) -> None:
    """Sharding V2 would lose a plain `grad` from its buffer here, and then step with zeros."""
    original(optimizer, *given, **named)
    for parameter in parameters_of(optimizer):
        if not hasattr(parameter, "main_grad"):
            keep_gradient_memory(parameter)


def comm_buffer(
    original: Callable[..., None],
    buffer: Any,
    id: int,
    params: list[Tensor],
    comm_group: Group,
    *given: Any,
    **named: Any,
) -> None:
    if any(spans(shard, comm_group) for shard in _shards(params)):
        refuse(
            f"a fused buffer that is reduced over ranks {comm_group.ranks}, as with a colour of "
            "your own, or pp_configs' dp_comm_overlap or sharding_comm_overlap"
        )
    original(buffer, id, params, comm_group, *given, **named)


def sharding_v1(original: Callable[..., None], sharded: Any, optimizer: Any, hcg: Any) -> None:
    shards = _shards(parameters_of(optimizer))
    if any(spans(shard, hcg.get_sharding_parallel_group()) for shard in shards):
        refuse("sharding V1 over the group's own ranks, which would keep one rank's experts")
    original(sharded, optimizer, hcg)
    if shards and (sharded.tensor_fusion or sharded.comm_overlap):
        refuse("sharding V1 with tensor_fusion or comm_overlap")


def sharding_stage_2(
    original: Callable[..., None], sharded: Any, params: Any, optim: Any, *given: Any, **named: Any
) -> None:
    if _shards(parameters_of(optim)):
        refuse("group_sharded_parallel")
    original(sharded, params, optim, *given, **named)


def sharding_stage_3(
    original: Callable[..., None], sharded: Any, layer: paddle.nn.Layer, *given: Any, **named: Any
) -> None:
    if _shards(layer.parameters()):
        refuse("group_sharded_parallel")
    original(sharded, layer, *given, **named)
