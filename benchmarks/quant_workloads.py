"""The FP8 and SwiGLU rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch

from benchmarks import peers
from benchmarks.dispatch_workloads import require_routed, scatter_rows
from benchmarks.timing import Work
from benchmarks.workload import (
    MODELS,
    Tensor,
    Workload,
    calling,
    close_to,
    compiled,
    gate_probs,
    randn,
    require,
    size_of,
)
from paddle_moe_ops._runtime.dtypes import QUANT_BLOCK
from tools.c_api import Library

_ROWS, _E4M3_MAX = 32768, 448.0
_COUNTS = [QUANT_BLOCK * blocks for blocks in (27, 38, 30, 33, 29, 35, 31, 33)]
_WEIGHTS, _WEIGHT_WIDTH = 8, 4096


def _quantise(values: Tensor) -> tuple[Tensor, Tensor]:
    """In 1x128 blocks, with row-major scales that are powers of two."""
    blocks = values.float().unflatten(1, (-1, QUANT_BLOCK))
    amax = blocks.abs().amax(2, keepdim=True)
    multipliers = torch.where(amax == 0, 1.0, _E4M3_MAX / amax)
    multipliers = (multipliers.view(torch.int32) & 0x7F800000).view(torch.float32)
    return (blocks * multipliers).to(torch.float8_e4m3fn).flatten(1), 1 / multipliers[:, :, 0]


def _dequantise(fp8_data: Tensor, scales: Tensor) -> Tensor:
    return (fp8_data.float().unflatten(1, (-1, QUANT_BLOCK)) * scales[:, :, None]).flatten(1)


def _require_quantised(values: Tensor, fp8_data: Tensor, scales: Tensor, height: int = 1) -> None:
    """Every scale fits its block to a factor of two, and every FP8 value is the nearest."""
    values = values.float()
    amax = values.abs().unflatten(1, (-1, QUANT_BLOCK)).unflatten(0, (-1, height)).amax((1, 3))
    used = amax / scales / _E4M3_MAX
    require(((used > 0.499) & (used < 1.001)).all(), "a scale does not fit its block")
    scales = scales.repeat_interleave(height, 0)
    half_step = torch.maximum(values.abs() / 16, scales.repeat_interleave(QUANT_BLOCK, 1) / 1024)
    require(
        ((_dequantise(fp8_data, scales) - values).abs() <= 1.001 * half_step).all(),
        "an FP8 value is wrong",
    )


def _min_bytes(x: Tensor, copies: int = 1) -> int:
    return size_of(x) + copies * int(x.numel() + 4 * x.numel() // QUANT_BLOCK)


def _blockwise(library: Library, x: Tensor, results: list[str]) -> Work:
    """With Paddle's defaults, so the scales are block-major."""
    return calling(
        library,
        "fp8_quant_blockwise",
        results,
        x=x,
        epsilon=0.0,
        input_transpose="codes_t" in results,
        output_scale_transpose=True,
        return_transpose_only="codes" not in results,
        using_pow2_scale=True,
        using_ue8m0_scale=False,
        quant_method="1x128",
        output_type="e4m3",
    )


def fp8_quant(library: Library, shape: str) -> Workload:
    """The peer may keep its scales row-major."""
    x, quantise = randn(_ROWS, int(shape)), compiled(_quantise)

    def peer() -> tuple[Tensor, Tensor]:
        fp8_data, scales = quantise(x)
        return fp8_data, scales.T

    return Workload(
        _blockwise(library, x, ["codes", "scales"]),
        lambda fp8_data, scales: _require_quantised(x, fp8_data, scales.T),
        _min_bytes(x),
        {"torch.compile": peer},
    )


def fp8_quant_transposed(library: Library, shape: str) -> Workload:
    x = randn(_ROWS, int(shape))
    ours = _blockwise(library, x, ["codes_t", "scales_t"])
    return Workload(
        ours, lambda fp8_data, scales: _require_quantised(x.T, fp8_data, scales.T), _min_bytes(x)
    )


def fp8_quant_both(library: Library, shape: str) -> Workload:
    x = randn(_ROWS, int(shape))

    def check(fp8_data: Tensor, scales: Tensor, fp8_data_t: Tensor, scales_t: Tensor) -> None:
        _require_quantised(x, fp8_data, scales.T)
        _require_quantised(x.T, fp8_data_t, scales_t.T)

    ours = _blockwise(library, x, ["codes", "scales", "codes_t", "scales_t"])
    return Workload(ours, check, _min_bytes(x, copies=2))


def fp8_dequant(library: Library, shape: str) -> Workload:
    fp8_data, scales = _quantise(randn(_ROWS, int(shape)))
    expected = _dequantise(fp8_data, scales).bfloat16()
    return Workload(
        calling(library, "fused_act_dequant", x=fp8_data, x_scale=scales),
        lambda out: require(torch.equal(out, expected), "a value is wrong"),
        size_of(fp8_data, scales, expected),
    )


def _split(library: Library, values: Tensor, x: Tensor, input_scales: Tensor = None) -> Workload:
    width = x.shape[1]
    outs = [x.new_zeros(width, count, dtype=torch.float8_e4m3fn) for count in _COUNTS]
    scales = [x.new_zeros(count // QUANT_BLOCK, width, dtype=torch.float32) for count in _COUNTS]

    def check(all_data: list[Tensor], all_scales: list[Tensor]) -> None:
        for rows, fp8_data, its_scales in zip(values.split(_COUNTS), all_data, all_scales):
            _require_quantised(rows.T, fp8_data, its_scales.T)

    tensors = {"x": x, "input_scales": input_scales, "outs": outs, "scales": scales}
    ours = calling(library, "transpose_split_quant", **tensors, pow_2_scales=True, wlch=False)
    inputs = [x] if input_scales is None else [x, input_scales]
    return Workload(ours, check, size_of(*inputs, *outs, *scales))


def fp8_split_quant(library: Library, shape: str) -> Workload:
    x = randn(_ROWS, int(shape))
    return _split(library, x, x)


def fp8_split_requant(library: Library, shape: str) -> Workload:
    fp8_data, scales = _quantise(randn(_ROWS, int(shape)))
    return _split(library, _dequantise(fp8_data, scales), fp8_data, scales)


def fp8_stack_quant(library: Library, shape: str) -> Workload:
    weights = [randn(int(shape), _WEIGHT_WIDTH) for _ in range(_WEIGHTS)]
    stacked = torch.cat([weight.T for weight in weights])
    return Workload(
        calling(library, "fused_stack_transpose_quant", x=weights, transpose=True),
        partial(_require_quantised, stacked, height=QUANT_BLOCK),
        size_of(stacked) * 3 // 2,
    )


def _swiglu(x: Tensor, probs: Tensor) -> Tensor:
    gate, up = x.float().chunk(2, 1)
    return torch.nn.functional.silu(gate) * up * probs


def _swiglu_inputs(shape: str) -> tuple[Tensor, Tensor]:
    return randn(_ROWS, int(shape)), 0.01 + torch.rand(_ROWS, 1, device="cuda")


def _swiglu_and_quantise(x: Tensor, probs: Tensor) -> tuple[Tensor, Tensor]:
    return _quantise(_swiglu(x, probs))


def swiglu_quant(library: Library, shape: str) -> Workload:
    x, probs = _swiglu_inputs(shape)
    return Workload(
        calling(
            library, "fused_weighted_swiglu_act_quant", x=x, prob=probs, using_pow2_scaling=True
        ),
        partial(_require_quantised, _swiglu(x, probs)),
        size_of(x, probs) + (_min_bytes(x) - size_of(x)) // 2,
        {"torch.compile": partial(compiled(_swiglu_and_quantise), x, probs)},
    )


def swiglu(library: Library, shape: str) -> Workload:
    x, probs = _swiglu_inputs(shape)
    ours = calling(library, "weighted_swiglu", x=x, prob=probs)
    return Workload(ours, close_to(_swiglu(x, probs)), size_of(x) * 3 // 2)


def swiglu_grad(library: Library, shape: str) -> Workload:
    x, probs = _swiglu_inputs(shape)
    out_grad = randn(_ROWS, x.shape[1] // 2)
    out, pull_back = torch.func.vjp(_swiglu, x.float(), probs)
    return Workload(
        calling(library, "fused_swiglu_weighted_bwd", o1=x, do2_s=out_grad, unzipped_probs=probs),
        close_to(*pull_back(out_grad.float()), out),
        2 * size_of(x, out_grad, probs),
    )


def _quantise_and_scatter(x: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    fp8_data, scales = _quantise(x)
    return scatter_rows(fp8_data.view(torch.uint8), rows), scatter_rows(scales, rows)


def gate_dispatch_quant(library: Library, shape: str) -> Workload:
    model = MODELS[shape]
    x, scores, k = randn(model.tokens, model.hidden), gate_probs(model), model.k
    quantise, row_map = (
        compiled(_quantise),
        torch.full((len(x), 2 * k + 1), k, dtype=torch.int32, device="cuda"),
    )

    def te_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
        fp8_data, scales = quantise(x)
        row_map[:, :k] = rows
        return peers.te_permute(fp8_data.view(torch.uint8), row_map, rows.numel(), scales=scales)[
            :2
        ]

    def after_sonic(permute: Callable[[Tensor], tuple[Tensor, Tensor]]) -> tuple[Tensor, ...]:
        ids = peers.sonic_top_k(scores, k)[0]
        rows = peers.sonic_index(ids, model.experts)[0]
        return *permute(rows), ids, rows.T

    def check(fp8_data: Tensor, scales: Tensor, ids: Tensor, rows: Tensor) -> None:
        require_routed(scores, ids, rows)
        for choice in rows:
            _require_quantised(
                x, fp8_data.view(torch.uint8)[choice].view(torch.float8_e4m3fn), scales[choice]
            )

    ours = calling(
        library,
        "moe_gate_dispatch_and_quant",
        ["out_fp8", "scale", "expert_id", "scatter_index"],
        x=x,
        gate_logits=scores,
        corr_bias=None,
        k=k,
        capacity=model.tokens,
        use_pad=False,
        use_pow2_scale=True,
    )
    others: dict[str, Work] = {
        "SonicMoE + torch.compile + TE row copy": partial(after_sonic, te_rows),
        "SonicMoE + torch.compile scatter": partial(
            after_sonic, partial(compiled(_quantise_and_scatter), x)
        ),
    }
    return Workload(ours, check, _min_bytes(x, copies=k) + size_of(scores), others)
