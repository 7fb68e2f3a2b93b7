"""Finds the C++ compiler and a CUDA toolkit that suits the driver."""

from __future__ import annotations

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from paddle_moe_ops._build import BuildError, driver, gpu_code
from paddle_moe_ops._build.gpu_code import GpuCode, dotted

OLDEST_NVCC = (12, 1)  # the first with st.async
_SYSTEM_TOOLKIT = Path("/usr/local/cuda")


@dataclass(frozen=True)
class Cuda:
    nvcc: Path
    code: GpuCode
    include_dirs: tuple[Path, ...]
    static_runtime: Path


@dataclass(frozen=True)
class Toolchain:
    cxx: tuple[str, ...]
    cuda: Cuda | None

    @property
    def gpu_code(self) -> GpuCode | None:
        return self.cuda.code if self.cuda else None


def host_compiler_flag(cxx: Iterable[str]) -> str:
    """nvcc takes a program, without the launcher or the options that CXX may have."""
    return f"-ccbin={[word for word in cxx if shutil.which(word)][-1]}"


def _find_cxx() -> tuple[str, ...]:
    command = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if shutil.which(command[0]) is None:
        raise BuildError(
            f"paddle_moe_ops needs a C++17 compiler, but {command[0]!r} was not found. Install g++ 9 "
            "or later (Debian, Ubuntu: `apt-get install g++`), or name one in CXX."
        )
    return tuple(command)


def _nvcc_candidates() -> list[Path]:
    if named := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        return [Path(os.path.expanduser(named)).absolute() / "bin/nvcc"]
    on_path = shutil.which("nvcc")
    candidates = [
        *([Path(on_path)] if on_path else []),
        Path(sys.prefix) / "bin/nvcc",  # conda's, if the environment was not activated
        *(nvcc for site in sys.path for nvcc in sorted(Path(site).glob("nvidia/cu*/bin/nvcc"))),
    ]
    return [*dict.fromkeys([*filter(Path.exists, candidates), _SYSTEM_TOOLKIT / "bin/nvcc"])]


def _ask(nvcc: Path, *options: str) -> str:
    result = subprocess.run([nvcc, *options], capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise BuildError(f"fails: {result.stderr.strip()}")
    return result.stdout + result.stderr


def _checked_code(nvcc: Path) -> GpuCode:
    release = re.search(r", V(\d+)\.(\d+)\.(\d+)", _ask(nvcc, "--version"))
    if not release:
        raise BuildError("does not say its version")
    version = tuple(map(int, release.groups()))
    if version < OLDEST_NVCC:
        raise BuildError(f"is version {dotted(version)}, which is too old")
    known = [int(n) for n in re.findall(r"sm_(\d+)", _ask(nvcc, "--list-gpu-code"))]
    code = GpuCode(version, gpu_code.choose_targets(known))
    if (found := driver.find()) and not code.suits_driver():
        what = "run its code" if version[0] > found.version[0] else "compile its PTX"
        raise BuildError(
            f"is version {dotted(version)}, and the driver, which supports CUDA "
            f"{dotted(found.version)}, cannot {what}. Use an older toolkit or a newer driver"
        )
    return code


def _locate(name: str, folders: Iterable[Path]) -> Path:
    for folder in folders:
        if (folder / name).exists():
            return folder.resolve()
    raise BuildError(f"has no {name} in its toolkit")


def _inspect(nvcc: Path, cxx: tuple[str, ...]) -> Cuda:
    """The error, if any, is the rest of a sentence that starts with nvcc's path."""
    if not shutil.which(nvcc):
        raise BuildError("was not found")
    # Through a link, nvcc misses its own files. A link to ccache must keep its name.
    if nvcc.resolve().name == "nvcc":
        nvcc = nvcc.resolve()
    code = _checked_code(nvcc)
    # nvcc knows its toolkit's place, even behind a wrapper script or under conda's targets/.
    plan = _ask(nvcc, "--dryrun", host_compiler_flag(cxx), "-E", "-x", "cu", os.devnull)
    roots = [Path(top) for top in re.findall(r"^#\$ TOP=(.+)$", plan, re.MULTILINE)]
    roots += [Path(path).parent for path in re.findall(r'"-I([^"]+)"', plan)]
    if nvcc == Path("/usr/bin/nvcc"):  # Debian spreads its toolkit over /usr
        roots.append(Path("/usr"))
    include = _locate("cuda_runtime.h", [root / "include" for root in roots])
    cccl = _locate("cub/cub.cuh", [include / "cccl", include])
    subfolders = ("lib64", "lib", f"lib/{platform.machine()}-linux-gnu")
    runtime = "libcudart_static.a"
    libraries = _locate(runtime, [root / name for root in roots for name in subfolders])
    return Cuda(nvcc, code, tuple(dict.fromkeys([include, cccl])), libraries / runtime)


def _find_cuda(cxx: tuple[str, ...]) -> Cuda:
    if not gpu_code.requested_targets():
        gpu_code.served_gpus()  # GPUs that are too old are no toolkit's fault
    if (found := driver.find()) and found.version[0] < OLDEST_NVCC[0]:
        raise BuildError(
            f"paddle_moe_ops needs a driver for CUDA {OLDEST_NVCC[0]} or later, but this one "
            f"supports {dotted(found.version)}."
        )
    refusals = ""
    for nvcc in _nvcc_candidates():
        try:
            return _inspect(nvcc, cxx)
        except BuildError as error:
            refusals += f"  {nvcc} {error}.\n"
    raise BuildError(
        f"paddle_moe_ops needs nvcc for its GPU kernels, but:\n{refusals}Install the CUDA Toolkit, "
        f"version {dotted(OLDEST_NVCC)} or later, and point CUDA_HOME at it."
    )


def find(cuda: bool) -> Toolchain:
    cxx = _find_cxx()
    return Toolchain(cxx, _find_cuda(cxx) if cuda else None)
