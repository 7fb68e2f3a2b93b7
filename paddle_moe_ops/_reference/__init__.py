"""What every op should compute, in float64 NumPy. The self-check and the tests share it.

Each function has its op's name and arguments, and returns the outputs in order. They sort where the
kernels count, and share no code with them. Lists of pieces and float8 arrays keep their dtype.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import combine, dispatch, dispatcher, integers, loss_and_norm, router, te_permute
from .arrays import Array, is_float

_MODULES = (combine, dispatch, dispatcher, integers, loss_and_norm, router, te_permute)


def compute(op: str, arguments: Mapping[str, Any]) -> list[Array]:
    function = next(getattr(module, op) for module in _MODULES if hasattr(module, op))
    exact = {k: v.astype(np.float64) if is_float(v) else v for k, v in arguments.items()}
    with np.errstate(all="ignore"):
        return [np.asarray(output) for output in function(**exact)]
