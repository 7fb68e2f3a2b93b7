"""A MoE layer in float64, from Paddle's own ops: every expert sees every token, behind a mask."""

import math

import numpy as np
import paddle

from paddle_moe_ops.incubate.nn import MoELayer

SIZES = {"hidden_size": 24, "expert_width": 10, "num_experts": 8, "top_k": 3}
PRESETS = {"ernie_4_5": {}, "deepseek_v3": {"num_groups": 4, "group_topk": 2}}


def make_layer(preset="deepseek_v3", **changes):
    """With weights that are large enough to matter."""
    layer = getattr(MoELayer, preset)(**SIZES | PRESETS[preset] | {"aux_loss_coeff": 2} | changes)
    if not changes.get("group"):
        for index, value in enumerate(layer.state_dict().values()):
            value.set_value((0.2 * normal(index, *value.shape)).astype(value.dtype))
    return layer


def normal(seed, *shape, trains=False):
    values = np.random.default_rng(seed).standard_normal(shape).astype("float32")
    return paddle.to_tensor(values, stop_gradient=not trains)


def wide(tensor):
    return tensor.astype("float32").numpy().astype("float64")


def top(scores, count):
    return np.argsort(-scores, axis=-1, kind="stable")[..., :count]


def mask_of(ids, experts):
    return (ids[..., None] == np.arange(experts)).sum(-2).astype("float64")


def choose(router, scores, bias):
    choice = (scores + bias).reshape(len(scores), router.num_groups, -1)
    if router.num_groups > 1:
        best = top(np.sort(choice)[..., -2:].sum(-1), router.group_topk)
        choice = np.where(mask_of(best, router.num_groups)[..., None], choice, -np.inf)
    ids = top(choice.reshape(scores.shape), router.top_k)
    if router.capacity_factor is not None:
        room = [math.ceil(router.capacity_factor * ids.size / len(bias))] * len(bias)
        for slot, token in np.ndindex(ids.T.shape):
            room[ids[token, slot]] -= 1
            if room[ids[token, slot]] < 0:
                ids[token, slot] = -1
    return mask_of(ids, len(bias))


def run_experts(rows, w1, w2):
    gate, up = paddle.split(rows @ w1, 2, axis=-1)
    return (paddle.nn.functional.silu(gate) * up) @ w2


def plain_step(layer, x, y_grad):
    """The output, the loss, and the gradients of x and of each parameter, by name."""
    router, experts = layer.router, layer.num_experts
    state = {"x": x, **layer.state_dict()}
    state = {key: paddle.to_tensor(wide(t), stop_gradient=False) for key, t in state.items()}
    rows, bias = state["x"].reshape([-1, layer.hidden_size]), state.pop("router.bias").numpy()
    scores = getattr(paddle.nn.functional, router.score_function)(rows @ state["router.weight"])
    weights = scores * paddle.to_tensor(choose(router, scores.numpy(), bias))
    if router.normalize:
        weights = weights / weights.sum(-1, keepdim=True).clip(min=1e-30)
    outputs = run_experts(rows, state["experts.w1"], state["experts.w2"])
    y = router.scaling_factor * (weights.T[..., None] * outputs).sum(0)
    if layer.num_shared_experts:
        y = y + run_experts(rows, state["shared_experts.w1"], state["shared_experts.w2"])[0]

    length = x.shape[-2] if router.sequence_aux_loss else len(rows)
    shares = (scores / scores.sum(-1, keepdim=True)).reshape([-1, length, experts])
    load = mask_of(top(shares.numpy(), router.top_k), experts).mean(1) * experts / router.top_k
    loss = router.aux_loss_coeff * (paddle.to_tensor(load) * shares.mean(1)).sum(-1).mean()
    y = y.reshape(x.shape)
    ((y * paddle.to_tensor(wide(y_grad))).sum() + loss).backward()
    return {"y": y.numpy(), "loss": loss.numpy()} | {k: t.grad.numpy() for k, t in state.items()}


def gradients(layer):
    def of(parameter):
        main_grad = getattr(parameter, "main_grad", None)
        return parameter.grad if main_grad is None else main_grad

    return {key: wide(of(p)) for key, p in layer.named_parameters() if of(p) is not None}


def step(layer, x, y_grad, call=None):
    """As plain_step, by the layer itself."""
    trains, x = not x.stop_gradient, x.detach()
    x.stop_gradient = not trains
    y, loss = (call or layer)(x)
    ((y.astype("float32") * y_grad).sum() + loss).backward()
    x_grad = {"x": wide(x.grad)} if trains else {}
    return {"y": wide(y), "loss": wide(loss)} | x_grad | gradients(layer)


def assert_close(actual, expected, error=1e-5):
    assert list(actual) == list(expected)
    for name, array in actual.items():
        assert array.shape == expected[name].shape, name
        largest = np.abs(expected[name]).max(initial=0)
        np.testing.assert_allclose(array, expected[name], 0, error * largest, err_msg=name)
