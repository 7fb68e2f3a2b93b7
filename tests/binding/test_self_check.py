import pytest

from paddle_moe_ops import __version__, _self_check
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
    assert not _self_check.check("cpu")
    assert f"FAILED {op.removesuffix('_grad')}," in capsys.readouterr().out


def test_a_mismatch_sets_the_exit_status():
    script = """
import runpy, sys
from paddle_moe_ops.incubate.nn import functional
functional.int_bincount = lambda x, **_: x
sys.argv[1:] = ["check"]
runpy.run_module("paddle_moe_ops", run_name="__main__")
"""
    assert "FAILED int_bincount" in run_python("-c", script, succeeds=False).stdout
