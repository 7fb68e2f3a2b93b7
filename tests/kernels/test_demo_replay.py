"""Replays a real training step's operator calls, forward and backward, on every runner."""

from collections import defaultdict

import numpy as np
import pytest

from paddle_moe_ops._generated.op_table import OPS
from paddle_moe_ops._testing.reference import sum_error
from paddle_moe_ops._testing.reference.arrays import assert_matches
from tests.op_test import REGISTRY, OpTest
from tools.registry import names


def case_of(op, recorded):
    # `caller` only words the errors, so the references do not take it.
    wanted = [name for name in OPS[op].arguments if name != "caller"]
    return OpTest(op, {}).given(**{name: recorded.get(name) for name in wanted})


@pytest.fixture(scope="module")
def calls(pytestconfig, request):
    """Each call as an OpTest, with the outputs and output gradients that training saw."""
    path = pytestconfig.getoption("recording") or request.getfixturevalue("demo_run").recording
    parts = defaultdict(lambda: defaultdict(dict))
    for key, array in np.load(path).items():
        number, op, part, name = key.split("/")
        name = name if part == "argument" else REGISTRY[op].outputs[int(name)]
        is_attribute = part == "argument" and name in names(REGISTRY[op].attributes)
        parts[number, op][part][name] = array.tolist() if is_attribute else array
    return [
        (case_of(op, call["argument"]), call["output"], call["output_grad"])
        for (_, op), call in parts.items()
    ]


def test_the_step_uses_the_main_operators(calls):
    with_gradient = {case.op for case, _, output_grads in calls if output_grads}
    assert with_gradient == {
        "fused_rms_norm_ext",
        "moe_router",
        "moe_experts_ext",
    }


def test_replay_gives_the_cpu_results(runner, make_runner, calls):
    cpu = make_runner("c-cpu")
    for case, recorded, output_grads in calls:
        errors = {"roundings": 2, "sum_error": sum_error(case.op, case.arguments)}
        for name, array in case.check_output(runner).items():
            assert_matches(array, recorded[name], f"{case.op}: {name}", **errors)
        if output_grads:
            on_cpu = cpu.run_autograd(case.op, case.arguments, output_grads)
            for name, grad in case.check_grad(runner, output_grads, slope_factor=None).items():
                assert_matches(grad, on_cpu[name], f"{case.op}: gradient of {name}", **errors)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_the_recorded_routing_in_16_bits(runner, calls, dtype):
    """On Hopper, these take other kernels than the recorded float32."""
    case = next(case for case, _, _ in calls if case.op == "moe_experts_ext")
    rounded = {
        name: case.inputs[name].astype(dtype)
        for name in ("x", "w1", "w2", "shared_w1", "shared_w2")
    }
    case.given(**rounded).check_grad(runner, slope_factor=None)
