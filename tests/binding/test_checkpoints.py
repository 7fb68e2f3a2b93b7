import json
import re

import ml_dtypes
import numpy as np
import paddle
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from paddle_moe_ops.incubate.nn import MoELayer
from paddle_moe_ops.incubate.nn.checkpoints import _files
from tests.binding.checkpoint_files import (
    CONFIG,
    PREFIX,
    published,
    save,
    save_model,
    save_published,
)
from tests.binding.plain_moe import SIZES, VARIANTS, assert_close, make_layer, wide


def state_of(layer):
    return {key: wide(value) for key, value in layer.state_dict().items()}


def blank_layer(**changes):
    layer = make_layer(**changes)
    for value in layer.state_dict().values():
        value.set_value((0 * value.astype("float32") + 1).astype(value.dtype))
    return layer


@pytest.mark.parametrize("stored", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_weights_are_rounded_to_the_layers_dtype(tmp_path, stored, dtype):
    source, layer = make_layer(), blank_layer(params_dtype=dtype)
    path = save({k: t.astype(stored) for k, t in published(source).items()}, tmp_path / "a file")
    layer.load_safetensors(str(path), PREFIX + ".")
    expected = {
        key: value.astype(stored).astype("float32" if "router" in key else dtype).astype("float64")
        for key, value in state_of(source).items()
    }
    assert_close(state_of(layer), expected, 0)


def test_a_folder_may_spread_a_layer_over_files_beside_other_layers(tmp_path):
    source, layer = make_layer("ernie_4_5"), blank_layer(preset="ernie_4_5")
    tensors = published(source)
    tensors["moe_statics.e_score_correction_bias"] = tensors.pop("gate.e_score_correction_bias")[
        None
    ]
    for part in range(3):
        save(dict(list(tensors.items())[part::3]), tmp_path / f"{part}.safetensors", "layers.1")
    save(published(layer), tmp_path / "other.safetensors", "layers.10")
    layer.load_safetensors(tmp_path, "layers.1")
    assert_close(state_of(layer), state_of(source), 0)


def test_float8_weights_are_multiplied_by_their_tiles_scales(tmp_path):
    layer = make_layer(hidden_size=130)
    tensors, name = published(layer), "experts.2.down_proj.weight"
    codes = tensors[name].astype(ml_dtypes.float8_e4m3fn)
    tensors |= {name: codes, f"{name}_scale_inv": np.array([[3], [0.5]], "float32")}
    layer.load_safetensors(save(tensors, tmp_path / "model.safetensors"), PREFIX)
    scales = np.array([3] * 128 + [0.5] * 2)
    np.testing.assert_array_equal(wide(layer.experts.w2[2]), codes.astype("float64").T * scales)


def test_a_float8_layer_computes_with_the_weights_that_it_loaded(tmp_path):
    source, layer = make_layer(fp8="block"), blank_layer(fp8="block")
    x = source.router.weight.T.detach()
    layer(x)
    layer.load_safetensors(save_published(source, tmp_path / "model.safetensors"), PREFIX)
    np.testing.assert_array_equal(wide(layer(x)[0]), wide(source(x)[0]))


LAST = "shared_experts.down_proj.weight"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("gate.weight", None, "must exist, but is missing"),
        ("gate.e_score_correction_bias", None, "must exist"),
        ("experts.7.up_proj.weight", None, "must exist"),
        (LAST, None, "must exist"),
        (LAST, np.ones((10, 24), "float32"), "must have shape [24, 10], but has [10, 24]"),
        ("gate.weight", np.ones((9, 24), "float32"), "must have shape [8, 24], but has [9, 24]"),
        (LAST, np.ones((24, 10), "int8"), "must have dtype F32, BF16, F16 or F8_E4M3, but has I8"),
        (LAST, np.ones((24, 10), ml_dtypes.float8_e4m3fn), "_scale_inv in"),
        (f"{LAST}_scale_inv", np.ones((1, 1), "float32"), "must be absent"),
        ("gate.bias", np.ones(8, "float32"), "must be absent, since the layer has no place for it"),
        ("experts.8.up_proj.weight", np.ones((10, 24), "float32"), "must be absent"),
        ("experts.0.up_proj.bias", np.ones(10, "float32"), "must be absent"),
        ("shared_expert_gate.weight", np.ones((1, 24), "float32"), "must be absent"),
    ],
)
def test_a_bad_weight_is_named_and_changes_nothing(tmp_path, name, value, message):
    tensors = {k: t for k, t in (published(make_layer()) | {name: value}).items() if t is not None}
    layer = blank_layer()
    with pytest.raises(ValueError, match=f"{re.escape(f'{PREFIX}.{name}')}.*{re.escape(message)}"):
        layer.load_safetensors(save(tensors, tmp_path / "model.safetensors"), PREFIX)
    assert all((value == 1).all() for value in state_of(layer).values())


def test_shared_experts_are_not_left_out_silently(tmp_path):
    path = save_published(make_layer(), tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="be absent, since the layer's num_shared_experts is 0"):
        make_layer(num_shared_experts=0).load_safetensors(path, PREFIX)


def test_unusable_paths_are_refused(tmp_path):
    layer, path = make_layer(), tmp_path / "model.safetensors"
    for absent in (tmp_path, path):
        with pytest.raises(FileNotFoundError, match="but there is none at"):
            layer.load_safetensors(absent, PREFIX)
    with pytest.raises(TypeError, match="path must be a str or a Path, but received None"):
        layer.load_safetensors(None, PREFIX)
    whole = save_published(layer, path).read_bytes()
    (tmp_path / "copy.safetensors").write_bytes(whole)
    with pytest.raises(ValueError, match="must be in one file only"):
        layer.load_safetensors(tmp_path, PREFIX)
    for damaged in (b"", b"version https://git-lfs", whole[:-1], whole[:100], b"\xff" * 8 + whole):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"model\.safetensors must be in safetensors format"):
            layer.load_safetensors(path, PREFIX)


def is_blank(layer):
    return all((value == 1).all() for value in state_of(layer).values())


def test_a_weight_that_float16_cannot_hold_is_refused(tmp_path):
    layer = blank_layer(params_dtype="float16")
    tensors = published(make_layer()) | {LAST: np.full((24, 10), 1e5, "float32")}
    with pytest.raises(ValueError, match=f"{LAST} .* must fit the layer's float16"):
        layer.load_safetensors(save(tensors, tmp_path / "model.safetensors"), PREFIX)
    assert is_blank(layer)


def test_hooks_that_cast_the_state_dict_do_not_come_between(tmp_path):
    source, layer = make_layer(params_dtype="bfloat16"), blank_layer(params_dtype="bfloat16")
    for each in layer.sublayers(include_self=True):  # as amp.decorate does, on a GPU
        each.register_state_dict_hook(paddle.amp.auto_cast.__globals__["StateDictHook"]("float32"))
    layer.load_safetensors(save_published(source, tmp_path / "model.safetensors"), PREFIX)
    assert_close(state_of(layer), state_of(source), 0)


def test_stacked_experts_with_no_selection_bias_load_and_clear_the_layers_bias(tmp_path):
    source, layer = make_layer("ernie_4_5", num_shared_experts=0), MoELayer(**SIZES)
    layer.router.bias[:] = 1
    state = {key: value.astype("float32") for key, value in state_of(source).items()}
    tensors = {
        "gate.weight": state["router.weight"].T,
        "experts.gate_up_proj": state["experts.w1"].swapaxes(1, 2),
        "experts.down_proj": state["experts.w2"].swapaxes(1, 2),
    }
    layer.load_safetensors(save(tensors, tmp_path / "model.safetensors"), PREFIX)
    assert_close(state_of(layer), state | {"router.bias": np.zeros(8)}, 0)


def test_llama_4s_keys_are_refused_by_a_layer_that_weighs_the_output(tmp_path):
    config = {"model_type": "llama4", "hidden_size": 8, "intermediate_size": 8}
    MoELayer.from_config(config, 0).save_safetensors(tmp_path / "layer", PREFIX)
    with pytest.raises(ValueError, match=r"mlp\.gate\.weight in .* must exist"):
        MoELayer(8, 8, 16, 1, num_shared_experts=1).load_safetensors(tmp_path / "layer", PREFIX)


@pytest.mark.parametrize("kind", ["float32", "bfloat16", "float8_e8m0fnu", "uint8"])
@pytest.mark.parametrize(
    ("tile", "stated"),
    [((128, 128), None), ((16, 64), [16, 64]), ((1, 32), [128, 128]), ((20, 130), None)],
    ids=str,
)
def test_stacked_fp8_weights_with_each_kind_of_scale(tmp_path, kind, tile, stated):
    tensors = published(make_layer(hidden_size=130))
    tensors = {key: value for key, value in tensors.items() if not key.startswith("experts.")}
    rng = np.random.default_rng(0)
    data = rng.standard_normal((8, 20, 130)).astype(ml_dtypes.float8_e4m3fn)
    powers = rng.integers(-5, 5, (8, -(-20 // tile[0]), -(-130 // tile[1])))
    scales = (powers + 127).astype(kind) if kind == "uint8" else (2.0**powers).astype(kind)
    tensors |= {"experts.gate_up_proj": data, "experts.gate_up_proj_scale_inv": scales}
    save(
        tensors | {"experts.down_proj": np.ones((8, 130, 10), "float16")},
        tmp_path / "a.safetensors",
    )
    quantisation = {"quant_method": "fp8", "weight_block_size": stated}
    config = CONFIG | {"hidden_size": 130, "quantization_config": quantisation}
    (tmp_path / "config.json").write_text(json.dumps(config))
    rows, columns = np.ogrid[:20, :130]
    expected = data.astype("float64") * 2.0 ** powers[:, rows // tile[0], columns // tile[1]]
    w1 = wide(MoELayer.from_pretrained(tmp_path, 1).experts.w1)
    np.testing.assert_array_equal(w1, expected.swapaxes(1, 2))


def test_a_grid_of_scales_that_fits_no_tile_is_refused(tmp_path):
    layer = make_layer(hidden_size=130)
    data, scales = np.ones((130, 10), ml_dtypes.float8_e4m3fn), np.ones((1, 2), "float32")
    path = save(published(layer) | {LAST: data, f"{LAST}_scale_inv": scales}, tmp_path / "layer")
    with pytest.raises(ValueError, match=r"_scale_inv in .* have shape \[2, 1\], but has \[1, 2\]"):
        layer.load_safetensors(path, PREFIX)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_experts_per_tok": 2}, "top_k=2 by num_experts_per_tok, not 3"),
        ({"routed_scaling_factor": 1}, "scaling_factor=1.0 by routed_scaling_factor, not 2.5"),
        ({"norm_topk_prob": False}, "normalize=False by norm_topk_prob"),
        ({"n_group": 2}, "num_groups=2 by n_group"),
        ({"n_shared_experts": 2}, "shared_width=20 by n_shared_experts"),
        ({"hidden_act": "gelu_new"}, "activation='geglu' by hidden_act"),
        ({"model_type": "deepseek_v2", "norm_topk_prob": False}, "score_function='softmax'"),
        ({"scoring_func": "softmax"}, 'scoring_func in .* must be "sigmoid"'),
        ({"model_type": "dbrx"}, "model_type in .* but received 'dbrx'"),
        ({"quantization_config": {"quant_method": "awq"}}, "quant_method .* 'awq'"),
    ],
)
def test_a_config_of_another_model_is_refused(tmp_path, changes, message):
    layer = blank_layer()
    with pytest.raises(ValueError, match=message):
        layer.load_safetensors(save_model(make_layer(), tmp_path, **changes), PREFIX)
    assert is_blank(layer)


def test_only_the_index_and_the_shards_that_hold_the_layer_are_read(tmp_path, monkeypatch):
    source, folder = make_layer(), save_model(make_layer(), tmp_path / "model")
    save_published(blank_layer(), folder / "consolidated.safetensors")
    (folder / "._0.safetensors").write_bytes(b"\0\5\26\7Mac OS X")
    (folder / "rest.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    for path in (folder, folder / "model.safetensors.index.json", "~/model"):
        layer = blank_layer()
        layer.load_safetensors(path, PREFIX)
        assert_close(state_of(layer), state_of(source), 0)
        assert_close(state_of(MoELayer.from_pretrained(path, 1)), state_of(source), 0)
    for name in ("model.safetensors.index.json", "consolidated.safetensors", "rest.safetensors"):
        (folder / name).unlink()
    assert_close(state_of(MoELayer.from_pretrained(folder, 1)), state_of(source), 0)


@pytest.mark.parametrize(
    ("name", "content", "error", "message"),
    [
        ("1.safetensors", None, FileNotFoundError, r"1\.safetensors must exist"),
        ("1.safetensors", "version https://git-lfs.github.com/spec/v1", ValueError, "LFS pointer"),
        ("model.safetensors.index.json", "{", ValueError, r"index\.json must be valid JSON"),
        ("model.safetensors.index.json", "{}", ValueError, "weight_map in .* must map"),
        ("model.safetensors.index.json", '{"weight_map": {"a": "../b"}}', ValueError, "its folder"),
        ("config.json", None, FileNotFoundError, r"config\.json must exist"),
        ("config.json", "[]", ValueError, "must hold a JSON object"),
    ],
)
def test_a_damaged_file_that_is_needed_is_named(tmp_path, name, content, error, message):
    file = save_model(make_layer(), tmp_path) / name
    file.unlink() if content is None else file.write_text(content)
    with pytest.raises(error, match=message):
        MoELayer.from_pretrained(tmp_path, 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(tmp_path, encoding):
    for file in save_model(make_layer(), tmp_path).glob("*.json"):
        file.write_text(file.read_text(), encoding)
    assert_close(state_of(MoELayer.from_pretrained(tmp_path, 1)), state_of(make_layer()), 0)


def test_changes_to_a_pretrained_layer_are_honoured(tmp_path):
    folder = save_model(make_layer(), tmp_path)
    layer = MoELayer.from_pretrained(folder, 1, top_k=2, params_dtype="bfloat16")
    assert layer.router.top_k == 2
    assert_close(state_of(layer), state_of(make_layer(params_dtype="bfloat16")), 0)
    with pytest.raises(ValueError, match=r"router\.logit_bias of shape \[8\] has none"):
        MoELayer.from_pretrained(folder, 1, logit_bias=True)
    with pytest.raises(ValueError, match=r"layers\.2\.mlp\.gate\.weight in .* must exist"):
        MoELayer.from_pretrained(folder, 2)
    with pytest.raises(FileNotFoundError, match="nothing is downloaded"):
        MoELayer.from_pretrained(tmp_path / "deepseek-ai/DeepSeek-V3", 1)


# ----------------------------------------------------------------------------------------- saving


def files_of(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_layer_is_saved_under_the_published_keys_in_its_own_dtype(tmp_path):
    layer, path = make_layer(params_dtype="bfloat16"), tmp_path / "new/layer.safetensors"
    layer.save_safetensors(path, PREFIX)
    saved = {key.removeprefix(f"{PREFIX}."): t for key, t in sorted(load_file(path).items())}
    assert {key: t.dtype.name for key, t in saved.items() if t.dtype != ml_dtypes.bfloat16} == {
        "gate.e_score_correction_bias": "float32",
        "gate.weight": "float32",
    }
    saved = {key: value.astype("float32") for key, value in saved.items()}
    assert_close(saved, dict(sorted(published(layer).items())), 0)
    (other := path.with_name("other")).touch()
    assert sorted(path.parent.iterdir()) == [path, other]
    assert path.stat().st_mode == other.stat().st_mode
    layer.save_safetensors(f"{tmp_path}/folder/", PREFIX)
    assert files_of(tmp_path / "folder") == {"model.safetensors": path.read_bytes()}


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({}, "experts.0.gate_proj.weight"),
        ({"shared_width": 6, "shared_gate": True}, "shared_expert_gate.weight"),
        ({"num_shared_experts": 1, "score_function": "sigmoid"}, "gate.e_score_correction_bias"),
        ({"activation": "relu2"}, "experts.0.up_proj.weight"),
        (VARIANTS["gpt_oss"], "experts.gate_up_proj_bias"),
        ({"weigh_input": True, "num_shared_experts": 1}, "router.weight"),
    ],
)
def test_a_layer_of_no_family_is_saved_as_one_that_fits_and_loads_again(tmp_path, changes, key):
    paddle.seed(0)
    source, layer = MoELayer(**SIZES, **changes), MoELayer(**SIZES, **changes)
    source.save_safetensors(tmp_path / "layer", "")
    assert key in load_file(tmp_path / "layer")
    layer.load_safetensors(tmp_path / "layer", "")
    assert_close(state_of(layer), state_of(source), 0)


def test_what_a_family_cannot_hold_is_not_left_out_silently(tmp_path):
    config = {"model_type": "olmoe", "hidden_size": 4, "intermediate_size": 4}
    layer, plain = MoELayer.from_config(config, 0), MoELayer(**SIZES)
    layer.router.bias[0] = plain.router.bias[0] = 0.5
    with pytest.raises(ValueError, match=r"router\.bias must be 0, since olmoe has no selection"):
        layer.save_safetensors(tmp_path / "layer", PREFIX)
    with pytest.raises(ValueError, match=r"none has 'swiglu' with .*experts\.b1"):
        MoELayer(**SIZES, expert_bias=True).save_safetensors(tmp_path / "layer", PREFIX)
    assert not files_of(tmp_path)
    plain.save_safetensors(tmp_path / "layer", PREFIX)
    (loaded := MoELayer(**SIZES)).load_safetensors(tmp_path / "layer", PREFIX)
    assert loaded.router.bias[0] == 0.5


def test_saving_keeps_the_other_tensors_of_a_file(tmp_path):
    path, other = tmp_path / "model.safetensors", np.arange(5).astype(ml_dtypes.float8_e4m3fn)
    save_file({"model.norm": other}, path, {"made by": "someone"})
    for layer, prefix in ((blank_layer(), "a.1"), (blank_layer(), "a.10"), (make_layer(), "a.1")):
        layer.save_safetensors(path, prefix)
    for expected, prefix in ((make_layer(), "a.1"), (blank_layer(), "a.10")):
        (layer := make_layer("deepseek_v3")).load_safetensors(path, prefix)
        assert_close(state_of(layer), state_of(expected), 0)
    assert other.tobytes() in path.read_bytes()
    with safe_open(path, "numpy") as file:
        assert file.metadata() == {"made by": "someone", "format": "pt"}
        assert file.get_slice("model.norm").get_dtype() == "F8_E4M3"


@pytest.mark.parametrize("name", ["", "model.safetensors.index.json", "1.safetensors"])
def test_a_layer_goes_back_into_the_shards_that_held_it(tmp_path, name):
    before = files_of(save_model(blank_layer(), tmp_path))
    layer = make_layer(params_dtype="bfloat16")
    layer.save_safetensors(tmp_path / name, PREFIX)
    assert_close(state_of(MoELayer.from_pretrained(tmp_path, 1)), state_of(layer), 0)
    after = files_of(tmp_path)
    assert (
        sorted(after) == sorted(before) and after["rest.safetensors"] == before["rest.safetensors"]
    )
    arrays = [t for file in tmp_path.glob("*.safetensors") for t in load_file(file).values()]
    index = json.loads(after["model.safetensors.index.json"])
    assert index["metadata"]["total_size"] == sum(array.nbytes for array in arrays)


def test_a_save_that_fails_changes_no_file(tmp_path, monkeypatch):
    before = files_of(save_model(blank_layer(), tmp_path))
    for layer, prefix, message in (
        (make_layer(), "model.layers.1", "must exist"),
        (make_layer(), "model.layers.2.mlp", "must exist"),
        (make_layer(top_k=2), PREFIX, "top_k=3 by num_experts_per_tok"),
    ):
        with pytest.raises(ValueError, match=message):
            layer.save_safetensors(tmp_path, prefix)
    synced = []

    def fill_the_disk(descriptor):
        synced.append(descriptor)
        if len(synced) == 2:
            raise OSError("No space left on device")

    monkeypatch.setattr(_files.os, "fsync", fill_the_disk)
    with pytest.raises(OSError, match="No space left"):
        make_layer().save_safetensors(tmp_path, PREFIX)
    assert files_of(tmp_path) == before


def test_tensors_that_the_layer_cannot_replace_are_not_overwritten(tmp_path):
    data, scales = np.ones((24, 10), ml_dtypes.float8_e4m3fn), np.ones((1, 1), "float32")
    tensors = published(make_layer()) | {LAST: data, f"{LAST}_scale_inv": scales}
    path = save(tensors, tmp_path / "model.safetensors")
    before = files_of(tmp_path)
    for prefix, message in ((PREFIX, "must not be quantised"), ("model", "must be absent")):
        with pytest.raises(ValueError, match=message):
            make_layer().save_safetensors(path, prefix)
    assert files_of(tmp_path) == before
