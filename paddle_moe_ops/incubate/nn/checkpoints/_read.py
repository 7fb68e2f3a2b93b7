"""Reads a MoELayer's state from the safetensors files that Hugging Face publishes."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.arrays import Array, to_tensor
from paddle_moe_ops._runtime.checks import Checker
from paddle_moe_ops._runtime.dtypes import QUANT_BLOCK

_NAME = "MoELayer.load_safetensors"
_FLOATS = {"F32": np.float32, "BF16": ml_dtypes.bfloat16, "F16": np.float16}
_CODES = "F8_E4M3"
_TYPES = {**_FLOATS, _CODES: ml_dtypes.float8_e4m3fn}
# DeepSeek-V3's, ERNIE 4.5's, and ERNIE's as transformers 5 may save it.
_BIAS_NAMES = (
    "gate.e_score_correction_bias",
    "moe_statics.e_score_correction_bias",
    "gate.moe_statics.e_score_correction_bias",
)


@dataclass(frozen=True)
class _Stored:
    file: Path
    offset: int
    shape: list[int]
    dtype: str


def _contents(file: Path, prefix: str) -> dict[str, _Stored]:
    """safetensors checks the file, but gives NumPy no float8, and Paddle 3.0 no bfloat16 either."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(file, "numpy") as checked:
            keys = checked.keys()
    except SafetensorError as error:
        raise ValueError(f"{_NAME}: {file} must be in safetensors format: {error}") from None
    with file.open("rb") as stream:
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        start = stream.tell()
    entries = {key.removeprefix(prefix): header[key] for key in keys if key.startswith(prefix)}
    return {
        name: _Stored(file, start + entry["data_offsets"][0], entry["shape"], entry["dtype"])
        for name, entry in entries.items()
    }


class _Checkpoint:
    """The tensors whose keys begin with a prefix. Only those that are asked for are read."""

    def __init__(self, path: Path, prefix: str) -> None:
        self._path, self._prefix = path, f"{prefix.removesuffix('.')}." if prefix else ""
        self._tensors: dict[str, _Stored] = {}
        paths = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
        if not paths or not path.exists():
            raise FileNotFoundError(
                f"{_NAME}: path must be a .safetensors file or a folder of them, "
                f"but there is none at {str(path)!r}"
            )
        for each in paths:
            for name, stored in _contents(each, self._prefix).items():
                if self._tensors.setdefault(name, stored) is not stored:
                    raise self.fault(name, f"be in one file only, but is again in {each.name}")

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def fault(self, name: str, rule: str) -> ValueError:
        return ValueError(f"{_NAME}: {self._prefix}{name} in {self._path} must {rule}")

    def check(self, name: str, *shapes: Sequence[int]) -> None:
        if name not in self:
            raise self.fault(name, "exist, but is missing")
        shape, dtype = self._tensors[name].shape, self._tensors[name].dtype
        if shape not in map(list, shapes):
            raise self.fault(name, f"have shape {list(shapes[0])}, but has {shape}")
        if dtype == _CODES and len(shape) == 2:
            self.check(f"{name}_scale_inv", [-(-size // QUANT_BLOCK) for size in shape])
        elif dtype not in _FLOATS:
            raise self.fault(name, f"have dtype {', '.join(_FLOATS)} or {_CODES}, but has {dtype}")

    def read(self, name: str) -> Array:
        """As float32. DeepSeek-V3's weights are float8, with a scale for each 128x128 tile."""
        stored = self._tensors[name]
        dtype, shape = _TYPES[stored.dtype], tuple(stored.shape)
        values = np.array(np.memmap(stored.file, dtype, "r", stored.offset, shape), np.float32)
        if stored.dtype == _CODES:
            scales = self.read(f"{name}_scale_inv").repeat(QUANT_BLOCK, 0).repeat(QUANT_BLOCK, 1)
            values *= scales[: values.shape[0], : values.shape[1]]
        return values


def _check_experts(checkpoint: _Checkpoint, names: Iterable[str], w2: Tensor) -> None:
    _, width, hidden = w2.shape
    for name in names:
        checkpoint.check(f"{name}.gate_proj.weight", [width, hidden])
        checkpoint.check(f"{name}.up_proj.weight", [width, hidden])
        checkpoint.check(f"{name}.down_proj.weight", [hidden, width])


def _read_experts(checkpoint: _Checkpoint, names: Sequence[str], experts: Any) -> list[Array]:
    dtype = str(experts.w1.dtype).removeprefix("paddle.")
    w1, w2 = np.empty(experts.w1.shape, dtype), np.empty(experts.w2.shape, dtype)
    for index, name in enumerate(names):
        gate, up, down = (
            checkpoint.read(f"{name}.{part}_proj.weight").T for part in ("gate", "up", "down")
        )
        w1[index], w2[index] = np.concatenate([gate, up], axis=1), down
    return [w1, w2]


def _check_layer(checkpoint: _Checkpoint, layer: Any, bias: str) -> None:
    """Covers the other ranks' experts too, so that all ranks raise alike."""
    experts = layer.num_experts
    checkpoint.check("gate.weight", [experts, layer.hidden_size])
    checkpoint.check(bias, [experts], [1, experts])
    _check_experts(checkpoint, (f"experts.{e}" for e in range(experts)), layer.experts.w2)
    if layer.shared_experts is not None:
        _check_experts(checkpoint, ["shared_experts"], layer.shared_experts.w2)
    elif (name := "shared_experts.up_proj.weight") in checkpoint:
        raise checkpoint.fault(name, "be absent, since the layer's num_shared_experts is 0")


def read_layer(layer: Any, path: str | os.PathLike[str], prefix: str) -> dict[str, Tensor]:
    """The layer's new state dict, on the CPU."""
    check = Checker(_NAME)
    if not isinstance(path, (str, os.PathLike)):
        check.refuse("path", "be a str or a Path", path)
    check.text("prefix", prefix)
    checkpoint = _Checkpoint(Path(path), prefix)
    bias = next(filter(checkpoint.__contains__, _BIAS_NAMES), _BIAS_NAMES[0])
    _check_layer(checkpoint, layer, bias)
    state = {
        "router.weight": checkpoint.read("gate.weight").T,
        "router.bias": checkpoint.read(bias).ravel(),
    }
    routed = [f"experts.{e}" for e in layer.local_experts]
    for key, names in {"experts": routed, "shared_experts": ["shared_experts"]}.items():
        if (experts := getattr(layer, key)) is not None:
            state[f"{key}.w1"], state[f"{key}.w2"] = _read_experts(checkpoint, names, experts)
    return {key: to_tensor(state.pop(key), paddle.CPUPlace()) for key in list(state)}
