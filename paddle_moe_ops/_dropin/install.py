"""Puts this package's operators where existing model code looks for them."""

from __future__ import annotations

import dataclasses
import importlib
import sys
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any

# The names are Paddle 3.3.1's. An older Paddle gains those that it lacks.
_FUNCTIONS = {
    "paddle.incubate.nn.functional": (
        "batched_gemm",
        "build_src_rank_and_local_expert_id",
        "cal_aux_loss",
        "expand_modality_expert_id",
        "fp8_gemm_blockwise",
        "fp8_quant_blockwise",
        "fused_act_dequant",
        "fused_rms_norm_ext",
        "fused_stack_transpose_quant",
        "fused_swiglu_weighted_bwd",
        "fused_transpose_split_quant",
        "fused_transpose_wlch_split_quant",
        "fused_weighted_swiglu_act_quant",
        "int_bincount",
        "moe_combine",
        "moe_combine_no_weight",
        "moe_gate_dispatch",
        "moe_gate_dispatch_and_quant",
        "moe_gate_dispatch_partial_nosoftmaxtopk",
        "moe_gate_dispatch_permute",
    ),
    "paddle.nn.functional": ("moe_permute", "moe_unpermute"),
    "paddle._C_ops": (
        "cal_aux_loss_grad",
        "fused_rms_norm_ext_grad",
        "moe_combine_grad",
        "moe_combine_no_weight_grad",
        "moe_gate_dispatch_grad",
        "moe_gate_dispatch_partial_nosoftmaxtopk_grad",
        "moe_gate_dispatch_permute_grad",
    ),
}
PROVIDED_MODULES = ("FusedQuantOps", "TokenDispatcherUtils")
_ABSENT = object()


@dataclasses.dataclass(frozen=True)
class _Patch:
    namespace: dict[str, Any]
    name: str
    old: Any
    new: Any


_applied: list[_Patch] = []


def _replaced() -> dict[Any, Any]:
    from paddle_moe_ops._runtime.fallback import REPLACED

    return REPLACED


def _patches() -> Iterator[_Patch]:
    from paddle_moe_ops import compat
    from paddle_moe_ops.incubate.nn import functional

    for module_name, names in _FUNCTIONS.items():
        namespace = vars(importlib.import_module(module_name))
        for name in names:
            new = getattr(functional, name)
            yield _Patch(namespace, name, namespace.get(name, _ABSENT), new)
            # Some code imports a function from the file that defines it.
            for home in (f"{module_name}.{name}", f"{module_name}.fp8"):
                if hasattr(file := sys.modules.get(home), name):
                    yield _Patch(vars(file), name, getattr(file, name), new)
    for name in PROVIDED_MODULES:
        yield _Patch(sys.modules, name, sys.modules.get(name, _ABSENT), getattr(compat, name))


def _early_bindings(patches: list[_Patch]) -> Iterator[str]:
    """The globals of other modules that hold what the patches replace."""
    replaced = [patch.old for patch in patches if patch.old not in (None, patch.new)]
    for patch in patches:
        if isinstance(patch.old, ModuleType) and patch.old is not patch.new:
            replaced += [vars(patch.old).get(name, _ABSENT) for name in patch.new.__all__]
    identities = set(map(id, replaced)) - {id(_ABSENT)}
    # Model code sets a name to None if its import fails.
    unavailable = {patch.name for patch in patches if patch.old is _ABSENT}
    for module_name, module in list(sys.modules.items()):
        package = module_name.partition(".")[0]
        if package not in ("paddle", "paddle_moe_ops", *PROVIDED_MODULES) and issubclass(
            type(module), ModuleType
        ):
            # Plain attribute access would wake a lazily loaded module.
            for name, value in list(object.__getattribute__(module, "__dict__").items()):
                if id(value) in identities or (value is None and name in unavailable):
                    yield f"{module_name}.{name}"


def install() -> None:
    """Makes code that is imported from now on use this package's operators.

    It replaces the MoE and FP8 functions of `paddle.incubate.nn.functional` and
    `paddle.nn.functional` and their gradients in `paddle._C_ops`, and provides the modules
    `TokenDispatcherUtils` and `FusedQuantOps`. A second call does nothing. A call with a
    distributed tensor still goes to Paddle's own function.

    Warns:
        RuntimeWarning: If a module has already imported one of the old names, and so keeps it.
    """
    # Before the check, since under `run` this imports Paddle, which calls `install` again.
    patches = list(_patches())
    if _applied:
        return
    early = sorted(_early_bindings(patches))
    for patch in patches:
        patch.namespace[patch.name] = patch.new
        if callable(patch.old) and patch.old is not patch.new:
            _replaced().setdefault(patch.new, patch.old)
    _applied.extend(patches)
    if early:
        warnings.warn(
            f"paddle_moe_ops.install: these names were bound before the call, and do not use "
            f"paddle_moe_ops: {', '.join(early)}. Call install() before importing the model.",
            RuntimeWarning,
            stacklevel=2,
        )


def uninstall() -> None:
    """Undoes `install`. A name that was imported or replaced in between stays as it is."""
    while _applied:
        patch = _applied.pop()
        _replaced().pop(patch.new, None)
        if patch.namespace.get(patch.name) is not patch.new:
            continue
        if patch.old is _ABSENT:
            del patch.namespace[patch.name]
        else:
            patch.namespace[patch.name] = patch.old
