"""The quantising ops. Their contract rounds each step to float32, and so does this."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from . import dispatch
from .arrays import Array, group_slices, joined

BLOCK = 128
E4M3, E5M2 = "float8_e4m3fn", "float8_e5m2"
BFLOAT16_MAX = float(ml_dtypes.finfo(ml_dtypes.bfloat16).max)


class Rule(NamedTuple):
    power_of_two: bool = False
    epsilon: float = 0
    dtype: str = E4M3
    cap: float = BFLOAT16_MAX

    @property
    def fp8_max(self) -> float:
        return float(ml_dtypes.finfo(self.dtype).max)

    def multipliers(self, amax: Array) -> Array:
        floored = np.maximum(amax, self.epsilon).astype(np.float32)
        result: Array = np.where(floored == 0, 1, np.float32(self.fp8_max) / floored).astype(
            np.float32
        )
        result[np.isinf(result)] = self.cap
        if self.power_of_two:
            result = np.exp2(np.floor(np.log2(result.astype(np.float64)))).astype(np.float32)
        return result

    def encode(self, scaled: Array) -> Array:
        clipped = np.clip(scaled, -self.fp8_max, self.fp8_max).astype(np.float32)
        fp8_data: Array = clipped.astype(self.dtype)
        fp8_data.view(np.uint8)[np.isnan(scaled)] = 0x7F
        return fp8_data


def flattened(x: Array) -> Array:
    return x.reshape(int(np.prod(x.shape[:-1])), x.shape[-1])


def padded(table: Array, rows_to: int = 1, columns_to: int = 1) -> Array:
    rows, columns = table.shape
    result = np.zeros((rows + -rows % rows_to, columns + -columns % columns_to), table.dtype)
    result[:rows, :columns] = table
    return result


def block_amax(values: Array, height: int = 1) -> Array:
    whole = padded(np.where(np.isnan(values), 0, np.abs(values)), height, BLOCK)
    blocks = whole.reshape(len(whole) // height, height, whole.shape[1] // BLOCK, BLOCK)
    amax: Array = blocks.max((1, 3))
    return amax


def per_element(by_block: Array, like: Array, height: int = 1) -> Array:
    return by_block.repeat(height, 0).repeat(BLOCK, 1)[: len(like), : like.shape[1]]


def quantise(values: Array, rule: Rule, height: int = 1) -> tuple[Array, Array]:
    """In blocks of height x 128."""
    multipliers = rule.multipliers(block_amax(values, height))
    scaled = values.astype(np.float32) * per_element(multipliers, values, height)
    return rule.encode(scaled), np.float32(1) / multipliers


def dequantise(fp8_data: Array, scales: Array, height: int = 1) -> Array:
    """With row-major scales for blocks of height x 128."""
    values: Array = fp8_data.astype(np.float64) * per_element(scales, fp8_data, height)
    return values


def _packed(scales: Array) -> Array:
    exponents = padded((scales.view(np.uint32) >> 23).astype(np.uint8), columns_to=4)
    return exponents.ravel().view("<i4").reshape(len(scales), exponents.shape[1] // 4)


def unpacked(words: Array) -> Array:
    exponents = words.ravel().view(np.uint8).reshape(len(words), 4 * words.shape[1])
    return (exponents.astype(np.uint32) << 23).view(np.float32)


def _dequantise_float32(fp8_data: Array, scales: Array) -> Array:
    scales = unpacked(scales) if scales.dtype == np.int32 else scales
    values: Array = fp8_data.astype(np.float32) * per_element(scales.astype(np.float32), fp8_data)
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
        fp8_data, scales = quantise(values, rule, height)
        if using_ue8m0_scale:
            scales = _packed(scales).repeat(height, 0)
        scales = padded(scales, rows_to=4 if height == 1 else 1)
        return fp8_data, scales.T if output_scale_transpose else scales

    return *of(x, not return_transpose_only), *of(x.T, input_transpose)


def fused_act_quant(
    x: Array, transpose_output: bool, padding_last_dim_to_8x: bool, using_pow2_scaling: bool
) -> tuple[Array, Array]:
    values = flattened(x).T if transpose_output else flattened(x)
    return quantise(padded(values, 1, 8 if padding_last_dim_to_8x else 1), Rule(using_pow2_scaling))


def fused_act_dequant_transpose_act_quant(
    x: Array, xscale: Array, **flags: Any
) -> tuple[Array, Array]:
    return fused_act_quant(_dequantise_float32(flattened(x), xscale), True, **flags)


def fused_act_dequant(x: Array, x_scale: Array) -> tuple[Array]:
    return (_dequantise_float32(x, x_scale).astype("bfloat16"),)


def act_dequant(x: Array, xscale: Array) -> tuple[Array]:
    return fused_act_dequant(x, xscale)


def stack_quant(
    x: Sequence[Array],
    transpose: bool,
    using_pow2_scaling: bool = False,
    using_ue8m0_scale: bool = False,
    output_scale_transpose: bool = False,
) -> tuple[Array, Array]:
    stacked = np.concatenate([weight.T if transpose else weight for weight in x])
    rule = Rule(using_pow2_scaling or using_ue8m0_scale)
    fp8_data, scales = quantise(stacked.astype(np.float64), rule, BLOCK)
    scales = _packed(scales).repeat(BLOCK, 0) if using_ue8m0_scale else scales
    return fp8_data, scales.T if output_scale_transpose else scales


fused_stack_transpose_quant = stack_quant


def fused_stack_quant(x: Sequence[Array]) -> tuple[Array, Array]:
    return fused_stack_transpose_quant(x, transpose=False)


def transpose_split_quant(
    x: Array,
    input_scales: Array | None,
    outs: Sequence[Array],
    scales: Sequence[Array],
    pow_2_scales: bool,
    wlch: bool,
) -> tuple[Array, Array]:
    if input_scales is not None:
        x = fused_act_dequant(x, input_scales)[0].astype(np.float64)
    rows = flattened(x.swapaxes(0, 1) if wlch else x)
    ends = np.cumsum([out.shape[1] for out in outs])
    packs = scales[0].dtype == np.int32
    results = [quantise(part.T, Rule(pow_2_scales or packs)) for part in np.split(rows, ends[:-1])]
    results = [(fp8_data, _packed(own) if packs else own) for fp8_data, own in results]
    return joined([fp8_data for fp8_data, _ in results]), joined(
        [scales.T for _, scales in results]
    )


def moe_gate_dispatch_and_quant(use_pow2_scale: bool, **arguments: Any) -> tuple[Array, ...]:
    y, weights, *integers = dispatch.moe_gate_dispatch(**arguments)
    return *quantise(y, Rule(use_pow2_scale)), weights.astype(np.float32), *integers


def _by_recipe(values: Array, recipe: str, dtype: str, height: int = 1) -> tuple[Array, Array]:
    if recipe == "block":
        return quantise(values, Rule(power_of_two=True, dtype=dtype), height)
    rule = Rule(dtype=dtype)
    multiplier = rule.multipliers(np.array([block_amax(values).max(initial=0)]))
    return rule.encode(values.astype(np.float32) * multiplier), np.float32(1) / multiplier


def fp8_grouped_quant(
    x: Array,
    group_sizes: Array | None,
    listed_sizes: Sequence[int],
    recipe: str,
    output_type: str,
    rowwise: bool,
    columnwise: bool,
) -> list[Array]:
    dtype = E5M2 if output_type == "e5m2" else E4M3
    groups = [x[rows] for rows in group_slices(group_sizes, listed_sizes)]
    tall = [padded(group, BLOCK) for group in groups]

    def with_rest(parts: list[Array], rows: int) -> list[Array]:
        return [*parts, np.zeros((rows - sum(map(len, parts)), x.shape[1]))]

    def together(parts: list[Array], axis: int, wanted: bool) -> list[Array]:
        if not wanted:
            return [np.zeros(0, dtype), np.zeros(0, np.float32)]
        fp8_data, scales = zip(*(_by_recipe(part, recipe, dtype) for part in parts))
        by_group = recipe == "tensor"
        return [
            np.concatenate(fp8_data, axis),
            np.concatenate(scales)[:-1] if by_group else np.concatenate(scales, axis).T,
        ]

    padded_rows = BLOCK * (len(x) // BLOCK + len(groups) + 1)
    return [
        *together(with_rest(groups, len(x)), 0, rowwise),
        *together([part.T for part in with_rest(tall, padded_rows)], 1, columnwise),
    ]


def fp8_weight_quant(weight: Array, recipe: str) -> list[Array]:
    outputs = []
    for matrices in (weight, weight.swapaxes(1, 2)):
        fp8_data, scales = zip(*(_by_recipe(matrix, recipe, E4M3, BLOCK) for matrix in matrices))
        outputs += [
            np.stack(fp8_data),
            np.stack(scales) if recipe == "block" else np.concatenate(scales),
        ]
    return outputs


def fp8_weight_refresh(weight: Array, digests: Array, recipe: str, **_: Array) -> list[Array]:
    return [digests, *fp8_weight_quant(weight, recipe)]
