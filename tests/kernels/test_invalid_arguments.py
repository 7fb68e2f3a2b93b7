"""Whatever is passed, an op raises a clear error or writes all of its outputs.

The arguments come from the registry, so a new op is covered too.
"""

import copy
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paddle_moe_ops._testing import reference
from paddle_moe_ops._testing.reference.arrays import is_float
from paddle_moe_ops._testing.samples import dtypes_of
from tests.mutations import mutations
from tests.op_test import GRAD_OPS, REGISTRY, SAMPLES, OpTest, assert_same_bits
from tests.runners import byte_count
from tools.registry import CALLER

each_op = pytest.mark.parametrize("op", SAMPLES + GRAD_OPS)
MOST_BYTES = 1 << 24
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class SmallMemory:
    """Refuses large requests, and fills the others with a byte of the test's choice."""

    def __init__(self, memory, poison):
        self.device, self.stream, self.view = memory.device, memory.stream, memory.view
        self.memory, self.poison = memory, poison

    def output(self, shape, dtype):
        if byte_count(shape, dtype) > MOST_BYTES:
            raise MemoryError
        return self.memory.output(shape, dtype, self.poison)

    def scratch(self, size):
        return self.output([size], "uint8")


def results(runner, case, poison):
    """The outputs, and then the gradients."""
    runner = copy.copy(runner)
    runner.library = runner.library.using(SmallMemory(runner.memory, poison))
    outputs = runner.run(case.op, case.arguments)
    if output_grads := case.output_grads(outputs):
        return outputs, runner.run_autograd(case.op, case.arguments, output_grads)
    return outputs, {}


def refused_or_whole(runner, case, changes):
    """Returns the outputs, if there are any."""
    case = case.given(**changes)
    try:
        first = results(runner, case, 0xFF)
    except (ValueError, TypeError) as error:
        assert re.match(rf"{case.op}(_backward)?: .* must ", str(error)), changes
        return None
    except MemoryError as error:
        # A size past a limit must be refused before anything is allocated for it.
        sizes = [value for value in changes.values() if isinstance(value, int)]
        assert "out of memory" in str(error) and any(0 < n < 2**31 for n in sizes), changes
        return None
    for actual, expected in zip(results(runner, case, 0x7B), first):
        assert_same_bits(actual, expected)
    return first[0]


def choices(case):
    arguments = [a for a in REGISTRY[case.op].arguments if a.name != CALLER]
    return [
        (a.name, other) for a in arguments for other in mutations(a, case.arguments.get(a.name))
    ]


def is_absurd(value):
    """The devices need different scratch, so only one may run out of memory."""
    return isinstance(value, int) and value > 2**30


def is_ordinary(value):
    """For the others, float32 may overflow where the reference does not."""
    if isinstance(value, np.ndarray):
        return value.size and (not is_float(value) or np.isfinite(value).all())
    return not isinstance(value, float) or abs(value) < 1e30


@each_op
def test_each_argument_invalid_in_each_way(c_runner, make_runner, op):
    case = OpTest.valid(c_runner, op)
    refused = 0
    for name, value in choices(case):
        try:
            outputs = refused_or_whole(c_runner, case, {name: value})
            refused += outputs is None
            if not c_runner.on_cpu:
                on_cpu = refused_or_whole(make_runner("c-cpu"), case, {name: value})
                assert (outputs is None) == (on_cpu is None) or is_absurd(value)
            if outputs and is_ordinary(value):
                reference.assert_right(case.op, case.arguments | {name: value}, outputs)
        except AssertionError as error:
            raise AssertionError(f"with {name} = {value!r}") from error
    assert refused
    case.check_output(c_runner)


@each_op
@given(data=st.data())
def test_random_arguments_invalid_together(c_runner, op, data):
    sizes = {
        "tokens": data.draw(st.sampled_from([0, 1, 2, 130]), label="tokens"),
        "hidden": data.draw(st.sampled_from([1, 2, 128]), label="hidden"),
    }
    dtype = data.draw(st.sampled_from(dtypes_of(op)), label="dtype")
    case = OpTest.valid(c_runner, op, dtype, **sizes)
    invalid = choices(case)
    picks = data.draw(st.lists(st.integers(0, len(invalid) - 1), min_size=1, max_size=3))
    refused_or_whole(c_runner, case, dict(invalid[pick] for pick in picks))
