"""Runs every op, in every dtype, on one device."""

from __future__ import annotations

import functools
import platform
from collections.abc import Iterator, Mapping
from typing import Any

import paddle

from paddle_moe_ops import __version__
from paddle_moe_ops._build import extension
from paddle_moe_ops._generated.op_table import OPS
from paddle_moe_ops._runtime.loader import load_kernels
from paddle_moe_ops._testing import numpy_bridge, reference
from paddle_moe_ops._testing.reference.arrays import Array, assert_matches
from paddle_moe_ops._testing.reference.gradients import (
    expected_gradients,
    has_raw_gradient,
    raw_gradient_arguments,
    trainable,
)
from paddle_moe_ops._testing.samples import Sampler

Arrays = Mapping[str, Array]

# The first takes the kernels' general paths, and the second their vector and many-block ones.
_SIZES: tuple[dict[str, Any], ...] = ({"tokens": 37, "hidden": 33}, {"tokens": 1500, "hidden": 64})


def _assert_all_match(
    op: str, arguments: Arrays, actual: Arrays, expected: Arrays, where: str, roundings: int = 1
) -> None:
    sum_error = reference.sum_error(op, arguments)
    for name, array in actual.items():
        assert_matches(array, expected[name], f"{name} on {where}", roundings, sum_error)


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


def _check_op(op: str, sampler: Sampler, device: str) -> None:
    arguments = getattr(sampler, op)()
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


def _failures(op: str, device: str) -> Iterator[str]:
    for dtype in filter(numpy_bridge.has_dtype, OPS[op].dtypes):
        for sizes in _SIZES:
            try:
                _check_op(op, Sampler(dtype, **sizes), device)
            except Exception as error:  # whatever goes wrong, the other ops still get their turn
                yield f"{dtype}, {sizes['tokens']} tokens: {error}"


def _print_versions(device: str) -> None:
    target, library = extension.running_target(), load_kernels()
    print(f"paddle_moe_ops {__version__}, Python {platform.python_version()}")
    print(
        f"Paddle   {paddle.__version__}, "
        + (f"CUDA {paddle.version.cuda()}" if target.cuda else "CPU only")
    )
    print(f"kernels  {library}")
    print(f"targets  {', '.join(dict.fromkeys(['cpu', *library.stem.split('-')[-1].split('_')]))}")
    if device.startswith("gpu"):
        name = paddle.device.cuda.get_device_name(int(device.split(":")[1]))
        print(f"device   {device}, {name}, against the CPU kernels")
    else:
        print(f"device   {device}, against NumPy references")


def check(device: str) -> bool:
    _print_versions(device)
    failed = 0
    for op in (name for name in OPS if not name.endswith("_grad")):
        if not numpy_bridge.can_run(op):
            print(f"{'absent':6} {op}, which needs Paddle 3.0 or later")
            continue
        failures = list(_failures(op, device))
        gradients = ", with autograd" if OPS[op].gradients else ""
        gradients += " and its raw gradient" if has_raw_gradient(op) else ""
        print(
            f"{'FAILED' if failures else 'ok':6} {op}{gradients}",
            *failures[:1],
            sep="\n",
            flush=True,
        )
        failed += bool(failures)
    print(f"{failed} of the operators failed" if failed else "All operators match.")
    return not failed
