"""The layer's variants, and what a trainer controls in a call: padding, replay and the routing."""

import functools

import numpy as np
import paddle
import pytest
from paddle.static import InputSpec

from paddle_moe_ops.incubate.nn import MoELayer, TopKRouter
from tests.binding.plain_moe import (
    SIZES,
    VARIANTS,
    assert_close,
    gradients,
    make_layer,
    normal,
    plain_step,
    step,
    wide,
)

HIDDEN, EXPERTS, TOP_K = (SIZES[name] for name in ("hidden_size", "num_experts", "top_k"))
LAYERS = {"deepseek_v3": {}, "ernie_4_5": {"preset": "ernie_4_5"}} | VARIANTS
each_layer = pytest.mark.parametrize("name", LAYERS)
MASK = np.arange(11) < np.array([11, 0, 4])[:, None]
MASK[0, 3] = False


def batch(*shape):
    shape = (*(shape or MASK.shape), HIDDEN)
    return normal(50, *shape, trains=True), normal(51, *shape)


def with_padding(tensor, value=np.nan):
    filled = np.where(MASK[..., None], tensor.numpy(), value).astype(tensor.numpy().dtype)
    return paddle.to_tensor(filled, stop_gradient=tensor.stop_gradient)


def without_padding(tensor):
    return paddle.to_tensor(tensor.numpy()[MASK], stop_gradient=tensor.stop_gradient)


def padded_again(results):
    for key in ("x", "y"):
        rows, results[key] = results[key], np.zeros((*MASK.shape, HIDDEN))
        results[key][MASK] = rows
    return results


def random_ids(*shape):
    """Some pairs are missing, all of the first token's among them, and the last token repeats."""
    rng = np.random.default_rng(0)
    ids = rng.random((*shape, EXPERTS)).argsort(-1)[..., :TOP_K]
    ids[rng.random(ids.shape) < 0.2] = -1
    ids[(0,) * len(shape)], ids[(-1,) * len(shape)] = -1, 5
    return paddle.to_tensor(ids)


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.parametrize(
    ("setting", "error"),
    [
        ({}, 1e-5),
        ({"delay_wgrad_compute": True}, 1e-5),
        ({"params_dtype": "bfloat16"}, 0.03),
        ({"fp8": "block"}, 0.3),
    ],
    ids=["float32", "stages", "bfloat16", "fp8"],
)
def test_a_variant_matches_a_plain_layer(name, setting, error):
    # Rounding that moves a value across the clamp changes its gradient from all to nothing.
    unclamped = {"limit": 50.0} if error > 1e-5 and "limit" in VARIANTS[name] else {}
    layer, (x, y_grad) = make_layer(**VARIANTS[name] | setting | unclamped), batch()
    x = x.astype(layer.experts.w1.dtype)
    results = step(layer, x, y_grad)
    layer.backward_dw()
    expected = plain_step(layer, x, y_grad)
    results |= gradients(layer)
    assert_close(dict(sorted(results.items())), dict(sorted(expected.items())), error)


@each_layer
@pytest.mark.parametrize("capacity_factor", [None, 0.8])
def test_padding_is_as_if_it_were_not_there(name, capacity_factor):
    changes = {"sequence_aux_loss": False, "z_loss_coeff": 0.5, "capacity_factor": capacity_factor}
    layer, bare = (make_layer(**LAYERS[name] | changes) for _ in range(2))
    call = functools.partial(layer, mask=paddle.to_tensor(MASK.astype("int64")))
    x, y_grad = batch()
    results = step(layer, with_padding(x), with_padding(y_grad, np.inf), call)
    assert_close(results, padded_again(plain_step(layer, *map(without_padding, batch()))))
    assert not results["y"][~MASK].any() and not results["x"][~MASK].any()
    bare(without_padding(x))
    assert [t.tolist() for t in layer.update_bias()] == [t.tolist() for t in bare.update_bias()]


@pytest.mark.parametrize("setting", [{"fp8": "block"}, {"params_dtype": "bfloat16"}], ids=str)
def test_padding_does_not_reach_a_narrow_layers_results(setting):
    changes = VARIANTS["gated_shared"] | setting
    layer, bare = make_layer(**changes), make_layer(**changes)
    x, y_grad = batch()
    call = functools.partial(layer, mask=paddle.to_tensor(MASK))
    results = step(layer, with_padding(x).astype(layer.experts.w1.dtype), y_grad, call)
    expected = step(
        bare, without_padding(x).astype(layer.experts.w1.dtype), without_padding(y_grad)
    )
    assert_close(results, padded_again(expected), 0.01)


def test_each_sequence_is_balanced_over_its_own_length():
    layer, (x, _) = make_layer(), batch()
    alone = [layer(paddle.to_tensor(x.numpy()[i][MASK[i]]))[1].item() for i in (0, 2)]
    assert layer(x, paddle.to_tensor(MASK))[1].item() == pytest.approx(np.mean(alone), 1e-5)


@pytest.mark.parametrize("shape", [(2, 3), (0,), (2, 0), ()], ids=str)
@pytest.mark.parametrize("replays", [False, True])
def test_nothing_but_padding(shape, replays):
    changes = {"z_loss_coeff": 1, "capacity_factor": 1, "sequence_aux_loss": True}
    layer = make_layer(**VARIANTS["gated_shared"] | changes)
    ids = paddle.full([*shape, TOP_K], 99, "int32") if replays else None
    call = functools.partial(layer, mask=paddle.zeros(shape, "bool"), expert_ids=ids)
    x = paddle.full([*shape, HIDDEN], np.nan)
    x.stop_gradient = False
    results = step(layer, x, paddle.ones_like(x), call)
    assert len(results) == 9 and not any(array.any() for array in results.values())
    assert not layer.router.load.any()


@pytest.mark.parametrize("factor", [0, 0.3, 1.1, 1.6, 100])
def test_capacity_with_a_mask_drops_the_pairs_that_it_would_without_the_padding(factor):
    paddle.seed(0)
    router = TopKRouter(HIDDEN, 5, 2, capacity_factor=factor)
    x, mask = normal(0, 40, HIDDEN) + 1, np.arange(40) % 8 < 5  # 1.1 * 25 * 2 / 5 is a whole 11
    ids = router(x, paddle.to_tensor(mask))[0].numpy()
    np.testing.assert_array_equal(ids[mask], router(paddle.to_tensor(x.numpy()[mask]))[0].numpy())


def test_capacity_drops_tokens_only_in_training_mode():
    layer, (x, _) = make_layer(capacity_factor=0.25), batch()
    assert (layer(x, return_routing=True)[2].ids == -1).any()
    layer.eval()
    np.testing.assert_array_equal(wide(layer(x)[0]), wide(make_layer()(x)[0]))


@each_layer
def test_replayed_ids_get_weights_from_the_current_scores(name):
    layer, ids = make_layer(**LAYERS[name]), random_ids(*MASK.shape)
    results = step(layer, *batch(), functools.partial(layer, expert_ids=ids))
    assert_close(results, plain_step(layer, *batch(), ids))
    assert layer.router.load.tolist() == [(ids.numpy() == e).sum() for e in range(EXPERTS)]


@each_layer
def test_a_layers_own_routing_replays_to_the_same_results(name):
    layer, twin = (make_layer(**LAYERS[name], capacity_factor=0.8) for _ in range(2))
    mask, (x, y_grad) = paddle.to_tensor(MASK), batch()
    ids = with_padding(layer(x, mask, return_routing=True)[2].ids, 1234)
    assert_close(
        step(layer, x, y_grad, lambda x: layer(x, mask, ids)),
        step(twin, x, y_grad, lambda x: twin(x, mask)),
    )


def test_the_routing_is_returned_and_trains():
    layer, (x, _) = make_layer(**VARIANTS["gpt_oss"]), batch()
    y, loss, routing = layer(x, return_routing=True)
    logits = wide(x) @ wide(layer.router.weight) + wide(layer.router.logit_bias)
    scores = np.take_along_axis(1 / (1 + np.exp(-logits)), routing.ids.numpy(), -1)
    assert_close(
        {
            "logits": wide(routing.logits),
            "weights": wide(routing.weights),
            "y": wide(y),
            "loss": wide(loss),
        },
        {"logits": logits, "weights": 2.5 * scores / scores.sum(-1, keepdims=True)}
        | dict(zip(("y", "loss"), map(wide, layer(x)))),
    )
    routing.logits.sum().backward()
    assert layer.router.logit_bias.grad.tolist() == [MASK.size] * EXPERTS
    ids, weights, logits = layer(with_padding(x), paddle.to_tensor(MASK), None, True)[2]
    assert (ids.numpy()[~MASK] == -1).all()
    assert not weights.numpy()[~MASK].any() and not logits.numpy()[~MASK].any()


def test_large_logits_still_rank_where_their_sigmoids_are_equal():
    router = TopKRouter(3, 3, 1, score_function="sigmoid", rank_by_logits=True)
    router.weight.set_value(paddle.eye(3))
    assert router(paddle.to_tensor([20.0, 30.0, 25.0]))[0].tolist() == [1]


@pytest.mark.parametrize("full_graph", [False, True])
def test_all_the_controls_train_in_a_static_graph(full_graph):
    changes = VARIANTS["gated_shared"] | {
        "capacity_factor": 0.8,
        "z_loss_coeff": 0.5,
        "sequence_aux_loss": True,
    }
    layer, twin = make_layer(**changes), make_layer(**changes)
    mask, ids = paddle.to_tensor(MASK), random_ids(*MASK.shape)
    specs = [
        InputSpec([None, None, HIDDEN]),
        InputSpec([None, None], "bool"),
        InputSpec([None, None, TOP_K], "int64"),
        True,
    ]
    static = paddle.jit.to_static(
        layer, specs if full_graph else None, full_graph=full_graph, backend=None
    )
    x, y_grad = batch()

    def call(function, x):
        y, loss, routing = function(x, mask, ids, True)
        return y, loss + routing.weights.square().sum()

    results = [
        step(each, with_padding(x), y_grad, functools.partial(call, each))
        for each in (static, twin)
    ]
    assert_close(*results)
    assert layer.router.load.tolist() == twin.router.load.tolist()


def ids_with(value):
    return paddle.to_tensor([[0, 1, 2], [3, 4, value]])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"mask": [True, True]}, TypeError, "mask must be a Tensor"),
        ({"mask": paddle.ones([2])}, TypeError, "mask must have a bool or integer dtype"),
        ({"mask": paddle.ones([1], "bool")}, ValueError, r"mask must have shape \[2\].* \[1\]"),
        ({"expert_ids": paddle.ones([2, 3])}, TypeError, "expert_ids must have an integer dtype"),
        ({"expert_ids": ids_with(5).T}, ValueError, r"expert_ids must have shape \[2, 3\]"),
        ({"expert_ids": ids_with(8)}, ValueError, "expert_ids must hold -1 .* holds 8 for token 1"),
        ({"expert_ids": ids_with(-2)}, ValueError, "expert_ids must hold -1 .* holds -2"),
        ({"expert_ids": ids_with(2**32 + 5)}, ValueError, "expert_ids must hold -1"),
    ],
)
def test_a_bad_argument_is_named_and_counts_nothing(arguments, error, message):
    layer = make_layer()
    with pytest.raises(error, match=message):
        layer(batch(2)[0], **arguments)
    assert not layer.router.load.any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"activation": "gelu"}, "activation must be one of"),
        ({"limit": 0}, "limit must be None, or finite and above 0"),
        ({"alpha": np.nan}, "alpha must be finite"),
        ({"weigh_input": True, "expert_bias": True}, "weigh_input must be False with expert_bias"),
        ({"shared_gate": True}, "shared_gate must be False with no shared expert"),
        ({"shared_width": 5, "num_shared_experts": 2}, "shared_width must be None or .* = 20"),
        ({"z_loss_coeff": -1}, "z_loss_coeff must be finite and at least 0"),
        ({"group_score_k": 0}, "group_score_k must"),
        ({"rank_by_logits": True, "num_groups": 2}, "num_groups must be 1 with rank_by_logits"),
    ],
)
def test_a_bad_setting_is_refused_when_the_layer_is_built(changes, message):
    with pytest.raises(ValueError, match=message):
        MoELayer(**SIZES, **changes)
