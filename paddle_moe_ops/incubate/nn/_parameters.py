"""How the layers check and shape their arguments."""

from __future__ import annotations

import math
from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.checks import Checker, DTypeLike, is_tensor

INITIAL_DEVIATION = 0.02
_IS_PADDLE_2 = paddle.version.major == "2"
_MAIN_GRAD_KEYS = ("main_grad", "overwrite_main_grad")


class KeepsMainGrads(paddle.nn.Layer):
    """A layer whose parameters keep their `main_grad` in a copy or pickle, which Paddle's lose."""

    def __getstate__(self) -> dict[str, Any]:
        kept = {
            name: {key: getattr(weight, key) for key in _MAIN_GRAD_KEYS if hasattr(weight, key)}
            for name, weight in self.named_parameters(include_sublayers=False)
        }
        return {**super().__getstate__(), "_main_grads": kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        kept = state.pop("_main_grads", {})
        super().__setstate__(state)
        for name, attributes in kept.items():
            for key, value in attributes.items():
                setattr(getattr(self, name), key, value)


def positive(check: Checker, name: str, value: int, least: int = 1) -> int:
    if (size := check.integer(name, value)) < least:
        check.refuse(name, f"be at least {least}", size, ValueError)
    return size


def not_negative(check: Checker, name: str, value: float) -> float:
    check.real(name, value)
    if not 0 <= value < math.inf:
        check.refuse(name, "be finite and at least 0", value, ValueError)
    return float(value)


def checked_dtype(check: Checker, params_dtype: DTypeLike | None) -> str:
    dtype = check.dtype("params_dtype", params_dtype or paddle.get_default_dtype())
    if dtype not in ("bfloat16", "float16", "float32"):
        check.refuse("params_dtype", "be bfloat16, float16 or float32", dtype)
    return dtype


def check_rows(layer: str, x: Any, width: int) -> None:
    if not is_tensor(x) or x.is_dist():
        Checker(layer).tensor("x", x)
    if x.dtype not in (paddle.float32, paddle.bfloat16, paddle.float16):
        Checker(layer).refuse("x", "have dtype float32, bfloat16 or float16", str(x.dtype))
    if x.shape[-1:] not in ([width], [-1]):
        Checker(layer).refuse("x", f"have shape [..., {width}]", list(x.shape), ValueError)


def check_suits_paddles_ops(layer: str, x: Tensor) -> None:
    """Those of Paddle 2 fail on an empty tensor, and its `reshape` then crashes a backward pass."""
    if _IS_PADDLE_2 and 0 in x.shape:
        rule = f"have a token for this call under Paddle {paddle.__version__}"
        Checker(layer).refuse("x", rule, x, ValueError)


def as_rows(x: Tensor) -> Tensor:
    return x if x.ndim == 2 else x.flatten(0, -2) if x.ndim > 2 else x[None]


def reshaped(rows: Tensor, like: Tensor) -> Tensor:
    """Undoes `as_rows(like)` for rows of any width."""
    return rows if like.ndim == 2 else rows.reshape([*like.shape[:-1], rows.shape[-1]])
