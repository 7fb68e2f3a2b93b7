"""paddleformers' Trainer and files, with accelerated models and with `MoELayer`."""

import numpy as np
import paddle
import pytest
from paddleformers.peft import LoRAModel
from paddleformers.trainer import Trainer, TrainerCallback, TrainingArguments
from safetensors.numpy import load_file

import paddle_moe_ops
from paddle_moe_ops.incubate.nn import MoELayer
from tests.binding.plain_moe import assert_close
from tests.integration.tiny_models import (
    FAMILIES,
    build,
    pair,
    state_of,
    with_lora,
)

pytestmark = pytest.mark.filterwarnings("error:paddle_moe_ops")


@pytest.fixture(autouse=True)
def no_device_to_wait_for(monkeypatch):
    """The Trainer waits before it scales accumulated gradients, which Paddle refuses on a CPU."""
    monkeypatch.setattr(paddle.device, "synchronize", lambda: None)


class Sequences(paddle.io.Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        ids = np.random.default_rng(index).integers(3, 64, 25)
        return {"input_ids": ids[:-1], "labels": ids[1:]}


class Logs(TrainerCallback):
    def __init__(self):
        self.steps = []

    def on_log(self, args, state, control, logs, **_):
        if "loss" in logs:
            self.steps.append(dict(logs))


def train(model, folder, callbacks=(), resume=None, **changes):
    settings = {
        "device": "cpu",
        "amp_master_grad": False,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "max_steps": 4,
        "learning_rate": 0.01,
        "adam_epsilon": 1e-3,  # so that a gradient of rounding errors makes no whole step
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
    }
    arguments, logs = TrainingArguments(str(folder), **settings | changes), Logs()
    trainer = Trainer(
        model, args=arguments, train_dataset=Sequences(), callbacks=[*callbacks, logs]
    )
    trainer.train(resume_from_checkpoint=resume and str(resume))
    return logs.steps


def losses(steps):
    return [step["loss"] for step in steps]


def tensors_in(folder):
    files = [load_file(path) for path in folder.glob("*.safetensors")]
    return dict(sorted((key, array) for file in files for key, array in file.items()))


@pytest.mark.parametrize("family", FAMILIES)
def test_training_and_saving_give_the_stock_models_files(family, tmp_path):
    stock, model = pair(family)
    expected = losses(train(stock, tmp_path, max_steps=2))
    np.testing.assert_allclose(losses(train(model, tmp_path, max_steps=2)), expected, 1e-4)
    stock.save_pretrained(str(tmp_path / "stock"))
    model.save_pretrained(str(tmp_path / "ours"))
    saved = tensors_in(tmp_path / "ours")
    assert any("experts" in key for key in saved)
    assert_close(saved, tensors_in(tmp_path / "stock"), 1e-3)
    loaded = type(stock).from_pretrained(str(tmp_path / "ours"), config=stock.config)
    # The stock code saves some routers in bfloat16.
    assert_close(state_of(loaded), state_of(model), 2**-8)


@pytest.mark.parametrize(
    ("family", "form"),
    [
        ("qwen3_moe", "flex_checkpoint"),
        ("qwen3_moe", "unified_checkpoint"),
        ("deepseek_v3", "flex_checkpoint"),
        ("gpt_oss", "flex_checkpoint"),
    ],
)
def test_a_resumed_run_ends_where_the_whole_one_does(family, form, tmp_path, monkeypatch):
    # The Trainer asks for Fleet's groups to resume, though one process does not use them.
    monkeypatch.setattr(paddle.distributed.fleet, "get_hybrid_communicate_group", lambda: None)
    saving = {"save_checkpoint_format": form, "load_checkpoint_format": form, "save_steps": 2}
    runs = []
    for resume in (None, tmp_path / "checkpoint-2"):
        with paddle.utils.unique_name.guard():  # as in a new process
            model = build(family)
            paddle_moe_ops.accelerate(model)
            steps = train(model, tmp_path, resume=resume, save_strategy="steps", **saving)
        runs.append((losses(steps), state_of(model)))
    (whole, expected), (resumed, actual) = runs
    assert len(whole) == 4 and resumed == whole[2:]
    assert_close(actual, expected, 1e-6)


def test_adapters_train_and_load_into_the_stock_model(tmp_path):
    stock, model = (with_lora(each, [".*_proj"]) for each in pair("deepseek_v3"))
    expected = losses(train(stock, tmp_path, max_steps=2))
    np.testing.assert_allclose(losses(train(model, tmp_path, max_steps=2)), expected, 1e-4)
    model.save_pretrained(str(tmp_path / "lora"))
    loaded = LoRAModel.from_pretrained(build("deepseek_v3"), str(tmp_path / "lora"))
    assert_close(state_of(loaded), state_of(model), 0)


class OnMoELayers(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = paddle.nn.Embedding(64, 16), paddle.nn.Linear(16, 64)
        options = {"bias_update_rate": 0.01, "capacity_factor": 1.0}
        self.blocks = paddle.nn.LayerList([MoELayer(16, 8, 32, 2, **options) for _ in range(2)])

    def forward(self, input_ids, labels):
        x = self.embedding(input_ids)
        for block in self.blocks:
            x = x + block(x)[0]
        return (paddle.nn.functional.cross_entropy(self.head(x), labels),)


class Counts(TrainerCallback):
    """[step, layer, load or dropped, expert], as they are before each optimizer step."""

    def __init__(self):
        self.steps = []

    def on_optimizer_begin(self, args, state, control, model, **_):
        routers = [block.router for block in model.blocks]
        self.steps.append([[each.load.numpy(), each.dropped.numpy()] for each in routers])


def test_the_callback_steps_each_trained_routers_bias_and_logs_the_load(tmp_path):
    paddle.seed(0)
    model, counts = OnMoELayers(), Counts()
    model.blocks[1].router.weight.stop_gradient = True
    logs = train(model, tmp_path, [counts, paddle_moe_ops.MoELoadCallback()], logging_steps=2)
    counts = np.array(counts.steps)
    loads = counts[:, :, 0]
    assert (loads.sum(-1) == 2 * 2 * 24 * 2).all()
    steps = 0.01 * np.sign(loads.mean(-1, keepdims=True) - loads)
    np.testing.assert_allclose(model.blocks[0].router.bias, steps[:, 0].sum(0), atol=1e-6)
    assert steps[:, 0].sum(0).any() and not model.blocks[1].router.bias.any()
    assert len(logs) == 2
    for log, window in zip(logs, counts.reshape(2, 2, *counts.shape[1:]).sum(1)):
        load, dropped = window[:, 0], window[:, 1]
        assert log["moe_max_load"] == pytest.approx(load.max() / load.mean(), abs=1e-4)
        assert log["moe_idle_experts"] == pytest.approx((load == 0).mean(), abs=1e-4)
        assert 0 < log["moe_dropped_pairs"] == pytest.approx(dropped.sum() / load.sum(), abs=1e-4)


def test_the_callback_refuses_a_model_with_no_moe_layer(tmp_path):
    with pytest.raises(ValueError, match="must hold a MoELayer"):
        train(pair("gpt_oss")[1], tmp_path, [paddle_moe_ops.MoELoadCallback()])
