"""Runs every op in every dtype, and then the usage checks, on one device."""

from __future__ import annotations

import functools
import platform
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import paddle

from paddle_moe_ops import __version__, synchronize
from paddle_moe_ops._build import driver, extension
from paddle_moe_ops._build.gpu_code import dotted
from paddle_moe_ops._generated.op_table import OPS
from paddle_moe_ops._runtime.loader import load_kernels
from paddle_moe_ops._testing import numpy_bridge, reference, usage_checks
from paddle_moe_ops._testing.reference.arrays import Array
from paddle_moe_ops._testing.reference.gradients import (
    expected_gradients,
    has_raw_gradient,
    raw_gradient_arguments,
    trainable,
)
from paddle_moe_ops._testing.samples import FP8_VARIANTS, Sampler, dtypes_of, op_of

Arrays = Mapping[str, Array]

# The first takes the kernels' general paths, and the second their vector and many-block ones.
_SIZES: tuple[dict[str, Any], ...] = ({"tokens": 37, "hidden": 33}, {"tokens": 1500, "hidden": 64})


def _assert_all_match(
    op: str, arguments: Arrays, actual: Arrays, expected: Arrays, where: str, roundings: int = 1
) -> None:
    for name, array in actual.items():
        reference.assert_close(
            op, arguments, array, expected[name], f"{name} on {where}", roundings
        )


def _check_outputs(op: str, arguments: Mapping[str, Any], device: str) -> Arrays:
    """Holds the CPU to the reference, and a GPU to the CPU. Returns the CPU's results."""
    on_cpu = numpy_bridge.run(op, arguments, "cpu")
    reference.assert_right(op, arguments, on_cpu, " on cpu")
    if device != "cpu":
        on_device = numpy_bridge.run(op, arguments, device)
        if reference.has_one_answer(op):
            _assert_all_match(op, arguments, on_device, on_cpu, device, roundings=2)
        else:
            reference.assert_right(op, arguments, on_device)
    return on_cpu


def _check_sample(sample: str, sampler: Sampler, device: str) -> None:
    op, arguments = op_of(sample), getattr(sampler, sample)()
    outputs = _check_outputs(op, arguments, device)
    grads = {
        name: sampler.normal(10 + i, *outputs[name].shape, dtype=outputs[name].dtype)
        for i, name in enumerate(trainable(outputs, OPS[op].differentiable))
    }
    if not grads:
        return
    forward = {**arguments, **outputs, **{f"{name}_grad": grad for name, grad in grads.items()}}
    autograd = functools.partial(numpy_bridge.run_autograd, op, arguments, grads)
    on_cpu = autograd("cpu")
    _assert_all_match(op, arguments, on_cpu, expected_gradients(op, forward), "cpu")
    if device != "cpu":
        _assert_all_match(op, arguments, autograd(device), on_cpu, device, roundings=2)
    if has_raw_gradient(op):
        _check_outputs(f"{op}_grad", raw_gradient_arguments(op, forward), device)


def _failure(run: Callable[..., None], *arguments: Any) -> str | None:
    try:
        try:
            run(*arguments)
        finally:
            synchronize()  # a late GPU error belongs to this check, and explains any mismatch
    except Exception as error:  # whatever goes wrong, the other checks still get their turn
        return f"{type(error).__name__}: {error}"
    return None


def _sample_failures(sample: str, device: str) -> Iterator[str]:
    for dtype in filter(numpy_bridge.has_dtype, dtypes_of(sample)):
        for sizes in _SIZES:
            if failure := _failure(_check_sample, sample, Sampler(dtype, **sizes), device):
                yield f"{dtype}, {sizes['tokens']} tokens: {failure}"


def _report(what: str, failure: str | None) -> bool:
    print(f"FAILED {what}\n{failure}" if failure else f"ok     {what}", flush=True)
    return not failure


def check_op(sample: str, device: str) -> bool:
    op = op_of(sample)
    if not numpy_bridge.can_run(sample):
        print(f"absent {sample}, which needs Paddle 3.0 or later")
        return True
    gradients = ", with autograd" if OPS[op].gradients else ""
    gradients += " and its raw gradient" if has_raw_gradient(op) else ""
    return _report(sample + gradients, next(_sample_failures(sample, device), None))


def check_usage(device: str) -> list[bool]:
    checks = {"a training step of MoELayer": usage_checks.training_step}
    if device.startswith("gpu"):
        checks["a side stream"] = usage_checks.side_stream
        checks["a CUDA graph replay"] = usage_checks.graph_replay
    return [_report(what, _failure(run, device)) for what, run in checks.items()]


def _print_versions(device: str) -> None:
    target, library = extension.running_target(), load_kernels()
    print(f"paddle_moe_ops {__version__}, Python {platform.python_version()}")
    print(
        f"Paddle   {paddle.__version__}, "
        + (f"CUDA {paddle.version.cuda()}" if target.cuda else "CPU only")
    )
    print(f"kernels  {library}")
    code = target.gpu_code_of(library)
    print(f"targets  {', '.join(['cpu', *(code.targets.names if code else [])])}")
    if code and (found := driver.find()):
        print(f"CUDA     nvcc {dotted(code.nvcc)}, a driver for {dotted(found.version)}")
    if device.startswith("gpu"):
        name = paddle.device.cuda.get_device_name(int(device.split(":")[1]))
        print(f"device   {device}, {name}, against the CPU kernels")
    else:
        print(f"device   {device}, against NumPy references")


def check(device: str) -> bool:
    _print_versions(device)
    samples = [*(op for op in OPS if not op.endswith("_grad")), *FP8_VARIANTS]
    passed = [check_op(sample, device) for sample in samples]
    failed = [*passed, *check_usage(device)].count(False)
    print(f"{failed} of the checks failed" if failed else "All checks pass.")
    return not failed
