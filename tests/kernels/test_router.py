"""The routers and their losses, beyond the checks that every op gets."""

import numpy as np
import pytest

from tests.op_test import OpTest, assert_literal, assert_same_bits, f32, i64

each_function = pytest.mark.parametrize("function", ["softmax", "sigmoid", "sqrtsoftplus"])
PLAIN = {"bias": None, "num_groups": 1, "group_topk": None, "scaling_factor": 1.0}


def route(logits, k, **changes):
    case = OpTest.sample("moe_route").given(**PLAIN, score_function="softmax")
    return case.given(logits=f32(logits), k=k, **changes)


def logits_of(scores):
    return np.log(np.divide(scores, np.subtract(1, scores)))


def test_ernie_by_hand(runner):
    case = route(np.log([[1, 2, 3, 4], [4, 3, 2, 1]]), 2, bias=f32([0.25, 0, 0, 0]))
    expected = {
        "expert_ids": [[3, 0], [0, 1]],
        "weights": [[0.8, 0.2], [4 / 7, 3 / 7]],
        "counts": [2, 1, 0, 1],
    }
    assert_literal(case.check_output(runner), expected)
    assert_literal(
        case.given(normalize=False).check_output(runner), {"weights": [0.4, 0.1, 0.4, 0.3]}
    )


def test_deepseek_by_hand(runner):
    """The best expert is in a group that loses, and the bias steers without weighing."""
    scores = [[0.9, 0.1, 0.1, 0.6, 0.5, 0.4]]
    case = route(
        logits_of(scores),
        2,
        score_function="sigmoid",
        num_groups=2,
        group_topk=1,
        scaling_factor=2.5,
        bias=f32([0, 0, 0, 0, 0, 0.15]),
    )
    assert_literal(case.check_output(runner), {"expert_ids": [3, 5], "weights": [1.5, 1.0]})
    assert_literal(case.given(group_score_k=1).check_output(runner), {"expert_ids": [0, 1]})


@pytest.mark.parametrize("groups", [2, 8])
def test_an_excluded_expert_never_beats_a_kept_one(runner, groups):
    bias = np.repeat(f32([-3] * (groups - 1) + [-2]), 4)
    bias[-1] = -np.inf
    case = route(
        np.zeros((1, 4 * groups)),
        4,
        score_function="sigmoid",
        num_groups=groups,
        group_topk=1,
        bias=bias,
    )
    assert_literal(case.check_output(runner), {"expert_ids": range(4 * groups - 4, 4 * groups)})


@each_function
@pytest.mark.parametrize(
    ("experts", "k", "groups", "kept"), [(384, 6, 1, 1), (256, 8, 8, 4), (256, 40, 16, 3)]
)
def test_ties_go_to_the_lower_expert_and_group(runner, function, experts, k, groups, kept):
    case = route(
        np.zeros((3, experts)), k, score_function=function, num_groups=groups, group_topk=kept
    )
    assert (case.check_output(runner)["expert_ids"] == np.arange(k)).all()
    few_values = np.random.default_rng(0).integers(0, 3, (50, experts)) * (
        groups == 1 or np.arange(experts) % 3 == 0
    )
    case.given(logits=f32(few_values)).check_output(runner)


@each_function
@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    ("experts", "k", "groups", "kept", "scored"),
    [
        (64, 6, 1, 1, 2),
        (256, 8, 8, 4, 2),
        (160, 6, 8, 3, 1),
        (96, 20, 8, 2, 12),
        (60, 4, 5, 2, 3),
        (32, 3, 32, 5, 2),
        (3, 3, 1, 1, 2),
    ],
)
def test_every_mode(runner, function, biased, normalize, experts, k, groups, kept, scored):
    case = OpTest.sample("moe_route", tokens=70, experts=experts, k=k)
    case = case.given(
        score_function=function,
        normalize=normalize,
        num_groups=groups,
        group_topk=kept,
        group_score_k=scored,
    )
    (case if biased else case.given(bias=None)).check(runner)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    ("experts", "k"),
    [(1, 1), (160, 8), (384, 8), (512, 10), (1024, 32), (1025, 9), (4096, 70), (20000, 3)],
)
def test_any_number_of_experts(runner, dtype, experts, k):
    sizes = {"tokens": 19, "experts": experts, "k": k}
    for op in ("moe_route", "te_topk", "te_aux_scores", "moe_sequence_aux_loss"):
        OpTest.sample(op, dtype, **sizes).check(runner)


@pytest.mark.parametrize("op", ["moe_route", "te_topk", "te_aux_scores"])
def test_misaligned_logits_of_a_vector_width(c_runner, op):
    OpTest.sample(op, "bfloat16", experts=64).check(c_runner, shift=1)


@pytest.mark.parametrize("op", ["moe_route", "te_topk", "te_aux_scores", "moe_sequence_aux_loss"])
def test_leading_dimensions(runner, op):
    logits = f32(np.random.default_rng(0).standard_normal((2, 3, 5, 8)))
    OpTest.sample(op).given(logits=logits).check(runner)


@each_function
def test_scores_are_accurate_over_the_whole_range(runner, function):
    z = f32(np.concatenate([np.linspace(-80, 80, 4001), [1e-30, 19.999, 20, 20.001]]))
    logits = np.stack([z, np.zeros_like(z)], 1) if function == "softmax" else z[:, None]
    case = route(logits, logits.shape[1], score_function=function, normalize=False)
    np.testing.assert_allclose(
        runner.run(case.op, case.arguments)["weights"], case.reference()["weights"], rtol=4e-7
    )


@each_function
def test_extreme_logits_give_finite_weights_and_gradients(runner, function):
    logits = [[-1e30, 1e30, -300, 300], [-300, -200, -1e4, -250], [-np.inf, 0, 1, -np.inf]]
    case = route(logits, 3, score_function=function)
    outputs = runner.run(case.op, case.arguments)
    grads = runner.run_autograd(case.op, case.arguments, case.output_grads(outputs))
    assert np.isfinite(outputs["weights"]).all() and np.isfinite(grads["logits"]).all()


@each_function
def test_the_floor_of_the_sum(runner, function):
    case = OpTest.sample("moe_route").given(score_function=function, **PLAIN)
    case.given(norm_min={"softmax": 0.7, "sigmoid": 2.1, "sqrtsoftplus": 3.3}[function]).check(
        runner
    )


def special_logits(experts):
    logits = f32(np.random.default_rng(0).standard_normal((9, experts)))
    logits[1], logits[3], logits[5, 2], logits[7, [1, 6]] = np.nan, -np.inf, np.nan, np.inf
    return logits


@each_function
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"bias": np.zeros(64, "float32")},
        {"num_groups": 8, "group_topk": 2},
        {"num_groups": 4, "group_topk": 2},
    ],
)
def test_nan_and_infinite_logits(runner, function, changes):
    case = route(special_logits(64), 4, score_function=function, **changes)
    outputs, expected = runner.run(case.op, case.arguments), case.reference()
    np.testing.assert_array_equal(outputs["expert_ids"], expected["expert_ids"])
    assert all(len(set(ids)) == 4 for ids in outputs["expert_ids"].tolist())
    assert np.isnan(outputs["weights"][[1, 5]]).all() and np.isfinite(outputs["weights"][::2]).all()


@each_function
@pytest.mark.parametrize(("experts", "k", "groups"), [(64, 6, 1), (256, 8, 8), (60, 12, 5)])
def test_cuda_gives_the_bits_of_the_cpu_among_near_ties(
    cuda_runner, make_runner, function, experts, k, groups
):
    generator = np.random.default_rng(0)
    logits = f32(
        generator.standard_normal((2000, 1)) * 4
        + generator.standard_normal((2000, experts)) * np.logspace(-7, 0, 2000)[:, None]
    )
    bias = f32(generator.standard_normal(experts) * 1e-8)
    for case in (
        route(
            logits,
            k,
            score_function=function,
            bias=bias,
            num_groups=groups,
            group_topk=(groups + 1) // 2,
        ),
        route(logits, k, score_function=function),
        OpTest.sample("te_aux_scores").given(logits=logits, topk=k, score_function=function),
    ):
        assert_same_bits(
            cuda_runner.run(case.op, case.arguments),
            make_runner("c-cpu").run(case.op, case.arguments),
        )


@each_function
@pytest.mark.parametrize("pre", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("experts", "k", "groups", "kept"),
    [(32, 1, None, None), (32, 4, 8, None), (128, 16, 8, 4), (1024, 32, 8, 4), (36, 6, 6, 2)],
)
def test_te_modes(runner, function, pre, dtype, experts, k, groups, kept):
    case = OpTest.sample("te_topk", dtype, experts=experts, k=k)
    bias = None if function == "softmax" else f32(np.linspace(0, 0.2, experts))
    case = case.given(
        score_function=function,
        use_pre_softmax=pre,
        num_groups=groups,
        group_topk=kept,
        expert_bias=bias,
        bitmap=pre,
    )
    case.check_grad(runner, slope_factor=1.0 if dtype == "float32" else None)


def test_te_by_hand(runner):
    case = OpTest.sample("te_topk").given(
        logits=f32(np.log([[1, 4, 2, 3]])), topk=2, scaling_factor=2.0
    )
    assert_literal(
        case.check_output(runner), {"probs": [0, 0.8, 0, 0.6], "routing_map": [0, 1, 0, 1]}
    )
    post = case.given(use_pre_softmax=False, bitmap=True)
    assert_literal(
        post.check_output(runner), {"probs": [0, 8 / 7, 0, 6 / 7], "routing_map": [0b1010]}
    )
    assert_literal(
        case.given(score_function="sigmoid", topk=1).check_output(runner), {"probs": [0, 1.6, 0, 0]}
    )


@each_function
def test_the_sequence_loss_is_the_te_loss_of_each_sequence(runner, function):
    case = OpTest.sample("moe_sequence_aux_loss", tokens=300, experts=32).given(
        score_function=function
    )
    case.check_grad(runner)
    losses = []
    for logits in case.inputs["logits"]:
        scores = OpTest.sample("te_aux_scores").given(
            logits=logits, score_function=function, bitmap=False
        )
        scores.check_grad(runner)
        chosen, probs = scores.check_output(runner).values()
        loss = OpTest.sample("te_aux_loss", tokens=300, experts=32).given(
            probs=probs, tokens_per_expert=chosen.sum(0), coeff=case.attrs["coeff"]
        )
        losses.append(loss.check_output(runner)["loss"])
    np.testing.assert_allclose(case.check_output(runner)["loss"], np.mean(losses), rtol=1e-6)


def test_the_sequence_loss_by_hand(runner):
    logits = f32(logits_of([[[0.6, 0.2], [0.75, 0.25]], [[0.6, 0.2], [0.1, 0.3]]]))
    case = OpTest.sample("moe_sequence_aux_loss").given(logits=logits, k=1, coeff=1.0)
    assert_literal(case.check_output(runner), {"loss": [(1.5 + 1) / 2]})
    assert_literal(case.given(logits=logits[:0]).check_output(runner), {"loss": [0]})


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
def test_counts_of_any_dtype(runner, dtype):
    update = OpTest.sample("moe_update_bias").given(
        bias=f32([1, 1, 1]), load=np.array([1, 2, 3], dtype)
    )
    assert_literal(update.check_output(runner), {"new_bias": [1.25, 1, 0.75]})
    loss = OpTest.sample("te_aux_loss", "float16")
    counts = loss.inputs["tokens_per_expert"].astype(dtype)
    loss.given(tokens_per_expert=counts, total_num_tokens_tensor=np.array(500, dtype)).check(runner)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_the_aux_loss_takes_16_bit_counts(runner, dtype):
    loss = OpTest.sample("te_aux_loss", dtype)
    loss.given(tokens_per_expert=loss.inputs["tokens_per_expert"].astype(dtype)).check(runner)


def test_the_bias_update_sees_a_difference_of_one_in_a_huge_load(runner):
    update = OpTest.sample("moe_update_bias").given(
        bias=f32([0, 0, 0]), load=i64([0, 1, 2]) + 2**40
    )
    assert_literal(update.check_output(runner), {"new_bias": [0.25, 0, -0.25]})


@pytest.mark.parametrize(
    ("op", "changes", "message"),
    [
        ("moe_route", {"k": 9}, "k must be at most the number of experts E = 8, but received 9"),
        ("moe_route", {"k": 0}, "k must be at least 1"),
        (
            "moe_route",
            {"k": 5},
            "k must be at most the experts in the kept groups = 4, but received 5",
        ),
        (
            "moe_route",
            {"num_groups": 3},
            "num_groups must divide the number of experts E = 8, but received 3",
        ),
        ("moe_route", {"num_groups": 0}, "num_groups must be at least 1"),
        (
            "moe_route",
            {"group_topk": 5},
            "group_topk must be at most num_groups = 4, but received 5",
        ),
        ("moe_route", {"group_topk": None}, "group_topk must be given with num_groups = 4"),
        ("moe_route", {"group_score_k": 0}, "group_score_k must be at least 1"),
        (
            "moe_route",
            {"score_function": "relu"},
            "'softmax', 'sigmoid' or 'sqrtsoftplus', but received 'relu'",
        ),
        ("moe_route", {"norm_min": -1.0}, "norm_min must be at least 0"),
        ("moe_route", {"scaling_factor": float("nan")}, "scaling_factor must be finite"),
        ("moe_route", {"logits": f32(1)}, "logits must have shape [..., E], but received []"),
        ("moe_sequence_aux_loss", {"logits": f32([1, 2, 3])}, "logits must have shape [..., L, E]"),
        ("moe_update_bias", {"rate": -0.5}, "rate must be at least 0"),
        (
            "te_topk",
            {"expert_bias": np.zeros(8, "float32")},
            "expert_bias must be None with score_function 'softmax'",
        ),
        ("te_topk", {"group_topk": 1}, "num_groups must be given with group_topk = 1"),
        (
            "te_topk",
            {"num_groups": 4, "group_topk": 2},
            "group_topk must divide topk = 3, but received 2",
        ),
        ("te_aux_scores", {"topk": 9}, "topk must be at most the number of experts E = 8"),
        (
            "te_aux_loss",
            {"num_experts": 5},
            "probs must have a multiple of num_experts = 5 columns, but has 16",
        ),
        ("te_aux_loss", {"total_num_tokens": -1}, "total_num_tokens must be at least 0"),
    ],
)
def test_bad_argument(runner, op, changes, message):
    OpTest.sample(op).given(**changes).check_raises(runner, ValueError, message)
