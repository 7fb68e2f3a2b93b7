"""The quantisers. Packed ue8m0 scales are int32, four blocks to a word, and powers of two."""

from __future__ import annotations

import math
from collections.abc import Sequence

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime.checks import Checker
from paddle_moe_ops.compat.FusedQuantOps._wrappers import check_fillable

__all__ = [
    "fuse_stack_fp8_quant",
    "fuse_stack_transpose_fp8_quant",
    "fuse_transpose_split_fp8_quant",
    "fuse_weighted_swiglu_fp8_quant",
    "fuse_weighted_swiglu_fp8_quant_clamp",
]


def fuse_stack_fp8_quant(
    x: Sequence[Tensor],
    using_pow2_scaling: bool,
    using_ue8m0_scale: bool,
    output_scale_transpose: bool,
) -> list[Tensor]:
    """Stacks n bfloat16 weights [M, K] as FP8 data [n * M, K], with a scale for each 128x128 tile.

    The scales are [n * M / 128, K / 128] or, packed, [n * M, ceil(K / 512)]; or their transpose.
    """
    flags = using_pow2_scaling, using_ue8m0_scale, output_scale_transpose
    return list(_ops.stack_quant(x, False, *flags, "fuse_stack_fp8_quant"))


def fuse_stack_transpose_fp8_quant(
    x: Sequence[Tensor],
    using_pow2_scaling: bool,
    using_ue8m0_scale: bool,
    output_scale_transpose: bool,
) -> list[Tensor]:
    """`fuse_stack_fp8_quant` of each weight's transpose."""
    flags = using_pow2_scaling, using_ue8m0_scale, output_scale_transpose
    return list(_ops.stack_quant(x, True, *flags, "fuse_stack_transpose_fp8_quant"))


def _swiglu_quant(
    caller: str, x: Tensor, prob: Tensor | None, pow2: bool, packed: bool, clamp_value: float
) -> list[Tensor]:
    fp8_data, scales = _ops.clamped_swiglu_quant(x, prob, pow2, packed, clamp_value, caller)
    return [fp8_data, scales.T if packed else scales]


def fuse_weighted_swiglu_fp8_quant(
    expert_out_list: Tensor, prob: Tensor | None, using_pow2_scaling: bool, use_ue8m0: bool
) -> list[Tensor]:
    """Quantises SwiGLU times prob in 1x128 blocks, from bfloat16 [R, 2I] to FP8 data [R, I].

    The scales are [R, ceil(I / 128)]. Packed, they are column-major, with R rounded up to 4.
    """
    caller = "fuse_weighted_swiglu_fp8_quant"
    return _swiglu_quant(caller, expert_out_list, prob, using_pow2_scaling, use_ue8m0, math.inf)


def fuse_weighted_swiglu_fp8_quant_clamp(
    expert_out_list: Tensor,
    prob: Tensor | None,
    using_pow2_scaling: bool,
    use_ue8m0: bool,
    clamp_value: float,
) -> list[Tensor]:
    """The same, with the gate limited from above and up on both sides."""
    caller = "fuse_weighted_swiglu_fp8_quant_clamp"
    return _swiglu_quant(caller, expert_out_list, prob, using_pow2_scaling, use_ue8m0, clamp_value)


def fuse_transpose_split_fp8_quant(
    x: Tensor,
    input_scales: Tensor | None,
    outs: Sequence[Tensor],
    scales: Sequence[Tensor],
    tokens_per_expert: Sequence[int],
    pow_2_scales: bool,
    use_ue8m0: bool,
) -> None:
    """Quantises the transpose of each expert's m rows of x [M, K] into the given tensors.

    x is bfloat16, or FP8 data with its scales. An expert has FP8 data [K, m], and scales
    [m / 128, K] or, packed, [ceil(m / 512), K].
    """
    caller = "fuse_transpose_split_fp8_quant"
    check = Checker(caller)
    check_fillable(check, outs, scales)
    widths = [out.shape[-1] for out in outs if out.ndim]
    if check.integers("tokens_per_expert", tokens_per_expert) != widths:
        rule = f"equal the widths of outs, {widths}"
        check.refuse("tokens_per_expert", rule, tokens_per_expert, ValueError)
    dtype = paddle.int32 if check.flag("use_ue8m0", use_ue8m0) else paddle.float32
    if scales[0].dtype != dtype:
        check.refuse("scales", f"be {dtype} if use_ue8m0 is {use_ue8m0}", str(scales[0].dtype))
    _ops.transpose_split_quant(x, input_scales, outs, scales, pow_2_scales, False, caller)
