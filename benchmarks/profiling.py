"""Where a piece of work spends its time and its memory."""

from __future__ import annotations

import re
import statistics

import torch

from benchmarks.timing import Work

_REPLAYS = 120  # the first half brings the GPU to its power limit


def peak_bytes(work: Work) -> int:
    """The most that the work holds at once, its results included and its inputs not."""
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    work()
    return int(torch.cuda.max_memory_allocated() - before)


def _short_name(kernel: str) -> str:
    """Generic kernels are known by the GEMM or the functor that they run. GEMMs add their pass."""
    generic = r"(?:Sm90GemmKernel<[\w:]+, |ForEach\w*Kernel<)(?:[\w() ]+::)*(\w+)"
    for pattern in (generic, r"\w+Kernel"):
        if "pmo::" in kernel and (found := re.search(pattern, kernel)):
            return " ".join([found[found.lastindex or 0], *re.findall(r"pass::(\w+)", kernel)[:1]])
    return "memset" if "memset" in kernel.lower() else "torch"


def kernel_us(replay: Work) -> list[tuple[str, float]]:
    """Each kernel in turn. They overlap, so each is charged from the end of the one before."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(_REPLAYS):
            replay()
        torch.cuda.synchronize()
    events = [event for event in profile.events() if event.device_type.name == "CUDA"]
    events.sort(key=lambda event: event.time_range.end)
    count = round(len(events) / _REPLAYS)
    events = events[-count * (_REPLAYS // 2) - 1 :]
    times = [b.time_range.end - a.time_range.end for a, b in zip(events, events[1:])]
    return [
        (_short_name(event.name), round(statistics.median(times[i::count]), 1))
        for i, event in enumerate(events[-count:])
    ]
