import os
import socket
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


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_on_ranks(ranks, logs, *arguments, succeeds=True):
    """Returns what each rank printed. A hang ends in a timeout."""
    master = f"127.0.0.1:{free_port()}"
    options = ["--nproc_per_node", ranks, "--master", master, "--host", "127.0.0.1"]
    launch = ["-m", "paddle.distributed.launch", *options, "--log_dir", logs]
    process = start_python(*launch, *arguments, OMP_NUM_THREADS=1, GLOO_SOCKET_IFNAME="lo")
    try:
        output = "".join(process.communicate(timeout=600))
    except subprocess.TimeoutExpired:
        process.terminate()  # the launcher then stops its ranks
        output, succeeds = "".join(process.communicate()) + "timed out", None
    printed = [path.read_text() for path in sorted(logs.glob("workerlog.*"))]
    as_expected = (process.returncode == 0) == succeeds and len(printed) == ranks
    assert as_expected, "\n".join([output, *printed])
    return printed
