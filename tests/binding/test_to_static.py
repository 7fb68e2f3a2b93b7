import numpy as np
import paddle
import pytest
from paddle.jit.sot.utils.exceptions import InnerError
from paddle.static import InputSpec

from paddle_moe_ops._runtime.dtypes import FLOAT8
from paddle_moe_ops._testing import numpy_bridge as bridge
from paddle_moe_ops._testing.reference.gradients import trainable
from paddle_moe_ops.incubate.nn import functional as ops
from tests.binding.eager import arrays_of, gradients_of
from tests.binding.old_paddle import skip_under_paddle_3_0
from tests.op_test import (
    FORWARD_OPS,
    GRAD_OPS,
    PARTIAL,
    REGISTRY,
    OpTest,
    assert_same_bits,
    map_arrays,
)

DEVICE = paddle.get_device()
NO_GRAPH_INPUT = "float8_e5m2"  # Paddle refuses it


def dynamic_spec(array, *others):
    """The dimensions in which the arrays differ are dynamic."""
    if isinstance(array, list):
        if array[0].dtype.name in FLOAT8:
            return [InputSpec(piece.shape, piece.dtype.name) for piece in array]
        return [InputSpec([None, *piece.shape[1:]], piece.dtype.name) for piece in array]
    shape = [
        n if all(o.shape[axis] == n for o in others) else None for axis, n in enumerate(array.shape)
    ]
    return InputSpec(shape, array.dtype.name)


def trains(case):
    """Paddle cannot build the backward graph of an op that has a float8 output."""
    op = REGISTRY[case.op]
    return op.backward and case.inputs[op.data_type].dtype.name not in FLOAT8


def static_version(first, *others):
    """One graph for the cases that have the first's attributes."""
    given = [name for name, value in first.inputs.items() if value is not None]
    specs = [dynamic_spec(*(case.inputs[name] for case in (first, *others))) for name in given]
    if any("FLOAT8" in str(spec.dtype).upper() for spec in paddle.utils.flatten(specs)):
        skip_under_paddle_3_0("float8")
    if first.op == "tokens_zip_unique_add" and first.inputs["x_zipped"][0].dtype.name == "bfloat16":
        skip_under_paddle_3_0("a bfloat16 list that is updated in place")
    function = bridge.function_of(first.op)
    fixed = {k: v for k, v in first.arguments.items() if k not in given}

    def forward(tensors):
        return function(**dict(zip(given, tensors)), **fixed)

    static = paddle.jit.to_static(forward, input_spec=[specs], full_graph=True)

    def run(case):
        tensors = {name: bridge.to_paddle(case.inputs[name], DEVICE) for name in given}
        for name in trainable(case.inputs, given) if trains(case) else []:
            tensors[name].stop_gradient = False
        return tensors, bridge.by_name(case.op, static(list(tensors.values())))

    return static, run


def check_like_eager(*cases):
    """A case has a graph of its own if its attributes hold sizes."""
    shared = static_version(*cases)
    for case in cases:
        static, run = shared if case.attrs == cases[0].attrs else static_version(case, cases[0])
        tensors, outputs = run(case)
        eager = bridge.run(case.op, case.arguments, DEVICE)
        assert_same_bits(arrays_of(outputs), eager)
        if trains(case):
            grads = case.output_grads(eager)
            expected = bridge.run_autograd(case.op, case.arguments, grads, DEVICE)
            assert_same_bits(gradients_of(tensors, outputs, grads, expected), expected)
        assert static.get_traced_count() == 1


def cases_of(op, dtype=None, token_counts=(5, 9), **changes):
    fixed = {"capacity": 2} if "capacity" in OpTest.sample(op).attrs else {}
    if "expert_num_global" in OpTest.sample(op).attrs or op == "transpose_split_quant":
        return [OpTest.sample(op, dtype)] * 2
    return [
        OpTest.sample(op, dtype, tokens=tokens).given(**fixed | changes) for tokens in token_counts
    ]


@pytest.mark.parametrize(
    ("op", "dtype"),
    [(op, dtype) for op in FORWARD_OPS for dtype in REGISTRY[op].dtypes if dtype != NO_GRAPH_INPUT],
)
def test_dynamic_token_count(op, dtype):
    check_like_eager(*cases_of(op, dtype))


@pytest.mark.parametrize("op", FORWARD_OPS)
def test_no_tokens(op):
    check_like_eager(*cases_of(op, token_counts=(5, 9, 0)))


@pytest.mark.parametrize("op", [op.removesuffix("_grad") for op in GRAD_OPS])
def test_raw_gradients(op):
    check_like_eager(
        *(case.raw_gradient(bridge.run(op, case.arguments, DEVICE)) for case in cases_of(op))
    )


@pytest.mark.parametrize(
    ("op", "changes"),
    [
        ("moe_gate_dispatch", {"use_pad": False, "corr_bias": None}),
        (PARTIAL, {"use_pad": True}),
        (PARTIAL, {"capacity": 0}),
        ("cal_aux_loss", {"dispatch_tokens_mask": np.ones(4, bool)}),
        ("int_bincount", {"dtype": "int64"}),
        ("moe_permute", {"tokens_per_expert": [], "override_buffer_size": 50}),
        ("moe_permute", {"do_gather": False, "return_expert_indices": False}),
        ("moe_route", {"bias": None}),
        ("fused_topk_to_multihot", {"expert_probability_topk": None}),
    ],
)
def test_other_modes(op, changes):
    check_like_eager(*cases_of(op, **changes))


class Layer(paddle.nn.Layer):
    def __init__(self, capacity=None):
        super().__init__()
        paddle.seed(0)
        self.capacity = capacity
        self.gate = paddle.nn.Linear(8, 4)
        self.scale = self.create_parameter([8])

    def forward(self, x):
        x = ops.fused_rms_norm_ext(x, self.scale)[0]
        probs = paddle.nn.functional.softmax(self.gate(x))
        capacity = self.capacity or x.shape[0] // 2
        rows, weights, index, _, ids = ops.moe_gate_dispatch(x, probs, None, 2, capacity, True)
        load = ops.int_bincount(ids, 0, 4, paddle.int64)
        aux_loss = ops.cal_aux_loss(probs, load, None, None, 4, False, 2, 1e-6)[0]
        return (
            ops.moe_combine(paddle.tanh(rows), weights, index.transpose([1, 0])).square().sum()
            + aux_loss
        )


def assert_trains_alike(static, eager):
    for tokens in (5, 9, 14, 3):
        x = paddle.randn([tokens, 8])
        losses = [layer(x) for layer in (static, eager)]
        for layer, loss in zip((static, eager), losses):
            layer.clear_gradients()
            loss.backward()
        np.testing.assert_allclose(*map(float, losses), rtol=1e-6)
        for ours, expected in zip(static.parameters(), eager.parameters()):
            np.testing.assert_allclose(
                ours.grad.numpy(), expected.grad.numpy(), rtol=1e-4, atol=1e-6
            )


def to_full_graph(layer):
    return paddle.jit.to_static(layer, input_spec=[InputSpec([None, 8])], full_graph=True)


def test_layer_as_a_full_graph():
    assert_trains_alike(to_full_graph(Layer(3)), Layer(3))


@pytest.mark.parametrize("capacity", [3, None])
def test_layer_in_the_default_mode(capacity):
    assert_trains_alike(paddle.jit.to_static(Layer(capacity)), Layer(capacity))


def test_a_full_graph_needs_a_fixed_capacity():
    with pytest.raises(
        TypeError, match=r"capacity must be an int, but received a value that is known only"
    ):
        to_full_graph(Layer())(paddle.randn([5, 8]))


def test_saved_layer_loads(tmp_path):
    layer, x = Layer(3), paddle.randn([7, 8])
    expected = float(layer(x))
    paddle.jit.save(to_full_graph(layer), str(tmp_path / "layer"))
    assert float(paddle.jit.load(str(tmp_path / "layer"))(x)) == pytest.approx(expected)


@pytest.mark.parametrize("full_graph", [True, False])
def test_a_captured_eager_tensor(full_graph):
    x, scale = paddle.randn([3, 8]), paddle.randn([8])

    def forward(x):
        return ops.fused_rms_norm_ext(x, scale)[0]

    static = paddle.jit.to_static(forward, full_graph=full_graph)
    np.testing.assert_array_equal(static(x).numpy(), ops.fused_rms_norm_ext(x, scale)[0].numpy())


def test_an_eager_tensor_outside_to_static_is_refused():
    x = paddle.ones([2], "int32")
    paddle.enable_static()
    try:
        with pytest.raises(TypeError, match="x must be a dense tensor of the static graph"):
            ops.int_bincount(x, 0, 2)
    finally:
        paddle.disable_static()


@pytest.mark.parametrize("mode", ["while tracing", "while running", "default mode"])
@pytest.mark.parametrize(
    ("width", "dtype", "error", "message"),
    [
        (7, "float32", ValueError, r"scale must have shape \[H\] = \[7\]"),
        (8, "int32", TypeError, "x must have dtype float32"),
        (8, "int8", TypeError, "but received int8"),
    ],
)
def test_bad_input_raises_and_the_next_graph_works(mode, width, dtype, error, message):
    def forward(x):
        return ops.fused_rms_norm_ext(x, paddle.ones([8]), 0.0)[0]

    spec = InputSpec([None, width if mode == "while tracing" else None], dtype)
    options = {} if mode == "default mode" else {"input_spec": [spec], "full_graph": True}
    # In its default mode to_static may wrap any op's error in one of its own.
    with pytest.raises((error, InnerError), match=message):
        paddle.jit.to_static(forward, **options)(paddle.ones([2, width], dtype))
    assert paddle.jit.to_static(forward, full_graph=True)(paddle.ones([2, 8])).sum() == 16


@pytest.mark.parametrize("op", FORWARD_OPS)
def test_no_op_aborts_while_tracing(op):
    case = OpTest.sample(op)
    name = REGISTRY[op].data_type
    wrong = case.given(**{name: map_arrays(lambda array: array.astype(bool), case.inputs[name])})
    with pytest.raises(TypeError, match=rf"{op}: {name}\S* must have dtype"):
        static_version(wrong, wrong)[1](wrong)
