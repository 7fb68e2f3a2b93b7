import fcntl
import functools
import importlib.util
import pickle
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from tests.processes import run_python
from tests.runners import CRunner, CudaMemory, HostMemory, PaddleRunner
from tools import c_api
from tools.registry import ROOT

HAS_PADDLE = importlib.util.find_spec("paddle") is not None
RUNNERS = ["paddle-cpu", "paddle-gpu", "c-cpu", "c-cuda", "c-cuda-portable", "c-cuda-sm80"]
# Which runners each fixture stands for.
FIXTURES = {"runner": "", "c_runner": "c-", "cuda_runner": "c-cuda"}

# `make integration` names its folder, and installs what that needs.
collect_ignore = [
    "integration",
    *([] if HAS_PADDLE else ["binding", "distributed", "gpu", "tooling"]),
]

settings.register_profile(
    "seeded and quick",
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded and quick")


def pytest_addoption(parser):
    parser.addoption(
        "--runner", action="append", choices=RUNNERS, help="default: all that can run here"
    )
    parser.addoption("--library", type=Path, help="a library from tools.c_api (default: build one)")
    parser.addoption(
        "--no-poison", action="store_true", help="leave GPU memory unwritten, for initcheck"
    )
    parser.addoption(
        "--recording", type=Path, help="a step from train_lm.py --record (default: record one)"
    )


@functools.cache
def available_runners():
    runners = ["c-cpu"]
    if HAS_PADDLE:
        import paddle

        runners.append("paddle-cpu")
        if paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count():
            runners.append("paddle-gpu")
    if importlib.util.find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            runners += ["c-cuda", "c-cuda-portable"]
    return runners


def pytest_generate_tests(metafunc):
    chosen = metafunc.config.getoption("runner")
    if not chosen:
        is_sweep = metafunc.definition.get_closest_marker("sweep")
        chosen = [name for name in available_runners() if not (is_sweep and name == "paddle-cpu")]
    for fixture, prefix in FIXTURES.items():
        if fixture in metafunc.fixturenames:
            runners = [name for name in chosen if name.startswith(prefix)]
            metafunc.parametrize(fixture, runners, indirect=True)


@pytest.fixture(scope="session")
def once_per_run(pytestconfig, tmp_path_factory):
    """Calls make(an empty folder) in one of xdist's workers, and gives its result to them all."""
    shared = tmp_path_factory.getbasetemp()
    if hasattr(pytestconfig, "workerinput"):
        shared = shared.parent

    def get(name, make):
        result = shared / f"{name}.pickle"
        with open(shared / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not result.exists():
                result.write_bytes(pickle.dumps(make(tmp_path_factory.mktemp(name))))
        return pickle.loads(result.read_bytes())

    return get


@pytest.fixture(scope="session")
def make_runner(pytestconfig, once_per_run):
    @functools.cache
    def make(name):
        if name.startswith("paddle"):
            return PaddleRunner("cpu" if name == "paddle-cpu" else "gpu:0")
        cuda = "cuda" in name
        path = pytestconfig.getoption("library") or once_per_run(
            f"library-{cuda}", lambda _: c_api.build(ROOT / "build", cuda)
        )
        act_as = 89 if name.endswith("portable") else int(name[-2:]) if "-sm" in name else 0
        memory = CudaMemory(not pytestconfig.getoption("no_poison")) if cuda else HostMemory()
        return CRunner(path, memory, act_as)

    return make


@pytest.fixture
def runner(request, make_runner):
    return make_runner(request.param)


@pytest.fixture
def c_runner(request, make_runner):
    return make_runner(request.param)


@pytest.fixture
def cuda_runner(request, make_runner):
    return make_runner(request.param)


@pytest.fixture(scope="session")
def demo_run(once_per_run):
    """A short run of the demo: what it printed, and its recorded step."""
    if not HAS_PADDLE:
        pytest.skip("without Paddle, pass --recording")

    def run(folder):
        result = run_python(ROOT / "examples/train_lm.py", "--steps", "80", "--record", folder)
        return SimpleNamespace(printed=result.stdout, recording=folder / "step.npz")

    return once_per_run("demo", run)
