import numpy as np
import pytest

from tests.op_test import OpTest

IDS = np.array([[3, 0, 1], [-1, 2, 2], [-1, -1, -1]])


def test_three_tokens_for_two_ranks(runner):
    layout = runner.run("exchange_layout", {"topk_idx": IDS, "num_experts": 4, "num_ranks": 2})
    assert [array.tolist() for array in layout.values()] == [
        [1, 2],
        [1, 1, 2, 1],
        [[True, True], [False, True], [False, False]],
    ]
    arguments = {
        "x": np.array([[10], [20], [30]], np.float32),
        "x_scales": None,
        "is_token_in_rank": layout["is_token_in_rank"],
        "topk_idx": IDS,
        "topk_weights": np.arange(1, 10, dtype=np.float32).reshape(3, 3),
        "num_tokens_per_rank": [1, 2],
        "experts_per_rank": 2,
    }
    packed = runner.run("exchange_pack", arguments)
    assert packed["rows"].tolist() == [[10], [10], [20]]
    assert packed["row_ids"].tolist() == [[-1, 0, 1], [1, -1, -1], [-1, 0, 0]]
    assert packed["row_weights"].tolist() == [[0, 2, 3], [1, 0, 0], [0, 5, 6]]
    back = {"rows": packed["rows"], "rowmap": packed["rowmap"], "out": arguments["x"]}
    assert runner.run("exchange_sum", back)["result"].tolist() == [[20], [20], [0]]


def test_64_ranks(runner):
    sizes = {"tokens": 1500, "hidden": 256, "experts": 64 * 6, "k": 8}
    OpTest.sample("exchange_layout", "int64", **sizes).check(runner)
    OpTest.sample("exchange_pack", "float8_e4m3fn", **sizes).check(runner)
    OpTest.sample("exchange_sum", "bfloat16", **sizes).check(runner)


@pytest.mark.parametrize("bad", [-2, 4, 2**32 + 1])
def test_a_bad_id_raises(runner, bad):
    case = OpTest.sample("exchange_layout", "int64", experts=4)
    case.given(topk_idx=np.array([[0, 1], [2, bad]])).check_raises(
        runner, ValueError, f"topk_idx must hold -1 or an expert in [0, 4), but holds {bad}"
    )


def test_a_count_below_the_masks_raises(runner):
    case = OpTest.sample("exchange_pack")
    case.given(num_tokens_per_rank=[1] * 4).check_raises(runner, ValueError, "must cover the")
