"""Every op of the registry at the sizes where kernels tend to break."""

import numpy as np
import pytest

from paddle_moe_ops._testing.samples import dtypes_of
from tests.op_test import SAMPLES, OpTest, narrowest_dtype

each_op = pytest.mark.parametrize("op", SAMPLES)
# Keeps the weights small, whatever the hidden size.
NARROW = {"columns": 24, "expert_width": 16}


def shapes(case):
    return [np.shape(v[0] if isinstance(v, list) else v) for v in case.inputs.values()]


def ops_with(size):
    return [
        op
        for op in SAMPLES
        if shapes(OpTest.sample(op, **{size: 8})) != shapes(OpTest.sample(op, **{size: 264}))
    ]


@pytest.mark.parametrize(
    ("op", "dtype"), [(op, dtype) for op in ops_with("hidden") for dtype in dtypes_of(op)]
)
def test_odd_hidden_sizes(c_runner, op, dtype):
    for hidden in (1, 7, 769, 2050):
        OpTest.sample(op, dtype, tokens=9, experts=4, hidden=hidden, **NARROW).check(c_runner)


@each_op
def test_expert_counts(c_runner, op):
    for experts in (1, 3, 60, 160, 384, 1024, 1025, 4096):
        sizes = {"experts": experts, "k": min(experts, 4), "hidden": 8, "columns": 8}
        OpTest.sample(op, **sizes, expert_width=8, crowded=True).check(c_runner)


@each_op
def test_more_than_65535_rows(c_runner, op):
    sizes = {"tokens": 66000, "experts": 4, "k": 2, "hidden": 8, "columns": 8, "expert_width": 8}
    OpTest.sample(op, narrowest_dtype(op), **sizes).check(c_runner)
