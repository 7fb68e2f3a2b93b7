"""The buffers that a layer can exchange its tokens through. A new one is a line in `_OPENERS`."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.checks import Checker
from paddle_moe_ops._runtime.dtypes import QUANT_BLOCK

from ._buffer import Buffer
from ._collectives import Group

_DEEP_EP_MODULES = ("paddlefleet_ops.deep_ep", "paddle.distributed.communication.deep_ep")
# DeepEP's buffers take much memory, so all of a group's layers share the largest so far.
_deep_ep_buffers: dict[Group, Any] = {}


@dataclass(frozen=True)
class Dispatcher:
    """A `Buffer`, the dtype of its ids, and further options for its first `dispatch`."""

    buffer: Any
    ids_dtype: paddle.dtype
    options: dict[str, Any]


def _all_to_all(check: Checker, group: Group, x: Tensor) -> Dispatcher:
    return Dispatcher(Buffer(group), paddle.int32, {"combine_dtype": x.dtype})


def _deep_ep_buffer_class(check: Checker) -> Any:
    reasons = []
    for name in _DEEP_EP_MODULES:
        try:
            if (found := importlib.import_module(name).Buffer) is not Buffer:
                return found
            reasons.append(f"{name}: it is the one that paddle_moe_ops.install() provides")
        except (ImportError, RuntimeError) as error:  # the latter for a GPU that it lacks
            reasons.append(f"{name}: {error}")
    raise RuntimeError(
        f"{check.caller}: dispatcher='deep_ep' needs a Paddle or paddlefleet_ops that has DeepEP "
        f"({'; '.join(reasons)}). dispatcher='all_to_all' needs neither."
    )


def _deep_ep(check: Checker, group: Group, x: Tensor) -> Dispatcher:
    if x.dtype != paddle.bfloat16:
        check.refuse("x", "be bfloat16 for dispatcher='deep_ep'", str(x.dtype))
    library, ranks, row_bytes = _deep_ep_buffer_class(check), group.nranks, 2 * x.shape[1]
    configs = library.get_dispatch_config(ranks), library.get_combine_config(ranks)
    nvl = max(config.get_nvl_buffer_size_hint(row_bytes, ranks) for config in configs)
    rdma = max(config.get_rdma_buffer_size_hint(row_bytes, ranks) for config in configs)
    buffer = _deep_ep_buffers.get(group)
    if buffer is None or buffer.num_nvl_bytes < nvl or buffer.num_rdma_bytes < rdma:
        buffer = _deep_ep_buffers[group] = library(group, nvl, rdma)
    return Dispatcher(buffer, paddle.int64, {})


_OPENERS: dict[str, Callable[[Checker, Group, Tensor], Dispatcher]] = {
    "all_to_all": _all_to_all,
    "deep_ep": _deep_ep,
}


def checked_dispatcher(check: Checker, name: Any, group: Group | None, fp8_width: int) -> str:
    """`fp8_width` is H if rows travel in FP8, and else 0."""
    if check.text("dispatcher", name) not in _OPENERS:
        check.refuse("dispatcher", f"be one of {list(_OPENERS)}", name, ValueError)
    if name == "deep_ep" and group is not None:
        _deep_ep_buffer_class(check)
        if fp8_width % QUANT_BLOCK:
            rule = f"be a multiple of {QUANT_BLOCK} for fp8_dispatch through DeepEP"
            check.refuse("hidden_size", rule, fp8_width, ValueError)
    return str(name)


def open_dispatcher(check: Checker, name: str, group: Group, x: Tensor) -> Dispatcher:
    return _OPENERS[name](check, group, x)
