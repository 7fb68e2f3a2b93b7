"""Low-rank adapters on a layer's experts: adding, merging, and their file."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import paddle

from paddle_moe_ops._runtime.arrays import assign, dtype_of
from paddle_moe_ops._runtime.checks import Checker

from ._experts import Experts
from ._parameters import not_negative, positive
from .checkpoints._config import checked_path
from .checkpoints._files import Files
from .checkpoints._layouts import Shapes, Slot
from .checkpoints._read import check_slots, read_slots
from .checkpoints._state import is_routed, state_of
from .checkpoints._tensors import Tensors
from .checkpoints._write import save_slots

_ALPHA = Slot("lora_alpha", (1,), "lora_alpha")


def _owners(layer: Any) -> dict[str, Experts]:
    owners = {name: getattr(layer, name) for name in ("experts", "shared_experts")}
    return {name: experts for name, experts in owners.items() if experts is not None}


def _require_adapters(check: Checker, layer: Any) -> None:
    if not layer.experts.lora_rank:
        raise RuntimeError(f"{check.caller}: must follow add_lora, but the layer has no adapters")


def add(check: Checker, layer: Any, rank: int, alpha: float | None) -> None:
    rank = positive(check, "rank", rank)
    if (alpha := not_negative(check, "alpha", rank if alpha is None else alpha)) == 0:
        check.refuse("alpha", "be above 0", alpha, ValueError)
    if layer.experts.lora_rank:
        raise RuntimeError(f"{check.caller}: the layer has adapters already. merge_lora ends them.")
    base = dict(layer.named_parameters())
    for experts in _owners(layer).values():
        experts.add_adapters(rank, alpha)
    layer.frozen_by_lora = [key for key, parameter in base.items() if not parameter.stop_gradient]
    for parameter in base.values():
        parameter.stop_gradient = True


def merge(layer: Any) -> None:
    _require_adapters(Checker("MoELayer.merge_lora"), layer)
    if layer.frozen_fp8:
        raise RuntimeError(
            "MoELayer.merge_lora: the weights must not be frozen in FP8, whose steps are too "
            "coarse to hold what the adapters add. save_safetensors writes the sum unquantised."
        )
    for experts in _owners(layer).values():
        experts.merge_adapters()
    for key, parameter in layer.named_parameters():
        if key in layer.frozen_by_lora:
            parameter.stop_gradient = False
    layer.frozen_by_lora = []


def _local_shapes(layer: Any, rank: int) -> Shapes:
    return {
        f"{owner}.{name}": shape
        for owner, experts in _owners(layer).items()
        for name, shape in experts.adapter_shapes(rank).items()
    }


def _slots(layer: Any, shapes: Shapes) -> list[Slot]:
    """The keys and shapes of the one-rank state dict."""
    return [_ALPHA] + [
        Slot(
            key,
            tuple(shape),
            key,
            np.asarray,
            range(layer.num_experts if is_routed(key) else 1),
            True,
        )
        for key, (_, *shape) in shapes.items()
    ]


def save(layer: Any, path: Any, prefix: str) -> None:
    check = Checker("MoELayer.save_lora")
    _require_adapters(check, layer)
    slots = _slots(layer, _local_shapes(layer, layer.experts.lora_rank))
    alpha = paddle.to_tensor([layer.experts.lora_alpha], "float32")
    state: Mapping[str, Any] = state_of(layer, adapters=True) | {_ALPHA.key: alpha}
    save_slots(check, layer, path, prefix, lambda _: slots, state)


def load(layer: Any, path: Any, prefix: str) -> None:
    check, experts = Checker("MoELayer.load_lora"), layer.experts
    tensors = Tensors(Files(check, checked_path(check, "path", path)), check.text("prefix", prefix))
    stored_rank = max(tensors.stored("experts.lora_a1").shape[-1:] or (1,))
    rank = experts.lora_rank or stored_rank
    shapes = _local_shapes(layer, rank)
    slots = _slots(layer, shapes)
    check_slots(layer, tensors, slots)
    arrays = {
        key: np.zeros(shape, np.float32) for key, shape in {**shapes, _ALPHA.key: [1]}.items()
    }
    read_slots(layer, tensors, slots, arrays)
    alpha = float(arrays[_ALPHA.key][0])
    if not experts.lora_rank:
        add(check, layer, rank, alpha)
    elif not math.isclose(alpha, experts.lora_alpha, rel_tol=1e-6):
        raise tensors.fault(_ALPHA.name, f"be the layer's {experts.lora_alpha}, but is {alpha}")
    for key, tensor in state_of(layer, adapters=True).items():
        assign(tensor, arrays[key].astype(dtype_of(tensor)))
