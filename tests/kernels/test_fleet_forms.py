"""The forms of the GEMMs, quantisers and SwiGLU that DeepGEMM's and PaddleFleet's callers use."""

import itertools

import numpy as np
import pytest

from tests.op_test import OpTest, assert_literal, assert_same_bits, f32, i32


@pytest.mark.parametrize("trans_b", [False, True])
def test_labels_may_name_the_experts_in_any_order(runner, trans_b):
    case = OpTest.sample("labelled_gemm", "bfloat16", tokens=800, hidden=128, columns=128)
    labels = i32([5, 5, -1, 0, 5, 7, 2]).repeat(128)[:800]
    labels[200:256] = -1
    out = case.given(m_indices=labels, trans_b=trans_b).check_output(runner)["result"]
    assert ((out != 0).any(1) == (labels >= 0)).all()


@pytest.mark.parametrize("capacity", [5, 64, 384])
def test_rows_past_the_mask_are_zero_whatever_they_hold(runner, capacity):
    counts = (capacity, 0, 1, capacity // 2 + 1)
    case = OpTest.sample("fp8_masked_gemm", sizes=counts, hidden=384, columns=256)
    unused = np.arange(capacity) >= np.array(counts)[:, None]
    case.inputs["a"][unused] = case.inputs["a_scale"][:, unused] = np.nan
    assert ((case.check_output(runner)["result"] != 0).any(2) == ~unused).all()


@pytest.mark.parametrize("count", [-1, 10])
def test_a_mask_outside_its_rows_raises(runner, count):
    case = OpTest.sample("fp8_masked_gemm", sizes=(9, 2)).given(masked_m=i32([9, count]))
    case.check_raises(runner, ValueError, f"in [0, 10), but masked_m[1] is {count}")


def test_the_clamp_by_hand(runner):
    """Only the gate's upper side is clamped, and a value on the clamp keeps its gradient."""
    gate, up = [9, 2, -9], [-5, 2, 1]
    inputs = {"x": f32([gate + up]), "prob": f32([0.5]), "out_grad": f32([[1, 1, 1]])}
    case = OpTest("clamped_swiglu_bwd", inputs, {"clamp_value": 2.0, "recompute": True})
    silu, slope, low_silu, low_slope = 1.7615942, 1.0907842, -0.00111055, -0.00098702
    expected = {
        "out": [-silu, silu, low_silu / 2],
        "x_grad": [0, slope, low_slope / 2, 0, silu / 2, low_silu / 2],
    }
    assert_literal(case.check_output(runner), expected)


@pytest.mark.parametrize("op", ["clamped_swiglu", "clamped_swiglu_bwd", "clamped_swiglu_quant"])
@pytest.mark.parametrize("value", [0.0, -1.0, np.nan])
def test_a_clamp_that_is_not_above_zero_raises(runner, op, value):
    case = OpTest.sample(op).given(clamp_value=value)
    case.check_raises(runner, ValueError, "clamp_value must be above 0")


@pytest.mark.parametrize("op", ["clamped_swiglu", "clamped_swiglu_bwd"])
@pytest.mark.parametrize("hidden", [37, 256])
def test_gpt_oss_form_of_the_clamped_swiglu(runner, op, hidden):
    case = OpTest.sample(op, "bfloat16", hidden=hidden).given(activation="gpt_oss", alpha=1.5)
    case.check_output(runner)
    case.given(activation="relu2").check_raises(runner, ValueError, "be 'swiglu' or 'gpt_oss'")


def test_an_infinite_clamp_is_the_plain_swiglu(runner):
    plain = OpTest.sample("weighted_swiglu", "bfloat16", hidden=256)
    clamped = runner.run("clamped_swiglu", plain.arguments | {"clamp_value": np.inf})
    assert_same_bits(clamped, plain.check_output(runner))


@pytest.mark.parametrize("hidden", [40, 640, 1024])
def test_the_swiglu_quantiser_packs_its_scales(runner, hidden):
    case = OpTest.sample("clamped_swiglu_quant", tokens=130, hidden=hidden).given(use_ue8m0=True)
    assert case.check_output(runner)["scales"].shape == (-(-hidden // 512), 132)


def test_stacked_weights_with_every_flag(runner):
    case = OpTest.sample("stack_quant", tokens=400, hidden=640)
    for flags in itertools.product([False, True], repeat=4):
        case.given(**dict(zip(case.attrs, flags))).check_output(runner)


def test_the_split_quantiser_packs_its_scales(runner):
    case = OpTest.sample("transpose_split_quant", tokens=1500, hidden=200, experts=3)
    words = [np.full((-(-len(each) // 4), 200), -1, np.int32) for each in case.inputs["scales"]]
    case.given(scales=words, pow_2_scales=False).check_output(runner)
