"""The grouped GEMMs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .arrays import Array, group_slices
from .quant import BLOCK, dequantise

# Tensor cores truncate their accumulators instead of rounding, to about 14 bits for float8.
SUM_ERROR, FLOAT8_SUM_ERROR = 2e-5, 1e-3
SUM_LENGTH = 16384  # truncation is biased, so a longer sum has that much more error

Sizes = Sequence[int]


def _into(result: Array, out: Array, accumulate: bool) -> list[Array]:
    return [result + out if accumulate else result]


def grouped_linear(
    x: Array,
    weight: Array,
    bias: Array | None,
    group_sizes: Array | None,
    listed_sizes: Sizes,
    trans_weight: bool,
    **_: Any,
) -> list[Array]:
    matrices = weight.swapaxes(1, 2) if trans_weight else weight
    out = np.zeros((len(x), matrices.shape[2]))
    for group, rows in enumerate(group_slices(group_sizes, listed_sizes)):
        out[rows] = x[rows] @ matrices[group] + (0 if bias is None else bias[group])
    return [out]


def grouped_matmul(**arguments: Any) -> list[Array]:
    return grouped_linear(bias=None, **arguments)


def grouped_linear_into(out: Array, accumulate: bool, **arguments: Any) -> list[Array]:
    return _into(grouped_linear(**arguments)[0], out, accumulate)


def _wgrad(a: Array, b: Array, groups: Sequence[slice]) -> Array:
    return np.array([a[rows].T @ b[rows] for rows in groups]).reshape(
        len(groups), a.shape[1], b.shape[1]
    )


def grouped_wgrad(
    a: Array, b: Array, group_sizes: Array | None, listed_sizes: Sizes, **_: Any
) -> list[Array]:
    return [_wgrad(a, b, group_slices(group_sizes, listed_sizes))]


def grouped_wgrad_into(out: Array, accumulate: bool, **arguments: Any) -> list[Array]:
    return _into(grouped_wgrad(**arguments)[0], out, accumulate)


def grouped_linear_backward(
    x: Array,
    weight: Array,
    out_grad: Array,
    group_sizes: Array | None,
    listed_sizes: Sizes,
    trans_weight: bool,
    **_: Any,
) -> list[Array]:
    groups = group_slices(group_sizes, listed_sizes)
    weight_grad = _wgrad(x, out_grad, groups)
    return [
        *grouped_linear(out_grad, weight, None, group_sizes, listed_sizes, not trans_weight),
        weight_grad.swapaxes(1, 2) if trans_weight else weight_grad,
        np.array([out_grad[rows].sum(0) for rows in groups]),
    ]


def grouped_matmul_backward(**arguments: Any) -> list[Array]:
    return grouped_linear_backward(**arguments)[:2]


def batched_gemm(
    lhs: Array, rhs: Array, batch_sizes: Sizes, trans_lhs: bool, trans_rhs: bool
) -> list[Array]:
    if trans_lhs:
        return grouped_wgrad(lhs, rhs, None, batch_sizes)
    return grouped_linear(lhs, rhs, None, None, batch_sizes, trans_rhs)


def batched_gemm_backward(
    lhs: Array,
    rhs: Array,
    out_grad: Array,
    batch_sizes: Sizes,
    trans_lhs: bool,
    trans_rhs: bool,
    **_: Any,
) -> list[Array]:
    if not trans_lhs:
        return grouped_linear_backward(lhs, rhs, out_grad, None, batch_sizes, trans_rhs)[:2]
    return [
        *grouped_linear(rhs, out_grad, None, None, batch_sizes, True),
        *grouped_linear(lhs, out_grad, None, None, batch_sizes, False),
    ]


def _dequantise_groups(fp8_data: Array, scales: Array, groups: Sequence[slice]) -> Array:
    values = fp8_data.astype(np.float64)
    for rows, scale in zip(groups, scales):
        values[rows] *= scale
    return values


def _dequantise_weights(fp8_data: Array, scales: Array) -> Array:
    if scales.ndim == 3:
        scales = scales.repeat(BLOCK, 1).repeat(BLOCK, 2)[
            :, : fp8_data.shape[1], : fp8_data.shape[2]
        ]
    values: Array = fp8_data.astype(np.float64) * (
        scales[:, None, None] if scales.ndim == 1 else scales
    )
    return values


def fp8_grouped_linear(
    a: Array,
    a_scale: Array,
    b: Array,
    b_scale: Array,
    bias: Array | None,
    group_sizes: Array | None,
    listed_sizes: Sizes,
    a_scale_transposed: bool,
    **_: Any,
) -> list[Array]:
    if a_scale.ndim == 1:
        x = _dequantise_groups(a, a_scale, group_slices(group_sizes, listed_sizes))
    else:
        x = dequantise(a, a_scale.T if a_scale_transposed else a_scale)
    return grouped_linear(x, _dequantise_weights(b, b_scale), bias, group_sizes, listed_sizes, True)


def fp8_grouped_linear_into(out: Array, accumulate: bool, **arguments: Any) -> list[Array]:
    return _into(fp8_grouped_linear(**arguments)[0], out, accumulate)


def fp8_grouped_wgrad(
    a: Array,
    a_scale: Array,
    b: Array,
    b_scale: Array,
    group_sizes: Array | None,
    listed_sizes: Sizes,
    **_: Any,
) -> list[Array]:
    groups = group_slices(group_sizes, listed_sizes, BLOCK)
    a, b = (
        _dequantise_groups(fp8_data.T, scales, groups)
        if scales.ndim == 1
        else dequantise(fp8_data, scales.T).T
        for fp8_data, scales in ((a, a_scale), (b, b_scale))
    )
    return [_wgrad(a, b, groups)]


def fp8_grouped_wgrad_into(out: Array, accumulate: bool, **arguments: Any) -> list[Array]:
    return _into(fp8_grouped_wgrad(**arguments)[0], out, accumulate)


def fp8_gemm(
    a: Array,
    a_decode_scale: Array,
    b: Array,
    b_decode_scale: Array,
    is_a_1d_scaled: bool,
    is_b_1d_scaled: bool,
    **_: Any,
) -> list[Array]:
    a, b = (
        dequantise(fp8_data, scales.T) if runs else dequantise(fp8_data, scales, BLOCK)
        for fp8_data, scales, runs in (
            (a, a_decode_scale, is_a_1d_scaled),
            (b, b_decode_scale, is_b_1d_scaled),
        )
    )
    return [a @ b.T]


def fp8_gemm_into(out: Array, accumulate: bool, **arguments: Any) -> list[Array]:
    return _into(fp8_gemm(**arguments)[0], out, accumulate)


def fp8_labelled_gemm(
    a: Array, a_scale: Array, b: Array, b_scale: Array, m_indices: Array, out: Array
) -> list[Array]:
    weights = np.array(_dequantise_weights(b, b_scale))
    return labelled_gemm(dequantise(a, a_scale.T), weights, m_indices, out, trans_b=True)


def labelled_gemm(a: Array, b: Array, m_indices: Array, out: Array, trans_b: bool) -> list[Array]:
    result = np.zeros(out.shape)
    for expert, weight in enumerate(b):
        result[m_indices == expert] = a[m_indices == expert] @ (weight.T if trans_b else weight)
    return [result]


def fp8_masked_gemm(
    a: Array, a_scale: Array, b: Array, b_scale: Array, masked_m: Array, out: Array
) -> list[Array]:
    result = np.zeros(out.shape)
    for e, (count, weight) in enumerate(zip(masked_m, _dequantise_weights(b, b_scale))):
        result[e, :count] = dequantise(a[e, :count], a_scale[:, e].T) @ weight.T
    return [result]
