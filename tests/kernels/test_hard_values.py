"""Every router on scores that tie or are not finite, and every quantiser on extreme blocks."""

import numpy as np
import pytest

from paddle_moe_ops._testing.reference.arrays import is_float
from tests.op_test import FORWARD_OPS, REGISTRY, OpTest, map_arrays
from tests.output_dtypes import OUTPUT_DTYPES

SCORES = [
    (op, argument.name)
    for op in FORWARD_OPS
    for argument in REGISTRY[op].inputs
    if argument.name.endswith("logits")
]
QUANTISERS = [op for op in FORWARD_OPS if "float8_e4m3fn" in OUTPUT_DTYPES[op]]


def with_rows(op, name, rows, **sizes):
    """The sample, with these as the scores of its first tokens, and no bias."""
    case = OpTest.sample(op, **sizes)
    scores = case.inputs[name].copy()
    scores[..., : len(rows), :] = rows
    biases = {bias: None for bias in case.inputs if bias.endswith("bias")}
    return case.given(**{name: scores}, **biases)


@pytest.mark.parametrize(("op", "name"), SCORES)
def test_tied_scores(runner, op, name):
    rows = np.zeros((2, 384))
    rows[1, :4] = [1, 5, 5, 5]
    with_rows(op, name, rows, experts=384, k=6).check_output(runner)


@pytest.mark.parametrize(("op", "name"), SCORES)
def test_scores_that_are_not_finite(runner, op, name):
    rows = np.tile(np.linspace(-1, 1, 8), (4, 1))
    rows[0], rows[1], rows[2, 3], rows[3, [1, 6]] = np.nan, -np.inf, np.nan, np.inf
    with_rows(op, name, rows, experts=8, k=4).check_output(runner)


@pytest.mark.parametrize("op", QUANTISERS)
@pytest.mark.parametrize("amax", [0, 1, 1e-36, 1e-38, 3e38])
def test_blocks_of_zeros_and_one_extreme_value(runner, op, amax):
    def sparse(array):
        values = np.zeros_like(array)
        values.flat[0] = amax
        if is_float(array) and array.shape[-1] == 2 * 256:  # a SwiGLU's other half
            values.flat[256] = 1
        return values

    case = OpTest.sample(op, "bfloat16" if "bfloat16" in REGISTRY[op].dtypes else None, hidden=256)
    name = REGISTRY[op].data_type
    if "bfloat16" not in REGISTRY[op].dtypes:
        amax = min(amax, 448)
    case = case.given(**{name: map_arrays(sparse, case.inputs[name])})
    if "prob" in case.inputs:
        case = case.given(prob=None)
    if "y" in case.inputs:
        case = case.given(y=np.ones_like(case.inputs["y"]))
    for output, array in case.check_output(runner).items():
        assert np.isfinite(array.astype(np.float32)).all(), output
