"""Times our CPU kernels, through Paddle, beside plain Paddle ops, and writes cpu.json."""

from __future__ import annotations

import argparse
import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from benchmarks import plain_paddle as plain
from benchmarks import results_file
from paddle_moe_ops.incubate.nn import functional as ops

# One pre-training sequence of ERNIE-4.5-21B-A3B.
TOKENS, HIDDEN, EXPERTS, K, CAPACITY, RANKS = 4096, 2560, 64, 6, 384, 8
EXPERT_WIDTH = 1536
GROUP_SIZES = [384, 97, 611, 250, 0, 433, 305, 992]  # those of one rank
_MIN_SECONDS = 1.0

Work = Callable[[], Any]


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, (tuple, list)) else (result,)


def _trainable(tensor: paddle.Tensor) -> paddle.Tensor:
    leaf = tensor.detach()
    leaf.stop_gradient = False
    return leaf


def _pairs() -> Iterator[tuple[str, Work, Work, list[paddle.Tensor]]]:
    """Each op's name, our call, the plain one, and the inputs that get gradients."""
    x, scale = _trainable(paddle.randn([TOKENS, HIDDEN])), _trainable(paddle.randn([HIDDEN]))
    probs = _trainable(paddle.nn.functional.softmax(paddle.randn([TOKENS, EXPERTS])))
    gate = partial(ops.moe_gate_dispatch, x, probs, None, K, CAPACITY, True)
    yield "moe_gate_dispatch", gate, partial(plain.dispatch, x, probs, K, CAPACITY), [x]
    yield (
        "moe_gate_dispatch_permute",
        partial(ops.moe_gate_dispatch_permute, x, probs, None, K, CAPACITY, RANKS),
        partial(plain.dispatch, x, probs, K, CAPACITY, RANKS),
        [x],
    )
    rows, weights, index, _, ids = gate()
    chosen, local = probs.detach().topk(K)[0], EXPERTS // 2
    attributes = K, CAPACITY, EXPERTS, True, 0, local, False
    yield (
        "moe_gate_dispatch_partial_nosoftmaxtopk",
        partial(ops.moe_gate_dispatch_partial_nosoftmaxtopk, x, chosen, ids, *attributes),
        partial(plain.dispatch_partial, x, chosen, ids, CAPACITY, EXPERTS, local),
        [x],
    )
    rows, weights, index = _trainable(rows), _trainable(weights), index.T.contiguous()
    inputs = rows, weights, index
    yield (
        "moe_combine",
        partial(ops.moe_combine, *inputs),
        partial(plain.combine, *inputs),
        [rows, weights],
    )
    yield (
        "moe_combine_no_weight",
        partial(ops.moe_combine_no_weight, *inputs),
        partial(plain.combine_no_weight, *inputs),
        [rows],
    )
    yield (
        "fused_rms_norm_ext",
        partial(ops.fused_rms_norm_ext, x, scale),
        partial(plain.rms_norm, x, scale),
        [x, scale],
    )
    count = partial(ops.int_bincount, ids, 0, EXPERTS, "int64")
    counts = count()
    yield (
        "cal_aux_loss",
        partial(ops.cal_aux_loss, probs, counts, None, None, EXPERTS, False, K, 1e-6),
        partial(plain.aux_loss, probs, counts),
        [probs],
    )
    yield "int_bincount", count, partial(plain.bincount, ids, EXPERTS), []
    per_rank = EXPERTS // RANKS
    yield (
        "expand_modality_expert_id",
        partial(ops.expand_modality_expert_id, ids, per_rank, 0, 1, False),
        partial(plain.expand_modality, ids, per_rank),
        [],
    )
    yield (
        "build_src_rank_and_local_expert_id",
        partial(ops.build_src_rank_and_local_expert_id, counts, counts.tolist(), per_rank),
        partial(plain.row_owners, counts, per_rank),
        [],
    )


def _grouped_gemms() -> Iterator[tuple[str, Work, Work]]:
    """Each pass's name, our call, and the loop of `paddle.matmul`."""
    x, dy = (paddle.randn([sum(GROUP_SIZES), width]) for width in (HIDDEN, EXPERT_WIDTH))
    weight = paddle.randn([len(GROUP_SIZES), HIDDEN, EXPERT_WIDTH])
    xs, dys = ([part.clone() for part in rows.split(GROUP_SIZES)] for rows in (x, dy))
    weights = [matrix.clone() for matrix in weight]
    yield (
        "forward",
        partial(ops.grouped_gemm, x, weight, GROUP_SIZES),
        partial(plain.gemms, xs, weights),
    )
    yield (
        "dgrad",
        partial(ops.grouped_gemm, dy, weight, GROUP_SIZES, trans_weight=True),
        partial(plain.gemms, dys, weights, transpose_y=True),
    )
    yield (
        "wgrad",
        partial(ops.grouped_gemm_wgrad, x, dy, GROUP_SIZES),
        partial(plain.gemms, xs, dys, transpose_x=True),
    )


class _GivenGradient(paddle.autograd.PyLayer):
    """Starts a backward pass. Handed the gradient itself, paddle.grad would copy it."""

    @staticmethod
    def forward(ctx: Any, output: paddle.Tensor) -> paddle.Tensor:
        paddle.seed(1)
        ctx.gradient = paddle.randn(output.shape)
        return paddle.zeros([])

    @staticmethod
    def backward(ctx: Any, _: paddle.Tensor) -> paddle.Tensor:
        return ctx.gradient


def _backward(forward: Work, inputs: list[paddle.Tensor]) -> Work:
    loss = _GivenGradient.apply(_as_tuple(forward())[0])
    return partial(paddle.grad, [loss], inputs, retain_graph=True)


def _measure(
    op: str, shape: str, ours: Work, peer: Work, in_pieces: bool = False
) -> results_file.Row:
    for actual, expected in zip(
        _as_tuple(ours()), _as_tuple(paddle.concat(peer()) if in_pieces else peer())
    ):
        wanted = expected.numpy().ravel()
        np.testing.assert_allclose(
            actual.numpy().ravel(), wanted, atol=1e-5 * np.abs(wanted).max(), err_msg=op
        )
    seconds: tuple[list[float], list[float]] = ([], [])
    while len(seconds[0]) < 7 or sum(map(sum, seconds)) < _MIN_SECONDS:
        for work, times in zip((ours, peer), seconds):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
    us, peer_us = (round(1e6 * statistics.median(times), 1) for times in seconds)
    print(f"{op} {shape}: {us} us, plain Paddle {peer_us} us, {peer_us / us:.1f}x", flush=True)
    return {
        "op": op,
        "shape": shape,
        "us": us,
        "peer": "plain Paddle",
        "peer_us": peer_us,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="folder for cpu.json, usually benchmarks/results")
    output = parser.parse_args().output
    paddle.set_device("cpu")
    paddle.seed(0)
    run = {
        "cpu": results_file.cpu_name(),
        "threads": int(os.environ["OMP_NUM_THREADS"]),  # Paddle sets it
        "paddle": paddle.__version__,
        "commit": results_file.current_commit(),
    }
    rows = []
    for op, ours, peer, inputs in _pairs():
        rows.append(_measure(op, "forward", ours, peer) | run)
        if inputs:
            rows.append(
                _measure(op, "backward", _backward(ours, inputs), _backward(peer, inputs)) | run
            )
    for name, ours, peer in _grouped_gemms():
        rows.append(_measure("grouped_gemm", name, ours, peer, in_pieces=True) | run)
    results_file.update("cpu.json", rows, output)


if __name__ == "__main__":
    main()
