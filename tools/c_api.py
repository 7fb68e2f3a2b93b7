"""Builds and calls the C entry points, which run the kernels without Paddle.

`python -m tools.c_api FOLDER [--cuda | --sanitize]` builds the library into FOLDER.
"""

from __future__ import annotations

import argparse
import ast
import copy
import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from paddle_moe_ops._build import compiler, sources, toolchain
from paddle_moe_ops._runtime.dtypes import ERROR_TYPES, NO_INTEGER, dtype_code, dtype_name
from tools.emit_cpp import PREFIX
from tools.registry import ROOT, TENSOR_LIST, Argument, load_registry

_SANITIZER_FLAGS = ("-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_int32),
    )


_AllocateOutput = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(_Tensor))
_AllocateScratch = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64)


class _Runtime(ctypes.Structure):
    _fields_ = (
        ("device", ctypes.c_int32),
        ("act_as", ctypes.c_int32),
        ("stream", ctypes.c_void_p),
        ("allocate_output", _AllocateOutput),
        ("allocate_scratch", _AllocateScratch),
        ("error", ctypes.c_char * 1024),
    )


@dataclass(frozen=True)
class View:
    address: int
    shape: Sequence[int]
    dtype: str


class Memory(Protocol):
    """Supplies a call with arrays and a stream."""

    device: int  # a CUDA device, or -1

    def stream(self) -> int: ...
    def view(self, array: Any) -> View: ...
    def output(self, shape: Sequence[int], dtype: str) -> Any: ...
    def scratch(self, size: int) -> Any: ...


class TorchMemory:
    """CUDA memory and the current stream, from torch."""

    def __init__(self) -> None:
        import torch

        self.torch = torch
        self.device: int = torch.cuda.current_device()

    def stream(self) -> int:
        return int(self.torch.cuda.current_stream().cuda_stream)

    def view(self, array: Any) -> View:
        if not array.is_contiguous():
            raise ValueError("the C entry points take contiguous tensors")
        return View(array.data_ptr(), array.shape, str(array.dtype).removeprefix("torch."))

    def output(self, shape: Sequence[int], dtype: str) -> Any:
        return self.torch.empty(shape, dtype=getattr(self.torch, dtype), device="cuda")

    def scratch(self, size: int) -> Any:
        return self.output([size], "uint8")


def _int64_array(values: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(values))(*values)


def _attribute(attribute: Argument, given: Mapping[str, Any]) -> list[Any]:
    if attribute.name in given or attribute.default is None:
        value = given[attribute.name]
    else:
        value = ast.literal_eval(attribute.default)
    if attribute.type == "int64_t[]":
        return [_int64_array(value), ctypes.c_int64(len(value))]
    if attribute.type == "str":
        return [ctypes.c_char_p(value.encode())]
    if attribute.type == "DataType":
        return [ctypes.c_int64(dtype_code(value))]
    if attribute.type == "int64_t":
        return [ctypes.c_int64(NO_INTEGER if value is None else value)]
    return [ctypes.c_bool(value) if attribute.type == "bool" else ctypes.c_float(value)]


class Library:
    def __init__(self, path: Path, memory: Memory, act_as: int = 0) -> None:
        """With `act_as`, the GPU passes for an older one of that compute capability, such as 80."""
        self.registry = load_registry()
        self._library = ctypes.CDLL(str(path.resolve()))
        self._memory = memory
        self._act_as = act_as

    def acting_as(self, capability: int) -> Library:
        other = copy.copy(self)
        other._act_as = capability
        return other

    def using(self, memory: Memory) -> Library:
        other = copy.copy(self)
        other._memory = memory
        return other

    def call(self, name: str, **arguments: Any) -> dict[str, Any]:
        """Runs any registry entry, backward ones included, and returns its outputs by name."""
        op, memory = self.registry[name], self._memory
        outputs: dict[str, Any] = {}
        scratch: list[Any] = []

        def allocate_output(index: int, description: Any) -> int:
            tensor = description.contents
            array = memory.output(tensor.shape[: tensor.rank], dtype_name(tensor.dtype))
            outputs[op.outputs[index]] = array
            return memory.view(array).address

        def allocate_scratch(size: int) -> int:
            scratch.append(memory.scratch(size))
            return memory.view(scratch[-1]).address

        runtime = _Runtime(
            memory.device,
            self._act_as,
            memory.stream(),
            _AllocateOutput(_null_on_failure(allocate_output)),
            _AllocateScratch(_null_on_failure(allocate_scratch)),
        )
        values = [value for a in op.inputs for value in self._input(a, arguments[a.name])]
        for attribute in op.attributes:
            values += _attribute(attribute, arguments)
        if status := getattr(self._library, PREFIX + name)(ctypes.byref(runtime), *values):
            raise ERROR_TYPES[status](runtime.error.decode(errors="replace"))
        outputs |= {output: arguments[a.name] for output, a in op.updated_inputs.items()}
        return {output: outputs[output] for output in op.outputs}

    def set_num_sms(self, count: int | None) -> None:
        self._library.pmo_set_num_sms(2**31 - 1 if count is None else count)

    def synchronize(self) -> None:
        """Raises any bad value that a GPU kernel has met."""
        message = ctypes.c_char_p()
        if self._memory.device >= 0 and (
            kind := self._library.pmo_take_gpu_fault(True, ctypes.byref(message))
        ):
            raise ERROR_TYPES[kind]((message.value or b"").decode())

    def _input(self, argument: Argument, value: Any) -> list[Any]:
        if argument.type == TENSOR_LIST:
            items = (_Tensor * len(value))(*map(self._describe, value))
            return [items if value else None, ctypes.c_int64(len(value))]
        return [None if value is None else ctypes.byref(self._describe(value))]

    def _describe(self, array: Any) -> _Tensor:
        view = self._memory.view(array)
        shape = _int64_array(view.shape)
        return _Tensor(view.address, shape, len(shape), dtype_code(view.dtype))


def _null_on_failure(allocate: Callable[..., int]) -> Callable[..., int]:
    """An exception cannot cross C, and ctypes would hand back an undefined address."""

    def guarded(*arguments: Any) -> int:
        try:
            return allocate(*arguments)
        except (MemoryError, RuntimeError, ValueError):
            return 0

    return guarded


def build(folder: Path, cuda: bool, sanitize: bool = False) -> Path:
    library = folder / f"libpmo_{'cuda' if cuda else 'sanitized' if sanitize else 'cpu'}.so"
    tools = toolchain.find(cuda)
    flags = _SANITIZER_FLAGS if sanitize else ()
    units = [compiler.Unit(path, flags) for path in sources.core(cuda) + sources.binding("c_api")]
    compiler.build_library(tools, units, flags, ROOT / "build" / "objects", library)
    return library


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--cuda", action="store_true", help="include the CUDA kernels")
    kind.add_argument("--sanitize", action="store_true", help="with AddressSanitizer and UBSan")
    options = parser.parse_args()
    print(build(options.folder, options.cuda, options.sanitize))
