"""The process's cap on the multiprocessors that Hopper's persistent GEMMs take."""

from __future__ import annotations

from paddle_moe_ops._runtime.checks import Checker
from paddle_moe_ops._runtime.native import library

_UNLIMITED = 2**31 - 1
_cap: int | None = None


def get_cap() -> int | None:
    return _cap


def set_cap(count: int | None) -> None:
    global _cap
    check = Checker("set_num_sms")
    cap = _UNLIMITED if count is None else min(check.integer("count", count), _UNLIMITED)
    if cap < 2:
        check.refuse("count", "be None or at least 2", count, ValueError)
    library.pmo_set_num_sms(cap)
    _cap = None if count is None else cap
