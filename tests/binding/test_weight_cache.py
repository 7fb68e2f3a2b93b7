"""A layer's FP8 and 16-bit copies of its weights are never stale, and seldom made."""

import ctypes
import gc
import weakref

import numpy as np
import paddle
import pytest
from paddle.device.cuda import graphs
from paddle.distributed.fleet.utils import recompute
from paddle.nn import initializer

from paddle_moe_ops._runtime import op_call
from paddle_moe_ops._runtime.paddle_internals import address_of
from paddle_moe_ops._testing import numpy_bridge as bridge
from paddle_moe_ops.distributed import load_checkpoint, save_checkpoint
from paddle_moe_ops.incubate.nn import GroupedLinear, _weight_cache, _weight_writes
from paddle_moe_ops.incubate.nn import functional as F
from tests.binding.blind_copies import bits_of_copy, blind_the_device
from tests.binding.eager import auto_cast
from tests.binding.old_paddle import PADDLE_VERSION
from tests.binding.plain_moe import SIZES, make_layer, normal, wide

SHAPE = [2, 8, 16]
needs_float8 = pytest.mark.skipif(not bridge.has_dtype("float8_e4m3fn"), reason="no float8")
each_form = pytest.mark.parametrize("fp8", [None, pytest.param("block", marks=needs_float8)])


@pytest.fixture
def conversions(monkeypatch):
    return blind_the_device(monkeypatch)


def linear(dtype="float32", **options):
    layer = GroupedLinear(2, 16, 8, bias=False, params_dtype=dtype, **options)
    layer.weight.set_value(normal(0, *SHAPE).astype(dtype))
    return layer


def other(seed=1):
    return normal(seed, *SHAPE)


def assert_noticed(weight, change):
    before = bits_of_copy(weight)
    with paddle.no_grad():
        change()
    assert bits_of_copy(weight) != before


def in_a_graph(weight):
    class Doubles(paddle.nn.Layer):
        def forward(self, x):
            paddle.assign(self.weight * 2, self.weight)
            return x + 1

    (layer := Doubles()).weight = weight
    paddle.jit.to_static(layer, full_graph=True, backend=None)(paddle.ones([1]))


def through_an_executor(weight):
    scope, program = paddle.static.Scope(), paddle.static.Program()
    scope.var("shared").get_tensor()._share_data_with(weight.get_tensor())
    bits_of_copy(weight)
    paddle.enable_static()
    try:
        with paddle.static.program_guard(program, paddle.static.Program()):
            shared = paddle.static.create_parameter(SHAPE, "float32", "shared")
            paddle.assign(shared * 2, shared)
        paddle.static.Executor(paddle.CPUPlace()).run(program, scope=scope)
    finally:
        paddle.disable_static()


def twice(replace):
    """The second tensor may get the address that the weight had."""
    return lambda w: [replace(w, paddle.to_tensor(other(seed).numpy())) for seed in (1, 2)]


EDITS = {
    "set_value": lambda w: w.set_value(other()),
    "set_value of an array": lambda w: w.set_value(other().numpy()),
    "copy_": lambda w: w.copy_(other(), True),
    "assign": lambda w: paddle.assign(other(), w),
    "assign of an array": lambda w: paddle.assign(other().numpy(), w),
    "one element": lambda w: w.__setitem__((1, -1, -1), 9.0),
    "a mask": lambda w: w.__setitem__(w > 2, 9.0),
    "scale_": lambda w: w.scale_(2.0),
    "exponential_": lambda w: w.exponential_(),
    "index_add_": lambda w: paddle.index_add_(w, paddle.to_tensor([1]), 0, other()[:1]),
    "an optimizer's op": lambda w: paddle._C_ops.sgd_(w, paddle.ones([1]), other(), None, False),
    "a constant": initializer.Constant(3),
    "given values": lambda w: initializer.Assign(other().numpy())(w),
    "get_tensor().set": lambda w: w.get_tensor().set(other().numpy(), paddle.CPUPlace()),
}
VIEWS = {
    "detach": lambda w: w.detach(),
    "data": lambda w: w.data,
    "one expert": lambda w: w[1],
    "one column": lambda w: w[:, :, 3:4],
    "transposed": lambda w: w.transpose([0, 2, 1]),
    "_slice": lambda w: w._slice(1, 2),
}
VIEW_EDITS = {
    "copy_": lambda view: view.copy_(view * 2, True),
    "set_value": lambda view: view.set_value(view * 2),
    "set_value of an array": lambda view: view.set_value(view.numpy() * 2),
    "fill_": lambda view: view.fill_(2.0),
    "one element": lambda view: view.__setitem__((0,) * view.ndim, 9.0),
}
NEW_MEMORY = {
    "normal": initializer.Normal(),
    "orthogonal": initializer.Orthogonal(),
    "data": twice(lambda w, t: setattr(w, "data", t)),
    "_share_buffer_to": twice(lambda w, t: t._share_buffer_to(w)),
    "_share_data_with": twice(lambda w, t: w.get_tensor()._share_data_with(t.get_tensor())),
    "vector_to_parameters": lambda w: paddle.nn.utils.vector_to_parameters(other().flatten(), [w]),
    "to_static": in_a_graph,
    "an Executor": through_an_executor,
}


@pytest.mark.parametrize("edit", EDITS | NEW_MEMORY)
def test_an_edit_is_noticed(conversions, edit):
    weight = linear().weight
    assert_noticed(weight, lambda: (EDITS | NEW_MEMORY)[edit](weight))


@pytest.mark.skipif(PADDLE_VERSION < (3, 3), reason="few functions have `out`")
@pytest.mark.parametrize(
    "name", ["add", "subtract", "multiply", "maximum", "pow", "abs", "exp", "sqrt", "where", "sum"]
)
def test_a_write_to_out_is_noticed(conversions, name):
    weight, values = linear().weight, other().abs()
    unary = dict.fromkeys(["abs", "exp", "sqrt"], (values,))
    special = {"where": (values > 1, values, other(2)), "sum": (values.unsqueeze(0), 0)}
    given = (unary | special).get(name, (values, other(2)))
    assert_noticed(weight, lambda: getattr(paddle, name)(*given, out=weight.detach()))


@pytest.mark.parametrize("view", VIEWS)
def test_an_edit_through_an_older_view_is_noticed(conversions, view):
    for edit in VIEW_EDITS.values():
        weight = linear().weight
        with paddle.no_grad():
            older = VIEWS[view](weight)
        assert_noticed(weight, lambda: edit(older))  # noqa: B023


@pytest.mark.parametrize("edit", VIEW_EDITS)
def test_an_edit_to_a_flat_buffer_is_noticed(conversions, edit):
    weight, buffer = linear().weight, normal(3, 300)
    buffer._slice(3, 259)._share_buffer_to(weight)
    assert_noticed(weight, lambda: VIEW_EDITS[edit](buffer[200:201]))


OPTIMIZERS = [
    (name, {"learning_rate": 0.5})
    for name in paddle.optimizer.__all__
    if name not in ("Optimizer", "LBFGS")
]
OPTIMIZERS += [
    (name, {"learning_rate": 0.5, "use_multi_tensor": True}) for name in ("Adam", "Momentum")
]


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
def test_an_optimizer_is_noticed(conversions, name, options):
    weight, frozen = linear().weight, linear().weight
    optimizer = getattr(paddle.optimizer, name)(parameters=[weight], **options)
    (weight * other()).sum().backward()
    bits_of_copy(frozen)
    assert_noticed(weight, optimizer.step)
    bits_of_copy(frozen)
    assert len(conversions) == 3


def test_optimizers_that_are_not_one_op_are_noticed(conversions):
    weight = linear().weight

    def loss():
        weight.clear_grad()
        (total := weight.square().sum()).backward()
        return total

    assert_noticed(weight, lambda: paddle.optimizer.LBFGS(0.1, 1, parameters=[weight]).step(loss))
    average = paddle.incubate.ModelAverage(1.0, [weight], 2, 4)
    inner = paddle.optimizer.SGD(0.1, [weight])
    assert_noticed(weight, paddle.incubate.LookAhead(inner, k=1).step)
    for _ in range(2):
        average.step()
        inner.step()
    assert_noticed(weight, lambda: average.apply(need_restore=False).__enter__())
    assert_noticed(weight, average.restore)


def write_through_its_address(weight, element):
    ctypes.c_float.from_address(address_of(weight) + 4 * element).value = 9.0


def test_an_optimizer_with_its_own_kernel_is_noticed(conversions):
    class Raw(paddle.optimizer.SGD):
        def _append_optimize_op(self, block, parameter_and_grad):
            write_through_its_address(parameter_and_grad[0], 77)

    weight = linear().weight
    weight.sum().backward()
    assert_noticed(weight, Raw(parameters=[weight]).step)


@needs_float8
def test_master_weights_loaders_and_casts_are_noticed(conversions):
    layer = linear("bfloat16")
    weight, state = layer.weight, {"weight": layer.weight.clone()}
    weight.grad = other().astype("bfloat16")
    assert_noticed(weight, paddle.optimizer.SGD(0.5, [weight]).step)
    assert_noticed(weight, lambda: layer.set_state_dict(state))
    assert_noticed(weight, lambda: layer.to(dtype="float32"))
    weight.grad = other()
    optimizer = paddle.optimizer.AdamW(0.5, parameters=[weight], multi_precision=True)
    assert_noticed(weight, lambda: paddle.amp.GradScaler().step(optimizer))


@pytest.mark.skipif(PADDLE_VERSION < (3, 3), reason="no sharded_state_dict")
def test_our_loaders_and_merge_lora_are_noticed(conversions, tmp_path):
    layer = make_layer()
    layer.family, weight = "ernie4_5_moe", layer.experts.w1
    layer.save_safetensors(tmp_path / "layer.safetensors", "mlp")
    save_checkpoint(tmp_path / "run", layer)
    weight.set_value(weight + 1)
    assert_noticed(weight, lambda: load_checkpoint(tmp_path / "run", layer))
    layer.add_lora(2)
    layer.experts.lora_b1.set_value(normal(1, *layer.experts.lora_b1.shape))
    assert_noticed(weight, layer.merge_lora)
    assert_noticed(weight, lambda: layer.load_safetensors(tmp_path / "layer.safetensors", "mlp"))


def test_a_small_weight_is_read_whole():
    weight = linear().weight
    assert_noticed(weight, lambda: write_through_its_address(weight, 77))


@pytest.fixture
def few_samples(monkeypatch):
    """Makes these small weights count as large."""
    monkeypatch.setattr(_weight_writes, "_READ_WHOLE", 0)
    monkeypatch.setattr(_weight_cache, "_SAMPLES", 4)
    monkeypatch.setattr(_weight_writes, "_shared", set())


def floats_at(address):
    return np.ctypeslib.as_array((ctypes.c_float * 256).from_address(address))


def imported(weight):
    array = weight.numpy()
    weight.data = paddle.from_dlpack(array)
    return array


SHARES = {
    "data_ptr": lambda weight: floats_at(weight.data_ptr()),
    "a view's data_ptr": lambda weight: floats_at(weight.detach()[1].data_ptr() - 512),
    "DLPack export": lambda weight: np.from_dlpack(weight.detach()),
    "DLPack import": imported,
}


@pytest.mark.parametrize("way", SHARES)
@pytest.mark.parametrize("used_before", [False, True])
def test_a_weight_whose_memory_is_shared_is_read_whole(few_samples, way, used_before):
    if "DLPack" in way and PADDLE_VERSION < (3, 3):
        pytest.skip("no writable DLPack")
    weight = linear().weight
    if used_before:
        bits_of_copy(weight)
    array = SHARES[way](weight).reshape(-1)
    for element in range(0, 256, 7):
        assert_noticed(weight, lambda: array.__setitem__(element, 9.0))  # noqa: B023


def test_samples_show_a_bulk_write_that_goes_round_paddle(few_samples):
    weight, values = linear().weight, other()
    assert_noticed(weight, lambda: ctypes.memmove(address_of(weight), address_of(values), 512))
    assert not _weight_writes.must_be_read_whole(weight)


@needs_float8
def test_training_leaves_the_weights_to_be_sampled(few_samples):
    class ThroughPointers(paddle.optimizer.SGD):
        def _append_optimize_op(self, block, param_and_grad):
            ctypes.memset(param_and_grad[0].data_ptr(), 0, 4)

    layer = make_layer(fp8="block")
    optimizer = ThroughPointers(0.1, layer.parameters())
    run(layer, tokens()).sum().backward()
    assert_noticed(layer.experts.w1, optimizer.step)
    assert not any(map(_weight_writes.must_be_read_whole, layer.parameters()))


def test_a_custom_op_may_write_to_any_input(conversions, monkeypatch):
    """One of ours stands for another package's, and is called as those are."""
    weight = linear().weight

    def call_and_write():
        ops = paddle._C_ops if PADDLE_VERSION >= (3, 0) else paddle.base.core.eager
        with monkeypatch.context() as patch, paddle.no_grad():
            patch.setattr(op_call, "run_custom_op", ops._run_custom_op)
            F.fused_rms_norm_ext(weight, paddle.ones(SHAPE[-1:]))
        floats_at(address_of(weight))[77] = 9

    assert_noticed(weight, call_and_write)


def test_a_strided_weight_is_followed(conversions):
    weight, stored = linear().weight, normal(1, 2, 16, 8)
    weight.data = stored.transpose([0, 2, 1])
    assert_noticed(weight, lambda: write_through_its_address(stored, 77))


def test_a_copy_goes_with_its_weight_and_when_it_is_stale():
    for end in (lambda layer: layer.weight.zero_(), lambda layer: delattr(layer, "weight")):
        layer = linear()
        with paddle.no_grad():
            copy = weakref.ref(_weight_cache.rounded([layer.weight], paddle.float16, "test")[0])
            assert copy() is not None
            end(layer)
        gc.collect()
        assert copy() is None


def run(layer, x):
    if isinstance(layer, GroupedLinear):
        with auto_cast("O1", "bfloat16"):
            return layer(x[:, :16], [2, 3]).astype("float32")
    return layer(x.astype("bfloat16"))[0].astype("float32")


def tokens():
    x = normal(5, 5, SIZES["hidden_size"])
    x.stop_gradient = False
    return x


MAKERS = {
    "linear": linear,
    "linear, delayed": lambda **options: linear(delay_wgrad_compute=True, **options),
    "moe": make_layer,
    "moe, delayed": lambda **options: make_layer(delay_wgrad_compute=True, **options),
}
each_layer = pytest.mark.parametrize("kind", MAKERS)


@each_form
@each_layer
@pytest.mark.parametrize("way", ["eager", "recompute", "reentrant", "to_static"])
def test_each_weight_is_converted_once_for_each_step(conversions, fp8, kind, way):
    if PADDLE_VERSION < (3, 0) and way in ("recompute", "to_static"):
        pytest.skip("Paddle 2.6 can run neither with these ops")
    layer = MAKERS[kind](fp8=fp8)
    weights = [p for p in layer.parameters() if p.ndim == 3]
    optimizer = paddle.optimizer.SGD(0.1, layer.parameters())
    options = {"use_reentrant": way == "reentrant", "preserve_rng_state": False}
    if way == "to_static":
        paddle.jit.to_static(layer, full_graph=False, backend=None)
    for step in (1, 2):
        for _ in range(2):
            again = way.startswith("re")
            y = recompute(lambda x: run(layer, x), tokens(), **options) if again else None
            (run(layer, tokens()) if y is None else y).sum().backward()
            layer.backward_dw()
        assert len(conversions) == step * len(weights)
        optimizer.step()


@each_form
@each_layer
def test_a_backward_pass_reads_the_weights_of_its_forward_pass(fp8, kind):
    layer, x, twin_x = MAKERS[kind](fp8=fp8), tokens(), tokens()
    for parameter in layer.parameters():
        parameter.stop_gradient = parameter.ndim != 3
    run(layer, twin_x).square().sum().backward()
    layer.backward_dw()
    first = run(layer, x)
    paddle.optimizer.SGD(0.1, layer.parameters()).step()
    assert (wide(run(layer, tokens())) != wide(first)).any()
    first.square().sum().backward()
    np.testing.assert_array_equal(wide(x.grad), wide(twin_x.grad))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_rounded_weight_acts_as_a_cast(dtype):
    weight, grad = linear().weight, other().astype(dtype)
    (copy,) = _weight_cache.rounded([weight], getattr(paddle, dtype), "test")
    np.testing.assert_array_equal(wide(copy), weight.numpy().astype(dtype).astype(np.float64))
    for passes in (1, 2):
        copy.backward(grad, retain_graph=True)
        np.testing.assert_array_equal(wide(weight.grad), passes * wide(grad))


@needs_float8
def test_a_change_of_recipe_is_noticed(conversions):
    layer, twin = linear(fp8="block"), linear(fp8="tensor")
    before = wide(run(layer, tokens()))
    layer.fp8 = "tensor"
    np.testing.assert_array_equal(wide(run(layer, tokens())), wide(run(twin, tokens())))
    assert (wide(run(layer, tokens())) != before).any()


@pytest.mark.skipif(PADDLE_VERSION < (3, 0), reason="eager only")
def test_to_static_still_traces_in_place_ops():
    def edit(x):
        y = x * 2
        y[0] = 1.0
        y.scale_(3.0).copy_(y + 1, True)
        return y.data + 1

    bits_of_copy(linear().weight)
    static = paddle.jit.to_static(edit, full_graph=False, backend=None)
    np.testing.assert_array_equal(wide(static(other())), wide(edit(other())))


@pytest.fixture
def capture(monkeypatch):
    """Paddle's CUDAGraph around a stand-in, whose replays make the op calls that it recorded."""
    recording = []

    class Native:
        def __init__(self, *_):
            self.calls = recording.pop()

        def replay(self):
            for call in self.calls:
                call()

        begin_capture = begin_capture_with_pool_id = staticmethod(lambda *_: recording.append([]))
        end_capture = classmethod(lambda cls: cls())

    def recorded(op):
        return lambda *given: recording[0].append(lambda: op(*given)) if recording else op(*given)

    blind_the_device(monkeypatch)
    refresh = recorded(_weight_cache._ops.rounded_weights_refresh)
    monkeypatch.setattr(_weight_cache._ops, "rounded_weights_refresh", refresh)
    monkeypatch.setattr(_weight_cache, "is_capturing", lambda: bool(recording))
    monkeypatch.setattr(graphs, "CoreCUDAGraph", Native)

    def capture(work, also_replays=lambda: None):
        graph = graphs.CUDAGraph(paddle.CPUPlace())
        graph.capture_begin()
        with paddle.no_grad():
            result = work()
        recording[0].append(also_replays)
        graph.capture_end()
        return graph, result

    return capture


@pytest.mark.parametrize("eager_between", [False, True])
def test_a_replay_follows_edits(capture, eager_between):
    weight = linear().weight
    bits_of_copy(weight)
    graph, (copy,) = capture(lambda: _weight_cache.rounded([weight], paddle.float16, "test"))
    for edit in ("set_value", "one element", "scale_"):
        with paddle.no_grad():
            EDITS[edit](weight)
        if eager_between:
            bits_of_copy(weight)
        graph.replay()
        np.testing.assert_array_equal(copy.numpy(), weight.numpy().astype(np.float16))


def test_a_replay_follows_memory_that_was_shared_after_its_capture(few_samples, capture):
    weight = linear().weight
    bits_of_copy(weight)
    graph, (copy,) = capture(lambda: _weight_cache.rounded([weight], paddle.float16, "test"))
    array = floats_at(weight.data_ptr())
    for element in (7, 77):
        array[element] = 9
        graph.replay()
        np.testing.assert_array_equal(copy.numpy(), weight.numpy().astype(np.float16))


def test_a_copy_that_a_capture_makes_is_not_used_outside_it(capture):
    weight = linear().weight
    bits_of_copy(linear().weight)
    capture(lambda: _weight_cache.rounded([weight], paddle.float16, "test"))
    assert id(weight) not in _weight_cache._copies
    bits_of_copy(weight)


def test_a_replay_that_writes_is_noticed(capture):
    weight = linear().weight
    bits_of_copy(weight)
    graph, _ = capture(lambda: weight.scale_(1.0), lambda: write_through_its_address(weight, 77))
    assert_noticed(weight, graph.replay)
