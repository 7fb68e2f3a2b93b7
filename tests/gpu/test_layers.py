"""A training step of each layer, against the same step on the CPU."""

import numpy as np
import paddle
import pytest

from paddle_moe_ops._testing import numpy_bridge as bridge
from paddle_moe_ops.incubate.nn import GroupedLinear, MoELayer, RMSNorm

SIZES = {"hidden_size": 64, "expert_width": 32, "num_experts": 16}


def with_lora():
    layer = MoELayer.ernie_4_5(**SIZES)
    layer.add_lora(8)
    return layer


LAYERS = {
    "ernie": lambda: MoELayer.ernie_4_5(**SIZES),
    "deepseek": lambda: MoELayer.deepseek_v3(**SIZES),
    "main_grad": lambda: MoELayer.ernie_4_5(**SIZES, fuse_wgrad_accumulation=True),
    "fp8": lambda: MoELayer.ernie_4_5(**SIZES, fp8="block"),
    "gpt_oss": lambda: MoELayer.from_config({"model_type": "gpt_oss"}, 0, **SIZES),
    "llama4": lambda: MoELayer.from_config({"model_type": "llama4"}, 0, **SIZES),
    "masked": lambda: MoELayer.from_config(
        {"model_type": "qwen2_moe"}, 0, **SIZES, shared_width=48, capacity_factor=1, z_loss_coeff=1
    ),
    "lora": with_lora,
    "linear": lambda: GroupedLinear(3, 64, 48),
    "linear main_grad": lambda: GroupedLinear(3, 64, 48, fuse_wgrad_accumulation=True),
    "norm": lambda: RMSNorm(64),
}


def step(name, device):
    paddle.set_device(device)
    layer, random = LAYERS[name](), np.random.default_rng(0)

    def normal(shape):
        return random.standard_normal(shape, np.float32)

    for parameter in layer.parameters():
        parameter.set_value(0.2 * normal(parameter.shape))
        parameter.main_grad = None
    x = paddle.to_tensor(normal([200, 64]), stop_gradient=False)
    others = [[90, 0, 100]] if "linear" in name else []
    if name == "masked":
        others = [paddle.to_tensor(np.arange(200) % 7 > 1)]
    outputs = paddle.utils.flatten(layer(x, *others))
    paddle.autograd.backward(outputs, [paddle.to_tensor(normal(y.shape)) for y in outputs])
    grads = [
        p.grad if p.main_grad is None else p.main_grad
        for p in layer.parameters()
        if not p.stop_gradient
    ]
    assert x.grad.place.is_gpu_place() == (device != "cpu")
    return [tensor.numpy() for tensor in (*outputs, x.grad, *grads, *layer.buffers())]


@pytest.mark.parametrize("name", LAYERS)
def test_a_step_matches_the_cpu(name):
    if name == "fp8" and not bridge.has_dtype("float8_e4m3fn"):
        pytest.skip("this Paddle has no float8")
    for on_cpu, on_gpu in zip(step(name, "cpu"), step(name, "gpu:0")):
        bound = (2e-2 if name == "fp8" else 1e-5) * np.linalg.norm(on_cpu)
        assert np.linalg.norm(on_gpu - on_cpu) <= bound
