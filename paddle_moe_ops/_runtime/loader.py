"""Finds or compiles the kernels that suit the running Paddle, and loads them."""

from __future__ import annotations

import functools
import os
import sys
import tempfile
from pathlib import Path

from paddle_moe_ops._build import extension
from paddle_moe_ops._build.toolchain import BuildError

_INSTALLED = Path(__file__).parent.parent / extension.LIBRARY_FOLDER


def cache_folder() -> Path:
    if folder := os.environ.get("PADDLE_MOE_OPS_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "paddle_moe_ops"


def _say(message: str) -> None:
    print(f"paddle_moe_ops: {message}", file=sys.stderr, flush=True)


def _compile_once(target: extension.Target, library: Path) -> None:
    """Of the processes that start together, one compiles and the others wait for it."""
    from filelock import FileLock, Timeout

    library.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(library.with_suffix(".lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        _say("waiting for another process to compile the kernels")
        lock.acquire()
    try:
        if library.exists():
            return
        if others := sorted(path.name for path in _INSTALLED.glob("*.so")):
            _say(
                f"the installed kernels ({', '.join(others)}) are for another Paddle, GPU or source"
            )
        _say(f"compiling the {target} once, into {library.parent}")
        with tempfile.TemporaryDirectory() as objects:
            extension.build(target, Path(objects), library)
    finally:
        lock.release()


def find_library(target: extension.Target) -> Path:
    for folder in (_INSTALLED, cache_folder()):
        if library := target.find_in(folder):
            return library
    library = cache_folder() / target.library_name
    try:
        _compile_once(target, library)
    except OSError as error:
        raise BuildError(
            f"paddle_moe_ops cannot write its kernels to {library.parent}: {error}. "
            "Set PADDLE_MOE_OPS_CACHE to a writable folder."
        ) from error
    return library


@functools.cache
def load_kernels() -> Path:
    """Registers the operators with Paddle, and returns the library that holds them."""
    library = find_library(extension.running_target())
    from paddle.utils.cpp_extension import load_op_meta_info_and_register_op

    load_op_meta_info_and_register_op(str(library))
    return library
