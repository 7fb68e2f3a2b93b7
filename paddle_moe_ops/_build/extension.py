"""The Paddle extension: which one the running Paddle needs, and how to build it."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import platform
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from paddle_moe_ops._build import compiler, sources, toolchain
from paddle_moe_ops._build.toolchain import BuildError, GpuTargets

LIBRARY_FOLDER = "_lib"


def paddle_is_installed() -> bool:
    return importlib.util.find_spec("paddle") is not None


@dataclass(frozen=True)
class Target:
    """Everything that a built library depends on. Its file name holds it all."""

    paddle_version: str
    digest: str  # of Paddle's build and of our sources
    cuda: bool
    gpus: GpuTargets | None  # None: no particular ones were asked for

    def __str__(self) -> str:
        return f"{'CUDA and CPU' if self.cuda else 'CPU'} kernels for Paddle {self.paddle_version}"

    @property
    def _stem(self) -> str:
        return f"paddle{self.paddle_version}-{self.digest}"

    @property
    def library_name(self) -> str:
        gpus = self.gpus or toolchain.DEFAULT_GPU_TARGETS
        return f"{self._stem}-{gpus.label if self.cuda else 'cpu'}.so"

    def find_in(self, folder: Path) -> Path | None:
        if (folder / self.library_name).exists():
            return folder / self.library_name
        # PADDLE_CUDA_ARCH_LIST may have been set only while installing.
        if self.gpus is None and folder.name == LIBRARY_FOLDER:
            return next(folder.glob(f"{self._stem}-*.so"), None)
        return None


def running_target() -> Target:
    if not paddle_is_installed():
        raise BuildError(
            "paddle_moe_ops needs PaddlePaddle. For a GPU, install paddlepaddle-gpu as "
            "https://www.paddlepaddle.org.cn/en/install/quick describes; for the CPU alone, run "
            "`pip install paddlepaddle`."
        )
    if sys.platform != "linux":
        raise BuildError(f"paddle_moe_ops builds on Linux only, but this is {sys.platform}")
    import paddle

    if paddle.is_compiled_with_rocm():
        raise BuildError("paddle_moe_ops has no ROCm kernels; it needs a CUDA or CPU build of Paddle")
    if paddle.is_compiled_with_xpu():
        warnings.warn("paddle_moe_ops has no XPU kernels; its ops take CPU tensors only", stacklevel=2)
    cuda = bool(paddle.is_compiled_with_cuda())
    build = [paddle.version.commit, paddle.version.cuda(), platform.machine(), sources.fingerprint()]
    digest = hashlib.sha256(repr(build).encode()).hexdigest()[:12]
    gpus = toolchain.requested_gpu_targets() if cuda else None
    return Target(paddle.version.full_version, digest, cuda, gpus)


def describe(tools: toolchain.Toolchain) -> Any:
    """The setuptools Extension, with the include and link settings of the running Paddle."""
    import paddle
    from paddle.utils import cpp_extension

    paths = [str(path) for path in sources.core(bool(tools.cuda)) + sources.binding("paddle")]
    # 303 for Paddle 3.3. A development build calls itself 0.0.0, and is newer than any.
    version = 100 * int(paddle.version.major) + int(paddle.version.minor)
    macros = [("PMO_PADDLE_VERSION", str(version or 9999))]
    if tools.cuda is None:
        return cpp_extension.CppExtension(paths, define_macros=macros)
    # The targets are ours to pass: Paddle's parser refuses "9.0a" and "+PTX".
    with mock.patch.dict(os.environ, CUDA_HOME=str(tools.cuda.home), PADDLE_CUDA_ARCH_LIST=""):
        return cpp_extension.CUDAExtension(
            paths,
            define_macros=[*macros, ("PADDLE_WITH_CUDA", "1")],
            include_dirs=[str(folder) for folder in tools.cuda.include_dirs],
            library_dirs=[str(tools.cuda.library_dir)],
            extra_link_args=[f"-Wl,-rpath,{tools.cuda.library_dir}"],
        )


def adapter_flags(described: Any) -> list[str]:
    flags = [f"-D{name}={value}" for name, value in described.define_macros]
    # As system headers, Paddle's do not warn. Naming the compiler's own folder would reorder it.
    return flags + [f"-isystem{path}" for path in described.include_dirs if path != "/usr/include"]


def build(target: Target, objects: Path, library: Path) -> None:
    tools = toolchain.find(target.cuda)
    described = describe(tools)
    units = [
        compiler.Unit(path, adapter_flags(described) if path in sources.binding("paddle") else ())
        for path in map(Path, described.sources)
    ]
    # No run path leads to Paddle, so the library always binds to the one that is already loaded.
    link_flags = [*(f"-L{path}" for path in described.library_dirs), *described.extra_link_args]
    compiler.build_library(tools, units, link_flags, objects, library)
