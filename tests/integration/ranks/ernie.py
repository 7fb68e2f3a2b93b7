"""The MoE layer of paddleformers' `ernie_pretrain`, unedited, on our ops and `deep_gemm`."""

import functools

import numpy as np
import paddle
import paddle.distributed as dist
import pytest
from paddleformers.cli.train.ernie_pretrain.models.ernie import ErnieMoEConfig, modeling_moe
from paddleformers.cli.train.ernie_pretrain.models.moe import moe_layer, top2_gate

from tests.integration.ranks import float64

# Its grouped GEMM labels the rows rightly only if each rank has as many experts as there are ranks.
HIDDEN, WIDTH, EXPERTS, TOP_K, CAPACITY = 256, 128, 4, 2, 128
SHAPE = (2, 128, HIDDEN)
WEIGHTS = float64.seeded_weights(HIDDEN, WIDTH, EXPERTS)

COMBINE = {"use_combine_before_a2a": True}
FUSED = {
    "use_fp8_mlp": True,
    "use_fp8_fuse_node": True,
    "fp8_fused_ops_configs": {
        "stack_quant": True,
        "spaq": True,
        "swiglu_probs_bwd": True,
        "split_group_gemm": False,
    },
}
QUANT_FIRST = {
    "use_quant_before_a2a": True,
    "use_async_a2a": True,
    "fp8_mem_configs": {"dequant_input": True, "recompute_fwd_gate_up": True},
}
MODES = {
    "bf16": {},
    "bf16, combine first": COMBINE,
    "FP8": {"use_fp8_mlp": True},
    "FP8, combine first": COMBINE | {"use_fp8_mlp": True},
    "grouped FP8": COMBINE | FUSED,
    "grouped FP8, FP8 exchange": COMBINE | FUSED | QUANT_FIRST,
}


@pytest.fixture
def make_layer(monkeypatch):
    def make(changes):
        if changes.get("use_fp8_fuse_node"):
            # It needs the float32 weights that `scatter` gives under auto_cast, which a CPU lacks.
            scatter = paddle.scatter
            monkeypatch.setattr(
                paddle, "scatter", lambda *a, **k: scatter(*a, **k).astype("float32")
            )
        return layer_of(changes)

    return make


def layer_of(changes):
    config = ErnieMoEConfig(
        hidden_size=HIDDEN,
        intermediate_size=WIDTH,
        moe_num_experts=EXPERTS,
        moe_k=TOP_K,
        moe_capacity=[2, 2, 2],
        router_aux_loss_coef=0.01,
        fuse_attn_ffn=True,
        fuse_swiglu=True,
        **changes,
    )
    group, local = dist.get_group(), EXPERTS // dist.get_world_size()
    mlps = {local * group.rank + e: modeling_moe.ErnieMoeMLP(config) for e in range(local)}
    experts, shared = paddle.nn.LayerList(mlps.values()), modeling_moe.ErnieMoeMLP(config, True)
    gate = top2_gate.TopKGateFused(config, 0, group)
    layer = moe_layer.MOELayer(gate, experts, 0, shared, group, k=TOP_K)
    parameters = {"gate": gate.weight}
    for name, mlp in (mlps | {"shared": shared}).items():
        mlp.to(dtype="bfloat16")
        parameters |= {f"{name}.w1": mlp.up_gate_proj.weight, f"{name}.w2": mlp.down_proj.weight}
        if name != "shared" and config.use_fp8_fuse_node:
            mlp.up_gate_proj.weight.main_grad = mlp.down_proj.weight.main_grad = None
    float64.load(parameters, WEIGHTS)
    return layer, parameters


def route(logits):
    """An expert takes all first choices before any second one, until it is full."""
    probs = paddle.nn.functional.softmax(logits)
    kept, used = np.zeros(probs.shape), np.zeros(EXPERTS)
    for choices in np.argsort(-probs.numpy())[:, :TOP_K].T:
        for token, expert in enumerate(choices):
            kept[token, expert] = used[expert] < CAPACITY
            used[expert] += 1
    assert used.min() < CAPACITY < used.max()
    chosen = probs * paddle.to_tensor(kept)
    return chosen / chosen.sum(1, keepdim=True)


@functools.cache
def expected(names):
    return float64.expected(route, WEIGHTS, [SHAPE] * 2, names)


@pytest.mark.parametrize("mode", MODES)
def test_the_layer_while_tokens_drop(make_layer, mode):
    layer, parameters = make_layer(MODES[mode])
    x = float64.leaf(float64.batch("x", SHAPE), "bfloat16")
    y, _, router_loss, _ = layer(x)
    paddle.autograd.backward([y, router_loss], [float64.batch("dy", SHAPE), paddle.zeros([1])])
    actual = {"y": y, "x": x.grad} | {n: float64.gradient(p) for n, p in parameters.items()}
    error = float64.FP8_ERROR if "FP8" in mode else float64.BF16_ERROR
    float64.assert_within(error, actual, expected(tuple(parameters)))


def test_the_masked_forward_pass(make_layer):
    """Its backward pass gives DeepGEMM operands of the wrong rank, and so runs nowhere."""
    layer, parameters = make_layer(FUSED)
    y = layer(float64.leaf(float64.batch("x", SHAPE), "bfloat16"))[0]
    float64.assert_within(float64.FP8_ERROR, {"y": y}, {"y": expected(tuple(parameters))["y"]})


def test_it_trains(make_layer):
    layer, parameters = make_layer(MODES["grouped FP8, FP8 exchange"])
    x = float64.leaf(float64.batch("x", SHAPE), "bfloat16")
    learning = {name: p for name, p in parameters.items() if "shared" not in name}

    def step():
        y, _, router_loss, _ = layer(x)
        loss = (y.astype("float32") - x.detach().astype("float32")).square().mean()
        (loss + router_loss).backward()
        return loss.item()

    losses = float64.train(learning, step)
    assert losses == sorted(losses, reverse=True) and losses[-1] < 0.75 * losses[0]
