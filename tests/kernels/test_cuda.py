"""What only a GPU can get wrong: streams, graphs, launch order and 64-bit offsets."""

import contextlib

import pytest

from paddle_moe_ops._testing.reference.arrays import assert_matches
from tests.op_test import EVERY_CALL, PARTIAL, OpTest, assert_same_bits

each_call = pytest.mark.parametrize(("op", "backward"), EVERY_CALL)


def flat(tensors):
    for value in tensors.values():
        yield from value if isinstance(value, list) else [] if value is None else [value]


def stale_and_fresh(runner, op, backward, tokens):
    """The op to call, its device arguments, a function that fills them, and the outputs then.

    Until they are filled they hold zeros, which gives every op another result.
    """
    case = OpTest.sample(op, tokens=tokens, hidden=256)
    if op == PARTIAL:
        case = case.given(use_pad=True)
    if backward:
        case = case.raw_gradient(runner.run(case.op, case.arguments))
    tensors, replacements = runner.upload(case.inputs), runner.upload(case.inputs)
    for tensor in flat(tensors):
        tensor.zero_()

    def refresh():
        for tensor, replacement in zip(flat(tensors), flat(replacements)):
            tensor.copy_(replacement)

    return case.op, tensors | case.attrs, refresh, runner.run(case.op, case.arguments)


@each_call
@pytest.mark.parametrize("tokens", [50, 1500])
def test_graph_replay_follows_new_inputs(cuda_runner, op, backward, tokens):
    torch = cuda_runner.memory.torch
    op, tensors, refresh, expected = stale_and_fresh(cuda_runner, op, backward, tokens)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = cuda_runner.library.call(op, **tensors)
    graph.replay()
    with contextlib.suppress(ValueError):  # zeros may be bad indices
        cuda_runner.library.synchronize()
    refresh()
    graph.replay()
    assert_same_bits(cuda_runner.download(outputs), expected)


@each_call
@pytest.mark.parametrize("tokens", [50, 1500])
def test_waits_for_a_slow_producer_on_a_side_stream(cuda_runner, op, backward, tokens):
    torch = cuda_runner.memory.torch
    op, tensors, refresh, expected = stale_and_fresh(cuda_runner, op, backward, tokens)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10_000_000)
        refresh()
        outputs = cuda_runner.download(cuda_runner.library.call(op, **tensors))
    assert_same_bits(outputs, expected)


def test_the_first_bad_value_is_raised_by_a_later_call_and_under_replay(cuda_runner):
    torch, library = cuda_runner.memory.torch, cuda_runner.library
    case, other = OpTest.sample("moe_experts", tokens=1500), OpTest.sample("int_bincount")
    tensors, graph = cuda_runner.upload(case.arguments), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        library.call(case.op, **tensors)
    for bad in (1000, 2000):
        tensors["expert_ids"][:] = bad
        graph.replay()
    torch.cuda.synchronize()
    with pytest.raises(ValueError, match=r"^moe_experts: expert_ids must .* but holds 1000 for"):
        library.call(other.op, **cuda_runner.upload(other.arguments))
    other.check_output(cuda_runner)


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


def test_graph_replay_counts_a_new_route_on_the_device(cuda_runner):
    torch = cuda_runner.memory.torch
    stale, fresh = (
        OpTest.sample("moe_permute", tokens=1500, seed=seed).given(
            override_buffer_size=4000, tokens_per_expert=[]
        )
        for seed in (1, 2)
    )
    tensors = cuda_runner.upload(stale.inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = cuda_runner.library.call("moe_permute", **tensors, **stale.attrs)
    graph.replay()
    for tensor, replacement in zip(flat(tensors), flat(cuda_runner.upload(fresh.inputs))):
        tensor.copy_(replacement)
    graph.replay()
    assert_same_bits(cuda_runner.download(outputs), fresh.check_output(cuda_runner))


def test_permute_and_unpermute_past_2_to_the_31_elements(cuda_runner):
    torch, call = cuda_runner.memory.torch, cuda_runner.library.call
    tokens, hidden, experts, k = 37504, 7168, 16, 8
    x = torch.randn(tokens, hidden, device="cuda").bfloat16()
    ids = torch.rand(tokens, experts, device="cuda").argsort()[:, :k].int().contiguous()
    size = tokens * k + 3 * experts
    routing = {"expert_routemap_topk": ids, "num_experts": experts}
    permuted = call(
        "moe_permute",
        **OpTest.sample("moe_permute").attrs | routing | {"override_buffer_size": size},
        hidden_states=x,
        scale=None,
        expert_prob_topk=torch.full((tokens, k), 1 / k, device="cuda"),
    )
    rows, rowmap = permuted["rows"], permuted["rowmap"]
    assert rows.numel() > 2**31 and not rows[-1].any()
    assert all(torch.equal(rows[column], x) for column in rowmap.gather(1, ids.long()).T)

    back = routing | {
        "hidden_states_unzipped": rows,
        "zipped_expertwise_rowmap": rowmap,
        "token_prob_unzipped": permuted["row_probs"],
        "total_zipped_tokens": tokens,
    }
    assert torch.equal(call("moe_unpermute_weighted", **back)["tokens"], x)
    grads = call("moe_unpermute_weighted_backward", **back, tokens_grad=x * k, probs_grad=None)
    assert torch.equal(grads.pop("hidden_states_unzipped_grad"), rows)
    assert torch.equal(
        call("tokens_guided_unzip", **back, x=x, total_unzipped_token_num=size)["rows"], rows
    )

    totals = [torch.zeros_like(rows)]
    index = torch.arange(size, device="cuda")
    call(
        "tokens_zip_unique_add",
        x_zipped=totals,
        x_unzipped=rows,
        idx_unzipped=index,
        zipped_rows=size,
        subbatch_rows=0,
    )
    assert torch.equal(call("merge_subbatch_cast", x=totals, dtype="bfloat16")["out"], rows)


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


def assert_repeats(torch, tensor, pattern, axis=0):
    """Along the axis, the tensor is the pattern again and again."""
    tensor, pattern = (t.view(torch.uint8).movedim(axis, 0) for t in (tensor, pattern))
    assert (tensor.unflatten(0, (-1, len(pattern))) == pattern).all()


def test_quantising_past_2_to_the_31_elements(cuda_runner):
    torch, call = cuda_runner.memory.torch, cuda_runner.library.call
    small = torch.randn(384, 7168, device="cuda").bfloat16()
    x = small.repeat(782, 1)
    assert x.numel() > 2**31
    for transpose in (False, True):
        attrs = OpTest.sample("fp8_quant_blockwise").attrs | {
            "input_transpose": transpose,
            "output_scale_transpose": False,
        }
        expected, outputs = (call("fp8_quant_blockwise", x=rows, **attrs) for rows in (small, x))
        for name in list(outputs)[: 4 if transpose else 2]:
            assert_repeats(torch, outputs[name], expected[name], axis=int(name.endswith("_t")))
    expected, outputs = (
        call("fused_act_dequant", x=q["codes"], x_scale=q["scales"]) for q in (expected, outputs)
    )
    assert_repeats(torch, outputs["out"], expected["out"])

    def swiglu(o1):
        probs = o1[:, 0].float()
        forward = call("fused_spaq", x=o1, prob=probs, using_pow2_scaling=False)
        grads = call(
            "fused_swiglu_weighted_bwd", o1=o1, do2_s=o1[:, ::2].contiguous(), unzipped_probs=probs
        )
        return forward | grads

    expected = swiglu(small)
    for name, output in swiglu(x).items():
        assert_repeats(torch, output, expected[name])


def test_quantising_dispatch_in_many_waves_past_2_to_the_31_elements(cuda_runner):
    torch, call = cuda_runner.memory.torch, cuda_runner.library.call
    x = torch.randn(37504, 7168, device="cuda").bfloat16()
    routing = {"gate_logits": torch.rand(len(x), 16, device="cuda"), "corr_bias": None, "k": 8}
    routed = call(
        "moe_gate_dispatch_and_quant",
        x=x,
        **routing,
        capacity=20000,
        use_pad=True,
        use_pow2_scale=False,
    )
    flags = {
        "transpose_output": False,
        "padding_last_dim_to_8x": False,
        "using_pow2_scaling": False,
    }
    codes, scales = call("fused_act_quant", x=x, **flags).values()
    out, unused = (
        routed["out_fp8"].view(torch.uint8),
        torch.ones(16 * 20000, dtype=torch.bool, device="cuda"),
    )
    for rows in routed["scatter_index"]:
        assert torch.equal(out[rows], codes.view(torch.uint8)) and torch.equal(
            routed["scale"][rows], scales
        )
        unused[rows] = False
    assert out.numel() > 2**31 and not out[unused].any() and (routed["scale"][unused] == 1).all()
