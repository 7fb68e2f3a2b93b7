"""The three products of a grouped linear layer, in each precision, outside autograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import paddle
from paddle import Tensor

from paddle_moe_ops import _buffers
from paddle_moe_ops._group_sizes import GroupSizes

from . import functional as F
from .functional import _ops

_TILE = 128
# Computes the weight's gradient, given `out_dtype`, or `out` and `accumulate`.
WeightGradient = Callable[..., Tensor]


def as_dtype(tensor: Tensor, dtype: paddle.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.astype(dtype)


def _as_16_bits(tensor: Tensor) -> Tensor:
    return tensor.astype(paddle.bfloat16) if tensor.dtype == paddle.float32 else tensor


class WeightCache:
    """A weight's float8 codes.

    Paddle's optimizers and loaders change a parameter without raising its version, so only its
    contents can show that the codes are stale. The device compares digests of them.
    """

    def __init__(self) -> None:
        self._made_for: tuple[object, ...] = ()
        self._tensors: Sequence[Tensor] = ()

    def quantised(self, weight: Tensor, recipe: str) -> Sequence[Tensor]:
        """What `fp8_weight_quant` would return."""
        groups, rows, columns = weight.shape
        made_for = (recipe, weight.shape, weight.dtype, str(weight.place))
        if made_for != self._made_for:
            tiles = [groups, -(-rows // _TILE), -(-columns // _TILE)]
            digests = _buffers.zeros(tiles, paddle.int64, weight)
            self._tensors = (digests, *F.fp8_weight_quant(weight, recipe))
            self._made_for = made_for
        digests, codes, scales, codes_t, scales_t = self._tensors
        _ops.fp8_weight_refresh(
            weight, digests, codes, scales, codes_t, scales_t, recipe, "GroupedLinear"
        )
        return codes, scales, codes_t, scales_t


@dataclass(frozen=True)
class Products:
    """One microbatch's products, in x's dtype."""

    sizes: GroupSizes
    x_trains: bool
    weight_trains: bool

    def forward(
        self, x: Tensor, weight: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """Returns the output, and what `backward` needs."""
        weight = as_dtype(weight, x.dtype)
        bias = None if bias is None else as_dtype(bias, x.dtype)
        y = F.grouped_gemm(x, weight, self.sizes, bias, trans_weight=True)
        return y, (weight, x) if self.weight_trains else (weight,)

    def backward(self, dy: Tensor, saved: Sequence[Tensor]) -> tuple[Tensor | None, WeightGradient]:
        dx = F.grouped_gemm(dy, saved[0], self.sizes) if self.x_trains else None
        return dx, lambda **where: F.grouped_gemm_wgrad(dy, saved[1], self.sizes, **where)

    def bias_gradient(self, dy: Tensor) -> Tensor:
        ones = _buffers.zeros([dy.shape[0], 1], dy.dtype, dy).fill_(1)
        return F.grouped_gemm_wgrad(ones, dy, self.sizes, paddle.float32).squeeze(1)


@dataclass(frozen=True)
class Float8Products(Products):
    """Keeps only codes for the backward pass, which halves the memory that x takes."""

    recipe: str
    cache: WeightCache

    def forward(
        self, x: Tensor, weight: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, Sequence[Tensor]]:
        weights = self.cache.quantised(_as_16_bits(weight), self.recipe)
        codes, scales, *transposed = F.fp8_grouped_quant(
            _as_16_bits(x), self.sizes, self.recipe, columnwise=self.weight_trains
        )
        bias = None if bias is None else as_dtype(bias, paddle.float32)
        y = F.fp8_grouped_gemm(
            codes, scales, weights[0], weights[1], self.sizes, bias, out_dtype=x.dtype
        )
        return y, (*weights[2:], *transposed)

    def backward(self, dy: Tensor, saved: Sequence[Tensor]) -> tuple[Tensor | None, WeightGradient]:
        weight_t, weight_scales_t, *x_t = saved
        # One scale for a whole group of gradients needs the wider range.
        code = "e5m2" if self.recipe == "tensor" else "e4m3"
        quantised = F.fp8_grouped_quant(
            _as_16_bits(dy), self.sizes, self.recipe, code, self.x_trains, self.weight_trains
        )
        dx = None
        if self.x_trains:
            codes, scales = quantised[:2]
            dx = F.fp8_grouped_gemm(
                codes, scales, weight_t, weight_scales_t, self.sizes, out_dtype=dy.dtype
            )
        dy_t = quantised[-2:]  # so that a delayed gradient does not keep the other codes too
        return dx, lambda **where: F.fp8_grouped_gemm_wgrad(
            dy_t[0], dy_t[1], x_t[0], x_t[1], self.sizes, **where
        )
