"""A small model's training, on several ranks or in one process that takes all their batches."""

import contextlib
import functools

import paddle
import paddle.distributed as dist
import pytest
from paddle.distributed.fleet.utils import mix_precision_utils

from paddle_moe_ops.distributed import gather_state_dict, shard_state_dict
from paddle_moe_ops.incubate.nn import GroupedLinear
from tests.binding.plain_moe import SIZES, assert_close, make_layer, normal, wide

HIDDEN = SIZES["hidden_size"]
MICROBATCHES, STEPS, CLIP = 8, 3, 0.5  # of all ranks, for each step
ALONE = (0, 1)
on_two_ranks = pytest.mark.skipif(dist.get_world_size() != 2, reason="more ranks add nothing")


class Model(paddle.nn.Layer):
    def __init__(self, group=None, **options):
        super().__init__()
        self.first = paddle.nn.Linear(HIDDEN, HIDDEN)
        self.moe = make_layer(group=group, bias_update_rate=0.05, aux_loss_coeff=0.1, **options)
        self.last = GroupedLinear(2, HIDDEN, 5, **options)

    def forward(self, x):
        y, aux_loss = self.moe(self.first(x))
        return self.last(x + y, [4, len(x) - 4]), aux_loss


def make_model(group=None, **options):
    """The same weights at any world size."""
    model, whole = Model(group, **options), Model().state_dict()
    state = {key: 0.3 * normal(seed, *t.shape) for seed, (key, t) in enumerate(whole.items())}
    assert model.set_state_dict(shard_state_dict(model, state)) == ([], [])
    return model


def make_optimizer(model, main_grad=False, clip_norm=CLIP):
    """The large epsilon makes the step follow the gradient's scale, which Adam would hide."""
    clip = paddle.nn.ClipGradByGlobalNorm(clip_norm)
    trained = [parameter for parameter in model.parameters() if parameter.trainable]
    optimizer = paddle.optimizer.AdamW(0.05, epsilon=0.01, parameters=trained, grad_clip=clip)
    if not main_grad:
        return optimizer
    mix_precision_utils.MixPrecisionLayer(model, "bfloat16")
    return mix_precision_utils.MixPrecisionOptimizer(optimizer)


def backward(model, wrapped, step, place=None, no_sync=False, scale=lambda loss: loss):
    """This rank's microbatches, or those of `place`: a rank and a number of ranks."""
    rank, ranks = place or (dist.get_rank(), dist.get_world_size())
    own = range(MICROBATCHES)[rank::ranks]
    for index in own:
        seed, tokens = 100 * step + 2 * index, 6 + index
        with wrapped.no_sync() if no_sync and index != own[-1] else contextlib.nullcontext():
            out, aux_loss = wrapped(normal(seed, tokens, HIDDEN))
            scale(((out * normal(seed + 1, tokens, 5)).mean() + aux_loss) / len(own)).backward()
            model.last.backward_dw()
            model.moe.backward_dw()


def train(model, wrapped, optimizer, steps=range(STEPS), before_step=lambda: None, **options):
    for step in steps:
        backward(model, wrapped, step, **options)
        before_step()
        optimizer.step()
        optimizer.clear_grad(not getattr(optimizer, "sd_release_grads", False))
        model.moe.update_bias()


def arrays(state):
    return {key: wide(tensor) for key, tensor in state.items()}


@functools.cache
def one_process():
    """The state after all the steps. Call it before `fleet.init`."""
    model = make_model()

    def require_clipping():
        assert sum(float(p.grad.square().sum()) for p in model.parameters()) > CLIP**2

    train(model, model, make_optimizer(model), before_step=require_clipping, place=ALONE)
    return arrays(model.state_dict())


def assert_follows_one_process(model):
    assert_close(arrays(gather_state_dict(model)), one_process(), 2e-5)
