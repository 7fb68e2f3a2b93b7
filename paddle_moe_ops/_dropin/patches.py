"""The names that `install` has rebound, and what they held."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

ABSENT = object()


@dataclasses.dataclass(frozen=True)
class Patch:
    namespace: dict[str, Any]
    name: str
    old: Any
    new: Any

    @staticmethod
    def of(namespace: dict[str, Any], name: str, new: Any) -> Patch:
        return Patch(namespace, name, namespace.get(name, ABSENT), new)


APPLIED: list[Patch] = []


def apply(patches: Iterable[Patch]) -> None:
    for patch in patches:
        patch.namespace[patch.name] = patch.new
        APPLIED.append(patch)


def undo_all() -> None:
    """A name that someone has rebound since stays as it is."""
    while APPLIED:
        patch = APPLIED.pop()
        if patch.namespace.get(patch.name) is not patch.new:
            continue
        if patch.old is ABSENT:
            del patch.namespace[patch.name]
        else:
            patch.namespace[patch.name] = patch.old
