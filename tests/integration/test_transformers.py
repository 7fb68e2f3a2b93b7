from pathlib import Path

import numpy as np
import paddle
import pytest
from safetensors.numpy import load_file

from paddle_moe_ops.incubate.nn import MoELayer
from tests.binding.checkpoint_files import PREFIX, published
from tests.binding.plain_moe import assert_close, step
from tests.processes import run_python


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transformers")
    run_python(Path(__file__).with_name("transformers_block.py"), folder, HF_HUB_OFFLINE=1)
    return folder


@pytest.mark.parametrize("preset", ["deepseek_v3", "ernie_4_5"])
def test_a_preset_gives_the_blocks_output_and_gradients(saved, preset):
    """Only sizes are changed on either side, so the routing settings of the preset are checked."""
    folder = saved / preset
    assert len(list((folder / "weights").glob("*.safetensors"))) > 1
    sizes = {"hidden_size": 32, "expert_width": 20, "num_experts": 32}
    layer = getattr(MoELayer, preset)(**sizes, aux_loss_coeff=0)
    layer.load_safetensors(folder / "weights", PREFIX)
    theirs = np.load(folder / "step.npz")
    x = paddle.to_tensor(theirs["x"], stop_gradient=False)
    ours = step(layer, x, paddle.to_tensor(theirs["y_grad"]))
    assert_close({"y": ours["y"], "x": ours["x"]}, {"y": theirs["y"], "x": theirs["x_grad"]})

    for parameter in layer.parameters():
        parameter.set_value(parameter.grad)
    gradients = {
        key.removeprefix(f"{PREFIX}."): value
        for key, value in load_file(folder / "gradients/model.safetensors").items()
        if key.startswith(PREFIX) and key.endswith("weight")
    }
    own = published(layer)
    assert len(gradients) == 1 + 3 * 33
    assert_close({key: own[key] for key in gradients}, gradients)
