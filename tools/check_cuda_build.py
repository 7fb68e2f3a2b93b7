"""Compiles, on a machine with nvcc and no GPU, what a CPU build leaves out.

That is every CUDA kernel for sm_80 and sm_90a, and the adapter's GPU lines against the headers
of the Paddle at hand, which may be a CPU one.
"""

from __future__ import annotations

import argparse
import os
import re
import sys
from pathlib import Path

from paddle_moe_ops._build import compiler, extension, sources, toolchain
from tools import c_api


def check(folder: Path) -> None:
    os.environ["PADDLE_CUDA_ARCH_LIST"] = "8.0+PTX;9.0"  # the default where no GPU is visible
    library = c_api.build(folder, cuda=True)
    # Each compiled image records the option that made it.
    found = {name.decode() for name in re.findall(rb"-arch (sm_\w+)", library.read_bytes())}
    if not found >= {"sm_80", "sm_90a"}:
        sys.exit(f"{library} holds code for {sorted(found)}, not for sm_80 and sm_90a")

    tools = toolchain.find(cuda=True)
    flags = [*extension.adapter_flags(extension.describe(tools)), "-Werror"]
    for source in sources.binding("paddle"):
        compiler.compile_unit(tools, compiler.Unit(source, flags), folder / "objects")
    version = extension.running_target().paddle_version
    print(f"compiled the kernels for sm_80 and sm_90a, and the GPU adapter for Paddle {version}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to build")
    check(parser.parse_args().folder)
