"""From a config to a layer. tests/integration compares each family's results with transformers'."""

import json
import re
from types import SimpleNamespace

import pytest

from paddle_moe_ops.incubate.nn import MoELayer
from paddle_moe_ops.incubate.nn.checkpoints._families import FAMILIES
from tools.registry import ROOT

SMALL = {"hidden_size": 4, "expert_width": 2}


def build(model_type, index=3, **keys):
    return MoELayer.from_config({"model_type": model_type, **keys}, index, **SMALL)


def test_the_layers_page_lists_every_family():
    table = (ROOT / "docs/layers.md").read_text(encoding="utf-8").partition("| `model_type`")[2]
    rows = table.partition("\n\n")[0].splitlines()[2:]
    listed = [name for row in rows for name in re.findall(r"`(\w+)`", row.split("|")[1])]
    assert sorted(listed) == sorted(FAMILIES)


def test_a_config_may_be_a_dict_an_object_a_file_or_a_folder_and_may_be_nested(tmp_path):
    config = {"model_type": "llama4", "hidden_size": 99, "text_config": {"hidden_size": 6}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    for given in (
        config,
        SimpleNamespace(to_dict=lambda: config),
        tmp_path,
        f"{tmp_path}/config.json",
    ):
        layer = MoELayer.from_config(given, 0, expert_width=2)
        assert (layer.family, layer.experts.w1.shape) == ("llama4", [16, 6, 4])
    with pytest.raises(TypeError, match="config must be a dict"):
        MoELayer.from_config(None, 0)
    with pytest.raises(TypeError, match="layer_index must be an int"):
        MoELayer.from_config(config, "0")


@pytest.mark.parametrize(
    ("model_type", "keys", "expected"),
    [
        ("qwen3_moe", {"decoder_sparse_step": 2, "mlp_only_layers": [3]}, [1, 5]),
        ("deepseek_v3", {}, [3, 4, 5]),
        ("glm4_moe", {"first_k_dense_replace": 4}, [4, 5]),
        ("deepseek_v4", {"num_hash_layers": 4}, [4, 5]),
        ("deepseek_v4", {"mlp_layer_types": ["moe", "hash_moe"] * 3}, [0, 2, 4]),
        ("ernie4_5_moe", {"moe_layer_start_index": 2, "moe_layer_interval": 2}, [3, 5]),
        ("ernie4_5_moe", {"moe_layer_end_index": 2}, [1, 2]),
        ("llama4", {"interleave_moe_layer_step": 3}, [2, 5]),
        ("llama4", {"interleave_moe_layer_step": 3, "moe_layers": [0]}, [0]),
        ("nemotron_h", {"hybrid_override_pattern": "MEM*-E"}, [1, 5]),
    ],
)
def test_only_layers_with_experts_are_built(model_type, keys, expected):
    for index in range(-1, 7):
        if index in expected:
            assert build(model_type, index, num_hidden_layers=6, **keys).family == model_type
            continue
        reason = r"is a (dense|hash) layer" if 0 <= index < 6 else r"must be in \[0, 6\)"
        with pytest.raises(ValueError, match=f"layer_index .*{reason}"):
            build(model_type, index, num_hidden_layers=6, **keys)


@pytest.mark.parametrize(
    ("model_type", "key", "value"),
    [
        ("mixtral", "model_type", "llama"),
        ("mixtral", "model_type", None),
        ("mixtral", "router_jitter_noise", 0.01),
        ("mixtral", "hidden_act", "gelu"),
        ("mixtral", "num_local_experts", "8"),
        ("mixtral", "num_local_experts", True),
        ("qwen3_moe", "norm_topk_prob", "false"),
        ("qwen3_moe", "norm_topk_prob", None),
        ("qwen3_moe", "decoder_sparse_step", 0),
        ("qwen3_moe", "mlp_only_layers", "3"),
        ("qwen3_moe", "mlp_only_layers", ["3"]),
        ("deepseek_v2", "num_experts_per_tok", None),
        ("deepseek_v2", "norm_topk_prob", True),
        ("deepseek_v2", "topk_method", "noaux_tc"),
        ("deepseek_v3", "routed_scaling_factor", "2,5"),
        ("deepseek_v3", "moe_layer_freq", 2),
        ("deepseek_v4", "mlp_bias", True),
        ("ernie4_5_moe", "use_bias", True),
        ("ernie4_5_moe", "moe_num_experts", [64, 64]),
        ("nemotron_h", "moe_latent_size", 1024),
        ("nemotron_h", "mlp_hidden_act", "silu"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(model_type, key, value):
    config = {"model_type": model_type, "num_experts_per_tok": 2, key: value}
    with pytest.raises(
        ValueError, match=f"from_config: {key} in the config must .*{re.escape(repr(value))}"
    ):
        MoELayer.from_config(config, 3, **SMALL)


def test_either_spelling_is_read_and_both_must_agree():
    assert build("qwen3_moe", num_experts=9).num_experts == 9
    assert build("qwen3_moe", num_local_experts=9).num_experts == 9
    with pytest.raises(ValueError, match="num_experts in the config must equal num_local_experts"):
        build("qwen3_moe", num_local_experts=9, num_experts=10)


def test_the_balancing_losses_of_all_layers_add_up_to_the_models():
    layer = build("qwen3_moe", num_hidden_layers=8, decoder_sparse_step=2, router_aux_loss_coef=0.1)
    assert layer.router.aux_loss_coeff == pytest.approx(0.1 * 8 / 4)
    assert build("deepseek_v3").router.aux_loss_coeff == 0
    router = build("deepseek_v3", aux_loss_alpha=0.001).router
    assert (router.aux_loss_coeff, router.sequence_aux_loss) == (0.001, True)


def test_a_change_of_the_shared_expert_replaces_the_familys():
    def shared(**changes):
        layer = MoELayer.from_config({"model_type": "qwen2_moe"}, 0, **SMALL, **changes)
        return layer.shared_width, layer.shared_gate is not None

    assert shared() == (5632, True) and shared(num_shared_experts=3) == (6, True)
    assert shared(num_shared_experts=0) == shared(shared_width=0) == (0, False)
