import os
from pathlib import Path

import paddle.distributed as dist
import pytest


@pytest.fixture
def group():
    return dist.get_group()


@pytest.fixture
def shared_folder():
    return Path(os.environ["SHARED_FOLDER"])
