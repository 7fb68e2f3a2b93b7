"""The error for a name that another library has, and that its stand-in here lacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn


def lacks(library: str, name: str) -> str:
    return (
        f"{library} is paddle_moe_ops' version of that library, which has no {name!r}. "
        f"Install the real one, or turn off the option that needs it."
    )


def module_getattr(library: str) -> Callable[[str], NoReturn]:
    def refuse(name: str) -> NoReturn:
        raise AttributeError(lacks(library, name))

    return refuse
