"""The command line: `python -m paddle_moe_ops check`."""

from __future__ import annotations

import argparse
import re
import sys

from paddle_moe_ops._build.toolchain import BuildError
from paddle_moe_ops._loader import load_kernels


def _main() -> int:
    parser = argparse.ArgumentParser(prog="python -m paddle_moe_ops")
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser("check", help="run every op and compare its results")
    command.add_argument("--device", help="cpu or gpu:N (default: Paddle's current device)")
    options = parser.parse_args()
    if options.device and not re.fullmatch(r"cpu|gpu:\d+", options.device):
        command.error(f"--device must be cpu or gpu:N, but received {options.device!r}")
    try:
        load_kernels()
    except BuildError as error:
        print(error, file=sys.stderr)
        return 1
    import paddle

    from paddle_moe_ops._self_check import check

    try:
        paddle.set_device(options.device or paddle.get_device())
    except ValueError as error:
        command.error(str(error))
    return 0 if check(paddle.get_device()) else 1


if __name__ == "__main__":
    sys.exit(_main())
