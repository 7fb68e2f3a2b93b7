"""What Paddle 3.0 cannot trace; docs/behaviour.md lists it."""

import paddle
import pytest

PADDLE_VERSION = (int(paddle.version.major), int(paddle.version.minor))


def skip_under_paddle_3_0(what):
    if PADDLE_VERSION == (3, 0):
        pytest.skip(f"Paddle 3.0 cannot trace {what}")
