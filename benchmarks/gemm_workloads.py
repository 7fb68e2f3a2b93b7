"""The grouped GEMMs. Peers that need padded groups get their inputs padded beforehand."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.timing import Work
from benchmarks.workload import Tensor, Workload, calling, randn, require
from paddle_moe_ops._runtime.dtypes import QUANT_BLOCK
from tools.c_api import Library


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _slices(sizes: Sequence[int]) -> list[slice]:
    return [slice(end - size, end) for size, end in zip(sizes, itertools.accumulate(sizes))]


def _int32(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device="cuda")


def _empty(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.bfloat16, device="cuda")


class Problem(NamedTuple):
    """Groups of rows times weights of [N, K]."""

    sizes: list[int]
    n: int
    k: int

    @classmethod
    def named(cls, shape: str) -> Problem:
        groups, least, most, unit, n, k = {
            "A": (8, 3456, 4864, QUANT_BLOCK, 4096, 7168),
            "B": (32, 640, 1280, QUANT_BLOCK, 4096, 7168),
            "C": (64, 174, 1194, 1, 3072, 2560),
        }[shape]
        between = np.random.default_rng(0).integers(least // unit, most // unit + 1, groups - 2)
        return cls([least, *(unit * between).tolist(), most], n, k)

    @property
    def rows(self) -> int:
        return sum(self.sizes)

    @property
    def padded_sizes(self) -> list[int]:
        return [_round_up(size, QUANT_BLOCK) for size in self.sizes]

    def groups(self) -> dict[str, Any]:
        return {"group_sizes": _int32(self.sizes), "listed_sizes": []}

    def bounds(self) -> Tensor:
        return _int32([0, *itertools.accumulate(self.sizes)])

    def labels(self) -> Tensor:
        """The group of each padded row, or -1."""
        pairs = zip(self.sizes, self.padded_sizes)
        return _int32(
            [e if i < size else -1 for e, (size, n) in enumerate(pairs) for i in range(n)]
        )

    def padded(self, rows: Tensor) -> Tensor:
        used = self.labels() >= 0
        result = rows.new_zeros(len(used), rows.shape[1])
        result.view(torch.uint8)[used] = rows.contiguous().view(torch.uint8)
        return result

    def workload(self, ours: Work, expected: Tensor, peers: dict[str, Work]) -> Workload:
        used = self.labels() >= 0
        typical = float(expected.flatten()[::1009].square().mean().sqrt())

        def check(out: Tensor) -> None:
            out = out if len(out) == len(expected) else out[used]
            require(out.shape == expected.shape, "the shapes differ")
            for part, wanted in zip(out.chunk(8), expected.chunk(8)):
                close = (part - wanted).abs() <= 2**-7 * (wanted.abs() + typical)
                require(close.all(), "the results differ")

        return Workload(ours, check, 0, peers, flops=2 * self.rows * self.n * self.k)


def _filling(out: Tensor, fill: Callable[[Tensor], Any]) -> Work:
    def work() -> tuple[Tensor]:
        fill(out)
        return (out,)

    return work


def _deep_gemm() -> Any:
    import deep_gemm

    return deep_gemm


def _quack(a: Tensor, b: Tensor, **bounds: Tensor) -> tuple[Tensor]:
    from quack.gemm_interface import gemm

    return (gemm(a, b, **bounds),)


def _m_grouped_gemm(library: Library, shape: str, forward: bool) -> Workload:
    problem = Problem.named(shape)
    weight = randn(len(problem.sizes), problem.n, problem.k)
    right = weight.mT if forward else weight
    x, width = randn(problem.rows, right.shape[1]), right.shape[2]
    groups, bounds = _slices(problem.sizes), problem.bounds()
    padded, labels = problem.padded(x), problem.labels()
    form = f"m_grouped_bf16_gemm_{'nt' if forward else 'nn'}_contiguous"
    peers = {
        "cuBLAS loop": _filling(
            _empty(len(x), width),
            lambda out: [torch.mm(x[rows], w, out=out[rows]) for rows, w in zip(groups, right)],
        ),
        "torch._grouped_mm": lambda: (torch._grouped_mm(x, right, bounds[1:]),),
        "DeepGEMM": _filling(
            _empty(len(padded), width),
            lambda out: getattr(_deep_gemm(), form)(padded, weight, out, labels),
        ),
        "QuACK": lambda: _quack(x, right, cu_seqlens_m=bounds),
    }
    flags = {"trans_weight": forward, "x_trains": True, "weight_trains": True}
    ours = calling(library, "grouped_matmul", x=x, weight=weight, **problem.groups(), **flags)
    expected = torch.cat([x[rows].float() @ w.float() for rows, w in zip(groups, right)])
    return problem.workload(ours, expected, peers)


def gemm_fwd(library: Library, shape: str) -> Workload:
    return _m_grouped_gemm(library, shape, forward=True)


def gemm_dgrad(library: Library, shape: str) -> Workload:
    return _m_grouped_gemm(library, shape, forward=False)


def _portable_gemm_fwd(library: Library, shape: str, capability: int) -> Workload:
    workload = gemm_fwd(library.acting_as(capability), shape)
    workload.peers = {"cuBLAS loop": workload.peers["cuBLAS loop"]}
    return workload


def gemm_fwd_sm80(library: Library, shape: str) -> Workload:
    """The portable kernel, with an A100's shared memory."""
    return _portable_gemm_fwd(library, shape, 80)


def gemm_fwd_sm89(library: Library, shape: str) -> Workload:
    """The portable kernel, with the least shared memory of any GPU."""
    return _portable_gemm_fwd(library, shape, 89)


def gemm_wgrad(library: Library, shape: str) -> Workload:
    problem = Problem.named(shape)
    dy, x = randn(problem.rows, problem.n), randn(problem.rows, problem.k)
    groups, bounds = _slices(problem.sizes), problem.bounds()
    expected = torch.stack([dy[rows].T.float() @ x[rows].float() for rows in groups])
    peers = {
        "cuBLAS loop": _filling(
            _empty(*expected.shape),
            lambda out: [torch.mm(dy[rows].T, x[rows], out=o) for rows, o in zip(groups, out)],
        ),
        "QuACK": lambda: _quack(dy.T, x, cu_seqlens_k=bounds),
        "torch._grouped_mm": lambda: (torch._grouped_mm(dy.T, x, bounds[1:]),),
    }
    ours = calling(library, "grouped_wgrad", a=dy, b=x, **problem.groups(), out_dtype=None)
    return problem.workload(ours, expected, peers)


def _fp8_data(*shape: int) -> Tensor:
    """Spread as quantised normal values are, since the values decide how much power is drawn."""
    return (randn(*shape) * 128).clamp(-448, 448).to(torch.float8_e4m3fn)


def _scales(*shape: int) -> Tensor:
    return (torch.rand(shape, device="cuda") + 0.5) / 128


def _dequantise(fp8_data: Tensor, block_major_scales: Tensor) -> Tensor:
    return fp8_data.float() * block_major_scales.T.repeat_interleave(QUANT_BLOCK, 1)


def _block_scaled_gemms(operands: Sequence[tuple[Tensor, ...]], outs: Sequence[Tensor]) -> None:
    for (a, a_scale, b, b_scale), out in zip(operands, outs):
        torch._scaled_mm(a, b.T, a_scale.T, b_scale, out_dtype=out.dtype, out=out)


def fp8_gemm_fwd(library: Library, shape: str) -> Workload:
    problem = Problem.named(shape)
    count, n, k = len(problem.sizes), problem.n, problem.k
    a, a_scale = _fp8_data(problem.rows, k), _scales(k // QUANT_BLOCK, problem.rows)
    b, b_scale = _fp8_data(count, n, k), _scales(count, n // QUANT_BLOCK, k // QUANT_BLOCK)
    expected = torch.cat(
        [
            _dequantise(a[rows], a_scale[:, rows])
            @ _dequantise(w, s.repeat_interleave(QUANT_BLOCK, 0).T).T
            for rows, w, s in zip(_slices(problem.sizes), b, b_scale)
        ]
    )
    padded, padded_scale = problem.padded(a), problem.padded(a_scale.T).T.contiguous()
    labels = problem.labels()
    spans = [
        slice(rows.start, rows.start + _round_up(size, 16))
        for rows, size in zip(_slices(problem.padded_sizes), problem.sizes)
    ]
    operands = [
        (padded[rows], padded_scale[:, rows].contiguous(), w, s.T)
        for rows, w, s in zip(spans, b, b_scale)
    ]
    peers = {
        "DeepGEMM": _filling(
            _empty(len(padded), n),
            lambda out: _deep_gemm().m_grouped_fp8_gemm_nt_contiguous(
                (padded, padded_scale.T), (b, b_scale), out, labels
            ),
        ),
        "cuBLAS block loop": _filling(
            _empty(len(padded), n),
            lambda out: _block_scaled_gemms(operands, [out[rows] for rows in spans]),
        ),
    }
    tensors = {"a": a, "a_scale": a_scale, "b": b, "b_scale": b_scale, "bias": None}
    others = {**problem.groups(), "a_scale_transposed": True, "out_dtype": None}
    ours = calling(library, "fp8_grouped_linear", **tensors, **others)
    return problem.workload(ours, expected, peers)


def _fp8_wgrad(library: Library, shape: str, accumulate: bool) -> Workload:
    problem = Problem.named(shape)
    sizes = problem.padded_sizes
    a, b = (
        problem.padded(_fp8_data(problem.rows, n)).T.contiguous() for n in (problem.n, problem.k)
    )
    a_scale, b_scale = (_scales(sum(sizes) // QUANT_BLOCK, len(fp8_data)) for fp8_data in (a, b))
    operands = [
        (a[:, span].contiguous(), a_scale[blocks], b[:, span].contiguous(), b_scale[blocks])
        for span, blocks in zip(_slices(sizes), _slices([size // QUANT_BLOCK for size in sizes]))
    ]
    expected = torch.stack([_dequantise(*four[:2]) @ _dequantise(*four[2:]).T for four in operands])
    arguments = {"a": a, "a_scale": a_scale, "b": b, "b_scale": b_scale, **problem.groups()}
    if not accumulate:
        loop = _filling(_empty(*expected.shape), lambda out: _block_scaled_gemms(operands, out))
        ours = calling(library, "fp8_grouped_wgrad", **arguments, out_dtype=None)
        return problem.workload(ours, expected, {"cuBLAS block loop": loop})

    total, sizes_on_gpu = torch.zeros_like(expected), _int32(sizes)
    flat_a, flat_b = (torch.cat([four[i].flatten() for four in operands]) for i in (0, 2))
    peer = _filling(
        total,
        lambda out: _deep_gemm().k_grouped_fp8_gemm_nt_contiguous(
            (flat_a, a_scale.T), (flat_b, b_scale.T), out, sizes, sizes_on_gpu, out
        ),
    )
    ours = calling(library, "fp8_grouped_wgrad_into", **arguments, out=total, accumulate=True)
    workload = problem.workload(ours, expected, {"DeepGEMM": peer})
    workload.reset = total.zero_
    return workload


def fp8_gemm_wgrad(library: Library, shape: str) -> Workload:
    return _fp8_wgrad(library, shape, accumulate=False)


def fp8_gemm_wgrad_f32(library: Library, shape: str) -> Workload:
    """Adds to a float32 gradient, the only form that DeepGEMM has."""
    return _fp8_wgrad(library, shape, accumulate=True)
