import contextlib

import numpy as np
import paddle
import pytest
from paddle.device.cuda.graphs import CUDAGraph

from paddle_moe_ops._testing import numpy_bridge as bridge
from tests.op_test import FORWARD_OPS, PARTIAL, OpTest

each_op = pytest.mark.parametrize("op", FORWARD_OPS)


def sample(op, **sizes):
    """A case that waits for no shape."""
    if not bridge.can_run(op):
        pytest.skip("this Paddle has no float8")
    case = OpTest.sample(op, **sizes)
    for value in paddle.utils.flatten(list(case.inputs.values())):
        if isinstance(value, np.ndarray) and not bridge.has_dtype(value.dtype.name):
            pytest.skip(f"this Paddle has no {value.dtype}")
    return case.given(use_pad=True) if op == PARTIAL else case


def tensors_on(place, case):
    return {name: bridge.to_paddle(value, place) for name, value in case.arguments.items()}


def arrays_of(tensors):
    return {name: bridge.to_numpy(tensor) for name, tensor in tensors.items()}


def overwrite(tensor, array):
    """In place, so that a captured graph sees it."""
    address = tensor.data_ptr()
    tensor.copy_(bridge.to_paddle(array, "gpu:0"), True)
    paddle.device.synchronize()
    assert tensor.data_ptr() == address


@contextlib.contextmanager
def captured():
    graph = CUDAGraph()
    graph.capture_begin()
    try:
        yield graph
    finally:
        graph.capture_end()
