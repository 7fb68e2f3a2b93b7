"""The tensors under one prefix of a checkpoint, in whichever precision they are stored."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Optional

import ml_dtypes
import numpy as np

from paddle_moe_ops._runtime.arrays import Array
from paddle_moe_ops._runtime.dtypes import QUANT_BLOCK

from ._files import Files, Stored
from ._layouts import Slot

_FLOATS = ("F32", "BF16", "F16")
_FP8, _PACKED_FP4 = "F8_E4M3", "I8"
_SCALES = (*_FLOATS, "F8_E8M0", "U8")
_MX_BLOCK = 32
_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)
# The two values of each byte. The low nibble is the earlier one.
_E2M1_PAIRS = np.stack([np.tile(_E2M1, 16), _E2M1.repeat(16)], axis=1)

# From an expert's place in a stack, or None, to its values.
Reader = Callable[[Optional[int]], Array]


def _factors(scales: Stored, rows: int, tile: Sequence[int], index: int | None) -> Array:
    """One matrix's scales, as a float32 grid."""
    factors = scales.read(index)
    if scales.dtype == "U8":
        factors = factors.view(ml_dtypes.float8_e8m0fnu)
    return factors.astype(np.float32).reshape(-(-rows // tile[0]), -1)


def _dequantised(data: Stored, scales: Stored, tile: Sequence[int], index: int | None) -> Array:
    stored = data.read(index)
    if data.dtype == _FP8:
        values = stored.astype(np.float32)
    else:
        values = _E2M1_PAIRS[stored.view(np.uint8)].reshape(len(stored), -1)
    factors = _factors(scales, len(values), tile, index)
    for axis, size in enumerate(tile):
        factors = factors.repeat(size, axis)
    values *= factors[: values.shape[0], : values.shape[1]]
    return values


class Tensors:
    """`block` is the tile that shares an FP8 scale, if the config states it."""

    def __init__(self, files: Files, prefix: str, block: Sequence[int] = ()) -> None:
        self.files, self._block = files, tuple(block)
        self.prefix = f"{prefix.removesuffix('.')}." if prefix else ""
        self.names = {
            key.removeprefix(self.prefix) for key in files.file_of if key.startswith(self.prefix)
        }

    def __contains__(self, name: object) -> bool:
        return name in self.names or f"{name}_blocks" in self.names

    def fault(self, name: str, rule: str) -> ValueError:
        return self.files.fault(self.prefix + name, rule)

    def stored(self, name: str) -> Stored:
        return self.files.stored(self.prefix + name)

    def parts(self, name: str) -> list[str]:
        """The names that hold a tensor: its data's, and its scales' if it has any."""
        if name not in self.names and name in self:
            return [f"{name}_blocks", f"{name}_scales"]
        scales = (f"{name}_scale_inv", f"{name.removesuffix('weight')}scale")
        return [name, *[each for each in scales if each in self.names][:1]]

    def reader(self, slot: Slot) -> Reader:
        """Checks the shapes and dtypes, and reads nothing yet."""
        name, *scales = self.parts(slot.name)
        data, shape = self.stored(name), slot.whole_shape
        if name != slot.name:
            return self._mxfp4_reader(slot, name, *scales)
        if data.dtype in _FLOATS:
            if scales:
                raise self.fault(scales[0], f"be absent, since its weight has dtype {data.dtype}")
            if slot.key != "router.bias" or data.shape not in (shape[-1:], (1, shape[-1])):
                self._require_shape(name, shape)
            return data.read
        packed = data.dtype == _PACKED_FP4 and scales and shape[-1] % _MX_BLOCK == 0
        if len(slot.shape) != 2 or not (packed or data.dtype == _FP8):
            rule = f"have dtype {', '.join(_FLOATS)} or {_FP8}, but has {data.dtype}"
            raise self.fault(name, rule)
        self._require_shape(name, (*shape[:-1], shape[-1] // 2) if packed else shape)
        scale = scales[0] if scales else f"{name}_scale_inv"
        return functools.partial(_dequantised, data, self._scales(scale), self._tile(slot, scale))

    def is_fp8(self, slot: Slot) -> bool:
        return slot.name in self.names and self.stored(slot.name).dtype == _FP8

    def read_fp8(self, slot: Slot, index: int | None) -> tuple[Array, Array, Sequence[int]]:
        """One matrix's FP8 data, its scales and their tile, for a slot that has a `reader`."""
        name, scales = self.parts(slot.name)
        tile = self._tile(slot, scales)
        factors = _factors(self.stored(scales), slot.shape[0], tile, index)
        return self.stored(name).read(index), factors, tile

    def _mxfp4_reader(self, slot: Slot, blocks: str, scales: str) -> Reader:
        """GPT-OSS quantises [E, out, in], the transpose of its 16-bit weights."""
        if not slot.stacked or len(slot.shape) != 2 or slot.shape[0] % _MX_BLOCK:
            raise self.fault(blocks, f"not stand for a tensor of shape {list(slot.whole_shape)}")
        count, inner, outer = slot.whole_shape
        self._require_shape(blocks, (count, outer, inner // _MX_BLOCK, _MX_BLOCK // 2))
        self._require_shape(scales, (count, outer, inner // _MX_BLOCK))
        if (data := self.stored(blocks)).dtype != "U8":
            raise self.fault(blocks, f"have dtype U8, but has {data.dtype}")
        factors = self._scales(scales)
        return lambda index: _dequantised(data, factors, (1, _MX_BLOCK), index).T

    def _require_shape(self, name: str, shape: tuple[int, ...]) -> None:
        if (found := self.stored(name).shape) != shape:
            raise self.fault(name, f"have shape {list(shape)}, but has {list(found)}")

    def _scales(self, name: str) -> Stored:
        if (scales := self.stored(name)).dtype not in _SCALES:
            raise self.fault(name, f"have one of the dtypes {_SCALES}, but has {scales.dtype}")
        return scales

    def _tile(self, slot: Slot, scales: str) -> tuple[int, ...]:
        (rows, columns), found = slot.shape, self.stored(scales).shape
        stack = slot.whole_shape[:-2]
        if found in (stack, (*stack, 1)):
            return slot.shape
        tiles = [
            self._block or (QUANT_BLOCK, QUANT_BLOCK),
            (1, _MX_BLOCK),
            (1, columns),
            slot.shape,
        ]
        if not self._block and len(found) > 1 and found[-1] and columns % found[-1] == 0:
            tiles.append((columns // found[-1],) * 2)
        grids = [(*stack, -(-rows // tile[0]), -(-columns // tile[1])) for tile in tiles]
        if found not in grids:
            self._require_shape(scales, grids[0])
        return tiles[grids.index(found)]
