"""The safetensors files of a checkpoint: which there are, what they hold, and replacing them."""

from __future__ import annotations

import contextlib
import json
import math
import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from paddle_moe_ops._runtime.arrays import Array
from paddle_moe_ops._runtime.checks import Checker

from ._config import read_json

SINGLE_FILE = "model.safetensors"
INDEX_FILE = f"{SINGLE_FILE}.index.json"
_TYPES: dict[str, Any] = {
    "BOOL": np.bool_,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class Stored:
    file: Path
    offset: int
    shape: tuple[int, ...]
    dtype: str

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * int(np.dtype(_TYPES[self.dtype]).itemsize)

    def read(self, index: int | None = None) -> Array:
        """All of it, or one element of its first axis."""
        dtype, shape = np.dtype(_TYPES[self.dtype]), self.shape[index is not None :]
        size = math.prod(shape) * dtype.itemsize
        start = self.offset + (index or 0) * size
        data: Array = np.fromfile(self.file, np.uint8, size, offset=start).view(dtype)
        return data.reshape(shape)


@dataclass(frozen=True)
class Header:
    tensors: dict[str, Stored]
    metadata: dict[str, str]


def read_header(check: Checker, file: Path) -> Header:
    """safetensors checks the file, but gives NumPy no float8, and Paddle 3.0 no bfloat16 either."""
    from safetensors import SafetensorError, safe_open

    if not file.is_file():
        raise FileNotFoundError(f"{check.caller}: {file} must exist, but there is no such file")
    with file.open("rb") as stream:
        try:
            with safe_open(file, "numpy"):
                header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        except SafetensorError as error:
            is_pointer = stream.read(32).startswith(b"version https://git-lfs")
            cause = "it is a Git LFS pointer. Run git lfs pull." if is_pointer else error
            raise ValueError(
                f"{check.caller}: {file} must be in safetensors format: {cause}"
            ) from None
        start = stream.tell()
    metadata = header.pop("__metadata__", None) or {}
    tensors = {
        key: Stored(file, start + entry["data_offsets"][0], tuple(entry["shape"]), entry["dtype"])
        for key, entry in header.items()
    }
    return Header(tensors, metadata)


def index_in(folder: Path) -> Path | None:
    """As in transformers, a whole model.safetensors comes before an index that may be older."""
    index = folder / INDEX_FILE
    return index if index.exists() and not (folder / SINGLE_FILE).exists() else None


def files_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*.safetensors") if not file.name.startswith("."))


def read_index(check: Checker, index: Path) -> dict[str, Path]:
    names: Any = read_json(check, index).get("weight_map")
    if not isinstance(names, dict):
        check.refuse(f"weight_map in {index}", "map each key to its file", names, ValueError)
    files: dict[str, Path] = {}
    for key, name in names.items():
        if not isinstance(name, str) or os.path.isabs(name) or ".." in name.split("/"):
            check.refuse(f"the file of {key} in {index}", "be in its folder", name, ValueError)
        if name not in files:
            files[name] = index.parent / name
    return {key: files[name] for key, name in names.items()}


class Files:
    """A file, an index, or a folder. With an index, a file is opened only when it is needed."""

    def __init__(self, check: Checker, path: Path) -> None:
        self.check, self.path = check, path
        self.folder = path if path.is_dir() else path.parent
        self.index = index_in(path) if path.is_dir() else path if path.suffix == ".json" else None
        self.file_of: dict[str, Path] = {}
        self.repeated: dict[str, Path] = {}
        self._headers: dict[Path, Header] = {}
        if self.index:
            self.file_of = read_index(check, self.index)
            return
        files = files_in(path) if path.is_dir() else [path]
        if not files or not path.exists():
            raise FileNotFoundError(
                f"{check.caller}: path must be a .safetensors file, an index or a folder of them, "
                f"but there is none at {str(path)!r}"
            )
        for file in files:
            for key in self.header(file).tensors:
                if self.file_of.setdefault(key, file) != file:
                    self.repeated[key] = file

    def header(self, file: Path) -> Header:
        if file not in self._headers:
            self._headers[file] = read_header(self.check, file)
        return self._headers[file]

    def fault(self, key: str, rule: str) -> ValueError:
        return ValueError(f"{self.check.caller}: {key} in {self.path} must {rule}")

    def stored(self, key: str) -> Stored:
        if key not in self.file_of:
            raise self.fault(key, "exist, but is missing")
        if key in self.repeated:
            raise self.fault(key, f"be in one file only, but is again in {self.repeated[key].name}")
        file = self.file_of[key]
        if (stored := self.header(file).tensors.get(key)) is None:
            raise self.fault(key, f"be in {file.name}, as the index says, but is missing")
        if stored.dtype not in _TYPES:
            raise self.fault(key, f"have a dtype that NumPy can hold, but has {stored.dtype}")
        return stored


def replace_files(
    folder: Path,
    contents: Iterable[tuple[Path, dict[str, Array], dict[str, str]]],
    texts: Mapping[Path, str],
) -> None:
    """No file is touched until all are on the disk. Each has its tensors and its metadata."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as scratch:
        drafts: dict[Path, Path] = {}

        def draft(target: Path) -> Path:
            return drafts.setdefault(target, Path(scratch, str(len(drafts))))

        for target, tensors, metadata in contents:
            try:
                save_file(tensors, draft(target), {"format": "pt"} | metadata)
            except SafetensorError as error:
                raise OSError(f"could not write {target}: {error}") from None
        for target, text in texts.items():
            draft(target).write_text(text)
        # safetensors makes files that only their owner can read.
        (new := Path(scratch, "new")).touch()
        for target, file in drafts.items():
            file.chmod((target if target.exists() else new).stat().st_mode)
            with file.open("rb") as stream:
                os.fsync(stream.fileno())
        _swap_in(drafts)


def _swap_in(drafts: Mapping[Path, Path]) -> None:
    """Renames each draft to its target, and on an error puts the old files back.

    Several renames are not atomic, so all old files leave first. A killed process then leaves a
    shard missing, which no loader accepts, and never old shards among new ones.
    """
    if len(drafts) == 1:
        ((target, draft),) = drafts.items()
        draft.replace(target)
        return
    backups = {t: t.with_name(f".{t.name}.old") for t in drafts if t.exists()}
    with contextlib.ExitStack() as undo:
        for target, backup in backups.items():
            target.replace(backup)
            undo.callback(backup.replace, target)
        for target, draft in drafts.items():
            draft.replace(target)
            undo.callback(target.unlink)
        undo.pop_all()
    for backup in backups.values():
        backup.unlink()
