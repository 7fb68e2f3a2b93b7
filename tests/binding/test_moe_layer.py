import copy
import functools

import numpy as np
import paddle
import pytest
from paddle.amp.auto_cast import amp_initialize
from paddle.distributed.fleet.utils import recompute
from paddle.static import InputSpec

from paddle_moe_ops.incubate.nn import MoELayer, RMSNorm, TopKRouter, _parameters
from tests.binding.eager import auto_cast
from tests.binding.plain_moe import (
    PRESETS,
    SIZES,
    assert_close,
    gradients,
    make_layer,
    normal,
    plain_step,
    step,
    wide,
)

HIDDEN = SIZES["hidden_size"]
FUSED = {"fuse_wgrad_accumulation": True}
SETTINGS = [{}, {"capacity_factor": 0.75}, {"fp8": "block"}, FUSED, FUSED | {"fp8": "block"}]
each_preset = pytest.mark.parametrize("preset", PRESETS)
each_setting = pytest.mark.parametrize("setting", SETTINGS, ids=str)


def batch(*shape, seed=50):
    shape = (*(shape or (3, 11)), HIDDEN)
    return normal(seed, *shape, trains=True), normal(seed + 1, *shape)


def layer_with(setting, **changes):
    layer = make_layer(**setting | changes)
    if "fuse_wgrad_accumulation" in setting:
        for parameter in layer.parameters():
            parameter.main_grad = None
    return layer


def error_of(setting, otherwise=1e-5):
    return 0.15 if "fp8" in setting else otherwise


@each_preset
@pytest.mark.parametrize(
    "setting",
    [*SETTINGS, {"num_shared_experts": 0}, {"normalize": False, "capacity_factor": 0.25}],
    ids=str,
)
def test_matches_a_plain_layer(preset, setting):
    layer = layer_with(setting, preset=preset)
    assert_close(step(layer, *batch()), plain_step(layer, *batch()), error_of(setting))


@each_preset
def test_all_tokens_on_the_same_experts(preset):
    layer = make_layer(preset)
    layer.router.bias.set_value(np.float32([0, 0, 0, 0, 9, 9, 9, 0]))
    assert_close(step(layer, *batch()), plain_step(layer, *batch()))
    assert layer.router.load.tolist() == [0, 0, 0, 0, 33, 33, 33, 0]


def test_the_presets_are_the_published_models():
    def sizes(preset):
        with paddle.LazyGuard():
            layer = getattr(MoELayer, preset)(params_dtype="bfloat16")
        return layer.router.top_k, [list(parameter.shape) for parameter in layer.parameters()]

    ernie = [[2560, 64], [64, 2560, 3072], [64, 1536, 2560], [1, 2560, 6144], [1, 3072, 2560]]
    dsv3 = [[7168, 256], [256, 7168, 4096], [256, 2048, 7168], [1, 7168, 4096], [1, 2048, 7168]]
    assert sizes("ernie_4_5") == (6, ernie) and sizes("deepseek_v3") == (8, dsv3)


@each_setting
@pytest.mark.parametrize("shape", [(0,), (2, 0), (0, 3)], ids=str)
def test_no_tokens(setting, shape):
    results = step(layer_with(setting), *batch(*shape))
    assert results["y"].shape == results["x"].shape == (*shape, HIDDEN)
    assert len(results) == 8 and not any(array.any() for array in results.values())


@pytest.mark.parametrize(("setting", "shape"), [(FUSED, (0, 3)), ({"capacity_factor": 1}, (0,))])
def test_no_tokens_are_refused_where_paddle_2_would_crash(monkeypatch, setting, shape):
    monkeypatch.setattr(_parameters, "_IS_PADDLE_2", True)
    with pytest.raises(ValueError, match="x must have a token for this call under Paddle"):
        layer_with(setting)(batch(*shape)[0])


def call_with_auto_cast(layer, level, dtype, x):
    with auto_cast(level, dtype):
        y, loss = layer(x)
    assert (y.dtype, loss.dtype) == (getattr(paddle, dtype), paddle.float32)
    return y, loss


@each_setting
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("level", ["O1", "O2"])
def test_mixed_precision(setting, level, dtype):
    layer, (x, y_grad) = layer_with(setting), batch()
    if level == "O2":
        amp_initialize([layer], dtype, None)  # what paddle.amp.decorate does, except on a CPU
        x = x.astype(dtype)
    results = step(layer, x, y_grad, functools.partial(call_with_auto_cast, layer, level, dtype))
    assert_close(results, plain_step(layer, x, y_grad), error_of(setting, 0.02))
    assert layer.experts.w1.dtype == x.dtype and layer.router.weight.dtype == paddle.float32
    assert all(p.grad is None or p.grad.dtype == p.dtype for p in layer.parameters())


def test_a_cast_leaves_the_router_alone():
    layer = make_layer()
    before = copy.deepcopy(layer.router.state_dict())
    layer.to(dtype="bfloat16")
    assert layer.experts.w2.dtype == paddle.bfloat16 and layer.router.load.dtype == paddle.int64
    assert all((layer.router.state_dict()[key] == value).all() for key, value in before.items())


@each_setting
@pytest.mark.parametrize(
    ("use_reentrant", "x_trains"), [(True, True), (False, True), (False, False)]
)
def test_recompute(setting, use_reentrant, x_trains):
    layer, (x, y_grad) = layer_with(setting), batch()
    x.stop_gradient = not x_trains
    call = functools.partial(recompute, layer, use_reentrant=use_reentrant)
    assert_close(step(layer, x, y_grad, call), step(layer_with(setting), x, y_grad), 1e-6)
    assert layer.router.load.sum() == 99


@pytest.mark.parametrize(
    ("setting", "full_graph"),
    [(s, False) for s in SETTINGS[:4]] + [(s, True) for s in SETTINGS[:3]],
    ids=str,
)
def test_to_static(setting, full_graph):
    eager, layer = layer_with(setting), layer_with(setting)
    spec = [InputSpec([None, None, HIDDEN])] if full_graph else None
    static = paddle.jit.to_static(layer, spec, full_graph=full_graph)
    for shape in [(1, 5), (2, 9), (2, 0)]:
        assert_close(step(static, *batch(*shape)), step(eager, *batch(*shape)), 1e-6)
        loads = [[part.tolist() for part in each.update_bias()] for each in (layer, eager)]
        assert loads[0] == loads[1]
        layer.clear_gradients()
        eager.clear_gradients()


def test_main_grad_needs_dynamic_mode():
    static = paddle.jit.to_static(layer_with(FUSED), full_graph=True)
    with pytest.raises(RuntimeError, match=r"fuse_wgrad_accumulation .*need dynamic mode"):
        static(batch()[0])


@each_setting
def test_microbatches_in_flight_add_up(setting):
    layer, batches = layer_with(setting), [batch(seed=seed) for seed in (1, 3)]
    outputs = [layer(x) for x, _ in batches]
    for (y, loss), (_, y_grad) in zip(outputs, batches):
        ((y * y_grad).sum() + loss).backward()
    alone = [step(layer_with(setting), *each) for each in batches]
    actual = gradients(layer)
    assert_close(actual, {key: alone[0][key] + alone[1][key] for key in actual}, 1e-6)


def test_float8_weights_follow_the_optimizer():
    layer = make_layer(fp8="block")
    before = step(layer, *batch())["y"]
    paddle.optimizer.SGD(0.01, layer.parameters()).step()
    fresh = make_layer(fp8="block")
    fresh.set_state_dict(layer.state_dict())
    after = wide(layer(batch()[0])[0])
    assert (after == wide(fresh(batch()[0])[0])).all() and (after != before).any()


def test_the_same_bits_on_every_run():
    first = step(make_layer(), *batch(4, 1024))
    for _ in range(3):
        assert_close(step(make_layer(), *batch(4, 1024)), first, 0)


def test_bias_updates_balance_the_load():
    router = TopKRouter(HIDDEN, 8, 2, score_function="sigmoid", bias_update_rate=0.01)
    router.weight.set_value(0.2 * normal(0, HIDDEN, 8))
    x, loads = normal(1, 512, HIDDEN) + 1, []
    for _ in range(80):
        router(x)
        loads.append(router.update_bias()[0].numpy())
    assert all(load.sum() == 1024 for load in loads)
    assert loads[0].max() > 2 * 128 and loads[-1].max() < 1.25 * 128


def test_load_statistics():
    router = TopKRouter(2, 2, 1, normalize=True, capacity_factor=1.0, bias_update_rate=0.25)
    router.weight.set_value(np.eye(2, dtype="float32"))
    x = paddle.to_tensor([[1.0, 0], [1, 0], [1, 0], [0, 1]])
    for _ in range(2):
        ids, weights, _ = router(x)
    assert ids.tolist() == [[0], [0], [-1], [1]] and weights.tolist() == [[1], [1], [0], [1]]
    with paddle.no_grad():
        router(x)
    router.eval()
    router(x)
    assert [part.tolist() for part in router.update_bias()] == [[6, 2], [2, 0]]
    assert router.bias.tolist() == [-0.25, 0.25]
    assert not router.load.any() and not router.dropped.any()


def test_rms_norm():
    norm, x = RMSNorm(2, epsilon=3.5), paddle.to_tensor([[[3.0, 4]]], stop_gradient=False)
    norm(x).sum().backward()
    np.testing.assert_allclose(norm(x).numpy(), [[[0.75, 1]]], 1e-6)
    np.testing.assert_allclose(norm.weight.grad.numpy(), [0.75, 1], 1e-6)
    np.testing.assert_allclose(x.grad.numpy(), [[[11 / 128, 1 / 32]]], 1e-6)
    assert paddle.jit.to_static(norm, full_graph=True)(x[:0]).shape == [0, 1, 2]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_state_dict_round_trip(tmp_path, dtype):
    layer, x = make_layer(params_dtype=dtype), batch()[0].astype(dtype)
    paddle.save(layer.state_dict(), str(tmp_path / "state"))
    other = MoELayer.deepseek_v3(**SIZES | PRESETS["deepseek_v3"], params_dtype=dtype)
    assert other.set_state_dict(paddle.load(str(tmp_path / "state"))) == ([], [])
    assert (wide(other(x)[0]) == wide(layer(x)[0])).all()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"expert_width": 0}, ValueError, "MoELayer: expert_width must be at least 1, but .* 0"),
        ({"num_shared_experts": -1}, ValueError, "num_shared_experts must be at least 0"),
        ({"hidden_size": 2.0}, TypeError, "MoELayer: hidden_size must be an int"),
        ({"fp8": True}, ValueError, "fp8 must be None or 'block', but received True"),
        ({"params_dtype": "float64"}, TypeError, "params_dtype must be bfloat16"),
        ({"group": [0, 1]}, TypeError, "group must be a paddle.distributed group"),
        ({"top_k": 9}, ValueError, "TopKRouter: top_k must be at most num_experts = 8, but .* 9"),
        ({"num_groups": 3}, ValueError, "TopKRouter: num_groups must .* 3"),
        ({"score_function": "relu"}, ValueError, "TopKRouter: score_function must .*relu"),
        ({"normalize": "yes"}, TypeError, "TopKRouter: normalize must be a bool"),
        ({"capacity_factor": -1}, ValueError, "capacity_factor must be finite and at least 0"),
        ({"aux_loss_coeff": float("nan")}, ValueError, "aux_loss_coeff must be finite"),
        ({"capacity": 4}, TypeError, "capacity"),
    ],
)
def test_bad_settings(changes, error, message):
    with pytest.raises(error, match=message):
        make_layer(**changes)


def test_bad_inputs():
    layer = make_layer(params_dtype="bfloat16")
    with pytest.raises(
        ValueError, match=r"MoELayer: x must have shape \[..., 24\], but .*\[2, 5\]"
    ):
        layer(paddle.zeros([2, 5]))
    with pytest.raises(TypeError, match=r"MoELayer: x must have the experts' dtype, .*bfloat16"):
        layer(batch()[0])
    with pytest.raises(TypeError, match="RMSNorm: x must be a Tensor"):
        RMSNorm(2)([1.0, 2.0])
    with pytest.raises(TypeError, match="TopKRouter: x must have dtype"):
        layer.router(paddle.zeros([2, HIDDEN], "int64"))
    assert not layer.router.load.any()
