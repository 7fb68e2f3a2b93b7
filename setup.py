"""Compiles the kernels if Paddle is importable. If not, the package compiles them at first use."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.errors import CompileError

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT))

from paddle_moe_ops._build import BuildError, compiler, extension, sources, toolchain  # noqa: E402


class KernelDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return extension.paddle_is_installed()


class BuildWithSources(build_py):
    def run(self) -> None:
        package = Path(self.build_lib) / "paddle_moe_ops"
        # What an earlier build left there would end up in the wheel.
        shutil.rmtree(package, ignore_errors=True)
        super().run()
        if not getattr(self, "editable_mode", False):
            shutil.copytree(sources.ROOT, package / sources.PACKAGED_FOLDER)


class BuildKernels(build_ext):
    def run(self) -> None:
        in_place = self.inplace or getattr(self, "editable_mode", False)
        base = ROOT if in_place else Path(self.build_lib)
        folder = base / "paddle_moe_ops" / extension.LIBRARY_FOLDER
        try:
            target = extension.running_target()
            tools = toolchain.find(target.cuda)
            library = folder / target.library_name(tools.gpu_code)
            if not compiler.is_intact(library):
                print(f"compiling the {target}", flush=True)
                extension.build(tools, ROOT / "build" / "objects", library)
        except BuildError as error:
            raise CompileError(str(error)) from None
        for outdated in set(folder.glob(f"paddle{target.paddle_version}-*.so")) - {library}:
            outdated.unlink()


setup(
    distclass=KernelDistribution, cmdclass={"build_py": BuildWithSources, "build_ext": BuildKernels}
)
