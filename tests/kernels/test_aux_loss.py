import numpy as np
import pytest

from paddle_moe_ops._testing.samples import Sampler
from tests.op_test import OpTest, each_float

OP = "cal_aux_loss"


@each_float
@pytest.mark.parametrize("has_tokens_mask", [True, False])
@pytest.mark.parametrize("dispatch_tokens", [None, 0, 37, 1500])
def test_masks(runner, dtype, has_tokens_mask, dispatch_tokens):
    tokens_mask = (np.arange(37) % 4 > 0).astype(dtype) if has_tokens_mask else None
    dispatch_mask = None if dispatch_tokens is None else np.arange(dispatch_tokens) % 3 > 0
    rescaled = has_tokens_mask and dispatch_tokens not in (None, 37)
    case = OpTest.sample(OP, dtype).given(
        tokens_mask=tokens_mask, dispatch_tokens_mask=dispatch_mask
    )
    case.check_grad(runner, slope_factor=dispatch_mask.sum() / 27 if rescaled else 1)


@pytest.mark.parametrize(
    ("tokens", "experts"), [(2, 64), (50, 1), (9, 1025), (5, 4096), (40000, 256), (3, 0)]
)
def test_sizes(runner, tokens, experts):
    case = OpTest.sample(OP, tokens=tokens, experts=max(experts, 1))
    columns = {name: case.inputs[name][..., :experts] for name in ("gate_prob", "dispatch_mask")}
    case = case.given(**columns, num_experts=6, use_group=False)
    case.check_grad(runner) if tokens < 1000 else case.check_output(runner)


@pytest.mark.parametrize(("rows", "experts"), [(0, 8), (1, 8), (5, 1), (3000, 8), (7, 300)])
def test_dispatch_mask_with_rows(runner, rows, experts):
    counts = Sampler().integers(0, 0, 3, rows, experts, dtype="int64")
    OpTest.sample(OP, experts=experts).given(dispatch_mask=counts).check(runner)


def test_length_is_clipped(runner):
    case = OpTest.sample(OP).given(tokens_mask=np.zeros(37, np.float32), clip_min=0.25)
    assert case.check_output(runner)["seqlen_float"] == 0.25
