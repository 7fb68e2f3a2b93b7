"""A bad value, which a GPU meets only after the op has returned."""

import os
import sys

import numpy as np
import paddle
import pytest

import paddle_moe_ops
from paddle_moe_ops._testing import numpy_bridge as bridge
from paddle_moe_ops.incubate.nn import functional as F
from tests.gpu.cases import captured, overwrite, sample, tensors_on
from tests.processes import run_python

MESSAGE = (
    r"fused_moe_experts: expert_ids must hold -1 or an expert in \[0, 4\), but holds 7 for token 1"
)
GOOD, BAD = np.int32([[0, 1], [2, 3]]), np.int32([[0, 1], [2, 7]])


def experts():
    """Returns the ids, and a function that runs the op on them."""
    shapes = ([2, 8], [2, 2], [4, 8, 16], [4, 8, 8])
    x, weights, w1, w2 = (paddle.to_tensor(np.ones(shape, np.float32)) for shape in shapes)
    ids = paddle.to_tensor(BAD)
    return ids, lambda: F.fused_moe_experts(x, ids, weights, w1, w2)


def test_synchronize_raises_it_once():
    ids, run = experts()
    run()
    with pytest.raises(ValueError, match=MESSAGE):
        paddle_moe_ops.synchronize()
    paddle_moe_ops.synchronize()
    overwrite(ids, GOOD)
    np.testing.assert_allclose(run().numpy(), 2 * 8 * 64 / (1 + np.exp(-8)), rtol=1e-5)


@pytest.mark.parametrize("device", ["gpu:0", "cpu"])
def test_a_later_call_of_any_op_raises_it(device):
    other = sample("int_bincount")
    tensors = tensors_on(device, other)
    experts()[1]()
    paddle.device.synchronize()
    with pytest.raises(ValueError, match=MESSAGE) as raised:
        bridge.call(other.op, tensors)
    assert "int_bincount" not in str(raised.value)
    bridge.call(other.op, tensors)


def test_a_replayed_graph_reports_it():
    ids, run = experts()
    with captured() as graph:
        run()
    for values in (GOOD, BAD, GOOD, BAD):
        overwrite(ids, values)
        graph.replay()
        if values is BAD:
            with pytest.raises(ValueError, match=MESSAGE):
                paddle_moe_ops.synchronize()
        paddle_moe_ops.synchronize()
    graph.reset()


def test_a_pending_one_does_not_break_a_capture():
    ids, run = experts()
    run()
    overwrite(ids, GOOD)
    with captured():
        run()
    with pytest.raises(ValueError, match=MESSAGE):
        paddle_moe_ops.synchronize()


def test_one_that_is_pending_at_exit_is_printed_and_a_forked_child_ignores_it():
    program = """
from tests.gpu.test_late_errors import *
case = sample("int_bincount")
tensors = tensors_on("cpu", case)
experts()[1]()
paddle.device.synchronize()
if os.fork() == 0:
    bridge.call(case.op, tensors)
    os._exit(0)
assert os.wait()[1] == 0
"""
    printed = run_python("-c", program, path=os.pathsep.join(sys.path)).stderr
    assert printed.count("never raised: fused_moe_experts: expert_ids must hold") == 1
