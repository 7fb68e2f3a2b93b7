"""The Paddle extension: which one the running Paddle needs, and how to build it."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import platform
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from paddle_moe_ops._build import BuildError, compiler, sources
from paddle_moe_ops._build.gpu_code import GpuCode
from paddle_moe_ops._build.toolchain import Toolchain

LIBRARY_FOLDER = "_lib"


def paddle_is_installed() -> bool:
    return importlib.util.find_spec("paddle") is not None


@dataclass(frozen=True)
class Target:
    """What a library is built for. Its file name holds this, and its GPU code's label."""

    paddle_version: str
    digest: str  # of Paddle's build and of our sources
    cuda: bool

    def __str__(self) -> str:
        return f"{'CUDA and CPU' if self.cuda else 'CPU'} kernels for Paddle {self.paddle_version}"

    @property
    def _prefix(self) -> str:
        return f"paddle{self.paddle_version}-{self.digest}-"

    def library_name(self, code: GpuCode | None) -> str:
        return f"{self._prefix}{code.label if code else 'cpu'}.so"

    def gpu_code_of(self, library: Path) -> GpuCode | None:
        return GpuCode.from_label(library.stem.removeprefix(self._prefix))

    def libraries_in(self, folder: Path) -> list[Path]:
        return sorted(folder.glob(f"{self._prefix}*.so"))

    def find_in(self, folder: Path, accepts: Callable[[GpuCode], bool]) -> Path | None:
        """An undamaged library for this target, with GPU code that is accepted if it has any."""
        for library in self.libraries_in(folder):
            code = self.gpu_code_of(library)
            fits = code and accepts(code) if self.cuda else library.name == self.library_name(None)
            if fits and compiler.is_intact(library):
                return library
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
    return Target(paddle.version.full_version, digest, cuda)


def describe(tools: Toolchain) -> Any:
    """The setuptools Extension, with the include and link settings of the running Paddle."""
    import paddle
    from paddle.utils import cpp_extension

    paths = [str(path) for path in sources.core(bool(tools.cuda)) + sources.binding("paddle")]
    # 303 for Paddle 3.3. A development build calls itself 0.0.0, and is newer than any.
    version = 100 * int(paddle.version.major) + int(paddle.version.minor)
    macros = [("PMO_PADDLE_VERSION", str(version or 9999))]
    include_dirs = []
    if tools.cuda:
        macros.append(("PADDLE_WITH_CUDA", "1"))
        include_dirs = list(map(str, tools.cuda.include_dirs))
    # CUDAExtension would add only a toolkit in NVIDIA's own layout, and its shared runtime.
    # The targets are ours to pass: Paddle's parser refuses "9.0a" and "+PTX".
    with mock.patch.dict(os.environ, PADDLE_CUDA_ARCH_LIST=""):
        return cpp_extension.CppExtension(paths, define_macros=macros, include_dirs=include_dirs)


def adapter_flags(described: Any) -> list[str]:
    flags = [f"-D{name}={value}" for name, value in described.define_macros]
    # As system headers, Paddle's do not warn. Naming the compiler's own folder would reorder it.
    return flags + [f"-isystem{path}" for path in described.include_dirs if path != "/usr/include"]


def build(tools: Toolchain, objects: Path, library: Path) -> None:
    described = describe(tools)
    units = [
        compiler.Unit(path, adapter_flags(described) if path in sources.binding("paddle") else ())
        for path in map(Path, described.sources)
    ]
    # No run path leads to Paddle, so the library always binds to the one that is already loaded.
    link_flags = [*(f"-L{path}" for path in described.library_dirs), *described.extra_link_args]
    compiler.build_library(tools, units, link_flags, objects, library)
