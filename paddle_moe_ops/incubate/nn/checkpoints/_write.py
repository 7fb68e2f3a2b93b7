"""Writes a `MoELayer` under its family's keys, from one rank or from all of a group."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle import Tensor

from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.arrays import Array, dtype_of, to_array
from paddle_moe_ops._runtime.checks import Checker
from paddle_moe_ops.distributed._collectives import Group, all_gather

from ._config import checked_path, read_json
from ._files import SINGLE_FILE, Files, files_in, index_in, read_header, read_index, replace_files
from ._layouts import Slot
from ._state import (
    closest_family,
    has_selection_bias,
    is_routed,
    likely_families,
    slots_in,
    state_of,
    stated_model,
)
from ._tensors import Tensors

# From the tensors that the target already has under the prefix, if any, to those to write.
Plan = Callable[[Any], Sequence[Slot]]


def _existing(check: Checker, path: Path) -> Files | None:
    """The checkpoint that is there. A shard stands for all that its index lists."""
    if path.is_dir():
        return Files(check, path) if index_in(path) or files_in(path) else None
    if path.suffix == ".json":
        return Files(check, path)
    if not path.exists():
        return None
    if (index := index_in(path.parent)) and path in read_index(check, index).values():
        return Files(check, index)
    try:
        read_header(check, path)
    except ValueError:
        return None
    return Files(check, path)


def _require_room(old: Tensors, slots: Sequence[Slot]) -> None:
    for slot in slots:
        if old.parts(slot.name) != [slot.name]:
            rule = "not be quantised, as the layer is written unquantised. Choose a new path."
            raise old.fault(slot.name, rule)
        if old.files.index or slot.name in old:
            old.stored(slot.name)
    for name in sorted(old.names - {slot.name for slot in slots}):
        raise old.fault(name, "be absent, since the layer has no such tensor to replace it with")


def _gathered(
    layer: Any, slots: Sequence[Slot], state: Mapping[str, Tensor], group: Group | None
) -> dict[str, Array]:
    """The files' tensors, on the group's first rank. The others hold one expert at a time."""
    keeps = group is None or group.rank == 0
    arrays: dict[str, Array] = {}
    for key, tensor in state.items():
        own = [slot for slot in slots if slot.key == key]
        if keeps:
            arrays |= {slot.name: np.empty(slot.whole_shape, dtype_of(tensor)) for slot in own}
        for expert, values in _parts(layer, key, tensor, group):
            array = to_array(values) if keeps else None
            for slot in own:
                if array is not None and (slot.experts is None or expert in slot.experts):
                    place = expert if slot.stacked else ...
                    arrays[slot.name][place] = slot.view(array).reshape(slot.shape)
    return arrays


def _parts(
    layer: Any, key: str, tensor: Tensor, group: Group | None
) -> Iterator[tuple[int, Tensor]]:
    owner, _, name = key.partition(".")
    if owner not in ("experts", "shared_experts"):
        yield 0, tensor.detach()
        return
    experts, count = getattr(layer, owner), tensor.shape[0]
    if group is None or not is_routed(key):
        yield from ((index, experts.effective(name, index)) for index in range(count))
        return
    for index in range(layer.num_experts):
        place, local = divmod(index, count)
        if place == group.rank:
            values = experts.effective(name, local).clone()
        else:
            values = buffers.empty(tensor.shape[1:], tensor.dtype, tensor)
        paddle.distributed.broadcast(values, group.ranks[place], group)
        yield index, values


@contextlib.contextmanager
def _failing_together(check: Checker, group: Group | None) -> Iterator[None]:
    """No rank goes on until all have left the block, and if one raises there, all do."""
    failure = None
    try:
        yield
    except Exception as error:
        failure = error
    if group is not None:
        text = f"{type(failure).__name__}: {failure}" if failure else ""
        data = np.frombuffer(text.encode()[:1024].ljust(1024), np.uint8)
        for rank, sent in enumerate(all_gather(paddle.to_tensor(data.astype("int32")), group)):
            text = sent.numpy().astype(np.uint8).tobytes().decode(errors="ignore").rstrip()
            if text and not failure:
                failure = RuntimeError(f"{check.caller}: rank {rank} failed with {text}")
    if failure:
        raise failure


def _write(path: Path, old: Files | None, new: Mapping[str, Array]) -> None:
    default = path / SINGLE_FILE if path.is_dir() else path
    file_of = {key: (old.file_of if old else {}).get(key, default) for key in new}

    def contents() -> Iterator[tuple[Path, dict[str, Array], dict[str, str]]]:
        for file in sorted(set(file_of.values())):
            tensors = {key: array for key, array in new.items() if file_of[key] == file}
            if old is None or not file.exists():
                yield file, tensors, {}
                continue
            header = old.header(file)
            kept = {key: stored.read() for key, stored in header.tensors.items() if key not in new}
            yield file, kept | tensors, header.metadata

    texts = {}
    if old and old.index:
        index = read_json(old.check, old.index)
        growth = sum(array.nbytes - old.stored(key).nbytes for key, array in new.items())
        if growth and isinstance((index.get("metadata") or {}).get("total_size"), int):
            index["metadata"]["total_size"] += growth
            texts[old.index] = json.dumps(index, indent=2) + "\n"
    replace_files(default.parent, contents(), texts)


def save_slots(
    check: Checker,
    layer: Any,
    path: Any,
    prefix: str,
    plan: Plan,
    state: Mapping[str, Tensor],
) -> None:
    """Only the group's first rank looks at the files, which the others need not see."""
    shard = layer.experts.expert_shard
    group = shard.group if shard else None
    writes, files = group is None or group.rank == 0, None
    slots: Sequence[Slot] = ()
    with _failing_together(check, group):
        names_folder = isinstance(path, str) and path.endswith("/")
        path, prefix = checked_path(check, "path", path), check.text("prefix", prefix)
        if names_folder and not path.exists():
            path /= SINGLE_FILE
        prefix = f"{prefix.removesuffix('.')}." if prefix else ""
        if writes:
            files = _existing(check, path)
            old = files and Tensors(files, prefix)
            slots = plan(old if old and old.names else None)
            if old:
                _require_room(old, slots)
    arrays = _gathered(layer, slots, state, group)
    with _failing_together(check, group):
        if writes:
            _write(path, files, {prefix + name: array for name, array in arrays.items()})


def save_layer(layer: Any, path: Any, prefix: str) -> None:
    check = Checker("MoELayer.save_safetensors")

    def plan(old: Tensors | None) -> Sequence[Slot]:
        config = stated_model(layer, old.files) if old else None
        families = likely_families(check, layer, config)
        if to_array(layer.router.bias).any():
            possible = families[:1] if config or layer.family else families
            if not (families := list(filter(has_selection_bias, possible))):
                raise ValueError(
                    f"{check.caller}: router.bias must be 0, since {possible[0]} has no selection "
                    "bias and would choose other experts. Train it with bias_update_rate=0."
                )
        family = closest_family(families, layer, old) if old else families[0]
        return slots_in(check, family, layer, old or ())

    save_slots(check, layer, path, prefix, plan, state_of(layer))
