"""Puts this package's operators where existing model code looks for them."""

from __future__ import annotations

import importlib
import inspect
import sys
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from paddle_moe_ops._dropin.patches import ABSENT, APPLIED, Patch, apply, undo_all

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
_WHOLE_MODULES = ("FusedQuantOps", "TokenDispatcherUtils")
PROVIDED_MODULES = (*_WHOLE_MODULES, "paddlefleet_ops")


def _globals(in_paddle: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    """The namespaces of Paddle's modules, or of those of the program."""
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        own = package in ("paddle", "paddle_moe_ops", *PROVIDED_MODULES)
        if (package == "paddle" if in_paddle else not own) and issubclass(type(module), ModuleType):
            # Plain attribute access would wake a lazily loaded module.
            yield name, object.__getattribute__(module, "__dict__")


def _function_patches(functional: ModuleType) -> list[Patch]:
    patches = [
        Patch.of(vars(importlib.import_module(module_name)), name, getattr(functional, name))
        for module_name, names in _FUNCTIONS.items()
        for name in names
    ]
    # Paddle's own files, which define these functions or call them, hold them too.
    ours = {id(p.old): p.new for p in patches if inspect.isfunction(p.old)}
    return patches + [
        Patch(namespace, name, value, ours[id(value)])
        for module_name, namespace in _globals(in_paddle=True)
        if module_name not in _FUNCTIONS
        for name, value in list(namespace.items())
        if id(value) in ours
    ]


def _early_bindings(patches: list[Patch]) -> Iterator[str]:
    """The globals of other modules that hold what the patches replace."""
    replaced = [patch.old for patch in patches if patch.old not in (None, patch.new)]
    for patch in patches:
        if patch.name in _WHOLE_MODULES and patch.old not in (None, ABSENT, patch.new):
            replaced += [vars(patch.old).get(name, ABSENT) for name in patch.new.__all__]
    identities = set(map(id, replaced)) - {id(ABSENT)}
    # Model code sets a name to None if its import fails. `fp8` is too common a name to tell.
    unavailable = {patch.name for patch in patches if patch.old is ABSENT} - {"fp8"}
    for module_name, namespace in _globals(in_paddle=False):
        for name, value in list(namespace.items()):
            if id(value) in identities or (value is None and name in unavailable):
                yield f"{module_name}.{name}"


def install() -> None:
    """Makes code that is imported from now on use this package's operators.

    It replaces the MoE and FP8 functions of `paddle.incubate.nn.functional` and
    `paddle.nn.functional` and their gradients in `paddle._C_ops`, and provides the modules
    `TokenDispatcherUtils`, `FusedQuantOps`, `paddlefleet_ops` and `paddle.incubate.fp8.deep_gemm`.
    Where the last two are installed, it replaces only the ops that it has, and never DeepEP.

    A second call does nothing. A call with a distributed tensor still goes to Paddle's function.

    Warns:
        RuntimeWarning: If a module has already imported one of the old names, and so keeps it.
    """
    # Before the check, since under `run` this imports Paddle, which calls `install` again.
    from paddle_moe_ops import compat
    from paddle_moe_ops._dropin import libraries
    from paddle_moe_ops._runtime.fallback import REPLACED
    from paddle_moe_ops.incubate.nn import functional

    if APPLIED:
        return
    functions = _function_patches(functional)
    patches = [
        *functions,
        *(Patch.of(sys.modules, name, getattr(compat, name)) for name in _WHOLE_MODULES),
        *libraries.change_imported(),
        *libraries.provide_absent(),
    ]
    early = sorted(_early_bindings(patches))
    apply(patches)
    REPLACED.update({p.new: p.old for p in functions if callable(p.old) and p.old is not p.new})
    sys.meta_path.insert(0, libraries.FINDER)
    if early:
        warnings.warn(
            f"paddle_moe_ops.install: these names were bound before the call, and do not use "
            f"paddle_moe_ops: {', '.join(early)}. Call install() before importing the model.",
            RuntimeWarning,
            stacklevel=2,
        )


def uninstall() -> None:
    """Undoes `install`. A name that was imported or replaced in between stays as it is."""
    if APPLIED:
        from paddle_moe_ops._dropin.libraries import FINDER
        from paddle_moe_ops._runtime.fallback import REPLACED

        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not FINDER]
        REPLACED.clear()
        undo_all()
