"""A MoE layer in float64, from Paddle's own ops: every expert sees every token, behind a mask."""

import math

import numpy as np
import paddle

from paddle_moe_ops.incubate.nn import MoELayer

SIZES = {"hidden_size": 24, "expert_width": 10, "num_experts": 8, "top_k": 3}
PRESETS = {"ernie_4_5": {}, "deepseek_v3": {"num_groups": 4, "group_topk": 2}}


_PLAIN = {"preset": "ernie_4_5", "num_shared_experts": 0}
# What the model families add to those two.
VARIANTS = {
    "clamp": {"limit": 0.5, "score_function": "sqrtsoftplus"},
    "gpt_oss": {
        "activation": "gpt_oss",
        "limit": 1.0,
        "alpha": 1.3,
        "expert_bias": True,
        "logit_bias": True,
    },
    "gated_shared": _PLAIN | {"activation": "geglu", "shared_width": 14, "shared_gate": True},
    "ungated": {"activation": "relu2", "shared_width": 14, "group_score_k": 1, "z_loss_coeff": 0.5},
    "weigh_input": {
        "weigh_input": True,
        "rank_by_logits": True,
        "normalize": False,
        "num_groups": 1,
        "group_topk": None,
    },
}


def add_trained_lora(layer, rank=4, alpha=6):
    layer.add_lora(rank, alpha)
    for index, (key, value) in enumerate(layer.named_parameters()):
        if "lora_" in key:
            value.set_value((0.2 * normal(100 + index, *value.shape)).astype(value.dtype))
    return layer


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
        best = top(np.sort(choice)[..., -router.group_score_k :].sum(-1), router.group_topk)
        choice = np.where(mask_of(best, router.num_groups)[..., None], choice, -np.inf)
    ids = top(choice.reshape(scores.shape), router.top_k)
    if router.capacity_factor is not None and router.training:
        room = [math.ceil(router.capacity_factor * ids.size / len(bias))] * len(bias)
        for slot, token in np.ndindex(ids.T.shape):
            room[ids[token, slot]] -= 1
            if room[ids[token, slot]] < 0:
                ids[token, slot] = -1
    return mask_of(ids, len(bias))


def activate(layer, columns):
    if layer.activation == "relu2":
        return columns.clip(min=0) ** 2
    gate, up = paddle.split(columns, 2, axis=-1)
    if layer.limit is not None:
        gate, up = gate.clip(max=layer.limit), up.clip(-layer.limit, layer.limit)
    if layer.activation == "gpt_oss":
        return gate * paddle.nn.functional.sigmoid(layer.alpha * gate) * (up + 1)
    if layer.activation == "geglu":
        return paddle.nn.functional.gelu(gate, approximate=True) * up
    return paddle.nn.functional.silu(gate) * up


def run_experts(layer, state, owner, rows):
    def linear(inputs, n):
        weight = state[f"{owner}.w{n}"]
        if f"{owner}.lora_a{n}" in state:
            scale = layer.experts.lora_alpha / layer.experts.lora_rank
            weight = weight + scale * state[f"{owner}.lora_a{n}"] @ state[f"{owner}.lora_b{n}"]
        return inputs @ weight + (state[f"{owner}.b{n}"][:, None] if layer.expert_bias else 0)

    return linear(activate(layer, linear(rows, 1)), 2)


def score(router, logits):
    if router.score_function == "sqrtsoftplus":
        return logits.exp().log1p().sqrt()
    return getattr(paddle.nn.functional, router.score_function)(logits)


def plain_step(layer, x, y_grad, expert_ids=None):
    """The output, the loss, and the gradients of x and of each parameter, by name."""
    router, experts = layer.router, layer.num_experts
    state = {"x": x, **layer.state_dict()}
    state = {key: paddle.to_tensor(wide(t), stop_gradient=False) for key, t in state.items()}
    rows, bias = state["x"].reshape([-1, layer.hidden_size]), state.pop("router.bias").numpy()
    logits = rows @ state["router.weight"] + state.get("router.logit_bias", 0)
    scores = score(router, logits)
    if expert_ids is None:
        chosen = choose(router, (logits if router.rank_by_logits else scores).numpy(), bias)
    else:
        chosen = mask_of(expert_ids.numpy().reshape(len(rows), -1), experts)
    chosen, weights = paddle.to_tensor(chosen), router.scaling_factor * scores
    if router.normalize:
        weights = weights / (scores * chosen).sum(-1, keepdim=True).clip(min=1e-30)
    chosen, weights = chosen.T[..., None], weights.T[..., None]
    if layer.weigh_input:
        y = (chosen * run_experts(layer, state, "experts", weights * rows)).sum(0)
    else:
        y = (chosen * weights * run_experts(layer, state, "experts", rows)).sum(0)
    if layer.shared_width:
        gate = (rows @ state["shared_gate.weight"]).sigmoid() if layer.shared_gate else 1
        y = y + gate * run_experts(layer, state, "shared_experts", rows)[0]

    length = x.shape[-2] if router.sequence_aux_loss else len(rows)
    shares = (scores / scores.sum(-1, keepdim=True)).reshape([-1, length, experts])
    load = mask_of(top(shares.numpy(), router.top_k), experts).mean(1) * experts / router.top_k
    loss = router.aux_loss_coeff * (paddle.to_tensor(load) * shares.mean(1)).sum(-1).mean()
    loss = loss + router.z_loss_coeff * logits.exp().sum(-1).log().square().mean()
    y = y.reshape(x.shape)
    ((y * paddle.to_tensor(wide(y_grad))).sum() + loss).backward()
    frozen = layer.frozen_by_lora
    grads = {key: value.grad.numpy() for key, value in state.items() if key not in frozen}
    return {"y": y.numpy(), "loss": loss.numpy()} | grads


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
    outputs = [y.astype("float32"), *([] if loss.stop_gradient else [loss])]
    paddle.autograd.backward(outputs, [y_grad, paddle.ones_like(loss)][: len(outputs)])
    x_grad = {"x": wide(x.grad)} if trains else {}
    return {"y": wide(y), "loss": wide(loss)} | x_grad | gradients(layer)


def assert_close(actual, expected, error=1e-5):
    assert list(actual) == list(expected)
    for name, array in actual.items():
        assert array.shape == expected[name].shape, name
        largest = np.abs(expected[name]).max(initial=0)
        np.testing.assert_allclose(array, expected[name], 0, error * largest, err_msg=name)
