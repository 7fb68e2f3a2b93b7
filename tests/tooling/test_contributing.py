"""Follows docs/contributing.md in a copy of the project."""

import re
import shutil
import subprocess

from paddle_moe_ops._build import compiler, sources, toolchain
from tests.processes import run_python
from tools.registry import ROOT


def build_c_library(project, monkeypatch):
    """The sources that are as in this tree reuse its objects. The others are not optimised."""
    with monkeypatch.context() as patch:
        patch.setattr(sources, "ROOT", project / "csrc")
        paths = sources.core(cuda=False) + sources.binding("c_api")
    tools, library, objects = toolchain.find(cuda=False), project / "library.so", []
    for path in paths:
        ours = ROOT / path.relative_to(project)
        if ours.exists() and ours.read_bytes() == path.read_bytes():
            unit, folder = compiler.Unit(ours), ROOT / "build/objects"
        else:
            unit, folder = compiler.Unit(path, ["-O0", f"-iquote{project}/csrc"]), project
        objects.append(str(compiler.compile_unit(tools, unit, folder)))
    compiler.build_library(tools, [], objects, project, library)
    return library


def test_the_pages_op_passes_the_tests_that_every_op_gets(tmp_path, monkeypatch, make_runner):
    make_runner("c-cpu")  # compiles this tree's objects, in parallel
    project = tmp_path / "project"
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "_lib", "build", "dist")
    shutil.copytree(ROOT, project, ignore=unwanted)
    page = (ROOT / "docs/contributing.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL | re.MULTILINE)
    assert len(blocks) == len(re.findall("```(?:yaml|cpp|python)", page))
    for name, text in blocks:
        with (project / name).open("a", encoding="utf-8") as file:
            file.write(f"\n{text}")
    there = {"cwd": project, "path": project}

    run_python("-m", "tools.generate", **there)
    cases = ["tests/kernels", "-k", "soft_cap", "--runner", "c-cpu"]
    cases += ["--library", build_c_library(project, monkeypatch)]
    summary = run_python("-m", "pytest", "-q", *cases, **there).stdout
    assert int(re.search(r"(\d+) passed", summary)[1]) > 15
    assert "def soft_cap(" in (project / "paddle_moe_ops/_generated/functional.py").read_text()
    if shutil.which("nvcc"):
        source = "csrc/kernels/gpu/activation/soft_cap.cu"
        command = ["nvcc", "-std=c++17", "-arch=sm_80", "-Icsrc", "-c", source]
        subprocess.run(command, cwd=project, check=True)
