"""Follows docs/contributing.md in a copy of the project."""

import re
import shutil
import subprocess

from tests.processes import run_python
from tools.registry import ROOT


def test_the_pages_op_passes_the_tests_that_every_op_gets(tmp_path, quick_compiler):
    project = tmp_path / "project"
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "_lib", "build", "dist")
    shutil.copytree(ROOT, project, ignore=unwanted)
    page = (ROOT / "docs/contributing.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL | re.MULTILINE)
    assert len(blocks) == len(re.findall("```(?:yaml|cpp|python)", page))
    for name, text in blocks:
        with (project / name).open("a", encoding="utf-8") as file:
            file.write(f"\n{text}")
    there = {"cwd": project, "path": project, "CXX": quick_compiler}

    run_python("-m", "tools.generate", **there)
    cases = ["tests/kernels", "-k", "soft_cap", "--runner", "c-cpu"]
    summary = run_python("-m", "pytest", "-q", *cases, **there).stdout
    assert int(re.search(r"(\d+) passed", summary)[1]) > 15
    assert "def soft_cap(" in (project / "paddle_moe_ops/_generated/functional.py").read_text()
    if shutil.which("nvcc"):
        source = "csrc/kernels/gpu/activation/soft_cap.cu"
        command = ["nvcc", "-std=c++17", "-arch=sm_80", "-Icsrc", "-c", source]
        subprocess.run(command, cwd=project, check=True)
