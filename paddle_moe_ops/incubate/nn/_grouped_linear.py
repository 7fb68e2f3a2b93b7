"""The experts' linear layers as one layer."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.autograd import Function
from paddle_moe_ops._runtime.checks import Checker, DTypeLike, is_tensor
from paddle_moe_ops._runtime.group_sizes import GroupSizes, as_arguments
from paddle_moe_ops._runtime.paddle_internals import autocast_dtype
from paddle_moe_ops._runtime.tracing import never_traced, require_dynamic_mode, trainable_call
from paddle_moe_ops._runtime.training import (
    as_dtype,
    main_grad_of,
    trains,
)
from paddle_moe_ops.distributed._adapt import adapt_to_main_grads
from paddle_moe_ops.distributed._late_gradients import LateGradients

from . import functional as F
from ._linear_gemms import Fp8Gemms, Gemms, WeightGradient, weight_for
from ._parameters import (
    KeepsMainGrads,
    as_rows,
    check_rows,
    check_suits_paddles_ops,
    checked_dtype,
    positive,
    reshaped,
)

_NAME = "GroupedLinear"
_INITIAL_DEVIATION = 0.023


class _Step(Function):
    """One microbatch. `anchor` is the input that stands for the weight in the autograd graph."""

    def __init__(
        self, weight: Tensor, gemms: Gemms, deliver: Callable[[WeightGradient], Tensor | None]
    ) -> None:
        super().__init__(_NAME)
        self._weight, self._gemms, self._deliver = weight, gemms, deliver

    def forward(self, x: Tensor, anchor: Tensor | None, bias: Tensor | None) -> Tensor:
        y, saved = self._gemms.forward(x, self._weight, bias)
        self.save(**saved)
        self._bias_dtype = None if bias is None or bias.stop_gradient else bias.dtype
        return y

    def backward(self, dy: Tensor) -> tuple[Tensor | None, ...]:
        gemms = self._gemms
        dx = dw = db = None
        if gemms.x_trains or gemms.weight_trains:
            dx, gradient = gemms.backward(dy, self.saved())
            dw = self._deliver(gradient) if gemms.weight_trains else None
        if self._bias_dtype is not None:
            db = as_dtype(gemms.bias_gradient(dy), self._bias_dtype)
        return dx, dw, db


class GroupedLinear(KeepsMainGrads):
    """Computes `x_e @ weight[e].T + bias[e]` for consecutive groups of rows.

    Args:
        num_gemms: The number of groups, G.
        in_features: I. `weight` is [G, N, I], and starts as normal(0, 0.023).
        out_features: N.
        bias: Whether to have a `bias` of [G, N], which starts as zeros.
        fp8: None, or the recipe of the three FP8 GEMMs: 'block' or 'tensor'.
        fuse_wgrad_accumulation: Whether the weight's gradient goes to its float32 `main_grad`.
        delay_wgrad_compute: Whether the weight's gradient waits for `backward_dw`.
        return_bias: Whether to return `(y, bias)` and not add the bias.
        params_dtype: bfloat16, float16 or float32. None stands for Paddle's default dtype.
    """

    def __init__(
        self,
        num_gemms: int,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        fp8: str | None = None,
        fuse_wgrad_accumulation: bool = False,
        delay_wgrad_compute: bool = False,
        return_bias: bool = False,
        params_dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        check = Checker(_NAME)
        self.num_gemms = positive(check, "num_gemms", num_gemms)
        self.in_features = positive(check, "in_features", in_features)
        self.out_features = positive(check, "out_features", out_features)
        if fp8 not in (None, "block", "tensor"):
            check.refuse("fp8", "be None, 'block' or 'tensor'", fp8, ValueError)
        if fp8:
            check.require_float8()
        self.fp8 = fp8
        self.fuse_wgrad_accumulation = check.flag(
            "fuse_wgrad_accumulation", fuse_wgrad_accumulation
        )
        delays = check.flag("delay_wgrad_compute", delay_wgrad_compute)
        self.late_gradients = LateGradients(_NAME, delays)
        self.return_bias = check.flag("return_bias", return_bias)
        dtype = checked_dtype(check, params_dtype)

        shape = [self.num_gemms, self.out_features, self.in_features]
        self.weight = self.create_parameter(
            shape,
            dtype=dtype,
            default_initializer=paddle.nn.initializer.Normal(0, _INITIAL_DEVIATION),
        )
        has_bias = check.flag("bias", bias)
        self.bias = (
            self.create_parameter(shape[:2], dtype=dtype, is_bias=True) if has_bias else None
        )
        adapt_to_main_grads()

    @property
    def delay_wgrad_compute(self) -> bool:
        return self.late_gradients.delays

    def forward(
        self, x: Tensor, m_splits: GroupSizes, is_first_microbatch: bool | None = None
    ) -> Tensor | tuple[Tensor, Tensor | None]:
        """Maps [..., I] to [..., N]. Rows past the last group give 0.

        Args:
            x: In the weight's dtype, except under `auto_cast` or with `fp8`.
            m_splits: The G groups' row counts, as a list or an integer tensor on x's device.
            is_first_microbatch: If True, this microbatch's gradient overwrites `main_grad`.
        """
        self._check(x, m_splits, is_first_microbatch)
        y = trainable_call(self._forward, x, m_splits, bool(is_first_microbatch))
        return (y, self.bias) if self.return_bias else y

    def _forward(self, x: Tensor, m_splits: GroupSizes, first: bool) -> Tensor:
        if x.ndim > 2:
            check_suits_paddles_ops(_NAME, x)
        dtype = autocast_dtype() or x.dtype
        rows = as_dtype(as_rows(x), dtype)
        bias = None if self.return_bias else self.bias
        if self.fp8 or self.fuse_wgrad_accumulation or self.late_gradients.expected():
            y = self._step(rows, m_splits, bias, first)
        else:
            bias = None if bias is None else as_dtype(bias, dtype)
            y = F.grouped_gemm(
                rows, weight_for(rows, self.weight), m_splits, bias, trans_weight=True
            )
        return reshaped(y, x)

    def backward_dw(self) -> None:
        """Computes the oldest weight gradient that `delay_wgrad_compute` has put off."""
        self.late_gradients.run_oldest([self.weight])

    def extra_repr(self) -> str:
        names = ("num_gemms", "in_features", "out_features", "fp8")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def _check(self, x: Tensor, m_splits: Any, is_first_microbatch: bool | None) -> None:
        check = Checker(_NAME)
        check_rows(_NAME, x, self.in_features)
        if x.dtype != self.weight.dtype and not self.fp8 and not autocast_dtype():
            check.refuse("x", f"have the weight's dtype, {self.weight.dtype}", str(x.dtype))
        listed = None if is_tensor(m_splits) else as_arguments(_NAME, m_splits)["listed_sizes"]
        if (list(m_splits.shape) if listed is None else [len(listed)]) not in (
            [self.num_gemms],
            [-1],
        ):
            check.refuse(
                "m_splits", f"hold num_gemms = {self.num_gemms} sizes", m_splits, ValueError
            )
        if is_first_microbatch is not None:
            check.flag("is_first_microbatch", is_first_microbatch)

    @never_traced
    def _step(self, x: Tensor, sizes: GroupSizes, bias: Tensor | None, first: bool) -> Tensor:
        require_dynamic_mode(_NAME, "fp8, fuse_wgrad_accumulation and delay_wgrad_compute")
        # A copy, since callers refill their sizes for the next microbatch.
        sizes = sizes.clone() if isinstance(sizes, Tensor) else list(sizes)
        needs = (sizes, trains(x), trains(self.weight))
        gemms = Fp8Gemms(*needs, self.fp8) if self.fp8 else Gemms(*needs)
        if gemms.weight_trains and self.fuse_wgrad_accumulation:
            main_grad_of(_NAME, "weight", self.weight)
        (anchor,) = self.late_gradients.inputs([self.weight])
        overwrite = first or getattr(self.weight, "overwrite_main_grad", False)
        deliver = functools.partial(self._deliver, overwrite)
        y: Tensor = _Step(self.weight, gemms, deliver)(x, anchor, bias)
        return y

    def _deliver(self, overwrite: bool, gradient: WeightGradient) -> Tensor | None:
        operands = {} if self.fp8 else dict(zip(("the output's gradient", "x"), gradient.args))
        return self.late_gradients.run_or_keep(
            [self.weight], lambda: [self._compute(overwrite, gradient)], operands
        )[0]

    def _compute(self, overwrite: bool, gradient: WeightGradient) -> Tensor | None:
        """Returns what is left for autograd to add to `weight.grad`."""
        with paddle.no_grad():
            if not self.fuse_wgrad_accumulation:
                return gradient(out_dtype=self.weight.dtype)
            if (main_grad := main_grad_of(_NAME, "weight", self.weight)) is None:
                self.weight.main_grad = gradient(out_dtype=paddle.float32)
            else:
                gradient(out=main_grad, accumulate=not overwrite)
        return None
