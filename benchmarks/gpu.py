"""Times our CUDA kernels beside their peers, and rewrites those rows of h100.json."""

from __future__ import annotations

import fnmatch
import sys
import traceback
from collections.abc import Callable, Sequence

import torch

from benchmarks import command_line, profiling, results_file, timing
from benchmarks import decode_workloads as decoding
from benchmarks import dispatch_workloads as dispatch
from benchmarks import gemm_workloads as gemms
from benchmarks import layer_workloads as layers
from benchmarks import permute_workloads as permutes
from benchmarks import quant_workloads as quant
from benchmarks import router_workloads as routers
from benchmarks import sum_workloads as sums
from benchmarks.workload import Workload
from tools import c_api

_BOTH = ("dsv3", "ernie")
_WIDTHS = ("2560", "7168", "8192")
_GROUPS = ("A", "B", "C")
_LAYERS = ("ernie", "qwen3", "narrow", "mixtral", "qwen3-next", "dsv3 rank", "ernie main_grad")
# Each op's shapes.
ROWS: dict[Callable[[c_api.Library, str], Workload], tuple[str, ...]] = {
    dispatch.gate_dispatch: _BOTH,
    dispatch.gate_dispatch_small: _BOTH,
    dispatch.gate_dispatch_grad: _BOTH,
    dispatch.gate_dispatch_padded: ("ernie",),
    dispatch.gate_dispatch_permute: ("ernie",),
    dispatch.gate_dispatch_partial: ("ernie",),
    sums.combine: _BOTH,
    sums.combine_grad: _BOTH,
    sums.rms_norm: _WIDTHS,
    sums.rms_norm_grad: _WIDTHS,
    sums.aux_loss: ("dsv3",),
    sums.int_bincount: ("dsv3",),
    permutes.permute: _BOTH,
    permutes.permute_sparse: ("dsv3",),
    permutes.unpermute: _BOTH,
    permutes.te_permute: _BOTH,
    permutes.te_unpermute: _BOTH,
    routers.moe_router: tuple(routers.WHOLE_ROUTERS),
    routers.moe_router_decode: ("qwen3 1",),
    routers.router_softmax: _BOTH,
    routers.router_softmax_counts: _BOTH,
    routers.router_grouped: ("dsv3",),
    quant.fp8_quant: ("7168",),
    quant.fp8_quant_transposed: ("7168",),
    quant.fp8_quant_both: ("7168",),
    quant.fp8_dequant: ("7168",),
    quant.fp8_split_quant: ("7168",),
    quant.fp8_split_requant: ("7168",),
    quant.fp8_stack_quant: ("7168",),
    quant.swiglu_quant: ("4096",),
    quant.swiglu: ("4096",),
    quant.swiglu_grad: ("4096",),
    quant.gate_dispatch_quant: ("dsv3",),
    decoding.decode: decoding.SHAPES,
    decoding.decode_fp8: decoding.SHAPES,
    gemms.gemm_fwd: _GROUPS,
    gemms.gemm_dgrad: _GROUPS,
    gemms.gemm_wgrad: _GROUPS,
    gemms.fp8_gemm_fwd: _GROUPS,
    gemms.fp8_gemm_wgrad: _GROUPS,
    gemms.fp8_gemm_wgrad_f32: _GROUPS,
    gemms.gemm_fwd_sm80: ("A", "C"),
    gemms.gemm_fwd_sm89: ("A", "C"),
    layers.moe_layer: (*_LAYERS, "gpt-oss", "ernie lora", "skewed", "128 tokens"),
    layers.moe_layer_fp8: _LAYERS,
    layers.moe_layer_sm80: ("ernie",),
}


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)


def _itemise(workload: Workload, replays: dict[str, timing.Work]) -> results_file.Row:
    works = {"ours": workload.ours, **workload.peers}
    return {
        "peak_bytes": {name: profiling.peak_bytes(works[name]) for name in replays},
        "kernels_us": profiling.kernel_us(replays["ours"]),
    }


def _measure(
    workload: Workload, copy_rate: float, repeats: int, peers: Sequence[str]
) -> results_file.Row:
    replays = {"ours": workload.checked_replay(workload.ours)}
    missing = {}
    for name, work in workload.peers.items():
        if not _matches(name, peers):
            continue
        try:
            replays[name] = workload.checked_replay(work)
        except Exception as error:  # a peer that is absent or wrong must not end the run
            missing[name] = traceback.format_exception_only(type(error), error)[0].strip()[:200]
            print(f"  {name} is missing: {missing[name]}", file=sys.stderr)
    times = timing.rounded_us(replays, repeats, sustained=bool(workload.flops))
    ours = times.pop("ours")
    if not workload.peers:
        times[workload.copy_name] = round(workload.min_bytes / copy_rate, 2)
    fastest = min(times, key=times.__getitem__, default=None)
    peer = workload.rival if workload.rival in times else fastest
    return {
        "us": ours,
        "peer": peer or "missing",
        "peer_us": times[peer] if peer else None,
        "peers_us": times,
        "missing_peers": missing,
        **({"flops": workload.flops} if workload.flops else {"bytes": workload.min_bytes}),
        **(_itemise(workload, replays) if workload.itemised else {}),
    }


def main() -> None:
    parser = command_line.parser(__doc__, "h100.json")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="OP", help="such as 'combine*'")
    parser.add_argument("--shapes", nargs="+", default=["*"], metavar="SHAPE", help="such as ernie")
    parser.add_argument(
        "--peers", nargs="*", default=["*"], metavar="PEER", help="such as 'Sonic*'; alone, none"
    )
    options = parser.parse_args()
    ops = {op: shapes for op, shapes in ROWS.items() if _matches(op.__name__, options.only)}
    all_shapes = dict.fromkeys(shape for shapes in ops.values() for shape in shapes)
    for patterns, known in (
        (options.only, [op.__name__ for op in ROWS]),
        (options.shapes, all_shapes),
    ):
        for pattern in patterns:
            if not fnmatch.filter(known, pattern):
                parser.error(f"{pattern!r} matches none of {', '.join(known)}")

    # Past its limit, torch would quietly run a peer uncompiled.
    torch._dynamo.config.recompile_limit = len(ROWS)
    library = command_line.library(options)
    copy_rate = timing.copy_bytes_per_us(options.repeats)
    run = {
        **command_line.setting(options),
        "copy_gb_per_s": round(copy_rate / 1000),
        "launch_floor_us": round(timing.launch_floor_us(options.repeats), 2),
    }
    print(run)
    for op, shapes in ops.items():
        for shape in (shape for shape in shapes if _matches(shape, options.shapes)):
            torch.manual_seed(0)
            row = _measure(op(library, shape), copy_rate, options.repeats, options.peers)
            torch.cuda.empty_cache()
            ratio = f"{row['peer_us'] / row['us']:.2f}" if row["peer_us"] else "-"
            summary = f"{row['us']} us, {ratio}, {row['peers_us']}"
            print(f"{op.__name__} {shape}: {summary}", flush=True)
            row = {"op": op.__name__, "shape": shape, **row, **run}
            results_file.update("h100.json", [row], options.output)


if __name__ == "__main__":
    main()
