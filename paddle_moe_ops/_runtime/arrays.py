"""Between tensors and NumPy arrays, whose bfloat16 and float8 are those of ml_dtypes."""

from __future__ import annotations

from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the names)
import numpy as np
import numpy.typing as npt
import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.dtypes import FLOAT8

Array = npt.NDArray[Any]


def to_tensor(array: Array, place: Any) -> Tensor:
    """Paddle spells bfloat16 as uint16 in NumPy, and has no spelling for float8."""
    if array.dtype.name in FLOAT8:
        return to_tensor(array.view(np.uint8), place).view(array.dtype.name)
    stored = array.view(np.uint16) if array.dtype.name == "bfloat16" else array
    return paddle.to_tensor(stored.copy(), place=place)


def to_array(tensor: Tensor) -> Array:
    array: Array = tensor.numpy()
    name = str(tensor.dtype).removeprefix("paddle.")
    return array.view(name) if name in ("bfloat16", *FLOAT8) else array


def dtype_of(tensor: Tensor) -> np.dtype[Any]:
    return np.dtype(str(tensor.dtype).removeprefix("paddle."))


def assign(tensor: Tensor, array: Array) -> None:
    """Gives the tensor the array's values, on whichever device it is."""
    stored = array.view(np.uint16) if array.dtype.name == "bfloat16" else array
    tensor.set_value(paddle.to_tensor(stored, place=paddle.CPUPlace()))
