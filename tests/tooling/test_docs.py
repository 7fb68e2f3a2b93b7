import re

import pytest

from benchmarks import report
from tools.registry import ROOT


def test_the_readme_example_runs():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    variables = {}
    exec(example, variables)
    assert variables["y"].shape == [128, 64]
    assert variables["experts"].grad.any() and variables["gate"].weight.grad.any()


@pytest.mark.parametrize(("name", "error"), [("permute.md", 1e-5), ("fp8.md", 0.25)])
def test_a_pages_round_trip_runs(name, error):
    page = (ROOT / "docs" / name).read_text(encoding="utf-8")
    variables = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), variables)
    x, y = (variables[name].astype("float32") for name in "xy")
    assert (y - x).abs().max() <= error


def test_the_performance_tables_are_the_recorded_results():
    page = (ROOT / "docs/performance.md").read_text(encoding="utf-8")
    assert "| `combine` | dsv3 |" in page
    assert report.with_current_tables(page) == page
