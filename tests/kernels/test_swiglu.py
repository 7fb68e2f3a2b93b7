"""The SwiGLU ops, beyond the checks that every op gets."""

import itertools

import numpy as np
import pytest

from paddle_moe_ops._testing import reference
from tests.op_test import OpTest, assert_literal, assert_same_bits, f32

SPAQ, OLD = OpTest.sample("fused_spaq"), OpTest.sample("fused_swiglu_act_quant")
ALL_VALUES = np.arange(2**16, dtype=np.uint16).view("bfloat16")
FINITE = ALL_VALUES[np.isfinite(ALL_VALUES.astype(np.float32))]
# From this gate on, its sigmoid is 1 in float32.
OPEN = 64


def bf16(values):
    return f32(values).astype("bfloat16")


def test_the_gate_is_the_first_half(runner):
    case = OpTest("weighted_swiglu", {"x": f32([[np.log(3), 0, 8, 5]]), "prob": f32([0.5])})
    assert_literal(case.check_output(runner), {"out": [3 * np.log(3), 0]})
    grads = case.check_grad(runner, {"out": f32([[1, 1]])})
    assert_literal(
        grads, {"x": [3 + 0.75 * np.log(3), 1.25, 0.375 * np.log(3), 0], "prob": [6 * np.log(3)]}
    )


def test_the_probability_comes_before_the_maximum(runner):
    x = bf16([[OPEN, OPEN, 6, -2], [0, 0, 0, 0], [-1e30, -200, 1, 1]])
    outputs = SPAQ.given(x=x, prob=f32([2**-7, 0, 1]), using_pow2_scaling=True).check_output(runner)
    assert outputs["codes"].tobytes().hex() == "7cf000008080"
    assert outputs["scales"].tolist() == [[2**-7], [1], [1]]


@pytest.mark.parametrize(
    ("case", "multiplier"),
    [
        (SPAQ.given(prob=None), np.finfo(np.float32).max),
        (OLD.given(y=None, transpose_output=False), 255 * 2.0**120),
    ],
)
def test_each_op_has_its_own_cap(runner, case, multiplier):
    outputs = case.given(x=bf16([[OPEN, 2.0**-133]]), using_pow2_scaling=False).check_output(runner)
    assert outputs["scales"].item() == np.float32(1) / np.float32(multiplier)


@pytest.mark.parametrize("pow2", [False, True])
def test_every_gate_that_float32_can_resolve(runner, pow2):
    gates = FINITE[(FINITE > -80) & (np.abs(FINITE) > 1e-30)]
    x = np.stack([gates, np.full_like(gates, -0.75)], 1)
    SPAQ.given(x=x, prob=None, using_pow2_scaling=pow2).check_output(runner)


@pytest.mark.parametrize(("dtype", "largest"), [("float8_e4m3fn", 448), ("float8_e5m2", 57344)])
def test_every_value_in_range_gets_its_exact_code(runner, dtype, largest):
    values = FINITE[(np.abs(FINITE) <= largest) & ((np.abs(FINITE) > 1e-30) | (FINITE == 0))]
    values = np.append(values, bf16([np.nan]))
    up = np.stack([values, np.full_like(values, largest)], 1) / bf16(OPEN)
    case = OLD.given(
        x=np.full_like(up, OPEN),
        y=up,
        to_e4m3="e4m3" in dtype,
        transpose_output=False,
        padding_last_dim_to_8x=False,
    )
    codes = case.check_output(runner)["codes"][:, 0]
    assert codes[:-1].tobytes() == values[:-1].astype(np.float32).astype(dtype).tobytes()
    assert np.isnan(codes[-1])


@pytest.mark.parametrize(("tokens", "hidden"), [(131, 259), (264, 392), (66000, 3)])
@pytest.mark.parametrize("seed", [0, 1], ids=["two inputs", "one input"])
def test_every_flag_of_the_old_op(runner, tokens, hidden, seed):
    case = OpTest.sample(OLD.op, tokens=tokens, hidden=hidden, seed=seed)
    for flags in itertools.product([False, True], repeat=len(case.attrs)):
        if tokens < 1000 or flags[1:] == (True, False, True):
            case.given(**dict(zip(case.attrs, flags))).check_output(runner)


@pytest.mark.parametrize("change", ["a code", "a scale", "the dtype"])
def test_the_check_can_fail(change):
    case = SPAQ.given(x=bf16([[OPEN, OPEN, 7, 1]]), prob=None, using_pow2_scaling=False)
    right = {"codes": f32([[448, 64]]).astype("float8_e4m3fn"), "scales": f32([[1]])}
    wrong = {
        "a code": {"codes": f32([[448, 72]]).astype("float8_e4m3fn")},
        "a scale": {"scales": f32([[1.0001]])},
        "the dtype": {"codes": right["codes"].astype(np.float32).astype("float8_e5m2")},
    }
    reference.assert_right(case.op, case.arguments, right)
    with pytest.raises(AssertionError):
        reference.assert_right(case.op, case.arguments, right | wrong[change])


def test_gradients_at_every_finite_gate(runner):
    """Element by element, where the common check allows for the largest value's error."""
    ones = np.ones_like(FINITE)
    inputs = {
        "o1": np.stack([FINITE, -ones], 1),
        "do2_s": ones[:, None],
        "unzipped_probs": np.full(len(ones), 0.75, np.float32),
    }
    case = OpTest("swiglu_probs_bwd", inputs)
    outputs = case.check_output(runner)
    for name, expected in case.reference().items():
        np.testing.assert_allclose(
            outputs[name].astype(np.float64),
            expected,
            1e-6 if name == "probs_grad" else 1.001 * 2**-8,
            1e-35,
            err_msg=name,
        )


@pytest.mark.parametrize("hidden", [0, 1, 2048, 2051, 6152])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_any_width_in_place_or_not(runner, hidden, dtype):
    case = OpTest.sample("swiglu_probs_bwd", dtype, tokens=9, hidden=hidden)
    outputs = case.check_output(runner)
    in_place = OpTest("swiglu_probs_bwd_in_place", case.inputs).check_output(runner)
    assert_same_bits({name: in_place[name] for name in outputs}, outputs)
    forward = OpTest(
        "weighted_swiglu", {"x": case.inputs["o1"], "prob": case.inputs["unzipped_probs"]}
    )
    assert forward.check_output(runner)["out"].tobytes() == outputs["o2_s"].tobytes()
    forward.check_grad(runner)


@pytest.mark.parametrize("shape", [(6,), (6, 1), (2, 3), (2, 3, 1)])
def test_leading_axes(runner, shape):
    x, prob = OpTest.sample("weighted_swiglu", "bfloat16", tokens=6).inputs.values()
    x, prob = x.reshape(2, 3, -1), prob.reshape(shape)
    assert SPAQ.given(x=x, prob=prob).check_output(runner)["codes"].shape == (6, 24)
    for dtype in ("float32", "float16", "bfloat16"):
        OpTest("weighted_swiglu", {"x": x, "prob": prob.astype(dtype)}).check_grad(runner)
    inputs = {"o1": x, "do2_s": x[..., :24].copy(), "unzipped_probs": prob}
    for op, expected in (("fused_swiglu_weighted_bwd", (2, 3, 1)), ("swiglu_probs_bwd", (6,))):
        assert OpTest(op, inputs).check_output(runner)["probs_grad"].shape == expected


@pytest.mark.parametrize(
    ("op", "changes", "message"),
    [
        (
            "fused_spaq",
            {"x": bf16(np.ones((37, 3)))},
            "x must have an even last size, [..., 2I], but received shape [37, 3]",
        ),
        (
            "fused_spaq",
            {"prob": f32(np.ones((1, 37)))},
            "a value for each row of x, as [37] or [37, 1], but received shape [1, 37]",
        ),
        (
            "fused_swiglu_act_quant",
            {"y": bf16(np.ones((37, 23)))},
            "y must have shape [..., I] = [37, 24], but received [37, 23]",
        ),
        (
            "swiglu_probs_bwd_in_place",
            {"do2_s": bf16(np.ones((37, 48)))},
            "do2_s must have shape [..., I] = [37, 24], but received [37, 48]",
        ),
    ],
)
def test_bad_argument(runner, op, changes, message):
    OpTest.sample(op).given(**changes).check_raises(runner, ValueError, message)
