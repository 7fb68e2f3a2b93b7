"""Saves the operator calls of a training step, so that another device can replay them."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import paddle

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._generated.op_table import OPS
from paddle_moe_ops.incubate.nn import functional


@contextlib.contextmanager
def record_operators(path: Path) -> Iterator[None]:
    """Writes an .npz with the keys `<call>/<op>/<part>/<name>`.

    The parts are `argument` (by name; None is left out), `output` and `output_grad` (by position).
    """
    arrays: dict[str, Any] = {}
    numbers = itertools.count()

    def save(key: str, value: Any) -> None:
        if isinstance(value, paddle.Tensor):
            arrays[key] = value.numpy()
        elif isinstance(value, paddle.dtype):
            arrays[key] = np.array(str(value).removeprefix("paddle."))
        elif value is not None:
            arrays[key] = np.array(value)

    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        prefix = f"{next(numbers)}/{function.__name__}"
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            save(f"{prefix}/argument/{name}", value)
        result = function(*args, **kwargs)
        for position, output in enumerate(result if isinstance(result, tuple) else [result]):
            save(f"{prefix}/output/{position}", output)
            if not output.stop_gradient:
                output.register_hook(functools.partial(save, f"{prefix}/output_grad/{position}"))
        return result

    spies: dict[str, Any] = {
        name: functools.partial(call, function)
        for name, function in vars(_ops).items()
        if name in OPS
    }
    public = {name: spy for name, spy in spies.items() if OPS[name].module == functional.__name__}
    with mock.patch.multiple(_ops, **spies), mock.patch.multiple(functional, **public):
        yield
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **arrays)
