"""A model and its optimizer in Paddle's distributed checkpoint, which any world size can resume."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any
from unittest import mock

import paddle
import paddle.distributed as dist

from paddle_moe_ops._runtime.checks import Checker
from paddle_moe_ops._runtime.paddle_internals import create_optimizer_state, unwrapped


def _state(check: Checker, model: Any, optimizer: Any) -> dict[str, Any]:
    if not isinstance(model, paddle.nn.Layer):
        check.refuse("model", "be a paddle.nn.Layer", model)
    if not hasattr(model, "sharded_state_dict"):
        raise RuntimeError(
            f"{check.caller}: needs a Paddle with sharded_state_dict, but this is "
            f"{paddle.__version__}. Use gather_state_dict and shard_state_dict."
        )
    state = dict(unwrapped(model).sharded_state_dict())
    # Under `amp.decorate(save_dtype=...)` these are cast copies, and loading would be lost in them.
    originals = {tensor.name: tensor for tensor in (*model.parameters(), *model.buffers())}
    for weight in state.values():
        weight.local_tensor = originals.get(weight.local_tensor.name, weight.local_tensor)
    if optimizer is None:
        return state
    if not hasattr(optimizer, "sharded_state_dict"):
        check.refuse("optimizer", "have sharded_state_dict, as AdamW has", optimizer)
    create_optimizer_state(optimizer)
    return state | dict(optimizer.sharded_state_dict(state))


def _barrier() -> None:
    if dist.get_world_size() > 1:
        dist.barrier()


def save_checkpoint(
    path: str | os.PathLike[str], model: paddle.nn.Layer, optimizer: Any = None
) -> None:
    """Every rank writes its own part into a new folder, which they must share."""
    check, folder = Checker("save_checkpoint"), Path(path).expanduser()
    # Paddle would keep the old index beside the new files.
    if any(folder.glob("*.metadata")):
        check.refuse("path", "hold no checkpoint yet", str(folder), FileExistsError)
    state = _state(check, model, optimizer)
    _barrier()
    dist.save_state_dict(state, str(folder))
    _barrier()


def load_checkpoint(
    path: str | os.PathLike[str], model: paddle.nn.Layer, optimizer: Any = None
) -> None:
    """Every rank loads its own part. Whatever is missing or misshapen raises before any change."""
    check, folder = Checker("load_checkpoint"), Path(path).expanduser()
    if len(indexes := list(folder.glob("*.metadata"))) != 1:
        check.refuse("path", "be the folder of one checkpoint", str(folder), FileNotFoundError)
    state, stored = _state(check, model, optimizer), paddle.load(str(indexes[0]))
    for name in sorted(set(stored.storage_metadata.values())):
        if not (folder / name).exists():
            check.refuse("path", f"hold {name}", str(folder), FileNotFoundError)
    for key, weight in state.items():
        pieces = stored.state_dict_metadata.get(key)
        found = list(pieces[0].global_shape) if pieces else None
        if found != list(weight.global_shape):
            rule = f"have shape {list(weight.global_shape)} in {folder}"
            check.refuse(key, rule, found, ValueError)
    # Between world sizes Paddle moves every piece to a GPU, even if there is none.
    stay = mock.patch.object(paddle.Tensor, "cuda", lambda tensor, *_, **__: tensor)
    with stay if paddle.get_device() == "cpu" else contextlib.nullcontext():
        # Paddle reads whole files, which may hold other ranks' experts, so keep them off the GPU.
        dist.load_state_dict(state, str(folder), offload=True)
