"""A layer's stages and late weight gradients. tests/distributed has them with a group."""

import paddle
import pytest

from tests.binding.plain_moe import (
    SIZES,
    assert_close,
    gradients,
    make_layer,
    normal,
    plain_step,
    step,
)

HIDDEN = SIZES["hidden_size"]


def in_stages(layer):
    return lambda x: layer.combine(layer.run_experts(layer.dispatch(layer.route(x))))


def batch(seed, tokens=7):
    return normal(seed, 2, tokens, HIDDEN, trains=True), normal(seed + 1, 2, tokens, HIDDEN)


@pytest.mark.parametrize("shared", [0, 2])
def test_the_stages_give_the_layers_results(shared):
    layer = make_layer(num_shared_experts=shared)
    assert_close(step(layer, *batch(0), in_stages(layer)), plain_step(layer, *batch(0)))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("bias", [False, True])
def test_the_stages_join_gated_shared_experts_as_the_layer_does(masked, bias):
    mask = paddle.arange(14).reshape([2, 7]) % 3 > 0 if masked else None
    options = {"shared_gate": True, "expert_bias": bias, "params_dtype": "bfloat16"}
    whole, staged = make_layer(**options), make_layer(**options)

    def stages(x):
        return staged.combine(staged.run_experts(staged.dispatch(staged.route(x, mask))))

    first, second = ([t.astype("bfloat16") for t in batch(0)] for _ in range(2))
    assert_close(step(staged, *first, stages), step(whole, *second, lambda x: whole(x, mask)), 0)


@pytest.mark.parametrize("delays", [False, True])
def test_parameters_are_read_only_between_their_layers_hooks(delays):
    """As under sharding, which waits for them in one hook and may release them in the other."""
    layer, (x, _) = make_layer(delay_wgrad_compute=delays), batch(0)
    expected = layer(x)[0].numpy()
    for experts in (layer.experts, layer.shared_experts):
        values = experts.w2.numpy()
        experts.register_forward_pre_hook(lambda own, _, v=values: own.w2.set_value(v))
        experts.register_forward_post_hook(lambda own, *_, v=values: own.w2.set_value(0 * v))
        experts.w2.set_value(0 * values)
    assert (layer(x)[0].numpy() == expected).all()


@pytest.mark.parametrize(
    "changes",
    [{}, {"fuse_wgrad_accumulation": True}, {"fp8": "block", "params_dtype": "bfloat16"}],
    ids=str,
)
def test_delayed_gradients_come_oldest_first(changes):
    if "fp8" in changes and not hasattr(paddle, "float8_e4m3fn"):
        pytest.skip("needs float8")
    eager, late = make_layer(**changes), make_layer(delay_wgrad_compute=True, **changes)
    for layer in (eager, late) if "fuse_wgrad_accumulation" in changes else ():
        for parameter in (*layer.experts.parameters(), *layer.shared_experts.parameters()):
            parameter.main_grad = None
    batches = [(x.astype(eager.experts.w1.dtype), y_grad) for x, y_grad in (batch(0), batch(2, 5))]
    for each in batches:
        step(late, *each)
    assert list(gradients(late)) == ["router.weight"]
    for each in batches:
        step(eager, *each)
        late.backward_dw()
        for name in ("experts", "shared_experts"):
            assert_close(*(gradients(getattr(layer, name)) for layer in (late, eager)))
    with pytest.raises(RuntimeError, match="MoELayer: backward_dw must follow"):
        late.backward_dw()


def test_an_input_that_changes_before_backward_dw_is_refused():
    layer, x = make_layer(delay_wgrad_compute=True), normal(0, 5, HIDDEN)
    layer(x)[0].sum().backward()
    x.scale_(2)
    with pytest.raises(RuntimeError, match=r"x is needed .* by an inplace operation"):
        layer.backward_dw()


def test_stages_out_of_turn_are_refused():
    layer = make_layer()
    routed = layer.route(batch(0)[0])
    with pytest.raises(TypeError, match=r"MoELayer\.run_experts: .* what dispatch returned"):
        layer.run_experts(routed)
    dispatched = layer.dispatch(routed)
    with pytest.raises(RuntimeError, match="combine came out of turn"):
        layer.combine(dispatched)
    computed = layer.run_experts(dispatched)
    with pytest.raises(RuntimeError, match="run_experts came out of turn"):
        layer.run_experts(dispatched)
    assert layer.combine(computed)[0].shape == [2, 7, HIDDEN]


def test_an_unknown_dispatcher_is_refused():
    with pytest.raises(ValueError, match=r"dispatcher must be one of \['all_to_all', 'deep_ep'\]"):
        make_layer(dispatcher="deepep")
