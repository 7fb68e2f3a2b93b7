"""An expert-parallel layer as one float64 function of all ranks' tokens, from Paddle's own ops."""

import zlib

import numpy as np
import paddle
import paddle.distributed as dist

from tests.binding.plain_moe import normal, wide

# Relative errors. One e4m3 rounding is off by 2.7% on average, and six of them add up to 6.6%.
FP8_ERROR, BF16_ERROR = 0.09, 0.01


def seeded(name, *shape, scale=1.0):
    """bfloat16 values that every rank can make."""
    return (scale * normal(zlib.crc32(name.encode()), *shape)).astype("bfloat16")


def leaf(tensor, dtype="float64"):
    tensor = tensor.astype("float32").astype(dtype).detach()
    tensor.stop_gradient = False
    return tensor


def mlp(x, w1, w2):
    gate, up = (x @ w1).chunk(2, -1)
    return (paddle.nn.functional.silu(gate) * up) @ w2


def mixture(x, probs, weights, experts):
    """Every expert sees every token. `probs` is [T, E], and 0 where a token does not go."""
    y = mlp(x, weights["shared.w1"], weights["shared.w2"])
    for e in range(experts):
        y = y + probs[:, e : e + 1] * mlp(x, weights[f"{e}.w1"], weights[f"{e}.w2"])
    return y


def seeded_weights(hidden, width, experts):
    weights = {"gate": seeded("gate", hidden, experts, scale=hidden**-0.5)}
    for owner in ("shared", *range(experts)):
        for name, shape in ((f"{owner}.w1", (hidden, 2 * width)), (f"{owner}.w2", (width, hidden))):
            weights[name] = seeded(name, *shape, scale=shape[0] ** -0.5)
    return weights


def load(parameters, weights):
    for name, parameter in parameters.items():
        parameter.set_value(weights[name].astype(parameter.dtype))


def batch(name, shape, rank=None):
    return seeded(f"{name} {dist.get_rank() if rank is None else rank}", *shape)


def expected(route, weights, shapes, parameters):
    """This rank's output and gradients. An expert's come from the tokens of all ranks."""
    weights, results = {name: leaf(value) for name, value in weights.items()}, {}
    experts = weights["gate"].shape[1]
    routed = {name: 0 for name in parameters if name[0].isdigit()}
    for rank, shape in enumerate(shapes):
        x, y_grad = (
            leaf(batch(name, shape, rank).reshape([-1, shape[-1]])) for name in ("x", "dy")
        )
        y = mixture(x, route(x @ weights["gate"]), weights, experts)
        x_grad, *grads = paddle.grad(y, [x, *(weights[name] for name in parameters)], y_grad)
        grads = dict(zip(parameters, grads))
        routed = {name: total + grads[name] for name, total in routed.items()}
        if rank == dist.get_rank():
            results = {"y": y, "x": x_grad, **grads}
    return {name: value.numpy() for name, value in (results | routed).items()}


def gradient(parameter):
    return parameter.main_grad if hasattr(parameter, "main_grad") else parameter.grad


def assert_within(error, actual, wanted):
    """Over each tensor; and more loosely for each token, so that one bad row cannot hide."""
    assert actual.keys() == wanted.keys()
    for name, reference in wanted.items():
        miss = (
            0 if actual[name] is None else wide(actual[name]).reshape(reference.shape)
        ) - reference
        assert np.linalg.norm(miss) <= error * np.linalg.norm(reference), name
        if name in ("y", "x"):
            misses, norms = (np.linalg.norm(rows, axis=1) for rows in (miss, reference))
            assert (misses <= 2 * error * norms).all(), name


def train(parameters, step, steps=8):
    """Adam on float32 copies. `step` runs both passes, and returns the loss."""
    masters = {name: leaf(parameter, "float32") for name, parameter in parameters.items()}
    optimizer, losses = paddle.optimizer.Adam(0.003, parameters=list(masters.values())), []
    for _ in range(steps):
        losses.append(step())
        for name, parameter in parameters.items():
            grad = gradient(parameter).detach().astype("float32").clone()
            if not name[0].isdigit():
                dist.all_reduce(grad)
            masters[name].grad = grad
            gradient(parameter).detach().zero_()
        optimizer.step()
        load(parameters, masters)
    return losses
