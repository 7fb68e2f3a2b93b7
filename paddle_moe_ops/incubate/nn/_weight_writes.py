"""Tells the copy of a weight when Paddle is about to write to the weight's memory.

Memory is known by its allocation, so the write may go through any view or buffer.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from paddle import Tensor

from paddle_moe_ops._runtime.paddle_internals import (
    allocation_of,
    before_writes,
    may_be_larger,
    on_sharing,
    wrap,
)

_READ_WHOLE = 8 << 20  # bytes, which a GPU reads in the time of a launch


class Watcher(Protocol):
    def on_write(self) -> None: ...
    def before_replay(self) -> None: ...


@dataclass
class Capture:
    """A CUDA graph's replays run none of the Python that it captured, so this stands in for it."""

    written: set[int] = field(default_factory=set)  # allocations
    read: set[Watcher] = field(default_factory=set)
    made: list[Watcher] = field(default_factory=list)  # which hold nothing until a replay


_watchers: dict[int, weakref.WeakSet[Watcher]] = {}
_captures: list[Capture] = []  # the one that is running, if any
_shared: set[int] = set()  # allocations that other code may write to at any time


def watch(weight: Tensor, watcher: Watcher) -> None:
    """Until the next write."""
    _install()
    if address := allocation_of(weight):
        _watchers.setdefault(address, weakref.WeakSet()).add(watcher)


def must_be_read_whole(weight: Tensor) -> bool:
    """Whether samples will not do, or would save nothing."""
    is_small = math.prod(weight.shape) * weight.element_size() <= _READ_WHOLE
    return is_small or allocation_of(weight) in _shared


def running_capture() -> Capture | None:
    return _captures[-1] if _captures else None


def _tell(address: int) -> None:
    for watcher in list(_watchers.pop(address, ())):
        watcher.on_write()


def _announce(targets: Any) -> None:
    for target in targets.values() if isinstance(targets, dict) else targets:
        if isinstance(target, (list, tuple, dict)):
            _announce(target)
        elif address := allocation_of(target):
            if address in _watchers:
                _tell(address)
            if _captures:
                _captures[-1].written.add(address)


def _share(tensor: Any) -> None:
    if (address := allocation_of(tensor)) and may_be_larger(tensor, _READ_WHOLE):
        _shared.add(address)
        _tell(address)


def _capture_begin(original: Callable[..., Any], graph: Any, *given: Any, **named: Any) -> None:
    original(graph, *given, **named)
    _captures[:] = [Capture()]


def _capture_end(original: Callable[..., Any], graph: Any) -> None:
    graph.moe_ops_capture = capture = _captures.pop() if _captures else None
    for watcher in capture.made if capture else ():
        watcher.on_write()
    original(graph)


def _replay(original: Callable[..., Any], graph: Any) -> None:
    capture = getattr(graph, "moe_ops_capture", None)
    for watcher in capture.read if capture else ():
        watcher.before_replay()
    original(graph)
    # A graph that was captured before the first `watch` may write anywhere.
    for address in _watchers.keys() & capture.written if capture else list(_watchers):
        _tell(address)


def _run_program(original: Callable[..., Any], *given: Any, **named: Any) -> Any:
    """An Executor's scope may share any parameter's memory."""
    for address in list(_watchers):
        _tell(address)
    return original(*given, **named)


@functools.cache
def _install() -> None:
    before_writes(_announce)
    wrap("capture_begin", _capture_begin)
    wrap("capture_end", _capture_end)
    wrap("replay", _replay)
    wrap("executor", _run_program)


on_sharing(_share)  # now, as a weight may be shared before its first use
