import numpy as np
import pytest

from tests.op_test import COMBINE_OPS, OpTest, each_float, f32, i32

each_combine = pytest.mark.parametrize("op", COMBINE_OPS)


def combine(op, x, weights, index):
    if op == "moe_combine":
        return OpTest(op, {"x": x, "combine_weights": weights, "scatter_index": i32(index)})
    return OpTest(
        op, {"x": x, "combine_weight": weights, "scatter_index": i32(index)}, {"epsilon": 1e-15}
    )


@each_combine
@each_float
@pytest.mark.parametrize("hidden", [0, 1, 7, 769, 2050, 8200])
def test_hidden_sizes(runner, op, dtype, hidden):
    OpTest.sample(op, dtype, tokens=9, hidden=hidden).check(runner)


@pytest.mark.sweep
@each_combine
@pytest.mark.parametrize("k", [0, 1, 2, 8, 9, 17, 40])
def test_choice_counts(runner, op, k):
    OpTest.sample(op, "bfloat16", k=k, hidden=1032).check(runner)


@each_combine
@pytest.mark.parametrize("sharers", [2, 32, 33, 200])
def test_pairs_that_share_a_row_add_up(runner, op, sharers):
    case = OpTest.sample(op, tokens=100, k=2, hidden=132)
    index = np.random.default_rng(0).permutation(200).reshape(100, 2) // sharers
    combine(op, case.inputs["x"], np.full((100, 2), 0.5, np.float32), index).check(runner)


@each_combine
def test_a_dropped_pair_does_not_read_its_row(runner, op):
    case = combine(op, f32([[np.nan, np.inf], [1, 2]]), f32([[0, 1], [-0.0, 0]]), [[0, 1], [0, 0]])
    assert case.check_output(runner)["y"].tolist() == [[1, 2], [0, 0]]
    grads = runner.run_autograd(op, case.arguments, {"y": f32([[3, 4], [np.nan, np.inf]])})
    assert grads["x"].tolist() == [[0, 0], [3, 4]]


@each_combine
@pytest.mark.parametrize("index", [-1, 2, 2**31 - 1, -(2**31)])
def test_index_out_of_range(runner, op, index):
    x = f32([[1, 2], [3, 4]])
    combine(op, x, f32([[0, 1]]), [[index, 1]]).check(runner)
    live = combine(op, x, f32([[1, 1]]), [[index, 1]])
    live.check_raises(
        runner, ValueError, f"must lie in [0, 2) wherever the weight is not 0, but is {index}"
    )


@each_combine
def test_no_rows(runner, op):
    combine(op, np.zeros((0, 8), np.float32), f32([[0, 0]]), [[0, 0]]).check(runner)


@each_combine
def test_sum_is_rounded_once(runner, op):
    # Added one at a time in bfloat16, each 1 would be lost beside 256.
    x = np.array([[256]] + [[1]] * 8, "bfloat16")
    case = combine(op, x, np.ones((1, 9), "bfloat16"), [range(9)])
    assert case.check_output(runner)["y"].item() == 264


@each_combine
def test_float64_is_summed_in_float64(runner, op):
    case = combine(op, np.array([[1], [2.0**-40]]), np.ones((1, 2)), [[0, 1]])
    assert case.check_output(runner)["y"].item() == 1 + 2.0**-40


def test_epsilon_is_compared_in_float32(runner):
    tiny = 2.0**-24  # float16's smallest, and what 4e-8 would round up to
    weights = np.array([[tiny, -tiny, 0]], np.float16)
    case = combine(
        "moe_combine_no_weight", np.array([[1], [2], [4]], np.float16), weights, [[0, 1, 2]]
    )
    assert case.given(epsilon=4e-8).check_output(runner)["y"].item() == 3
    assert case.given(epsilon=tiny).check_output(runner)["y"].item() == 0


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("weight", [1, 1.5, 2**-9, 3 * 2**-13])
def test_every_16_bit_value_rounds_to_nearest_even(runner, dtype, weight):
    x = np.arange(2**16, dtype=np.uint16).view(dtype).reshape(1, -1)
    y = runner.run(
        "moe_combine", combine("moe_combine", x, np.array([[weight]], dtype), [[0]]).arguments
    )["y"]
    with np.errstate(all="ignore"):
        expected = (x.astype(np.float32) * np.float32(weight)).astype(dtype)
        np.testing.assert_array_equal(y.astype(np.float32), expected.astype(np.float32))
