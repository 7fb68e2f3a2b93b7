"""Finds the compilers and the GPU targets."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

_OLDEST_GPU = 80
_OLDEST_NVCC = (12, 0)


class BuildError(ImportError):
    """The kernels cannot be compiled; the message says what is needed."""


@dataclass(frozen=True)
class GpuTargets:
    """Compute capabilities, such as 90."""

    binary: tuple[int, ...]
    ptx: tuple[int, ...]

    @property
    def label(self) -> str:
        return "_".join([*(f"sm{n}" for n in self.binary), *(f"ptx{n}" for n in self.ptx)])

    @property
    def flags(self) -> list[str]:
        flags = []
        for number in self.binary:
            # 90a runs on the same GPUs as 90, and allows all of Hopper's instructions.
            name = "90a" if number == 90 else number
            flags.append(f"-gencode=arch=compute_{name},code=sm_{name}")
        return flags + [f"-gencode=arch=compute_{n},code=compute_{n}" for n in self.ptx]


# The driver compiles the PTX for any later GPU.
DEFAULT_GPU_TARGETS = GpuTargets(binary=(80, 90), ptx=(80,))


def requested_gpu_targets() -> GpuTargets | None:
    """What PADDLE_CUDA_ARCH_LIST asks for, if it is set."""
    binary, ptx = set(), set()
    for item in re.findall(r"[^;,\s]+", os.environ.get("PADDLE_CUDA_ARCH_LIST", "")):
        match = re.fullmatch(r"(\d{1,2})\.?(\d)a?(\+PTX)?", item)
        if not match or int(match[1] + match[2]) < _OLDEST_GPU:
            raise BuildError(
                "PADDLE_CUDA_ARCH_LIST must list compute capabilities of 8.0 or later, such as "
                f"'8.0;9.0' or '9.0+PTX', but holds {item!r}"
            )
        binary.add(int(match[1] + match[2]))
        if match[3]:
            ptx.add(int(match[1] + match[2]))
    return GpuTargets(tuple(sorted(binary)), tuple(sorted(ptx))) if binary else None


@dataclass(frozen=True)
class Cuda:
    home: Path
    targets: GpuTargets

    @property
    def nvcc(self) -> Path:
        return self.home / "bin" / "nvcc"

    @property
    def library_dir(self) -> Path:
        return self.home / ("lib64" if (self.home / "lib64").exists() else "lib")

    @property
    def include_dirs(self) -> list[Path]:
        folders = [self.home / "include", self.home / "include" / "cccl"]
        return [folder for folder in folders if folder.exists()]


@dataclass(frozen=True)
class Toolchain:
    cxx: tuple[str, ...]
    cuda: Cuda | None


def _find_cxx() -> tuple[str, ...]:
    command = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if shutil.which(command[0]) is None:
        raise BuildError(
            f"paddle_moe_ops needs a C++17 compiler, but {command[0]!r} was not found. Install g++ 9 "
            "or later (Debian, Ubuntu: `apt-get install g++`), or name one in CXX."
        )
    return tuple(command)


def _find_cuda() -> Cuda:
    if named := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        homes = [Path(named)]
    else:
        on_path = shutil.which("nvcc")
        homes = [Path(on_path).resolve().parent.parent] if on_path else []
        homes.append(Path("/usr/local/cuda"))
    advice = (
        "Install the CUDA Toolkit, version {}.{} or later, and point CUDA_HOME at it."
    ).format(*_OLDEST_NVCC)
    for home in homes:
        cuda = Cuda(home, requested_gpu_targets() or DEFAULT_GPU_TARGETS)
        # A wrapper script named nvcc may sit far from its toolkit.
        if not (cuda.nvcc.exists() and (home / "include" / "cuda_runtime.h").exists()):
            continue
        banner = subprocess.run([cuda.nvcc, "--version"], capture_output=True, text=True).stdout
        release = re.search(r"release (\d+)\.(\d+)", banner)
        if release and (int(release[1]), int(release[2])) < _OLDEST_NVCC:
            raise BuildError(f"{cuda.nvcc} is {release[0]}, too old for paddle_moe_ops. {advice}")
        return cuda
    searched = " or ".join(map(str, homes))
    raise BuildError(f"paddle_moe_ops needs nvcc for its GPU kernels, but {searched} has none. {advice}")


def find(cuda: bool) -> Toolchain:
    return Toolchain(_find_cxx(), _find_cuda() if cuda else None)
