"""Where the C++ and CUDA sources are."""

from __future__ import annotations

import hashlib
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# An installed package carries its own copy, to compile for whichever Paddle it meets.
PACKAGED_FOLDER = "_csrc"
ROOT = next(path for path in (_PACKAGE / PACKAGED_FOLDER, _PACKAGE.parent / "csrc") if path.exists())


_BINDINGS = {"paddle": "paddle_registrations.cc", "c_api": "c_entry_points.cc"}


def core(cuda: bool) -> list[Path]:
    """What every binding links: InferMeta, dtype dispatch and the kernels. Slow ones come first."""
    patterns = ["kernels/gpu/**/*.cu"] if cuda else []
    patterns += ["generated/ops.cc", "kernels/cpu/*.cc", "infermeta/*.cc", "core/*.cc"]
    return [path for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def binding(name: str) -> list[Path]:
    return [*sorted((ROOT / "bindings" / name).glob("*.cc")), ROOT / "generated" / _BINDINGS[name]]


def calls_gpu_kernels(source: Path) -> bool:
    """The other C++ sources compile alike with and without CUDA, so both builds share their objects."""
    return source.relative_to(ROOT).parts[0] in ("generated", "bindings")


def fingerprint() -> str:
    """Changes with any source, header or compiler flag."""
    paths = [path for path in sorted(ROOT.rglob("*")) if path.suffix in (".h", ".cc", ".cuh", ".cu")]
    digest = hashlib.sha256()
    for path in [*paths, *sorted(Path(__file__).parent.glob("*.py"))]:
        digest.update(path.read_bytes())
    return digest.hexdigest()
