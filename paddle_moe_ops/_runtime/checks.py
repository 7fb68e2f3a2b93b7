"""Checks the Python types of arguments. C++ checks shapes and values."""

from __future__ import annotations

import functools
import numbers
import operator
import reprlib
from collections.abc import Sequence
from typing import Any, NoReturn, Union

import numpy as np
import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.dtypes import DTYPES, FLOAT8, NO_INTEGER
from paddle_moe_ops._runtime.paddle_internals import DTYPE_CLASSES, Value, in_to_static
from paddle_moe_ops._runtime.tracing import fail

DTypeLike = Union[paddle.dtype, "np.dtype[Any]", "type[np.generic]", str]

_TENSOR_TYPES = (Tensor, Value)
_FLOAT8_DTYPES = [getattr(paddle, name) for name in FLOAT8 if hasattr(paddle, name)]
# Older custom ops take a dtype as the value of Paddle's enum.
_NUMBERED_DTYPES = {10: "float32", 16: "bfloat16"}


def is_tensor(value: Any) -> bool:
    return isinstance(value, _TENSOR_TYPES)


def is_distributed(value: Any) -> bool:
    return isinstance(value, _TENSOR_TYPES) and value.is_dist()


def is_float8(tensor: Tensor) -> bool:
    return tensor.dtype in _FLOAT8_DTYPES


def _suits_a_graph(value: Any) -> bool:
    """to_static turns the eager tensors that a function captures into parameters."""
    return bool(value.is_dense_tensor_type()) if isinstance(value, Value) else in_to_static()


def _as_integer(value: Any) -> int | None:
    """Takes NumPy integers and eager one-element integer tensors too."""
    if isinstance(value, _TENSOR_TYPES):
        if isinstance(value, Value) or value.size != 1:
            return None
        value = value.item()
    if isinstance(value, (bool, np.bool_)) or not isinstance(value, numbers.Integral):
        return None
    return operator.index(value)


class Checker:
    """Each method returns the argument in plain form, or raises an error naming `caller`."""

    __slots__ = ("caller",)

    def __init__(self, caller: str) -> None:
        self.caller = caller

    def refuse(
        self, name: str, rule: str, value: Any, error: type[Exception] = TypeError
    ) -> NoReturn:
        if isinstance(value, Value):
            received = "a value that is known only when the static graph runs"
        elif isinstance(value, (np.ndarray, Tensor)):
            received = f"a {type(value).__name__} of shape {list(value.shape)}"
        else:
            received = reprlib.repr(value)
        fail(error(f"{self.caller}: {name} must {rule}, but received {received}"))

    def require_float8(self) -> None:
        if not _FLOAT8_DTYPES:
            raise RuntimeError(
                f"{self.caller}: needs the float8 dtypes of Paddle 3.0 or later, "
                f"but this is Paddle {paddle.__version__}"
            )

    def tensor(self, name: str, value: Any, optional: bool = False) -> Any:
        if optional and value is None:
            return None
        if not isinstance(value, _TENSOR_TYPES):
            self.refuse(name, "be a Tensor or None" if optional else "be a Tensor", value)
        if value.is_dist():
            rule = "be a local tensor, but received a DistTensor, and there are no sharding rules"
            advice = "Make the call inside paddle.distributed.local_map."
            fail(TypeError(f"{self.caller}: {name} must {rule}. {advice}"))
        if not paddle.in_dynamic_mode() and not _suits_a_graph(value):
            self.refuse(name, "be a dense tensor of the static graph", value)
        return value

    def tensors(self, name: str, values: Any) -> list[Tensor]:
        if not isinstance(values, (list, tuple)):
            self.refuse(name, "be a list of Tensors", values)
        if not values:
            self.refuse(name, "hold at least one tensor", values, ValueError)
        eager = paddle.in_dynamic_mode()
        for value in values:
            if not (eager and isinstance(value, Tensor)) or value.is_dist():
                self.tensor(f"each element of {name}", value)
        return list(values)

    def text(self, name: str, value: Any) -> str:
        if not isinstance(value, str):
            self.refuse(name, "be a str", value)
        if not value.isascii():  # Paddle would abort on one that UTF-8 cannot spell
            return value.encode(errors="backslashreplace").decode()
        return value

    def flag(self, name: str, value: Any) -> bool:
        if type(value) is bool:
            return value
        if not isinstance(value, (numbers.Integral, np.bool_)) or value not in (0, 1):
            self.refuse(name, "be a bool", value)
        return bool(value)

    def integer(self, name: str, value: Any, optional: bool = False) -> int:
        """An optional one that is None becomes NO_INTEGER."""
        if optional and value is None:
            return NO_INTEGER
        integer = value if type(value) is int else _as_integer(value)
        if integer is None:
            self.refuse(name, "be an int", value)
        if not NO_INTEGER < integer < 2**63:
            self.refuse(name, "be smaller than 2^63 in magnitude", integer, ValueError)
        return integer

    def integers(self, name: str, values: Any, rule: str = "be a list of ints") -> list[int]:
        if not isinstance(values, (list, Sequence, np.ndarray)) or getattr(values, "ndim", 1) != 1:
            self.refuse(name, rule, values)
        each = f"each element of {name}"
        return [self.integer(each, value) for value in values]

    def real(self, name: str, value: Any) -> float:
        if type(value) is float:
            return value
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            self.refuse(name, "be a float", value)
        return float(value)

    def dtype(self, name: str, value: Any, optional: bool = False) -> str | None:
        if optional and value is None:
            return None
        if isinstance(value, DTYPE_CLASSES) or (isinstance(value, str) and value in DTYPES):
            spelling = str(value).removeprefix("paddle.")
        elif type(value) is int:
            spelling = _NUMBERED_DTYPES.get(value, "")
        else:
            try:
                spelling = np.dtype(value).name
            except (TypeError, ValueError):
                spelling = str(value)
        if spelling not in DTYPES:
            self.refuse(name, "be a dtype that this op has a kernel for", value)
        return spelling


# For the functions that every call passes through.
checker_of = functools.cache(Checker)
