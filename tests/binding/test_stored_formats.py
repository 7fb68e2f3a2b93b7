"""What users have stored must load for ever. Never write these fixtures again."""

import re
from pathlib import Path

import numpy as np
import paddle
import pytest

from paddle_moe_ops.incubate.nn import MoELayer, RMSNorm
from tests.binding.old_paddle import PADDLE_VERSION
from tools.registry import ROOT

FIXTURES = Path(__file__).parent.parent / "fixtures"
GRAPHS = sorted(path.with_suffix("") for path in FIXTURES.glob("graphs_*/*.json"))


def signatures(registrations):
    """One line for each op and each gradient op that the C++ source registers."""
    blocks = re.findall(r"^  PMO_BUILD_(.*?)\.PMO_SET_CALLBACKS", registrations, re.S | re.M)
    return [re.sub(r'[\s"{}]', "", block).replace(".", " ") for block in blocks]


def test_registered_ops_keep_their_signatures():
    today = signatures((ROOT / "csrc/generated/paddle_registrations.cc").read_text())
    files = FIXTURES.glob("op_signatures_*.txt")
    stored = [line for path in files for line in path.read_text().splitlines()]
    assert stored
    assert [line for line in stored if line not in today] == []


def test_a_stored_state_dict_loads():
    stored = paddle.load(str(FIXTURES / "state_format_1.pdparams"))
    layer = MoELayer.deepseek_v3(hidden_size=4, expert_width=3, num_experts=16, top_k=2)
    model = paddle.nn.Sequential(RMSNorm(4), layer)
    assert model.set_state_dict(stored["state"]) == ([], [])
    np.testing.assert_allclose(model(stored["x"])[0].numpy(), stored["y"].numpy(), 1e-5)


@pytest.mark.parametrize("adapters", ["in the state dict", "in their own file"])
def test_stored_biases_gates_and_adapters_load(adapters):
    stored = paddle.load(str(FIXTURES / "state_format_2.pdparams"))
    biases = {"expert_bias": True, "logit_bias": True}
    layer = MoELayer(4, 3, 5, 2, shared_width=6, shared_gate=True, activation="gpt_oss", **biases)
    if adapters == "in the state dict":
        layer.add_lora(2, 3)
        assert layer.set_state_dict(stored["state"]) == ([], [])
    else:
        base = {key: value for key, value in stored["state"].items() if "lora" not in key}
        assert layer.set_state_dict(base) == ([], [])
        layer.load_lora(FIXTURES / "adapters_format_1.safetensors", "layers.0")
    np.testing.assert_allclose(layer(stored["x"])[0].numpy(), stored["y"].numpy(), 1e-5, 1e-6)


@pytest.mark.skipif(PADDLE_VERSION < (3, 0), reason="no float8")
def test_stored_frozen_fp8_weights_load():
    stored = paddle.load(str(FIXTURES / "state_format_3.pdparams"))
    layer = MoELayer(130, 3, 2, 1, shared_width=2, frozen_fp8=True)
    assert layer.set_state_dict(stored["state"]) == ([], [])
    np.testing.assert_allclose(layer(stored["x"])[0].numpy(), stored["y"].numpy(), 0.02, 1e-3)


@pytest.mark.skipif(PADDLE_VERSION < (3, 3), reason="Paddle 3.3 saved them")
@pytest.mark.parametrize("path", GRAPHS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_saved_graph_runs_and_trains(path):
    stored = dict(np.load(path.with_suffix(".npz")))
    layer = paddle.jit.load(str(path))
    layer.train()
    x = paddle.to_tensor(stored.pop("x"), stop_gradient=False)
    outputs = paddle.utils.flatten(layer(x))
    trained = [i for i in range(len(outputs)) if f"output_grad_{i}" in stored]
    grads = [paddle.to_tensor(stored.pop(f"output_grad_{i}")) for i in trained]
    paddle.autograd.backward([outputs[i] for i in trained], grads)
    results = {"x_grad": x.grad} | {f"output_{i}": y for i, y in enumerate(outputs)}
    # Loading adds a number to each parameter's name.
    results |= {f"grad_of_{p.name.rpartition('_')[0]}": p.grad for p in layer.parameters()}
    for name, expected in stored.items():
        np.testing.assert_allclose(results[name].numpy(), expected, 1e-4, 1e-5, err_msg=name)
