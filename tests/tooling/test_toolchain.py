"""Choosing a toolkit, GPU targets and a library, with stand-ins for nvcc and the driver."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from paddle_moe_ops._build import (
    BuildError,
    compiler,
    driver,
    extension,
    gpu_code,
    sources,
    toolchain,
)
from paddle_moe_ops._runtime import loader
from tests.tooling.scripts import write_script

TARGET = extension.Target("3.3.1", "digest", cuda=True)
# The folder that nvcc calls TOP, and in it those of cub and of the runtime.
LAYOUTS = {
    "conda": ("targets/x86_64-linux", "include", "lib"),
    "pip": (".", "include/cccl", "lib"),
    "runfile": (".", "include", "lib64"),
}


def make_toolkit(home, version="12.4.131", layout="runfile"):
    top, cccl, libraries = LAYOUTS[layout]
    for name in (
        "include/cuda_runtime.h",
        f"{cccl}/cub/cub.cuh",
        f"{libraries}/libcudart_static.a",
    ):
        (home / top / name).parent.mkdir(parents=True, exist_ok=True)
        (home / top / name).touch()
    known = "sm_75 sm_80 sm_86 sm_87 sm_89 sm_90"
    known += " sm_100 sm_101 sm_120" if version >= "12.8" else ""
    script = f"""case $1 in
  --version) echo "Cuda compilation tools, release {version[:4]}, V{version}" ;;
  --list-gpu-code) echo {known} ;;
  --dryrun) echo '#$ TOP={home}/bin/../{top}' >&2 ;;
esac"""
    return write_script(home / "bin/nvcc", script)


class Machine:
    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch = folder, monkeypatch
        self.installed, self.cache, self.builds = folder / "_lib", folder / "cache", 0
        for name in ("PADDLE_CUDA_ARCH_LIST", "CUDA_PATH"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("PADDLE_MOE_OPS_CACHE", str(self.cache))
        monkeypatch.setattr(loader, "_INSTALLED", self.installed)
        monkeypatch.setattr(extension, "build", self._build)
        self.set_gpus(90)
        self.set_nvcc("12.4.131")

    def _build(self, tools, objects, library):
        self.builds += 1
        self._write(library)

    def _write(self, library):
        library.parent.mkdir(exist_ok=True)
        library.write_bytes(bytes(range(256)))
        compiler.seal(library)
        return library

    def install(self, label):
        return self._write(self.installed / f"paddle3.3.1-digest-{label}.so")

    def set_gpus(self, *gpus, cuda=(13, 0)):
        self.monkeypatch.setattr(
            driver, "find", lambda: driver.Driver(cuda, gpus) if gpus else None
        )

    def set_nvcc(self, version):
        home = self.folder / f"cuda {version}"
        self.monkeypatch.setenv("CUDA_HOME", str(home))
        return version and make_toolkit(home, version)

    def load(self):
        return loader.find_library(TARGET)

    def label(self):
        return TARGET.gpu_code_of(self.load()).label


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("setting", "codes"),
    [
        ("8.0;9.0", ["sm_80", "sm_90a"]),
        ("9.0a, 9.0 80", ["sm_80", "sm_90a"]),
        ("8.6;10.0+PTX", ["sm_86", "sm_100", "compute_100"]),
    ],
)
def test_each_requested_gpu_is_built_once(monkeypatch, setting, codes):
    monkeypatch.setenv("PADDLE_CUDA_ARCH_LIST", setting)
    assert [flag.split(",code=")[1] for flag in gpu_code.requested_targets().flags] == codes


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        *((f"9.0;{item}", f"8.0 or later.*'{item}'") for item in ("7.5", "Hopper", "9")),
        ("9.0;10.0", "cannot compile for 10.0, in PADDLE_CUDA_ARCH_LIST"),
        ("8.0", "PADDLE_CUDA_ARCH_LIST is '8.0', but the visible GPUs have .* 9.0"),
    ],
)
def test_a_bad_gpu_list_is_refused(machine, monkeypatch, setting, message):
    monkeypatch.setenv("PADDLE_CUDA_ARCH_LIST", setting)
    with pytest.raises(BuildError, match=message):
        machine.load()
    assert not machine.builds


def test_a_wheel_can_be_built_for_other_gpus(machine, monkeypatch):
    monkeypatch.setenv("PADDLE_CUDA_ARCH_LIST", "8.0")
    assert toolchain.find(cuda=True).gpu_code.label == "nvcc12.4.131-sm80"


@pytest.mark.parametrize(
    ("gpus", "nvcc", "targets"),
    [
        ((), "12.4.131", "sm80_sm90_ptx80"),
        ((89,), "12.4.131", "sm89"),
        ((61, 80, 90), "12.1.105", "sm80_sm90"),
        ((100,), "12.8.93", "sm100"),
        ((103,), "12.8.93", "sm100"),
        ((90, 100), "12.4.131", "sm90_ptx90"),
    ],
)
def test_code_is_native_to_the_visible_gpus_if_nvcc_knows_them(machine, gpus, nvcc, targets):
    machine.set_gpus(*gpus)
    machine.set_nvcc(nvcc)
    assert machine.label() == machine.label() == f"nvcc{nvcc}-{targets}"
    assert machine.builds == 1


@pytest.mark.parametrize(
    ("gpu", "cuda", "nvcc", "setting", "message"),
    [
        (90, (12, 2), "12.9.86", "", None),
        (90, (12, 2), "12.9.86", "9.0+PTX", None),
        (90, (12, 4), "12.4.131", "8.0+PTX", None),
        (90, (12, 2), "12.4.131", "8.0+PTX", "supports CUDA 12.2, cannot compile its PTX"),
        (90, (12, 9), "13.0.88", "", "13.0.88, and the driver, .* 12.9, cannot run its code"),
        (80, (11, 8), "12.4.131", "", "needs a driver for CUDA 12 or later, .* supports 11.8"),
        (90, (12, 2), "12.0.140", "", "12.0.140, which is too old(.|\n)*version 12.1 or later"),
        (70, (12, 4), "12.4.131", "", "capability 8.0 or later, but found 7.0"),
    ],
)
def test_what_could_not_run_is_refused_before_building(
    machine, monkeypatch, gpu, cuda, nvcc, setting, message
):
    machine.set_gpus(gpu, cuda=cuda)
    machine.set_nvcc(nvcc)
    monkeypatch.setenv("PADDLE_CUDA_ARCH_LIST", setting)
    if message:
        with pytest.raises(BuildError, match=message):
            machine.load()
    else:
        machine.load()
    assert machine.builds == (message is None)


def test_the_cache_follows_nvcc_and_serves_a_machine_without_one(machine):
    machine.set_nvcc("13.0.88")
    assert machine.label() == "nvcc13.0.88-sm90"
    machine.set_nvcc("12.4.131")
    assert machine.label() == "nvcc12.4.131-sm90"
    machine.set_gpus()
    assert machine.label() == "nvcc12.4.131-sm90"
    machine.set_gpus(90, cuda=(12, 4))
    machine.set_nvcc(None)
    assert machine.label() == "nvcc12.4.131-sm90"
    assert machine.builds == 2


@pytest.mark.parametrize(
    ("label", "gpu", "setting", "used_with_nvcc", "used_without"),
    [
        ("nvcc12.9.86-sm80_sm90_ptx80", 90, "", True, True),
        ("nvcc12.9.86-sm90", 90, "9.0", True, True),
        ("nvcc12.9.86-sm80_sm90_ptx80", 89, "", False, True),
        ("nvcc12.1.105-sm80_ptx80", 90, "", False, True),
        ("nvcc12.9.86-sm80_ptx80", 90, "", False, False),
        ("nvcc12.4.131-sm90", 80, "", False, False),
        ("nvcc12.4.131-sm89", 86, "", False, False),
        ("nvcc13.0.88-sm90", 90, "", False, False),
        ("nvcc12.4.131-sm90", 90, "8.0+PTX", False, False),
    ],
)
def test_installed_kernels_serve_only_where_they_run(
    machine, monkeypatch, label, gpu, setting, used_with_nvcc, used_without
):
    library = machine.install(label)
    machine.set_gpus(gpu, cuda=(12, 4))
    monkeypatch.setenv("PADDLE_CUDA_ARCH_LIST", setting)
    machine.set_nvcc(None)
    if used_without:
        assert machine.load() == library
    else:
        with pytest.raises(BuildError, match="needs nvcc"):
            machine.load()
    machine.set_nvcc("12.4.131")
    assert (machine.load() == library) == used_with_nvcc


@pytest.mark.parametrize("where", ["installed", "cache"])
@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:100], lambda b: bytes(len(b)), lambda b: b[:9] + b"?" + b[10:]],
    ids=["empty", "truncated", "zeros", "one byte"],
)
def test_a_damaged_library_is_rebuilt(machine, capsys, where, damage):
    library = machine.install("nvcc12.4.131-sm90") if where == "installed" else machine.load()
    whole, machine.builds = library.read_bytes(), 0
    library.write_bytes(damage(whole))
    assert machine.load().read_bytes() == machine.load().read_bytes() == whole
    assert machine.builds == 1
    assert f"{library} is damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("variable", "setting", "folder"),
    [
        ("PADDLE_MOE_OPS_CACHE", ".", "work"),
        ("PADDLE_MOE_OPS_CACHE", "../x", "x"),
        ("PADDLE_MOE_OPS_CACHE", "~/x", "home/x"),
        ("XDG_CACHE_HOME", "~/x", "home/x/paddle_moe_ops"),
    ],
)
def test_the_cache_may_be_relative_or_at_home(machine, monkeypatch, variable, setting, folder):
    (machine.folder / "work").mkdir()
    monkeypatch.chdir(machine.folder / "work")
    monkeypatch.setenv("HOME", str(machine.folder / "home"))
    monkeypatch.delenv("PADDLE_MOE_OPS_CACHE")
    monkeypatch.setenv(variable, setting)
    assert machine.load().parent == machine.folder / folder


@pytest.mark.parametrize("way", ["wrapper script", "link", "conda", "pip"])
def test_a_toolkit_is_found_past_one_that_is_too_new(machine, monkeypatch, way):
    folder, layout = machine.folder, way if way in LAYOUTS else "runfile"
    home = folder / {"conda": "prefix", "pip": "site/nvidia/cu12"}.get(way, "elsewhere")
    nvcc = make_toolkit(home, layout=layout)
    (folder / "bin").mkdir()
    if way == "link":
        (folder / "bin/nvcc").symlink_to(nvcc)
    else:
        wrapped = nvcc if way == "wrapper script" else machine.set_nvcc("13.0.88")
        write_script(folder / "bin/nvcc", f'exec "{wrapped}" "$@"')
    machine.set_gpus(90, cuda=(12, 4))
    monkeypatch.delenv("CUDA_HOME")
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
    monkeypatch.setattr(sys, "prefix", str(folder / "prefix"))
    monkeypatch.setattr(sys, "path", [str(folder / "site")])
    cuda = toolchain.find(cuda=True).cuda
    top, cccl, libraries = LAYOUTS[layout]
    assert set(cuda.include_dirs) == {home / top / "include", home / top / cccl}
    assert cuda.static_runtime == home / top / libraries / "libcudart_static.a"


@pytest.mark.parametrize("part", ["cuda_runtime.h", "cub.cuh", "libcudart_static.a"])
def test_an_incomplete_toolkit_is_refused_before_building(machine, part):
    next(machine.folder.rglob(part)).unlink()
    with pytest.raises(BuildError, match=f"has no .*{part} in its toolkit"):
        machine.load()


DRIVER = """
static const int gpus[][2] = {{9, 0}, {8, 6}, {9, 0}};
int cuInit(int flags) { return STATUS; }
int cuDriverGetVersion(int* out) { *out = 12040; return 0; }
int cuDeviceGetCount(int* out) { *out = 3; return 0; }
int cuDeviceGet(int* out, int index) { *out = 10 + index; return 0; }
int cuDeviceGetAttribute(int* out, int key, int gpu) { *out = gpus[gpu - 10][key - 75]; return 0; }
"""


@pytest.mark.parametrize(("status", "expected"), [(0, ((12, 4), (86, 90))), (100, None)])
def test_another_process_asks_the_driver(tmp_path, monkeypatch, status, expected):
    command = ["cc", "-shared", "-fPIC", f"-DSTATUS={status}", "-xc", "-", "-o", "libcuda.so.1"]
    subprocess.run(command, input=DRIVER, text=True, cwd=tmp_path, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert driver.find.__wrapped__() == expected
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_cuda_runtime_is_linked_in_and_hidden(tmp_path, monkeypatch):
    source, library = tmp_path / "unit.cu", tmp_path / "unit.so"
    source.write_text(
        'extern "C" __attribute__((visibility("default"))) int Version() {\n'
        "  int version = 0;\n  cudaRuntimeGetVersion(&version);\n  return version;\n}\n"
    )
    monkeypatch.setattr(sources, "ROOT", tmp_path)
    monkeypatch.setenv("PADDLE_CUDA_ARCH_LIST", "8.0")
    tools = toolchain.find(cuda=True)
    compiler.build_library(tools, [compiler.Unit(source)], [], tmp_path, library)
    assert compiler.is_intact(library)
    loaded = ctypes.CDLL(str(library))
    assert divmod(loaded.Version() // 10, 100) == tools.gpu_code.nvcc[:2]
    assert not hasattr(loaded, "cudaRuntimeGetVersion")


def test_an_object_is_rebuilt_only_when_a_header_changes(tmp_path):
    header, source = tmp_path / "a header.h", tmp_path / "unit.cc"
    header.write_text("int value = 1;\n")
    source.write_text('#include "a header.h"\n')
    for path in (header, source):
        os.utime(path, (0, 0))

    def build():
        built = compiler.compile_unit(toolchain.find(cuda=False), compiler.Unit(source), tmp_path)
        return built.stat().st_ino, built.read_bytes()

    first = build()
    assert build() == first
    header.write_text("int value = 2;\n")
    assert build()[1] != first[1]
