"""The command line: `python -m paddle_moe_ops check`, and `run`."""

from __future__ import annotations

import argparse
import importlib.util
import os
import re
import sys

from paddle_moe_ops._build import BuildError
from paddle_moe_ops._dropin.model_hook import AccelerateModels
from paddle_moe_ops._dropin.run import run
from paddle_moe_ops._runtime.loader import load_kernels


def _check(command: argparse.ArgumentParser, device: str | None) -> int:
    if device and not re.fullmatch(r"cpu|gpu:\d+", device):
        command.error(f"--device must be cpu or gpu:N, but received {device!r}")
    try:
        load_kernels()
    except BuildError as error:
        print(error, file=sys.stderr)
        return 1
    import paddle

    from paddle_moe_ops._testing.self_check import check

    try:
        paddle.set_device(device or paddle.get_device())
    except ValueError as error:
        command.error(str(error))
    return 0 if check(paddle.get_device()) else 1


def _run(command: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    words, is_module = options.program, options.m
    if options.fp8 and not options.accelerate:
        command.error("--fp8 needs --accelerate")
    if not words:
        command.error("name the script to run, or with -m the module")
    program, *arguments = words
    package = program.partition(".")[0]
    if is_module and program in ("paddle.distributed.launch", "paddle.distributed.fleet.launch"):
        command.error(
            "the launcher's ranks would not use these operators. Launch this command instead: "
            f"python -m {program} [options] python -m paddle_moe_ops run train.py"
        )
    if is_module and not (package.isidentifier() and importlib.util.find_spec(package)):
        command.error(f"-m must name a module that can be imported, but received {program!r}")
    if not is_module and not os.path.exists(program):
        command.error(f"the script must exist, but there is none at {program!r}")
    accelerator = AccelerateModels("block" if options.fp8 else None) if options.accelerate else None
    run(program, arguments, is_module, accelerator)
    return 0


def _main() -> int:
    parser = argparse.ArgumentParser(prog="python -m paddle_moe_ops")
    commands = parser.add_subparsers(dest="command", required=True)
    checker = commands.add_parser("check", help="test every op, and a training step")
    checker.add_argument("--device", help="cpu or gpu:N (default: Paddle's current device)")
    runner = commands.add_parser(
        "run",
        help="run a program, unedited, on these operators",
        usage="python -m paddle_moe_ops run [--accelerate [--fp8]] [-m] program [arguments ...]",
    )
    runner.add_argument(
        "--accelerate",
        action="store_true",
        help="also put each paddleformers MoE model that it builds on the fused experts",
    )
    runner.add_argument("--fp8", action="store_true", help="and run those experts in FP8")
    runner.add_argument("-m", action="store_true", help="the program is a module, not a script")
    runner.add_argument("program", nargs=argparse.REMAINDER, help="and then its own arguments")
    options = parser.parse_args()
    if options.command == "run":
        return _run(runner, options)
    return _check(checker, options.device)


if __name__ == "__main__":
    sys.exit(_main())
