"""Each error names the op, the argument, the rule and the value, and the process lives on."""

import numpy as np
import pytest

from tests.op_test import FORWARD_OPS, GRAD_OPS, PARTIAL, OpTest, map_arrays

GATE, PERMUTE = "moe_gate_dispatch", "moe_gate_dispatch_permute"
AUX, NORM = "cal_aux_loss", "fused_rms_norm_ext"
OWNERS = "build_src_rank_and_local_expert_id"
# Inputs that may have any shape, or that are not read.
UNCHECKED = {"scatter_index_rev", "expert_offset", "expert_nums_local", "expert_num_global_tensor"}
ANY_RANK = (
    {("fp8_weight_quant", "weight")}
    | {
        (op, "x")
        for op in (
            "merge_subbatch_cast",
            "fused_act_quant",
            "fused_act_dequant_transpose_act_quant",
        )
    }
    | {(op, "logits") for op in ("moe_sequence_aux_loss", "te_topk", "te_aux_scores")}
)


def zeros(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


# The samples have S = 37, H = 24, E = 8, k = 3 and capacity = 13.
@pytest.mark.parametrize(
    ("op", "change", "message"),
    [
        (
            GATE,
            {"gate_logits": zeros(36, 8)},
            "gate_logits must have shape [S, E] = [37, 8], but received [36, 8]",
        ),
        (GATE, {"corr_bias": zeros(7)}, "corr_bias must have shape [E] = [8], but received [7]"),
        (GATE, {"k": 0}, "k must be at least 1, but received 0"),
        (GATE, {"k": 9}, "k must be at most the number of experts E = 8, but received 9"),
        (GATE, {"capacity": -1}, "capacity must be at least 0, but received -1"),
        (GATE, {"capacity": 2**28}, "E * capacity must be below 2^31, but is 2147483648"),
        (GATE, {"capacity": 2**62}, "capacity must be at most 2147483647"),
        (
            PERMUTE,
            {"world_size": 3},
            "world_size must divide the number of experts E = 8, but received 3",
        ),
        (PERMUTE, {"world_size": 0}, "world_size must be at least 1, but received 0"),
        (
            PARTIAL,
            {"k": 2},
            "combine_weights must have shape [S, k] = [37, 2], but received [37, 3]",
        ),
        (PARTIAL, {"num_experts": -1}, "num_experts must be at least 1, but received -1"),
        (
            PARTIAL,
            {"expert_end_index": 9},
            "expert_end_index must be at most the number of experts E = 8",
        ),
        (
            PARTIAL,
            {"expert_start_index": 6},
            "expert_start_index must be at most expert_end_index - 1 = 5",
        ),
        (
            PARTIAL,
            {"expert_start_index": -1},
            "expert_start_index must be at least 0, but received -1",
        ),
        (
            PARTIAL,
            {"use_pad": True, "reverse_token_drop": True},
            "reverse_token_drop must be False",
        ),
        (
            "moe_combine",
            {"scatter_index": zeros(3, 37, dtype="int32")},
            "= [37, 3], but received [3, 37]",
        ),
        ("moe_combine", {"x": zeros(2**31, 0)}, "the number of rows R of x must be below 2^31"),
        (
            "moe_combine_no_weight",
            {"epsilon": float("nan")},
            "epsilon must be at least 0, but received nan",
        ),
        (
            AUX,
            {"dispatch_mask": zeros(8, 1, dtype="int64")},
            "[N, E] = [8, 8], but received [8, 1]",
        ),
        (
            AUX,
            {"tokens_mask": zeros(36)},
            "tokens_mask must have shape [S] = [37], but received [36]",
        ),
        (AUX, {"num_experts": 0}, "num_experts must be at least 1, but received 0"),
        (AUX, {"moe_k": 0}, "moe_k must be at least 1, but received 0"),
        (NORM, {"scale": zeros(23)}, "scale must have shape [H] = [24], but received [23]"),
        (NORM, {"x": zeros()}, "x must have shape [..., H] with H at least 1, but received []"),
        (NORM, {"x": zeros(3, 0), "scale": zeros(0)}, "with H at least 1, but received [3, 0]"),
        (NORM, {"epsilon": -1.0}, "epsilon must be at least 0, but received -1"),
        ("expand_modality_expert_id", {"modality_offset": 2}, "modality_offset must be at most 1"),
        ("expand_modality_expert_id", {"group_size": 2**30}, "k * group_size must be below 2^31"),
        (
            "moe_limit_capacity",
            {"expert_ids": zeros(dtype="int32")},
            "expert_ids must have rank 2, [T, K], but received shape []",
        ),
        (OWNERS, {"expert_num_global": [1]}, "one count for each of the 8 elements"),
        (
            OWNERS,
            {"expert_num_global": [-1] * 8},
            "expert_num_global must be at least 0, but received -1",
        ),
        (
            OWNERS,
            {"expert_num_global": [2**28] * 8},
            "the sum of expert_num_global must be below 2^31",
        ),
        (OWNERS, {"num_local_experts": 0}, "num_local_experts must be at least 1, but received 0"),
        ("int_bincount", {"high": -1}, "high must be greater than low = -1, but received -1"),
        ("int_bincount", {"low": -(2**62), "high": 2**62}, "high - low must be below 2^31"),
        (f"{GATE}_grad", {"use_pad": False, "num_experts": None}, "num_experts must be given"),
        (f"{GATE}_grad", {"capacity": 0, "num_experts": None}, "num_experts must be given"),
        (f"{GATE}_grad", {"capacity": 5, "num_experts": None}, "a multiple of capacity = 5"),
        (
            f"{GATE}_grad",
            {"num_experts": 9},
            "[E * capacity, H] = [117, 24], but received [104, 24]",
        ),
        (f"{PERMUTE}_grad", {"world_size": 4}, "= [4, 4, 13, 24], but received [4, 2, 13, 24]"),
        (f"{AUX}_grad", {"l_aux_loss_grad": zeros(2)}, "l_aux_loss_grad must hold one element"),
        (f"{NORM}_grad", {"invvar": zeros(36)}, "invvar must have shape [rows of x] = [37]"),
    ],
)
def test_bad_value(runner, op, change, message):
    case = OpTest.valid(runner, op)
    case.given(**change).check_raises(runner, ValueError, message)
    case.check_output(runner)


@pytest.mark.parametrize(
    ("op", "change", "message"),
    [
        (
            GATE,
            {"gate_logits": zeros(37, 8, dtype="bfloat16")},
            "must have dtype float32, but received bfloat16",
        ),
        (GATE, {"x": None}, "x must be a Tensor, but received None"),
        (
            "moe_combine",
            {"x": zeros(113, 24, dtype="float16")},
            "the dtype of x, float16, but received float32",
        ),
        (
            "moe_combine",
            {"scatter_index": zeros(37, 3, dtype="int64")},
            "must have dtype int32, but received int64",
        ),
        (AUX, {"dispatch_tokens_mask": zeros(37)}, "dispatch_tokens_mask must have dtype bool"),
        (
            NORM,
            {"scale": zeros(24, dtype="float64")},
            "float32, float16 or bfloat16, but received float64",
        ),
        (NORM, {"x": zeros(37, 24, dtype="float64")}, "scale must have the dtype of x, float64"),
        (
            "int_bincount",
            {"dtype": "float32"},
            "dtype must be int32, int64 or None, but received float32",
        ),
    ],
)
def test_bad_dtype(runner, op, change, message):
    OpTest.valid(runner, op).given(**change).check_raises(runner, TypeError, message)


@pytest.mark.parametrize("op", [op for op in FORWARD_OPS + GRAD_OPS if op != "int_bincount"])
def test_every_input_has_its_shape_and_dtype_checked(runner, op):
    case = OpTest.valid(runner, op)
    for name, value in case.inputs.items():
        if value is not None and name not in UNCHECKED:
            reshaped = map_arrays(lambda array: zeros(2, 2, 5, dtype=array.dtype), value)
            if (op, name) not in ANY_RANK:
                case.given(**{name: reshaped}).check_raises(runner, ValueError, " must ")
            wrong = "float64" if (op, name) == ("moe_router_infer_ext", "mask") else "uint8"
            retyped = map_arrays(lambda a, dtype=wrong: zeros(*a.shape, dtype=dtype), value)
            case.given(**{name: retyped}).check_raises(runner, TypeError, f"{name} must ")
