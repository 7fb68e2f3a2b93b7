import numpy as np
import paddle

from paddle_moe_ops._testing import numpy_bridge as bridge
from paddle_moe_ops.incubate.nn import functional as F
from tests.gpu.cases import arrays_of, captured, each_op, overwrite, sample, tensors_on
from tests.op_test import REGISTRY, assert_same_bits


@each_op
def test_graph_replay_follows_new_inputs(op):
    case = sample(op, tokens=300, hidden=128)
    tensors = tensors_on("gpu:0", case)
    inputs = [
        pair
        for name, value in case.inputs.items()
        for pair in zip(paddle.utils.flatten(tensors[name]), paddle.utils.flatten(value))
        if pair[0] is not None and pair[1].size
    ]
    with captured() as graph:
        outputs = bridge.call(op, tensors)
    # Were the op not in the graph, it would have run on these zeros, or not at all.
    for tensor, array in inputs:
        overwrite(tensor, np.zeros_like(array) if array.dtype.kind != "i" else array)
    graph.replay()
    paddle.device.synchronize()
    for tensor, array in inputs:
        overwrite(tensor, array)
    graph.replay()
    paddle.device.synchronize()
    assert_same_bits(arrays_of(outputs), bridge.run(op, case.arguments, "gpu:0"))
    graph.reset()


def test_ops_queue_on_the_current_stream():
    """A side stream finishes a small op while a long one still runs on the first."""
    rows = paddle.to_tensor(np.ones((8192, 4096), np.float32))
    weight, case = rows[:4096].reshape([1, 4096, 4096]), sample("moe_route")
    tensors, side = tensors_on("gpu:0", case), paddle.device.Stream()
    for _ in range(2):  # the first round allocates, which waits for the device
        paddle.device.synchronize()
        with paddle.device.stream_guard(side):
            for _ in range(8):
                F.grouped_gemm(rows, weight, [8192])
        done = paddle.device.current_stream().query(), side.query()
    assert done == (True, False)
    with paddle.device.stream_guard(side):
        outputs = bridge.call(case.op, tensors)
    side.synchronize()
    assert_same_bits(arrays_of(outputs), bridge.run(case.op, case.arguments, "gpu:0"))


@each_op
def test_a_side_stream_gives_the_same_bits(op):
    case, side = sample(op), paddle.device.Stream()
    tensors = tensors_on("gpu:0", case)
    paddle.device.synchronize()
    with paddle.device.stream_guard(side):
        outputs = bridge.call(op, tensors)
    side.synchronize()
    assert tuple(outputs) == REGISTRY[op].outputs
    assert_same_bits(arrays_of(outputs), bridge.run(op, case.arguments, "gpu:0"))
