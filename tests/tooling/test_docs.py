import re

import pytest

from benchmarks import report
from tools.registry import ROOT


def test_the_readme_example_runs():
    variables = run_examples("README.md")
    assert variables["y"].shape == [128, 64]
    assert variables["experts"].grad.any() and variables["gate"].weight.grad.any()


def run_examples(name):
    page = (ROOT / name).read_text(encoding="utf-8")
    variables = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), variables)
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


def test_the_performance_tables_are_the_recorded_results():
    page = (ROOT / "docs/performance.md").read_text(encoding="utf-8")
    assert "| `combine` | dsv3 |" in page
    assert report.with_current_tables(page) == page
