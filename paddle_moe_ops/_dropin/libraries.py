"""Provides the libraries of Paddle's stack that are absent, and puts our ops into the others.

A real library is changed only once the program imports it, since that may start CUDA.
"""

from __future__ import annotations

import functools
import importlib.abc
import importlib.util
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

from paddle_moe_ops._dropin.patches import Patch, apply
from paddle_moe_ops.compat import deep_ep, deep_gemm, paddlefleet_ops
from paddle_moe_ops.compat._lacking import lacks
from paddle_moe_ops.compat.paddlefleet_ops import _quant, _swiglu, _tokens

_FLEET, _FP8 = "paddlefleet_ops", "paddle.incubate.fp8"
_PADDLES_DEEP_EP = "paddle.distributed.communication.deep_ep"
_DEEPSEEK = "paddleformers.cli.train.deepseek_v3_pretrain"
# Its index tables are no kernels of ours, and it knows best what it bundles.
_FLEET_OPS = [*_quant.__all__, *_swiglu.__all__, *_tokens.__all__]
_GEMMS = [name for name in vars(deep_gemm) if "gemm" in name]


def _is_installed(name: str) -> bool:
    if name in sys.modules:
        return sys.modules[name] is not None
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin is not None  # a bare folder has no origin


def _provide(name: str, module: ModuleType) -> Iterator[Patch]:
    yield Patch.of(sys.modules, name, module)
    for key, child in vars(module).items():
        ours = isinstance(child, ModuleType) and child.__name__.startswith("paddle_moe_ops.")
        if ours and not key.startswith("_"):
            yield from _provide(f"{name}.{key}", child)


def _provide_in_paddle(name: str, module: ModuleType) -> Iterator[Patch]:
    parent, _, child = name.rpartition(".")
    yield Patch.of(vars(importlib.import_module(parent)), child, module)
    yield from _provide(name, module)


def provide_absent() -> Iterator[Patch]:
    if not _is_installed(_FLEET):
        yield from _provide(_FLEET, paddlefleet_ops)
    if not _is_installed(_FP8):
        package = importlib.util.module_from_spec(ModuleSpec(_FP8, None, is_package=True))
        vars(package).update(deep_gemm=deep_gemm, __all__=["deep_gemm"])
        yield from _provide_in_paddle(_FP8, package)
    if not _is_installed(_PADDLES_DEEP_EP):
        yield from _provide_in_paddle(_PADDLES_DEEP_EP, deep_ep)


def _ours_first(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    """Ours raises TypeError, before any work, for a keyword, recipe or dtype that it lacks."""

    @functools.wraps(ours)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return ours(*arguments, **keywords)
        except TypeError:
            return theirs(*arguments, **keywords)

    return call


def _replace(real: Any, ours: ModuleType, names: list[str]) -> Iterator[Patch]:
    for name in filter(vars(real).__contains__, names):
        yield Patch.of(vars(real), name, _ours_first(getattr(ours, name), vars(real)[name]))


def _into_deep_gemm(real: ModuleType) -> Iterator[Patch]:
    yield from _replace(real, deep_gemm, _GEMMS)
    if theirs := vars(real).get("set_num_sms"):

        def set_num_sms(num_sms: int) -> None:
            theirs(num_sms)
            deep_gemm.set_num_sms(num_sms)

        yield Patch.of(vars(real), "set_num_sms", set_num_sms)


def _into_paddlefleet_ops(real: ModuleType) -> Iterator[Patch]:
    yield from _replace(real, paddlefleet_ops, _FLEET_OPS)
    if bundled := vars(real).get("deep_gemm"):
        yield from _into_deep_gemm(bundled)
    else:  # it leaves DeepGEMM out on GPUs before Hopper
        yield Patch.of(vars(real), "deep_gemm", deep_gemm)
        yield from _provide(f"{real.__name__}.deep_gemm", deep_gemm)
        yield Patch.of(vars(real), "is_deep_gemm_available", paddlefleet_ops.is_deep_gemm_available)


def _into_deepseek(module: ModuleType) -> Iterator[Patch]:
    """It takes only `extensions.ops` from PaddleFleet, whose presence would change other code."""
    fleet = SimpleNamespace(extensions=SimpleNamespace(ops=paddlefleet_ops))
    if "paddlefleet" in vars(module):
        yield Patch.of(vars(module), "paddlefleet", fleet)


_CHANGES: dict[str, Callable[[ModuleType], Iterator[Patch]]] = {
    _FLEET: _into_paddlefleet_ops,
    "paddlefleet.ops": _into_paddlefleet_ops,  # its earlier name
    f"{_FP8}.deep_gemm": _into_deep_gemm,
    f"{_DEEPSEEK}.moe_layer": _into_deepseek,
    f"{_DEEPSEEK}.moe_utils": _into_deepseek,
}


def change_imported() -> Iterator[Patch]:
    for name, change in _CHANGES.items():
        if module := sys.modules.get(name):
            yield from change(module)


class _ThenChange(importlib.abc.Loader):
    """Stands for a module's loader, until the module is run."""

    def __init__(self, spec: ModuleSpec, loader: importlib.abc.Loader) -> None:
        self._spec, self._loader = spec, loader

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        apply(list(_CHANGES[self._spec.name](module)))


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        parent, _, child = name.rpartition(".")
        # `from x import y` drops x's own AttributeError, but comes here first.
        for ours in (paddlefleet_ops, deep_gemm, deep_ep):
            if sys.modules.get(parent) is ours and target is None:
                raise ModuleNotFoundError(lacks(ours.__name__.rpartition(".")[2], child))
        if name not in _CHANGES:
            return None
        others = [finder for finder in sys.meta_path if finder is not self]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            spec.loader = _ThenChange(spec, spec.loader)
        return spec


FINDER = _Finder()
