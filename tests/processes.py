import os
import subprocess
import sys

from tools.registry import ROOT


def start_python(*arguments, cwd=ROOT, path=ROOT, python=sys.executable, **variables):
    """`path` is where the process finds paddle_moe_ops; `variables` go into its environment."""
    environment = os.environ | {"PYTHONPATH": str(path)} | {k: str(v) for k, v in variables.items()}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([python, *map(str, arguments)], cwd=cwd, env=environment, **pipes)


def finish(process, succeeds=True):
    stdout, stderr = process.communicate(timeout=1800)
    assert (process.returncode == 0) == succeeds, stdout + stderr
    assert process.returncode >= 0, f"killed by a signal\n{stderr}"
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run_python(*arguments, succeeds=True, **options):
    return finish(start_python(*arguments, **options), succeeds)
