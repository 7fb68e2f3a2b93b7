"""The layer, against float64. Small integers make even its FP8 GEMMs exact."""

import copy
import itertools

import numpy as np
import paddle
import pytest
from paddle.distributed.fleet.utils import recompute

from paddle_moe_ops._testing import numpy_bridge as bridge
from paddle_moe_ops.incubate.nn import GroupedLinear
from tests.binding.eager import auto_cast

SIZES, TAIL, WIDTH_IN, WIDTH_OUT = [131, 0, 5, 40], 4, 150, 137
ROWS = sum(SIZES) + TAIL
GROUPS = [slice(end - size, end) for size, end in zip(SIZES, itertools.accumulate(SIZES))]
needs_float8 = pytest.mark.skipif(not bridge.has_dtype("float8_e4m3fn"), reason="no float8")
RECIPES = [pytest.param(recipe, marks=needs_float8) for recipe in ("block", "tensor")]
each_recipe = pytest.mark.parametrize("fp8", RECIPES)
each_precision = pytest.mark.parametrize("fp8", [None, *RECIPES])


def integers(seed, *shape):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(np.float64)


def tensor(array, dtype="float32", trains=False):
    result = paddle.to_tensor(array.astype(np.float32)).astype(dtype)
    result.stop_gradient = not trains
    return result


def values(tensor):
    return tensor.astype("float32").numpy().astype(np.float64)


def make_layer(dtype="float32", **options):
    layer = GroupedLinear(len(SIZES), WIDTH_IN, WIDTH_OUT, params_dtype=dtype, **options)
    for seed, parameter in enumerate(layer.parameters()):
        parameter.set_value(tensor(integers(seed, *parameter.shape), dtype))
    if layer.fuse_wgrad_accumulation:
        layer.weight.main_grad = None
    return layer


def expected(layer, x, dy):
    weight = values(layer.weight)
    y, dx = np.zeros_like(dy), np.zeros_like(x)
    for group, rows in enumerate(GROUPS):
        y[rows] = x[rows] @ weight[group].T + (
            0 if layer.bias is None else values(layer.bias)[group]
        )
        dx[rows] = dy[rows] @ weight[group]
    dw = np.stack([dy[rows].T @ x[rows] for rows in GROUPS])
    return {"y": y, "dx": dx, "dw": dw, "db": np.stack([dy[rows].sum(0) for rows in GROUPS])}


def step(layer, seed=10, dtype="float32", sizes=SIZES, draw=integers, **options):
    """Runs both passes. Returns y, x's gradient, and what everything should be."""
    x, dy = tensor(draw(seed, ROWS, WIDTH_IN), dtype, True), draw(seed + 1, ROWS, WIDTH_OUT)
    y = layer(x, sizes, **options)
    dy = tensor(dy, y.dtype)
    y.backward(dy)
    return y, x.grad, expected(layer, values(x), values(dy))


def assert_exact(actual, wanted):
    np.testing.assert_allclose(values(actual), values(tensor(wanted, actual.dtype)), 1e-5, 1e-4)


def test_initial_parameters_and_state_dict(tmp_path):
    paddle.seed(0)
    layer = GroupedLinear(3, 200, 100)
    shapes = {name: value.shape for name, value in layer.state_dict().items()}
    assert shapes == {"weight": [3, 100, 200], "bias": [3, 100]}
    assert values(layer.weight).std() == pytest.approx(0.023, rel=0.02)
    assert not values(layer.bias).any()
    paddle.save(layer.state_dict(), str(tmp_path / "layer"))
    other = GroupedLinear(3, 200, 100)
    assert other.set_state_dict(paddle.load(str(tmp_path / "layer"))) == ([], [])
    np.testing.assert_array_equal(values(other.weight), values(layer.weight))
    assert list(GroupedLinear(3, 2, 1, bias=False).state_dict()) == ["weight"]


@each_precision
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("delay", [False, True])
def test_output_and_gradients(fp8, dtype, delay):
    layer = make_layer(dtype, fp8=fp8, delay_wgrad_compute=delay)
    y, dx, wanted = step(layer, dtype=dtype, sizes=paddle.to_tensor(SIZES))
    assert (layer.weight.grad is None) == delay
    layer.backward_dw()
    for name, actual in {"y": y, "dx": dx, "dw": layer.weight.grad, "db": layer.bias.grad}.items():
        assert actual.dtype == layer.weight.dtype, name
        assert_exact(actual, wanted[name])


@each_recipe
def test_float8_error_on_normal_values(fp8):
    def normal(seed, *shape):
        return np.random.default_rng(seed).normal(size=shape)

    layer = GroupedLinear(len(SIZES), WIDTH_IN, WIDTH_OUT, fp8=fp8)
    y, dx, wanted = step(layer, draw=normal)
    for name, actual in {"y": y, "dx": dx, "dw": layer.weight.grad}.items():
        error = np.linalg.norm(values(actual) - wanted[name]) / np.linalg.norm(wanted[name])
        # Rounding costs 2.7% for each e4m3 operand, and 5.3% for an e5m2 one.
        assert error == pytest.approx(0.059 if fp8 == "tensor" and name != "y" else 0.038, rel=0.15)
    assert_exact(layer.bias.grad, wanted["db"])


@each_precision
@pytest.mark.parametrize("delay", [False, True])
def test_main_grad_is_made_added_to_and_overwritten(fp8, delay):
    layer = make_layer("bfloat16", fp8=fp8, fuse_wgrad_accumulation=True, delay_wgrad_compute=delay)
    seen = []
    layer.weight._register_backward_hook(lambda: seen.append(values(layer.weight.main_grad)))
    total = 0
    for seed, (first, overwrite) in enumerate(
        [(None, 0), (False, 0), (True, 0), (None, 0), (None, 1)]
    ):
        layer.weight.overwrite_main_grad = overwrite
        wanted = step(layer, 10 * seed, "bfloat16", is_first_microbatch=first)[2]
        layer.backward_dw()
        total = wanted["dw"] + (0 if first or overwrite else total)
        assert layer.weight.grad is None and layer.weight.main_grad.dtype == paddle.float32
        assert len(seen) == seed + 1
        np.testing.assert_allclose(seen[-1], total, 1e-5, 1e-4)


@each_precision
def test_delayed_gradients_come_oldest_first(fp8):
    layer = make_layer(fp8=fp8, delay_wgrad_compute=True, bias=False)
    first, second = (step(layer, seed)[2]["dw"] for seed in (10, 20))
    for total in (first, first + second):
        with paddle.no_grad():
            layer.backward_dw()
        assert_exact(layer.weight.grad, total)
    with pytest.raises(RuntimeError, match="GroupedLinear: backward_dw must follow"):
        layer.backward_dw()


@each_precision
@pytest.mark.parametrize("frozen", ["x", "weight", "bias", "x weight", "x bias"])
@pytest.mark.parametrize("delay", [False, True])
def test_frozen_inputs(fp8, frozen, delay):
    layer = make_layer(fp8=fp8, delay_wgrad_compute=delay)
    x, dy = integers(5, ROWS, WIDTH_IN), integers(6, ROWS, WIDTH_OUT)
    leaves = {"x": tensor(x), "weight": layer.weight, "bias": layer.bias}
    for name, leaf in leaves.items():
        leaf.stop_gradient = name in frozen
    layer(leaves["x"], SIZES).backward(tensor(dy))
    layer.backward_dw()
    wanted = expected(layer, x, dy)
    for name, leaf in leaves.items():
        if name in frozen:
            assert leaf.grad is None
        else:
            assert_exact(leaf.grad, wanted[f"d{name[0]}"])


@each_precision
def test_leading_axes_and_return_bias(fp8):
    layer, x = make_layer(fp8=fp8, return_bias=True), integers(5, ROWS, WIDTH_IN)
    y, bias = layer(tensor(x).reshape([2, -1, WIDTH_IN]), SIZES)
    assert bias is layer.bias and y.shape == [2, ROWS // 2, WIDTH_OUT]
    wanted = expected(make_layer(bias=False), x, np.zeros([ROWS, WIDTH_OUT]))
    assert_exact(y.reshape([ROWS, -1]), wanted["y"])


@each_precision
@pytest.mark.parametrize("fuse", [False, True])
def test_no_rows(fp8, fuse):
    layer = make_layer(fp8=fp8, fuse_wgrad_accumulation=fuse)
    y = layer(tensor(np.zeros([0, WIDTH_IN]), trains=True), [0] * 4)
    y.backward(tensor(np.zeros([0, WIDTH_OUT])))
    assert_exact(
        layer.weight.main_grad if fuse else layer.weight.grad, np.zeros(layer.weight.shape)
    )
    assert_exact(layer.bias.grad, np.zeros(layer.bias.shape))


@each_precision
@pytest.mark.parametrize("fuse", [False, True])
def test_auto_cast(fp8, fuse):
    layer = make_layer(fp8=fp8, fuse_wgrad_accumulation=fuse)
    with auto_cast("O1", "bfloat16"):
        y, dx, wanted = step(layer)
    assert y.dtype == paddle.bfloat16 and dx.dtype == paddle.float32
    dw = layer.weight.main_grad if fuse else layer.weight.grad
    for name, actual in {"y": y, "dx": dx, "dw": dw}.items():
        assert_exact(actual.astype(y.dtype), wanted[name])


@each_precision
@pytest.mark.parametrize("use_reentrant", [True, False])
def test_recompute_adds_to_main_grad_once(fp8, use_reentrant):
    layer = make_layer(fp8=fp8, fuse_wgrad_accumulation=True)
    x, dy = integers(5, ROWS, WIDTH_IN), integers(6, ROWS, WIDTH_OUT)
    options = {"use_reentrant": use_reentrant, "preserve_rng_state": False}
    recompute(layer, tensor(x, trains=True), SIZES, **options).backward(tensor(dy))
    assert_exact(layer.weight.main_grad, expected(layer, x, dy)["dw"])


@each_precision
def test_a_copy_has_its_own_weight(fp8):
    layer = make_layer(fp8=fp8)
    step(layer)
    twin = copy.deepcopy(layer)
    twin.weight.set_value(tensor(integers(9, *twin.weight.shape)))
    for one in (twin, layer):
        y, _, wanted = step(one)
        assert_exact(y, wanted["y"])


@pytest.mark.parametrize("full_graph", [True, False])
def test_to_static(full_graph):
    layer = paddle.jit.to_static(make_layer(), full_graph=full_graph, backend=None)
    y, dx, wanted = step(layer, sizes=paddle.to_tensor(SIZES))
    for name, actual in {"y": y, "dx": dx, "dw": layer.weight.grad, "db": layer.bias.grad}.items():
        assert_exact(actual, wanted[name])


@each_precision
@pytest.mark.parametrize("delay", [False, True])
def test_the_default_mode_of_to_static_runs_the_rest_eagerly(fp8, delay):
    layer = make_layer(fp8=fp8, fuse_wgrad_accumulation=True, delay_wgrad_compute=delay)
    static, total = paddle.jit.to_static(layer, full_graph=False, backend=None), 0
    for seed in (10, 20, 30):
        layer.weight.set_value(tensor(integers(seed + 2, *layer.weight.shape)))
        y, dx, wanted = step(static, seed, sizes=paddle.to_tensor(SIZES))
        layer.backward_dw()
        total += wanted["dw"]
        assert_exact(y, wanted["y"])
        assert_exact(dx, wanted["dx"])
        assert_exact(layer.weight.main_grad, total)


def test_a_full_graph_cannot_delay():
    layer = paddle.jit.to_static(
        make_layer(delay_wgrad_compute=True), full_graph=True, backend=None
    )
    with pytest.raises(RuntimeError, match="need dynamic mode"):
        step(layer)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"num_gemms": 0}, ValueError, "num_gemms must be at least 1, but received 0"),
        ({"in_features": 2.0}, TypeError, "in_features must be an int, but received 2.0"),
        ({"fp8": True}, ValueError, "fp8 must be None, 'block' or 'tensor', but received True"),
        ({"params_dtype": "int32"}, TypeError, "params_dtype must be bfloat16, float16 or float32"),
    ],
)
def test_bad_settings(change, error, message):
    with pytest.raises(error, match=f"GroupedLinear: {message}"):
        GroupedLinear(**{"num_gemms": 2, "in_features": 2, "out_features": 2} | change)


@each_precision
@pytest.mark.parametrize(
    ("shape", "sizes", "message"),
    [
        ([9, 7], SIZES, "x must have shape [..., 150], but received [9, 7]"),
        ([9, 150], [4, 5], "m_splits must hold num_gemms = 4 sizes, but received [4, 5]"),
        ([9, 150], [4, 5, 0, 1], "add up to 10"),
        ([9, 150], [4, -5, 0, 1], "[1] is -5"),
    ],
)
def test_bad_input(fp8, shape, sizes, message):
    with pytest.raises(ValueError) as raised:
        make_layer(fp8=fp8)(paddle.zeros(shape), sizes)
    assert message in str(raised.value)


def test_bad_main_grad_raises_before_any_work():
    layer = GroupedLinear(len(SIZES), WIDTH_IN, WIDTH_OUT, fuse_wgrad_accumulation=True)
    with pytest.raises(ValueError, match=r"weight.main_grad must be None or a float32 Tensor"):
        step(layer)
    layer.weight.main_grad = paddle.zeros(layer.weight.shape, "bfloat16")
    with pytest.raises(TypeError, match=r"but received 'paddle\.bfloat16'"):
        step(layer)
