"""The grouped FP8 GEMMs, and the quantiser that feeds them."""

from __future__ import annotations

from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.checks import Checker, DTypeLike
from paddle_moe_ops._runtime.group_sizes import GroupSizes, as_arguments


def fp8_grouped_quant(
    x: Tensor,
    group_sizes: GroupSizes,
    recipe: str = "block",
    output_type: str = "e4m3",
    rowwise: bool = True,
    columnwise: bool = False,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """Quantise groups of rows for the grouped FP8 GEMMs. No two groups share a scale.

    In the transpose, each group starts at a multiple of 128 columns and is padded with zeros. Its
    width M' = 128 * (M // 128 + E + 1) suits any sizes. Rows past the last group count as zeros.

    Args:
        x: [M, K] bfloat16 or float16.
        group_sizes: As in `grouped_gemm`.
        recipe: 'block' gives each 1x128 block a scale that is a power of two. 'tensor' gives each
            group one scale.
        output_type: 'e4m3' or 'e5m2'.
        rowwise: Whether to quantise x, for `fp8_grouped_gemm`.
        columnwise: Whether to quantise its transpose, for `fp8_grouped_gemm_wgrad`.
        name: Ignored.

    Returns:
        codes: [M, K]. Only if rowwise.
        scales: Their float32 scales: [ceil(K / 128), M], or [E].
        codes_t: [K, M']. Only if columnwise.
        scales_t: Their scales: [M' / 128, K], or [E].
    """
    outputs = _ops.fp8_grouped_quant(
        x,
        recipe=recipe,
        output_type=output_type,
        rowwise=rowwise,
        columnwise=columnwise,
        **as_arguments("fp8_grouped_quant", group_sizes),
    )
    return outputs[0 if rowwise else 2 : 4 if columnwise else 2]


def fp8_grouped_gemm(
    a: Tensor,
    a_scale: Tensor,
    b: Tensor,
    b_scale: Tensor,
    group_sizes: GroupSizes,
    bias: Tensor | None = None,
    a_scale_transposed: bool = True,
    out_dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    accumulate: bool = False,
    name: str | None = None,
) -> Tensor:
    """Compute `a_e @ b[e].T + bias[e]` for each group of rows, from FP8 data and its scales.

    This is the forward pass and, with the transposed weights, the input's gradient. It has no
    autograd; `GroupedLinear` has.

    Args:
        a: [M, K] float8_e4m3fn or float8_e5m2.
        a_scale: float32: [ceil(K / 128), M or more] for 1x128 blocks, or [E].
        b: [E, N, K] float8_e4m3fn.
        b_scale: float32: [E, ceil(N / 128), ceil(K / 128)] for 128x128 tiles, or [E].
        group_sizes: As in `grouped_gemm`.
        bias: [E, N] float32, or None.
        a_scale_transposed: False for row-major scales, [M or more, ceil(K / 128)].
        out_dtype: bfloat16, which None stands for, float16 or float32.
        out: A tensor to write into. Its dtype overrides `out_dtype`.
        accumulate: Whether to add to `out`, if that is given.
        name: Ignored.

    Returns:
        out: [M, N]. Rows past the last group are 0, or are left alone when accumulating.
    """
    caller = "fp8_grouped_gemm"
    accumulate = Checker(caller).flag("accumulate", accumulate)
    tensors = (a, a_scale, b, b_scale, bias)
    shared = {"a_scale_transposed": a_scale_transposed, **as_arguments(caller, group_sizes)}
    if out is None:
        return _ops.fp8_grouped_linear(*tensors, out_dtype=out_dtype, **shared)
    return buffers.filled(
        out, _ops.fp8_grouped_linear_into(*tensors, out=out, accumulate=accumulate, **shared)
    )


def fp8_grouped_gemm_wgrad(
    a: Tensor,
    a_scale: Tensor,
    b: Tensor,
    b_scale: Tensor,
    group_sizes: GroupSizes,
    out_dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    accumulate: bool = False,
    name: str | None = None,
) -> Tensor:
    """Compute `a_e @ b_e.T` for each group of columns, from FP8 data and its scales.

    Each group takes its size rounded up to a multiple of 128, and its padding is part of the sum.
    The operands come from `fp8_grouped_quant(columnwise=True)` or, if every size is a multiple of
    128, from `fp8_quant_blockwise(input_transpose=True)`. It has no autograd.

    Args:
        a: [P, M'] float8_e4m3fn or float8_e5m2, where M' is a multiple of 128.
        a_scale: float32: [M' / 128, P or more] for 1x128 blocks, or [E].
        b: [Q, M'] float8_e4m3fn.
        b_scale: float32: [M' / 128, Q or more], or [E].
        group_sizes: The E groups' sizes, as a list or an int32 or int64 tensor on a's device.
        out_dtype: bfloat16, which None stands for, float16 or float32.
        out: A tensor to write into, such as a float32 `main_grad`. Its dtype overrides `out_dtype`.
        accumulate: Whether to add to `out`, if that is given.
        name: Ignored.

    Returns:
        out: [E, P, Q]. An empty group's is 0, or is left alone when accumulating.
    """
    caller = "fp8_grouped_gemm_wgrad"
    accumulate = Checker(caller).flag("accumulate", accumulate)
    tensors, groups = (a, a_scale, b, b_scale), as_arguments(caller, group_sizes)
    if out is None:
        return _ops.fp8_grouped_wgrad(*tensors, out_dtype=out_dtype, **groups)
    return buffers.filled(
        out, _ops.fp8_grouped_wgrad_into(*tensors, out=out, accumulate=accumulate, **groups)
    )
