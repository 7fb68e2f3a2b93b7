"""From a config to the arguments of a `MoELayer`, and whether a layer computes what one says."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

from ._config import Config, Key
from ._families import FAMILIES, Family

# The arguments that change what a layer computes, with the value that a family need not state.
_MATHS: dict[str, Any] = {
    "hidden_size": None,
    "expert_width": None,
    "num_experts": None,
    "top_k": None,
    "shared_width": 0,
    "shared_gate": False,
    "activation": None,
    "limit": None,
    "alpha": 1.702,
    "expert_bias": False,
    "weigh_input": False,
    "score_function": "softmax",
    "logit_bias": False,
    "rank_by_logits": False,
    "normalize": None,
    "norm_min": None,
    "scaling_factor": 1.0,
    "num_groups": 1,
    "group_topk": None,
    "group_score_k": 2,
}


def family_of(config: Config) -> str:
    model_type = config.raw("model_type")
    name = str(model_type).removesuffix("_text")
    if name not in FAMILIES:
        config.refuse("model_type", f"be one of {', '.join(sorted(FAMILIES))}", model_type)
    return name


def _model_settings(config: Config, family: Family) -> dict[str, Any]:
    for name, value in family.requires.items():
        if config.has(name) and config.raw(name) != value:
            rule = f"be {json.dumps(value)}, as the layer can honour no other value"
            config.refuse(name, rule, config.raw(name))
    return {
        name: config.get(value) if isinstance(value, Key) else value
        for name, value in family.settings.items()
        if not (isinstance(value, Key) and value.only_if and not config.get(value.only_if))
    }


def layer_settings(config: Config, index: int) -> dict[str, Any]:
    index = config.check.integer("layer_index", index)
    family = FAMILIES[family_of(config)]
    settings = _model_settings(config, family)
    if isinstance(family.layers, int):
        layers = config.get(Key("num_hidden_layers", family.layers))
    else:
        layers = family.layers(config)
    if not 0 <= index < layers:
        config.check.refuse("layer_index", f"be in [0, {layers})", index, ValueError)
    if kind := family.other_layers(config, index):
        raise ValueError(
            f"{config.check.caller}: layer_index must name a layer with a learned router, "
            f"but layer {index} of {config.source} is {kind}"
        )
    if family.aux_loss is None:  # DeepSeek's own keys, whose loss is ours
        settings["aux_loss_coeff"] = config.get(Key("aux_loss_alpha", 0.0))
        settings["sequence_aux_loss"] = config.get(Key("seq_aux", True))
    else:
        # transformers has one loss for all layers, which is K at perfect balance.
        sharing = sum(not family.other_layers(config, other) for other in range(layers))
        coeff = config.get(Key("router_aux_loss_coef", family.aux_loss))
        settings["aux_loss_coeff"] = coeff * settings["top_k"] / sharing
    return settings


def maths_of(layer: Any) -> dict[str, Any]:
    maths = {n: getattr(layer if hasattr(layer, n) else layer.router, n) for n in _MATHS}
    return maths | {name: maths[name] is not None for name in ("shared_gate", "logit_bias")}


def _canonical(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings that have no effect get one value."""
    maths = {name: settings.get(name, default) for name, default in _MATHS.items()}
    if count := settings.get("num_shared_experts"):
        maths["shared_width"] = count * maths["expert_width"]
    if maths["num_groups"] in (1, maths["group_topk"]):
        maths |= {name: _MATHS[name] for name in ("num_groups", "group_topk", "group_score_k")}
    if maths["activation"] != "gpt_oss":
        maths["alpha"] = _MATHS["alpha"]
    # A floor as low as the default is there only to keep 0 / 0 away.
    maths["norm_min"] = max(maths["norm_min"], 2.0**-23) if maths["normalize"] else None
    return maths


def require_same_model(layer: Any, config: Config) -> None:
    family = FAMILIES[family_of(config)]
    stated, own = _model_settings(config, family), maths_of(layer)
    theirs, ours = _canonical(stated), _canonical(own)
    faults = []
    for name, value in theirs.items():
        numbers = isinstance(value, float) and isinstance(ours[name], float)
        if value == ours[name] or (numbers and math.isclose(value, ours[name], rel_tol=1e-7)):
            continue
        counted = name == "shared_width" and "num_shared_experts" in stated
        key = family.settings.get("num_shared_experts" if counted else name)
        source = config.spelling(key) if isinstance(key, Key) else "model_type"
        faults.append(f"{name}={stated.get(name, value)!r} by {source}, not {own[name]!r}")
    if faults:
        raise ValueError(
            f"{config.check.caller}: the layer must compute what {config.source} describes, which "
            f"has {'; '.join(faults)}. MoELayer.from_pretrained builds that layer, and takes "
            "the changes that you mean."
        )
