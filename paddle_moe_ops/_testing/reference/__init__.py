"""What every op should compute, in float64 NumPy. The self-check and the tests share it.

Each function has its op's name and arguments, and returns the outputs in order. They sort where the
kernels count, and share no code with them. Lists of pieces and float8 arrays keep their dtype.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from paddle_moe_ops._generated.op_table import OPS

from . import (
    combine,
    dispatch,
    dispatcher,
    exchange,
    experts,
    gemm,
    integers,
    loss_and_norm,
    quant,
    router,
    swiglu,
    te_permute,
    whole_router,
)
from .arrays import Array, assert_identical, assert_matches, is_float

_MODULES = (
    combine,
    dispatch,
    dispatcher,
    exchange,
    experts,
    gemm,
    integers,
    loss_and_norm,
    quant,
    router,
    swiglu,
    te_permute,
    whole_router,
)


def _widened(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v.astype(np.float64) if is_float(v) else v for k, v in arguments.items()}


def compute(op: str, arguments: Mapping[str, Any]) -> list[Array]:
    function = next(getattr(module, op) for module in _MODULES if hasattr(module, op))
    with np.errstate(all="ignore"):
        return [np.asarray(output) for output in function(**_widened(arguments))]


def has_one_answer(op: str) -> bool:
    """If not, it has no function for `compute`."""
    return not hasattr(swiglu, f"check_{op}")


def _is_fp8_layer(op: str, arguments: Mapping[str, Any]) -> bool:
    return hasattr(experts, op) and arguments.get("w1_scales") is not None


def is_smooth(op: str, arguments: Mapping[str, Any]) -> bool:
    """If not, the reference rounds as it goes, and its finite differences mean nothing."""
    return not _is_fp8_layer(op, arguments)


def sum_error(op: str, arguments: Mapping[str, Any]) -> float:
    """For `assert_matches`."""
    if _is_fp8_layer(op, arguments):
        return experts.FP8_CHAIN_ERROR
    if hasattr(experts, op):
        return experts.chain_error(arguments["x"].dtype)
    if hasattr(whole_router, op):
        return whole_router.SUM_ERROR
    if not hasattr(gemm, op):
        return 0
    if OPS[op].needs_float8:
        return gemm.FLOAT8_SUM_ERROR
    longest = max(max(value.shape) for value in arguments.values() if is_float(value))
    return gemm.SUM_ERROR * max(1, longest / gemm.SUM_LENGTH)


def assert_close(
    op: str,
    arguments: Mapping[str, Any],
    actual: Array,
    expected: Array,
    what: str,
    roundings: int = 1,
) -> None:
    """`assert_matches`, with the error that this call's outputs and gradients may have."""
    rounds = hasattr(whole_router, op) and actual.dtype.name == "bfloat16"
    error = whole_router.BF16_DGRAD_ERROR if rounds else sum_error(op, arguments)
    assert_matches(actual, expected, what, roundings, error)
    if _is_fp8_layer(op, arguments) and is_float(actual):
        got, wanted = (
            array.astype(np.float64)[np.isfinite(expected)] for array in (actual, expected)
        )
        miss, norm = np.linalg.norm(got - wanted), np.linalg.norm(wanted)
        ids = arguments["expert_ids"]
        pairs = len(arguments["x"]) if ids is None else int((ids >= 0).sum())
        if miss > experts.fp8_norm_error(pairs) * norm:
            raise AssertionError(f"{what} is off by {miss / norm:.1%} of its norm")


def assert_right(
    op: str, arguments: Mapping[str, Any], outputs: Mapping[str, Array], where: str = ""
) -> None:
    with np.errstate(all="ignore"):
        if not has_one_answer(op):
            getattr(swiglu, f"check_{op}")(**outputs, **_widened(arguments))
            return
        for name, expected in zip(OPS[op].outputs, compute(op, arguments)):
            if hasattr(quant, op):
                assert_identical(outputs[name], expected, name + where)
            else:
                assert_close(op, arguments, outputs[name], expected, name + where)
