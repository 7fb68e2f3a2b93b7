"""paddleformers' ERNIE 4.5 code, unedited, on our operators."""

import importlib
import warnings

import numpy as np
import paddle
import pytest

import paddle_moe_ops
from examples.paddleformers_setup import model_class
from tests.binding.plain_moe import assert_close, gradients, normal, wide

EXPERTS, TOP_K, HIDDEN, TOKENS = 8, 2, 32, 48


@pytest.fixture(scope="module")
def ernie():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "paddle_moe_ops")
        paddle_moe_ops.install()
    yield importlib.import_module(model_class("ernie4_5_moe").__module__)
    paddle_moe_ops.uninstall()


def make_config(ernie, **changes):
    return ernie.Ernie4_5_MoeConfig(
        vocab_size=64,
        hidden_size=HIDDEN,
        intermediate_size=48,
        num_hidden_layers=3,
        num_attention_heads=2,
        num_key_value_heads=2,
        moe_num_experts=EXPERTS,
        moe_k=TOP_K,
        moe_intermediate_size=16,
        moe_num_shared_experts=1,
        moe_group="dummy",
        num_nextn_predict_layers=0,
        **changes,
    )


@pytest.mark.parametrize("mode", ["", "v2-alltoall-unpad"])
def test_the_language_model_trains(ernie, mode):
    paddle.seed(0)
    config = make_config(ernie, moe_multimodal_dispatch_use_allgather=mode, fuse_rms_norm=True)
    model = ernie.Ernie4_5_MoeForCausalLM(config)
    optimizer = paddle.optimizer.AdamW(0.01, parameters=model.parameters())
    rng, losses = np.random.default_rng(0), []
    for _ in range(40):
        # Fresh runs of one sequence each time, so the loss falls only if the model learns it.
        tokens = paddle.to_tensor((rng.integers(0, 60, (4, 1)) + 7 * np.arange(17)) % 60 + 3)
        loss = model(tokens[:, :-1], labels=tokens[:, 1:], return_dict=False)[0]
        loss.backward()
        grads = gradients(model)
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.item())
    assert losses[0] > 3.5 and losses[-1] < 1, losses
    assert grads["model.layers.1.mlp.gate.weight"].any()
    assert any(grad.any() for key, grad in grads.items() if "layers.1.mlp.experts." in key)


def make_block(ernie, mode):
    """A mode of None gives a MOEAlltoAllLayer of the same parts."""
    config = make_config(
        ernie, moe_capacity=[1.5] * 3, moe_multimodal_dispatch_use_allgather=mode or ""
    )
    config.moe_group, config.moe_rank = ernie._parse_moe_group("dummy"), 0
    block = ernie.Ernie4_5_MoeSparseMoeBlock(config, 1)
    for seed, (name, value) in enumerate(block.named_parameters()):
        if "usage" not in name:
            value.set_value((0.05 if "bias" in name else 0.2) * normal(seed, *value.shape))
    if mode is not None:
        return block
    module = importlib.import_module("paddleformers.nn.moe.moe_alltoall_layer")
    layer = module.MOEAlltoAllLayer(
        block.gate,
        block.experts,
        1,
        block.shared_experts,
        config.moe_group,
        k=TOP_K,
        moe_statics=block.moe_statics,
        moe_num_experts=EXPERTS,
    )
    layer.use_multimodel_experts = False  # which only its subclass sets
    return layer


def run_block(block):
    x = normal(100, 2, TOKENS // 2, HIDDEN, trains=True)
    y, weights, router_loss, _ = block(x)
    loss = (y * normal(101, *y.shape)).sum() + router_loss
    loss.backward()
    results = {"y": y, "weights": weights, "router_loss": router_loss, "loss": loss, "x": x.grad}
    return {key: wide(value) for key, value in results.items()} | dict(
        sorted(gradients(block).items())
    )


@pytest.mark.parametrize("mode", ["", "v2-alltoall", "v2-alltoall-unpad"])
def test_each_dispatch_mode_agrees_with_the_alltoall_layer_while_tokens_drop(ernie, mode):
    expected = run_block(make_block(ernie, None))
    kept = np.count_nonzero(expected["weights"])
    assert TOKENS < kept <= 1.5 * TOKENS < TOP_K * TOKENS
    assert expected["gate.weight"].any() and expected["experts.0.down_proj.weight"].any()
    assert_close(run_block(make_block(ernie, mode)), expected)
