"""Arrays of every kernel dtype, and how closely a result must match its reference."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import ml_dtypes  # also teaches NumPy the name "bfloat16"
import numpy as np
import numpy.typing as npt

from paddle_moe_ops._runtime.dtypes import FLOAT8

Array = npt.NDArray[Any]

FLOATS = ("float32", "float64", "float16", "bfloat16")


def is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.name in FLOATS


def placed(size: int, rows: Array, values: Array, padding: int = 0) -> Array:
    """`size` rows of padding, with values[i] in row rows[i]."""
    table = np.full((size, *values.shape[1:]), padding, values.dtype)
    table[rows] = values
    return table


def joined(pieces: Sequence[Array]) -> Array:
    """A list of tensors as one array: their rows, or their elements if their widths differ."""
    same_width = len({piece.shape[1:] for piece in pieces}) == 1
    return np.concatenate(pieces, axis=0 if same_width else None)


def group_slices(tensor: Array | None, listed: Sequence[int], alignment: int = 1) -> list[slice]:
    """The rows of each group, whose sizes are the tensor or else the list."""
    sizes = [
        -(-int(size) // alignment) * alignment for size in (listed if tensor is None else tensor)
    ]
    return [slice(end - size, end) for size, end in zip(sizes, itertools.accumulate(sizes))]


def assert_identical(actual: Array, expected: Array, what: str) -> None:
    """Bit for bit, but any NaN matches any other."""
    if not is_float(actual):
        return assert_matches(actual, expected, what)
    if actual.dtype != expected.dtype:
        raise AssertionError(f"{what} has dtype {actual.dtype}, not {expected.dtype}")
    arrays = (array.astype(np.float32) for array in (actual, expected))
    got, wanted = (np.where(np.isnan(array), -1, array.view(np.int32)) for array in arrays)
    assert_matches(got, wanted, f"the bits of {what}")


def assert_matches(
    actual: Array, expected: Array, what: str, roundings: int = 1, sum_error: float = 0
) -> None:
    """Integers and float8 must be equal. A float may be off by its rounding and its sum's error.

    `roundings` is 2 when `expected` is itself a rounded result. `sum_error` is relative to the
    amax; by default it suits a short sum.
    """
    if actual.shape != expected.shape:
        raise AssertionError(f"{what} has shape {actual.shape}, not {expected.shape}")
    if actual.dtype.name in FLOAT8:
        actual, expected = actual.view(np.uint8), expected.view(np.uint8)
    if not is_float(actual):
        np.testing.assert_array_equal(actual, expected, err_msg=what)
        return
    expected = expected.astype(np.float64)
    limits = ml_dtypes.finfo(actual.dtype)
    if not sum_error:
        eps = float(np.finfo(np.float64 if actual.dtype == np.float64 else np.float32).eps)
        sum_error = (16 if expected.size >= 4 else 256) * eps  # a few sums may all have cancelled
    amax = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(
        actual.astype(np.float64),
        expected,
        rtol=roundings * float(limits.eps) / 2,
        atol=roundings * (sum_error * amax + float(limits.smallest_subnormal)),
        err_msg=what,
    )
