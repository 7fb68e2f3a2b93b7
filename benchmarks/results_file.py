"""Reads and updates the files in benchmarks/results."""

from __future__ import annotations

import json
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Row = dict[str, Any]

FOLDER = Path(__file__).parent / "results"


def read(path: Path) -> list[Row]:
    rows: list[Row] = json.loads(path.read_text())["rows"]
    return rows


def update(name: str, rows: Iterable[Row], folder: Path) -> None:
    """Writes the recorded results to `folder`, with these rows in place of their earlier runs."""
    recorded = next((read(path) for path in (folder / name, FOLDER / name) if path.exists()), [])
    merged = {(row["op"], row["shape"]): row for row in [*recorded, *rows]}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(json.dumps({"rows": list(merged.values())}, indent=1) + "\n")


def cpu_name() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return model[1] if model else "unknown"


def current_commit() -> str:
    command = ["git", "describe", "--always", "--dirty"]
    try:
        return subprocess.check_output(
            command, cwd=FOLDER, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
