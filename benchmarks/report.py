"""Draws the tables and the chart of performance.md from the recorded results."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks import results_file
from benchmarks.results_file import Row

# Runs repeat to about this much, so a ratio this near its target meets it.
_TOLERANCE = 0.02
_SMALL_KERNEL_US = 50
_CHART_END = 2
_GPU_RUN = "{card}, torch {torch}, commit {commit}."


def _ratio(row: Row) -> float:
    return float(row["peer_us"] or "nan") / float(row["us"])


def _meets_target(row: Row) -> bool:
    return _ratio(row) >= float(row["target"]) * (1 - _TOLERANCE)


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def _verdict(row: Row) -> list[str]:
    if row["target"] is None:
        return [f"{_ratio(row):.2f}", "none"]
    return [f"{_ratio(row):.2f}", f"{row['target']}{'' if _meets_target(row) else ' **missed**'}"]


def _runs(rows: Sequence[Row], template: str) -> str:
    return "\n".join(dict.fromkeys(template.format(**row) for row in rows))


def gpu_section(rows: Sequence[Row]) -> str:
    headings = ["Op", "Shape", "Ours, µs", "Fastest peer", "Peer, µs", "Ratio", "Target"]
    cells = [
        [
            f"`{r['op']}`",
            r["shape"],
            f"{r['us']:.1f}",
            r["peer"],
            f"{r['peer_us'] or float('nan'):.1f}",
            *_verdict(r),
        ]
        for r in rows
    ]
    rates, floors = ([row[key] for row in rows] for key in ("copy_gb_per_s", "launch_floor_us"))
    runs = (
        f"{_runs(rows, _GPU_RUN)}\nA copy ran at {min(rates)} to {max(rates)} GB/s, and a trivial "
        f"kernel took {min(floors)} to {max(floors)} µs."
    )
    missing = sorted({name for row in rows for name in row["missing_peers"]})
    notes = [f"Peers that did not run: {', '.join(missing)}."] if missing else []
    return "\n\n".join([_table(headings, cells), runs, *notes])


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
    return "\n\n".join(_kernel_table(r) for r in rows if "kernels_us" in r and r["target"])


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


def cpu_section(rows: Sequence[Row]) -> str:
    headings = ["Op", "Pass", "Ours, ms", "Plain Paddle, ms", "Ratio", "Target"]
    cells = [
        [
            f"`{r['op']}`",
            r["shape"],
            f"{r['us'] / 1000:.3g}",
            f"{r['peer_us'] / 1000:.3g}",
            *_verdict(r),
        ]
        for r in rows
    ]
    run = "{cpu}, OMP_NUM_THREADS={threads}, Paddle {paddle}, commit {commit}."
    return "\n\n".join([_table(headings, cells), _runs(rows, run)])


# Each marker of the page, with the results that it shows and how.
_SECTIONS = {
    "h100": ("h100.json", gpu_section),
    "layers": ("h100.json", memory_section),
    "kernels": ("h100.json", kernels_section),
    "growth": ("growth.json", growth_section),
    "cpu": ("cpu.json", cpu_section),
}


def with_current_tables(page: str) -> str:
    def refill(marker: re.Match[str]) -> str:
        name, section = _SECTIONS[marker[1]]
        text = section(results_file.read(results_file.FOLDER / name))
        return f"<!-- {marker[1]} -->\n{text}\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", refill, page, flags=re.DOTALL)


def _draw_bars(axes: Any, rows: Sequence[Row], slots: int) -> None:
    labels = [
        f"{row['op']} {row['shape']}" + " (vs copy)" * (row["peer"] == "copy") for row in rows
    ]
    colours = ["#3b7dbf" if _meets_target(row) else "#e08a2e" for row in rows]
    axes.barh(labels, [min(_ratio(row), _CHART_END) for row in rows], color=colours, height=0.75)
    for place, row in enumerate(rows):
        beyond = f"  (target {row['target']:g})" * (row["target"] > _CHART_END)
        axes.text(0.03, place, f"{_ratio(row):.2f}{beyond}", va="center", color="white", size=8)
    axes.scatter([row["target"] for row in rows], labels, marker="|", s=110, color="black")
    axes.axvline(1, color="grey", linewidth=0.6, zorder=0)
    axes.set(xlim=(0, _CHART_END), ylim=(slots - 0.4, -0.6))
    axes.tick_params(labelsize=8)


def draw_chart(rows: Sequence[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    # The layers and the products come first, since they take most of the time.
    rows = [row for row in rows if row["target"] is not None]
    rows.sort(key=lambda row: ("kernels_us" not in row, "flops" not in row))
    half = (len(rows) + 1) // 2
    figure = Figure(figsize=(10, 0.21 * half + 1), layout="constrained")
    for axes, part in zip(figure.subplots(1, 2), (rows[:half], rows[half:])):
        _draw_bars(axes, part, half)
    figure.suptitle(f"The fastest peer's time over ours, on an {rows[0]['card']}")
    figure.supxlabel("A black mark is the target, and an orange bar misses it.", size=9)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the folder that holds performance.md")
    folder = parser.parse_args().output
    page = folder / "performance.md"
    page.write_text(with_current_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
    draw_chart(results_file.read(results_file.FOLDER / "h100.json"), folder / "h100.png")
