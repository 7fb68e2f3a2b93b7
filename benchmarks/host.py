"""Times calls on tiny CPU tensors, where all the time is the host's, and writes host.json."""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle.utils import cpp_extension

from benchmarks import results_file

Work = Callable[[], Any]

HIDDEN = 16
_TURNS, _TURN_SECONDS = 400, 0.001
_OTHER_PACKAGE = """
#include "paddle/extension.h"

std::vector<paddle::Tensor> Negate(const paddle::Tensor& x) {
  paddle::Tensor y = paddle::empty_like(x);
  for (int64_t i = 0; i < x.numel(); ++i) y.data<float>()[i] = -x.data<float>()[i];
  return {y};
}

PD_BUILD_OP(negate).Inputs({"x"}).Outputs({"y"}).SetKernelFn(PD_KERNEL(Negate));
"""


def least_us(works: Mapping[str, Work]) -> dict[str, float]:
    """Each work's best turn. Turns are shorter than a time slice, so some meet no other process."""

    def seconds_each(work: Work, calls: int) -> float:
        work()  # warms the caches
        start = time.perf_counter()
        for _ in range(calls):
            work()
        return (time.perf_counter() - start) / calls

    best = {name: seconds_each(work, 1) for name, work in works.items()}
    for _ in range(_TURNS):
        for name, work in works.items():
            best[name] = min(best[name], seconds_each(work, int(_TURN_SECONDS / best[name]) + 1))
    return {name: round(1e6 * seconds, 2) for name, seconds in best.items()}


def _other_packages_op(x: paddle.Tensor, folder: Path) -> Work:
    (source := folder / "negate.cc").write_text(_OTHER_PACKAGE)
    negate = cpp_extension.load("other_package", [str(source)], build_directory=str(folder)).negate
    np.testing.assert_array_equal(negate(x).numpy(), -x.numpy())
    return lambda: negate(x)


def _rows(folder: Path) -> list[results_file.Row]:
    x, y_grad, scale = paddle.randn([1, HIDDEN]), paddle.randn([1, HIDDEN]), paddle.ones([HIDDEN])
    other = _other_packages_op(x, folder)
    before = least_us({"other": other})["other"]

    # Only now, since importing these is what could slow the other package down.
    from paddle_moe_ops.incubate.nn import MoELayer, functional

    layer = MoELayer.ernie_4_5(hidden_size=HIDDEN, expert_width=8, num_experts=8)
    trained = paddle.to_tensor(x.numpy(), stop_gradient=False)
    one = paddle.ones([])
    works: dict[str, Work] = {
        "add": lambda: paddle.add(x, x),
        "step": lambda: paddle.autograd.backward(layer(trained), [y_grad, one]),
    }
    training = least_us(works)
    layer.eval()
    works = {
        "add": works["add"],
        "function": lambda: functional.fused_rms_norm_ext(x, scale),
        "layer": lambda: layer(x),
        "other": other,
    }
    with paddle.no_grad():
        us = least_us(works)
    figures = [
        ("fused_rms_norm_ext", "no_grad", us["function"], "paddle.add", us["add"]),
        ("MoELayer", "eval, no_grad", us["layer"], "paddle.add", us["add"]),
        ("MoELayer", "forward and backward", training["step"], "paddle.add", training["add"]),
        ("another package's op", "after those", us["other"], "itself before our import", before),
    ]
    return [dict(zip(("op", "shape", "us", "peer", "peer_us"), row)) for row in figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "output", type=Path, help="folder for host.json, usually benchmarks/results"
    )
    output = parser.parse_args().output
    paddle.set_device("cpu")
    paddle.seed(0)
    run = {
        "cpu": results_file.cpu_name(),
        "paddle": paddle.__version__,
        "commit": results_file.current_commit(),
    }
    with tempfile.TemporaryDirectory() as folder:
        rows = [row | run for row in _rows(Path(folder))]
    for row in rows:
        print("{op}, {shape}: {us} us; {peer}: {peer_us} us".format(**row))
    results_file.update("host.json", rows, output)


if __name__ == "__main__":
    main()
