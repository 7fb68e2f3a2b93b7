"""Shared experts: dense rows, whose result joins the routed experts' per-token sum."""

import numpy as np
import pytest

from tests.kernels.test_experts_forms import adapters, each_path, in_steps, inference, layer
from tests.op_test import assert_literal, assert_same_bits, f32, i32

NONE = f32([])


def with_shared(kind, form="swiglu with biases", *path, tokens=450):
    case = layer(form, *path, tokens=tokens, shared=True)
    kinds = {
        "plain": {"shared_ids": None, "shared_weights": NONE, "shared_b1": NONE, "shared_b2": NONE},
        "biases": {"shared_ids": None, "shared_weights": NONE},
        "gate": {"shared_ids": None, "shared_b2": NONE},
        "padding": {},
    }
    return case.given(**kinds[kind])


def alone(case):
    """The shared experts, in the routed ones' place."""
    own = {n.removeprefix("shared_"): v for n, v in case.inputs.items() if n.startswith("shared_")}
    return case.given(expert_ids=own.pop("ids"), weigh_input=False, **own)


def test_the_sum_is_rounded_once(runner):
    # The gates are 64, where the sigmoid is 1, so each expert gives its w2. bfloat16 has no 257.
    def bf16(values):
        return np.array(values, "bfloat16")

    w1 = [[64, 1 / 64]]
    case = with_shared("plain", "llama4").given(weigh_input=False, x=bf16([[1]]))
    case = case.given(expert_ids=i32([[0, 1]]), weights=f32([[1, 1]]), w1=bf16([w1, w1]))
    case = case.given(w2=bf16([[[256]], [[1]]]), shared_w1=bf16([w1]), shared_w2=bf16([[[1]]]))
    for call in (case, inference(case)):
        assert_literal(runner.run(call.op, call.arguments), {"y": 258})


@pytest.mark.parametrize("kind", ["plain", "biases", "gate", "padding"])
@each_path
def test_as_one_op_in_steps_and_in_inference(c_runner, kind, dtype, fp8, hidden, width):
    case = with_shared(kind, "swiglu with biases", dtype, fp8, hidden, width)
    whole = case.check_grad(c_runner)
    y = c_runner.run(case.op, case.arguments)["y"]
    assert_same_bits(inference(case).check_output(c_runner), {"y": y})
    y_grad = case.output_grads({"y": y})["y"]
    shared, known = in_steps(c_runner, alone(case), y_grad)
    assert_same_bits({"y": in_steps(c_runner, case, y_grad, addend=known["y"])[1]["y"]}, {"y": y})
    steps = in_steps(c_runner, case, y_grad, addend=shared.pop("x"))[0]
    steps |= {f"shared_{name}": grad for name, grad in shared.items()}
    steps = {name: grad.astype(whole[name].dtype) for name, grad in steps.items()}
    assert_same_bits(steps, {name: whole[name] for name in steps})
    assert len(steps) == sum(grad.size > 0 for grad in whole.values())


@pytest.mark.parametrize("form", ["relu2", "llama4"])
@pytest.mark.parametrize("fp8", [False, True])
def test_dense_rows_with_lora_give_the_bits_of_routed_ones(c_runner, form, fp8):
    case = with_shared("gate", form, "bfloat16", fp8, 136, 200)
    lora = adapters(case, 16) | adapters(case, 16, "shared_")
    inference(case, lora_scale=2.0, **lora).check_output(c_runner)
    dense, y_grad = alone(case), case.output_grads({"y": case.inputs["x"]})["y"]
    routed = dense.given(expert_ids=np.zeros((450, 1), np.int32))
    assert_same_bits(
        *(in_steps(c_runner, c, y_grad, **adapters(c, 16))[0] for c in (dense, routed))
    )


@pytest.mark.parametrize("fp8", [False, True])
def test_the_sum_joins_each_half_of_narrow_experts_gradient(c_runner, fp8):
    with_shared("plain", "geglu", "bfloat16", fp8, 512, 128, tokens=600).check_grad(c_runner)


@pytest.mark.parametrize("tokens", [1, 128, 129, 700])
def test_tiles_of_each_height(c_runner, tokens):
    with_shared("plain", "geglu", "bfloat16", False, 72, 136, tokens=tokens).check_grad(c_runner)


def test_with_no_routed_row_the_shared_experts_remain(c_runner):
    case = with_shared("gate", tokens=9)
    case = case.given(expert_ids=np.full((9, 2), -1, np.int32), max_rows=0)
    assert case.check_grad(c_runner)["x"].all()


@pytest.mark.parametrize("leading", [(), (2, 3)])
def test_tokens_of_any_rank(runner, leading):
    case = with_shared("gate", tokens=int(np.prod(leading)))
    case = case.given(
        **{
            n: case.inputs[n].reshape(*leading, -1)
            for n in ("x", "expert_ids", "weights", "shared_weights")
        }
    )
    assert case.check_grad(runner)["x"].shape == (*leading, 128)
    assert inference(case).check_output(runner)["y"].shape == (*leading, 128)


@pytest.mark.parametrize("tokens", [3, 130])
def test_inference_weighs_the_shared_bias_without_ids(c_runner, tokens):
    case = with_shared("padding", "swiglu with biases", "bfloat16", False, 64, 32, tokens=tokens)
    all_ids = inference(case, shared_ids=np.zeros((tokens, 1), np.int32))
    assert all_ids.inputs["shared_weights"].size and all_ids.inputs["shared_b2"].size
    no_ids = c_runner.run(all_ids.op, all_ids.arguments | {"shared_ids": None})
    assert_same_bits(no_ids, all_ids.check_output(c_runner))


@pytest.mark.parametrize("tokens", [3, 130])
@pytest.mark.parametrize(
    ("given", "dtype", "in_gemms", "fp8"),
    [
        ("float32", "bfloat16", "bfloat16", False),
        ("float32", "float16", "float16", False),
        ("bfloat16", "float16", "float16", True),
        ("float32", "float32", "bfloat16", True),
    ],
)
def test_inference_casts_x_and_y_itself(c_runner, tokens, given, dtype, in_gemms, fp8):
    case = inference(with_shared("gate", "geglu", in_gemms, fp8, 128, 128, tokens=tokens))
    x = np.random.default_rng(0).standard_normal((tokens, 128)).astype(given)
    expected = case.given(x=x.astype(in_gemms)).check_output(c_runner)["y"].astype(dtype)
    cast = c_runner.run(case.op, case.arguments | {"x": x, "dtype": dtype})
    assert_same_bits(cast, {"y": expected})
