"""The expert layer for up to 64 tokens with no backward pass, which has its own GPU kernels."""

import ml_dtypes
import numpy as np
import pytest

from paddle_moe_ops._testing.reference import quant
from paddle_moe_ops._testing.samples import Sampler
from tests.kernels.test_experts_forms import FORMS, adapters, inference, layer
from tests.kernels.test_shared_experts import alone, with_shared
from tests.op_test import OpTest, assert_same_bits, f32

# The dtype, whether the weights are FP8, H and I. Tiles, chunks of K and blocks all end short.
PATHS = [("bfloat16", False, 328, 264), ("float16", False, 72, 8), ("bfloat16", True, 656, 528)]
each_path = pytest.mark.parametrize("path", [*PATHS, ("float16", True, 144, 16)], ids=str)
each_format = pytest.mark.parametrize("fp8", [False, True])
PER_TOKEN = ("x", "expert_ids", "weights", "shared_ids", "shared_weights")


def plain(fp8, dtype="bfloat16", **sizes):
    """SwiGLU without biases, as the training op takes it."""
    sampler = Sampler(dtype, **{"hidden": 144, "expert_width": 80, "experts": 5, "k": 3} | sizes)
    arguments = sampler.moe_experts_ext(fp8, "swiglu", shared=False)
    return OpTest("moe_experts_ext", {}).given(**arguments | {"b1": f32([]), "b2": f32([])})


def y_of(runner, case, **options):
    return runner.run(case.op, case.arguments, **options)["y"]


def of_tokens(case, tokens):
    given = [name for name in PER_TOKEN if case.inputs[name] is not None]
    return case.given(**{name: np.ascontiguousarray(case.inputs[name][tokens]) for name in given})


@pytest.mark.parametrize("form", FORMS)
@each_path
def test_each_form(cuda_runner, form, path):
    case = inference(layer(form, *path, tokens=64, shared=form != "geglu"))
    for tokens in (1, 64):
        of_tokens(case, slice(tokens)).check_output(cuda_runner)


@pytest.mark.parametrize("kind", ["plain", "biases", "gate", "padding"])
@pytest.mark.parametrize("tokens", [1, 21])
@each_format
def test_shared_experts_with_the_routed_ones_and_alone(cuda_runner, kind, tokens, fp8):
    case = with_shared(kind, "swiglu with biases", "bfloat16", fp8, 144, 80, tokens=tokens)
    inference(case).check_output(cuda_runner)
    absent = {name: None for name in case.inputs if name.startswith("shared_")}
    inference(alone(case), **absent).check_output(cuda_runner)


@pytest.mark.parametrize("tokens", [1, 2, 8, 9, 17, 64])
@pytest.mark.parametrize(("experts", "k"), [(1, 1), (5, 3), (70, 16)])
@each_format
def test_repeated_and_missing_ids(cuda_runner, tokens, experts, k, fp8):
    case = inference(plain(fp8, tokens=tokens, experts=experts, k=k, hidden=48, expert_width=32))
    rng = np.random.default_rng(0)
    some = rng.integers(-1, experts, (tokens, k))
    for ids in (some, np.full_like(some, experts - 1), np.where(some % 3 == 1, some, -1)):
        case.given(expert_ids=ids.astype(np.int32)).check_output(cuda_runner)


@pytest.mark.parametrize("writer", ["copy", "kernel", "another stream"])
@each_format
def test_one_token_waits_for_whatever_writes_its_ids_in_a_graph(cuda_runner, writer, fp8):
    """Its first kernel may start before earlier work has ended."""
    torch, library = cuda_runner.memory.torch, cuda_runner.library
    case = inference(plain(fp8, tokens=1))
    arguments = cuda_runner.upload(case.inputs) | case.attrs
    ids, side = arguments["expert_ids"], torch.cuda.Stream()
    source, graph = ids.clone(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        main = torch.cuda.current_stream()
        side.wait_stream(main)
        with torch.cuda.stream(side if writer == "another stream" else main):
            ids.copy_(source) if writer == "copy" else torch.add(source, 0, out=ids)
        main.wait_stream(side)
        y = library.call(case.op, **arguments)["y"]
    for turn in range(20):
        source.copy_((torch.arange(3) + turn) % 5)
        graph.replay()
        assert torch.equal(y, library.call(case.op, **arguments | {"expert_ids": source})["y"])


@pytest.mark.parametrize("tokens", [1, 5])
@pytest.mark.parametrize("bad", [5, -2, 2**31 - 1])
def test_a_bad_id_is_reported(cuda_runner, tokens, bad):
    case = inference(plain(False, tokens=tokens))
    ids = case.inputs["expert_ids"].copy()
    ids[-1, 1] = bad
    message = f"an expert in [0, 5), but holds {bad} for token {tokens - 1}"
    case.given(expert_ids=ids).check_raises(cuda_runner, ValueError, message)
    case.check_output(cuda_runner)


def test_fp8_tokens_and_scales_that_are_no_powers_of_two(cuda_runner):
    case = inference(plain(True, tokens=11, hidden=656, expert_width=144))
    rng = np.random.default_rng(0)
    for name in ("w1_scales", "w2_scales"):
        scales = case.inputs[name]
        case = case.given(**{name: scales * rng.uniform(0.3, 3, scales.shape).astype(np.float32)})
    outputs = case.check_output(cuda_runner)
    data, scales = quant.quantise(case.inputs["x"].astype(float), quant.Rule(power_of_two=True))
    quantised = case.given(x=data, x_scales=scales.astype(np.float32))
    assert_same_bits(quantised.check_output(cuda_runner), outputs)


@each_format
def test_a_nan_stays_with_its_token_and_expert(cuda_runner, fp8):
    case = inference(plain(fp8, tokens=20, k=1))
    clean = y_of(cuda_runner, case)
    x, weights, ids, w2 = (case.inputs[n].copy() for n in ("x", "weights", "expert_ids", "w2"))
    x[0, -1], ids[1], weights[1], w2[3, 0, 0] = np.nan, -1, np.nan, np.nan
    expected = clean.astype(float)
    expected[0], expected[1], expected[ids[:, 0] == 3, 0] = np.nan, 0, np.nan
    y = y_of(cuda_runner, case.given(x=x, weights=weights, expert_ids=ids, w2=w2))
    np.testing.assert_array_equal(y.astype(float), expected)


@pytest.mark.parametrize(
    ("dtype", "fp8"), [("bfloat16", False), ("float16", False), ("bfloat16", True)]
)
def test_a_token_is_near_the_training_path_and_ignores_the_others(cuda_runner, dtype, fp8):
    """With 64 tokens there are tiles enough to leave K whole, and with a few it is split."""
    case = plain(fp8, dtype, tokens=64, hidden=1024, expert_width=640, experts=4, k=4)
    ids = np.random.default_rng(0).integers(0, 4, (64, 16), np.int32)
    case = case.given(expert_ids=ids, weights=np.tile(case.inputs["weights"], 4) / 8)
    trained, y = (y_of(cuda_runner, call) for call in (case, inference(case)))
    for tokens in (slice(None), slice(None, None, -1), [63], [5, 2], slice(20, 33)):
        again = y_of(cuda_runner, of_tokens(inference(case), tokens))
        assert_same_bits({"y": again}, {"y": y[tokens]})
    gap, size = (np.linalg.norm(v, axis=1) for v in (y.astype(float) - trained, y.astype(float)))
    # docs/layers.md states these bounds.
    assert (gap <= size * (0.03 if fp8 else float(ml_dtypes.finfo(dtype).eps))).all()
    # A gap shows that two paths ran. Sums of FP8 data can be exact on both.
    assert fp8 or gap.any()


def test_other_calls_take_the_training_path(cuda_runner):
    case = plain(False, tokens=4, hidden=1024)
    for call in (
        plain(False, tokens=65, hidden=1024),
        plain(False, tokens=4, hidden=1020),
        plain(True, tokens=4, expert_width=72),
        plain(False, "float32", tokens=4),
        plain(False, tokens=64, experts=17, k=17),
    ):
        assert_same_bits(inference(call).check_output(cuda_runner), {"y": y_of(cuda_runner, call)})
    inference(case).check_output(cuda_runner, shift=1)
    inference(case, **adapters(case, 8)).check_output(cuda_runner)
    inference(case, max_rows=1).check_raises(cuda_runner, ValueError, "max_rows must cover the")
