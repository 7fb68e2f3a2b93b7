"""Checks that follow from the registry, so that a new op gets them all."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paddle_moe_ops._testing import reference
from paddle_moe_ops._testing.samples import dtypes_of
from tests.op_test import (
    REGISTRY,
    SAMPLES,
    OpTest,
    assert_same_bits,
    map_arrays,
    narrowest_dtype,
)
from tests.output_dtypes import OUTPUT_DTYPES
from tools.registry import names

each_op = pytest.mark.parametrize("op", SAMPLES)
each_op_and_dtype = pytest.mark.parametrize(
    ("op", "dtype"), [(op, dtype) for op in SAMPLES for dtype in dtypes_of(op)]
)


@each_op_and_dtype
@pytest.mark.parametrize("sizes", [{"hidden": 33}, {"tokens": 700, "hidden": 40}], ids=str)
def test_matches_reference(runner, op, dtype, sizes):
    OpTest.sample(op, dtype, **sizes).check(runner)


@pytest.mark.parametrize("op", ["moe_combine", "grouped_matmul", "moe_experts", "moe_route"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_finite_differences_notice_a_doubled_gradient(c_runner, op, dtype):
    case = OpTest.sample(op, dtype, tokens=2000, hidden=64)
    output_grads = case.output_grads(c_runner.run(op, case.arguments))
    for name, grad in c_runner.run_autograd(op, case.arguments, output_grads).items():
        case.check_slope(name, grad, output_grads)
        with pytest.raises(AssertionError, match=f"slope of {name}"):
            case.check_slope(name, grad + grad, output_grads)


def test_the_fp8_reference_notices_a_layer_that_does_not_quantise(c_runner):
    fp8, plain = (OpTest.sample(op, "bfloat16") for op in ("moe_experts_fp8", "moe_experts"))
    with pytest.raises(AssertionError, match="y is off by"):
        reference.assert_right(fp8.op, fp8.arguments, plain.check_output(c_runner))


@each_op
def test_output_dtypes(runner, op):
    case = OpTest.sample(op, dtypes_of(op)[-1])
    expected = [
        case.inputs[n].dtype.name if n in case.inputs else n for n in OUTPUT_DTYPES[case.op]
    ]
    assert [array.dtype.name for array in runner.run(case.op, case.arguments).values()] == expected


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
        n: v
        for n, v in tensors.items()
        if v is not None and n not in names(REGISTRY[case.op].inplace)
    }
    before = {name: array.copy() for name, array in c_runner.download(read_only).items()}
    c_runner.library.call(case.op, **case.arguments | tensors)
    assert_same_bits(c_runner.download(read_only), before)


@pytest.mark.sweep
@each_op
def test_same_bits_on_every_run(runner, op):
    sizes = {"tokens": 4096, "hidden": 64, "k": 4, "crowded": True}
    case = OpTest.sample(op, narrowest_dtype(op), **sizes)
    outputs = runner.run(case.op, case.arguments)
    output_grads = case.output_grads(outputs)
    grads = output_grads and runner.run_autograd(case.op, case.arguments, output_grads)
    for _ in range(2 if runner.on_cpu else 20):
        assert_same_bits(runner.run(case.op, case.arguments), outputs)
        if grads:
            assert_same_bits(runner.run_autograd(case.op, case.arguments, output_grads), grads)


@each_op
def test_dtype_without_kernel(runner, op):
    case = OpTest.sample(op)
    name = REGISTRY[case.op].data_type
    wrong = case.given(**{name: map_arrays(lambda x: x.astype(np.float32) > 0, case.inputs[name])})
    wrong.check_raises(runner, TypeError, f"{name} must have dtype")


@pytest.mark.sweep
@each_op
@settings(max_examples=15)
@given(data=st.data())
def test_random_sizes(runner, op, data):
    experts = data.draw(st.integers(1, 70), label="experts")
    case = OpTest.sample(
        op,
        data.draw(st.sampled_from(dtypes_of(op)), label="dtype"),
        tokens=data.draw(st.integers(0, 400), label="tokens"),
        hidden=data.draw(st.integers(1, 40), label="hidden") * data.draw(st.sampled_from([1, 8])),
        experts=experts,
        k=data.draw(st.integers(1, min(experts, 11)), label="k"),
        seed=data.draw(st.integers(0, 1000), label="seed"),
    )
    case.check(runner)
