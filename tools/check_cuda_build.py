"""Compiles, on a machine with nvcc and no GPU, what a CPU build leaves out.

That is every CUDA kernel for sm_80 and sm_90a, those that depend on the architecture for sm_89,
sm_100 and sm_120 too, and the adapter's GPU lines against the headers of the Paddle at hand, which
may be a CPU one.
"""

from __future__ import annotations

import argparse
import os
import re
import sys
from pathlib import Path

from paddle_moe_ops._build import compiler, extension, sources, toolchain
from tools import c_api

# Each architecture takes about five minutes in full. So the further ones get the portable GEMMs,
# one of Hopper's, which must compile empty, and every file that names something that varies.
_ALWAYS = ("gemm/sm80/*.cu", "gemm/sm90/sm90_bf16_wgrad.cu")
_VARIES = re.compile(r"__CUDA_ARCH|PMO_HOPPER_ASM|kMaxResident|Bulk(Load|Store)|mma_fp8")


def architecture_dependent_sources() -> list[Path]:
    root = sources.ROOT / "kernels/gpu"
    always = {path for pattern in _ALWAYS for path in root.glob(pattern)}
    return sorted(always | {p for p in root.rglob("*.cu") if _VARIES.search(p.read_text())})


def _require_code(library: Path, wanted: set[str]) -> None:
    # Each compiled image records the option that made it.
    found = {name.decode() for name in re.findall(rb"-arch (sm_\w+)", library.read_bytes())}
    if not found >= wanted:
        sys.exit(f"{library} holds code for {sorted(found)}, not for {sorted(wanted)}")


def check_further_architectures(folder: Path) -> None:
    os.environ["PADDLE_CUDA_ARCH_LIST"] = "8.9;10.0;12.0"
    units = [compiler.Unit(path) for path in architecture_dependent_sources()]
    library = folder / "further_architectures.so"
    compiler.build_library(toolchain.find(cuda=True), units, [], folder / "objects", library)
    _require_code(library, {"sm_89", "sm_100", "sm_120"})
    print(f"compiled {len(units)} files for sm_89, sm_100 and sm_120")


def check(folder: Path) -> None:
    check_further_architectures(folder)
    os.environ["PADDLE_CUDA_ARCH_LIST"] = "8.0+PTX;9.0"  # the default where no GPU is visible
    _require_code(c_api.build(folder, cuda=True), {"sm_80", "sm_90a"})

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
