"""The layers inside a training loop: misuse of autograd, load counts, copies."""

import copy
import functools
import pickle

import numpy as np
import paddle
import pytest
from paddle.distributed.fleet.utils import recompute
from paddle.static import InputSpec

from paddle_moe_ops.incubate.nn import GroupedLinear, MoELayer, RMSNorm, TopKRouter
from paddle_moe_ops.incubate.nn import functional as F
from tests.binding.plain_moe import assert_close, gradients, make_layer, normal, plain_step, step

H, TOKENS, K = 24, 7, 3
FUSED, DELAYED = {"fuse_wgrad_accumulation": True}, {"delay_wgrad_compute": True}


class Model(paddle.nn.Layer):
    """Any of the layers, as a function from x to y."""

    def __init__(self, kind, setting):
        super().__init__()
        paddle.seed(0)
        self.sizes = paddle.to_tensor([4, 0, 3])
        self.layer = {
            GroupedLinear: lambda: GroupedLinear(3, H, 5, **setting),
            MoELayer: lambda: make_layer(**setting),
            TopKRouter: lambda: TopKRouter(H, 8, K),
            RMSNorm: lambda: RMSNorm(H),
        }[kind]()
        for parameter in self.parameters() if FUSED.items() <= setting.items() else []:
            parameter.main_grad = None

    def forward(self, x):
        if isinstance(self.layer, GroupedLinear):
            return self.layer(x, self.sizes)
        y = self.layer(x)
        return y if isinstance(self.layer, RMSNorm) else y[-2]

    def finish(self, y):
        y.backward(normal(1, *y.shape))
        getattr(self.layer, "backward_dw", lambda: None)()
        return gradients(self)


LINEAR = [{}, {"fp8": "block"}, {"fp8": "tensor"}, FUSED, DELAYED, FUSED | DELAYED]
MOE = [{}, {"fp8": "block"}, FUSED, FUSED | {"fp8": "block"}]
MODELS = [(GroupedLinear, s) for s in LINEAR] + [(MoELayer, s) for s in MOE]
each_model = pytest.mark.parametrize(
    ("kind", "setting"),
    [*MODELS, (TopKRouter, {}), (RMSNorm, {})],
    ids=lambda value: getattr(value, "__name__", str(value)),
)


def tokens(seed=0):
    return normal(seed, TOKENS, H, trains=True)


@each_model
def test_second_derivatives_are_refused_before_any_gradient(kind, setting):
    model, x = Model(kind, setting), tokens()
    with pytest.raises(OSError, match="no second derivative, so create_graph must be False"):
        paddle.grad(model(x).square().sum(), x, create_graph=True)
    assert gradients(model) == {}


@each_model
@pytest.mark.parametrize("retain_graph", [False, True])
def test_a_second_backward_pass_is_right_or_names_retain_graph(kind, setting, retain_graph):
    model, x = Model(kind, setting), tokens()
    y = model(x)
    y.backward(normal(1, *y.shape), retain_graph=retain_graph)
    first = x.grad.numpy()
    hand_written = setting and (kind is GroupedLinear or FUSED.items() <= setting.items())
    if retain_graph and not hand_written:
        y.backward(normal(1, *y.shape))
        np.testing.assert_allclose(x.grad.numpy(), 2 * first, 1e-5, 1e-6)
    else:
        with pytest.raises((OSError, SystemError), match="retain_graph"):
            y.backward(normal(1, *y.shape))


@each_model
@pytest.mark.parametrize("changed", ["x", "sizes", "weight"])
@pytest.mark.parametrize("when", ["before backward", "before backward_dw"])
def test_a_change_in_place_is_harmless_or_raises(kind, setting, changed, when):
    clean = Model(kind, setting)
    expected = clean.finish(clean(tokens()))
    model, x = Model(kind, setting), tokens() * 1
    y = model(x)

    def change():
        with paddle.no_grad():
            if changed == "sizes":
                model.sizes[:] = paddle.to_tensor([1, 5, 1])
            else:
                (x if changed == "x" else model.parameters()[-1]).scale_(3.0)

    try:
        if when == "before backward":
            change()
        y.backward(normal(1, *y.shape))
        change()
        getattr(model.layer, "backward_dw", lambda: None)()
    except (OSError, RuntimeError) as error:
        assert "modified by an inplace operation" in str(error)
    else:
        assert_close(gradients(model), expected, 1e-6)


def test_a_delayed_gradient_that_is_stale_does_not_block_the_next():
    model, x = Model(GroupedLinear, DELAYED), tokens().detach()
    model(x).sum().backward()
    x.scale_(2.0)
    with pytest.raises(RuntimeError, match="GroupedLinear: x is needed for a gradient"):
        model.layer.backward_dw()
    clean = Model(GroupedLinear, {})
    np.testing.assert_allclose(
        model.finish(model(x))["layer.weight"], clean.finish(clean(x))["layer.weight"], 1e-5
    )


@each_model
def test_a_strided_input_under_recompute(kind, setting):
    model, clean, x = Model(kind, setting), Model(kind, setting), normal(0, H, TOKENS, trains=True)
    y = recompute(lambda x: model(x.T), x, use_reentrant=False)
    assert_close(model.finish(y), clean.finish(clean(x.T.contiguous())), 1e-6)


@each_model
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_of_a_layer_that_has_run_trains_alike(kind, setting, clone):
    model = Model(kind, setting)
    model.finish(model(tokens()))
    model(tokens(2)).sum().backward()  # which may leave a delayed gradient
    other = clone(model)
    getattr(model.layer, "backward_dw", lambda: None)()
    for each in (model, other):
        for parameter in each.parameters():
            parameter.clear_gradient()
            if getattr(parameter, "main_grad", None) is not None:
                parameter.main_grad.zero_()
    assert_close(other.finish(other(tokens(3))), model.finish(model(tokens(3))), 0)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_has_a_main_grad_of_its_own(clone):
    model = Model(GroupedLinear, FUSED)
    expected = model.finish(model(tokens()))["layer.weight"]
    other = clone(model)
    model.layer.weight.main_grad.zero_()
    np.testing.assert_array_equal(other.layer.weight.main_grad.numpy(), expected)


def plainly(layer):
    return layer


def recomputed(layer, reentrant):
    return lambda x: recompute(lambda x: layer(x), x, use_reentrant=reentrant)


def full_graph(layer):
    return paddle.jit.to_static(layer, [InputSpec([None, H])], full_graph=True)


def full_graph_of_a_model(layer):
    def model(x):
        return layer(x)

    return full_graph(model)


reentrant = functools.partial(recomputed, reentrant=True)
not_reentrant = functools.partial(recomputed, reentrant=False)


@pytest.mark.parametrize(
    "wrappers",
    [
        [plainly],
        [reentrant],
        [not_reentrant],
        [not_reentrant, reentrant],
        [paddle.jit.to_static],
        [full_graph],
        [full_graph_of_a_model],
        [full_graph, reentrant],
    ],
    ids=["plain", "r", "n", "n in r", "default", "full", "model", "full in r"],
)
def test_each_trained_token_counts_once_after_a_call_under_no_grad(wrappers):
    layer, clean = make_layer(capacity_factor=0.7), make_layer(capacity_factor=0.7)
    call = functools.reduce(lambda inner, wrap: wrap(inner), wrappers, layer)
    for seed in (0, 2):
        with paddle.no_grad():
            call(tokens(9))
        batch = tokens(seed), normal(1, TOKENS, H)
        assert_close(step(layer, *batch, call), step(clean, *batch))
    load, dropped = (counts.tolist() for counts in layer.update_bias())
    assert sum(load) == 2 * TOKENS * K and sum(dropped) > 0
    assert [load, dropped] == [counts.tolist() for counts in clean.update_bias()]


def test_a_loop_in_a_graph_counts_each_turn():
    router = TopKRouter(H, 8, K)

    def model(x, turns):
        loss = paddle.zeros([])
        for turn in range(turns):
            loss = loss + turn.astype("float32") * router(x)[2]
        return loss

    paddle.jit.to_static(model, full_graph=True)(tokens(), paddle.to_tensor(3))
    assert router.load.sum() == 3 * TOKENS * K


def test_a_frozen_router_counts_in_a_graph_that_can_then_be_saved(tmp_path):
    layer, x = make_layer(aux_loss_coeff=0), tokens().detach()
    layer.router.weight.stop_gradient = True
    y = full_graph(layer)(x)[0]
    y.sum().backward()
    assert layer.router.load.sum() == TOKENS * K
    paddle.jit.save(layer, str(tmp_path / "layer"))
    loaded = paddle.jit.load(str(tmp_path / "layer"))
    np.testing.assert_allclose(loaded(x)[0].numpy(), y.numpy(), 1e-5)


@pytest.mark.parametrize("as_decorator", [False, True])
def test_no_grad_inside_a_graph_holds(as_decorator):
    teacher, student = make_layer(), RMSNorm(H)

    def in_a_block(x):
        with paddle.no_grad():
            return teacher(x)[0]

    @paddle.no_grad()
    def decorated(x):
        return teacher(x)[0]

    teach = decorated if as_decorator else in_a_block

    def model(x):
        return (student(x) * teach(x)).sum()

    full_graph(model)(tokens()).backward()
    assert list(gradients(student)) == ["weight"] and gradients(teacher) == {}
    assert not teacher.router.load.any()


def test_deepseek_v3_normalises_tiny_scores():
    layer, x = make_layer(), paddle.ones([1, H])
    layer.router.weight.set_value(-20 / H + 0.01 * normal(0, H, 8))
    np.testing.assert_allclose(layer.router(x)[1].sum().item(), 2.5, 1e-6)
    x.stop_gradient = False
    assert_close(step(layer, x, normal(1, 1, H)), plain_step(layer, x, normal(1, 1, H)), 1e-4)


@pytest.mark.parametrize("k", [1, 2])
def test_weights_are_normalised_by_default_only_if_there_are_several(k):
    router, x = TopKRouter(H, 8, k, aux_loss_coeff=0), tokens()
    logits = x @ router.weight
    best = paddle.topk(paddle.nn.functional.softmax(logits), k)[0]
    expected = best if k == 1 else best / best.sum(-1, keepdim=True)
    for weights in (router(x)[1], F.moe_route(logits, k)[1]):
        np.testing.assert_allclose(weights.numpy(), expected.numpy(), 1e-5)
    assert F.moe_route(logits, 1, normalize=True)[1].tolist() == [[1]] * TOKENS


@pytest.mark.parametrize("make", [functools.partial(MoELayer, H, 4, 8), make_layer])
def test_the_task_trains_a_top_1_router(make):
    layer = make(top_k=1, aux_loss_coeff=0)
    assert np.abs(step(layer, tokens(), normal(1, TOKENS, H))["router.weight"]).max() > 1e-6
