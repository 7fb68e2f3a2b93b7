"""Cases as eager tensors, and mixed precision on any device."""

import contextlib
from unittest import mock

import paddle

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime.op_call import PreparedOp
from paddle_moe_ops._testing import numpy_bridge as bridge


def tensors_of(case, trainable=False):
    tensors = {
        name: bridge.to_paddle(value, paddle.get_device()) for name, value in case.arguments.items()
    }
    for value in tensors.values():
        if trainable and isinstance(value, paddle.Tensor) and value.is_floating_point():
            value.stop_gradient = False
    return tensors


def arrays_of(tensors):
    return {name: bridge.to_numpy(tensor) for name, tensor in tensors.items()}


def gradients_of(leaves, outputs, output_grads, names):
    grads = [bridge.to_paddle(grad, paddle.get_device()) for grad in output_grads.values()]
    paddle.autograd.backward([outputs[name] for name in output_grads], grads)
    return arrays_of({name: leaves[name].grad for name in names})


@contextlib.contextmanager
def auto_cast(level, dtype):
    """Sets what paddle.amp.auto_cast would, since it does nothing on a CPU."""
    tracer = paddle.base.framework._dygraph_tracer()
    before = tracer._amp_level, tracer._amp_dtype
    tracer._amp_level, tracer._amp_dtype = getattr(paddle.base.core.AmpLevel, level), dtype
    try:
        yield
    finally:
        tracer._amp_level, tracer._amp_dtype = before


@contextlib.contextmanager
def spying_on_ops(spy):
    """Calls spy(check, op, inputs, integers, reals, texts) before each op of `functional`."""
    run_op, run_prepared = _ops.run_op, PreparedOp.run

    def spied(*arguments):
        spy(*arguments)
        return run_op(*arguments)

    def spied_prepared(self, inputs):
        spy(self.check, self.op, inputs, *self.packed)
        return run_prepared(self, inputs)

    with (
        mock.patch.object(_ops, "run_op", spied),
        mock.patch.object(PreparedOp, "run", spied_prepared),
    ):
        yield
