"""The ops that keep copies of weights current."""

import numpy as np
import pytest

from paddle_moe_ops._testing.reference.arrays import assert_identical
from paddle_moe_ops._testing.reference.quant import E4M3, fp8_weight_quant
from paddle_moe_ops._testing.samples import Sampler
from tests.op_test import OpTest, assert_same_bits

# Whole tiles, vectors with short tiles, and odd sizes. A launch takes four weights.
SHAPES = {
    "vectors": [(2, 128, 256), (3, 136, 40), (1, 8, 264), (2, 256, 8), (1, 16, 16)],
    "odd": [(2, 131, 129), (1, 1, 1), (3, 5, 7)],
}
COPIES = [(dtype, "block") for dtype in ("float32", "bfloat16", "float16")]
COPIES += [("float32", "tensor"), ("bfloat16", "tensor")]
COPIES += [("float32", "bfloat16"), ("float32", "float16")]


def weight_of(shape, dtype, seed=0):
    sampler = Sampler("float32", seed=seed)
    sizes = 4.0 ** sampler.integers(1, -3, 3, shape[0], 1, 1)
    return (sampler.normal(0, *shape) * sizes).astype(dtype)


def wanted(weight, form):
    if form.endswith("16"):
        return [weight.astype(form)]
    values = weight.astype("bfloat16") if weight.dtype == np.float32 else weight
    data, scales, data_t, scales_t = fp8_weight_quant(values.astype(np.float64), form)
    return [data, scales.astype(np.float32), data_t, scales_t.astype(np.float32)]


class Copies:
    """They start as those of other weights, which shows whatever is left as it is."""

    def __init__(self, runner, weights, form, samples=0, shift=0):
        self.runner, self.form, self.samples, self.shift = runner, form, samples, shift
        self.digests = [runner.memory.upload(np.zeros(256, np.int64)) for _ in weights]
        self.scramble(weights)

    def scramble(self, weights):
        self.wrong = [wanted(weight_of(w.shape, w.dtype, 9), self.form) for w in weights]
        self.parts = [[self.runner.memory.upload(a, self.shift) for a in w] for w in self.wrong]

    def refresh(self, weights):
        given = self.runner.upload({"weights": weights}, self.shift)
        given |= {"digests": self.digests, "samples": [self.samples] * len(self.digests)}
        flat = [part for parts in self.parts for part in parts]
        if self.form.endswith("16"):
            self.runner.library.call("rounded_weights_refresh", rounded=flat, **given)
        else:
            given |= {"data": flat[::2], "scales": flat[1::2], "recipe": self.form}
            self.runner.library.call("fp8_weights_refresh", **given)

    def assert_are(self, expected):
        for index, (parts, arrays) in enumerate(zip(self.parts, expected)):
            for part, array in zip(parts, arrays):
                assert_identical(self.runner.memory.download(part), array, f"copy {index}")


@pytest.mark.parametrize(("dtype", "form"), COPIES)
@pytest.mark.parametrize(("shapes", "shift"), [("vectors", 0), ("vectors", 1), ("odd", 0)])
def test_only_a_changed_weight_is_converted(c_runner, dtype, form, shapes, shift):
    weights = [weight_of(shape, dtype) for shape in SHAPES[shapes]]
    weights[0][0, 0, :2] = np.nan, -0.0
    copies = Copies(c_runner, weights, form, shift=shift)
    copies.refresh(weights)
    copies.assert_are([wanted(weight, form) for weight in weights])
    copies.scramble(weights)
    weights[1][0, 0, 0] *= -1
    weights[-1][-1, -1, -1] *= -1
    copies.refresh(weights)
    changed = (1, len(weights) - 1)
    copies.assert_are(
        [wanted(w, form) if i in changed else copies.wrong[i] for i, w in enumerate(weights)]
    )


@pytest.mark.parametrize(("dtype", "form"), [("bfloat16", "tensor"), ("float32", "float16")])
def test_more_tiles_than_blocks(c_runner, dtype, form):
    weights = [weight_of((3, 300 * 128, 8) if form == "tensor" else (5, 1000, 808), dtype)]
    copies = Copies(c_runner, weights, form)
    copies.refresh(weights)
    copies.assert_are([wanted(weights[0], form)])


@pytest.mark.parametrize(
    "part", [np.s_[5], np.s_[:, 3], np.s_[:, :, 0], np.s_[:, :, -1], np.s_[0, :, 128:]], ids=str
)
def test_samples_show_a_change_to_any_slice(c_runner, part):
    """A window is as long as a row, so samples at one place in each would miss most columns."""
    weight = weight_of((8, 32, 256), "float32")
    copies = Copies(c_runner, [weight], "bfloat16", samples=8 * 32)
    copies.refresh([weight])
    copies.scramble([weight])
    copies.refresh([weight])
    copies.assert_are(copies.wrong)
    weight[part] = np.nextafter(weight[part], np.float32(0))
    copies.refresh([weight])
    copies.assert_are([wanted(weight, "bfloat16")])


def test_swapped_values_show(c_runner):
    weight = weight_of((1, 64, 256), "float32")
    copies = Copies(c_runner, [weight], "bfloat16")
    for length in (0, 1, 2, 4):  # in elements: none, a part of a word's half, a half, and a word
        row = weight[0, 0]
        row[: 2 * length] = np.roll(row[: 2 * length], length)
        copies.refresh([weight])
        copies.assert_are([wanted(weight, "bfloat16")])


@pytest.mark.parametrize("shape", [*SHAPES["vectors"][:3], *SHAPES["odd"], (0, 4, 4)], ids=str)
@pytest.mark.parametrize("shift", [0, 1])
def test_transpose(c_runner, shape, shift):
    data = Sampler().integers(0, 0, 256, *shape, dtype="uint8").view(E4M3)
    out = c_runner.run("fp8_transpose", {"data": data}, shift)["out"]
    np.testing.assert_array_equal(out, data.view(np.uint8).swapaxes(1, 2))


@pytest.mark.parametrize("tokens", [1, 8, 200])
def test_the_experts_take_frozen_weights(c_runner, tokens):
    """Their data is typed uint8, and a checkpoint's scales are no powers of two."""
    case = OpTest.sample("moe_experts_infer_fp8", "bfloat16", tokens=tokens, hidden=256)
    names = [
        name for name in ("w1", "w2", "shared_w1", "shared_w2") if case.inputs[name] is not None
    ]
    for seed, name in enumerate(f"{name}_scales" for name in names):
        factors = np.random.default_rng(seed).uniform(0.6, 0.9, case.inputs[name].shape)
        case = case.given(**{name: (case.inputs[name] * factors).astype(np.float32)})
    as_bytes = {name: case.inputs[name].view(np.uint8) for name in names}
    assert_same_bits(c_runner.run(case.op, case.arguments | as_bytes), case.check_output(c_runner))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_masters_gradient(c_runner, dtype):
    grad = weight_of((2, 33, 8), dtype)
    out = c_runner.run("as_cast_of_backward", {"out_grad": grad})["master_grad"]
    assert_identical(out, grad.astype(np.float32), "master_grad")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"digests": [np.zeros(255, np.int64)]}, r"digests must have shape \[256\]"),
        ({"data": [np.zeros((1, 2, 3), E4M3)]}, "data must have 2 for each of the 1 weights"),
        ({"data": [np.zeros((1, 2, 3), E4M3)] * 2}, "data must have shape"),
        ({"weights": [np.zeros((0, 2, 3), np.float32)]}, "weights must not be empty"),
        ({"samples": [-1]}, "samples must"),
        ({"samples": [0, 0]}, "samples must have a count for each of the 1 weights"),
    ],
)
def test_bad_arguments(c_runner, change, message):
    weight = weight_of((1, 2, 3), "float32")
    parts = wanted(weight, "block")
    given = {"weights": [weight], "digests": [np.zeros(256, np.int64)], "samples": [0]}
    given |= {"data": parts[::2], "scales": parts[1::2], "recipe": "block"}
    with pytest.raises(ValueError, match=message):
        c_runner.run("fp8_weights_refresh", given | change)
