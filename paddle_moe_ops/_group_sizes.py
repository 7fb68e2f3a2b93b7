"""Group sizes as users give them, and as the ops take them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Union

import numpy as np
from paddle import Tensor

from paddle_moe_ops._op_call import OpCall, is_tensor

GroupSizes = Union[Tensor, Sequence[int]]


def as_arguments(caller: str, group_sizes: GroupSizes) -> dict[str, Any]:
    if is_tensor(group_sizes):
        return {"group_sizes": group_sizes, "listed_sizes": [], "caller": caller}
    call = OpCall(caller)
    if not isinstance(group_sizes, (Sequence, np.ndarray)) or getattr(group_sizes, "ndim", 1) != 1:
        call.refuse("group_sizes", "be a Tensor or a list of ints", group_sizes)
    listed = [call.int64("each element of group_sizes", size) for size in group_sizes]
    return {"group_sizes": None, "listed_sizes": listed, "caller": caller}
