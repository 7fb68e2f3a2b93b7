"""Loads a Hugging Face or paddleformers model folder, and saves the model as another.

paddleformers writes into a folder that it loads, and misses some of the keys that transformers 5
writes. So it gets a folder of links, with a config that both libraries read alike.
"""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any

from paddleformers_setup import CLASSES, model_class
from safetensors import SafetensorError, safe_open


class FolderError(Exception):
    """The message completes "The folder ..."."""


def _read_config(folder: Path) -> dict[str, Any]:
    try:
        config = dict(json.loads((folder / "config.json").read_text(encoding="utf-8-sig")))
    except (OSError, TypeError, ValueError) as error:
        raise FolderError(f"must be a folder with a config.json of valid JSON: {error}") from error
    if (model_type := config.get("model_type")) not in CLASSES:
        raise FolderError(f"must be one of {', '.join(CLASSES)}, but is {model_type}")
    # paddleformers would read the quantised values without their scales.
    if method := (config.get("quantization_config") or {}).get("quant_method"):
        raise FolderError(f"must hold plain weights, but is quantised as {method}")

    # Many folders count multi-token prediction layers whose weights they lack.
    config["num_nextn_predict_layers"] = 0
    if model_type == "qwen3_moe" and "num_local_experts" in config:
        config["num_experts"] = config["num_local_experts"]
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if model_type == "deepseek_v3" and "factor" not in rope:  # which its attention always reads
        plain = {"rope_type": "default", "rope_theta": config.get("rope_theta", 10000.0)}
        config["rope_parameters"] = plain | rope | {"factor": 1.0}
    return config


def _keys_in_paddles_layout(folder: Path) -> set[str]:
    """None are, unless the folder was saved with `save_to_hf=False`."""
    if not (paths := list(folder.glob("*.safetensors"))):
        raise FolderError("must hold its weights as .safetensors files, but has none")
    keys: set[str] = set()
    for path in paths:
        try:
            with safe_open(path, "np") as file:
                if (file.metadata() or {}).get("format") == "np":
                    keys.update(file.keys())
        except (OSError, SafetensorError) as error:
            raise FolderError(f"must hold whole files, but {path.name} gives: {error}") from error
    return keys


class ModelFolder:
    def __init__(self, source: Path, scratch: Path) -> None:
        self.path, self.config = scratch, _read_config(source)
        self._paddles_keys = _keys_in_paddles_layout(source)
        for entry in source.iterdir():
            if entry.name != "config.json":
                (scratch / entry.name).symlink_to(entry.absolute())
        self._write_config(scratch)

    def _write_config(self, folder: Path) -> None:
        (folder / "config.json").write_text(json.dumps(self.config, indent=2) + "\n")

    def load(self, dtype: str) -> Any:
        self.config |= {"dtype": dtype, "torch_dtype": dtype}
        kind = model_class(self.config["model_type"])
        if not self._paddles_keys:
            return kind.from_pretrained(str(self.path), dtype=dtype)
        layout = {"convert_from_hf": False, "load_checkpoint_format": "unified_checkpoint"}
        model = kind.from_pretrained(str(self.path), dtype=dtype, **layout)
        # This loader leaves a missing weight random. Tied ones have several keys.
        state = model.state_dict()
        loaded = {id(state[key]) for key in self._paddles_keys.intersection(state)}
        if missing := [key for key, tensor in state.items() if id(tensor) not in loaded]:
            raise FolderError(f"must hold all the weights, but lacks {missing[0]}")
        return model

    def save(self, model: Any, output: Path) -> None:
        """In Hugging Face's layout. The config that paddleformers writes gains its own defaults."""
        model.save_pretrained(str(output))
        self._write_config(output)
        for path in self.path.glob("generation_config.json"):
            shutil.copyfile(path, output / path.name)
