"""The whole router as one op. test_every_op.py and its kin have the checks that all ops get."""

import numpy as np
import pytest

from paddle_moe_ops._testing import reference
from paddle_moe_ops._testing.reference.gradients import expected_gradients
from paddle_moe_ops._testing.samples import Sampler
from tests.op_test import REGISTRY, OpTest, assert_literal, assert_same_bits, f32, i64
from tools.registry import names

OP = "moe_router"
DTYPES = ["bfloat16", "float16", "float32"]
UNGROUPED = {"num_groups": 1, "group_topk": None}
SOFTMAX = UNGROUPED | {"score_function": "softmax", "scaling_factor": 1.0}
ROUTERS = {
    "ernie": SOFTMAX | {"logit_bias": None, "norm_min": 1e-12},
    "no bias": SOFTMAX | {"bias": None},
    "bias of zeros": SOFTMAX | {"logit_bias": None},
    "not normalised": SOFTMAX | {"normalize": False},
    "deepseek_v3": {"num_groups": 8, "group_topk": 4, "sequence_loss": True},
    "grouped softmax": {"score_function": "softmax", "group_score_k": 1, "normalize": False},
    "sqrtsoftplus": UNGROUPED | {"score_function": "sqrtsoftplus", "sequence_loss": True},
    "llama4": UNGROUPED | {"rank_by_logits": True, "normalize": False},
    "no loss": SOFTMAX | {"loss_coeff": 0.0},
}


def sample(dtype="bfloat16", shape=None, **sizes):
    """`shape` is that of the tokens."""
    if shape is None:
        return OpTest.sample(OP, dtype, **sizes)
    case = OpTest.sample(OP, dtype, tokens=int(np.prod(shape)), **sizes)
    return case.given(x=case.inputs["x"].reshape(*shape, case.inputs["x"].shape[-1]))


def check(runner, case):
    """Both ops, and the gradient with the experts' share of x's added to it."""
    outputs = case.check_output(runner)
    arguments = {n: case.arguments[n] for n in names(REGISTRY[f"{OP}_infer"].arguments)[:-1]}
    inferred = runner.run(f"{OP}_infer", arguments)
    assert_same_bits(inferred, {name: outputs[name] for name in inferred})
    x = case.inputs["x"]
    link_grad = Sampler().normal(9, *x.shape, dtype=x.dtype)
    check_gradients(runner, case, outputs, case.output_grads(outputs) | {"x_link": link_grad})


def check_gradients(runner, case, outputs, output_grads):
    grads = runner.run_autograd(OP, case.arguments, output_grads)
    forward = case.arguments | outputs | {f"{name}_grad": g for name, g in output_grads.items()}
    for name, expected in expected_gradients(OP, forward).items():
        reference.assert_close(OP, case.arguments, grads[name], expected, name)


def test_a_worked_example(runner):
    case = sample("float32", experts=2, k=1).given(
        x=f32([[1, 0], [0, 1], [1, 0]]),
        weight=np.log(f32([[3, 1], [1, 4]])),
        bias=f32([1, 0]),
        load=i64([10, 20]),
        **SOFTMAX | {"logit_bias": None, "normalize": False, "loss_coeff": 1.0},
    )
    # The bias steers the choice, but not the loss's counts.
    expected = {"expert_ids": [0, 0, 0], "weights": [0.75, 0.2, 0.75], "new_load": [13, 20]}
    loss = 2 * (2 / 3 * 1.7 / 3 + 1 / 3 * 1.3 / 3)
    outputs = runner.run(OP, case.arguments)
    assert_literal(outputs, expected | {"loss_counts": [2, 1], "loss": loss})


@pytest.mark.parametrize("name", ROUTERS)
@pytest.mark.parametrize("experts", [16, 64, 128, 256])
def test_each_kind_of_router(c_runner, name, experts):
    for shape in ((), (9,), (3, 1), (2, 3, 50)):
        case = sample(shape=shape, experts=experts, k=6).given(**ROUTERS[name])
        if name == "bias of zeros":
            case = case.given(bias=np.zeros(experts, np.float32))
        check(c_runner, case)


@pytest.mark.parametrize("name", ROUTERS)
@pytest.mark.parametrize("dtype", ["bool", "int32", "int64"])
def test_padding_may_hold_anything_and_leaves_the_real_tokens_bits(c_runner, name, dtype):
    for tokens in (1, 9, 2100):
        case = OpTest.sample(f"{OP}_infer_ext", "bfloat16", tokens=tokens, experts=16, k=3)
        case = case.given(**ROUTERS[name])
        # An int64 may have a low word of 0.
        mask = (case.inputs["mask"] << (32 if dtype == "int64" else 0)).astype(dtype)
        real, x = mask != 0, case.inputs["x"].copy()
        x[~real] = np.nan
        masked = case.given(x=x, mask=mask).check_output(c_runner)
        whole = case.given(mask=None).check_output(c_runner)
        kept = ("expert_ids", "weights", "logits", "shared_weights")
        assert_same_bits(*({n: outputs[n][real] for n in kept} for outputs in (masked, whole)))


def test_nothing_but_padding_has_no_loss(c_runner):
    case = OpTest.sample(f"{OP}_infer_ext", "bfloat16")
    outputs = c_runner.run(case.op, case.arguments | {"mask": 0 * case.inputs["mask"]})
    assert outputs["loss"] == 0 and (outputs["expert_ids"] == -1).all()


@pytest.mark.parametrize("name", ROUTERS)
@pytest.mark.parametrize("shape", [(5, 40), (2, 3, 7), (700, 1)], ids=str)
def test_each_sequence_with_real_tokens_has_its_own_loss(c_runner, name, shape):
    case = OpTest.sample(f"{OP}_infer_ext", "bfloat16", tokens=int(np.prod(shape)), experts=16, k=3)
    x, mask = case.inputs["x"].reshape(*shape, -1), case.inputs["mask"].reshape(shape).copy()
    mask[1] = 0
    case = case.given(**ROUTERS[name]).given(x=x, sequence_loss=True, loss_coeff=1.0)
    case.given(mask=mask.astype(np.uint8), z_loss_coeff=0.0).check_output(c_runner)
    case.given(mask=None).check_output(c_runner)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("tokens", "hidden", "experts", "k"),
    [
        (1, 2048, 128, 8),
        (15, 4500, 61, 4),
        (64, 264, 512, 10),
        (65, 1032, 1, 1),
        (200, 520, 160, 6),
        (300, 136, 900, 20),
        (1300, 328, 8, 2),
    ],
)
def test_sizes_that_choose_other_kernels(c_runner, dtype, tokens, hidden, experts, k):
    check(c_runner, sample(dtype, tokens=tokens, hidden=hidden, experts=experts, k=k))


@pytest.mark.parametrize(
    ("tokens", "hidden", "experts"),
    [(8192, 1280, 64), (16000, 136, 72), (24576, 264, 72), (25000, 72, 8), (1500, 2560, 256)],
)
def test_sizes_that_choose_larger_tiles(c_runner, tokens, hidden, experts):
    if c_runner.on_cpu:
        pytest.skip("only a GPU has these tiles")
    case = sample(tokens=tokens, hidden=hidden, experts=experts, k=2)
    check(c_runner, case.given(**SOFTMAX, bias=None))


@pytest.mark.parametrize("experts", [3, 64])
def test_a_bias_of_zeros_lets_a_softmax_rank_where_its_scores_underflow(c_runner, experts):
    weight = np.full((1, experts), -300, np.float32)
    weight[0, [0, -1]] = 0, -200
    case = sample(tokens=1, hidden=1, experts=experts, k=2).given(**ROUTERS["bias of zeros"])
    case = case.given(x=f32([[1]]), weight=weight, bias=np.zeros(experts, np.float32))
    assert c_runner.run(OP, case.arguments)["expert_ids"].tolist() == [[0, experts - 1]]


@pytest.mark.parametrize("used", ["weights", "loss", "logits", "x_link"])
def test_the_gradient_of_one_output_alone(c_runner, used):
    case = sample("float32", tokens=70)
    outputs = c_runner.run(OP, case.arguments)
    grads = case.output_grads(outputs) | {"x_link": case.inputs["x"]}
    check_gradients(c_runner, case, outputs, {used: grads[used]})


@pytest.mark.parametrize("frozen", ["x", "weight"])
def test_a_frozen_input_gets_no_gradient(c_runner, frozen):
    check(c_runner, sample(tokens=70).given(**{f"{frozen}_trains": False}))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("tokens", [8, 2048])
def test_the_gemms_are_as_accurate_as_float32(c_runner, dtype, tokens):
    """Plain float32 sums are off by 8e-7 here, two bf16 pieces by 2e-6, and TF32 by 2e-4."""
    case, sampler = sample(dtype, tokens=tokens, hidden=2048, experts=16), Sampler()
    x, weight = sampler.normal(0, tokens, 2048, dtype=dtype), sampler.normal(1, 2048, 16) / 50
    case, grad = (
        case.given(x=x, weight=weight, logit_bias=None),
        sampler.normal(2, tokens, 16) / 1e6,
    )
    actual = c_runner.run(OP, case.arguments)
    actual |= c_runner.run_autograd(OP, case.arguments, {"logits": grad})
    x, weight, grad = (array.astype(np.float64) for array in (x, weight, grad))
    expected = {"logits": x @ weight, "weight": x.T @ grad}
    if dtype == "float32":
        expected["x"] = grad @ weight.T
    for name, right in expected.items():
        assert np.linalg.norm(actual[name] - right) < 6e-7 * np.linalg.norm(right), name


@pytest.mark.parametrize("tokens", [5, 70])
def test_a_token_that_is_not_finite_spoils_no_other(c_runner, tokens):
    case = sample(tokens=tokens, experts=64)
    x = case.inputs["x"].copy()
    x[1, 0], x[3, 5] = np.nan, np.inf
    clean, spoilt = (
        c_runner.run(OP, case.given(x=rows).arguments) for rows in (case.inputs["x"], x)
    )
    others = np.isfinite(x.astype(np.float32)).all(1)
    for name in ("expert_ids", "weights", "logits"):
        np.testing.assert_array_equal(spoilt[name][others], clean[name][others])
    assert not np.isfinite(spoilt["logits"][~others]).any() and np.isnan(spoilt["loss"])
    assert all(len(set(ids) & set(range(64))) == 3 for ids in spoilt["expert_ids"])


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_past_2_to_the_31_elements(c_runner, dtype):
    """Repeated tokens repeat the results, and multiply the weight's gradient."""
    case = sample(dtype, tokens=256, hidden=2048).given(loss_coeff=0.0, logit_bias=None)
    repeats, memory = 3 if c_runner.on_cpu else 4100, c_runner.memory
    outputs = case.check_output(c_runner)
    backward = case.raw_gradient(outputs).given(x_link_grad=case.inputs["x"])

    def repeated(test):
        arguments = c_runner.upload(test.arguments)
        for name, array in test.inputs.items():
            if np.shape(array)[:1] == (256,):
                arguments[name] = memory.tile(arguments[name], [repeats, 1])
        return c_runner.library.call(test.op, **arguments)

    last = c_runner.download({"logits": repeated(case)["logits"][-256:]})
    assert_same_bits(last, {"logits": outputs["logits"]})
    grads, expected = repeated(backward), backward.reference()
    for name, actual, factor in (
        ("x_grad", grads["x_grad"][-256:], 1),
        ("weight_grad", grads["weight_grad"], repeats),
    ):
        actual = memory.download(actual)
        reference.assert_close(OP, case.arguments, actual, factor * expected[name], name, 4)
