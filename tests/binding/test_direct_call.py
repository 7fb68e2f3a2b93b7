"""MoELayer's usual call skips its sublayers, which must change nothing."""

from unittest import mock

import paddle
import pytest

from paddle_moe_ops._runtime.arrays import to_array
from paddle_moe_ops.incubate.nn import _moe_layer
from tests.binding.eager import spying_on_ops
from tests.binding.plain_moe import SIZES, VARIANTS, make_layer, normal

CHANGES = {name: VARIANTS[name] for name in ("clamp", "gpt_oss", "weigh_input")} | {
    "no shared experts": {"num_shared_experts": 0},
    "bfloat16": {"params_dtype": "bfloat16"},
}


def described(value):
    if not isinstance(value, paddle.Tensor):
        return value
    return list(value.shape), value.stop_gradient, to_array(value).tobytes()


def issued(layer, x):
    """Each op's arguments, the results, and whether the call took the general path."""
    calls = []

    def spy(check, op, inputs, *attributes):
        calls.append((check.caller, [*map(described, inputs)], attributes))

    general = mock.patch.object(_moe_layer, "check_rows", wraps=_moe_layer.check_rows)
    with spying_on_ops(spy), general as checked:
        return calls, [*map(described, layer(x))], checked.called


@pytest.mark.parametrize("changes", CHANGES.values(), ids=list(CHANGES))
@pytest.mark.parametrize("frozen", [None, "", "experts", "experts.w", "router", "no_grad"])
def test_it_issues_what_the_general_path_does(changes, frozen):
    def run(hooked):
        layer = make_layer(**changes)
        for name, parameter in layer.named_parameters():
            parameter.stop_gradient = frozen is not None and name.startswith(frozen)
        if hooked:
            layer.router.register_forward_pre_hook(lambda *_: None)
        x = normal(0, 2, 3, SIZES["hidden_size"], trains=frozen is None)
        with paddle.set_grad_enabled(frozen != "no_grad"):
            return issued(layer, x.astype(layer.experts.w1.dtype))

    direct, general = run(False), run(True)
    assert len(direct[0]) == 2 and direct[:2] == general[:2]
    assert general[2] and not direct[2]


@pytest.mark.parametrize("part", ["router", "experts", "shared_experts", "shared_gate"])
@pytest.mark.parametrize("how", ["pre hook", "post hook", "forward"])
@pytest.mark.parametrize("trains", [True, False])
def test_whatever_watches_a_sublayer_still_runs(part, how, trains):
    layer = make_layer(shared_gate=part == "shared_gate")
    sublayer, watcher = getattr(layer, part), mock.Mock(return_value=None)
    if how == "forward":
        sublayer.forward = watcher = mock.Mock(wraps=sublayer.forward)
    else:
        getattr(sublayer, f"register_forward_{how.replace(' ', '_')}")(watcher)
    with paddle.set_grad_enabled(trains):
        layer(normal(0, 3, SIZES["hidden_size"]))
    watcher.assert_called_once()


def test_settings_and_parameters_that_change_between_calls_count():
    layer, x = make_layer(), normal(0, 3, SIZES["hidden_size"])
    other = make_layer(top_k=2, scaling_factor=3.0)
    other.experts.w2.set_value(2 * other.experts.w2.detach())
    with paddle.no_grad():
        layer(x)
        layer.router.top_k, layer.router.scaling_factor = 2, 3.0
        layer.experts.w2 = other.experts.w2
        assert [*map(described, layer(x))] == [*map(described, other(x))]
        layer.router.scaling_factor = "3"
        with pytest.raises(TypeError, match="TopKRouter: scaling_factor must be a float"):
            layer(x)
