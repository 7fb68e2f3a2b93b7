"""TopKRouter as one op: its load, its loss, and x on its way through the router's autograd node."""

import numpy as np
import paddle
import pytest
from paddle.distributed.fleet.utils import recompute

from paddle_moe_ops.incubate.nn import MoELayer, TopKRouter
from tests.binding.plain_moe import assert_close, make_layer, normal, step, wide

H, E, K = 24, 8, 3
each_shape = pytest.mark.parametrize("shape", [(), (7,), (2, 3, 5), (2, 0)], ids=str)


def make_router(**options):
    paddle.seed(0)
    return TopKRouter(H, E, K, aux_loss_coeff=1.0, **options)


def gradients(shape, uses, return_x, call=lambda function, x: function(x)):
    """Of x and the weight, for a loss that uses these of the weights, the loss and x."""
    router, x = make_router(), normal(0, *shape, H, trains=True)

    def loss_of(x):
        _, weights, aux_loss, *rest = router(x, return_x=return_x)
        terms = {"weights": weights * normal(1, *shape, K), "loss": aux_loss}
        terms["x"] = (rest[0] if return_x else x).square() * normal(2, *shape, H)
        return sum(terms[name].sum() for name in uses)

    call(loss_of, x).backward()
    return [np.zeros(t.shape) if t.grad is None else wide(t.grad) for t in (x, router.weight)]


@each_shape
@pytest.mark.parametrize("uses", [["weights", "loss", "x"], ["x"], ["loss"]], ids=str)
def test_the_returned_x_passes_the_same_gradient(shape, uses):
    for actual, expected in zip(gradients(shape, uses, True), gradients(shape, uses, False)):
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-6)


@pytest.mark.parametrize("use_reentrant", [True, False])
def test_the_returned_x_under_recompute(use_reentrant):
    def call(function, x):
        return recompute(function, x, use_reentrant=use_reentrant)

    uses = ["weights", "loss", "x"]
    for actual, expected in zip(gradients([7], uses, True, call), gradients([7], uses, False)):
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-6)


def test_the_returned_x_is_no_copy_and_a_change_to_it_is_noticed():
    x = normal(0, 7, H, trains=True) * 1
    _, weights, _, same = make_router()(x, return_x=True)
    assert same is not x and same.data_ptr() == x.data_ptr() and same.shape == x.shape
    with paddle.no_grad():
        same.scale_(2.0)
    with pytest.raises((OSError, RuntimeError), match="modified by an inplace operation"):
        weights.sum().backward()


def test_an_x_that_does_not_train_stays_so():
    x = normal(0, 7, H)
    assert make_router()(x, return_x=True)[3] is x


def test_a_hook_on_a_layers_router_sees_the_usual_call():
    layer, batch = make_layer(), (normal(0, 7, H, trains=True), normal(1, 7, H))
    expected = step(make_layer(), *batch)

    def double_the_loss(_, inputs, outputs):
        (_,), (ids, weights, aux_loss) = inputs, outputs
        return ids, weights, 2 * aux_loss

    def call(x):
        y, aux_loss = layer(x)
        return y, aux_loss / 2

    layer.router.register_forward_post_hook(double_the_loss)
    assert_close(step(layer, *batch, call), expected)


def test_a_loss_that_is_skipped_is_a_constant():
    _, weights, aux_loss = TopKRouter(H, E, K, aux_loss_coeff=0)(normal(0, 7, H))
    assert aux_loss.item() == 0 and aux_loss.stop_gradient and not weights.stop_gradient


def test_the_load_grows_in_place_and_joins_no_graph():
    router = make_router()
    load = router.load
    ids = [router(normal(seed, 7, H, trains=True))[0].numpy() for seed in (0, 1)]
    assert load.tolist() == np.bincount(np.ravel(ids), minlength=E).tolist()
    assert load is router.load and load.stop_gradient and load.is_leaf


@each_shape
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_inference_gives_what_training_does(shape, dtype):
    router = make_router(logit_bias=True, sequence_aux_loss=True)
    x = normal(0, *shape, H).astype(dtype)
    expected = router(x)
    with paddle.no_grad():
        assert [t.tolist() for t in router.eval()(x)] == [t.tolist() for t in expected]


def test_a_backward_pass_from_two_roots_is_that_of_their_sum():
    layer, grads = MoELayer(16, 8, 4, 2, aux_loss_coeff=1.0), []
    for backward in (
        paddle.autograd.backward,
        lambda roots: (roots[0].sum() + roots[1]).backward(),
    ):
        x = normal(0, 7, 16, trains=True)  # an even load would give the loss no gradient
        backward(list(layer(x)))
        grads.append(x.grad.numpy())
    np.testing.assert_array_equal(*grads)
    paddle.autograd.backward(list(layer.router(x)[1:]))
    assert not np.array_equal(x.grad.numpy(), grads[1])
