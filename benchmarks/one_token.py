"""Times one token through ERNIE-4.5's MoELayer under a GPU Paddle, and adds it to host.json.

It times eager calls and replays of a CUDA graph, and calls none of Paddle's own GPU kernels.
"""

from __future__ import annotations

import argparse
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import numpy.random  # before Paddle 2.6, whose own zlib would crash this import
import paddle

import paddle_moe_ops
from benchmarks import results_file
from paddle_moe_ops._runtime.arrays import Array, dtype_of, to_array, to_tensor
from paddle_moe_ops.incubate.nn import MoELayer

_TURNS, _CALLS = 15, 50


def _normal(shape: list[int], dtype: np.dtype[Any], seed: int, scale: float = 1) -> Array:
    """Repeats a prime number of values, since drawing all of them would take seconds."""
    values = np.random.default_rng(seed).standard_normal(min(math.prod(shape), 1_000_003))
    return np.resize((scale * values).astype(dtype), shape)


def _layer(device: str, sizes: dict[str, int]) -> MoELayer:
    place = paddle.set_device(device)
    with paddle.LazyGuard():
        layer = MoELayer.ernie_4_5(params_dtype="bfloat16", **sizes)
    for seed, weight in enumerate(layer.parameters()):
        values = _normal(list(weight.shape), dtype_of(weight), seed, scale=0.02)
        weight.get_tensor().set(values.view(np.uint16) if values.itemsize == 2 else values, place)
    layer.eval()
    return layer


def _check(actual: paddle.Tensor, expected: Array, what: str) -> None:
    error = np.linalg.norm(to_array(actual).astype(np.float32) - expected)
    if not error < 0.02 * np.linalg.norm(expected):
        raise AssertionError(f"{what} is {error} from the CPU's, of {np.linalg.norm(expected)}")


def _times(work: Callable[[], Any], wait: Callable[[], None]) -> dict[str, float]:
    """For each call: the time until the device has finished, and until the host has."""
    totals, hosts = [], []
    for _ in range(_TURNS):
        wait()
        start = time.perf_counter()
        for _ in range(_CALLS):
            work()
        hosts.append(time.perf_counter() - start)
        wait()
        totals.append(time.perf_counter() - start)
    total, host = (round(1e6 * statistics.median(each) / _CALLS, 1) for each in (totals, hosts))
    return {"us": total, "host_us": host}


def _replayed(layer: MoELayer, x: paddle.Tensor, token: Array, expected: Array) -> dict[str, float]:
    """Captures a call on x, and replays it on another token."""
    from paddle.device.cuda.graphs import CUDAGraph

    graph = CUDAGraph()
    graph.capture_begin()
    try:
        y = layer(x)[0]
    finally:
        graph.capture_end()
    x.copy_(to_tensor(token, x.place), True)
    times = _times(graph.replay, paddle_moe_ops.synchronize)
    _check(y, expected, "the replayed result")
    del y  # its memory is the graph's
    graph.reset()
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "output", type=Path, help="folder for host.json, usually benchmarks/results"
    )
    parser.add_argument("--commit", default=results_file.current_commit(), help="what was built")
    parser.add_argument(
        "--dry-run", action="store_true", help="a small layer on the CPU; record nothing"
    )
    options = parser.parse_args()
    if not (options.dry_run or paddle.device.cuda.device_count()):
        parser.error("this Paddle has no GPU")
    sizes = {"hidden_size": 64, "expert_width": 32} if options.dry_run else {}

    def record(shape: str, times: dict[str, float]) -> None:
        print(f"{shape}: {times['us']} us, of which the host took {times['host_us']}", flush=True)
        if not options.dry_run:
            run = {"card": paddle.device.cuda.get_device_name(), "paddle": paddle.__version__}
            row = {"op": "MoELayer, one token", "shape": shape, **times, **run}
            results_file.update("host.json", [row | {"commit": options.commit}], options.output)

    with paddle.no_grad():
        layer = _layer("cpu", sizes)
        tokens = _normal([2, 1, layer.hidden_size], np.dtype("bfloat16"), seed=100)
        expected = [to_array(layer(to_tensor(t, "cpu"))[0]).astype(np.float32) for t in tokens]
        layer = _layer(device := "cpu" if options.dry_run else "gpu:0", sizes)
        x = to_tensor(tokens[0], device)
        _check(layer(x)[0], expected[0], "the eager result")
        record("eager", _times(lambda: layer(x), paddle_moe_ops.synchronize))
        if not options.dry_run:
            record("CUDA graph", _replayed(layer, x, tokens[1], expected[1]))


if __name__ == "__main__":
    main()
