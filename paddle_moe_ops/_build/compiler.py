"""Compiles sources in parallel and links them into one shared library.

Paddle's own BuildExtension is not used for this step: in 3.3 it prints a failed compile and goes on,
and in 2.6 it compiles one file at a time.
"""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from paddle_moe_ops._build import BuildError, sources
from paddle_moe_ops._build.toolchain import Toolchain, host_compiler_flag

# Paddle's wheels all use the C++11 ABI, whatever the system compiler's default.
_COMMON_FLAGS = ("-std=c++17", "-O3", "-D_GLIBCXX_USE_CXX11_ABI=1")
_LIBRARY_FLAGS = ("-fPIC", "-fvisibility=hidden")
# Without contraction, the AVX2 and baseline code give the same bits. Without traps, loops that
# choose between float results vectorise. Neither flag relaxes rounding.
_CPU_FLAGS = ("-fopenmp", "-ffp-contract=off", "-fno-trapping-math", "-Wall")
# Paddle has a CUDA runtime of its own, often of another version. With ours linked statically and
# its symbols hidden, neither can bind to the other's functions.
_STATIC_RUNTIME_FLAGS = ("-Wl,--exclude-libs,ALL", "-ldl", "-lrt", "-lpthread")


@dataclass(frozen=True)
class Unit:
    source: Path
    flags: Sequence[str] = ()


def _run(command: Sequence[str], what: str) -> None:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        raise BuildError(f"{what} failed:\n{shlex.join(command)}\n{result.stdout}")
    sys.stderr.write(result.stdout)


def _compile_command(tools: Toolchain, unit: Unit) -> list[str]:
    flags = [*_COMMON_FLAGS, f"-I{sources.ROOT}", *unit.flags, "-c", str(unit.source)]
    if tools.cuda and unit.source.suffix == ".cu":
        host = [host_compiler_flag(tools.cxx), f"-Xcompiler={','.join(_LIBRARY_FLAGS)}"]
        return [str(tools.cuda.nvcc), *host, *tools.cuda.code.targets.flags, *flags]
    with_cuda = ["-DPMO_WITH_CUDA"] if tools.cuda and sources.calls_gpu_kernels(unit.source) else []
    return [*tools.cxx, *_LIBRARY_FLAGS, *_CPU_FLAGS, *with_cuda, *flags]


def _is_current(object_file: Path) -> bool:
    """Whether the object is newer than every file that the compiler said it read."""
    try:
        listed = object_file.with_suffix(".d").read_text().replace("\\\n", " ").split(":", 1)[1]
        built = object_file.stat().st_mtime_ns
        paths = [name.replace("\\ ", " ") for name in re.findall(r"(?:\\ |\S)+", listed)]
        return all(os.stat(path).st_mtime_ns < built for path in paths)
    except (OSError, IndexError):
        return False


def compile_unit(tools: Toolchain, unit: Unit, folder: Path) -> Path:
    command = _compile_command(tools, unit)
    digest = hashlib.sha256(shlex.join(command).encode()).hexdigest()[:12]
    object_file = folder / f"{unit.source.stem}-{digest}.o"
    if not _is_current(object_file):
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = object_file.with_suffix(f".{os.getpid()}.o")
        outputs = ["-MD", "-MF", str(object_file.with_suffix(".d")), "-o", str(unfinished)]
        _run([*command, *outputs], f"compiling {unit.source}")
        unfinished.replace(object_file)
    return object_file


def _jobs() -> int:
    limit = os.environ.get("MAX_JOBS", "")
    return int(limit) if limit.isdigit() and int(limit) > 0 else len(os.sched_getaffinity(0))


def seal(library: Path) -> None:
    """Appends a checksum, which the dynamic loader ignores."""
    content = library.read_bytes()
    library.write_bytes(content + hashlib.sha256(content).digest())


def is_intact(library: Path) -> bool:
    """Loading a damaged library can kill the process or give wrong results, so ask this first."""
    try:
        content = memoryview(library.read_bytes())
    except OSError:
        return False
    size = hashlib.sha256().digest_size
    return hashlib.sha256(content[:-size]).digest() == content[-size:]


def build_library(
    tools: Toolchain, units: Sequence[Unit], link_flags: Sequence[str], objects: Path, library: Path
) -> None:
    """Reuses what is current in `objects`. The library appears whole or not at all."""
    pool = ThreadPoolExecutor(_jobs())
    try:
        jobs = {pool.submit(compile_unit, tools, unit, objects): unit for unit in units}
        for done, job in enumerate(as_completed(jobs), 1):
            job.result()
            name = jobs[job].source.relative_to(sources.ROOT)
            print(f"[{done}/{len(jobs)}] {name}", file=sys.stderr, flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    library.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=library.parent) as staging:
        unfinished = Path(staging) / library.name
        inputs = [str(job.result()) for job in jobs]
        if tools.cuda:
            inputs += [str(tools.cuda.static_runtime), *_STATIC_RUNTIME_FLAGS]
        _run([*tools.cxx, "-shared", "-fopenmp", *inputs, *link_flags, "-o", str(unfinished)], "linking")
        seal(unfinished)
        unfinished.replace(library)
