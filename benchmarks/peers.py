"""Calls into the other libraries. Each imports on first use, so that a missing one is just reported."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from benchmarks.workload import Tensor


def _import_without_parents(name: str) -> Any:
    """Skips the parent packages' __init__ files, which need parts that the benchmark does not."""
    parts = name.split(".")
    if parts[0] not in sys.modules:
        spec = importlib.util.find_spec(parts[0])
        if spec is None or not spec.submodule_search_locations:
            raise ModuleNotFoundError(f"No module named {parts[0]!r}")
        root = Path(spec.submodule_search_locations[0])
        for depth in range(1, len(parts)):
            parent = ModuleType(".".join(parts[:depth]))
            parent.__path__ = [str(root.joinpath(*parts[1:depth]))]
            sys.modules[parent.__name__] = parent
    return importlib.import_module(name)


def _transformer_engine() -> Any:
    return _import_without_parents("transformer_engine.pytorch.triton.permutation")


def _int32(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.int32, device="cuda")


def sonic_top_k(scores: Tensor, k: int) -> Tensor:
    from sonicmoe.functional.forward import _topk_fwd

    ids = _int32(len(scores), k)
    weights = torch.empty(ids.shape, device="cuda")
    _topk_fwd(scores, k, weights, ids, is_softmax_over_topk=True, norm_topk_probs=False)
    return ids


def sonic_index(ids: Tensor, experts: int) -> tuple[Tensor, Tensor]:
    """Returns each pair's row and each row's token."""
    from sonicmoe.functional.triton_kernels import TC_topk_router_metadata_triton

    tokens, pairs, rows = (_int32(ids.numel()) for _ in range(3))
    TC_topk_router_metadata_triton(
        ids, experts, _int32(experts), _int32(experts + 1), tokens, pairs, rows
    )
    return rows.view(ids.shape), tokens


def te_index(mask: Tensor) -> Tensor:
    return _transformer_engine().make_row_id_map(mask, *mask.shape)


def te_permute(x: Tensor, row_map: Tensor, rows: int) -> Tensor:
    """row_map is [tokens, 2 * n + 1]: each token's rows first, and their number last."""
    permute = _transformer_engine().permute_with_mask_map
    return permute(
        x, row_map, None, None, None, len(x), row_map.shape[1] // 2, rows, x.shape[1], None
    )[0]


def liger_rms_norm(x: Tensor, scale: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    forward = _import_without_parents("liger_kernel.ops.rms_norm").rms_norm_forward
    y, _, invvar, *_ = forward(x, scale, epsilon, 0.0, "gemma", None)
    return y, invvar


def quack_rms_norm(x: Tensor, scale: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    from quack.rmsnorm import rmsnorm_fwd

    y, _, invvar = rmsnorm_fwd(x, scale, eps=epsilon, store_rstd=True)
    return y, invvar


def quack_rms_norm_grad(
    x: Tensor, scale: Tensor, invvar: Tensor, y_grad: Tensor
) -> tuple[Tensor, Tensor]:
    from quack.rmsnorm import rmsnorm_bwd

    x_grad, scale_grad, *_ = rmsnorm_bwd(x, scale, y_grad, invvar)
    return x_grad, scale_grad
