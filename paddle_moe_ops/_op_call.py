"""Checks the Python types of an op's arguments and runs it. C++ checks shapes and values."""

from __future__ import annotations

import ctypes
import functools
import numbers
import operator
import reprlib
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn, TypeVar, Union, cast

import numpy as np
import paddle

from paddle_moe_ops._dtypes import DTYPES, ERROR_TYPES, FLOAT8, NO_INTEGER, dtype_code
from paddle_moe_ops._loader import load_kernels

DTypeLike = Union[paddle.dtype, "np.dtype[Any]", "type[np.generic]", str]
_Function = TypeVar("_Function", bound=Callable[..., Any])

_core: Any = paddle.base.core
_TENSOR_TYPES = (_core.eager.Tensor, _core.pir.Value)
_PADDLE_DTYPES = (_core.DataType, _core.VarDesc.VarType)
_FLOAT8_DTYPES = [getattr(paddle, name) for name in FLOAT8 if hasattr(paddle, name)]
# Older custom ops take a dtype as the value of Paddle's enum.
_NUMBERED_DTYPES = {10: "float32", 16: "bfloat16"}
_adapter = ctypes.CDLL(str(load_kernels()))
# Paddle 2.6 has only the eager one.
_run_custom_op = getattr(paddle._C_ops, "_run_custom_op", None) or _core.eager._run_custom_op
_failed_graphs: set[Any] = set()


def traceable(function: _Function) -> _Function:
    """Makes `to_static` record the function as one op, instead of rewriting its body."""
    marker = getattr(paddle.jit, "marker", None)
    mark = getattr(marker, "unified", None) or paddle.jit.not_to_static
    mark(function)
    return function


def never_traced(function: _Function) -> _Function:
    """Makes `to_static`, in its default mode, run the function and all that it calls eagerly."""

    @functools.wraps(function)
    def untraced(*arguments: Any) -> Any:
        tracer = _core.set_eval_frame(None)
        try:
            return function(*arguments)
        finally:
            _core.set_eval_frame(tracer)

    return cast(_Function, untraced)


def is_tensor(value: Any) -> bool:
    return isinstance(value, _TENSOR_TYPES)


def is_float8(tensor: paddle.Tensor) -> bool:
    return tensor.dtype in _FLOAT8_DTYPES


def fail(error: Exception) -> NoReturn:
    """Raises the error, and keeps alive the graph that it may leave half traced.

    Paddle files a trace's parameters under its graph's address, and forgets them only if the trace
    ends well. A later graph at that address would take them over, and read freed memory.
    """
    if paddle.base.dygraph.base.in_to_static_mode():
        _failed_graphs.add(paddle.static.default_main_program())
    raise error


def _take_inference_error() -> Exception | None:
    message = ctypes.c_char_p()
    kind = _adapter.pmo_take_inference_error(ctypes.byref(message))
    return ERROR_TYPES[kind]((message.value or b"").decode()) if kind else None


def _add_to_graph(registered_name: str, *arguments: Any) -> Any:
    """Paddle would abort on an error here, so the adapter keeps it for us."""
    _take_inference_error()
    outputs = _run_custom_op(registered_name, *arguments)
    if error := _take_inference_error():
        fail(error)
    return outputs


def _suits_a_graph(value: Any) -> bool:
    """to_static turns the eager tensors that a function captures into parameters."""
    if isinstance(value, _core.pir.Value):
        return bool(value.is_dense_tensor_type())
    return bool(paddle.base.dygraph.base.in_to_static_mode())


def _as_integer(value: Any) -> int | None:
    """Takes NumPy integers and eager one-element integer tensors too."""
    if isinstance(value, _TENSOR_TYPES):
        if not isinstance(value, _core.eager.Tensor) or value.size != 1:
            return None
        value = value.item()
    if isinstance(value, (bool, np.bool_)) or not isinstance(value, numbers.Integral):
        return None
    return operator.index(value)


class OpCall:
    """Collects the arguments of one call, in order."""

    def __init__(self, op: str) -> None:
        self._op = op
        self._eager = paddle.in_dynamic_mode()
        self._arguments: list[Any] = []

    def refuse(
        self, name: str, rule: str, value: Any, error: type[Exception] = TypeError
    ) -> NoReturn:
        if isinstance(value, _core.pir.Value):
            received = "a value that is known only when the static graph runs"
        elif isinstance(value, (np.ndarray, _core.eager.Tensor)):
            received = f"a {type(value).__name__} of shape {list(value.shape)}"
        else:
            received = reprlib.repr(value)
        fail(error(f"{self._op}: {name} must {rule}, but received {received}"))

    def require_float8(self) -> None:
        if not _FLOAT8_DTYPES:
            raise RuntimeError(
                f"{self._op}: needs the float8 dtypes of Paddle 3.0 or later, "
                f"but this is Paddle {paddle.__version__}"
            )

    def int64(self, name: str, value: Any) -> int:
        integer = value if type(value) is int else _as_integer(value)
        if integer is None:
            self.refuse(name, "be an int", value)
        if not NO_INTEGER < integer < -NO_INTEGER:
            self.refuse(name, "be smaller than 2^63 in magnitude", integer, ValueError)
        return integer

    def _check_tensor(self, name: str, value: Any, rule: str) -> None:
        if not isinstance(value, _TENSOR_TYPES):
            self.refuse(name, rule, value)
        if not self._eager and not _suits_a_graph(value):
            self.refuse(name, "be a dense tensor of the static graph", value)

    def tensor(self, name: str, value: Any, optional: bool = False) -> None:
        if not optional or value is not None:
            self._check_tensor(name, value, "be a Tensor or None" if optional else "be a Tensor")
        self._arguments.append(value)

    def tensors(self, name: str, values: Any, updated: bool = False) -> None:
        if not isinstance(values, (list, tuple)):
            self.refuse(name, "be a list of Tensors", values)
        if not values:
            self.refuse(name, "hold at least one tensor", values, ValueError)
        for value in values:
            self._check_tensor(f"each element of {name}", value, "be a Tensor")
        if updated and not self._eager:
            values = [self._kept_apart(f"each element of {name}", value) for value in values]
        self._arguments.append(list(values))

    def _kept_apart(self, name: str, value: Any) -> Any:
        """A static graph merges tensors that are made alike, unless it sees an op update them.

        It does not look into an op's lists, so each item gets an update that changes nothing.
        """
        if -1 not in value.shape:
            return paddle._C_ops.reshape_(value, value.shape)
        if is_float8(value):  # whose shape Paddle cannot read
            self.refuse(name, "have a fixed shape in a static graph", value.shape, ValueError)
        return paddle._C_ops.reshape_(value, paddle.shape(value))

    def text(self, name: str, value: Any) -> None:
        if not isinstance(value, str):
            self.refuse(name, "be a str", value)
        self._arguments.append(value)

    def flag(self, name: str, value: Any) -> bool:
        if not isinstance(value, (numbers.Integral, np.bool_)) or value not in (0, 1):
            self.refuse(name, "be a bool", value)
        return bool(value)

    def boolean(self, name: str, value: Any) -> None:
        self._arguments.append(self.flag(name, value))

    def integer(self, name: str, value: Any, optional: bool = False) -> None:
        self._arguments.append(
            NO_INTEGER if optional and value is None else self.int64(name, value)
        )

    def integers(self, name: str, values: Any) -> None:
        if not isinstance(values, (Sequence, np.ndarray)) or getattr(values, "ndim", 1) != 1:
            self.refuse(name, "be a list of ints", values)
        self._arguments.append([self.int64(f"each element of {name}", value) for value in values])

    def real(self, name: str, value: Any) -> None:
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            self.refuse(name, "be a float", value)
        self._arguments.append(float(value))

    def dtype_name(self, name: str, value: Any) -> str:
        if isinstance(value, _PADDLE_DTYPES) or (isinstance(value, str) and value in DTYPES):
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

    def dtype(self, name: str, value: Any, optional: bool = False) -> None:
        absent = optional and value is None
        self._arguments.append(dtype_code(None if absent else self.dtype_name(name, value)))

    def run(self, registered_name: str, differentiable: Collection[int]) -> Sequence[paddle.Tensor]:
        run = _run_custom_op if self._eager else _add_to_graph
        outputs: Sequence[paddle.Tensor] = run(registered_name, *self._arguments)
        # Paddle would put every output in the autograd graph, integers and float8 included.
        for index, output in enumerate(outputs):
            if index not in differentiable or is_float8(output):
                output.stop_gradient = True
        return outputs
