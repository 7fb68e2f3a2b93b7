"""Draws the tables and the chart of performance.md from the recorded results."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks import results_file
from benchmarks.results_file import Row

# The data sheet's limits for an H100 SXM, without sparsity.
_PEAK_GB_PER_S, _PEAK_BF16_TFLOPS, _PEAK_FP8_TFLOPS = 3350, 989, 1979
_SMALL_KERNEL_US = 50
_CHART_END = 2
_GPU_RUN = "{card}, torch {torch}, commit {commit}."


def _ratio(row: Row) -> float:
    return float(row["peer_us"]) / float(row["us"])


def _rate(row: Row) -> float:
    """In TFLOPS if the row counts them, and else in GB/s."""
    return float(row["flops"] / 1e6 if "flops" in row else row["bytes"] / 1e3) / float(row["us"])


def _share_of_peak(row: Row) -> str:
    tflops = _PEAK_FP8_TFLOPS if "fp8" in row["op"] else _PEAK_BF16_TFLOPS
    return f"{_rate(row) / (tflops if 'flops' in row else _PEAK_GB_PER_S):.0%}"


def _is_layer(row: Row) -> bool:
    return "kernels_us" in row


def _decodes(row: Row) -> bool:
    return bool(row["peer"] == "weights")


def _in_order(rows: Sequence[Row]) -> list[Row]:
    """The layers and the GEMMs come first, since they take most of a model's time."""

    def place(row: Row) -> tuple[bool, ...]:
        counts_flops = "flops" in row
        is_fp8_gemm = counts_flops and "fp8" in row["op"]
        return not _is_layer(row), not counts_flops, is_fp8_gemm, "_sm8" in row["op"]

    return sorted(rows, key=place)


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def _runs(rows: Sequence[Row], template: str) -> str:
    return "\n".join(dict.fromkeys(template.format(**row) for row in rows))


def _gpu_table(rows: Sequence[Row], unit: str) -> str:
    headings = ["Op", "Shape", "Ours, µs", "Peer", "Peer, µs", "Ratio", unit, "Of peak"]
    cells = [
        [
            f"`{r['op']}`",
            r["shape"],
            f"{r['us']:.1f}",
            *([r["peer"], f"{r['peer_us']:.1f}", f"{_ratio(r):.2f}"] if r["peer_us"] else [""] * 3),
            f"{_rate(r):.0f}",
            _share_of_peak(r),
        ]
        for r in _in_order(rows)
    ]
    return _table(headings, cells)


def gemm_section(rows: Sequence[Row]) -> str:
    return _gpu_table([row for row in rows if "flops" in row], "TFLOPS")


def bandwidth_section(rows: Sequence[Row]) -> str:
    return _gpu_table([row for row in rows if "bytes" in row and not _decodes(row)], "GB/s")


def decode_section(rows: Sequence[Row]) -> str:
    return _gpu_table([row for row in rows if _decodes(row)], "GB/s")


def runs_section(rows: Sequence[Row]) -> str:
    rates, floors = ([row[key] for row in rows] for key in ("copy_gb_per_s", "launch_floor_us"))
    runs = (
        f"{_runs(rows, _GPU_RUN)}\nA copy ran at {min(rates)} to {max(rates)} GB/s, and a trivial "
        f"kernel took {min(floors)} to {max(floors)} µs."
    )
    missing = sorted({name for row in rows for name in row["missing_peers"]})
    notes = [f"Peers that did not run: {', '.join(missing)}."] if missing else []
    return "\n\n".join([runs, *notes])


def memory_section(rows: Sequence[Row]) -> str:
    rows = [row for row in rows if "peak_bytes" in row]
    sides = list(dict.fromkeys(side for row in rows for side in row["peak_bytes"]))

    def cell(row: Row, side: str) -> str:
        if side not in row["peak_bytes"]:
            return ""
        us = row["us"] if side == "ours" else row["peers_us"][side]
        return f"{us / 1000:.2f} ms, {row['peak_bytes'][side] / 2**20:.0f} MiB"

    cells = [[f"`{r['op']}`", r["shape"], *(cell(r, side) for side in sides)] for r in rows]
    return _table(["Op", "Shape", "Ours", *sides[1:]], cells)


def _kernel_table(row: Row) -> str:
    total = sum(us for _, us in row["kernels_us"])
    listed = [(f"`{name}`", us) for name, us in row["kernels_us"] if us >= _SMALL_KERNEL_US]
    others = len(row["kernels_us"]) - len(listed)
    listed.append((f"{others} shorter ones", total - sum(us for _, us in listed)))
    cells = [[name, f"{us:.0f}", f"{us / total:.1%}"] for name, us in listed]
    return _table([f"Kernels of `{row['op']}`, in order", "µs", "Share"], cells)


def kernels_section(rows: Sequence[Row]) -> str:
    layers = [r for r in rows if _is_layer(r) and r["shape"] == "ernie" and "sm80" not in r["op"]]
    return "\n\n".join(map(_kernel_table, layers))


def growth_section(rows: Sequence[Row]) -> str:
    headings = ["Op", "From", "To", "Time, µs", "Factor", "Peak, MiB", "Factor"]

    def change(pair: Sequence[float], unit: int = 1) -> list[str]:
        before, after = pair
        return [f"{before / unit:.1f} to {after / unit:.1f}", f"{after / before:.2f}"]

    cells = [
        [f"`{r['op']}`", r["base"], r["shape"], *change(r["us"]), *change(r["peak_bytes"], 2**20)]
        for r in rows
    ]
    return "\n\n".join([_table(headings, cells), _runs(rows, _GPU_RUN)])


def forms_section(rows: Sequence[Row]) -> str:
    def cell(row: Row) -> str:
        time, memory = (form / plain for plain, form in (row["us"], row["peak_bytes"]))
        return f"{row['us'][1] / 1000:.2f} ms | {time:.2f} | {memory:.2f}"

    forms = dict.fromkeys(row["shape"] for row in rows)
    cells = [[form, *(cell(row) for row in rows if row["shape"] == form)] for form in forms]
    headings = ["Form", "bf16", "Time", "Memory", "FP8", "Time", "Memory"]
    return "\n\n".join([_table(headings, cells), _runs(rows, _GPU_RUN)])


def cpu_section(rows: Sequence[Row]) -> str:
    headings = ["Op", "Pass", "Ours, ms", "Plain Paddle, ms", "Ratio"]
    cells = [
        [
            f"`{r['op']}`",
            r["shape"],
            *(f"{us / 1000:.{3 if us < 999_500 else 5}g}" for us in (r["us"], r["peer_us"])),
            f"{_ratio(r):.2f}",
        ]
        for r in rows
    ]
    run = "{cpu}, OMP_NUM_THREADS={threads}, Paddle {paddle}, commit {commit}."
    return "\n\n".join([_table(headings, cells), _runs(rows, run)])


def host_section(rows: Sequence[Row]) -> str:
    on_cpu, on_gpu = ([row for row in rows if key in row] for key in ("cpu", "card"))
    cells = [
        [r["op"], r["shape"], r["us"], r["peer"], r["peer_us"], f"{1 / _ratio(r):.1f}"]
        for r in on_cpu
    ]
    parts = [
        _table(["Call", "How", "µs", "Beside", "µs", "Multiple"], cells),
        _runs(on_cpu, "{cpu}, Paddle {paddle}, commit {commit}."),
    ]
    if on_gpu:
        cells = [[r["shape"], r["us"], r["host_us"]] for r in on_gpu]
        parts.append(_table(["One token through ERNIE's layer", "µs", "Of the host"], cells))
        parts.append(_runs(on_gpu, "{card}, Paddle {paddle}, commit {commit}."))
    return "\n\n".join(parts)


# Each marker of the page, with the results that it shows and how.
_SECTIONS = {
    "gemms": ("h100.json", gemm_section),
    "bandwidth": ("h100.json", bandwidth_section),
    "decode": ("h100.json", decode_section),
    "runs": ("h100.json", runs_section),
    "layers": ("h100.json", memory_section),
    "kernels": ("h100.json", kernels_section),
    "forms": ("forms.json", forms_section),
    "growth": ("growth.json", growth_section),
    "cpu": ("cpu.json", cpu_section),
    "host": ("host.json", host_section),
}


def with_current_tables(page: str) -> str:
    def refill(marker: re.Match[str]) -> str:
        name, section = _SECTIONS[marker[1]]
        text = section(results_file.read(results_file.FOLDER / name))
        return f"<!-- {marker[1]} -->\n{text}\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", refill, page, flags=re.DOTALL)


def _draw_bars(axes: Any, rows: Sequence[Row], slots: int) -> None:
    labels = [f"{row['op']} {row['shape']}" for row in rows]
    colours = ["#7f8b96" if row["peer"] == "copy" or _decodes(row) else "#3b7dbf" for row in rows]
    axes.barh(labels, [min(_ratio(row), _CHART_END) for row in rows], color=colours, height=0.75)
    for place, row in enumerate(rows):
        ratio = _ratio(row)
        start, colour = (0.03, "white") if ratio > 0.25 else (ratio + 0.03, "black")
        axes.text(start, place, f"{ratio:.2f}", va="center", color=colour, size=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=(0, _CHART_END), ylim=(slots - 0.4, -0.6))
    axes.tick_params(labelsize=8)
    shares = axes.secondary_yaxis("right")
    shares.set_yticks(range(len(rows)), list(map(_share_of_peak, rows)))
    shares.tick_params(labelsize=8, length=0)


def draw_chart(rows: Sequence[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    rows = _in_order([row for row in rows if row["peer_us"]])
    half = (len(rows) + 1) // 2
    figure = Figure(figsize=(10, 0.21 * half + 1), layout="constrained")
    for axes, part in zip(
        figure.subplots(1, 2, gridspec_kw={"wspace": 0.08}), (rows[:half], rows[half:])
    ):
        _draw_bars(axes, part, half)
    figure.suptitle(f"The peer's time over ours, on an {rows[0]['card']}")
    figure.supxlabel(
        "Past the line, ours is faster. A grey bar has no peer, and is against a plain copy.\n"
        "On the right is the share of the card's peak TFLOPS (layers, GEMMs) or bandwidth.",
        size=9,
    )
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the folder that holds performance.md")
    folder = parser.parse_args().output
    page = folder / "performance.md"
    page.write_text(with_current_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
    draw_chart(results_file.read(results_file.FOLDER / "h100.json"), folder / "h100.png")
