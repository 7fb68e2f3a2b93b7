"""The other libraries. Each is imported on first use, so that a missing one is only reported."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

import torch

from benchmarks.workload import Tensor


def _skip_init_files(root: str, *subpackages: str) -> None:
    """Registers these packages as empty ones, since they need parts that the benchmark does not."""
    spec = importlib.util.find_spec(root)
    if spec is None or not spec.submodule_search_locations:
        raise ModuleNotFoundError(f"No module named {root!r}")
    for name in (root, *(f"{root}.{subpackage}" for subpackage in subpackages)):
        folder = Path(spec.submodule_search_locations[0], *name.split(".")[1:])
        empty = ModuleSpec(name, None, is_package=True)
        empty.submodule_search_locations = [str(folder)]
        sys.modules[name] = importlib.util.module_from_spec(empty)


@functools.cache
def _transformer_engine() -> Any:
    _skip_init_files("transformer_engine", "common", "pytorch", "pytorch.triton")
    return importlib.import_module("transformer_engine.pytorch.triton.permutation")


@functools.cache
def _liger() -> Any:
    _skip_init_files("liger_kernel", "ops")
    # Liger would import peft, which fails beside a Transformer Engine without its compiled core.
    sys.modules["peft"] = None  # type: ignore[assignment]
    return importlib.import_module("liger_kernel.ops.rms_norm")


def _int32(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.int32, device="cuda")


def sonic_top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Returns the ids, and the softmax over their scores."""
    from sonicmoe.functional.forward import _topk_fwd

    ids = _int32(len(scores), k)
    weights = torch.empty(ids.shape, device="cuda")
    _topk_fwd(scores, k, weights, ids, is_softmax_over_topk=True, norm_topk_probs=False)
    return ids, weights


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


def te_permute(
    x: Tensor,
    row_map: Tensor,
    rows: int,
    probs: Tensor = None,
    scales: Tensor = None,
    pad_offsets: Tensor = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the rows, their scales and their probabilities.

    row_map is [tokens, 2 * n + 1]: each token's rows first, and their number last.
    """
    sizes = (
        len(x),
        row_map.shape[1] // 2,
        rows,
        x.shape[1],
        None if scales is None else scales.shape[1],
    )
    y, y_scales, y_probs = _transformer_engine().permute_with_mask_map(
        x, row_map, probs, scales, pad_offsets, *sizes
    )
    return y, y_scales, y_probs


def te_unpermute(y: Tensor, row_map: Tensor, probs: Tensor) -> tuple[Tensor]:
    unpermute = _transformer_engine().unpermute_with_mask_map
    return (unpermute(y, row_map, probs, None, None, *probs.shape, y.shape[1])[0],)


def liger_rms_norm(x: Tensor, scale: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    forward = _liger().rms_norm_forward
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
