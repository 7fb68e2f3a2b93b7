"""The copies of weights under real CUDA graphs."""

import numpy as np
import paddle
import pytest

from paddle_moe_ops.incubate.nn import GroupedLinear, _weight_cache, _weight_writes
from tests.gpu.cases import captured


@pytest.fixture
def weight(monkeypatch):
    """One sample, so that the host must find the changes."""
    monkeypatch.setattr(_weight_writes, "_READ_WHOLE", 0)
    monkeypatch.setattr(_weight_cache, "_SAMPLES", 1)
    monkeypatch.setattr(_weight_writes, "_shared", set())
    with paddle.no_grad():
        yield GroupedLinear(2, 64, 32).weight


def rounded(weight):
    return _weight_cache.rounded([weight], paddle.float16, "test")[0]


def assert_is_copy(copy, weight):
    paddle.device.synchronize()
    np.testing.assert_array_equal(copy.numpy(), weight.numpy().astype(np.float16))


@pytest.mark.parametrize("warm", [True, False])
def test_a_replay_follows_an_edit(weight, warm):
    rounded(weight if warm else GroupedLinear(1, 1, 1).weight)
    with captured() as graph:
        copy = rounded(weight)
    for value in (1.0, 2.0):
        weight[1, 5, 7] = value
        graph.replay()
        assert_is_copy(copy, weight)
        assert_is_copy(rounded(weight), weight)
    graph.reset()


def test_a_graph_that_edits_a_weight_between_two_reads(weight):
    rounded(weight)
    with captured() as graph:
        before = rounded(weight) + 0
        weight[1].scale_(2.0)
        after = rounded(weight)
    for _ in range(2):
        old = weight.clone()
        graph.replay()
        assert_is_copy(before, old)
        assert_is_copy(after, weight)
        assert_is_copy(rounded(weight), weight)
    graph.reset()
