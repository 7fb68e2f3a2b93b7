"""What Paddle's eager mode asks of every op in the registry."""

import inspect

import numpy as np
import paddle
import pytest
from paddle.distributed.fleet.utils import recompute

from paddle_moe_ops._testing import numpy_bridge as bridge
from paddle_moe_ops._testing.reference import sum_error
from paddle_moe_ops._testing.reference.arrays import assert_matches
from paddle_moe_ops._testing.reference.gradients import expected_gradients
from tests.binding.eager import arrays_of, auto_cast, gradients_of, tensors_of
from tests.op_test import EVERY_CALL, FORWARD_OPS, OpTest, assert_same_bits
from tests.processes import run_python
from tools.registry import CALLER

DEVICE = paddle.get_device()
each_differentiable_op = pytest.mark.parametrize(
    "op", [op for op, backward in EVERY_CALL if backward and bridge.can_run(op)]
)


def plain_step(case):
    """The output gradients, and the input gradients that follow from them."""
    output_grads = case.output_grads(bridge.run(case.op, case.arguments, DEVICE))
    return output_grads, bridge.run_autograd(case.op, case.arguments, output_grads, DEVICE)


@each_differentiable_op
@pytest.mark.parametrize("level", ["O1", "O2"])
def test_auto_cast_changes_nothing(op, level):
    case = OpTest.sample(op)
    output_grads, expected = plain_step(case)
    leaves = tensors_of(case, trainable=True)
    with auto_cast(level, "bfloat16"):
        outputs = bridge.call(case.op, leaves)
    assert_same_bits(arrays_of(outputs), bridge.run(case.op, case.arguments, DEVICE))
    assert_same_bits(gradients_of(leaves, outputs, output_grads, expected), expected)


@each_differentiable_op
@pytest.mark.parametrize("use_reentrant", [True, False])
def test_recompute_changes_nothing(op, use_reentrant):
    case = OpTest.sample(op)
    output_grads, expected = plain_step(case)
    leaves = tensors_of(case, trainable=True)

    def block(*trained):
        outputs = bridge.call(case.op, leaves | dict(zip(expected, trained)))
        return tuple(outputs[name] for name in output_grads)

    options = {"use_reentrant": use_reentrant, "preserve_rng_state": False}
    results = recompute(block, *(leaves[name] for name in expected), **options)
    outputs = dict(zip(output_grads, paddle.utils.flatten(results)))
    assert_same_bits(gradients_of(leaves, outputs, output_grads, expected), expected)


@each_differentiable_op
def test_a_loss_from_one_output_with_a_broadcast_gradient(op):
    case = OpTest.sample(op)
    arrays = bridge.run(case.op, case.arguments, DEVICE)
    for used in case.output_grads(arrays):
        leaves = tensors_of(case, trainable=True)
        output = bridge.call(case.op, leaves)[used]
        if 0 in output.shape:  # which Paddle 2.6 cannot expand to
            output.backward(paddle.empty(output.shape, output.dtype))
        else:
            output.backward(paddle.full([], 0.5, output.dtype).expand(output.shape))
        output_grads = {
            f"{name}_grad": np.full(arrays[name].shape, 0.5 * (name == used))
            for name in case.output_grads(arrays)
        }
        for name, grad in expected_gradients(
            case.op, case.arguments | arrays | output_grads
        ).items():
            error = sum_error(case.op, case.arguments)
            assert_matches(bridge.to_numpy(leaves[name].grad), grad, name, sum_error=error)


@pytest.mark.parametrize("op", FORWARD_OPS)
def test_an_argument_of_another_python_type_is_named(op):
    tensors = tensors_of(OpTest.sample(op))
    for name in inspect.signature(bridge.function_of(op)).parameters.keys() - {"name", CALLER}:
        for value in (object(), {"a": 1}, [[None]], 1j, "\udc80"):
            with pytest.raises((TypeError, ValueError), match=rf"\b{name} must "):
                bridge.call(op, tensors | {name: value})


@pytest.mark.skipif(
    paddle.is_compiled_with_cuda() or not hasattr(paddle.incubate.nn.functional, "moe_combine"),
    reason="tells the kernels apart by Paddle's having none for the CPU",
)
@pytest.mark.parametrize("ours_first", [True, False])
def test_paddles_op_of_the_same_name_keeps_its_own_kernel(ours_first, tmp_path):
    imports = [
        "from paddle_moe_ops.incubate.nn.functional import moe_combine as ours",
        "from paddle.incubate.nn.functional import moe_combine as theirs",
    ]
    script = """
import paddle, pytest
from paddle.jit import to_static
inputs = paddle.ones([2, 3]), paddle.ones([1, 2]), paddle.to_tensor([[0, 1]], "int32")
def static(function):
    def step(x, weights, index):
        return function(x, weights, index)
    return to_static(step, full_graph=True)
for wrap in (lambda function: function, static):
    assert wrap(ours)(*inputs).tolist() == [[2, 2, 2]]
    with pytest.raises(Exception, match="`moe_combine`|for op: moe_combine"):
        wrap(theirs)(*inputs)
"""
    (tmp_path / "both.py").write_text("\n".join([*imports[:: 1 if ours_first else -1], script]))
    run_python(tmp_path / "both.py")
