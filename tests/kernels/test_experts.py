"""The fused expert layer, beyond what every op is checked for."""

import numpy as np
import pytest

from paddle_moe_ops._testing.reference import experts, quant
from paddle_moe_ops._testing.reference.swiglu import weighted_swiglu, weighted_swiglu_backward
from tests.op_test import OpTest, assert_literal, assert_same_bits, f32, i32

OP = "moe_experts"
PARTS = ("codes", "scales", "codes_t", "scales_t")
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])


def routed(routing, dtype="bfloat16", **sizes):
    case = OpTest.sample(OP, dtype, **{"tokens": 300, "experts": 6, "k": 2} | sizes)
    shape, count = case.inputs["expert_ids"].shape, len(case.inputs["w1"])
    rng = np.random.default_rng(1)
    ids = {
        "balanced": np.arange(np.prod(shape)).reshape(shape) % count,
        "skewed": np.where(rng.random(shape) < 0.9, count - 1, rng.integers(0, 2, shape)),
        "sparse": np.where(rng.random(shape) < 0.9, -1, rng.integers(0, count, shape)),
        "none": np.full(shape, -1),
    }
    return case.given(expert_ids=ids[routing].astype(np.int32))


each_routing = pytest.mark.parametrize("routing", ["balanced", "skewed", "sparse", "none"])


def test_worked_example(runner):
    """Gates of 0 and 40 make silu 0 and 40."""
    case = OpTest.sample(OP).given(
        x=f32([[1, 0], [0, 1], [1, 1]]),
        expert_ids=i32([[1, 0], [1, 1], [-1, -1]]),
        weights=f32([[0.5, 2], [0.25, 0.75], [9, 9]]),
        w1=f32([[[40, 1], [0, 5]], [[40, 3], [40, -1]]]),
        w2=f32([[[1, 0]], [[0, 0.5]]]),
    )
    expected = {"y": [[80, 30], [0, -20], [0, 0]], "pair_rows": [1, 0, 2, 3, -1, -1]}
    assert_literal(runner.run(OP, case.arguments), expected | {"counts": [1, 3]})


@each_dtype
@each_routing
def test_routings(runner, routing, dtype):
    case = routed(routing, dtype, hidden=136, expert_width=72)
    grads = case.check_grad(runner)
    ids = case.inputs["expert_ids"]
    unused = np.setdiff1d(np.arange(6), ids)
    assert not grads["w1"][unused].any() and not grads["w2"][unused].any()
    assert not grads["weights"][ids < 0].any() and not grads["x"][(ids < 0).all(1)].any()


@pytest.mark.sweep
@pytest.mark.parametrize(("hidden", "width"), [(1, 1), (7, 33), (769, 5), (256, 384), (1024, 8)])
def test_widths(runner, hidden, width):
    routed("skewed", hidden=hidden, expert_width=width, tokens=150).check_grad(runner)


def of_every_height(dtype, hidden, width, most=5000):
    counts = np.random.default_rng(0).permutation([*range(0, 272, 15), 128, 129, 256, 2000, most])
    ids = np.random.default_rng(1).permutation(np.repeat(np.arange(len(counts)), counts))
    sizes = {"tokens": len(ids), "experts": len(counts), "k": 1, "expert_width": width}
    case = OpTest.sample(OP, dtype, hidden=hidden, **sizes)
    return case.given(expert_ids=ids[:, None].astype(np.int32))


@pytest.mark.parametrize(("dtype", "hidden", "width"), [("bfloat16", 64, 648), ("float16", 520, 8)])
def test_tiles_of_every_height_follow_each_other(cuda_runner, dtype, hidden, width):
    """Hopper finishes one tile during the next, whether that is quicker or slower."""
    of_every_height(dtype, hidden, width).check_grad(cuda_runner)


def test_a_nan_stays_with_its_token_and_expert(runner):
    case = routed("balanced")
    clean = runner.run(OP, case.arguments)
    x, weights, ids = (case.inputs[name].copy() for name in ("x", "weights", "expert_ids"))
    x[0], ids[1], weights[1] = np.nan, -1, np.nan
    case = case.given(x=x, weights=weights, expert_ids=ids)
    y = runner.run(OP, case.arguments)["y"]
    assert np.isnan(y[0]).all() and not y[1].any() and (y[2:] == clean["y"][2:]).all()
    grads = runner.run_autograd(OP, case.arguments, case.output_grads(clean))
    assert np.isfinite(grads["w1"]).all((1, 2)).tolist() == [False] * 2 + [True] * 4
    assert np.isfinite(grads["x"][1:]).all() and np.isfinite(grads["weights"][1:]).all()


def test_max_rows_changes_only_the_size_of_hidden(runner):
    case = routed("sparse")
    needed = int((case.inputs["expert_ids"] >= 0).sum())
    full, bounded = (runner.run(OP, case.given(max_rows=n).arguments) for n in (10**12, needed))
    assert len(full["hidden"]) == 600
    assert_same_bits(bounded, full | {"hidden": full["hidden"][:needed]})
    case.given(max_rows=needed).check_grad(runner)
    routed("none").given(max_rows=0).check_grad(runner)


def test_pairs_past_max_rows_and_bad_ids(runner):
    case = routed("balanced", tokens=3).given(max_rows=4)
    case.check_raises(runner, ValueError, "max_rows must cover the 6 pairs")
    for bad in (6, -2):
        wild = case.given(expert_ids=i32([[0, 1], [2, 3], [bad, -1]]))
        wild.check_raises(runner, ValueError, f"an expert in [0, 6), but holds {bad} for token 2")


@pytest.mark.parametrize("frozen", [["x"], ["w1"], ["w2"], ["x", "w1"], ["x", "w1", "w2"]], ids=str)
@pytest.mark.parametrize("float8", [False, True])
def test_a_gradient_that_is_not_wanted_leaves_the_others_alone(c_runner, frozen, float8):
    case = routed("skewed", expert_width=128)
    case = with_fp8(case) if float8 else case
    y_grad = case.output_grads(c_runner.run(OP, case.arguments))
    expected = c_runner.run_autograd(OP, case.arguments, y_grad)
    case = case.given(**{f"{name}_trains": False for name in frozen})
    expected |= {name: np.zeros(0, expected[name].dtype) for name in frozen}
    assert_same_bits(c_runner.run_autograd(OP, case.arguments, y_grad), expected)


def with_fp8(case):
    return case.given(
        **{
            f"{name}_{part}": array
            for name in ("w1", "w2")
            for part, array in zip(
                PARTS, quant.fp8_weight_quant(case.inputs[name].astype(np.float64), "block")
            )
        }
    )


def through_float8(values, height=1):
    codes, scales = quant.quantise(values, quant.Rule(power_of_two=True), height)
    return codes.astype(np.float64) * quant.per_element(scales, codes, height)


def by_the_recipe(case, y_grad):
    """DeepSeek-V3's recipe in float64, with a rounding wherever it stores a value."""
    x, weights, w1, w2 = (case.inputs[n].astype(np.float64) for n in ("x", "weights", "w1", "w2"))
    y, grads = np.zeros(x.shape), [np.zeros(a.shape) for a in (x, weights, w1, w2)]

    def stored(values):
        return values.astype("bfloat16").astype(np.float64)

    for e in range(len(w1)):
        tokens, slots = np.nonzero(case.inputs["expert_ids"] == e)
        if not len(tokens):
            continue
        up, down = through_float8(w1[e], 128), through_float8(w2[e], 128)
        p, rows, out_grad = weights[tokens, slots], x[tokens], y_grad[tokens].astype(np.float64)
        hidden = stored(through_float8(rows) @ up)
        (activated,) = weighted_swiglu(hidden, p)
        np.add.at(y, tokens, through_float8(activated) @ down)
        inner_grad = stored(through_float8(out_grad) @ down.T)
        hidden_grad, grads[1][tokens, slots] = weighted_swiglu_backward(hidden, p, inner_grad)
        np.add.at(grads[0], tokens, through_float8(stored(hidden_grad)) @ up.T)
        grads[2][e] = through_float8(rows.T) @ through_float8(stored(hidden_grad).T).T
        grads[3][e] = through_float8(stored(activated).T) @ through_float8(out_grad.T).T
    return [y, *grads]


def assert_near(actual, expected, error, what):
    """Row by row, so that one bad row shows. One code that rounds the other way does not,
    though it can move a row that it dominates by an eighth.
    """
    misses = np.linalg.norm(actual.astype(np.float64) - expected, axis=-1)
    sizes = np.linalg.norm(expected, axis=-1)
    bounds = 5 * error * (sizes + sizes[sizes > 0].mean() if sizes.any() else 0)
    assert (misses <= bounds).all(), (what, (misses / bounds).max(), (misses > bounds).sum())
    assert np.linalg.norm(misses) <= error * np.linalg.norm(sizes), what


@each_routing
@pytest.mark.parametrize(
    ("dtype", "hidden", "width"),
    [("bfloat16", 256, 128), ("float16", 200, 135), ("float16", 136, 384)],
)
def test_float8(runner, routing, dtype, hidden, width):
    check_float8(runner, routed(routing, dtype, hidden=hidden, expert_width=width))


@pytest.mark.parametrize(("hidden", "width"), [(16, 384), (656, 128)])
def test_float8_tiles_of_every_height_follow_each_other(cuda_runner, hidden, width):
    """Each block takes several, with one stage or more than fit, and the last half empty."""
    check_float8(cuda_runner, of_every_height("bfloat16", hidden, width, most=15000))


@each_routing
def test_float8_rows_that_fit_in_no_gradient_come_in_halves(c_runner, routing):
    check_float8(c_runner, routed(routing, tokens=1000, hidden=512, expert_width=128))


def check_float8(runner, case):
    case = with_fp8(case)
    outputs = runner.run(OP, case.arguments)
    y_grad = case.output_grads(outputs)
    actual = {"y": outputs["y"]} | runner.run_autograd(OP, case.arguments, y_grad)
    wide = {n: case.inputs[n].astype(np.float64) for n in ("x", "weights", "w1", "w2")}
    wide |= {"expert_ids": case.inputs["expert_ids"], "y_grad": y_grad["y"].astype(np.float64)}
    plain = [experts.moe_experts(**wide)[0], *experts.moe_experts_backward(**wide)]
    for (name, array), recipe, exact in zip(
        actual.items(), by_the_recipe(case, y_grad["y"]), plain
    ):
        assert_near(array, recipe, 0.012, name)
        assert_near(array, exact, 0.08, name)


def training_step(library, arguments, y_grad):
    kept = library.call(OP, **arguments)
    return {"y": kept["y"]} | library.call(f"{OP}_backward", **arguments, **kept, y_grad=y_grad)


@pytest.mark.parametrize("float8", [False, True])
def test_graph_replay_of_a_step_follows_new_routes_bit_for_bit(cuda_runner, float8):
    torch, library = cuda_runner.memory.torch, cuda_runner.library
    sizes = {"tokens": 6000, "hidden": 1280, "expert_width": 384}
    case = with_fp8(routed("none", **sizes)) if float8 else routed("none", **sizes)
    arguments = cuda_runner.upload(case.inputs) | case.attrs
    y_grad = torch.randn_like(arguments["x"])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = training_step(library, arguments, y_grad)
    for routing in ("balanced", "sparse", "skewed"):
        ids = routed(routing, tokens=sizes["tokens"]).inputs["expert_ids"]
        arguments["expert_ids"].copy_(torch.from_numpy(ids))
        expected = training_step(library, arguments, y_grad)
        assert all(tensor.any() for tensor in expected.values())
        for _ in range(20):
            graph.replay()
            assert all(torch.equal(results[name], expected[name]) for name in expected)


@pytest.mark.parametrize("float8", [False, True])
def test_rows_past_2_to_the_31_elements(cuda_runner, float8):
    """Only the last tokens have a gradient, and they fill whole blocks of each expert's rows."""
    torch, library = cuda_runner.memory.torch, cuda_runner.library
    case = routed("balanced", tokens=128, experts=2, hidden=128, expert_width=1024)
    arguments = cuda_runner.upload((with_fp8(case) if float8 else case).inputs) | case.attrs
    y_grad, copies = torch.randn_like(arguments["x"]), 2**13 + 1
    expected = training_step(library, arguments, y_grad)
    arguments |= {n: arguments[n].repeat(copies, 1) for n in ("x", "expert_ids", "weights")}
    y_grad = torch.nn.functional.pad(y_grad, (0, 0, 128 * (copies - 1), 0))
    for name, result in training_step(library, arguments, y_grad).items():
        assert torch.equal(result[-len(expected[name]) :], expected[name]), name


def test_float8_with_no_tokens(runner):
    with_fp8(routed("none", tokens=0)).check_grad(runner)


def test_capacity_drops_later_choices_and_then_later_tokens(runner):
    ids = i32([[1, 0], [0, 1], [0, -1], [0, 2]])
    case = OpTest("moe_limit_capacity", {"expert_ids": ids}, {"num_experts": 4})
    for factor, kept in [(0, [-1] * 8), (1, [1, -1, 0, 1, 0, -1, -1, 2]), (1e30, ids)]:
        assert_literal(case.given(capacity_factor=factor).check_output(runner), {"kept_ids": kept})


def test_a_capacity_that_is_a_whole_number_is_not_rounded_up(runner):
    arguments = {"expert_ids": np.zeros((100, 1), np.int32), "num_experts": 10}
    kept = runner.run("moe_limit_capacity", arguments | {"capacity_factor": 1.1})["kept_ids"]
    assert (kept == 0).sum() == 11


def test_a_masked_capacity_is_of_the_tokens_that_the_device_counts(runner):
    ids = np.int32([[-1, -1], [2, 0], [2, 1], [-1, -1], [0, 2], [2, 0]])
    arguments = {"expert_ids": ids, "num_tokens": np.int64([4]), "num_experts": 4}
    kept = runner.run("moe_limit_masked_capacity", arguments | {"capacity_factor": 1})["kept_ids"]
    assert kept.tolist() == [[-1, -1], [2, 0], [2, 1], [-1, -1], [0, -1], [-1, -1]]


def zeros(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": zeros(37, 2, 12)}, ValueError, "x must have rank 2"),
        ({"w1": zeros(8, 64, 24)}, ValueError, "w1 must have shape [E, H, 2I] = [8, 24, 24]"),
        ({"w1": zeros(24, 64)}, ValueError, "w1 must have rank 3"),
        ({"w1": zeros(8, 24, 63)}, ValueError, "w1 must have an even last size"),
        ({"w1": zeros(0, 24, 64)}, ValueError, "w1 must have E, H and I of at least 1"),
        ({"w2": zeros(8, 24, 32)}, ValueError, "[8, 32, 24], but received [8, 24, 32]"),
        ({"w2": zeros(7, 32, 24)}, ValueError, "w2 must have shape [E, I, H]"),
        ({"w2": zeros(8, 32, 24, dtype="float16")}, TypeError, "w2 must have the dtype of x"),
        ({"weights": zeros(37, 8)}, ValueError, "weights must have shape [T, K] = [37, 3]"),
        ({"expert_ids": zeros(36, 3, dtype="int32")}, ValueError, "expert_ids must have shape"),
        ({"expert_ids": zeros(37, 3)}, TypeError, "expert_ids must have dtype int32"),
        ({"max_rows": -1}, ValueError, "max_rows must be at least 0, but received -1"),
        ({"w2_scales": zeros(8, 1, 1)}, ValueError, "w2_scales must be given if and only if"),
    ],
)
def test_bad_arguments(runner, changes, error, message):
    OpTest.sample(OP).given(**changes).check_raises(runner, error, message)


def test_fp8_data_of_another_weight_are_refused(runner):
    case = with_fp8(routed("balanced"))
    swapped = case.given(w1_codes_t=case.inputs["w1_codes"])
    swapped.check_raises(runner, ValueError, "w1_codes_t must have shape that fp8_weight_quant")
