"""Every family against transformers, from checkpoints that transformers wrote, and back."""

import json
import os
import shutil
import subprocess
import sys
import traceback

import numpy as np
import paddle
import pytest
from safetensors.numpy import load_file, save_file

from paddle_moe_ops._runtime.checks import Checker
from paddle_moe_ops.incubate.nn import MoELayer
from paddle_moe_ops.incubate.nn.checkpoints._config import Config
from paddle_moe_ops.incubate.nn.checkpoints._families import FAMILIES
from paddle_moe_ops.incubate.nn.checkpoints._read import open_pretrained
from paddle_moe_ops.incubate.nn.checkpoints._settings import layer_settings
from tests.binding.plain_moe import add_trained_lora, assert_close, normal, step, wide
from tests.integration import family_cases
from tests.integration.family_cases import LAYER, NESTED, PLAIN, QUANTISED
from tools.registry import ROOT


def each_of(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def prefix_in(folder):
    return open_pretrained(folder, LAYER)[2].prefix


def write_back(case, folder):
    """Changes every tensor of the layer, and puts it in a copy of the model."""
    layer = MoELayer.from_pretrained(folder / "weights", LAYER)
    for seed, (key, value) in enumerate(layer.state_dict().items()):
        if value.any():
            value.set_value((0.05 if key == "router.bias" else 0.2) * normal(seed, *value.shape))
    if case.form == "sharded":
        add_trained_lora(layer)
    np.save(
        folder / "our_y.npy", wide(layer(paddle.to_tensor(np.load(folder / "step.npz")["x"]))[0])
    )
    ours, prefix = (
        shutil.copytree(folder / "weights", folder / "ours"),
        prefix_in(folder / "weights"),
    )
    if case.form == "one_file":  # with no old keys to follow
        file = ours / "model.safetensors"
        save_file({k: t for k, t in load_file(file).items() if not k.startswith(prefix)}, file)
    layer.save_safetensors(ours, prefix)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("transformers")
    with subprocess.Popen(
        [sys.executable, "-m", "tests.integration.transformers_side", root],
        cwd=ROOT,
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as theirs:
        assert "saved\n" in theirs.stdout
        for case in PLAIN + NESTED:
            try:
                write_back(case, root / case.name)
            except Exception:
                (root / case.name / "write_back.error").write_text(traceback.format_exc())
        theirs.communicate("go\n")
    assert theirs.returncode == 0
    return root


def folder_of(root, case, *jobs):
    for job in ("save", *jobs):
        if (error := root / case.name / f"{job}.error").exists():
            pytest.fail(error.read_text(), pytrace=False)
    return root / case.name


def test_every_family_has_cases():
    assert sorted(family_cases.FAMILIES) == sorted(FAMILIES)


@each_of(PLAIN + NESTED + QUANTISED)
def test_a_loaded_layer_gives_the_blocks_output_and_gradients(root, case):
    folder = folder_of(root, case)
    if case.form == "sharded":
        assert len(list((folder / "weights").glob("*.safetensors"))) > 1
    layer = MoELayer.from_pretrained(folder / "weights", LAYER, aux_loss_coeff=0)
    theirs = np.load(folder / "step.npz")
    x = paddle.to_tensor(theirs["x"], stop_gradient=False)
    ours = step(layer, x, paddle.to_tensor(theirs["y_grad"]))
    gradients = MoELayer.from_pretrained(folder / "gradients", LAYER).named_parameters()
    expected = {"y": theirs["y"], "loss": np.zeros([]), "x": theirs["x_grad"]}
    assert_close(ours, expected | {key: wide(value) for key, value in gradients})


@each_of(PLAIN + NESTED)
def test_transformers_loads_a_saved_layer_and_gives_our_output(root, case):
    folder = folder_of(root, case, "write_back", "run_ours")
    ours, theirs = (np.load(folder / f"{side}_y.npy") for side in ("our", "their"))
    assert_close({"y": ours}, {"y": theirs})
    assert np.abs(ours - np.load(folder / "step.npz")["y"]).max() > 0.1


# transformers saves Qwen3.5's experts one by one, and its makers publish them stacked.
@each_of([case for case in PLAIN if case.form == "one_file" and case.family != "qwen3_5_moe"])
def test_a_new_file_has_the_tensors_that_transformers_wrote(root, case, tmp_path):
    weights, file = folder_of(root, case) / "weights", tmp_path / "layer.safetensors"
    prefix = prefix_in(weights)
    MoELayer.from_pretrained(weights, LAYER).save_safetensors(file, prefix)
    theirs = load_file(weights / "model.safetensors")
    theirs = {key: value for key, value in sorted(theirs.items()) if key.startswith(prefix)}
    assert_close(dict(sorted(load_file(file).items())), theirs, 0)


@each_of([case for case in PLAIN if case.form == "sharded"])
def test_an_empty_config_means_what_it_does_in_transformers(root, case):
    folder = folder_of(root, case)

    def settings(config):
        config, found = Config(Checker("test"), config), []
        for index in range(70):
            try:
                found.append(layer_settings(config, index))
            except ValueError:
                found.append(None)
        return found

    stated = {"model_type": case.family, "num_experts_per_tok": 2}
    if case.family != "deepseek_v2":  # which has no default
        del stated["num_experts_per_tok"]
    theirs = json.loads((folder / "defaults.json").read_text()) | stated
    assert any(settings(stated)) and settings(stated) == settings(theirs)


@pytest.mark.parametrize(
    ("preset", "family"), [("deepseek_v3",) * 2, ("ernie_4_5", "ernie4_5_moe")]
)
def test_a_preset_is_its_model(root, preset, family):
    folder = folder_of(root, family_cases.Case(family))
    experts = MoELayer.from_config(folder / "weights", LAYER).num_experts
    layer = getattr(MoELayer, preset)(hidden_size=32, expert_width=20, num_experts=experts)
    layer.load_safetensors(folder / "weights", f"model.layers.{LAYER}.mlp")
    theirs = np.load(folder / "step.npz")
    assert_close({"y": wide(layer(paddle.to_tensor(theirs["x"]))[0])}, {"y": theirs["y"]})


def test_the_balancing_loss_is_transformers_own_with_padding(root):
    folder = folder_of(root, family_cases.Case("qwen3_moe"))  # it has one layer of experts
    theirs = np.load(folder / "step.npz")
    layer = MoELayer.from_pretrained(folder / "weights", LAYER)
    loss = layer(*(paddle.to_tensor(theirs[name]) for name in ("x", "mask")))[1]
    assert loss.item() == pytest.approx(theirs["aux_loss"], 1e-5)
