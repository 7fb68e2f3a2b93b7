"""What MoELayer issues: in inference, and in the step that the benchmark times."""

import ast
import contextlib
import math
from dataclasses import dataclass, field

import numpy as np
import paddle
import pytest

from benchmarks.layer_shapes import SHAPES, is_float32, is_weight
from benchmarks.layer_step import LayerStep
from paddle_moe_ops._runtime.dtypes import NO_INTEGER
from paddle_moe_ops._testing import numpy_bridge as bridge
from paddle_moe_ops._testing.samples import Sampler
from paddle_moe_ops.incubate.nn import MoELayer
from paddle_moe_ops.incubate.nn.checkpoints._families import FAMILIES
from tests.binding.eager import auto_cast, spying_on_ops
from tests.binding.plain_moe import SIZES, add_trained_lora, make_layer, normal
from tests.op_test import REGISTRY, assert_same_bits
from tools.registry import CALLER

pytestmark = pytest.mark.skipif(paddle.version.major == "2", reason="reads Paddle 3's own records")
HIDDEN = SIZES["hidden_size"]
AUTOGRAD_LOGS = ("backward", "grad_tensor_holder")
if paddle.version.major != "2":
    # A log line that has run before its file has a level never heeds one.
    paddle.base.core.set_vlog_level(dict.fromkeys(AUTOGRAD_LOGS, 0))


@dataclass
class Issued:
    ours: list = field(default_factory=list)  # each op's name and arguments
    paddles: list = field(default_factory=list)  # kernels


def kernels_under(event):
    name, _, launches = event.name.partition(" kernel launch")
    own = [name] if name != event.name and not launches and name != "empty" else []
    return own + [kernel for child in event.children_node for kernel in kernels_under(child)]


@pytest.fixture
def watch(capfd):
    """The profiler misses autograd's additions, which only a log shows."""

    @contextlib.contextmanager
    def watch():
        issued = Issued()

        def spy(check, op, inputs, integers, reals, texts):
            entry = REGISTRY[texts[0].removeprefix("pmo_")]
            values = [*inputs, *op.unpack(integers, reals, texts[1:])]
            issued.ours.append((entry.name, {a.name: v for a, v in zip(entry.arguments, values)}))

        profiler = paddle.profiler.Profiler(
            targets=[paddle.profiler.ProfilerTarget.CPU], on_trace_ready=lambda _: None
        )
        paddle.base.core.set_vlog_level(dict.fromkeys(AUTOGRAD_LOGS, 9))
        try:
            with spying_on_ops(spy), profiler:
                yield issued
        finally:
            paddle.base.core.set_vlog_level(dict.fromkeys(AUTOGRAD_LOGS, 0))
        for thread in profiler.profiler_result.get_data().values():
            issued.paddles += kernels_under(thread)
        log = capfd.readouterr().err
        sums = log.count("Add Tensor for") - log.count("Fill grad input")  # less the given ones
        issued.paddles += ["gradient sum"] * sums

    return watch


def test_the_watch_sees_paddles_kernels_and_gradient_sums(watch):
    x = normal(0, 3, trains=True)
    with watch() as issued:
        (x * x * x).backward(x)
    assert {"multiply", "multiply_grad"} <= set(issued.paddles)
    assert issued.paddles.count("gradient sum") == 2


def assert_lean_inference(watch, calls):
    """Each call is a layer, auto_cast's dtype and arguments. One watch for all saves seconds.

    They must also give the bits of a call that trains, which takes the general path.
    """

    def run(layer, autocast, *arguments):
        with auto_cast("O1", autocast) if autocast else contextlib.nullcontext():
            return paddle.utils.flatten(layer(*arguments))

    trained = {name: run(*call) for name, call in calls.items()}  # makes any cached weights
    inferred = {}
    with paddle.no_grad(), watch() as issued:
        for name, call in calls.items():
            inferred[name] = run(*call)
            ops = [op for op, _ in issued.ours]
            assert len(ops) in (2, 3) and all("_infer" in o or "_refresh" in o for o in ops), name
            issued.ours.clear()
    assert issued.paddles == []
    for name in calls:
        actual, expected = (
            {(name, i): bridge.to_numpy(tensor) for i, tensor in enumerate(results[name])}
            for results in (inferred, trained)
        )
        np.testing.assert_allclose(actual.pop((name, 1)), expected.pop((name, 1)), 1e-5)  # the loss
        assert_same_bits(actual, expected)


def test_each_family_infers_in_at_most_three_native_calls(watch):
    paddle.seed(0)
    sizes = SIZES | {"num_experts": 16, "params_dtype": "bfloat16", "fp8": "block"}
    keys = {"hybrid_override_pattern": "E" * 4, "num_experts_per_tok": 2}
    x = normal(0, 2, 3, HIDDEN).astype("bfloat16")
    calls = {
        family: (MoELayer.from_config(keys | {"model_type": family}, 3, **sizes), None, x)
        for family in FAMILIES
    }
    assert_lean_inference(watch, calls)


GATED = {"shared_gate": True, "expert_bias": True, "logit_bias": True}
# The experts' settings, x's dtype, and auto_cast's.
PRECISIONS = {
    "float32": ({}, "float32", None),
    "bfloat16": ({"params_dtype": "bfloat16"}, "bfloat16", None),
    "masters": ({}, "float16", None),
    "O1": ({}, "float32", "bfloat16"),
    "O2": ({"params_dtype": "float16"}, "float32", "float16"),
    "another 16-bit x": ({"params_dtype": "float16"}, "bfloat16", "float16"),
    "fp8": ({"fp8": "block", "params_dtype": "bfloat16"}, "bfloat16", None),
    "fp8, float32 x": ({"fp8": "block"}, "float32", None),
    "fp8, O1": ({"fp8": "block"}, "float32", "float16"),
    "frozen": ({}, "float32", None),
}


def test_inference_in_any_precision_is_at_most_three_native_calls(watch):
    calls, mask = {}, paddle.to_tensor([[1, 0, 2], [1, 1, 0]])
    for name, (changes, dtype, autocast) in PRECISIONS.items():
        plain, full = (make_layer("ernie_4_5", **changes | more) for more in ({}, GATED))
        add_trained_lora(full)
        if name == "frozen":
            plain.freeze_fp8()
            full.freeze_fp8()
        x, padded = (normal(0, 2, 3, HIDDEN).astype(dtype) for _ in range(2))
        padded[0, 1] = np.nan
        calls[name] = plain, autocast, x
        calls[f"{name}, mask"] = plain, autocast, padded, mask
        calls[f"{name}, gate, biases and LoRA"] = full, autocast, x
        calls[f"{name}, all those and the routing"] = full, autocast, padded, mask, None, True
    assert_lean_inference(watch, calls)


def test_so_is_inference_in_eval_mode_at_any_shape(watch):
    calls = {}
    for changes, shape, dtype in [
        ({"fuse_wgrad_accumulation": True}, [5], None),
        ({"delay_wgrad_compute": True}, [5], None),
        ({"capacity_factor": 0.5}, [5], "bool"),
        ({}, [1, 4], "bool"),
        ({}, [2, 3], "uint8"),
        ({"z_loss_coeff": 1}, [2, 3], "bool"),
        ({"z_loss_coeff": 1}, [5], None),
        ({"aux_loss_coeff": 0}, [2, 3], "int32"),
        ({"num_shared_experts": 0}, [5], "bool"),
        (GATED, [], "bool"),
        (GATED, [0], "int64"),
    ]:
        layer, x = make_layer(**changes), normal(0, *shape, HIDDEN)
        layer.eval()
        for parameter in layer.parameters():
            parameter.main_grad = None
        real = np.arange(math.prod(shape)).reshape(shape) % 3 != 1
        mask = dtype and paddle.to_tensor(np.asarray(real, dtype))
        calls[f"{changes}, {shape}"] = layer, None, x, mask
    assert_lean_inference(watch, calls)


@pytest.mark.parametrize(
    ("changes", "mask"),
    [({}, "int16"), ({"capacity_factor": 0.5}, "bool")],
    ids=str,
)
def test_what_the_routers_op_cannot_do_under_no_grad_is_still_done(changes, mask):
    layer, x = make_layer(**changes), normal(0, 2, 3, HIDDEN)
    mask = paddle.to_tensor(np.array([[1, 0, 1], [1, 1, 1]], mask))
    expected = dict(enumerate(map(bridge.to_numpy, layer(x, mask))))
    with paddle.no_grad():
        assert_same_bits(dict(enumerate(map(bridge.to_numpy, layer(x, mask)))), expected)


def test_a_frozen_layer_keeps_nothing_for_a_backward_pass(watch):
    layer = make_layer()
    for parameter in layer.parameters():
        parameter.stop_gradient = True
    with watch() as issued:
        y, _ = layer(normal(0, 3, HIDDEN))
    assert issued.ours[-1][0] == "moe_experts_infer" and y.stop_gradient


def key_of(name):
    """From the benchmark's name for a parameter to the layer's."""
    keys = {"router": "router.weight", "logit_bias": "router.logit_bias"}
    own = name.removeprefix("shared_")
    own = f"lora_{own[-1]}{own[1]}" if "_lora_" in own else own
    experts = f"{'shared_' * name.startswith('shared_')}experts.{own}"
    return (keys | {"shared_gate": "shared_gate.weight"}).get(name, experts)


def layer_of(shape, inputs, fp8):
    layer = MoELayer(
        shape.hidden,
        shape.width,
        shape.experts,
        shape.k,
        shared_width=shape.shared_width,
        shared_gate=shape.shared_gate,
        activation=shape.activation,
        limit=shape.limit or None,
        expert_bias=shape.biases,
        logit_bias=shape.biases,
        fuse_wgrad_accumulation=shape.main_grad,
        fp8="block" if fp8 else None,
        params_dtype="bfloat16",
    )
    if shape.lora_rank:
        layer.add_lora(shape.lora_rank)
    parameters = dict(layer.named_parameters())
    for name in inputs.keys() - {"x", "y_grad"}:
        parameters[key_of(name)].set_value(bridge.to_paddle(inputs[name], "cpu"))
        if shape.main_grad and is_weight(name):
            parameters[key_of(name)].main_grad = paddle.zeros(inputs[name].shape)
    return layer, parameters


def described(op, arguments):
    """What decides an op's work: its tensors' shapes and dtypes, and its attributes."""

    def describe(value):
        if isinstance(value, list):
            return list(map(describe, value))
        if isinstance(value, int) and value == NO_INTEGER:
            return None
        if not hasattr(value, "shape"):
            return np.float32(value) if isinstance(value, float) else value
        return list(value.shape), str(value.dtype).removeprefix("paddle.")

    wanted = [a for a in REGISTRY[op].arguments if a.name != CALLER]
    defaults = {a.name: ast.literal_eval(a.default) for a in wanted if a.default}
    return op, {a.name: describe((defaults | arguments)[a.name]) for a in wanted}


@pytest.mark.parametrize(
    ("name", "fp8"),
    [(name, False) for name in ("ernie", "qwen3", "qwen3-next", "gpt-oss", "ernie lora")]
    + [("ernie", True), ("narrow", True), ("ernie main_grad", False), ("ernie main_grad", True)],
)
def test_the_benchmark_issues_what_the_layer_does(watch, make_runner, monkeypatch, name, fp8):
    shape = SHAPES[name]._replace(tokens=20, hidden=32, width=16, experts=12)
    shape = shape._replace(shared_width=min(shape.shared_width, 24))
    sizes = shape.input_shapes() | {"y_grad": (shape.tokens, shape.hidden)}
    inputs = {
        n: (Sampler().normal(i, *size) / 4).astype("float32" if is_float32(n) else "bfloat16")
        for i, (n, size) in enumerate(sizes.items())
    }
    library, timed = make_runner("c-cpu").library, []
    step = LayerStep(library, shape, inputs, fp8, lambda s, v, dtype: np.full(s, v or 0, dtype))
    call = library.call
    monkeypatch.setattr(library, "call", lambda op, **a: timed.append((op, a)) or call(op, **a))
    results = step()

    with paddle.device.device_guard("cpu"):
        layer, parameters = layer_of(shape, inputs, fp8)
        x, y_grad = (bridge.to_paddle(inputs[n], "cpu") for n in ("x", "y_grad"))
        x.stop_gradient, loss_grad = False, paddle.ones([])
        with paddle.no_grad():
            layer(x)  # makes the FP8 weights
        with watch() as issued:
            y, loss = layer(x)
            paddle.autograd.backward([y, loss], [y_grad, loss_grad])

    assert issued.paddles == []
    # Paddle itself calls the registered gradients, last op first.
    gradients = [REGISTRY[op].backward for op, _ in reversed(issued.ours) if REGISTRY[op].backward]
    assert [op for op, _ in timed] == [op for op, _ in issued.ours] + gradients
    for ours, benchmarks in zip(issued.ours, timed):
        assert described(*benchmarks) == described(*ours)
    grads = {"y": y, "loss": loss, "x": x.grad}
    for name in shape.trained()[1:]:
        grads[name] = getattr(parameters[key_of(name)], "main_grad", parameters[key_of(name)].grad)
    assert_same_bits(results, {name: bridge.to_numpy(tensor) for name, tensor in grads.items()})
