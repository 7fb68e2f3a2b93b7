"""The norm that comes before a MoE layer."""

from __future__ import annotations

import paddle
from paddle import Tensor

from paddle_moe_ops._runtime.checks import Checker, DTypeLike

from . import functional as F
from ._parameters import check_rows, checked_dtype, not_negative, positive

_NAME = "RMSNorm"


class RMSNorm(paddle.nn.Layer):
    """Divides the last axis by its root mean square, and multiplies it by `weight`.

    Args:
        hidden_size: H. `weight` is [H], and starts as ones.
        epsilon: Added to the mean square.
        params_dtype: bfloat16, float16 or float32. None stands for Paddle's default dtype.
    """

    def __init__(
        self, hidden_size: int, epsilon: float = 1e-6, *, params_dtype: DTypeLike | None = None
    ) -> None:
        super().__init__()
        check = Checker(_NAME)
        self.hidden_size = positive(check, "hidden_size", hidden_size)
        self.epsilon = not_negative(check, "epsilon", epsilon)
        self.weight = self.create_parameter(
            [self.hidden_size],
            dtype=checked_dtype(check, params_dtype),
            default_initializer=paddle.nn.initializer.Constant(1),
        )

    def forward(self, x: Tensor) -> Tensor:
        """Maps [..., H] to the same shape, in the weight's dtype."""
        check_rows(_NAME, x, self.hidden_size)
        return F.fused_rms_norm_ext(x, self.weight, self.epsilon)[0]

    def extra_repr(self) -> str:
        return f"hidden_size={self.hidden_size}, epsilon={self.epsilon}"
