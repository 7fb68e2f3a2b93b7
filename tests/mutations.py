"""Ways to make one argument of a valid call invalid. Some results happen to be valid too."""

import numpy as np

from paddle_moe_ops._testing.reference.arrays import is_float
from tools.registry import TENSOR_LIST

DTYPES = ["bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
DTYPES += ["float8_e4m3fn", "float8_e5m2"]
ABSURD = [2**31, 2**32 + 1, 2**62, 2**63 - 1, -(2**31), -(2**63) + 1]


def resized(array, axis, size):
    return np.resize(array, (*array.shape[:axis], size, *array.shape[axis + 1 :]))


def with_element(array, value):
    changed = array.copy()
    changed.flat[array.size // 2] = value
    return changed


def array_mutations(array):
    yield from (array.astype(np.float32).astype(d) for d in DTYPES if d != array.dtype.name)
    yield from (array[None], array[..., None], array.ravel(), array.T.copy(), np.resize(array, ()))
    for axis, size in enumerate(array.shape):
        for other in sorted({0, 1, max(size - 1, 0), size + 1, 2 * size} - {size}):
            yield resized(array, axis, other)
    if array.size and array.dtype.kind == "i":
        ends = np.iinfo(array.dtype)
        for value in (-1, -2, 0, array.max() + 1, 2**31 - 1, ends.max, ends.min):
            yield with_element(array, value)
    elif array.size and is_float(array):
        yield from (with_element(array, value) for value in (np.nan, np.inf, -np.inf))


def list_mutations(items, item_mutations):
    yield from ([], items[:-1], items + items[-1:])
    if items:
        yield from ([*items[:-1], other] for other in item_mutations(items[-1]))


def integer_mutations(value):
    near = [] if value is None else [value - 1, value + 1, 2 * value]
    return sorted({-2, -1, 0, 1, 3, 1000, 2**31 - 1, *near, *ABSURD} - {value})


def mutations(argument, value):
    """Other values of the argument's Python type, for an argument of the registry."""
    if argument.type == TENSOR_LIST:
        return list(list_mutations(value, array_mutations))
    if argument.type == "Tensor":
        absent = [np.ones(5, dtype) for dtype in ("float32", "int32", "int64", "float8_e4m3fn")]
        return absent if value is None else [None, *array_mutations(value)]
    if argument.type == "int64_t[]":
        return [[1], *list_mutations(list(value), integer_mutations)]
    if argument.type == "int64_t":
        return integer_mutations(value)
    return {
        "bool": [not value],
        "float": [0.0, -1.0, 3e38, float("inf"), float("nan")],
        "str": ["", "other", "é" * 2000],
        "DataType": DTYPES,
    }[argument.type]
