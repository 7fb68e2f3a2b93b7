"""Checkpoints of models whose `MoELayer`s spread their experts over a process group."""

# First, since it loads the kernels, and its layers import this package in turn.
import paddle_moe_ops.incubate.nn.functional  # noqa: F401

from ._adapt import adapt_to_main_grads
from ._checkpoint import load_checkpoint, save_checkpoint
from ._state_dicts import gather_state_dict, shard_state_dict

__all__ = ["gather_state_dict", "load_checkpoint", "save_checkpoint", "shard_state_dict"]

# `fused_moe_experts` can fill a `main_grad` with none of our layers built.
adapt_to_main_grads()
