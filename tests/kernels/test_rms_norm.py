import numpy as np
import pytest

from paddle_moe_ops._testing.samples import Sampler
from tests.op_test import OpTest, each_float

OP = "fused_rms_norm_ext"
MIXABLE = ["float32", "float16", "bfloat16"]


@pytest.mark.parametrize("x_dtype", MIXABLE)
@pytest.mark.parametrize("scale_dtype", MIXABLE)
@pytest.mark.parametrize("hidden", [36, 33, 2560])
def test_dtypes_are_independent(runner, x_dtype, scale_dtype, hidden):
    case = OpTest.sample(OP, x_dtype, hidden=hidden).given(
        scale=Sampler(scale_dtype).normal(1, hidden)
    )
    outputs = case.check_output(runner)
    assert (outputs["y"].dtype.name, outputs["invvar"].dtype.name) == (scale_dtype, "float32")
    case.check_grad(runner)


@pytest.mark.sweep
@each_float
@pytest.mark.parametrize("hidden", [1, 7, 769, 2050, 4096, 8192, 16384, 40000])
def test_hidden_sizes(runner, dtype, hidden):
    OpTest.sample(OP, dtype, tokens=5, hidden=hidden).check(runner)


@pytest.mark.sweep
@pytest.mark.parametrize(("rows", "hidden"), [(9000, 8), (9000, 5), (1500, 1032)])
def test_more_rows_than_blocks(runner, rows, hidden):
    OpTest.sample(OP, "bfloat16", tokens=rows, hidden=hidden).check(runner)


@pytest.mark.parametrize(("shape", "rows"), [((8,), 1), ((2, 3, 8), 6), ((2, 0, 3, 8), 0)])
def test_invvar_is_flat(runner, shape, rows):
    case = OpTest.sample(OP, hidden=8).given(x=Sampler().normal(0, *shape))
    assert case.check_output(runner)["invvar"].shape == (rows,)
    case.check_grad(runner)


def test_float64_keeps_a_float64_invvar(runner):
    assert OpTest.sample(OP, "float64").check_output(runner)["invvar"].dtype == np.float64


def test_gradient_uses_the_given_invvar(runner):
    case = OpTest.sample(OP)
    raw = case.raw_gradient(case.check_output(runner))
    raw.given(invvar=raw.inputs["invvar"] * 2, epsilon=100.0).check_output(runner)


@pytest.mark.parametrize("size", [1e-15, 1e15])
def test_gradient_survives_where_invvar_cubed_would_not(runner, size):
    case = OpTest.sample(OP).given(epsilon=0.0)
    case.given(x=case.inputs["x"] * np.float32(size)).check_grad(runner, slope_factor=None)
