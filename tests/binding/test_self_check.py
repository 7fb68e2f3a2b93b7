import contextlib
from types import SimpleNamespace

import numpy as np
import paddle
import pytest

from paddle_moe_ops import __version__
from paddle_moe_ops._testing import numpy_bridge, self_check, usage_checks
from paddle_moe_ops.incubate.nn import _router, functional
from tests.op_test import SAMPLES
from tests.processes import run_python


def test_passes_and_names_every_op():
    printed = run_python("-m", "paddle_moe_ops", "check", "--device", "cpu").stdout
    assert f"paddle_moe_ops {__version__}" in printed and "targets  cpu" in printed
    passed = [line[7:].split(",")[0] for line in printed.splitlines() if line.startswith("ok")]
    assert passed == [*SAMPLES, "a training step of MoELayer"]


@pytest.mark.parametrize("op", ["moe_combine", "cal_aux_loss_grad"])
def test_notices_a_wrong_result(monkeypatch, capsys, op):
    right = getattr(functional, op)
    monkeypatch.setattr(functional, op, lambda **arguments: right(**arguments) * 1.001)
    assert not self_check.check_op(op.removesuffix("_grad"), "cpu")
    assert f"FAILED {op.removesuffix('_grad')}," in capsys.readouterr().out


@pytest.mark.parametrize(("error", "passes"), [(0, True), (1e-3, False)])
def test_another_device_is_held_to_the_cpu(monkeypatch, capsys, error, passes):
    to_paddle = numpy_bridge.to_paddle

    def to_drifting_device(value, device):
        drifts = device != "cpu" and getattr(value, "dtype", None) == "float32"
        return to_paddle(np.asarray(value * np.float32(1 + error)) if drifts else value, "cpu")

    monkeypatch.setattr(numpy_bridge, "to_paddle", to_drifting_device)
    assert self_check.check_op("moe_combine", "other") == passes
    assert (" on other" in capsys.readouterr().out) != passes


@pytest.mark.parametrize("fault", ["detached weights", "no step"])
def test_notices_a_wrong_training_step(monkeypatch, capsys, fault):
    route = _router.route
    if fault == "no step":
        monkeypatch.setattr(paddle.optimizer.SGD, "step", lambda self: None)
    else:
        monkeypatch.setattr(_router, "route", lambda name, x, w, *a: route(name, x, w.detach(), *a))
    assert self_check.check_usage("cpu") == [False]
    assert "the gradient of" in capsys.readouterr().out


@pytest.mark.parametrize("captures", [True, False])
def test_notices_kernels_that_a_graph_missed(monkeypatch, captures):
    forward, calls = usage_checks._Block.forward, []

    def recorded(block):
        calls.append((block, forward(block)))
        return calls[-1][1]

    def replay():
        for block, y in calls * captures:
            y.copy_(forward(block), True)

    graph = SimpleNamespace(replay=replay, capture_begin=list, capture_end=list, reset=list)
    monkeypatch.setattr("paddle.device.cuda.graphs.CUDAGraph", lambda place: graph)
    monkeypatch.setattr(paddle, "CUDAPlace", int)
    monkeypatch.setattr(paddle.device, "synchronize", str)
    monkeypatch.setattr(usage_checks, "to_tensor", lambda x, _: numpy_bridge.to_paddle(x, "cpu"))
    monkeypatch.setattr(usage_checks._Block, "forward", recorded)
    with contextlib.nullcontext() if captures else pytest.raises(AssertionError, match="bits of y"):
        usage_checks.graph_replay("gpu:0")


def test_a_late_gpu_error_fails_the_check_that_caused_it(monkeypatch, capsys):
    def synchronize():
        raise ValueError("an id out of range")

    monkeypatch.setattr(self_check, "synchronize", synchronize)
    assert not self_check.check_op("int_bincount", "cpu")
    assert "an id out of range" in capsys.readouterr().out


def test_a_mismatch_sets_the_exit_status():
    script = """
import runpy, sys
from paddle_moe_ops._testing import self_check
from paddle_moe_ops.incubate.nn import functional
self_check.FP8_VARIANTS = {}
self_check.OPS = {"int_bincount": self_check.OPS["int_bincount"]}
functional.int_bincount = lambda x, **_: x
sys.argv[1:] = ["check"]
runpy.run_module("paddle_moe_ops", run_name="__main__")
"""
    assert "FAILED int_bincount" in run_python("-c", script, succeeds=False).stdout
