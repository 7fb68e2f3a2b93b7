"""A save of several shards is whole or not at all, whichever rename fails."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from paddle_moe_ops.incubate.nn.checkpoints._files import replace_files

NAMES = ["a.safetensors", "b.safetensors", "c.safetensors"]


def save(folder, value):
    replace_files(folder, [(folder / n, {"w": np.full(2, value)}, {}) for n in NAMES], {})


def values(folder):
    return {n: load_file(folder / n)["w"][0] for n in NAMES if (folder / n).exists()}


@pytest.mark.parametrize("failing", range(2 * len(NAMES) + 1))
def test_old_and_new_shards_never_mix(tmp_path, monkeypatch, failing):
    save(tmp_path, 1)
    replace, seen = Path.replace, []

    def watched(source, target):
        seen.append(values(tmp_path))  # what a kill here would leave
        if len(seen) - 1 == failing:
            raise OSError("rename failed")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", watched)
    fails = failing < 2 * len(NAMES)
    if fails:
        with pytest.raises(OSError, match="rename failed"):
            save(tmp_path, 2)
    else:
        save(tmp_path, 2)
    assert all(len(set(state.values())) <= 1 for state in seen)
    assert values(tmp_path) == dict.fromkeys(NAMES, 1 if fails else 2)
    assert sorted(file.name for file in tmp_path.iterdir()) == NAMES
