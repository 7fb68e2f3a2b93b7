import re

import ml_dtypes
import numpy as np
import pytest

from tests.binding.checkpoint_files import PREFIX, published, save, save_published
from tests.binding.plain_moe import assert_close, make_layer, wide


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
