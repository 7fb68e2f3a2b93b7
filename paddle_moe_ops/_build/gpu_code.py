"""Which GPUs to compile for, and where compiled code can run."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from paddle_moe_ops._build import BuildError, driver

_OLDEST_GPU = 80


def dotted(version: Iterable[int]) -> str:
    return ".".join(map(str, version))


def _listed(gpus: Iterable[int]) -> str:
    return ", ".join(dotted(divmod(gpu, 10)) for gpu in gpus)


@dataclass(frozen=True)
class GpuTargets:
    """Compute capabilities, such as 90."""

    native: tuple[int, ...]
    ptx: tuple[int, ...] = ()

    @classmethod
    def of(cls, native: Iterable[int], ptx: Iterable[int]) -> GpuTargets:
        return cls(tuple(sorted(set(native))), tuple(sorted(set(ptx))))

    @property
    def names(self) -> list[str]:
        return [*(f"sm{n}" for n in self.native), *(f"ptx{n}" for n in self.ptx)]

    @property
    def flags(self) -> list[str]:
        flags = []
        for number in self.native:
            # 90a runs on the same GPUs as 90, and allows all of Hopper's instructions.
            name = "90a" if number == 90 else number
            flags.append(f"-gencode=arch=compute_{name},code=sm_{name}")
        return flags + [f"-gencode=arch=compute_{n},code=compute_{n}" for n in self.ptx]

    def cover(self, gpu: int, with_ptx: bool = True) -> bool:
        """Native code also runs on later GPUs of its major version, and PTX on all later ones."""
        return any(n // 10 == gpu // 10 and n <= gpu for n in self.native) or (
            with_ptx and any(n <= gpu for n in self.ptx)
        )


# Where no GPU is visible, as when CI or a container build makes a wheel.
_TARGETS_WITHOUT_GPU = GpuTargets(native=(80, 90), ptx=(80,))


def requested_targets() -> GpuTargets | None:
    """What PADDLE_CUDA_ARCH_LIST asks for, if it is set."""
    native, ptx = [], []
    for item in re.findall(r"[^;,\s]+", os.environ.get("PADDLE_CUDA_ARCH_LIST", "")):
        match = re.fullmatch(r"(\d{1,2})\.?(\d)a?(\+PTX)?", item)
        if not match or int(match[1] + match[2]) < _OLDEST_GPU:
            raise BuildError(
                "PADDLE_CUDA_ARCH_LIST must list compute capabilities of 8.0 or later, such as "
                f"'8.0;9.0' or '9.0+PTX', but holds {item!r}"
            )
        native.append(int(match[1] + match[2]))
        if match[3]:
            ptx.append(native[-1])
    return GpuTargets.of(native, ptx) if native else None


def _visible_gpus() -> list[int]:
    """Leaves out a GPU that is too old, such as a display card, if there is another."""
    found = driver.find()
    gpus = [gpu for gpu in found.gpus if gpu >= _OLDEST_GPU] if found else []
    if found and not gpus:
        raise BuildError(
            "paddle_moe_ops needs a GPU of compute capability 8.0 or later, but found "
            f"{_listed(found.gpus)}. To use only its CPU kernels, set CUDA_VISIBLE_DEVICES=''."
        )
    return gpus


def served_gpus() -> list[int]:
    """The visible GPUs that the kernels must run on."""
    gpus, requested = _visible_gpus(), requested_targets()
    served = [gpu for gpu in gpus if not requested or requested.cover(gpu)]
    if gpus and not served:
        raise BuildError(
            f"PADDLE_CUDA_ARCH_LIST is {os.environ['PADDLE_CUDA_ARCH_LIST']!r}, but the visible "
            f"GPUs have compute capability {_listed(gpus)}. Unset it to compile for them."
        )
    return served


def choose_targets(known: Collection[int]) -> GpuTargets:
    """`known` is what nvcc can compile for."""
    if requested := requested_targets():
        if unknown := [gpu for gpu in requested.native if gpu not in known]:
            raise BuildError(f"cannot compile for {_listed(unknown)}, in PADDLE_CUDA_ARCH_LIST")
        return requested
    native: list[int] = []
    ptx: list[int] = []
    for gpu in _visible_gpus():
        # Only the first GPU of a major version has code that all the later ones can run.
        nearest = max(n for n in known if n == gpu or (n < gpu and n % 10 == 0))
        (native if nearest // 10 == gpu // 10 else ptx).append(nearest)
    return GpuTargets.of(native, ptx) if native or ptx else _TARGETS_WITHOUT_GPU


@dataclass(frozen=True)
class GpuCode:
    """What one version of nvcc makes for some targets. A library's name holds its label."""

    nvcc: tuple[int, ...]
    targets: GpuTargets

    @property
    def label(self) -> str:
        return f"nvcc{dotted(self.nvcc)}-{'_'.join(self.targets.names)}"

    @classmethod
    def from_label(cls, label: str) -> GpuCode | None:
        match = re.fullmatch(r"nvcc(\d+(?:\.\d+)+)-(\w+)", label)
        if not match:
            return None
        native, ptx = (map(int, re.findall(rf"{kind}(\d+)", match[2])) for kind in ("sm", "ptx"))
        return cls(tuple(map(int, match[1].split("."))), GpuTargets.of(native, ptx))

    def suits_driver(self) -> bool:
        """A driver runs native code from any nvcc of its major version, but no newer nvcc's PTX."""
        found = driver.find()
        if not found:
            return True
        needs_ptx = any(
            self.targets.cover(gpu) and not self.targets.cover(gpu, with_ptx=False)
            for gpu in found.gpus
        )
        return self.nvcc[:2] <= found.version if needs_ptx else self.nvcc[0] <= found.version[0]

    def is_usable(self) -> bool:
        return (
            requested_targets() in (None, self.targets)
            and self.suits_driver()
            and all(map(self.targets.cover, served_gpus()))
        )

    def is_ideal(self) -> bool:
        """Whether it is just what was requested, or else native to every visible GPU."""
        native = set(served_gpus()) <= set(self.targets.native)
        return self.is_usable() and (native or requested_targets() is not None)
