"""Layers of which each rank of a group holds its own run of experts."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import paddle
from paddle import Tensor

from ._collectives import Group, all_gather

# The buffer that says whose experts a state dict holds: the place in the group, and its size.
PLACE_KEY = "shard"


@dataclass(frozen=True, eq=False)
class Shard:
    """This rank's place among those that hold a layer's experts. A copy is on the same group."""

    group: Group

    def __deepcopy__(self, memo: Any) -> Shard:
        return self

    def whole_shape(self, tensor: Tensor) -> list[int]:
        return [tensor.shape[0] * self.group.nranks, *tensor.shape[1:]]

    @contextlib.contextmanager
    def own_random_numbers(self) -> Iterator[None]:
        """Ranks usually share a seed, and must not start with the same experts."""
        seed = paddle.randint(0, 2**30, [1]).item() + self.group.rank
        states = {device: paddle.get_rng_state(device) for device in ("cpu", paddle.get_device())}
        paddle.seed(seed)
        try:
            yield
        finally:
            for device, state in states.items():
                paddle.set_rng_state(state, device)


def shard_of(parameter: Any) -> Shard | None:
    return getattr(parameter, "expert_shard", None)


def own_random_numbers(shard: Shard | None) -> contextlib.AbstractContextManager[None]:
    return shard.own_random_numbers() if shard else contextlib.nullcontext()


class ShardedLayer(paddle.nn.Layer):
    """Every parameter has this rank's experts along axis 0, and is marked so whenever it is added.

    Without a group it is an ordinary layer.
    """

    alive: ClassVar[weakref.WeakSet[ShardedLayer]] = weakref.WeakSet()
    expert_shard: Shard | None = None

    def __init__(self, group: Group | None) -> None:
        super().__init__()
        if group is not None:
            self.expert_shard, self._compared = Shard(group), False
            self.register_buffer(PLACE_KEY, paddle.to_tensor([group.rank, group.nranks]))
            self._mark()

    def create_parameter(self, *arguments: Any, **named: Any) -> Tensor:
        with own_random_numbers(self.expert_shard):
            return super().create_parameter(*arguments, **named)

    def add_parameter(self, name: str, parameter: Tensor) -> Tensor:
        super().add_parameter(name, parameter)
        self._mark()
        return parameter

    def add_sublayer(self, name: str, sublayer: paddle.nn.Layer) -> paddle.nn.Layer:
        super().add_sublayer(name, sublayer)
        self._mark()
        return sublayer

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if isinstance(value, (Tensor, paddle.nn.Layer)):
            self._mark()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._mark()  # Paddle's copy of a parameter has none of its attributes

    def _mark(self) -> None:
        if self.expert_shard is None:
            return
        self.alive.add(self)
        getattr(self, PLACE_KEY).no_sync = True
        for parameter in self.parameters():
            parameter.expert_shard = self.expert_shard
            # By these, Paddle and paddleformers know what differs between the ranks.
            parameter.no_sync = parameter.expert = parameter.is_distributed = True

    def sharded_state_dict(self, structured_name_prefix: str = "") -> dict[str, Any]:
        """For Paddle's distributed checkpoint, with the same keys and shapes at any world size."""
        if self.expert_shard is None:
            return dict(super().sharded_state_dict(structured_name_prefix))
        keys = {structured_name_prefix + name: p for name, p in self.named_parameters()}
        return {
            key: paddle.distributed.shard_weight(key, parameter, 0, self.expert_shard.group)
            for key, parameter in keys.items()
        }

    def require_own_experts(self) -> None:
        """Looks once for ranks that were all given one stack. Copies of one expert are allowed."""
        if self.expert_shard is None or self._compared:
            return
        weight = self.parameters()[0].detach()
        sample = weight.flatten(1)[:, :64].astype("float32")
        first, *others = (part.numpy() for part in all_gather(sample, self.expert_shard.group))
        if (first != first[0]).any() and all((first == other).all() for other in others):
            raise ValueError(
                "MoELayer: each rank of the group must hold its own experts, but all hold the "
                "same. Set them with a paddle.nn.initializer, or load each rank's own state dict, "
                "or cut a one-rank state dict with paddle_moe_ops.distributed.shard_state_dict."
            )
        self._compared = True
