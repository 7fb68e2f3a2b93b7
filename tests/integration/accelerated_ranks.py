"""For two ranks under `run --accelerate`: each kind of data parallelism, against one process."""

import warnings

import paddle
import paddle.distributed as dist
from paddle.distributed import fleet

from paddle_moe_ops._dropin.stacking import _adjacent
from tests.binding.plain_moe import assert_close
from tests.distributed.stand_ins import complete_gloo, fleet_with
from tests.integration.tiny_models import block_of, build, logits_of, state_of, tokens


def make():
    # Each weight of an expert is 1 MB or more, and so fills a buffer of sharding by itself.
    model = build("qwen3_moe", num_hidden_layers=1, num_experts=4, moe_intermediate_size=8192)
    assert block_of(model).accelerated
    return model, paddle.optimizer.SGD(0.1, parameters=model.parameters())


def train(model, replica, optimizer, rows):
    """Returns how far each parameter has moved."""
    start = state_of(model)
    for seed in range(2):
        logits_of(replica, tokens(seed)[rows, :8]).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
    return {key: value - start[key] for key, value in state_of(model).items()}


def is_packed(model):
    return _adjacent([each.down_proj.weight for each in block_of(model).experts])


if __name__ == "__main__":
    warnings.filterwarnings("error", "paddle_moe_ops")
    rank = dist.init_parallel_env().rank
    complete_gloo()
    stock, optimizer = make()
    block_of(stock).__class__ = block_of(stock).accelerated.stock
    expected, own = train(stock, stock, optimizer, slice(None)), slice(rank, rank + 1)

    model, optimizer = make()
    assert_close(train(model, paddle.DataParallel(model), optimizer, own), expected, 1e-2)
    assert is_packed(model)
    for flattens in (False, True):
        with fleet_with({"split_param": flattens, "comm_buffer_size_MB": 1}, sharding_degree=2):
            model, optimizer = make()
            wrapped = fleet.distributed_model(model), fleet.distributed_optimizer(optimizer)
            assert_close(train(model, *wrapped, own), expected, 1e-2)
            assert is_packed(model) != flattens
    print("all three agree")
