"""MoELayer's usual call skips its sublayers, which must change nothing."""

from unittest import mock

import paddle
import pytest

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime.arrays import to_array
from paddle_moe_ops.incubate.nn import _moe_layer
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
    calls, run_op = [], _ops.run_op

    def spy(check, op, inputs, *attributes):
        calls.append((check.caller, [*map(described, inputs)], attributes))
        return run_op(check, op, inputs, *attributes)

    general = mock.patch.object(_moe_layer, "check_rows", wraps=_moe_layer.check_rows)
    with mock.patch.object(_ops, "run_op", spy), general as checked:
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


@pytest.mark.parametrize("part", ["router", "experts", "shared_experts"])
@pytest.mark.parametrize("how", ["pre hook", "post hook", "forward"])
def test_whatever_watches_a_sublayer_still_runs(part, how):
    layer = make_layer()
    sublayer, watcher = getattr(layer, part), mock.Mock(return_value=None)
    if how == "forward":
        sublayer.forward = watcher = mock.Mock(wraps=sublayer.forward)
    else:
        getattr(sublayer, f"register_forward_{how.replace(' ', '_')}")(watcher)
    layer(normal(0, 3, SIZES["hidden_size"]))
    watcher.assert_called_once()
