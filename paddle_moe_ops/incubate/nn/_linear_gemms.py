"""The three GEMMs of a grouped linear layer, in each precision, outside autograd."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.group_sizes import GroupSizes, as_arguments
from paddle_moe_ops._runtime.training import as_16_bits, as_dtype, is_master

from . import _weight_cache
from . import functional as F

# Computes the weight's gradient, given `out_dtype`, or `out` and `accumulate`.
WeightGradient = partial[Tensor]
Saved = dict[str, Tensor]


def weight_for(x: Tensor, weight: Tensor) -> Tensor:
    """The layer's own parameter, in x's dtype."""
    if is_master(weight, x):
        return _weight_cache.rounded([weight], x.dtype, "GroupedLinear")[0]
    return as_dtype(weight, x.dtype)


@dataclass(frozen=True)
class Gemms:
    """One microbatch's GEMMs, in x's dtype."""

    sizes: GroupSizes
    x_trains: bool
    weight_trains: bool

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Saved]:
        """Returns the output, and what `backward` needs."""
        weight = weight_for(x, weight)
        bias = None if bias is None else as_dtype(bias, x.dtype)
        y = F.grouped_gemm(x, weight, self.sizes, bias, trans_weight=True)
        return y, {"weight": weight} | ({"x": x} if self.weight_trains else {})

    def backward(self, dy: Tensor, saved: Saved) -> tuple[Tensor | None, WeightGradient]:
        dx, sizes = None, as_arguments("GroupedLinear", self.sizes)
        if self.x_trains:
            dx = _ops.grouped_dgrad(dy, saved["weight"], trans_weight=False, **sizes)
        return dx, partial(F.grouped_gemm_wgrad, dy, saved.get("x"), self.sizes)

    def bias_gradient(self, dy: Tensor) -> Tensor:
        ones = buffers.zeros([dy.shape[0], 1], dy.dtype, dy).fill_(1)
        return F.grouped_gemm_wgrad(ones, dy, self.sizes, paddle.float32).squeeze(1)


@dataclass(frozen=True)
class Fp8Gemms(Gemms):
    """Keeps only FP8 data for the backward pass, which halves the memory that x takes."""

    recipe: str

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Saved]:
        (weights,) = _weight_cache.quantised([weight], self.recipe, "GroupedLinear")
        data, scales, *transposed = F.fp8_grouped_quant(
            as_16_bits(x), self.sizes, self.recipe, columnwise=self.weight_trains
        )
        bias = None if bias is None else as_dtype(bias, paddle.float32)
        y = F.fp8_grouped_gemm(
            data, scales, weights[0], weights[1], self.sizes, bias, out_dtype=x.dtype
        )
        # The weight is saved only so that an in-place change to it raises, as it does without FP8.
        saved = {"weight": weight, "weight_t": weights[2], "weight_scales_t": weights[3]}
        return y, saved | dict(zip(("x_t", "x_scales_t"), transposed))

    def backward(self, dy: Tensor, saved: Saved) -> tuple[Tensor | None, WeightGradient]:
        # One scale for a whole group of gradients needs the wider range.
        fp8_format = "e5m2" if self.recipe == "tensor" else "e4m3"
        quantised = F.fp8_grouped_quant(
            as_16_bits(dy), self.sizes, self.recipe, fp8_format, self.x_trains, self.weight_trains
        )
        dx = None
        if self.x_trains:
            data, scales = quantised[:2]
            weight_t, weight_scales_t = saved["weight_t"], saved["weight_scales_t"]
            dx = _ops.fp8_grouped_dgrad(
                data,
                scales,
                weight_t,
                weight_scales_t,
                None,
                a_scale_transposed=True,
                out_dtype=dy.dtype,
                **as_arguments("GroupedLinear", self.sizes),
            )
        dy_t = quantised[-2:]  # so that a delayed gradient does not keep the other FP8 data too
        x_t = saved.get("x_t"), saved.get("x_scales_t")
        return dx, partial(F.fp8_grouped_gemm_wgrad, dy_t[0], dy_t[1], *x_t, self.sizes)
