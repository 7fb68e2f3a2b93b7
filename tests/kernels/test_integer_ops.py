import numpy as np
import pytest

from paddle_moe_ops._testing.samples import Sampler
from tests.op_test import OpTest, i32, i64

EXPAND = "expand_modality_expert_id"
OWNERS = "build_src_rank_and_local_expert_id"


@pytest.mark.parametrize("per_modality", [-1, 0, 1, 5])
@pytest.mark.parametrize("grouped", [True, False])
@pytest.mark.parametrize("offset", [0, 1])
def test_expand_modality(runner, per_modality, grouped, offset):
    case = OpTest.sample(EXPAND, tokens=200)
    case.given(
        num_expert_per_modality=per_modality, is_group_expert=grouped, modality_offset=offset
    ).check(runner)


@pytest.mark.parametrize("bad", [-1, 2**30 + 5, 2**31 - 1, 2**32, 2**62])
def test_expand_modality_with_a_bad_id(runner, bad):
    case = OpTest.sample(EXPAND).given(expert_id=i64([[0], [bad]]))
    case.check_raises(runner, ValueError, f"but is {bad} for choice 0 of token 1")


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize(
    ("per_modality", "largest"), [(0, 2**31 - 1), (1, 2**30 - 1), (2**31 - 1, 0)]
)
def test_expand_modality_up_to_the_largest_result(runner, dtype, per_modality, largest):
    case = OpTest.sample(EXPAND).given(
        expert_id=np.array([[largest]], dtype), num_expert_per_modality=per_modality
    )
    assert case.check_output(runner)["expert_id_out"].item() == 2**31 - 1


def owners(tensor, counts):
    return OpTest(
        OWNERS,
        {"expert_num_global_tensor": i64(tensor)},
        {"expert_num_global": counts, "num_local_experts": 2},
    )


@pytest.mark.parametrize("counts", [[], [0, 0], [5000, 0, 1], [0] * 300 + [3] * 700], ids=len)
def test_row_owners(runner, counts):
    owners(counts, counts).check(runner)


def test_row_owners_reads_the_tensor_flat(runner):
    owners([[2, 0], [1, 2]], [2, 0, 1, 2]).check(runner)


@pytest.mark.parametrize("tensor", [[2**62, 2], [-5, 2], [0, 2]])
def test_row_owners_when_tensor_and_list_disagree(runner, tensor):
    case = owners(tensor, [2, 2])
    case.check_raises(runner, ValueError, f"element 0 is 2 and the tensor's is {tensor[0]}")


@pytest.mark.parametrize("x_dtype", ["int32", "int64"])
@pytest.mark.parametrize("dtype", [None, "int32", "int64"])
@pytest.mark.parametrize(
    ("size", "bins"), [(0, 3), (70000, 256), (300000, 7), (20000, 4096), (20000, 4097)]
)
def test_bincount(runner, x_dtype, dtype, size, bins):
    x = Sampler().integers(0, -5, bins, size, dtype=x_dtype)
    case = OpTest("int_bincount", {"x": x}, {"low": -2, "high": bins - 2, "dtype": dtype})
    assert case.check_output(runner)["out"].dtype.name == (dtype or x_dtype)


@pytest.mark.parametrize(
    ("x", "low", "expected"),
    [
        (i32(2), 0, [0, 0, 1, 0]),
        (i32([[[4, -2], [2**31 - 1, 3]]]), 0, [0, 0, 0, 1]),
        (i64([2**32 + 1, 1, -(2**63), 2**63 - 1]), 0, [0, 1, 0, 0]),
        (i64([2**63 - 2, -(2**63)]), 2**63 - 5, [0, 0, 0, 1]),
        (np.array([0, 1], np.int32), 2**32, [0, 0, 0, 0]),
    ],
)
def test_bincount_ignores_other_values(runner, x, low, expected):
    case = OpTest("int_bincount", {"x": x}, {"low": low, "high": low + 4})
    assert case.check_output(runner)["out"].tolist() == expected
