"""Asks the NVIDIA driver for its CUDA version and the visible GPUs.

A child process asks, since CUDA does not survive a fork: a process that has initialised it cannot
hand it to its children, and such a child would see no GPU.
"""

from __future__ import annotations

import ctypes
import functools
import subprocess
import sys
from typing import NamedTuple

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # of CUdevice_attribute


class Driver(NamedTuple):
    version: tuple[int, int]  # the newest CUDA that it supports
    gpus: tuple[int, ...]  # distinct compute capabilities, such as 90


@functools.cache
def find() -> Driver | None:
    """None if no GPU is visible."""
    printed = subprocess.run([sys.executable, "-S", __file__], stdout=subprocess.PIPE).stdout
    if not printed:
        return None
    version, *gpus = map(int, printed.split())
    return Driver((version // 1000, version % 1000 // 10), tuple(sorted(set(gpus))))


def _print_version_and_gpus() -> None:
    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        if status := getattr(cuda, function)(ctypes.byref(answer), *arguments):
            sys.exit(f"paddle_moe_ops: {function} failed with CUDA error {status}")
        return answer.value

    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return
    if cuda.cuInit(0):
        return
    gpus = [
        10 * ask("cuDeviceGetAttribute", _CAPABILITY_MAJOR, device)
        + ask("cuDeviceGetAttribute", _CAPABILITY_MINOR, device)
        for device in (ask("cuDeviceGet", index) for index in range(ask("cuDeviceGetCount")))
    ]
    if gpus:
        print(ask("cuDriverGetVersion"), *gpus)


if __name__ == "__main__":
    _print_version_and_gpus()
