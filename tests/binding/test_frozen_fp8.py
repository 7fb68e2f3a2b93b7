"""Layers that hold their experts only in FP8."""

import copy
import json
import pickle

import ml_dtypes
import numpy as np
import paddle
import pytest
from paddle.distributed.fleet.utils import recompute
from safetensors.numpy import load_file, save_file

from paddle_moe_ops._testing import numpy_bridge as bridge
from paddle_moe_ops.incubate.nn import MoELayer
from tests.binding.checkpoint_files import CONFIG, PREFIX, published, save
from tests.binding.plain_moe import (
    PRESETS,
    SIZES,
    VARIANTS,
    add_trained_lora,
    assert_close,
    make_layer,
    normal,
    plain_step,
    step,
    wide,
)

pytestmark = pytest.mark.skipif(not bridge.has_dtype("float8_e4m3fn"), reason="no float8")
# The last tile along H is short.
WIDE = {"hidden_size": 200, "expert_width": 128}


def frozen(layer):
    layer.freeze_fp8()
    return layer


def inputs(layer, dtype="float32"):
    x = normal(1, 9, layer.hidden_size).astype(dtype)
    x.stop_gradient = False
    return x, normal(2, 9, layer.hidden_size)


def output(layer, dtype="float32"):
    with paddle.no_grad():
        return wide(layer(inputs(layer, dtype)[0])[0])


def bytes_of(layer):
    return {key: value.numpy().tobytes() for key, value in layer.state_dict().items()}


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize(
    "changes", [WIDE, VARIANTS["gpt_oss"], VARIANTS["gated_shared"] | {"delay_wgrad_compute": True}]
)
def test_a_frozen_layer_gives_the_bits_of_the_layer_that_it_was(changes, lora):
    layers = [make_layer(fp8="block", **changes), make_layer(**changes)]
    if lora:
        layers = [add_trained_lora(layer) for layer in layers]
    frozen(layers[1])
    before, after = (step(layer, *inputs(layer)) for layer in layers)
    assert_close(after, {key: v for key, v in before.items() if key[-3:] not in (".w1", ".w2")}, 0)
    np.testing.assert_array_equal(*map(output, layers))


def test_it_holds_one_byte_for_each_element():
    layer = make_layer(**WIDE, params_dtype="bfloat16")
    elements = sum(p.size for p in layer.parameters() if p.ndim == 3)
    step(frozen(layer), *inputs(layer, "bfloat16"))
    held = sum(p.size * p.element_size() for p in layer.parameters() if p.ndim == 3)
    assert held == elements + 4 * 9 * 3 * 2  # 9 experts' 3 matrices have 2 scales each


def test_a_new_layer_has_the_usual_random_weights():
    layer = MoELayer(200, 128, 2, 1, frozen_fp8=True)
    first, second = (wide(layer.experts.effective("w1", expert)) for expert in range(2))
    assert first.std() == pytest.approx(0.02, rel=0.05) and (first != second).any()


def fp8_checkpoint(folder, source, tile=(128, 128), unquantised=()):
    """Returns the tensors, and a float32 layer with the values that they stand for."""
    tensors, exact, rng = published(source), published(source), np.random.default_rng(0)
    for name in [n for n in tensors if "_proj" in n and not n.startswith(unquantised)]:
        rows, columns = tensors[name].shape
        scales = rng.uniform(0.002, 0.004, (-(-rows // tile[0]), -(-columns // tile[1])))
        scales = tensors[f"{name}_scale_inv"] = scales.astype("float32")
        factors = np.kron(scales, np.ones(tile, "float32"))[:rows, :columns]
        tensors[name] = (tensors[name] / factors).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)
        exact[name] = tensors[name].astype("float32") * factors
    source.load_safetensors(save(exact, folder / ".exact.safetensors"), PREFIX)
    save(tensors, folder / "model.safetensors")
    sizes = {"hidden_size": source.hidden_size, "moe_intermediate_size": source.expert_width}
    quantisation = {"quant_method": "fp8", "weight_block_size": list(tile)}
    config = CONFIG | sizes | {"quantization_config": quantisation}
    (folder / "config.json").write_text(json.dumps(config))
    return tensors, source


def test_an_fp8_checkpoint_loads_bit_for_bit_and_trains_adapters(tmp_path):
    tensors, exact = fp8_checkpoint(tmp_path, make_layer(**WIDE))
    layer = MoELayer.from_pretrained(tmp_path, 1, frozen_fp8=True, aux_loss_coeff=2)
    state = {key: value.numpy() for key, value in layer.state_dict().items()}
    names = {("experts", e): f"experts.{e}" for e in range(8)}
    for (owner, expert), name in (names | {("shared_experts", 0): "shared_experts"}).items():
        for weight, parts in (("w1", ("gate", "up")), ("w2", ("down",))):
            for key, suffix in (("data", "weight"), ("scales", "weight_scale_inv")):
                stored = np.concatenate([tensors[f"{name}.{p}_proj.{suffix}"] for p in parts])
                assert state[f"{owner}.{weight}.{key}"][expert].tobytes() == stored.tobytes()
    for each in (layer, exact):
        each.add_lora(4)
    adapters = {k: 0.05 * normal(3, *v.shape) for k, v in layer.state_dict().items() if "lora" in k}
    for each in (layer, exact):
        for key, value in adapters.items():
            each.state_dict()[key].set_value(value)
    # What is left is the quantisation of the activations.
    assert_close(step(layer, *inputs(layer)), plain_step(exact, *inputs(layer)), 0.08)


@pytest.mark.parametrize("family", ["qwen3_5_moe", "llama4", "gpt_oss"])
def test_stacked_fp8_weights_load(tmp_path, family):
    """GPT-OSS interleaves the gate's columns with the up-projection's, so takes one scale."""
    changes = {"gpt_oss": VARIANTS["gpt_oss"], "llama4": VARIANTS["weigh_input"]}
    changes = changes.get(family, {}) | WIDE | {"num_shared_experts": 0}
    source, layer = make_layer(**changes), make_layer(**changes)
    source.family = layer.family = family
    source.router.bias.zero_()
    source.save_safetensors(path := tmp_path / "layer.safetensors", PREFIX)
    tensors, rng = load_file(path), np.random.default_rng(0)
    for name in [name for name in tensors if name.endswith("_proj")]:
        count, *sizes = tensors[name].shape
        tiles = [1, 1] if family == "gpt_oss" else [-(-size // 128) for size in sizes]
        tensors[name] = (tensors[name] * 100).astype(ml_dtypes.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = rng.uniform(1, 2, (count, *tiles)).astype("float32")
    save_file(tensors, path)
    for each in (source, frozen(layer)):
        each.load_safetensors(path, PREFIX)
    for name in ("w1", "w2"):
        values = np.stack([wide(layer.experts.effective(name, e)) for e in range(8)])
        np.testing.assert_array_equal(values, wide(getattr(source.experts, name)))


def test_what_a_checkpoint_leaves_unquantised_is_quantised(tmp_path):
    _, exact = fp8_checkpoint(tmp_path, make_layer(**WIDE), unquantised=("shared", "experts.3."))
    layer = MoELayer.from_pretrained(tmp_path, 1, frozen_fp8=True)
    assert bytes_of(layer.shared_experts) == bytes_of(frozen(exact).shared_experts)
    for key, value in layer.experts.state_dict().items():
        np.testing.assert_array_equal(value.numpy()[3], exact.experts.state_dict()[key].numpy()[3])


@pytest.mark.parametrize(
    ("width", "options", "message"),
    [
        (130, {}, "up_proj.weight .* must have one scale for each 128x128 tile .* freeze_fp8"),
        (128, {"tile": (1, 200)}, "but has 1x200 tiles"),
        (128, {"unquantised": "experts.5.up"}, "5.up_proj.weight .* must be FP8, as the rest"),
    ],
)
def test_fp8_that_cannot_be_held_as_it_is_is_refused(tmp_path, width, options, message):
    sizes = WIDE | {"expert_width": width}
    fp8_checkpoint(tmp_path, make_layer(**sizes), **options)
    before = bytes_of(layer := frozen(make_layer(**sizes)))
    with pytest.raises(ValueError, match=message):
        layer.load_safetensors(tmp_path, PREFIX)
    assert bytes_of(layer) == before


def test_saving_writes_the_values_with_the_adapters_folded_in(tmp_path):
    _, exact = fp8_checkpoint(tmp_path, make_layer(**WIDE))
    layer = MoELayer.from_pretrained(tmp_path, 1, frozen_fp8=True)
    add_trained_lora(exact).save_lora(tmp_path / "adapters")
    layer.load_lora(tmp_path / "adapters")
    for name, each in (("frozen", layer), ("exact", exact)):
        each.save_safetensors(f"{tmp_path}/{name}/", PREFIX)
    saved = [(tmp_path / name / "model.safetensors").read_bytes() for name in ("frozen", "exact")]
    assert saved[0] == saved[1]
    with pytest.raises(RuntimeError, match="merge_lora: the weights must not be frozen in FP8"):
        layer.merge_lora()


def test_state_dicts_and_copies(tmp_path):
    layer = frozen(make_layer())
    other = MoELayer.deepseek_v3(**SIZES, **PRESETS["deepseek_v3"], frozen_fp8=True)
    paddle.save(layer.state_dict(), str(tmp_path / "state"))
    assert other.set_state_dict(paddle.load(str(tmp_path / "state"))) == ([], [])
    for twin in (other, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        np.testing.assert_array_equal(output(twin), output(layer))
        assert all(p.stop_gradient for p in twin.experts.parameters())


def test_the_other_kind_of_state_dict_is_refused():
    models = [paddle.nn.Sequential(layer) for layer in (make_layer(), frozen(make_layer()))]
    for model, other, message in [(*models, "frozen_fp8=True"), (*models[::-1], "call freeze_fp8")]:
        with pytest.raises(ValueError, match=rf"0\.\w*experts\.w\d must be .*{message}"):
            model.set_state_dict(other.state_dict())


@pytest.mark.parametrize("cast", ["to", "decorate"])
def test_casts_leave_the_fp8_weights_alone(cast):
    layer = frozen(make_layer(params_dtype="float16"))
    before = bytes_of(layer.experts)
    if cast == "to":
        layer.to("cpu", "bfloat16")
    else:  # as paddle.amp.decorate does on a GPU
        paddle.amp.auto_cast.__globals__["amp_initialize"]([layer], "bfloat16", None)
    assert bytes_of(layer.experts) == before
    twin = frozen(make_layer(params_dtype="float16")).to(dtype="float32")
    np.testing.assert_array_equal(output(layer, "bfloat16"), output(twin, "bfloat16"))


def test_unfreezing_is_refused():
    layer = frozen(make_layer())
    for parameter in layer.parameters():
        parameter.stop_gradient = False
    with pytest.raises(RuntimeError, match="frozen FP8 weights cannot train"):
        output(layer)


@pytest.mark.parametrize("way", ["to_static", "recompute", "reentrant"])
def test_ways_to_train(way):
    layer, twin = (frozen(add_trained_lora(make_layer())) for _ in range(2))
    options = {"use_reentrant": way == "reentrant", "preserve_rng_state": False}
    if way == "to_static":
        paddle.jit.to_static(layer, full_graph=False, backend=None)
    call = layer if way == "to_static" else lambda x: recompute(layer, x, **options)
    assert_close(step(layer, *inputs(layer), call), step(twin, *inputs(twin)), 0)


def test_a_full_graph_infers_but_does_not_train(tmp_path):
    class Inference(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.moe = frozen(make_layer())

        def forward(self, x):
            with paddle.no_grad():
                return self.moe(x)[0]

    model = Inference()
    model.eval()
    x, wanted = inputs(model.moe)[0], output(model.moe)
    paddle.jit.save(model, str(tmp_path / "model"), [paddle.static.InputSpec([None, 24])])
    np.testing.assert_array_equal(wide(paddle.jit.load(str(tmp_path / "model"))(x)), wanted)
    static = paddle.jit.to_static(frozen(make_layer()), full_graph=True, backend=None)
    with pytest.raises(RuntimeError, match=r"frozen FP8 weights .* need dynamic mode"):
        static(x)
