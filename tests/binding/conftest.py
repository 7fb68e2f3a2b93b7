import gc

import pytest


@pytest.fixture(scope="package", autouse=True)
def quick_collections():
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def no_dead_graphs():
    """Beside uncollected graphs, Paddle 3.3.1 now and then reads freed memory while it traces.

    It does so with no custom op too, if no input needs a gradient.
    """
    gc.collect()
