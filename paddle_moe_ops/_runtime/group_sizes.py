"""Group sizes as users give them, and as the ops take them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Union

from paddle import Tensor

from paddle_moe_ops._runtime.checks import Checker, is_tensor

GroupSizes = Union[Tensor, Sequence[int]]


def as_arguments(caller: str, group_sizes: GroupSizes) -> dict[str, Any]:
    if is_tensor(group_sizes):
        return {"group_sizes": group_sizes, "listed_sizes": [], "caller": caller}
    listed = Checker(caller).integers("group_sizes", group_sizes, "be a Tensor or a list of ints")
    return {"group_sizes": None, "listed_sizes": listed, "caller": caller}
