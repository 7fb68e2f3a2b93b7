"""Runs the tests of ranks/ on every rank of a launch: on_ranks.py FOLDER MODULE... [-k ...]

The ranks share the folder. With --fail, rank 1 then passes a bad shape while the others go on.
"""

import argparse
import os
import sys
from pathlib import Path

import paddle
import paddle.distributed as dist
import pytest

from tests.binding.plain_moe import SIZES, make_layer
from tests.distributed import stand_ins

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder")
    parser.add_argument("modules", nargs="+")
    parser.add_argument("-k", default="")
    parser.add_argument("--fail", action="store_true")
    options = parser.parse_args()
    os.environ["SHARED_FOLDER"] = options.folder
    world = dist.init_parallel_env()
    stand_ins.complete_gloo()
    files = [str(Path(__file__).with_name("ranks") / f"{name}.py") for name in options.modules]
    flags = ["-x", "-q", "--tb=short", "--disable-warnings", "-p", "no:cacheprovider"]
    status = pytest.main([*files, *flags, "-p", "no:hypothesispytest", "-k", options.k])
    if options.fail and not status:
        sys.stdout.flush()
        layer = make_layer(num_experts=8 * world.nranks, group=world)
        dist.barrier()
        layer(paddle.ones([3, SIZES["hidden_size"] + (world.rank == 1)]))
    sys.exit(status)
