"""Arrays of every kernel dtype, and how closely a result must match its reference."""

from __future__ import annotations

from typing import Any

import ml_dtypes  # also teaches NumPy the name "bfloat16"
import numpy as np
import numpy.typing as npt

from paddle_moe_ops._dtypes import FLOAT8

Array = npt.NDArray[Any]

FLOATS = ("float32", "float64", "float16", "bfloat16")


def is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.name in FLOATS


def placed(size: int, rows: Array, values: Array, padding: int = 0) -> Array:
    """`size` rows of padding, with values[i] in row rows[i]."""
    table = np.full((size, *values.shape[1:]), padding, values.dtype)
    table[rows] = values
    return table


def assert_matches(actual: Array, expected: Array, what: str, roundings: int = 1) -> None:
    """Integers and float8 must be equal. A float may be off by its rounding and its sum's error.

    `roundings` is 2 when `expected` is itself a rounded result.
    """
    if actual.shape != expected.shape:
        raise AssertionError(f"{what} has shape {actual.shape}, not {expected.shape}")
    if actual.dtype.name in FLOAT8:  # only ever moved
        actual, expected = actual.view(np.uint8), expected.view(np.uint8)
    if not is_float(actual):
        np.testing.assert_array_equal(actual, expected, err_msg=what)
        return
    expected = expected.astype(np.float64)
    limits = ml_dtypes.finfo(actual.dtype)
    sum_error = 16 * float(np.finfo(np.float64 if actual.dtype == np.float64 else np.float32).eps)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(
        actual.astype(np.float64),
        expected,
        rtol=roundings * float(limits.eps) / 2,
        atol=roundings * (sum_error * largest + float(limits.smallest_subnormal)),
        err_msg=what,
    )
