"""What `accelerate` runs for weights that are not in the op's layout, against the op on the CPU."""

import numpy as np
import paddle
import pytest

from paddle_moe_ops._dropin import fused_experts, stacking
from paddle_moe_ops._dropin.expert_layers import Experts, Projection

TOKENS, HIDDEN, WIDTH, EXPERTS, RANK = 300, 128, 64, 6, 8


@pytest.fixture(autouse=True)
def allocation_sizes(monkeypatch):
    """Paddle 2.6, which paddleformers does not support, cannot tell an allocation's size."""
    if not hasattr(paddle.Tensor, "_holder_size"):
        monkeypatch.setattr(paddle.Tensor, "_holder_size", stacking._size, raising=False)


def step(layout, device, dtype):
    paddle.set_device(device)
    random, leaves = np.random.default_rng(0), []

    def normal(*shape, deviation=0.1):
        values = paddle.to_tensor(deviation * random.standard_normal(shape, np.float32))
        leaves.append(values.astype("bfloat16").astype(dtype))
        leaves[-1].stop_gradient = False
        return leaves[-1]

    def listed(inner, outer):
        shapes = (inner, outer), (inner, RANK), (RANK, outer)
        weight, a, b = ([normal(*shape) for _ in range(EXPERTS)] for shape in shapes)
        return Projection(weight, None, (a, b) if layout == "lora" else None, 0.5)

    def stacked(inner, outer):
        return Projection(normal(EXPERTS, inner, outer), normal(EXPERTS, outer))

    if layout == "gpt_oss":
        form = {"activation": "gpt_oss", "limit": 7.0, "alpha": 1.702}
        experts = Experts([stacked(HIDDEN, 2 * WIDTH)], stacked(WIDTH, HIDDEN), form, True)
    else:
        experts = Experts([listed(HIDDEN, WIDTH), listed(HIDDEN, WIDTH)], listed(WIDTH, HIDDEN), {})
    x, weights = normal(TOKENS, HIDDEN, deviation=1), normal(TOKENS, 2, deviation=1)
    ids = paddle.to_tensor(random.integers(-1, EXPERTS, (TOKENS, 2)))
    y = fused_experts.FusedExperts(None)(experts, x, ids, weights)
    y.backward(normal(TOKENS, HIDDEN).detach())
    results = [y, *(leaf.grad for leaf in leaves if leaf.grad is not None)]
    return [tensor.astype("float32").numpy() for tensor in results]


@pytest.mark.parametrize("layout", ["apart", "lora", "gpt_oss"])
@pytest.mark.parametrize("copies", [False, True], ids=["unfused", "copied"])
@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-4), ("bfloat16", 0.02)])
def test_a_training_step(layout, copies, dtype, error, monkeypatch):
    monkeypatch.setattr(fused_experts, "_copy_is_cheaper", lambda *_: True)
    expected = step(layout, "cpu", "float32")
    monkeypatch.setattr(fused_experts, "_copy_is_cheaper", lambda *_: copies)
    actual = step(layout, "gpu:0", dtype)
    assert len(actual) == len(expected) > 6
    for ours, right in zip(actual, expected):
        assert np.linalg.norm(ours - right) < error * np.linalg.norm(right)
