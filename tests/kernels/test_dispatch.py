import numpy as np
import pytest

from paddle_moe_ops._testing.samples import Sampler
from tests.op_test import DISPATCH_OPS, PARTIAL, OpTest, assert_same_bits, f32, i32

each_dispatch = pytest.mark.parametrize("op", DISPATCH_OPS)
each_padding = pytest.mark.parametrize("use_pad", [True, False])
# On a GPU, few pairs take one kernel and many take another.
few_and_many = pytest.mark.parametrize("tokens", [37, 1100])


def dispatch(scores, k, use_pad=True):
    scores = f32(scores)
    case = OpTest.sample("moe_gate_dispatch", tokens=len(scores))
    return case.given(
        gate_logits=scores, corr_bias=None, k=k, capacity=len(scores), use_pad=use_pad
    )


@each_padding
@few_and_many
@pytest.mark.parametrize("share", [0, 0.2, 1, 3])
@pytest.mark.parametrize("op", ["moe_gate_dispatch", PARTIAL])
def test_capacities(runner, op, use_pad, tokens, share):
    case = OpTest.sample(op, tokens=tokens, hidden=8)
    case.given(capacity=int(share * tokens), use_pad=use_pad).check(runner)


@pytest.mark.sweep
@each_dispatch
@few_and_many
@pytest.mark.parametrize("hidden", [0, 1, 7, 769, 2050, 4104])
def test_hidden_sizes(runner, op, tokens, hidden):
    case = OpTest.sample(op, "bfloat16", tokens=tokens, hidden=hidden, k=2)
    case.check_grad(runner) if tokens * hidden < 1e6 else case.check_output(runner)


@each_padding
@pytest.mark.parametrize("op", ["moe_gate_dispatch", PARTIAL])
def test_no_tokens_of_a_large_hidden_size(runner, op, use_pad):
    OpTest.sample(op, tokens=0, hidden=2048).given(use_pad=use_pad, capacity=3).check(runner)


@pytest.mark.sweep
@each_dispatch
@pytest.mark.parametrize("tokens", [20, 800])
@pytest.mark.parametrize("experts", [1, 3, 60, 160, 384, 513, 1024, 1025, 4096])
def test_expert_counts(runner, op, tokens, experts):
    case = OpTest.sample(op, tokens=tokens, hidden=4, experts=experts, k=min(experts, 3)).given(
        capacity=2
    )
    if op == PARTIAL:
        case.inputs["expert_id"][::2, 0] = experts - 1
        case = case.given(expert_end_index=experts)
    else:
        case.inputs["gate_logits"][::2, -1] = 9
    case.check_grad(runner, slope_factor=None)


@pytest.mark.sweep
@each_dispatch
@pytest.mark.parametrize("hidden", [24, 1024])
@pytest.mark.parametrize(("experts", "k"), [(40, 32), (40, 33), (70, 70), (600, 40)])
def test_many_choices(runner, op, hidden, experts, k):
    OpTest.sample(op, tokens=12, hidden=hidden, experts=experts, k=k).check(runner)


@pytest.mark.parametrize(("experts", "k"), [(64, 6), (256, 8), (512, 16)])
def test_top_k_when_the_best_experts_are_32_apart_or_nearly_tied(runner, experts, k):
    # A GPU lane holds every 32nd score.
    scores = Sampler().integers(0, 0, 12, 60, experts).astype(np.float32)
    scores[:30] = Sampler().normal(1, 30, experts)
    scores[:20, 5::32] += 10
    dispatch(scores, k).check_output(runner)


@each_dispatch
def test_more_pairs_than_one_pass_of_the_grid(runner, op):
    OpTest.sample(op, tokens=35000, hidden=1, experts=6, k=4).check_output(runner)


@pytest.mark.sweep
@pytest.mark.parametrize(("op", "k"), [("moe_gate_dispatch", 2), (PARTIAL, 1), (PARTIAL, 4)])
def test_more_rows_than_shared_memory_holds(runner, op, k):
    case = OpTest.sample(op, tokens=2400, hidden=2056, experts=4, k=k)
    case.given(use_pad=True, capacity=min(600 * k, 1200)).check_output(runner)


@each_padding
def test_all_tokens_on_the_same_experts(runner, use_pad):
    dispatch(np.tile([1, 0, 3, 2], (3000, 1)), 2, use_pad).given(capacity=100).check(runner)


@few_and_many
@pytest.mark.parametrize("world_size", [1, 3, 4, 12])
def test_world_sizes_with_an_odd_number_of_pairs(runner, tokens, world_size):
    case = OpTest.sample("moe_gate_dispatch_permute", tokens=tokens | 1, experts=12, k=3)
    case.given(world_size=world_size).check(runner)


@pytest.mark.parametrize("experts", [8, 384, 700])
def test_ties_go_to_the_lower_expert(runner, experts):
    scores = np.zeros((3, experts))
    scores[1, :4] = [1, 5, 5, 5]
    scores[2, :3] = -0.0
    ids = dispatch(scores, 6).check_output(runner)["expert_id"]
    assert ids.tolist() == [[0, 1, 2, 3, 4, 5], [1, 2, 3, 0, 4, 5], [0, 1, 2, 3, 4, 5]]


@pytest.mark.parametrize("experts", [8, 700])
def test_scores_that_are_not_finite(runner, experts):
    scores = np.tile(-2.0 - np.arange(experts), (5, 1))
    scores[0] = np.nan
    scores[1] = -np.inf
    scores[2, [5, 6]] = np.inf, -np.nan
    scores[3, [7, 4]] = np.inf
    outputs = dispatch(scores, 4).check_output(runner)
    assert outputs["expert_id"].tolist() == [
        [0, 1, 2, 3],
        [0, 1, 2, 3],
        [6, 5, 0, 1],
        [4, 7, 0, 1],
        [0, 1, 2, 3],
    ]
    assert np.isnan(outputs["combine_weights"][2, 0])


def test_negative_weights_are_live_and_zero_weights_are_not(runner):
    case = dispatch([[-1, -2], [0, -3]], 1)
    y_grad = np.ones((4, 24), np.float32)
    grads = case.check_grad(runner, {"y": y_grad, "combine_weights": f32([[5], [7]])}, None)
    assert grads["x"][:, 0].tolist() == [1, 0]
    assert grads["gate_logits"].tolist() == [[5, 0], [0, 0]]


@each_dispatch
@pytest.mark.parametrize("used", [0, 1])
def test_a_missing_output_gradient_counts_as_zeros(runner, op, used):
    case = OpTest.sample(op)
    both = case.output_grads(case.check_output(runner))
    name = list(both)[used]
    zeros = {other: np.zeros_like(grad) for other, grad in both.items()}
    expected = case.check_grad(runner, zeros | {name: both[name]})
    assert_same_bits(runner.run_autograd(op, case.arguments, {name: both[name]}), expected)


def test_raw_gradient_takes_the_expert_count_from_y_grad(runner):
    case = OpTest.sample("moe_gate_dispatch")
    raw = case.raw_gradient(case.check_output(runner)).given(num_experts=None)
    assert raw.check_output(runner)["gate_logits_grad"].shape == (37, 8)


def test_raw_gradient_adds_repeated_ids(runner):
    case = OpTest.sample("moe_gate_dispatch").given(capacity=37)
    raw = case.raw_gradient(case.check_output(runner))
    raw.given(expert_id=np.full((37, 3), 2, np.int32)).check_output(runner)


@pytest.mark.parametrize("name", ["scatter_index", "expert_id"])
@pytest.mark.parametrize("value", [-2, 1000, 2**31 - 1, -(2**31)])
def test_raw_gradient_with_a_bad_index(runner, name, value):
    case = OpTest.sample("moe_gate_dispatch")
    raw = case.raw_gradient(case.check_output(runner))
    raw.inputs[name][0, 0] = value
    raw.check_raises(runner, ValueError, f"is {value} for choice 0 of token 0")


@few_and_many
@pytest.mark.parametrize("reverse", [True, False])
def test_partial_with_repeated_experts_and_zero_weights(runner, tokens, reverse):
    case = OpTest.sample(PARTIAL, tokens=tokens, experts=4, k=4)
    case.inputs["combine_weights"][::3] = 0
    case.inputs["expert_id"][::5] = 2
    # A kept pair of weight 0 is copied but passes no gradient, so finite differences disagree.
    case.given(capacity=tokens // 2, reverse_token_drop=reverse).check_grad(
        runner, slope_factor=None
    )


@each_padding
def test_partial_ignores_ids_out_of_range(runner, use_pad):
    case = OpTest.sample(PARTIAL, tokens=2, experts=4).given(
        expert_id=i32([[-1, 4, 0], [-(2**31), 2**31 - 1, -2]]),
        expert_start_index=0,
        use_pad=use_pad,
    )
    assert case.check_output(runner)["expert_offset"].tolist() == [1, 0, 0, 0]


def test_partial_that_keeps_nothing(runner):
    case = OpTest.sample(PARTIAL).given(expert_id=np.zeros((37, 3), np.int32))
    outputs = case.check_output(runner)
    assert outputs["y"].shape == (1, 24) and outputs["scatter_index_rev"].shape == ()
    assert not case.check_grad(runner)["x"].any()


def test_partial_gradient_skips_rows_of_other_ranks(runner):
    case = OpTest.sample(PARTIAL)
    raw = case.raw_gradient(case.check_output(runner))
    raw.inputs["scatter_index"][0] += len(raw.inputs["y_grad"])
    raw.check_output(runner)


@each_padding
@few_and_many
def test_combine_undoes_dispatch(runner, use_pad, tokens):
    x = Sampler().normal(0, tokens, 16)
    case = OpTest.sample("moe_gate_dispatch", tokens=tokens, k=4).given(
        x=x, capacity=tokens, use_pad=use_pad
    )
    routed = runner.run(case.op, case.arguments)
    back = {"x": routed["y"], "scatter_index": routed["scatter_index"].T}
    y = runner.run(
        "moe_combine", back | {"combine_weights": np.full((tokens, 4), 0.25, np.float32)}
    )["y"]
    np.testing.assert_allclose(y, x, rtol=2e-7)
