"""Reads a checkpoint's experts into frozen FP8 weights, one expert's matrix at a time."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import paddle

from paddle_moe_ops._runtime.arrays import Array, to_array, to_tensor
from paddle_moe_ops._runtime.dtypes import QUANT_BLOCK

from .._fp8_weight import Fp8Weight, quantised_matrix
from ._layouts import Slot
from ._tensors import Tensors

# The slots that hold one expert's matrix, each with that expert's place in its stack, or None.
Pieces = Sequence[tuple[Slot, "int | None"]]


def _tile_numbers(slot: Slot, inner: int, outer: int) -> tuple[Array, Array]:
    """Element [r, c] of the slot is in the layer's tile `by_row[r] + by_column[c]`."""
    along_k = np.arange(inner, dtype=np.int32)[:, None] // QUANT_BLOCK
    along_n = np.arange(outer, dtype=np.int32) // QUANT_BLOCK * -(-inner // QUANT_BLOCK)
    k, n = (
        slot.view(np.broadcast_to(numbers, (inner, outer))).reshape(slot.shape)
        for numbers in (along_k, along_n)
    )
    return k[:, 0] + n[:, 0], k[0] + n[0] - k[0, 0] - n[0, 0]


def _copy_bits(tensors: Tensors, pieces: Pieces, data: Array, scales: Array) -> None:
    flat, is_set = scales.reshape(-1), np.zeros(scales.size, bool)
    for slot, index in pieces:
        stored, factors, tile = tensors.read_fp8(slot, index)
        view = slot.view(data.T)
        view[...] = stored.view(np.uint8).reshape(view.shape)
        # Along each axis, the pairs of a tile of ours and one of the file's that overlap.
        (rows, stored_rows), (columns, stored_columns) = (
            np.unique([numbers, np.arange(len(numbers)) // size], axis=1)
            for numbers, size in zip(_tile_numbers(slot, *data.T.shape), tile)
        )
        places, wanted = rows[:, None] + columns, factors[np.ix_(stored_rows, stored_columns)]
        flat[places] = np.where(is_set[places], flat[places], wanted)
        is_set[places] = True
        if not np.array_equal(flat[places], wanted, equal_nan=True):
            raise tensors.fault(
                slot.name,
                "have one scale for each 128x128 tile of the gate and up matrices together, to be "
                f"held as it is, but has {tile[0]}x{tile[1]} tiles in {list(slot.shape)}. Load it "
                "without frozen_fp8, and call freeze_fp8, which quantises it again.",
            )


def _quantise(tensors: Tensors, pieces: Pieces, data: Array, scales: Array) -> None:
    matrix = np.empty(data.T.shape, np.float32)
    for slot, index in pieces:
        view = slot.view(matrix)
        view[...] = tensors.reader(slot)(index).reshape(view.shape)
    data[...], scales[...] = map(to_array, quantised_matrix(to_tensor(matrix, paddle.CPUPlace())))


def read_fp8_weight(
    tensors: Tensors, slots: Sequence[Slot], experts: range, weight: Fp8Weight
) -> tuple[Array, Array]:
    """The weight's data and scales. What is stored in FP8 keeps its bits."""
    data, scales = np.empty(weight.data.shape, np.uint8), np.empty(weight.scales.shape, np.float32)
    for local, expert in enumerate(experts):
        own = [slot for slot in slots if expert in (slot.experts or ())]
        pieces = [(slot, expert if slot.stacked else None) for slot in own]
        others = [slot.name for slot in own if not tensors.is_fp8(slot)]
        if 0 < len(others) < len(own):
            raise tensors.fault(others[0], "be FP8, as the rest of its expert's matrix is")
        (_quantise if others else _copy_bits)(tensors, pieces, data[local], scales[local])
    return data, scales
