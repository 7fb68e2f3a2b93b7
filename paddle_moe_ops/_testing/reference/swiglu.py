"""The SwiGLU ops. Those that quantise give a check, since their FP8 data may round either way."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from . import activations, quant
from .arrays import Array, assert_matches

_SCALE_ERROR = 1e-5


def _by_row(prob: Array | None, x: Array) -> Array:
    return np.ones(1) if prob is None else prob.reshape(*x.shape[:-1], 1)


def weighted_swiglu(x: Array, prob: Array | None) -> tuple[Array]:
    gate, up = np.split(x, 2, axis=-1)
    return (gate / (1 + np.exp(-gate)) * up * _by_row(prob, x),)


def swiglu(x: Array) -> tuple[Array]:
    return weighted_swiglu(x, None)


def weighted_swiglu_backward(
    x: Array, prob: Array | None, out_grad: Array, **_: Any
) -> tuple[Array, Array]:
    gate, up = np.split(x, 2, axis=-1)
    sigmoid, grad = 1 / (1 + np.exp(-gate)), out_grad * _by_row(prob, x)
    gate_grad = grad * up * sigmoid * (1 + gate / (1 + np.exp(gate)))
    prob_grad = (out_grad * swiglu(x)[0]).sum(-1)
    x_grad = np.concatenate([gate_grad, grad * gate * sigmoid], -1)
    return x_grad, prob_grad if prob is None else prob_grad.reshape(prob.shape)


def swiglu_backward(x: Array, out_grad: Array, **_: Any) -> tuple[Array]:
    return weighted_swiglu_backward(x, None, out_grad)[:1]


def swiglu_probs_bwd(o1: Array, do2_s: Array, unzipped_probs: Array) -> tuple[Array, ...]:
    do1, probs_grad = weighted_swiglu_backward(o1, unzipped_probs, do2_s)
    return do1, probs_grad.ravel(), *weighted_swiglu(o1, unzipped_probs)


def swiglu_probs_bwd_in_place(**arguments: Any) -> tuple[Array, ...]:
    do1, probs_grad, o2_s = swiglu_probs_bwd(**arguments)
    return probs_grad, do1, o2_s


def fused_swiglu_weighted_bwd(**arguments: Any) -> tuple[Array, ...]:
    do1, probs_grad, o2_s = swiglu_probs_bwd(**arguments)
    return do1, _by_row(probs_grad, do1), o2_s


def _clamped_form(
    x: Array, clamp_value: float, activation: str = "swiglu", alpha: float = 1.702, **_: Any
) -> tuple[Array, Array]:
    """The value, and its derivative by each column of x."""
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    value, slopes = activations.evaluate(activation, rows, clamp_value, alpha)
    return value.reshape(*x.shape[:-1], value.shape[1]), slopes.reshape(x.shape)


def clamped_swiglu(x: Array, prob: Array | None, **form: Any) -> tuple[Array]:
    return (_clamped_form(x, **form)[0] * _by_row(prob, x),)


def clamped_swiglu_backward(
    x: Array, prob: Array, out_grad: Array, **form: Any
) -> tuple[Array, Array]:
    value, slopes = _clamped_form(x, **form)
    x_grad = np.tile(out_grad * _by_row(prob, x), 2) * slopes
    return x_grad, (out_grad * value).sum(-1).reshape(prob.shape)


def clamped_swiglu_bwd(out_grad: Array, recompute: bool, **forward: Any) -> tuple[Array, ...]:
    out = clamped_swiglu(**forward)[0] if recompute else np.zeros(0)
    return *clamped_swiglu_backward(out_grad=out_grad, **forward), out


def _check_quantised(values: Array, rule: quant.Rule, fp8_data: Array, scales: Array) -> None:
    amax = quant.block_amax(values)
    if (fp8_data.dtype.name, fp8_data.shape, scales.shape) != (
        rule.dtype,
        values.shape,
        amax.shape,
    ):
        raise AssertionError(
            f"the outputs are {fp8_data.dtype} {fp8_data.shape} and {scales.shape}"
        )
    # A maximum near a power of two may give either of its neighbours.
    low, high = (
        np.float32(1) / rule.multipliers(amax * (1 + error))
        for error in (-_SCALE_ERROR, _SCALE_ERROR)
    )
    np.testing.assert_array_equal(
        np.clip(scales, np.minimum(low, high), np.maximum(low, high)), scales, "scales"
    )
    if rule.power_of_two:
        assert_matches(
            scales.view(np.int32) & 0x3FFFFF, np.zeros(scales.shape, int), "the scales' fractions"
        )
    limits, steps = (
        ml_dtypes.finfo(rule.dtype),
        quant.per_element(scales.astype(np.float64), values),
    )
    half_step = (
        np.maximum(np.abs(values) * float(limits.eps), steps * float(limits.smallest_subnormal)) / 2
    )
    decoded = fp8_data.astype(np.float64) * steps
    right = (np.abs(decoded - values) <= 1.001 * half_step) | (np.isnan(decoded) & np.isnan(values))
    if not right.all():
        raise AssertionError(f"the FP8 data is {decoded[~right][:4]}, not {values[~right][:4]}")


def check_fused_spaq(
    codes: Array, scales: Array, x: Array, prob: Array | None, using_pow2_scaling: bool
) -> None:
    rule = quant.Rule(using_pow2_scaling, cap=float(np.finfo(np.float32).max))
    _check_quantised(quant.flattened(weighted_swiglu(x, prob)[0]), rule, codes, scales)


check_fused_weighted_swiglu_act_quant = check_fused_spaq


def check_clamped_swiglu_quant(
    fp8_data: Array,
    scales: Array,
    x: Array,
    prob: Array | None,
    using_pow2_scaling: bool,
    use_ue8m0: bool,
    clamp_value: float,
) -> None:
    if use_ue8m0:
        whole = quant.unpacked(scales.T)
        scales = whole[: len(fp8_data), : -(-fp8_data.shape[1] // quant.BLOCK)].copy()
        np.testing.assert_array_equal(whole, quant.padded(scales, 4, 4), "the scales' padding")
    limit, (gate, up) = float(np.float32(clamp_value)), np.split(x, 2, axis=-1)
    x = np.concatenate([np.minimum(gate, limit), np.clip(up, -limit, limit)], -1)
    check_fused_spaq(fp8_data, scales, x, prob, using_pow2_scaling or use_ue8m0)


def check_fused_swiglu_act_quant(
    codes: Array,
    scales: Array,
    x: Array,
    y: Array | None,
    transpose_output: bool,
    to_e4m3: bool,
    using_pow2_scaling: bool,
    padding_last_dim_to_8x: bool,
) -> None:
    values = quant.flattened(swiglu(x if y is None else np.concatenate([x, y], -1))[0])
    values = quant.padded(
        values.T if transpose_output else values, 1, 8 if padding_last_dim_to_8x else 1
    )
    rule = quant.Rule(using_pow2_scaling, dtype=quant.E4M3 if to_e4m3 else quant.E5M2)
    _check_quantised(values, rule, codes, scales)
