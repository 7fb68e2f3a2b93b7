import copy
import pickle

import numpy as np
import paddle
import pytest
from safetensors.numpy import load_file

from tests.binding.eager import auto_cast
from tests.binding.plain_moe import (
    SIZES,
    VARIANTS,
    add_trained_lora,
    assert_close,
    gradients,
    make_layer,
    normal,
    plain_step,
    step,
    wide,
)

X = normal(50, 3, 11, SIZES["hidden_size"], trains=True)
Y_GRAD = normal(51, *X.shape)
ADAPTERS = [
    f"{owner}.lora_{name}"
    for owner in ("experts", "shared_experts")
    for name in ("a1", "b1", "a2", "b2")
]


def state_of(layer):
    return {key: wide(value) for key, value in layer.state_dict().items()}


def trainable(layer):
    return [key for key, parameter in layer.named_parameters() if not parameter.stop_gradient]


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        *[(variant, 1e-5) for variant in VARIANTS.values()],
        ({"delay_wgrad_compute": True}, 1e-5),
        ({"fuse_wgrad_accumulation": True}, 1e-5),
        ({"params_dtype": "bfloat16"}, 0.03),
        ({"fp8": "block", "params_dtype": "bfloat16"}, 0.15),
    ],
    ids=[*VARIANTS, "stages", "main_grad", "bfloat16", "fp8"],
)
def test_only_the_adapters_get_gradients_and_those_are_a_plain_layers(changes, error):
    layer = add_trained_lora(make_layer(**changes))
    if "fuse_wgrad_accumulation" in changes:
        for parameter in layer.parameters():
            parameter.main_grad = None
    x = X.astype(layer.experts.w1.dtype)
    results = step(layer, x, Y_GRAD)
    layer.backward_dw()
    results |= gradients(layer)
    assert list(results) == ["y", "loss", "x", *ADAPTERS]
    assert_close(results, plain_step(layer, x, Y_GRAD), error)


def test_adapters_train_under_auto_cast_where_the_input_does_not():
    layer = add_trained_lora(make_layer())
    with auto_cast("O1", "bfloat16"):
        y = layer(X.detach())[0]
    (y.astype("float32") * Y_GRAD).sum().backward()
    expected = plain_step(layer, X, Y_GRAD)
    assert_close(gradients(layer), {key: expected[key] for key in ADAPTERS}, 0.03)


def test_new_adapters_change_nothing_and_then_learn_what_merging_keeps():
    paddle.seed(0)
    layer = make_layer()
    layer.router.weight.stop_gradient = True
    before, y, trained = state_of(layer), wide(layer(X)[0]), trainable(layer)
    layer.add_lora(4)
    assert trainable(layer) == ADAPTERS and layer.experts.lora_alpha == 4
    assert_close({"y": wide(layer(X)[0])}, {"y": y}, 1e-6)
    optimizer, losses = paddle.optimizer.AdamW(0.02, parameters=layer.parameters()), []
    for _ in range(15):
        loss = (layer(X.detach())[0] - Y_GRAD).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.item())
    assert losses[-1] < 0.5 * losses[0]
    assert_close({key: state_of(layer)[key] for key in before}, before, 0)
    y = wide(layer(X)[0])
    layer.merge_lora()
    assert list(layer.state_dict()) == list(before) and trainable(layer) == trained
    assert_close({"y": wide(layer(X)[0])}, {"y": y})
    assert_close(
        step(layer, X, Y_GRAD),
        {k: v for k, v in plain_step(layer, X, Y_GRAD).items() if k != "router.weight"},
    )


@pytest.mark.parametrize("changes", [{}, {"params_dtype": "bfloat16", "fp8": "block"}], ids=str)
def test_a_merged_layer_is_what_an_unmerged_one_saves(tmp_path, changes):
    layer, loaded = add_trained_lora(make_layer(**changes)), make_layer(**changes)
    x, state = X.astype(layer.experts.w1.dtype), state_of(layer)
    layer(x)  # which fills the FP8 cache
    layer.save_safetensors(tmp_path / "layer", "mlp")
    loaded.load_safetensors(tmp_path / "layer", "mlp")
    layer.merge_lora()
    expected = state["experts.w2"] + 1.5 * state["experts.lora_a2"] @ state["experts.lora_b2"]
    assert_close({"w2": wide(layer.experts.w2)}, {"w2": expected}, 2**-8 if changes else 1e-6)
    assert_close(state_of(loaded), state_of(layer), 0)
    np.testing.assert_array_equal(wide(layer(x)[0]), wide(loaded(x)[0]))


def test_the_adapters_of_many_layers_are_saved_and_loaded_alone(tmp_path):
    path = tmp_path / "adapters.safetensors"
    sources = {"a": add_trained_lora(make_layer()), "b": add_trained_lora(make_layer(), 3, 0.1)}
    for prefix, source in sources.items():
        source.save_lora(path, prefix)
    assert set(load_file(path)) == {f"{p}.{key}" for p in "ab" for key in [*ADAPTERS, "lora_alpha"]}
    layers = {"a": make_layer(), "b": make_layer()}
    layers["b"].add_lora(3, 0.1)
    for prefix, layer in layers.items():
        layer.load_lora(path, prefix)
        assert_close(step(layer, X, Y_GRAD), step(sources[prefix], X, Y_GRAD), 0)


@pytest.mark.parametrize(
    ("changes", "adapters", "message"),
    [
        ({}, (3, 6), r"lora_a1 in .* must have shape \[8, 24, 3\], but has \[8, 24, 4\]"),
        ({}, (4, 8), r"lora_alpha in .* must be the layer's 8\.0, but is 6\.0"),
        ({"expert_width": 12}, None, r"lora_b1 in .* must have shape \[8, 4, 24\]"),
        ({"num_shared_experts": 0}, None, r"shared_experts\.lora_a1 in .* must be absent"),
    ],
)
def test_adapters_that_do_not_fit_change_nothing(tmp_path, changes, adapters, message):
    add_trained_lora(make_layer()).save_lora(tmp_path / "adapters")
    layer = make_layer(**changes)
    if adapters:
        layer.add_lora(*adapters)
    before, trained = state_of(layer), trainable(layer)
    with pytest.raises(ValueError, match=message):
        layer.load_lora(tmp_path / "adapters")
    assert_close(state_of(layer), before, 0)
    assert trainable(layer) == trained


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))]
)
def test_a_copy_has_the_adapters_and_the_frozen_base(duplicate):
    layer = add_trained_lora(make_layer())
    twin = duplicate(layer)
    assert_close(step(twin, X, Y_GRAD), step(layer, X, Y_GRAD), 0)
    twin.merge_lora()
    assert trainable(twin) == trainable(make_layer()) and trainable(layer) == ADAPTERS


def test_adapters_run_under_to_static_and_a_whole_graph_is_refused():
    layer, twin = (add_trained_lora(make_layer()) for _ in range(2))
    static = paddle.jit.to_static(layer, full_graph=False, backend=None)
    assert_close(step(static, X, Y_GRAD), step(twin, X, Y_GRAD))
    with pytest.raises(RuntimeError, match="dynamic mode"):
        paddle.jit.to_static(twin, full_graph=True, backend=None)(X)


def test_calls_out_of_turn_and_bad_arguments_are_refused(tmp_path):
    layer = make_layer()
    for call in (layer.merge_lora, lambda: layer.save_lora(tmp_path / "adapters")):
        with pytest.raises(RuntimeError, match="must follow add_lora"):
            call()
    for arguments, message in (((0,), "rank"), ((4, 0), "alpha"), ((4, np.inf), "alpha")):
        with pytest.raises(ValueError, match=f"add_lora: {message} must be"):
            layer.add_lora(*arguments)
    assert trainable(layer) == trainable(make_layer())
    layer.add_lora(2)
    with pytest.raises(RuntimeError, match="has adapters already"):
        layer.add_lora(2)
