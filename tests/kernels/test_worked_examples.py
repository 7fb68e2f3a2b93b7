"""Results worked out by hand. They hold the kernels and the references to the same numbers."""

import numpy as np
import pytest

from tests.op_test import PARTIAL, OpTest, assert_literal, f32, i32, i64

X = f32([[1], [2], [3], [4]])
GATE = {
    "x": X,
    "gate_logits": f32(
        [[0.3, 0.5, 0.1, 0.1], [0.4, 0.4, 0.1, 0.1], [0.6, 0.1, 0.1, 0.2], [0.1, 0.2, 0.3, 0.4]]
    ),
    "corr_bias": None,
}
IDS = [[1, 0], [0, 1], [0, 3], [3, 2]]
PADDED = {
    "y": [2, 3, 1, 2, 4, 0, 4, 3],
    "combine_weights": [[0.5, 0], [0.4, 0.4], [0.6, 0.2], [0.4, 0.3]],
    "scatter_index": [[2, 0, 1, 6], [0, 3, 7, 4]],
    "expert_offset": [3, 5, 6, 8],
    "expert_id": IDS,
}
Y_GRAD = f32([10, 20, 30, 40, 50, 60, 70, 80])
WEIGHTS_GRAD = f32([[1, 2], [3, 4], [5, 6], [7, 8]])
LOGITS_GRAD = [[0, 1, 0, 0], [3, 4, 0, 0], [5, 0, 0, 6], [0, 0, 8, 7]]
DISPATCH = OpTest("moe_gate_dispatch", GATE, {"k": 2, "capacity": 2, "use_pad": True})


def test_dispatch_padded(runner):
    assert_literal(DISPATCH.check_output(runner), PADDED)
    # Token 1 has tied scores, where the op has no slope.
    grads = DISPATCH.check_grad(
        runner, {"y": Y_GRAD[:, None], "combine_weights": WEIGHTS_GRAD}, None
    )
    assert_literal(grads, {"x": [30, 50, 100, 120], "gate_logits": LOGITS_GRAD})


def test_dispatch_unpadded(runner):
    expected = PADDED | {
        "y": [1, 2, 0, 1, 2, 4, 3, 4],
        "combine_weights": [[0.5, 0.3], [0.4, 0.4], [0, 0.2], [0.4, 0.3]],
        "scatter_index": [[3, 1, 0, 7], [0, 4, 6, 5]],
    }
    assert_literal(DISPATCH.given(use_pad=False).check_output(runner), expected)


def test_dispatch_with_bias(runner):
    expected = {
        "y": [2, 3, 1, 2, 4, 1, 4, 0],
        "combine_weights": [[0.5, 0.1], [0.4, 0.4], [0.6, 0], [0.3, 0.4]],
        "scatter_index": [[2, 0, 1, 4], [5, 3, 0, 6]],
        "expert_offset": [2, 4, 7, 8],
        "expert_id": [[1, 2], [0, 1], [0, 2], [2, 3]],
    }
    assert_literal(DISPATCH.given(corr_bias=f32([0, 0, 0.25, 0])).check_output(runner), expected)


def test_dispatch_permute(runner):
    case = OpTest("moe_gate_dispatch_permute", GATE, {"k": 2, "capacity": 2, "world_size": 2})
    assert_literal(case.check_output(runner), PADDED | {"y": [2, 3, 4, 0, 1, 2, 4, 3]})
    grads = case.check_grad(
        runner, {"y": Y_GRAD.reshape(2, 2, 2, 1), "combine_weights": WEIGHTS_GRAD}, None
    )
    assert_literal(grads, {"x": [50, 70, 100, 100], "gate_logits": LOGITS_GRAD})


PARTIAL_CASE = OpTest(
    PARTIAL,
    {
        "x": X,
        "combine_weights": f32([[0.5, 0.3], [0.4, 0.4], [0.6, 0.2], [0.4, 0.3]]),
        "expert_id": i32(IDS),
    },
    {
        "k": 2,
        "capacity": 2,
        "num_experts": 4,
        "use_pad": False,
        "expert_start_index": 0,
        "expert_end_index": 2,
        "reverse_token_drop": False,
    },
)
PARTIAL_FIRST = {
    "y": [2, 3, 1, 2],
    "combine_weights_out": [[0.5, 0], [0.4, 0.4], [0.6, 0], [0, 0]],
    "scatter_index": [[2, 0, 1, 0], [0, 3, 0, 0]],
    "scatter_index_rev": [1, 2, 0, 1],
    "expert_offset": [3, 2, 1, 2],
    "expert_nums_local": [2, 2, 0, 0],
}


@pytest.mark.parametrize(
    ("attrs", "differences"),
    [
        ({}, {}),
        ({"use_pad": True}, {"expert_nums_local": [3, 2, 0, 0]}),
        (
            {"reverse_token_drop": True},
            {
                "y": [1, 3, 1, 2],
                "combine_weights_out": [[0.5, 0.3], [0, 0.4], [0.6, 0], [0, 0]],
                "scatter_index_rev": [0, 2, 0, 1],
            },
        ),
        (
            {"use_pad": True, "expert_start_index": 2, "expert_end_index": 4},
            {
                "y": [4, 0, 3, 4],
                "combine_weights_out": [[0, 0], [0, 0], [0, 0.2], [0.4, 0.3]],
                "scatter_index": [[0, 0, 0, 3], [0, 0, 2, 0]],
                "scatter_index_rev": [3, 4, 2, 3],
                "expert_nums_local": [0, 0, 1, 2],
            },
        ),
    ],
)
def test_partial(runner, attrs, differences):
    assert_literal(PARTIAL_CASE.given(**attrs).check_output(runner), PARTIAL_FIRST | differences)


def test_partial_grad(runner):
    grads = PARTIAL_CASE.check_grad(
        runner, {"y": Y_GRAD[:4, None], "combine_weights_out": WEIGHTS_GRAD}
    )
    assert_literal(
        grads, {"x": [30, 50, 20, 0], "combine_weights": [[1, 0], [3, 4], [5, 0], [0, 0]]}
    )


ROWS = {"x": f32([[1, 2], [3, 4], [5, 6], [7, 8]]), "scatter_index": i32([[2, 0], [1, 0]])}
WEIGHTS = f32([[0.5, 0.25], [2, 0]])
COMBINED_GRAD = {"y": f32([[1, 2], [3, 4]])}


def test_combine(runner):
    case = OpTest("moe_combine", ROWS | {"combine_weights": WEIGHTS})
    outputs = case.check_output(runner)
    assert_literal(outputs, {"y": [[2.75, 3.5], [6, 8]]})
    x_grad = [[0.25, 0.5], [6, 8], [0.5, 1], [0, 0]]
    assert_literal(
        case.check_grad(runner, COMBINED_GRAD),
        {"x": x_grad, "combine_weights": [[17, 5], [25, 11]]},
    )
    raw = case.raw_gradient(outputs, COMBINED_GRAD).check_output(runner)
    assert_literal(raw, {"x_grad": x_grad, "weight_terms": [[[5, 12], [1, 4]], [[9, 16], [3, 8]]]})


def test_combine_no_weight(runner):
    case = OpTest("moe_combine_no_weight", ROWS | {"combine_weight": WEIGHTS}, {"epsilon": 1e-15})
    assert_literal(case.check_output(runner), {"y": [[6, 8], [3, 4]]})
    assert_literal(case.check_grad(runner, COMBINED_GRAD), {"x": [[1, 2], [3, 4], [1, 2], [0, 0]]})


@pytest.mark.parametrize(
    ("tokens_mask", "dispatch_tokens_mask", "use_group", "loss", "length", "ce", "grad_row", "f"),
    [
        (None, None, False, 1, 3, [1, 1 / 3], [2 / 3, 2 / 9], 1),
        (f32([1, 1, 0]), None, True, 1.125, 2, [1.5, 0.5], [0.75, 0.25], 1),
        (
            f32([1, 1, 0]),
            np.array([1, 1, 0, 1, 1, 0], bool),
            False,
            1.125,
            4,
            [0.75, 0.25],
            [0.375, 0.125],
            2,
        ),
    ],
)
def test_aux_loss(
    runner, tokens_mask, dispatch_tokens_mask, use_group, loss, length, ce, grad_row, f
):
    inputs = {
        "gate_prob": f32([[0.75, 0.25], [0.5, 0.5], [0, 0]]),
        "dispatch_mask": i64([3, 1]),
        "tokens_mask": tokens_mask,
        "dispatch_tokens_mask": dispatch_tokens_mask,
    }
    case = OpTest(
        "cal_aux_loss",
        inputs,
        {"num_experts": 2, "use_group": use_group, "moe_k": 2, "clip_min": 1e-6},
    )
    assert_literal(
        case.check_output(runner), {"l_aux_loss": loss, "seqlen_float": length, "ce": ce}
    )
    assert_literal(
        case.check_grad(runner, {"l_aux_loss": f32(1)}, f), {"gate_prob": [grad_row] * 3}
    )


def test_rms_norm(runner):
    case = OpTest(
        "fused_rms_norm_ext", {"x": f32([[1, 7]]), "scale": f32([1, 2])}, {"epsilon": 0.0}
    )
    assert_literal(case.check_output(runner), {"y": [0.2, 2.8], "invvar": [0.2]})
    assert_literal(
        case.check_grad(runner, {"y": f32([[1, 1]])}), {"x": [0.14, -0.02], "scale": [0.2, 1.4]}
    )


@pytest.mark.parametrize(
    ("ids", "offset", "grouped", "expected"),
    [([[0, 3], [2, 1]], 1, False, [[2, 7], [6, 3]]), ([[0, 1], [1, 0]], 0, True, [[0, 5], [1, 4]])],
)
def test_expand_modality(runner, ids, offset, grouped, expected):
    attrs = {
        "num_expert_per_modality": 2,
        "group_size": 2,
        "modality_offset": offset,
        "is_group_expert": grouped,
    }
    case = OpTest("expand_modality_expert_id", {"expert_id": i32(ids)}, attrs)
    assert_literal(case.check_output(runner), {"expert_id_out": expected})


def test_build_src_rank(runner):
    case = OpTest(
        "build_src_rank_and_local_expert_id",
        {"expert_num_global_tensor": i64([2, 0, 1, 2])},
        {"expert_num_global": [2, 0, 1, 2], "num_local_experts": 2},
    )
    assert_literal(
        case.check_output(runner), {"src_rank": [0, 0, 1, 1, 1], "local_expert_id": [0, 0, 0, 1, 1]}
    )


def test_bincount(runner):
    case = OpTest("int_bincount", {"x": i32([-1, 1, 1, 3, 4, 0])}, {"low": 1, "high": 4})
    assert_literal(case.check_output(runner), {"out": [2, 0, 1]})
