import gc

import pytest


@pytest.fixture(autouse=True)
def no_dead_graphs():
    """Beside uncollected graphs, Paddle 3.3.1 now and then reads freed memory while it traces.

    It does so with no custom op too, if no input needs a gradient. Whatever survives is frozen, so
    that each collection looks only at what the last test made.
    """
    gc.collect()
    gc.freeze()
