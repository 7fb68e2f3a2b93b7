"""Hands distributed tensors, for which our ops have no sharding rules, back to Paddle."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from paddle_moe_ops._runtime.checks import is_distributed

_Function = TypeVar("_Function", bound=Callable[..., Any])

# The function of Paddle's that `install` has replaced by each of ours.
REPLACED: dict[Callable[..., Any], Callable[..., Any]] = {}


def _holds_distributed(values: Sequence[Any]) -> bool:
    for value in values:
        if _holds_distributed(value) if isinstance(value, (list, tuple)) else is_distributed(value):
            return True
    return False


def may_replace_paddles(function: _Function) -> _Function:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if call in REPLACED and _holds_distributed([*arguments, *keywords.values()]):
            return REPLACED[call](*arguments, **keywords)
        return function(*arguments, **keywords)

    return cast(_Function, call)
