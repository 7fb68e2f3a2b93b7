"""What gloo on a CPU lacks. All else in these tests is Paddle's own."""

import collections
import contextlib
import functools
import inspect
import itertools
from types import SimpleNamespace

import numpy as np
import paddle
import paddle.distributed as dist
from paddle.distributed import fleet
from paddle.distributed.communication.group import Group
from paddle.distributed.fleet.base import topology
from paddle.distributed.fleet.utils import tensor_fusion_helper

from tests.processes import free_port

_ids = itertools.count(100)
DONE = SimpleNamespace(wait=lambda: True)


@functools.cache
def _group_of(ranks):
    """Paddle's own gloo groups share one store and its keys, so `new_group` can hang."""
    core, number, rank = paddle.base.core, next(_ids), dist.get_rank()
    if len(ranks) == dist.get_world_size():
        return dist.get_group()
    if len(ranks) == 1:
        return Group(-1, number, list(ranks))
    ports = []
    dist.all_gather(ports, paddle.to_tensor([free_port()]))
    if rank not in ranks:
        return Group(-1, number, list(ranks))
    place = ranks.index(rank)
    store = core.TCPStore("127.0.0.1", ports[ranks[0]].item(), place == 0, len(ranks))
    backend = core.ProcessGroupGloo.create(store, place, len(ranks), number)
    return Group(place, number, list(ranks), backend)


def _reduce_scatter(tensor, whole, op, group, sync_op):
    if group.nranks > 1:
        total = whole.clone()
        dist.all_reduce(total, op, group)
        paddle.assign(total.chunk(group.nranks)[group.rank], tensor)
        return DONE


def complete_gloo():
    """Subgroups; and for sharding V2, a reduce-scatter and an alignment for its buffers."""
    dist.new_group = lambda ranks, **_: _group_of(tuple(sorted(ranks)))
    dist.reduce_scatter = _reduce_scatter
    tensor_fusion_helper.get_current_device_type = lambda: "gpu"


def own_group(size):
    """This rank's, among consecutive groups of that size."""
    starts = range(0, dist.get_world_size(), size)
    return [dist.new_group(range(first, first + size)) for first in starts][dist.get_rank() // size]


@contextlib.contextmanager
def fleet_with(sharding=None, **degrees):
    """Paddle has no call that ends a `fleet.init`."""
    strategy = fleet.DistributedStrategy()
    order = ["sharding", "moe_sharding", "pp", "sep", "dp", "ep", "mp"]
    extra = {"order": order} if "ep_degree" in degrees else {}
    strategy.hybrid_configs = {"dp_degree": 1} | degrees | extra
    for name, value in (sharding or {}).items():
        setattr(strategy.hybrid_configs["sharding_configs"], name, value)
    fleet.init(is_collective=True, strategy=strategy, log_level="ERROR")
    try:
        yield fleet.get_hybrid_communicate_group()
    finally:
        topology._HYBRID_PARALLEL_GROUP = fleet.fleet._hcg = None


def late_nccl(monkeypatch, log):
    """An all-to-all with Paddle's signature, which moves no row until someone waits for it.

    So whatever is read too early is wrong, as it may be on a GPU.
    """
    signature, in_flight = inspect.signature(dist.alltoall_single), collections.deque()

    def move(in_tensor, out_tensor, in_split_sizes, out_split_sizes, group, sync_op):
        sent = []
        pieces = np.split(in_tensor.numpy(), np.cumsum(in_split_sizes)[:-1])
        dist.all_gather_object(sent, pieces, group)
        parts = [each[group.rank] for each in sent]
        assert [len(part) for part in parts] == out_split_sizes
        out_tensor[:] = paddle.to_tensor(np.concatenate(parts))

    def alltoall_single(**given):
        signature.bind(**given)
        assert sum(given["in_split_sizes"]) == len(given["in_tensor"]) and not given["sync_op"]
        assert min(given["in_split_sizes"] + given["out_split_sizes"]) > 0
        given["out_tensor"].fill_(113)
        in_flight.append(given)
        log.append(("start", given["in_tensor"].shape[1] * given["in_tensor"].element_size()))

        def wait():
            while any(each is given for each in in_flight):
                move(**in_flight.popleft())
            log.append(("wait", None))

        return SimpleNamespace(wait=wait)

    monkeypatch.setattr(dist, "alltoall_single", alltoall_single)
    monkeypatch.setattr(Group, "backend", "NCCL")
