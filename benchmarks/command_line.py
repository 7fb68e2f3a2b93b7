"""The options that the GPU benchmarks share."""

from __future__ import annotations

import argparse
from pathlib import Path

import torch

from benchmarks import results_file
from tools import c_api
from tools.registry import ROOT


def parser(description: str | None, results: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "output", type=Path, help=f"folder for {results}, usually benchmarks/results"
    )
    parser.add_argument(
        "--library", type=Path, help="a library from tools.c_api (default: build one)"
    )
    parser.add_argument("--commit", default=results_file.current_commit(), help="what was built")
    parser.add_argument("--repeats", type=int, default=101)
    return parser


def library(options: argparse.Namespace) -> c_api.Library:
    path = options.library or c_api.build(ROOT / "build", cuda=True)
    return c_api.Library(path, c_api.TorchMemory())


def setting(options: argparse.Namespace) -> results_file.Row:
    card = torch.cuda.get_device_name()
    return {"card": card, "commit": options.commit, "torch": torch.__version__}
