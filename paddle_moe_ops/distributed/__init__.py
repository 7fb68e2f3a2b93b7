"""Checkpoints of models whose `MoELayer`s spread their experts over a process group."""

from ._shards import gather_state_dict, shard_state_dict

__all__ = ["gather_state_dict", "shard_state_dict"]
