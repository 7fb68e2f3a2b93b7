"""A model's config.json, and the keys in it."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from paddle_moe_ops._runtime.checks import Checker

FILE_NAME = "config.json"
_KINDS = {bool: "true or false", str: "a string"}


@dataclass(frozen=True)
class Key:
    names: str  # its spellings, with spaces between them
    default: Any  # which also gives the type. None is an integer that must be there.
    meanings: Mapping[str, Any] | None = None  # the values that we can honour
    least: int = 1  # of an integer
    items: type = int  # of a list
    only_if: Key | None = None


def checked_path(check: Checker, name: str, path: Any) -> Path:
    if not isinstance(path, (str, os.PathLike)):
        check.refuse(name, "be a str or a Path", path)
    return Path(path).expanduser()


def read_json(check: Checker, file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise FileNotFoundError(f"{check.caller}: {file} must exist, but there is no such file")
    try:
        values = json.loads(file.read_bytes())
    except ValueError as error:
        raise ValueError(f"{check.caller}: {file} must be valid JSON: {error}") from None
    if not isinstance(values, dict):
        check.refuse(str(file), "hold a JSON object", values, ValueError)
    return values


class Config:
    """The text model's keys, from a dict, a transformers config, a config.json or its folder."""

    def __init__(self, check: Checker, config: Any) -> None:
        self.check, self.source = check, "the config"
        if isinstance(config, (str, os.PathLike)):
            path = checked_path(check, "config", config)
            path = path / FILE_NAME if path.is_dir() else path
            config, self.source = read_json(check, path), str(path)
        elif hasattr(config, "to_dict"):
            config = config.to_dict()
        if not isinstance(config, Mapping):
            check.refuse("config", "be a dict, a transformers config or a path", config)
        self._values = dict(config)
        if isinstance(inner := config.get("text_config"), Mapping):
            outer = {key: config.get(key) for key in ("model_type", "quantization_config")}
            self._values = outer | {key: v for key, v in inner.items() if v or key not in outer}

    def raw(self, name: str, default: Any = None) -> Any:
        return self._values.get(name, default)

    def has(self, name: str) -> bool:
        return self.raw(name) is not None

    def refuse(self, name: str, rule: str, value: Any) -> NoReturn:
        self.check.refuse(f"{name} in {self.source}", rule, value, ValueError)

    def spelling(self, key: Key) -> str:
        names = key.names.split()
        return next(filter(self._values.__contains__, names), names[0])

    def get(self, key: Key) -> Any:
        name = self.spelling(key)
        value = self.raw(name, key.default)
        for other in filter(self.has, key.names.split()):
            if other != name and self.raw(other) != value:
                self.refuse(other, f"equal {name} = {value!r}", self.raw(other))
        kind = int if key.default is None else type(key.default)
        if kind is list:
            value = [] if value is None else value
            if not isinstance(value, (list, tuple)) or {*map(type, value)} - {key.items}:
                self.refuse(name, f"be a list of {key.items.__name__}", value)
            value = list(value)
        elif kind is int:
            if type(value) is not int or value < key.least:
                self.refuse(name, f"be an integer of at least {key.least}", value)
        elif kind is float:
            if type(value) not in (int, float) or not 0 <= value < math.inf:
                self.refuse(name, "be a finite number of at least 0", value)
            value = float(value)
        elif not isinstance(value, kind):
            self.refuse(name, f"be {_KINDS[kind]}", value)
        if key.meanings is None:
            return value
        if value not in key.meanings:
            self.refuse(name, f"be one of {', '.join(key.meanings)}", value)
        return key.meanings[value]
