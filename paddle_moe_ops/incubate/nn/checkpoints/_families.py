"""The table of model families. Defaults are those of transformers' config classes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ._config import Config, Key
from ._layouts import Layout, PerExpert, Stacked

# ----------------------------------------------------------------------- which layers have experts


def _all(config: Config, index: int) -> str | None:
    return None


def _by_sparse_step(config: Config, index: int) -> str | None:
    if index in config.get(Key("mlp_only_layers", [])):
        return "a dense layer, by mlp_only_layers"
    step = config.get(Key("decoder_sparse_step", 1))
    return "a dense layer, by decoder_sparse_step" if (index + 1) % step else None


def _after_dense(default: int) -> Callable[[Config, int], str | None]:
    def rule(config: Config, index: int) -> str | None:
        dense = config.get(Key("first_k_dense_replace", default, least=0))
        return "a dense layer, by first_k_dense_replace" if index < dense else None

    return rule


def _after_hash_layers(config: Config, index: int) -> str | None:
    if kinds := config.get(Key("mlp_layer_types", [], items=str)):
        hashes, key = kinds[index : index + 1] != ["moe"], "mlp_layer_types"
    else:
        hashes, key = index < config.get(Key("num_hash_layers", 3, least=0)), "num_hash_layers"
    return f"a hash layer, by {key}, which routes by token id" if hashes else None


def _in_ernie_range(config: Config, index: int) -> str | None:
    if index < config.get(Key("moe_layer_start_index", 1, least=0)):
        return "a dense layer, by moe_layer_start_index"
    if 0 <= config.get(Key("moe_layer_end_index", -1, least=-1)) < index:
        return "a dense layer, by moe_layer_end_index"
    step = config.get(Key("moe_layer_interval", 1))
    return "a dense layer, by moe_layer_interval" if (index + 1) % step else None


def _interleaved(config: Config, index: int) -> str | None:
    if config.has("moe_layers"):
        return (
            None if index in config.get(Key("moe_layers", [])) else "a dense layer, by moe_layers"
        )
    step = config.get(Key("interleave_moe_layer_step", 1))
    return "a dense layer, by interleave_moe_layer_step" if (index + 1) % step else None


def _block_types(config: Config) -> list[str]:
    pattern = config.get(Key("hybrid_override_pattern", "ME*-"))
    listed = config.get(Key("layers_block_type layer_types", [], items=str))
    return listed or ["moe" if letter == "E" else letter for letter in pattern]


def _by_block_type(config: Config, index: int) -> str | None:
    kind = _block_types(config)[index]
    return None if kind == "moe" else f"a dense layer, of block type {kind!r}"


# --------------------------------------------------------------------------------------- the table


@dataclass(frozen=True)
class Family:
    layers: int | Callable[[Config], int]  # the default of num_hidden_layers, or how to count them
    # MoELayer's arguments. Each is a constant, or the config's key.
    settings: Mapping[str, Any]
    layout: Layout = field(default_factory=Layout)
    # What a layer is, if not one that we can build.
    other_layers: Callable[[Config, int], str | None] = _all
    # Keys that we can honour with one value only.
    requires: Mapping[str, Any] = field(default_factory=dict)
    # The default of router_aux_loss_coef, if transformers has a balancing loss for the family.
    aux_loss: float | None = 0.001


_GATED = {"silu": "swiglu", "swish": "swiglu", "gelu_pytorch_tanh": "geglu", "gelu_new": "geglu"}
_LOCAL, _ROUTED = "num_local_experts num_experts", "n_routed_experts num_local_experts num_experts"
_DENSE_WIDTH = "intermediate_size"
_NO_JITTER = {"router_jitter_noise": 0}


def _sizes(
    hidden: int,
    width: int,
    experts: int,
    top_k: int | None,
    experts_key: str = _LOCAL,
    width_key: str = "moe_intermediate_size",
    top_k_key: str = "num_experts_per_tok",
) -> dict[str, Any]:
    return {
        "hidden_size": Key("hidden_size", hidden),
        "expert_width": Key(width_key, width),
        "num_experts": Key(experts_key, experts),
        "top_k": Key(top_k_key, top_k),
        "activation": Key("hidden_act", "silu", meanings=_GATED),
        "normalize": True,
        "norm_min": 1e-20,
    }


def _normalize(default: bool) -> dict[str, Any]:
    return {"normalize": Key("norm_topk_prob", default)}


def _gated_shared(width: int) -> dict[str, Any]:
    return {"shared_width": Key("shared_expert_intermediate_size", width), "shared_gate": True}


def _shared(count: int, key: str = "n_shared_experts") -> dict[str, Any]:
    return {"num_shared_experts": Key(key, count, least=0)}


def _grouped_sigmoid(groups: int, kept: int, scale: float) -> dict[str, Any]:
    return _normalize(True) | {
        "score_function": "sigmoid",
        "num_groups": Key("n_group", groups),
        "group_topk": Key("topk_group", kept),
        "scaling_factor": Key("routed_scaling_factor", scale),
    }


_W123: dict[str, Any] = {"w1": ("w1", "w3"), "w2": "w2"}
_MIXTRAL = Layout(
    ("block_sparse_moe", "mlp"), experts=(PerExpert("experts.{}", **_W123), Stacked())
)
_QWEN2 = Layout(
    shared_experts=(PerExpert("shared_expert"),), shared_gate=("shared_expert_gate.weight",)
)
_DEEPSEEK = Layout(
    selection_bias=("gate.e_score_correction_bias",), shared_experts=(PerExpert("shared_experts"),)
)
_V2_GROUPS = ("topk_method", "greedy", {"greedy": False, "group_limited_greedy": True})
_V3_REQUIRES = {"scoring_func": "sigmoid", "topk_method": "noaux_tc", "moe_layer_freq": 1}
_DEEPSEEK_V3 = Family(
    61,
    _sizes(7168, 2048, 256, 8, _ROUTED) | _shared(1) | _grouped_sigmoid(8, 4, 2.5),
    _DEEPSEEK,
    _after_dense(3),
    _V3_REQUIRES,
    aux_loss=None,
)

# By model_type. A layer that has no family is saved as the first one that fits it.
FAMILIES = {
    "qwen3_moe": Family(
        24, _sizes(2048, 768, 128, 8) | _normalize(False), other_layers=_by_sparse_step
    ),
    "qwen2_moe": Family(
        24,
        _sizes(2048, 1408, 60, 4) | _normalize(False) | _gated_shared(5632),
        _QWEN2,
        _by_sparse_step,
    ),
    "qwen3_next": Family(
        48,
        _sizes(2048, 512, 512, 10) | _normalize(True) | _gated_shared(512),
        _QWEN2,
        _by_sparse_step,
    ),
    "qwen3_5_moe": Family(
        40,
        _sizes(2048, 512, 256, 8) | _gated_shared(512),
        replace(_QWEN2, experts=(Stacked(), PerExpert("experts.{}"))),
    ),
    "olmoe": Family(
        16, _sizes(2048, 2048, 64, 8, width_key=_DENSE_WIDTH) | _normalize(False), aux_loss=0.01
    ),
    "mixtral": Family(
        32, _sizes(4096, 14336, 8, 2, width_key=_DENSE_WIDTH), _MIXTRAL, requires=_NO_JITTER
    ),
    "ernie4_5_moe": Family(
        28,
        _sizes(
            2560, 1536, 64, 6, "moe_num_experts num_experts", top_k_key="moe_k num_experts_per_tok"
        )
        | _shared(2, "moe_num_shared_experts")
        | {"norm_min": Key("moe_norm_min", 1e-12)},
        replace(
            _DEEPSEEK,
            selection_bias=(
                "moe_statics.e_score_correction_bias",
                "gate.moe_statics.e_score_correction_bias",
            ),
            selection_bias_is_row=True,
        ),
        _in_ernie_range,
        {"use_bias": False},
    ),
    "deepseek_v3": _DEEPSEEK_V3,
    "kimi_k2": _DEEPSEEK_V3,
    "deepseek_v2": Family(
        32,
        _sizes(4096, 1407, 64, None, _ROUTED)
        | _shared(2)
        | {
            "normalize": False,
            "scaling_factor": Key("routed_scaling_factor", 1.0),
            "num_groups": Key("n_group", None, only_if=Key(*_V2_GROUPS)),
            "group_topk": Key("topk_group", None, only_if=Key(*_V2_GROUPS)),
            "group_score_k": 1,
        },
        replace(_DEEPSEEK, selection_bias=()),
        _after_dense(0),
        # transformers ignores norm_topk_prob here, and DeepSeek's own code does not.
        {
            "scoring_func": "softmax",
            "norm_topk_prob": False,
            "mlp_bias": False,
            "moe_layer_freq": 1,
        },
        aux_loss=None,
    ),
    "deepseek_v4": Family(
        43,
        _sizes(4096, 2048, 256, 6, _ROUTED, "moe_intermediate_size intermediate_size")
        | {
            "num_shared_experts": 1,
            "activation": Key("hidden_act", "silu", {"silu": "swiglu", "swish": "swiglu"}),
            "limit": Key("swiglu_limit", 10.0),
            "score_function": Key(
                "scoring_func", "sqrtsoftplus", {name: name for name in ("sqrtsoftplus", "sigmoid")}
            ),
            "scaling_factor": Key("routed_scaling_factor", 1.5),
        },
        replace(
            _MIXTRAL,
            block=("ffn", "mlp"),
            selection_bias=("gate.bias", "gate.e_score_correction_bias"),
            shared_experts=(PerExpert("shared_experts", **_W123), PerExpert("shared_experts")),
        ),
        _after_hash_layers,
        _NO_JITTER | {"n_shared_experts": 1, "norm_topk_prob": True, "mlp_bias": False},
    ),
    "glm4_moe": Family(
        46,
        _sizes(4096, 1408, 128, 8, _ROUTED) | _shared(1) | _grouped_sigmoid(1, 1, 1.0),
        _DEEPSEEK,
        _after_dense(1),
        _V3_REQUIRES,
        aux_loss=None,
    ),
    "minimax_m2": Family(
        62,
        _sizes(3072, 1536, 256, 8, width_key=_DENSE_WIDTH) | {"score_function": "sigmoid"},
        replace(_MIXTRAL, selection_bias=("e_score_correction_bias",)),
        requires=_NO_JITTER
        | {"scoring_func": "sigmoid", "use_routing_bias": True, "shared_intermediate_size": 0},
    ),
    "gpt_oss": Family(
        36,
        _sizes(2880, 2880, 128, 4, width_key=_DENSE_WIDTH)
        | {
            "activation": "gpt_oss",
            "alpha": Key("swiglu_alpha", 1.702),
            "limit": Key("swiglu_limit", 7.0),
            "expert_bias": True,
            "logit_bias": True,
        },
        Layout(
            router=("router.weight",),
            logit_bias=("router.bias",),
            experts=(Stacked(in_by_out=True, interleaved=True, biases=True),),
        ),
    ),
    "llama4": Family(
        48,
        _sizes(5120, 8192, 16, 1, width_key=_DENSE_WIDTH)
        | {
            "num_shared_experts": 1,
            "weigh_input": True,
            "score_function": "sigmoid",
            "rank_by_logits": True,
            "normalize": False,
        },
        Layout(
            ("feed_forward",),
            ("router.weight",),
            experts=(Stacked(in_by_out=True), PerExpert("experts.{}")),
            shared_experts=(PerExpert("shared_expert"),),
        ),
        _interleaved,
        _NO_JITTER,
    ),
    "granitemoe": Family(
        32,
        _sizes(4096, 11008, 8, 2, width_key=_DENSE_WIDTH),
        Layout(
            ("block_sparse_moe",),
            ("router.layer.weight", "router.weight"),
            experts=(Stacked("input_linear.weight", "output_linear.weight"), Stacked()),
        ),
    ),
    "nemotron_h": Family(
        lambda config: len(_block_types(config)),
        _sizes(4096, 7688, 8, 2, _ROUTED)
        | _grouped_sigmoid(1, 1, 1.0)
        | {
            "shared_width": Key("moe_shared_expert_intermediate_size", 7688),
            "activation": Key("mlp_hidden_act", "relu2", {"relu2": "relu2"}),
        },
        replace(
            _DEEPSEEK,
            block=("mixer",),
            experts=(
                PerExpert("experts.{}", ("up_proj",)),
                Stacked("experts.up_proj", gated=False),
            ),
            shared_experts=(PerExpert("shared_experts", ("up_proj",)),),
        ),
        _by_block_type,
        {"moe_latent_size": None, "mlp_bias": False},
        aux_loss=None,
    ),
}
