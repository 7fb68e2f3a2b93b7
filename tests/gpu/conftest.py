"""These run wherever Paddle has a GPU. They compare on the host, and need few Paddle ops."""

import paddle
import pytest

import paddle_moe_ops


@pytest.fixture(autouse=True)
def on_a_gpu():
    if not (paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count()):
        pytest.skip("Paddle has no GPU")
    paddle.set_device("gpu:0")
    yield
    paddle_moe_ops.synchronize()
