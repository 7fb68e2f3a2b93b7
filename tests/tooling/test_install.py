"""Builds and installs copies of the project in subprocesses, and uses them from elsewhere."""

import os
import shutil
import subprocess
import venv
import zipfile
from pathlib import Path

import paddle
import pytest
from filelock import FileLock

from paddle_moe_ops._runtime.loader import load_kernels
from tests.processes import finish, run_python, start_python
from tools.registry import ROOT

USE_AN_OP = """
import paddle, paddle_moe_ops
from paddle_moe_ops._runtime.loader import load_kernels
counts = paddle_moe_ops.incubate.nn.functional.int_bincount(paddle.to_tensor([1, 1]), 0, 2)
assert counts.tolist() == [0, 2]
print(load_kernels())
"""
PRETEND_GPU_PADDLE = "import paddle; paddle.is_compiled_with_cuda = lambda: True\n"
PIP = ["-m", "pip", "--quiet", "--disable-pip-version-check"]


def copy_project(folder):
    unwanted = shutil.ignore_patterns("__pycache__", "_lib")
    for name in ("paddle_moe_ops", "csrc"):
        shutil.copytree(ROOT / name, folder / name, ignore=unwanted)
    for name in ("setup.py", "pyproject.toml", "MANIFEST.in", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture
def project(tmp_path):
    return copy_project(tmp_path / "project")


@pytest.fixture(scope="module")
def compiled_install(tmp_path_factory, stand_in_compiler):
    """A wheel that setup.py built with Paddle at hand, installed; its project is then deleted."""
    folder = tmp_path_factory.mktemp("compiled")
    project = copy_project(folder / "project")
    build = [*PIP, "wheel", "--no-build-isolation", "--no-deps", "-w", folder, project]
    run_python(*build, path="", CXX=stand_in_compiler)
    (wheel,) = folder.glob("*.whl")
    assert "linux" in wheel.name
    assert "paddle_moe_ops/py.typed" in zipfile.ZipFile(wheel).namelist()
    run_python(*PIP, "install", "--no-deps", "--target", folder / "site", wheel, path="")
    shutil.rmtree(project)
    return folder / "site"


@pytest.fixture(scope="module")
def isolated_install(tmp_path_factory):
    """Installed from a git URL by pip's isolated build, which sees no Paddle."""
    folder = tmp_path_factory.mktemp("isolated")
    project = copy_project(folder / "a project")
    git = ["git", "-C", project, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
        subprocess.run([*git, *command], check=True)
    run_python(
        *PIP,
        "install",
        "--no-deps",
        "--target",
        folder / "a site",
        f"git+{project.as_uri()}",
        path="",
    )
    shutil.rmtree(project)
    return folder / "a site"


def use(site, cache, prelude="", **options):
    return start_python(
        "-c",
        prelude + USE_AN_OP,
        cwd=cache.parent,
        path=site,
        PADDLE_MOE_OPS_CACHE=cache,
        **options,
    )


def test_kernels_compiled_at_install_time_need_no_compiler(compiled_install, tmp_path):
    result = finish(use(compiled_install, tmp_path / "cache", CXX="absent"))
    assert Path(result.stdout.strip()).parent == compiled_install / "paddle_moe_ops/_lib"
    assert not (tmp_path / "cache").exists()


def test_another_paddle_does_not_get_the_installed_kernels(compiled_install, tmp_path):
    prelude = "import paddle; paddle.version.full_version = '9.9.9'\n"
    message = finish(
        use(compiled_install, tmp_path / "cache", prelude, CXX="absent"), succeeds=False
    ).stderr
    assert f"the installed paddle{paddle.__version__}-" in message and "another Paddle" in message
    assert "needs a C++17 compiler, but 'absent' was not found. Install g++" in message


def test_damaged_installed_kernels_are_rebuilt(compiled_install, tmp_path, stand_in_compiler):
    site = shutil.copytree(compiled_install, tmp_path / "site")
    (library,) = site.rglob("*.so")
    os.truncate(library, library.stat().st_size // 2)
    options = {"cwd": tmp_path, "path": site, "CXX": stand_in_compiler, "PADDLE_MOE_OPS_CACHE": "."}
    result = run_python("-c", USE_AN_OP, **options)
    assert f"{library} is damaged" in result.stderr
    assert Path(result.stdout.strip()) == tmp_path / library.name


def test_ranks_that_start_together_compile_once(isolated_install, tmp_path, stand_in_compiler):
    assert not list(isolated_install.rglob("*.so"))
    cache = tmp_path / "a cache"
    cache.mkdir()
    with FileLock((cache / load_kernels().name).with_suffix(".lock")):
        ranks = [use(isolated_install, cache, CXX=stand_in_compiler) for _ in range(3)]
        for rank in ranks:
            assert any("waiting for another process" in line for line in rank.stderr)
    results = [finish(rank) for rank in ranks]
    assert sum("paddle_moe_ops: compiling the" in result.stderr for result in results) == 1
    assert {result.stdout.strip() for result in results} == set(map(str, cache.glob("*.so")))
    assert "paddle_moe_ops:" not in finish(use(isolated_install, cache, CXX="absent")).stderr


def test_installing_never_brings_a_paddle(isolated_install):
    (metadata,) = isolated_install.glob("*.dist-info/METADATA")
    required = [
        line for line in metadata.read_text().splitlines() if line.startswith("Requires-Dist")
    ]
    assert required and not [line for line in required if "paddle" in line.split(";")[0]]
    assert all('extra == "transformers"' in line for line in required if "torch" in line)


def test_gpu_paddle_without_nvcc_gets_no_cpu_build(isolated_install, tmp_path):
    process = use(isolated_install, tmp_path / "cache", PRETEND_GPU_PADDLE, CUDA_HOME=tmp_path)
    message = finish(process, succeeds=False).stderr
    assert "needs nvcc" in message and "Install the CUDA Toolkit" in message
    assert not list((tmp_path / "cache").glob("*.so"))


def test_an_unwritable_cache_says_what_to_set(isolated_install, tmp_path):
    (tmp_path / "cache").write_text("a file")
    message = finish(use(isolated_install, tmp_path / "cache"), succeeds=False).stderr
    assert "Set PADDLE_MOE_OPS_CACHE" in message


@pytest.mark.parametrize(
    "command",
    [["-m", "paddle_moe_ops", "check"], ["-c", "import paddle_moe_ops.incubate.nn.functional"]],
)
def test_without_paddle_it_says_what_to_install(isolated_install, tmp_path, command):
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    result = run_python(
        *command, python=python, cwd=tmp_path, path=isolated_install, succeeds=False
    )
    assert "needs PaddlePaddle" in result.stderr and "pip install paddlepaddle" in result.stderr


def test_a_failed_compile_fails_the_build(project, stand_in_compiler):
    (project / "csrc/kernels/cpu/a_broken_file.cc").write_text("#error this does not compile\n")
    build = ["setup.py", "build_ext", "--inplace"]
    result = run_python(*build, cwd=project, path="", CXX=stand_in_compiler, succeeds=False)
    assert "this does not compile" in result.stderr
    assert not list(project.rglob("*.so"))


def test_make_reuses_a_paddle_that_is_there(tmp_path):
    run_python(ROOT / "tools/environment.py", tmp_path / "venv")
    found = run_python(
        "-c", "import paddle; print(paddle.__file__)", python=tmp_path / "venv/bin/python"
    )
    assert found.stdout.strip() == paddle.__file__
