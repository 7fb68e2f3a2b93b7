"""Checks of the ops as a trainer uses them: in a layer, on a side stream, in a CUDA graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.arrays import to_array, to_tensor
from paddle_moe_ops._testing.reference import experts, router
from paddle_moe_ops._testing.reference.arrays import Array, assert_identical, assert_matches
from paddle_moe_ops._testing.samples import Sampler
from paddle_moe_ops.incubate import nn
from paddle_moe_ops.incubate.nn import functional as F

_SAMPLER = Sampler("bfloat16", tokens=300, hidden=64, expert_width=64)
_ROUTING: dict[str, Any] = {
    "score_function": "softmax",
    "normalize": True,
    "norm_min": 1e-12,
    "scaling_factor": 1.0,
}
_CHAIN_ERROR = 2e-4  # of float32 GEMMs, one after another


def _expected_step(x: Array, y_grad: Array, state: Mapping[str, Array]) -> dict[str, Array]:
    """The output, and the gradients of x and of each parameter."""
    gate, w1, w2 = state.values()
    logits = x @ gate
    ids, weights, _ = router.moe_route(
        logits, None, _SAMPLER.k, **_ROUTING, num_groups=1, group_topk=None, group_score_k=1
    )
    inputs = {"x": x, "expert_ids": ids, "weights": weights, "w1": w1, "w2": w2}
    x_grad, weights_grad, w1_grad, w2_grad = experts.moe_experts_backward(**inputs, y_grad=y_grad)
    (logits_grad,) = router.moe_route_backward(logits, ids, weights_grad, **_ROUTING)
    return {
        "y": experts.moe_experts(**inputs)[0],
        "x": x_grad + logits_grad @ gate.T,
        **dict(zip(state, (x.T @ logits_grad, w1_grad, w2_grad))),
    }


def training_step(device: str) -> None:
    """One step of SGD on a float32 `MoELayer`, against the references."""
    sample, hidden = _SAMPLER.moe_experts(), _SAMPLER.hidden
    state = {
        "router.weight": _SAMPLER.normal(20, hidden, _SAMPLER.experts).astype(np.float64) / 8,
        "experts.w1": sample["w1"].astype(np.float64),
        "experts.w2": sample["w2"].astype(np.float64),
    }
    x, y_grad = (_SAMPLER.normal(n, *sample["x"].shape).astype(np.float64) for n in (21, 22))
    sizes = (hidden, sample["w2"].shape[1], _SAMPLER.experts, _SAMPLER.k)
    layer = nn.MoELayer(*sizes, params_dtype="float32", aux_loss_coeff=0, **_ROUTING)
    parameters = dict(layer.named_parameters())
    for name, values in state.items():
        parameters[name].set_value(values.astype(np.float32))
    optimizer = paddle.optimizer.SGD(1.0, parameters=layer.parameters())

    tokens = to_tensor(x.astype(np.float32), device)
    tokens.stop_gradient = False
    y, _ = layer(tokens)
    paddle.autograd.backward([y], [to_tensor(y_grad.astype(np.float32), device)])
    optimizer.step()

    steps = {name: state[name].astype(np.float32) - to_array(parameters[name]) for name in state}
    actual = {"y": to_array(y), "x": to_array(tokens.grad), **steps}
    for name, expected in _expected_step(x, y_grad, state).items():
        what = name if name == "y" else f"the gradient of {name}"
        assert_matches(actual[name], expected, what, sum_error=_CHAIN_ERROR)


class _Block:
    """A router and its experts in bf16, of our ops alone, whose input changes in place."""

    def __init__(self, device: str) -> None:
        sample = _SAMPLER.moe_experts()
        self._weights = [to_tensor(sample[name], device) for name in ("w1", "w2")]
        self._x = to_tensor(sample["x"], device)
        self._logits, self._next_logits = (
            to_tensor(_SAMPLER.scores(stream, "float32"), device) for stream in (20, 21)
        )
        self._expected = to_array(self._forward(self._next_logits))

    def _forward(self, logits: Tensor) -> Tensor:
        ids, weights, _ = F.moe_route(logits, _SAMPLER.k)
        return F.fused_moe_experts(self._x, ids, weights, *self._weights)

    def forward(self) -> Tensor:
        return self._forward(self._logits)

    def change_input(self) -> None:
        """On the current stream, without waiting."""
        self._logits.copy_(self._next_logits, False)

    def assert_saw_change(self, y: Tensor) -> None:
        assert_identical(to_array(y), self._expected, "y")


def side_stream(device: str) -> None:
    block = _Block(device)
    source, destination = (paddle.empty([2**24], "float32") for _ in range(2))
    paddle.device.synchronize(device)
    stream = paddle.device.Stream(device)
    with paddle.device.stream_guard(stream):
        # These hold the stream up, so a kernel on any other would still read the old input.
        for _ in range(256):
            destination.copy_(source, False)
        block.change_input()
        y = block.forward()
    stream.synchronize()
    block.assert_saw_change(y)


def graph_replay(device: str) -> None:
    from paddle.device.cuda.graphs import CUDAGraph

    block = _Block(device)
    graph = CUDAGraph(paddle.CUDAPlace(int(device.removeprefix("gpu:"))))
    graph.capture_begin()
    try:
        y = block.forward()
    finally:
        graph.capture_end()
    block.change_input()
    graph.replay()
    paddle.device.synchronize(device)
    block.assert_saw_change(y)
    del y  # its memory is the graph's
    graph.reset()
