"""The quantising ops. Their contract rounds each step to float32, and so does this."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from . import dispatch
from .arrays import Array, joined

BLOCK = 128
E4M3, E5M2 = "float8_e4m3fn", "float8_e5m2"
BFLOAT16_MAX = float(ml_dtypes.finfo(ml_dtypes.bfloat16).max)


class Rule(NamedTuple):
    power_of_two: bool = False
    epsilon: float = 0
    dtype: str = E4M3
    cap: float = BFLOAT16_MAX

    @property
    def largest(self) -> float:
        return float(ml_dtypes.finfo(self.dtype).max)

    def multipliers(self, maxima: Array) -> Array:
        floored = np.maximum(maxima, self.epsilon).astype(np.float32)
        result: Array = np.where(floored == 0, 1, np.float32(self.largest) / floored).astype(
            np.float32
        )
        result[np.isinf(result)] = self.cap
        if self.power_of_two:
            result = np.exp2(np.floor(np.log2(result.astype(np.float64)))).astype(np.float32)
        return result

    def encode(self, scaled: Array) -> Array:
        clipped = np.clip(scaled, -self.largest, self.largest).astype(np.float32)
        codes: Array = clipped.astype(self.dtype)
        codes.view(np.uint8)[np.isnan(scaled)] = 0x7F
        return codes


def flattened(x: Array) -> Array:
    return x.reshape(int(np.prod(x.shape[:-1])), x.shape[-1])


def padded(table: Array, rows_to: int = 1, columns_to: int = 1) -> Array:
    rows, columns = table.shape
    result = np.zeros((rows + -rows % rows_to, columns + -columns % columns_to), table.dtype)
    result[:rows, :columns] = table
    return result


def block_maxima(values: Array, height: int = 1) -> Array:
    whole = padded(np.where(np.isnan(values), 0, np.abs(values)), height, BLOCK)
    blocks = whole.reshape(len(whole) // height, height, whole.shape[1] // BLOCK, BLOCK)
    maxima: Array = blocks.max((1, 3))
    return maxima


def spread(by_block: Array, like: Array, height: int = 1) -> Array:
    return by_block.repeat(height, 0).repeat(BLOCK, 1)[: len(like), : like.shape[1]]


def quantise(values: Array, rule: Rule, height: int = 1) -> tuple[Array, Array]:
    """In blocks of height x 128."""
    multipliers = rule.multipliers(block_maxima(values, height))
    scaled = values.astype(np.float32) * spread(multipliers, values, height)
    return rule.encode(scaled), np.float32(1) / multipliers


def _packed(scales: Array) -> Array:
    exponents = padded((scales.view(np.uint32) >> 23).astype(np.uint8), columns_to=4)
    return exponents.ravel().view("<i4").reshape(len(scales), exponents.shape[1] // 4)


def _dequantised(codes: Array, scales: Array) -> Array:
    if scales.dtype == np.int32:
        exponents = scales.ravel().view(np.uint8).reshape(len(scales), 4 * scales.shape[1])
        scales = (exponents.astype(np.uint32) << 23).view(np.float32)
    values: Array = codes.astype(np.float32) * spread(scales.astype(np.float32), codes)
    return values


def fp8_quant_blockwise(
    x: Array,
    epsilon: float,
    input_transpose: bool,
    output_scale_transpose: bool,
    return_transpose_only: bool,
    using_pow2_scale: bool,
    using_ue8m0_scale: bool,
    quant_method: str,
    output_type: str,
) -> tuple[Array, ...]:
    rule, height = (
        Rule(using_pow2_scale or using_ue8m0_scale, epsilon),
        int(quant_method.split("x")[0]),
    )

    def of(values: Array, wanted: bool) -> tuple[Array, Array]:
        if not wanted:
            return np.zeros(0, E4M3), np.zeros(0, np.int32 if using_ue8m0_scale else np.float32)
        codes, scales = quantise(values, rule, height)
        if using_ue8m0_scale:
            scales = _packed(scales).repeat(height, 0)
        scales = padded(scales, rows_to=4 if height == 1 else 1)
        return codes, scales.T if output_scale_transpose else scales

    return *of(x, not return_transpose_only), *of(x.T, input_transpose)


def fused_act_quant(
    x: Array, transpose_output: bool, padding_last_dim_to_8x: bool, using_pow2_scaling: bool
) -> tuple[Array, Array]:
    values = flattened(x).T if transpose_output else flattened(x)
    return quantise(padded(values, 1, 8 if padding_last_dim_to_8x else 1), Rule(using_pow2_scaling))


def fused_act_dequant_transpose_act_quant(
    x: Array, xscale: Array, **flags: Any
) -> tuple[Array, Array]:
    return fused_act_quant(_dequantised(flattened(x), xscale), True, **flags)


def fused_act_dequant(x: Array, x_scale: Array) -> tuple[Array]:
    return (_dequantised(x, x_scale).astype("bfloat16"),)


def act_dequant(x: Array, xscale: Array) -> tuple[Array]:
    return fused_act_dequant(x, xscale)


def fused_stack_transpose_quant(x: Sequence[Array], transpose: bool) -> tuple[Array, Array]:
    stacked = np.concatenate([weight.T if transpose else weight for weight in x])
    return quantise(stacked.astype(np.float64), Rule(), BLOCK)


def fused_stack_quant(x: Sequence[Array]) -> tuple[Array, Array]:
    return fused_stack_transpose_quant(x, transpose=False)


def transpose_split_quant(
    x: Array,
    input_scales: Array | None,
    outs: Sequence[Array],
    pow_2_scales: bool,
    wlch: bool,
    **_: Any,
) -> tuple[Array, Array]:
    if input_scales is not None:
        x = fused_act_dequant(x, input_scales)[0].astype(np.float64)
    rows = flattened(x.swapaxes(0, 1) if wlch else x)
    ends = np.cumsum([out.shape[1] for out in outs])
    results = [quantise(part.T, Rule(pow_2_scales)) for part in np.split(rows, ends[:-1])]
    return joined([codes for codes, _ in results]), joined([scales.T for _, scales in results])


def moe_gate_dispatch_and_quant(use_pow2_scale: bool, **arguments: Any) -> tuple[Array, ...]:
    y, weights, *integers = dispatch.moe_gate_dispatch(**arguments)
    return *quantise(y, Rule(use_pow2_scale)), weights.astype(np.float32), *integers
