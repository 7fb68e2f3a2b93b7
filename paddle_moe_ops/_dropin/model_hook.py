"""`run --accelerate`: converts each paddleformers model as its constructor returns.

The hook waits for the program to import paddleformers, since that imports Paddle.
"""

from __future__ import annotations

import importlib.abc
import multiprocessing.spawn
import sys
import threading
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# It defines the metaclass of every model.
_MODULE = "paddleformers.transformers.utils"


class AccelerateModels(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    _loader: Any

    def __init__(self, fp8: str | None) -> None:
        self._fp8, self._used = fp8, False
        self._building = threading.local()

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        prepare = multiprocessing.spawn.get_preparation_data

        def with_hook(name: str) -> dict[str, Any]:
            self._used = True  # the models may be the child's alone
            return {**prepare(name), __name__: self}

        multiprocessing.spawn.get_preparation_data = with_hook

    def __reduce__(self) -> tuple[Any, ...]:
        return _start_in_child, (self._fp8,)

    def require_a_model(self) -> None:
        if not self._used:
            raise SystemExit(
                "paddle_moe_ops run: --accelerate changed nothing, since the program built no "
                "paddleformers MoE model"
            )

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != _MODULE or not (spec := PathFinder.find_spec(name, path)):
            return None
        self._loader, spec.loader = spec.loader, self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        construct = module.InitTrackerMeta.__call__

        def construct_and_convert(kind: type, /, *arguments: Any, **named: Any) -> Any:
            if getattr(self._building, "outer", False):
                return construct(kind, *arguments, **named)
            self._building.outer = True
            try:
                return self._convert(construct(kind, *arguments, **named))
            finally:
                self._building.outer = False

        module.InitTrackerMeta.__call__ = construct_and_convert

    def _convert(self, model: Any) -> Any:
        from paddle.nn import Layer

        from paddle_moe_ops._dropin.accelerate import accelerate
        from paddle_moe_ops._dropin.blocks import is_block, is_pipeline_stage

        # A dense model, such as a teacher or a reward model, may stand beside the MoE one.
        if isinstance(model, Layer) and (
            is_pipeline_stage(model) or any(map(is_block, model.sublayers()))
        ):
            try:
                names = accelerate(model, self._fp8)
            except ValueError as error:
                # The program might catch it, and go on without the fused experts.
                raise SystemExit(str(error)) from error
            print(
                f"paddle_moe_ops run: accelerated {', '.join(names) or 'no block of this stage'}",
                file=sys.stderr,
            )
            self._used = True
        return model


def _start_in_child(fp8: str | None) -> None:
    AccelerateModels(fp8).start()
