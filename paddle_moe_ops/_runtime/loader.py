"""Finds or compiles the kernels that suit the running Paddle, and loads them."""

from __future__ import annotations

import functools
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from paddle_moe_ops._build import BuildError, compiler, extension, gpu_code, toolchain
from paddle_moe_ops._build.gpu_code import GpuCode

_INSTALLED = Path(__file__).parent.parent / extension.LIBRARY_FOLDER


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "paddle_moe_ops"
    return Path(os.path.expanduser(os.environ.get("PADDLE_MOE_OPS_CACHE") or default)).resolve()


def _say(message: str) -> None:
    print(f"paddle_moe_ops: {message}", file=sys.stderr, flush=True)


def _explain_compile(target: extension.Target) -> None:
    """Says why the libraries that exist are not used."""
    installed = sorted(_INSTALLED.glob("*.so"))
    for library in [*installed, *target.libraries_in(cache_folder())]:
        if not compiler.is_intact(library):
            _say(f"{library} is damaged")
        elif library in installed:
            _say(f"the installed {library.name} is for another Paddle, GPU, driver or source")


def _compile_once(target: extension.Target, tools: toolchain.Toolchain, library: Path) -> None:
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
        if compiler.is_intact(library):
            return
        _explain_compile(target)
        _say(f"compiling the {target} once, into {library.parent}")
        with tempfile.TemporaryDirectory() as objects:
            extension.build(tools, Path(objects), library)
    finally:
        lock.release()


def _find_built(target: extension.Target, accepts: Callable[[GpuCode], bool]) -> Path | None:
    return target.find_in(_INSTALLED, accepts) or target.find_in(cache_folder(), accepts)


def _without_compiler(target: extension.Target, error: BuildError) -> Path:
    """A machine that cannot compile may use a wheel's kernels, or a cache that another filled."""
    if library := _find_built(target, GpuCode.is_ideal):
        return library
    if library := _find_built(target, GpuCode.is_usable):
        _say(f"using {library}, which is not native to this GPU and may be slower. {error}")
        return library
    _explain_compile(target)
    raise error


def find_library(target: extension.Target) -> Path:
    if target.cuda:
        gpu_code.served_gpus()  # raises if no library could run on the visible GPUs
    if library := target.find_in(_INSTALLED, GpuCode.is_ideal):
        return library
    try:
        tools = toolchain.find(target.cuda)
    except BuildError as error:
        return _without_compiler(target, error)
    wanted = tools.gpu_code

    def is_as_good(code: GpuCode) -> bool:
        return (
            wanted is not None and code.nvcc == wanted.nvcc and (code == wanted or code.is_ideal())
        )

    if library := _find_built(target, is_as_good):
        return library
    library = cache_folder() / target.library_name(wanted)
    try:
        _compile_once(target, tools, library)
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
