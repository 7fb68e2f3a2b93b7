import numpy as np
import pytest

from paddle_moe_ops import __version__
from paddle_moe_ops._testing import numpy_bridge, self_check
from paddle_moe_ops.incubate.nn import functional
from tests.op_test import FORWARD_OPS
from tests.processes import run_python


def test_passes_and_names_every_op():
    printed = run_python("-m", "paddle_moe_ops", "check").stdout
    assert f"paddle_moe_ops {__version__}" in printed and "targets  cpu" in printed
    assert [
        line.split()[1].rstrip(",") for line in printed.splitlines() if line.startswith("ok")
    ] == FORWARD_OPS


@pytest.mark.parametrize("op", ["moe_combine", "cal_aux_loss_grad"])
def test_notices_a_wrong_result(monkeypatch, capsys, op):
    right = getattr(functional, op)
    monkeypatch.setattr(functional, op, lambda **arguments: right(**arguments) * 1.001)
    assert not self_check.check("cpu")
    assert f"FAILED {op.removesuffix('_grad')}," in capsys.readouterr().out


@pytest.mark.parametrize(("error", "passes"), [(0, True), (1e-3, False)])
def test_another_device_is_held_to_the_cpu(monkeypatch, capsys, error, passes):
    to_paddle = numpy_bridge.to_paddle

    def to_drifting_device(value, device):
        drifts = device != "cpu" and getattr(value, "dtype", None) == "float32"
        return to_paddle(np.asarray(value * np.float32(1 + error)) if drifts else value, "cpu")

    monkeypatch.setattr(numpy_bridge, "to_paddle", to_drifting_device)
    assert self_check.check("other") == passes
    assert (" on other" in capsys.readouterr().out) != passes


def test_a_mismatch_sets_the_exit_status():
    script = """
import runpy, sys
from paddle_moe_ops.incubate.nn import functional
functional.int_bincount = lambda x, **_: x
sys.argv[1:] = ["check"]
runpy.run_module("paddle_moe_ops", run_name="__main__")
"""
    assert "FAILED int_bincount" in run_python("-c", script, succeeds=False).stdout
