import re

from benchmarks import report
from tools.registry import ROOT


def test_the_readme_example_runs():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    variables = {}
    exec(example, variables)
    assert variables["y"].shape == [128, 64]
    assert variables["experts"].grad.any() and variables["gate"].weight.grad.any()


def test_the_permute_example_runs():
    page = (ROOT / "docs/permute.md").read_text(encoding="utf-8")
    variables = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), variables)
    assert (variables["y"] - variables["x"]).abs().max() < 1e-5


def test_the_performance_tables_are_the_recorded_results():
    page = (ROOT / "docs/performance.md").read_text(encoding="utf-8")
    assert "| `combine` | dsv3 |" in page
    assert report.with_current_tables(page) == page
