"""Checks that follow from the registry, so that a new op gets them all."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.op_test import (
    FORWARD_OPS,
    REGISTRY,
    OpTest,
    assert_same_bits,
    map_arrays,
    narrowest_dtype,
)
from tools.registry import names

each_op = pytest.mark.parametrize("op", FORWARD_OPS)
each_op_and_dtype = pytest.mark.parametrize(
    ("op", "dtype"), [(op, dtype) for op in FORWARD_OPS for dtype in REGISTRY[op].dtypes]
)
CODES = ["float8_e4m3fn", "float32"]
# What each output's dtype is, or the input whose dtype it takes.
OUTPUT_DTYPES = {
    "moe_gate_dispatch": ["x", "float32", "int32", "int64", "int32"],
    "moe_gate_dispatch_permute": ["x", "float32", "int32", "int64", "int32"],
    "moe_gate_dispatch_partial_nosoftmaxtopk": ["x", "float32", "int32", "int32", "int64", "int64"],
    "moe_combine": ["x"],
    "moe_combine_no_weight": ["x"],
    "cal_aux_loss": ["gate_prob"] * 3,
    "fused_rms_norm_ext": ["scale", "float32"],
    "expand_modality_expert_id": ["expert_id"],
    "build_src_rank_and_local_expert_id": ["int32", "int32"],
    "int_bincount": ["x"],
    "moe_route": ["int32", "float32", "int64"],
    "moe_sequence_aux_loss": ["float32", "int64"],
    "moe_update_bias": ["float32"],
    "moe_permute": ["hidden_states", "int32", "float32", "float32", "int32"],
    "moe_unpermute": ["hidden_states_unzipped", "float32"],
    "moe_unpermute_weighted": ["hidden_states_unzipped", "float32"],
    "tokens_unzip_stable": ["x", "int32", "expert_prob_topk", "float32"],
    "tokens_unzip": ["x", "int32", "expert_prob_topk", "int32"],
    "tokens_guided_unzip": ["x"],
    "probs_topk_guided_unzip": ["probs_topk"],
    "tokens_unzip_gather": ["x", "float32", "int64"],
    "regroup_tokens": ["x", "dout"],
    "tokens_zip": ["unzipped_tokens", "unzipped_token_probs"],
    "tokens_weighted_zip": ["unzipped_tokens"],
    "tokens_zip_unique_add": ["float32"],
    "tokens_zip_prob": ["float32"],
    "tokens_zip_prob_seq_subbatch": ["float32"],
    "tokens_unzip_slice": ["int64"],
    "merge_subbatch_cast": ["bfloat16"],
    "fused_topk_to_multihot": ["int32", "float32"],
    "fused_multihot_prob_backto_topk": ["float32"],
    "te_permute_by_index": ["inp", "int32"],
    "te_permute_by_mask": ["inp", "probs", "int32", "float32", "int64", "int64"],
    "te_permute_by_map": ["out_grad", "float32"],
    "te_unpermute": ["inp"],
    "te_unpermute_weighted": ["inp"],
    "te_sort_chunks": ["inp", "probs", "int32"],
    "te_topk": ["logits", "bool", "int32"],
    "te_aux_scores": ["uint8", "float32"],
    "te_aux_loss": ["probs", "float32"],
    "fp8_quant_blockwise": CODES * 2,
    "fused_act_dequant": ["bfloat16"],
    "act_dequant": ["bfloat16"],
    "moe_gate_dispatch_and_quant": [*CODES, "float32", "int32", "int64", "int32"],
    "swiglu": ["x"],
    "weighted_swiglu": ["x"],
    "fused_swiglu_weighted_bwd": ["o1", "float32", "o1"],
    "swiglu_probs_bwd": ["o1", "float32", "o1"],
    "swiglu_probs_bwd_in_place": ["float32", "o1", "o1"],
    "grouped_matmul": ["x"],
    "grouped_linear": ["x"],
    "grouped_linear_into": ["out"],
    "grouped_wgrad": ["a"],
    "grouped_wgrad_into": ["out"],
    "batched_gemm": ["lhs"],
    "fp8_grouped_linear": ["bfloat16"],
    "fp8_grouped_linear_into": ["out"],
    "fp8_grouped_wgrad": ["bfloat16"],
    "fp8_grouped_wgrad_into": ["out"],
    "fp8_gemm": ["bfloat16"],
    "fp8_gemm_into": ["out"],
    "fp8_labelled_gemm": ["out"],
    "fp8_grouped_quant": CODES * 2,
    "fp8_weight_quant": CODES * 2,
    "moe_experts": ["x", "x", "int32", "int64"],
    "moe_experts_backward_into": ["x", "float32", "float32", "float32"],
    "moe_limit_capacity": ["int32"],
    "fp8_weight_refresh": ["int64", *CODES * 2],
} | dict.fromkeys(
    [
        "fused_act_quant",
        "fused_act_dequant_transpose_act_quant",
        "fused_spaq",
        "fused_weighted_swiglu_act_quant",
        "fused_swiglu_act_quant",
        "fused_stack_quant",
        "fused_stack_transpose_quant",
        "transpose_split_quant",
    ],
    CODES,
)


@each_op_and_dtype
@pytest.mark.parametrize("sizes", [{"hidden": 33}, {"tokens": 700, "hidden": 40}], ids=str)
def test_matches_reference(runner, op, dtype, sizes):
    OpTest.sample(op, dtype, **sizes).check(runner)


@each_op
def test_output_dtypes(runner, op):
    case = OpTest.sample(op, REGISTRY[op].dtypes[-1])
    expected = [case.inputs[n].dtype.name if n in case.inputs else n for n in OUTPUT_DTYPES[op]]
    assert [array.dtype.name for array in runner.run(op, case.arguments).values()] == expected


@each_op
def test_no_tokens(runner, op):
    OpTest.sample(op, tokens=0).check(runner)


@each_op_and_dtype
def test_misaligned_inputs(c_runner, op, dtype):
    OpTest.sample(op, dtype, hidden=64).check(c_runner, shift=1)


@each_op
def test_inputs_are_not_modified(c_runner, op):
    case = OpTest.sample(op)
    tensors = c_runner.upload(case.inputs)
    read_only = {
        n: v for n, v in tensors.items() if v is not None and n not in names(REGISTRY[op].inplace)
    }
    before = {name: array.copy() for name, array in c_runner.download(read_only).items()}
    c_runner.library.call(op, **case.arguments | tensors)
    assert_same_bits(c_runner.download(read_only), before)


@each_op
def test_same_bits_on_every_run(runner, op):
    sizes = {"tokens": 4096, "hidden": 64, "k": 4, "crowded": True}
    case = OpTest.sample(op, narrowest_dtype(op), **sizes)
    outputs = runner.run(op, case.arguments)
    output_grads = case.output_grads(outputs)
    grads = output_grads and runner.run_autograd(op, case.arguments, output_grads)
    for _ in range(2 if runner.on_cpu else 20):
        assert_same_bits(runner.run(op, case.arguments), outputs)
        if grads:
            assert_same_bits(runner.run_autograd(op, case.arguments, output_grads), grads)


@each_op
def test_dtype_without_kernel(runner, op):
    case = OpTest.sample(op)
    name = REGISTRY[op].data_type
    wrong = case.given(**{name: map_arrays(lambda x: x.astype(np.float32) > 0, case.inputs[name])})
    wrong.check_raises(runner, TypeError, f"{name} must have dtype")


@each_op
@settings(
    max_examples=15,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(data=st.data())
def test_random_sizes(runner, op, data):
    experts = data.draw(st.integers(1, 70), label="experts")
    case = OpTest.sample(
        op,
        data.draw(st.sampled_from(REGISTRY[op].dtypes), label="dtype"),
        tokens=data.draw(st.integers(0, 400), label="tokens"),
        hidden=data.draw(st.integers(1, 40), label="hidden") * data.draw(st.sampled_from([1, 8])),
        experts=experts,
        k=data.draw(st.integers(1, min(experts, 11)), label="k"),
        seed=data.draw(st.integers(0, 1000), label="seed"),
    )
    case.check(runner)
