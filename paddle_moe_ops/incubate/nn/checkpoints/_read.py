"""Loads a `MoELayer` from the safetensors files that Hugging Face publishes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from paddle import Tensor

from paddle_moe_ops._runtime.arrays import Array, assign, dtype_of
from paddle_moe_ops._runtime.checks import Checker

from .._fp8_weight import Fp8Weight
from ._config import FILE_NAME, Config, checked_path
from ._families import FAMILIES
from ._files import Files
from ._fp8 import read_fp8_weight
from ._layouts import Slot
from ._settings import family_of, layer_settings
from ._state import closest_family, is_routed, likely_families, slots_in, state_of, stated_model
from ._tensors import Tensors

# What the decoder layers' keys begin with, with or without a head and other towers.
_STEMS = (
    "model.layers",
    "model.language_model.layers",
    "language_model.model.layers",
    "language_model.model.blocks",  # as transformers 5.27 saves Kimi-K2.5
    "language_model.layers",
    "backbone.layers",
    "layers",
)


def _fp8_block(config: Config | None) -> Sequence[int]:
    if config is None or not config.has("quantization_config"):
        return ()
    settings = config.raw("quantization_config")
    method = settings.get("quant_method") if isinstance(settings, Mapping) else settings
    if method not in ("fp8", "mxfp4") or not isinstance(settings, Mapping):
        config.refuse("quantization_config's quant_method", "be fp8 or mxfp4", method)
    block = settings.get("weight_block_size") or []
    sizes = isinstance(block, list) and all(type(size) is int and size > 0 for size in block)
    if not sizes or len(block) not in (0, 2):
        config.refuse("weight_block_size", "be two positive integers", block)
    return block


def open_pretrained(folder: Any, index: int) -> tuple[Config, dict[str, Any], Tensors]:
    """The config, and the arguments and tensors of one of its layers."""
    check = Checker("MoELayer.from_pretrained")
    path = checked_path(check, "folder", folder)
    if not path.exists():
        raise FileNotFoundError(
            f"{check.caller}: folder must be on this machine, as nothing is downloaded, "
            f"but there is none at {str(path)!r}"
        )
    config = Config(check, path if path.is_dir() else path.parent)
    settings, block = layer_settings(config, index), _fp8_block(config)
    files = Files(check, path.parent if path.name == FILE_NAME else path)
    layout, index = FAMILIES[family_of(config)].layout, int(index)
    prefixes = [f"{stem}.{index}.{name}." for stem in _STEMS for name in layout.block]
    for prefix in prefixes:
        if any(key.startswith(prefix) for key in files.file_of):
            return config, settings, Tensors(files, prefix, block)
    raise files.fault(prefixes[0] + layout.router[0], "exist, but is missing")


def _held(layer: Any, slot: Slot) -> range:
    """Those of the slot's experts that this rank holds."""
    assert slot.experts is not None
    own = layer.local_experts if is_routed(slot.key) else slot.experts
    return range(max(own.start, slot.experts.start), min(own.stop, slot.experts.stop))


def check_slots(layer: Any, tensors: Tensors, slots: Sequence[Slot]) -> None:
    """Covers the other ranks' experts too, so that all raise alike, if their files are here."""
    for slot in slots:
        parts = tensors.parts(slot.name)
        if slot.experts is not None and not _held(layer, slot) and slot.name in tensors:
            try:
                for name in tensors.names.intersection(parts):
                    tensors.files.header(tensors.files.file_of[tensors.prefix + name])
            except (OSError, ValueError):
                continue
        tensors.reader(slot)
    claimed = {name for slot in slots for name in tensors.parts(slot.name)}
    for name in sorted(tensors.names - claimed):
        reason = "the layer has no place for it"
        if name.startswith("shared_expert") and layer.shared_experts is None:
            reason = "the layer's num_shared_experts is 0"
        raise tensors.fault(name, f"be absent, since {reason}")


def read_slots(
    layer: Any, tensors: Tensors, slots: Sequence[Slot], arrays: Mapping[str, Array]
) -> None:
    """Fills this rank's arrays, with one expert's matrix in memory beside them."""
    for slot in slots:
        array = arrays[slot.key]
        first = layer.local_experts.start if is_routed(slot.key) else 0
        targets: list[tuple[int | None, Array]] = [(None, array)]
        if slot.experts is not None:
            targets = [(e if slot.stacked else None, array[e - first]) for e in _held(layer, slot)]
        for index, target in targets:
            view = slot.view(target)
            values = tensors.reader(slot)(index).reshape(view.shape)
            with np.errstate(over="ignore"):
                view[...] = values
            # Only float16 has a narrower range than the others.
            if array.dtype == np.float16 and (np.isinf(view) & np.isfinite(values)).any():
                rule = f"fit the layer's float16, but holds {np.abs(values).max()}"
                raise tensors.fault(slot.name, rule)


def blank_arrays(state: Mapping[str, Tensor]) -> dict[str, Array]:
    return {key: np.zeros(tensor.shape, dtype_of(tensor)) for key, tensor in state.items()}


def load_family(layer: Any, tensors: Tensors, family: str) -> None:
    """The layer changes only after all has been read. With no selection bias, it gets zeros."""
    slots, state = slots_in(tensors.files.check, family, layer, tensors), state_of(layer)
    check_slots(layer, tensors, slots)
    frozen = {key: each for key, each in state.items() if isinstance(each, Fp8Weight)}
    state = {key: tensor for key, tensor in state.items() if key not in frozen}
    arrays = blank_arrays(state)
    read_slots(layer, tensors, [slot for slot in slots if slot.key in state], arrays)
    for key, weight in frozen.items():
        own = [slot for slot in slots if slot.key == key]
        experts = layer.local_experts if is_routed(key) else range(1)
        keys = f"{key}.data", f"{key}.scales"
        arrays.update(zip(keys, read_fp8_weight(tensors, own, experts, weight)))
        state.update(zip(keys, weight.parts()[2:]))
    for key, tensor in state.items():
        assign(tensor, arrays.pop(key))


def load_layer(layer: Any, path: Any, prefix: str) -> None:
    check = Checker("MoELayer.load_safetensors")
    path, prefix = checked_path(check, "path", path), check.text("prefix", prefix)
    files = Files(check, path)
    config = stated_model(layer, files)
    tensors = Tensors(files, prefix, _fp8_block(config))
    family = closest_family(likely_families(check, layer, config), layer, tensors)
    load_family(layer, tensors, family)
    if config or not layer.family:
        layer.family = family
