"""What only a GPU can get wrong: streams, graphs, launch order and 64-bit offsets."""

import numpy as np
import pytest

from paddle_moe_ops._reference.arrays import assert_matches
from tests.op_test import FORWARD_OPS, GRAD_OPS, PARTIAL, OpTest, assert_same_bits

OPS = FORWARD_OPS + GRAD_OPS


def sync_free_case(runner, op, tokens, seed):
    case = OpTest.sample(op.removesuffix("_grad"), tokens=tokens, hidden=256, seed=seed)
    if case.op == PARTIAL:
        case = case.given(use_pad=True)
    if "expert_num_global" in case.attrs:  # the list is part of the graph, so only its sum may stay
        counts = np.roll(np.arange(8) * tokens, seed)
        case = case.given(expert_num_global_tensor=counts, expert_num_global=counts.tolist())
    return case if op == case.op else case.raw_gradient(runner.run(case.op, case.arguments))


def stale_and_fresh(runner, op, tokens):
    """Device arguments, a function that overwrites them with others, and the outputs for those."""
    stale, fresh = (sync_free_case(runner, op, tokens, seed) for seed in (1, 2))
    tensors, replacements = runner.upload(stale.arguments), runner.upload(fresh.inputs)

    def refresh():
        for name, value in replacements.items():
            if value is not None:
                tensors[name].copy_(value)

    return tensors, refresh, fresh.check_output(runner)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("tokens", [50, 1500])
def test_graph_replay_follows_new_inputs(cuda_runner, op, tokens):
    torch = cuda_runner.memory.torch
    tensors, refresh, expected = stale_and_fresh(cuda_runner, op, tokens)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = cuda_runner.library.call(op, **tensors)
    graph.replay()
    refresh()
    graph.replay()
    assert_same_bits(cuda_runner.download(outputs), expected)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("tokens", [50, 1500])
def test_waits_for_a_slow_producer_on_a_side_stream(cuda_runner, op, tokens):
    torch = cuda_runner.memory.torch
    tensors, refresh, expected = stale_and_fresh(cuda_runner, op, tokens)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10_000_000)
        refresh()
        outputs = cuda_runner.download(cuda_runner.library.call(op, **tensors))
    assert_same_bits(outputs, expected)


def test_dispatch_and_combine_past_2_to_the_31_elements(cuda_runner):
    torch, call = cuda_runner.memory.torch, cuda_runner.library.call
    tokens, hidden, k = 37504, 7168, 8
    x = torch.randn(tokens, hidden, device="cuda").bfloat16()
    scores = torch.rand(tokens, 16, device="cuda") + 1
    routed = call(
        "moe_gate_dispatch",
        x=x,
        gate_logits=scores,
        corr_bias=None,
        k=k,
        capacity=tokens,
        use_pad=False,
    )
    assert routed["y"].numel() > 2**31
    assert all(torch.equal(routed["y"][rows], x) for rows in routed["scatter_index"])

    weights = torch.full((tokens, k), 1 / k, device="cuda").bfloat16()
    back = {
        "x": routed["y"],
        "combine_weights": weights,
        "scatter_index": routed["scatter_index"].T.contiguous(),
    }
    assert torch.equal(call("moe_combine", **back)["y"], x)
    grads = call("moe_combine_grad", **back, y_grad=x)
    assert torch.equal(grads["x_grad"], routed["y"] / k)
    assert all(torch.equal(grads["weight_terms"][:, j], x * x) for j in range(k))


def test_rms_norm_past_2_to_the_31_elements(cuda_runner):
    torch, call = cuda_runner.memory.torch, cuda_runner.library.call
    x = torch.randn(524296, 4096, dtype=torch.bfloat16, device="cuda")
    tensors = {"x": x, "scale": x[0].clone(), "y_grad": x.roll(1, 1), "epsilon": 1e-5}
    tensors |= call("fused_rms_norm_ext", **tensors)
    tensors |= call("fused_rms_norm_ext_grad", **tensors)
    last = cuda_runner.download(
        {name: tensors[name][-16:] for name in ("x", "y", "invvar", "y_grad", "x_grad")}
    )
    scale = cuda_runner.memory.download(tensors["scale"])
    case = OpTest("fused_rms_norm_ext", {"x": last["x"], "scale": scale}, {"epsilon": 1e-5})
    assert_matches(last["y"], case.reference()["y"], "y")
    assert_matches(
        last["x_grad"],
        case.raw_gradient(last, {"y": last["y_grad"]}).reference()["x_grad"],
        "x_grad",
    )
