"""Our ops have no sharding rules."""

import paddle
import paddle.distributed as dist
import pytest

import paddle_moe_ops
from paddle_moe_ops._testing import numpy_bridge as bridge
from paddle_moe_ops.incubate import nn
from tests.binding.eager import tensors_of
from tests.op_test import FORWARD_OPS, OpTest


def distributed(value):
    if isinstance(value, list):
        return [*value[:-1], distributed(value[-1])]
    return dist.shard_tensor(value, dist.ProcessMesh([0], ["x"]), [dist.Replicate()])


@pytest.mark.parametrize("op", FORWARD_OPS)
def test_each_input_of_each_op_is_refused(op):
    case = OpTest.sample(op)
    tensors = tensors_of(case)
    for name, value in case.inputs.items():
        if value is not None and "float8" not in paddle.utils.flatten(value)[0].dtype.name:
            with pytest.raises(TypeError, match=f"{name} must be a local tensor, .* DistTensor"):
                bridge.call(op, tensors | {name: distributed(tensors[name])})


def test_the_layers_refuse_them_and_keep_their_weights_local():
    x, fused = paddle.ones([2, 4]), {"fuse_wgrad_accumulation": True}
    linear, moe = nn.GroupedLinear(1, 4, 4, **fused), nn.MoELayer(4, 4, 2, 2, **fused)
    linear.weight.main_grad = None
    calls = [(linear, distributed(x), [2]), (linear, x, distributed(paddle.to_tensor([2])))]
    calls += [(layer, distributed(x)) for layer in (moe, moe.router, nn.RMSNorm(4))]
    for layer, *arguments in calls:
        with pytest.raises(TypeError, match="must be a local tensor"):
            layer(*arguments)
        assert not any(parameter.is_dist() for parameter in layer.parameters())


@pytest.mark.parametrize(
    ("module", "name", "op"),
    [
        (paddle.incubate.nn.functional, "moe_gate_dispatch", "moe_gate_dispatch"),
        (
            paddle.incubate.nn.functional,
            "fused_stack_transpose_quant",
            "fused_stack_transpose_quant",
        ),
        (paddle.nn.functional, "moe_permute", "moe_permute"),
    ],
)
def test_after_install_paddles_own_function_gets_them(monkeypatch, module, name, op):
    """It is stood in for, since it has no CPU kernel."""
    monkeypatch.setattr(module, name, lambda **given: given, raising=False)
    tensors = tensors_of(OpTest.sample(op))
    first = "x" if "x" in tensors else "hidden_states"
    sharded = tensors | {first: distributed(tensors[first])}
    paddle_moe_ops.install()
    try:
        assert getattr(module, name)(**sharded)[first] is sharded[first]
        assert isinstance(getattr(module, name)(**tensors), tuple)
    finally:
        paddle_moe_ops.uninstall()
    with pytest.raises(TypeError, match="must be a local tensor"):
        getattr(nn.functional, name)(**sharded)
