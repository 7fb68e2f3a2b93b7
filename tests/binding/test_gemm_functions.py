"""What the GEMMs' Python wrappers add to their kernels."""

import numpy as np
import paddle
import pytest

from paddle_moe_ops._testing import numpy_bridge as bridge
from paddle_moe_ops._testing.reference.arrays import assert_identical
from paddle_moe_ops.incubate.nn import functional as ops
from tests.binding.eager import tensors_of
from tests.op_test import OpTest

needs_float8 = pytest.mark.skipif(not bridge.has_dtype("float8_e4m3fn"), reason="no float8")


def result_of(case):
    (result,) = bridge.run(case.op, case.arguments, paddle.get_device()).values()
    return result


def public_arguments(case):
    private = ("listed_sizes", "x_trains", "weight_trains")
    return {name: value for name, value in tensors_of(case).items() if name not in private}


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (ops.grouped_gemm, "grouped_matmul"),
        (ops.grouped_gemm, "grouped_linear"),
        (ops.grouped_gemm, "grouped_linear_into"),
        (ops.grouped_gemm_wgrad, "grouped_wgrad"),
        (ops.grouped_gemm_wgrad, "grouped_wgrad_into"),
        pytest.param(ops.fp8_grouped_gemm, "fp8_grouped_linear", marks=needs_float8),
        pytest.param(ops.fp8_grouped_gemm, "fp8_grouped_linear_into", marks=needs_float8),
        pytest.param(ops.fp8_grouped_gemm_wgrad, "fp8_grouped_wgrad", marks=needs_float8),
        pytest.param(ops.fp8_grouped_gemm_wgrad, "fp8_grouped_wgrad_into", marks=needs_float8),
    ],
)
@pytest.mark.parametrize("spell", [paddle.to_tensor, np.array, tuple])
def test_sizes_in_any_spelling(function, op, spell):
    case = OpTest.sample(op)
    arguments = public_arguments(case) | {"group_sizes": spell(case.inputs["group_sizes"].tolist())}
    result = function(**arguments)
    assert result is arguments.get("out", result)
    assert_identical(bridge.to_numpy(result), result_of(case), op)


@pytest.mark.parametrize("trained", ["x", "weight", "bias"])
def test_only_one_input_trains(trained):
    case = OpTest.sample("grouped_linear", "float32")
    arguments, grads = public_arguments(case), case.output_grads(case.reference())
    grads["out"] = grads["out"].astype(np.float32)
    arguments[trained].stop_gradient = False
    ops.grouped_gemm(**arguments).backward(paddle.to_tensor(grads["out"]))
    expected = bridge.run_autograd(case.op, case.arguments, grads, paddle.get_device())
    assert_identical(arguments[trained].grad.numpy(), expected[trained], trained)
    assert [name for name in expected if arguments[name].grad is not None] == [trained]


def test_out_refuses_to_drop_a_gradient():
    arguments = public_arguments(OpTest.sample("grouped_linear_into"))
    arguments["weight"].stop_gradient = False
    with pytest.raises(ValueError, match="grouped_gemm: out must be None when an input needs"):
        ops.grouped_gemm(**arguments)
    with paddle.no_grad():
        assert ops.grouped_gemm(**arguments) is arguments["out"]


@needs_float8
@pytest.mark.parametrize("columns", [slice(None), slice(3, None)], ids=["rows", "rectangle"])
def test_deep_gemm_form_writes_into_a_slice(columns):
    case = OpTest.sample("fp8_gemm", hidden=256, columns=24, seed=2).given(out_dtype="float32")
    a, a_scale, b, b_scale = (tensors_of(case)[name] for name in case.inputs)
    expected = np.ones([len(a) + 5, 24 + (columns.start or 0)], np.float32)
    buffer = paddle.to_tensor(expected)
    ops.fp8_gemm_nt((a, a_scale.T), (b, b_scale), buffer[2:-3, columns])
    expected[2:-3, columns] = result_of(case)
    assert_identical(buffer.numpy(), expected, "buffer")


@needs_float8
def test_deep_gemm_grouped_form():
    case = OpTest.sample("fp8_labelled_gemm", tokens=400, hidden=256)
    t = tensors_of(case)
    pairs = (t["a"], t["a_scale"].T.contiguous()), (t["b"], t["b_scale"])
    ops.m_grouped_fp8_gemm_nt_contiguous(*pairs, t["out"], t["m_indices"])
    assert_identical(bridge.to_numpy(t["out"]), result_of(case), "out")
    with pytest.raises(TypeError, match="contiguous: a must be a pair of Tensors"):
        ops.m_grouped_fp8_gemm_nt_contiguous(t["a"], pairs[1], t["out"], t["m_indices"])
    with pytest.raises(ValueError, match=r"\[M or more, ceil\(K / 128\)\].*received \[2, 403\]"):
        ops.m_grouped_fp8_gemm_nt_contiguous(
            (t["a"], t["a_scale"]), pairs[1], t["out"], t["m_indices"]
        )


@needs_float8
@pytest.mark.parametrize("op", ["fp8_gemm", "fp8_gemm_into"])
def test_paddles_form(op):
    case = OpTest.sample(op)
    result = ops.fp8_gemm_blockwise(**{"out_dtype": None} | tensors_of(case))
    assert_identical(bridge.to_numpy(result), result_of(case), op)


@pytest.mark.parametrize(
    ("sizes", "error", "message"),
    [
        (3, TypeError, "group_sizes must be a Tensor or a list of ints, but received 3"),
        ([1.5], TypeError, "each element of group_sizes must be an int, but received 1.5"),
        (paddle.ones([2]), TypeError, "group_sizes must have dtype"),
        ([9, 9], ValueError, "add up to 18"),
    ],
)
def test_bad_sizes(sizes, error, message):
    with pytest.raises((error, ValueError) if paddle.version.major == "2" else error) as raised:
        ops.grouped_gemm(paddle.ones([4, 2]), paddle.ones([2, 2, 2]), sizes)
    assert "grouped_gemm: " in str(raised.value) and message in str(raised.value)
