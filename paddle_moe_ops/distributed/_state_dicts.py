"""Moves experts between one-rank state dicts and each rank's own, and refuses the wrong one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.checks import Checker

from ._shards import PLACE_KEY, Shard, ShardedLayer


def _own_state(caller: str, model: Any) -> tuple[dict[str, Tensor], dict[str, Shard]]:
    """The model's state dict, and the keys of it that differ between ranks.

    Those are found by the tensors' names, which wrappers and `save_dtype` hooks keep.
    """
    if not isinstance(model, paddle.nn.Layer):
        Checker(caller).refuse("model", "be a paddle.nn.Layer", model)
    shards = {
        tensor.name: layer.expert_shard
        for layer in model.sublayers(include_self=True)
        if isinstance(layer, ShardedLayer) and layer.expert_shard
        for tensor in (*layer.parameters(), getattr(layer, PLACE_KEY))
    }
    state = dict(model.state_dict())
    return state, {key: shards[value.name] for key, value in state.items() if value.name in shards}


def _is_place(key: str) -> bool:
    return key.rpartition(".")[2] == PLACE_KEY


def _gathered(own: Tensor, shard: Shard) -> Tensor:
    whole, group = None, shard.group
    for index in range(shard.whole_shape(own)[0]):
        place, local = divmod(index, own.shape[0])
        expert = own[local].clone()
        paddle.distributed.broadcast(expert, group.ranks[place], group)
        values = expert.numpy()
        whole = np.empty(shard.whole_shape(own), values.dtype) if whole is None else whole
        whole[index] = values
    return paddle.to_tensor(whole, place=paddle.CPUPlace())


def gather_state_dict(model: paddle.nn.Layer) -> dict[str, Tensor]:
    """The state dict that the model would have on one rank. Every rank must call this.

    The experts are gathered on the CPU, and a GPU holds only one other rank's expert at a time.
    """
    state, shards = _own_state("gather_state_dict", model)
    for key, shard in shards.items():
        if _is_place(key):
            del state[key]
        else:
            state[key] = _gathered(state[key].detach(), shard)
    return state


def shard_state_dict(model: paddle.nn.Layer, state: Mapping[str, Any]) -> dict[str, Any]:
    """This rank's part of a one-rank state dict, for `model.set_state_dict`."""
    check, cut = Checker("shard_state_dict"), dict(state)
    own, shards = _own_state(check.caller, model)
    for key, shard in shards.items():
        if _is_place(key):
            cut[key] = own[key]
            continue
        if key not in state:
            check.refuse("state", f"have the key {key!r}", sorted(state), ValueError)
        if list(state[key].shape) != (whole := shard.whole_shape(own[key])):
            check.refuse(f"state[{key!r}]", f"have shape {whole}", state[key], ValueError)
        count, place = own[key].shape[0], shard.group.rank
        cut[key] = state[key][count * place : count * (place + 1)]
    return cut


def _integers(place: Any) -> list[int]:
    """`Layer.to` casts integer buffers too."""
    tensor = place if isinstance(place, Tensor) else paddle.to_tensor(place)
    return list(tensor.astype("int64").tolist())


def set_state_dict(
    original: Callable[..., Any],
    model: paddle.nn.Layer,
    state_dict: Mapping[str, Any],
    use_structured_name: bool = True,
) -> Any:
    """Refuses other ranks' experts before anything is loaded."""
    check, places = Checker("MoELayer.set_state_dict"), {}
    advice = "Move between ranks with gather_state_dict and shard_state_dict, or load_checkpoint"
    for prefix, layer in model.named_sublayers(include_self=True):
        if not (isinstance(layer, ShardedLayer) and layer.expert_shard and use_structured_name):
            continue
        prefix, group = f"{prefix}." if prefix else "", layer.expert_shard.group
        for name, parameter in layer.named_parameters():
            given = state_dict.get(prefix + name)
            if given is not None and list(given.shape) != parameter.shape:
                rule = f"have this rank's shape, {parameter.shape} ({advice})"
                check.refuse(prefix + name, rule, given, ValueError)
        # The first release stored no place.
        own = places[prefix + PLACE_KEY] = getattr(layer, PLACE_KEY)
        stored = _integers(state_dict.get(prefix + PLACE_KEY, own))
        if stored != _integers(own):
            raise ValueError(
                f"{check.caller}: this is rank {group.rank} of its group's {group.nranks}, but "
                f"{prefix[:-1] or 'the state dict'} holds those of rank {stored[0]} of "
                f"{stored[1]}. {advice}."
            )
    return original(model, {**state_dict, **places} if places else state_dict, use_structured_name)


def flatten_for_checkpoint(original: Callable[..., Any], state_dict: Any) -> Any:
    """Paddle's distributed checkpoint takes a plain tensor to be the same on every rank."""
    experts = [(p.name, p.shape) for layer in ShardedLayer.alive for p in layer.parameters()]
    for value in paddle.utils.flatten(state_dict):
        # An optimizer names its state after the parameter.
        if isinstance(value, Tensor) and any(
            value.name.startswith(name) and value.shape == shape for name, shape in experts
        ):
            raise ValueError(
                "MoELayer: with a group, a plain state_dict() would keep one rank's experts in "
                "Paddle's distributed checkpoint. Use sharded_state_dict(), or "
                "paddle_moe_ops.distributed.save_checkpoint and load_checkpoint."
            )
    return original(state_dict)
