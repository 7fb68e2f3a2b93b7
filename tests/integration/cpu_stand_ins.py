"""What CPU Paddle lacks for paddleformers' pre-training: bf16 maths, streams and all-to-all."""

import contextlib
from types import SimpleNamespace

import numpy as np
import paddle
import paddle.distributed as dist
from paddle.distributed.communication import stream

from tests.distributed.stand_ins import DONE


def _is_bf16(value):
    return isinstance(value, paddle.Tensor) and value.dtype == paddle.bfloat16


def _through_float32(function):
    """Rounds the results to bfloat16, unless an input was float32."""

    def call(*arguments, **keywords):
        given = [*arguments, *keywords.values()]
        if not any(map(_is_bf16, given)):
            return function(*arguments, **keywords)
        wide = any(getattr(value, "dtype", None) == paddle.float32 for value in given)
        arguments, keywords = paddle.utils.map_structure(
            lambda value: value.astype("float32") if _is_bf16(value) else value,
            (arguments, keywords),
        )
        return paddle.utils.map_structure(
            # The gradient of an absent input is a Tensor with no dtype.
            lambda y: y.astype("bfloat16") if y._is_initialized() and not wide else y,
            function(*arguments, **keywords),
        )

    return call


def _alltoall_single(out, rows, _sent, _received, group, sync_op=True, use_calc_stream=False):
    everyones = []
    dist.all_gather(everyones, rows.detach().contiguous().view(paddle.uint8), group)
    parts = [np.split(each.numpy(), group.nranks)[group.rank] for each in everyones]
    out.detach().view(paddle.uint8)[:] = paddle.to_tensor(np.concatenate(parts))
    return DONE


class _Stream:
    """A CPU does all its work at once."""

    def __init__(self, stream_base=None):
        self.stream_base = stream_base

    def record_event(self):
        return SimpleNamespace()

    def wait_event(self, event):
        pass


def complete_cpu():
    """Call it before importing paddleformers."""
    functional = paddle.nn.functional
    for owner, names in [
        (functional, ["swiglu", "linear"]),
        (paddle, ["scatter"]),
        (paddle._C_ops, ["swiglu_grad"]),
        (paddle.Tensor, ["__add__"]),
    ]:
        for name in names:
            setattr(owner, name, _through_float32(getattr(owner, name)))
    paddle.Tensor._record_stream = lambda tensor: None
    paddle.device.Stream = paddle.device.current_stream = _Stream
    paddle.device.stream_guard = contextlib.nullcontext
    stream.alltoall_single = _alltoall_single
