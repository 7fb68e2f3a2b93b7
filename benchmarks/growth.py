"""Records how time and memory change with ten times the tokens, and with crowded experts."""

from __future__ import annotations

from collections.abc import Callable

import torch

from benchmarks import command_line, profiling, results_file, timing
from benchmarks import dispatch_workloads as dispatch
from benchmarks import layer_workloads as layers
from benchmarks import permute_workloads as permutes
from benchmarks import quant_workloads as quant
from benchmarks import router_workloads as routers
from benchmarks import sum_workloads as sums
from benchmarks.workload import Workload
from tools.c_api import Library

_Op = Callable[[Library, str], Workload]
_DISPATCHES = (
    dispatch.gate_dispatch,
    quant.gate_dispatch_quant,
    permutes.permute,
    permutes.te_permute,
)
_OTHERS = (
    routers.router_softmax,
    dispatch.gate_dispatch_grad,
    sums.combine,
    sums.combine_grad,
    permutes.unpermute,
    layers.moe_layer,
    layers.moe_layer_fp8,
)
# The ops to compare at each pair of shapes.
_COMPARISONS: dict[tuple[str, str], tuple[_Op, ...]] = {
    ("k = 1", "one expert"): _DISPATCHES,
    ("ernie", "same experts"): _DISPATCHES,
    ("ernie", "10x tokens"): (*_DISPATCHES, *_OTHERS),
}


def _compare(workloads: dict[str, Workload], repeats: int) -> results_file.Row:
    replays = {shape: w.checked_replay(w.ours) for shape, w in workloads.items()}
    sustained = any(workload.flops for workload in workloads.values())
    return {
        "us": list(timing.rounded_us(replays, repeats, sustained).values()),
        "peak_bytes": [profiling.peak_bytes(workload.ours) for workload in workloads.values()],
    }


def main() -> None:
    options = command_line.parser(__doc__, "growth.json").parse_args()
    library = command_line.library(options)
    for (base, shape), ops in _COMPARISONS.items():
        for op in ops:
            torch.manual_seed(0)
            row = {"op": op.__name__, "base": base, "shape": shape}
            row |= _compare({name: op(library, name) for name in (base, shape)}, options.repeats)
            print(row, flush=True)
            results_file.update(
                "growth.json", [row | command_line.setting(options)], options.output
            )
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
