"""The base of every operator test: declare inputs and attributes, then check."""

from dataclasses import dataclass, field, replace

import ml_dtypes
import numpy as np
import pytest

from paddle_moe_ops._testing import reference
from paddle_moe_ops._testing.reference.arrays import FLOATS, is_float
from paddle_moe_ops._testing.reference.gradients import (
    expected_gradients,
    has_raw_gradient,
    raw_gradient_arguments,
    trainable,
)
from paddle_moe_ops._testing.samples import FP8_VARIANTS, Sampler, dtypes_of, op_of
from tools.registry import differentiable_outputs, load_registry, names

REGISTRY = load_registry()
FORWARD_OPS = [
    name
    for name, op in REGISTRY.items()
    if op.has_function and not op.is_step and not name.endswith("_grad")
]
DIFFERENTIABLE_OPS = [op for op in FORWARD_OPS if REGISTRY[op].backward]
# What `OpTest.sample` takes: every op, and the variants that take other kernels.
SAMPLES = [*FORWARD_OPS, *FP8_VARIANTS]
# Each sample, and whether its gradient is meant.
EVERY_CALL = [(name, False) for name in SAMPLES]
EVERY_CALL += [(name, True) for name in SAMPLES if op_of(name) in DIFFERENTIABLE_OPS]
GRAD_OPS = [f"{op}_grad" for op in DIFFERENTIABLE_OPS if has_raw_gradient(op)]
PARTIAL = "moe_gate_dispatch_partial_nosoftmaxtopk"
DISPATCH_OPS = ["moe_gate_dispatch", "moe_gate_dispatch_permute", PARTIAL]
# These only move values, so they must be exact.
MOVING_OPS = [
    *DISPATCH_OPS,
    *(op for op in FORWARD_OPS if "unzip" in op or "multihot" in op or "zip_prob" in op),
    *(op for op in FORWARD_OPS if op.startswith(("te_permute", "te_sort"))),
    "moe_permute",
    "regroup_tokens",
]
COMBINE_OPS = ["moe_combine", "moe_combine_no_weight"]

each_float = pytest.mark.parametrize("dtype", FLOATS)


def narrowest_dtype(op):
    dtypes = dtypes_of(op)
    return "bfloat16" if "bfloat16" in dtypes else min(dtypes, key=lambda d: np.dtype(d).itemsize)


def f32(values):
    return np.array(values, np.float32)


def i32(values):
    return np.array(values, np.int32)


def i64(values):
    return np.array(values, np.int64)


def map_arrays(function, value):
    """Applies the function to an array, or to each array of a list."""
    if isinstance(value, list):
        return [map_arrays(function, item) for item in value]
    return function(value) if isinstance(value, np.ndarray) else value


def assert_same_bits(actual, expected):
    assert list(actual) == list(expected)
    for name, array in actual.items():
        assert array.dtype == expected[name].dtype and array.shape == expected[name].shape, name
        assert array.tobytes() == expected[name].tobytes(), name


def assert_literal(actual, expected):
    """Compares with values worked out by hand, which may be written flat."""
    for name, values in expected.items():
        np.testing.assert_allclose(
            actual[name].astype(np.float64).ravel(),
            np.ravel(values),
            rtol=1e-6,
            atol=1e-7,
            err_msg=name,
        )


@dataclass(frozen=True)
class OpTest:
    op: str
    inputs: dict
    attrs: dict = field(default_factory=dict)

    @classmethod
    def sample(cls, op, dtype=None, **sizes):
        """Seeded random arguments; `sizes` are the fields of Sampler."""
        sampler = Sampler(dtype or dtypes_of(op)[0], **sizes)
        return cls(op_of(op), {}).given(**getattr(sampler, op)())

    @classmethod
    def valid(cls, runner, op, dtype=None, **sizes):
        """Like `sample`, but a *_grad function gets the outputs of its op."""
        case = cls.sample(op.removesuffix("_grad"), dtype, **sizes)
        return (
            case if case.op == op_of(op) else case.raw_gradient(runner.run(case.op, case.arguments))
        )

    def given(self, **changes):
        is_input = names(REGISTRY[self.op].inputs).__contains__
        inputs = self.inputs | {k: v for k, v in changes.items() if is_input(k)}
        attrs = self.attrs | {k: v for k, v in changes.items() if not is_input(k)}
        return replace(self, inputs=inputs, attrs=attrs)

    @property
    def arguments(self):
        return self.inputs | self.attrs

    def reference(self, **changes):
        return dict(
            zip(REGISTRY[self.op].outputs, reference.compute(self.op, self.arguments | changes))
        )

    def check_output(self, runner, **options):
        outputs = runner.run(self.op, self.arguments, **options)
        assert tuple(outputs) == REGISTRY[self.op].outputs
        reference.assert_right(self.op, self.arguments, outputs)
        if self.op in MOVING_OPS:
            for name, expected in self.reference().items():
                assert is_float(outputs[name]) == is_float(expected), name
                if is_float(expected):
                    np.testing.assert_array_equal(outputs[name].astype(np.float64), expected, name)
        return outputs

    def output_grads(self, outputs):
        wanted = trainable(outputs, differentiable_outputs(REGISTRY[self.op], REGISTRY))
        return {
            name: Sampler().normal(100 + i, *outputs[name].shape, dtype=outputs[name].dtype)
            for i, name in enumerate(wanted)
        }

    def raw_gradient(self, outputs, output_grads=None):
        """The test of this op's *_grad function, or else of its backward_op."""
        forward = self._forward_values(outputs, output_grads or self.output_grads(outputs))
        if has_raw_gradient(self.op):
            return OpTest(f"{self.op}_grad", {}).given(**raw_gradient_arguments(self.op, forward))
        backward = REGISTRY[REGISTRY[self.op].backward]
        return OpTest(backward.name, {}).given(**{n: forward[n] for n in names(backward.arguments)})

    def check_grad(self, runner, output_grads=None, slope_factor=1.0, **options):
        """Checks the outputs, autograd and the raw gradient function; returns autograd's result.

        Finite differences must give `slope_factor` times the gradient; None leaves them out.
        """
        outputs = self.check_output(runner, **options)
        output_grads = output_grads or self.output_grads(outputs)
        grads = runner.run_autograd(self.op, self.arguments, output_grads, **options)
        expected = expected_gradients(self.op, self._forward_values(outputs, output_grads))
        assert list(grads) == list(expected)
        for name, grad in grads.items():
            assert grad.dtype == self.inputs[name].dtype, name
            what = f"gradient of {name}"
            reference.assert_close(self.op, self.arguments, grad, expected[name], what)
            if slope_factor is not None and reference.is_smooth(self.op, self.arguments):
                self.check_slope(name, grad, output_grads, slope_factor)
        if has_raw_gradient(self.op):
            self.raw_gradient(outputs, output_grads).check_output(runner, **options)
        return grads

    def check(self, runner, **options):
        if REGISTRY[self.op].backward:
            return self.check_grad(runner, **options)
        return self.check_output(runner, **options)

    def check_raises(self, runner, error, message):
        with pytest.raises(runner.type_error if error is TypeError else error) as raised:
            runner.run(self.op, self.arguments)
        assert f"{self.op}: " in str(raised.value)
        assert message in str(raised.value)

    def _forward_values(self, outputs, output_grads):
        return self.arguments | outputs | {f"{name}_grad": g for name, g in output_grads.items()}

    def check_slope(self, name, grad, output_grads, factor=1.0):
        """Central differences of the float64 forward reference, along one random direction."""
        point = self.inputs[name].astype(np.float64)
        # A weight of exactly 0 marks a dropped pair, so it stays. The step changes no ranking.
        direction = Sampler("float64").normal(200, *point.shape) * (point != 0)
        if name == "logits":  # equal logits move alike, so that they stay tied
            direction = np.sin(1000 * point)
        step = 1e-8 if name == "logits" else 1e-9 if name == "gate_logits" else 1e-6
        if self.op == "moe_router":
            step = 1e-9
        ahead, behind = (self.reference(**{name: point + s * direction}) for s in (step, -step))
        slope = sum(
            ((ahead[output] - behind[output]) * g.astype(np.float64)).sum() / (2 * step)
            for output, g in output_grads.items()
        )
        terms = factor * grad.astype(np.float64) * direction
        limits = ml_dtypes.finfo(grad.dtype)
        precision = 2 * float(limits.eps)
        if self.op.startswith(
            "moe_experts"
        ):  # every step rounds, also on the way to a float32 gradient
            precision = 2 * reference.sum_error(self.op, self.arguments)
        if self.op == "moe_router":  # a bf16 gradient comes from rounded operands
            precision *= 2
        # Along a random direction the roundings add up as a norm does, and so does the slope
        # itself. A bound from their plain sum would outgrow the slope on a large tensor.
        rounding = precision * np.linalg.norm(terms)
        underflow = 2 * float(limits.smallest_subnormal) * np.linalg.norm(direction)
        summation = 1e-5 * np.abs(terms).sum() + 1e-6
        assert abs(terms.sum() - slope) <= rounding + underflow + summation, f"slope of {name}"
