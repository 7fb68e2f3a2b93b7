"""How GPU work is timed."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping
from typing import Any

import torch

Work = Callable[[], Any]

_FLUSH_BYTES = 256 << 20
_COPY_BYTES = 1 << 30
_WARM_UP_US, _TURN_US = 500_000, 60_000


def capture(work: Work) -> tuple[Work, Any]:
    """Returns the replay of a CUDA graph of `work`, and the outputs of one replay."""
    for _ in range(2):  # compiles and autotunes
        work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = work()
    graph.replay()
    return graph.replay, outputs


def median_us(works: Mapping[str, Work], repeats: int) -> dict[str, float]:
    """Times the works in turn, each from an L2 cache that has just been overwritten."""
    flush = torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    events: dict[str, list[Any]] = {name: [] for name in works}
    # The first half only warms up: work runs slower for a while after memory has been freed.
    for _ in range(2 * repeats):
        for name, work in works.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            flush.fill_(1)
            start.record()
            work()
            end.record()
            events[name].append((start, end))
    torch.cuda.synchronize()
    return {
        name: 1000 * statistics.median(start.elapsed_time(end) for start, end in pairs[repeats:])
        for name, pairs in events.items()
    }


def _mean_us(work: Work, calls: int) -> Callable[[], float]:
    """Queues the calls. The result can be asked for once they have run."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(calls):
        work()
    end.record()
    return lambda: float(1000 * start.elapsed_time(end) / calls)


def sustained_us(works: Mapping[str, Work], rounds: int) -> dict[str, float]:
    """Times the works at the GPU's power limit. Turns are long, so each sets its own clock."""
    calls = {name: round(_TURN_US / us) + 1 for name, us in median_us(works, 1).items()}
    warm_up = _WARM_UP_US // (_TURN_US * len(works)) + 1
    turns: dict[str, list[Callable[[], float]]] = {name: [] for name in works}
    for index in range(warm_up + rounds):
        # Each follows different ones, and so inherits different clocks.
        for name in list(works)[:: 1 if index % 2 else -1]:
            turns[name].append(_mean_us(works[name], calls[name]))
    torch.cuda.synchronize()
    return {name: statistics.median(us() for us in turns[name][warm_up:]) for name in works}


def rounded_us(works: Mapping[str, Work], repeats: int, sustained: bool) -> dict[str, float]:
    """The times to record. A sustained turn is long, so there are fewer of them."""
    times = sustained_us(works, repeats // 12 + 1) if sustained else median_us(works, repeats)
    return {name: round(us, 2) for name, us in times.items()}


def copy_bytes_per_us(repeats: int) -> float:
    """Bytes read plus bytes written. Not in a graph, where the same copy is a fifth slower."""
    source = torch.randint(0, 256, [_COPY_BYTES], dtype=torch.uint8, device="cuda")
    destination = torch.empty_like(source)
    return 2 * _COPY_BYTES / median_us({"copy": lambda: destination.copy_(source)}, repeats)["copy"]


def launch_floor_us(repeats: int) -> float:
    """What this method reports for a kernel that does nothing to speak of."""
    element = torch.zeros(1, device="cuda")
    return median_us({"floor": capture(element.zero_)[0]}, repeats)["floor"]
