import re

import pytest

from benchmarks import report
from paddle_moe_ops import compat
from paddle_moe_ops._dropin import install
from tests.processes import run_on_ranks, run_python
from tools.registry import ROOT


def test_the_readme_example_runs():
    variables = run_examples("README.md")
    assert variables["y"].shape == [4, 32, 64]
    assert all(weight.grad.any() for weight in variables["layer"].parameters())


def examples(name):
    page = (ROOT / name).read_text(encoding="utf-8")
    return "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))


def run_examples(name):
    variables = {}
    exec(examples(name), variables)
    return variables


@pytest.mark.parametrize(("name", "error"), [("permute.md", 1e-5), ("fp8.md", 0.25)])
def test_a_pages_round_trip_runs(name, error):
    variables = run_examples(f"docs/{name}")
    x, y = (variables[name].astype("float32") for name in "xy")
    assert (y - x).abs().max() <= error


def test_the_layers_example_runs():
    variables = run_examples("docs/gemm.md")
    assert variables["y"].any(1).tolist() == [True] * 95 + [False] * 5
    assert variables["layer"].weight.main_grad.any([1, 2]).tolist() == [True, False, True]


def test_the_moe_layers_example_runs():
    variables = run_examples("docs/layers.md")
    assert variables["load"].sum() == 4 * 16 * 8 and variables["layer"].router.bias.any()
    y, target, mask = (variables[name] for name in ("y", "target", "mask"))
    assert (y - target).square().mean() < target.square().mean() - 0.001 and not y[~mask].any()


def test_the_expert_parallel_examples_run(tmp_path):
    script = tmp_path / "example.py"
    code = examples("docs/expert-parallel.md")
    script.write_text(f"import os\nos.chdir({str(tmp_path)!r})\n{code}print(load.sum().item())")
    assert all(text.split()[-1] == "168" for text in run_on_ranks(2, tmp_path / "logs", script))


def test_the_migration_page_runs_and_lists_what_is_replaced():
    run_python("-c", examples("docs/migration.md"))
    page = (ROOT / "docs/migration.md").read_text(encoding="utf-8")
    table = page.partition("## What is replaced")[2].partition("\n## ")[0]
    listed = re.findall(r"`(\w+)`", table)
    assert sorted(listed) == sorted(sum(install._FUNCTIONS.values(), install.PROVIDED_MODULES))


def test_the_paddlefleet_page_runs_and_names_every_function():
    try:
        variables = run_examples("docs/paddlefleet.md")
    finally:
        install.uninstall()
    x, weight, out = (variables[name].astype("float32") for name in ("x", "weight", "out"))
    assert (out[128:] - x @ weight).norm() < 0.05 * out.norm() and not out[:128].any()
    page = (ROOT / "docs/paddlefleet.md").read_text(encoding="utf-8")
    names = compat.deep_gemm.__all__ + compat.paddlefleet_ops.__all__
    assert not [name for name in names if f"`{name}" not in page and "_available" not in name]


def test_every_page_with_examples_has_a_test():
    files = [*ROOT.glob("tests/tooling/test_*.py"), *ROOT.glob("tests/integration/test_*.py")]
    tests = "".join(path.read_text() for path in files)
    pages = [page for page in (ROOT / "docs").glob("*.md") if examples(page)]
    signatures_only = set((ROOT / "docs").glob("api*.md"))
    untested = [
        page.name for page in pages if page not in signatures_only and f'{page.name}"' not in tests
    ]
    assert len(pages) > len(signatures_only) and not untested


def test_the_share_of_peak_follows_the_rows_kind():
    run = {"shape": "A", "us": 1000, "peer": "other", "peer_us": 500}
    rows = [
        run | {"op": "gemm", "flops": 494.5e9},
        run | {"op": "fp8_gemm", "flops": 494.5e9},
        run | {"op": "fp8_quant", "bytes": 2.68e9},
    ]
    tables = report.gemm_section(rows) + report.bandwidth_section(rows)
    assert re.findall(r"0.50 \| (\d+) \| (\d+)%", tables) == [
        ("494", "50"),
        ("494", "25"),
        ("2680", "80"),
    ]


def test_the_performance_tables_are_the_recorded_results():
    page = (ROOT / "docs/performance.md").read_text(encoding="utf-8")
    assert "| `combine` | dsv3 |" in page
    assert report.with_current_tables(page) == page
