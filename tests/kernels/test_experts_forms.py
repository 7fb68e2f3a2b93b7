"""The experts' other activations, biases, FP8 tokens and LoRA, and the backward pass in steps."""

import numpy as np
import pytest

from paddle_moe_ops._testing import reference
from paddle_moe_ops._testing.reference import experts, quant
from paddle_moe_ops._testing.samples import Sampler
from paddle_moe_ops._testing.samples.experts import of_one_pass
from tests.op_test import REGISTRY, OpTest, assert_literal, assert_same_bits, f32, i32
from tools.registry import names

OP = "moe_experts_ext"
# The activation, other settings, and whether there are biases.
FORMS = {
    "swiglu with biases": ("swiglu", {}, True),
    "clamped": ("swiglu", {"limit": 0.75}, False),
    "gpt_oss": ("gpt_oss", {"limit": 1.25}, True),
    "geglu": ("geglu", {}, False),
    "relu2": ("relu2", {}, True),
    "llama4": ("swiglu", {"weigh_input": True}, False),
    "relu2 of weighted input": ("relu2", {"weigh_input": True}, False),
}
each_form = pytest.mark.parametrize("form", FORMS)
# On a GPU: unfused; fused, with columns that end inside either half of a tile; FP8, fused and not.
each_path = pytest.mark.parametrize(
    ("dtype", "fp8", "hidden", "width"),
    [
        ("float32", False, 33, 20),
        ("bfloat16", False, 136, 200),
        ("float16", False, 72, 168),
        ("bfloat16", True, 256, 256),
        ("float16", True, 48, 128),
        ("float16", True, 136, 70),
    ],
)


def layer(form, dtype="bfloat16", fp8=False, hidden=128, width=128, tokens=450, shared=False):
    activation, settings, biases = FORMS[form]
    sampler = Sampler(dtype, tokens=tokens, hidden=hidden, expert_width=width, experts=4, k=2)
    case = OpTest(OP, {}).given(**sampler.moe_experts_ext(fp8, activation, shared) | settings)
    ids = np.where(case.inputs["expert_ids"] == 2, -1, case.inputs["expert_ids"])
    no_bias = np.zeros(0, case.inputs["b1"].dtype)
    return case.given(expert_ids=ids, **{} if biases else {"b1": no_bias, "b2": no_bias})


def adapters(case, rank, prefix=""):
    weights = {name: case.inputs[prefix + name] for name in ("w1", "w2")}
    sampler = Sampler(case.inputs["x"].dtype.name, experts=len(weights["w1"]))
    return {prefix + name: array for name, array in sampler.adapters(weights, rank).items()}


def run_pass(runner, op, known):
    wanted = names(REGISTRY[op].arguments)
    return runner.run(op, of_one_pass(known, wanted, forward=op != "moe_experts_dgrad"))


def inference(case, **changes):
    op = "moe_experts_infer"
    arguments = of_one_pass(case.arguments | changes, names(REGISTRY[op].arguments))
    return OpTest(op, {}).given(**arguments)


def in_steps(runner, case, y_grad, y_grad_scales=None, start=None, **changes):
    """All gradients. With `start`, those of w1 and w2 are added to that value, in float32."""
    known = case.arguments | changes
    known |= run_pass(runner, "moe_experts_fprop", known)
    known |= {"y_grad": y_grad, "y_grad_scales": y_grad_scales, "lora_trains": True}
    lora = known.get("w1_lora_a") is not None
    unused = {} if lora else {"x": None, "lora_rows": None}
    kept = run_pass(runner, "moe_experts_dgrad", known | unused)
    grads = {n.removesuffix("_grad"): grad for n, grad in list(kept.items())[:8] if grad.size}
    dense = known["expert_ids"] is None
    for name, tokens, rows in (("w1", "x", "hidden_grad"), ("w2", "y_grad", "activated")):
        dtype = known[name].dtype if start is None else np.float32
        grads[name] = runner.run(
            "moe_experts_wgrad",
            {
                "tokens": known[tokens],
                "token_scales": known[f"{tokens}_scales"],
                "kept": kept[rows],
                "kept_scales": kept[f"{rows}_scales"],
                "pair_rows": None if dense else known["pair_rows"],
                "counts": None if dense else known["counts"],
                "out": np.full(known[name].shape, np.nan if start is None else start, dtype),
                "recipe": "none" if lora else known["recipe"],
                "num_rows": len(known["hidden"]),
                "tokens_first": name == "w1",
                "accumulate": start is not None,
            },
        )["weight_grad"]
    return grads, known


def assert_gradients_match(case, grads, known):
    wide = {n: v.astype(np.float64) if reference.is_float(v) else v for n, v in known.items()}
    expected = {name: grad for name, grad in experts.gradients(**wide).items() if grad.size}
    assert grads.keys() == expected.keys()
    for name, grad in grads.items():
        reference.assert_close(OP, case.arguments, grad, expected[name], name)


@pytest.mark.parametrize(
    ("changes", "y"),
    [
        # The gate is 40 + 2, where every sigmoid is 1, and up is -3 + 1.
        ({"activation": "swiglu"}, 0.5 * (42 * -2 + 10)),
        ({"activation": "geglu"}, 0.5 * (42 * -2 + 10)),
        ({"activation": "swiglu", "limit": 30.0}, 0.5 * (30 * -2 + 10)),
        ({"activation": "gpt_oss", "limit": 1.5, "alpha": 20.0}, 0.5 * (1.5 * (-1.5 + 1) + 10)),
        ({"activation": "relu2", "w1": f32([[[3]]]), "b1": f32([[1]])}, 0.5 * (16 + 10)),
        ({"activation": "swiglu", "weigh_input": True, "b1": f32([]), "b2": f32([])}, 20 * -1.5),
    ],
)
def test_worked_examples(runner, changes, y):
    case = layer("geglu", "float32").given(
        x=f32([[1]]), expert_ids=i32([[0]]), weights=f32([[0.5]])
    )
    case = case.given(w1=f32([[[40, -3]]]), b1=f32([[2, 1]]), w2=f32([[[1]]]), b2=f32([[10]]))
    assert_literal(runner.run(OP, case.given(**changes).arguments), {"y": y})


@each_form
@each_path
def test_each_form_on_each_path_whole_and_in_steps(c_runner, form, dtype, fp8, hidden, width):
    case = layer(form, dtype, fp8, hidden, width)
    # Rounding moves values across a clamp, which finite differences of exact values cannot follow.
    smooth = dtype == "float32" or not case.attrs["limit"]
    whole = case.check_grad(c_runner, slope_factor=1.0 if smooth else None)
    y_grad = case.output_grads({"y": case.inputs["x"]})["y"]
    steps = {n: g.astype(whole[n].dtype) for n, g in in_steps(c_runner, case, y_grad)[0].items()}
    assert_same_bits(steps, {name: whole[name] for name in steps})
    assert len(steps) == sum(grad.size > 0 for grad in whole.values())


def test_the_last_fp8_wgrad_in_halves_has_the_bits_of_a_whole_one(c_runner):
    case = layer("geglu", fp8=True, hidden=512, tokens=60)
    y_grad = case.output_grads({"y": case.inputs["x"]})["y"]
    in_halves = c_runner.run_autograd(OP, case.arguments, {"y": y_grad})["w2"]
    whole = in_steps(c_runner, case, y_grad)[0]["w2"].astype(in_halves.dtype)
    assert whole.any()
    assert_same_bits({"w2": in_halves}, {"w2": whole})


@pytest.mark.parametrize("fp8", [False, True])
def test_the_wgrad_step_adds_to_a_main_grad(c_runner, fp8):
    case = layer("geglu", fp8=fp8)
    y_grad = case.output_grads({"y": case.inputs["x"]})["y"]
    (onto_0, known), (onto_3, _) = (in_steps(c_runner, case, y_grad, start=s) for s in (0, 3))
    assert_gradients_match(case, onto_0, known)
    for name in ("w1", "w2"):
        np.testing.assert_array_equal(onto_3[name], onto_0[name] + np.float32(3))


@pytest.mark.parametrize("form", ["gpt_oss", "relu2", "llama4"])
@pytest.mark.parametrize(
    ("dtype", "fp8", "rank"),
    [
        ("float32", False, 3),
        ("bfloat16", False, 16),
        ("float16", False, 72),
        ("bfloat16", False, 40),
        ("bfloat16", False, 4),
        ("bfloat16", True, 8),
    ],
)
def test_lora(c_runner, form, dtype, fp8, rank):
    case = layer(form, dtype, fp8, hidden=136, width=200)
    lora = adapters(case, rank) | {"lora_scale": 0.5}
    y_grad = case.output_grads({"y": case.inputs["x"]})["y"]
    grads, known = in_steps(c_runner, case, y_grad, **lora)
    assert_gradients_match(case, grads, known)
    assert_same_bits(inference(case, **lora).check_output(c_runner), {"y": known["y"]})


@pytest.mark.parametrize("rank", [4, 16])
def test_lora_joins_each_half_of_narrow_experts_gradient(c_runner, rank):
    case = layer("geglu", hidden=512, width=40, tokens=200)
    y_grad = case.output_grads({"y": case.inputs["x"]})["y"]
    assert_gradients_match(case, *in_steps(c_runner, case, y_grad, **adapters(case, rank)))


@pytest.mark.parametrize(("hidden", "width"), [(256, 128), (200, 70), (512, 128)])
def test_fp8_tokens_and_gradients_go_in_as_they_are(c_runner, hidden, width):
    case = layer("gpt_oss", fp8=True, hidden=hidden, width=width)
    y_grad = case.output_grads({"y": case.inputs["x"]})["y"]
    x, dy = (
        quant.quantise(v.astype(np.float64), quant.Rule(power_of_two=True))
        for v in (case.inputs["x"], y_grad)
    )
    on_the_wire = case.given(x=x[0], x_scales=x[1].astype(np.float32))
    assert_same_bits(c_runner.run(OP, on_the_wire.arguments), case.check_output(c_runner))
    # With scales that are powers of two, bfloat16 holds the same values exactly.
    plain = case.given(x=quant.dequantise(*x).astype("bfloat16"))
    expected, known = in_steps(c_runner, plain, quant.dequantise(*dy).astype("bfloat16"))
    assert_gradients_match(plain, expected, known)
    assert_same_bits(in_steps(c_runner, on_the_wire, dy[0], dy[1].astype(np.float32))[0], expected)


@pytest.mark.parametrize("fp8", [False, True])
def test_no_tokens_in_steps(c_runner, fp8):
    case = layer("gpt_oss", fp8=fp8, tokens=0)
    grads, _ = in_steps(c_runner, case, case.inputs["x"])
    assert grads.keys() == {"w1", "w2", "b1", "b2"} and not any(g.any() for g in grads.values())


@pytest.mark.parametrize("fp8", [False, True])
def test_a_cap_on_multiprocessors_changes_no_bit(cuda_runner, fp8):
    case = layer("swiglu with biases", fp8=fp8, tokens=3000)
    y_grad = case.output_grads({"y": case.inputs["x"]})["y"]
    expected = in_steps(cuda_runner, case, y_grad)[0]
    try:
        for count in (2, 7):
            cuda_runner.library.set_num_sms(count)
            assert_same_bits(in_steps(cuda_runner, case, y_grad)[0], expected)
    finally:
        cuda_runner.library.set_num_sms(None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"activation": "gelu"}, "activation must be 'swiglu', 'gpt_oss', 'geglu' or 'relu2'"),
        ({"activation": "relu2"}, "w2 must have shape [E, I, H] = [8, 64, 24]"),
        ({"activation": "relu2", "limit": 7.0}, "limit must be None for 'relu2', but received 7"),
        ({"weigh_input": True}, "b1 must be None with weigh_input"),
        ({"b2": np.zeros((8, 25), np.float32)}, "b2 must have shape [E, H] = [8, 24]"),
        ({"shared_w1": f32([])}, "shared_ids must be None without shared_w1"),
        ({"shared_ids": None}, "shared_ids must be given with both"),
        ({"shared_ids": np.ones((37, 1), np.int32)}, "shared_ids must hold -1 or an expert"),
    ],
)
def test_bad_arguments(runner, changes, message):
    OpTest.sample(OP).given(**changes).check_raises(runner, ValueError, message)
