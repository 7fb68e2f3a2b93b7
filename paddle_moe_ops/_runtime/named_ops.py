"""Registers an op under its own name, once a static graph needs it.

Every registered op slows down every eager call of any custom op, so none is registered sooner.
"""

from __future__ import annotations

import ctypes
import re
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from paddle.utils.cpp_extension import load_op_meta_info_and_register_op

from paddle_moe_ops._runtime import paddle_internals
from paddle_moe_ops._runtime.loader import load_kernels
from paddle_moe_ops._runtime.native import library

library.pmo_add_named_entries.restype = ctypes.c_bool
_lock = threading.Lock()


def register(names: Iterable[str] | None) -> None:
    """None means all. A name that is unknown, or registered already, is passed over."""
    wanted = [None] if names is None else [name.encode() for name in names]
    with _lock:
        if sum(map(library.pmo_add_named_entries, wanted)):
            load_op_meta_info_and_register_op(str(load_kernels()))


def _read_graph(original: Callable[..., Any], file_path: str, *others: Any, **named: Any) -> Any:
    if Path(file_path).is_file():  # or else Paddle says what is wrong
        names = re.findall(rb'\.(pmo_\w+?)(?:_grad)?_?"', Path(file_path).read_bytes())
        register(name.decode() for name in set(names))
    return original(file_path, *others, **named)


def _configure_predictor(original: Callable[..., None], *arguments: Any, **named: Any) -> None:
    register(None)  # a predictor reads its graph in C++
    original(*arguments, **named)


if paddle_internals.READS_PIR_GRAPHS:
    paddle_internals.wrap("read_graph", _read_graph)
    paddle_internals.wrap("predictor_config", _configure_predictor)
