"""An error that ends a trace must not spoil the graphs that are traced after it."""

import gc

import numpy as np
import paddle
import pytest
from paddle.static import InputSpec

from paddle_moe_ops.incubate.nn import GroupedLinear, RMSNorm
from paddle_moe_ops.incubate.nn import functional as ops


class Model(paddle.nn.Layer):
    """Uses parameters before it reaches the fault."""

    def __init__(self, last):
        super().__init__()
        self.first, self.last = paddle.nn.Linear(8, 4), last

    def forward(self, x):
        return self.last(self.first(x))


def wrong_type(x):
    return ops.fused_rms_norm_ext(x, paddle.ones([4]), "small")


def wrong_shape(x):
    return ops.fused_rms_norm_ext(x, paddle.ones([3]))


def eager_only(x):
    return DELAYING(x, [2])


DELAYING = GroupedLinear(1, 4, 4, delay_wgrad_compute=True)


def trace(model):
    static = paddle.jit.to_static(model, input_spec=[InputSpec([2, 8])], full_graph=True)
    return static.forward.concrete_program


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (wrong_type, TypeError, "epsilon must be a float"),
        (wrong_shape, ValueError, "scale must have shape"),
        (eager_only, RuntimeError, "need dynamic mode"),
    ],
)
def test_later_graphs_hold_only_their_own_parameters(fault, error, message):
    # Several rounds, since the harm needs a new graph at the address of a failed one.
    for _ in range(12):
        with pytest.raises(error, match=message):
            trace(Model(fault))
        gc.collect()
        model, x = Model(RMSNorm(4)), paddle.randn([2, 8])
        expected = model(x).numpy()
        held = {parameter.name for parameter in trace(model).parameters[0]}
        assert held == {parameter.name for parameter in model.parameters()}
        np.testing.assert_allclose(model(x).numpy(), expected, rtol=1e-5, atol=1e-6)
