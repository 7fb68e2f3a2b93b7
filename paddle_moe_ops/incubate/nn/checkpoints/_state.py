"""A layer's tensors as a checkpoint sees them, and which family's keys suit it."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from paddle import Tensor

from paddle_moe_ops._runtime.checks import Checker

from .._fp8_weight import Fp8Weight
from ._config import FILE_NAME, Config
from ._families import FAMILIES
from ._files import Files
from ._layouts import Shapes, Slot
from ._settings import family_of, require_same_model


def state_of(layer: Any, adapters: bool = False) -> dict[str, Tensor | Fp8Weight]:
    """The tensors themselves. Hooks can make those of `state_dict` copies."""
    frozen = {key: each for key, each in layer.named_sublayers() if isinstance(each, Fp8Weight)}
    state = {key: p for key, p in layer.named_parameters() if key.rpartition(".")[0] not in frozen}
    state |= frozen | {"router.bias": layer.router.bias}
    return {key: tensor for key, tensor in state.items() if (".lora_" in key) == adapters}


def is_routed(key: str) -> bool:
    return key.startswith("experts.")


def whole_shapes(layer: Any, adapters: bool = False) -> Shapes:
    return {
        key: [layer.num_experts, *tensor.shape[1:]] if is_routed(key) else tensor.shape
        for key, tensor in state_of(layer, adapters).items()
    }


def stated_model(layer: Any, files: Files) -> Config | None:
    """The config beside the files, with which the layer must agree."""
    if not (files.folder / FILE_NAME).exists():
        return None
    config = Config(files.check, files.folder)
    if not config.has("model_type"):  # some other program's
        return None
    require_same_model(layer, config)
    return config


def _unplaced(family: str, shapes: Shapes) -> list[str]:
    placed = {slot.key for slot in FAMILIES[family].layout.slots(shapes)}
    return [key for key in shapes if key not in placed and key != "router.bias"]


def slots_in(check: Checker, family: str, layer: Any, present: Container[str] = ()) -> list[Slot]:
    shapes = whole_shapes(layer)
    if unplaced := _unplaced(family, shapes):
        raise ValueError(
            f"{check.caller}: each of the layer's tensors must have a place in a checkpoint of "
            f"{family}, but {unplaced[0]} of shape {list(shapes[unplaced[0]])} has none"
        )
    return FAMILIES[family].layout.slots(shapes, present)


def likely_families(check: Checker, layer: Any, config: Config | None) -> list[str]:
    """Those whose keys the layer's checkpoint may have, the likeliest first."""
    if config:
        return [family_of(config)]
    shapes, own = whole_shapes(layer), layer.family

    def fits(name: str) -> bool:
        family = FAMILIES[name]
        # Two families' keys and shapes say what their experts compute.
        return (
            family.settings.get("weigh_input", False) == layer.weigh_input
            and (name == "gpt_oss") == (layer.activation == "gpt_oss")
            and not _unplaced(name, shapes)
            and not (own and has_selection_bias(own) and not has_selection_bias(name))
        )

    def distance(name: str) -> tuple[bool, bool]:
        settings = FAMILIES[name].settings
        return (
            settings.get("shared_gate", False) != (layer.shared_gate is not None),
            settings.get("score_function", "softmax") != layer.router.score_function,
        )

    families = [*filter(None, [own]), *sorted(filter(fits, FAMILIES), key=distance)]
    if not families:
        raise ValueError(
            f"{check.caller}: the layer must have the tensors and activation of some model family, "
            f"but none has {layer.activation!r} with {', '.join(shapes)}. Use its state_dict."
        )
    return families


def has_selection_bias(family: str) -> bool:
    return bool(FAMILIES[family].layout.selection_bias)


def closest_family(families: list[str], layer: Any, present: Container[str]) -> str:
    shapes = whole_shapes(layer)

    def agreement(name: str) -> int:
        slots = FAMILIES[name].layout.slots(shapes, present)
        return sum(1 if slot.name in present else -1 for slot in slots)

    return max(families, key=agreement)
