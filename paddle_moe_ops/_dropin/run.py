"""Runs a program as `python` would, with `install` called when it first imports Paddle.

Any earlier, and the environment variables that it sets for Paddle would come too late.
"""

from __future__ import annotations

import importlib
import importlib.abc
import multiprocessing.spawn
import os
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from paddle_moe_ops._dropin.install import PROVIDED_MODULES, install
from paddle_moe_ops._dropin.model_hook import AccelerateModels

# Ours are here because `install` cannot run while one of them is half imported.
_OWN = [f"paddle_moe_ops.{name}" for name in ("compat", "distributed", "incubate")]
_TRIGGERS = ("paddle", *PROVIDED_MODULES, *_OWN)


class _InstallOnImport(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _TRIGGERS:
            return None
        # The true spec, for programs that only ask where Paddle is.
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = self
        return spec

    def exec_module(self, placeholder: ModuleType) -> None:
        sys.meta_path.remove(self)
        del sys.modules[placeholder.__name__]
        try:
            install()
        except ImportError as error:
            # The program might catch it, and go on without these operators.
            raise SystemExit(f"paddle_moe_ops run: {error}") from error
        importlib.import_module(placeholder.__name__)

    def __reduce__(self) -> tuple[Any, ...]:
        return _install_on_import, ()


def _install_on_import() -> None:
    hook = _InstallOnImport()
    sys.meta_path.insert(0, hook)
    # A spawned process, such as a rank of paddle.distributed.spawn, unpickles this data before it
    # imports the program.
    prepare = multiprocessing.spawn.get_preparation_data
    multiprocessing.spawn.get_preparation_data = lambda name: {**prepare(name), __name__: hook}


def run(
    program: str,
    arguments: Sequence[str],
    is_module: bool,
    accelerator: AccelerateModels | None = None,
) -> None:
    if "paddle" in sys.modules:
        install()
    else:
        _install_on_import()
    if accelerator:
        accelerator.start()
    sys.argv = [program, *arguments]
    if is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        if not getattr(sys.flags, "safe_path", False):
            sys.path[0] = os.path.dirname(os.path.realpath(program))
        runpy.run_path(os.path.abspath(program), run_name="__main__")
    if accelerator:
        accelerator.require_a_model()
