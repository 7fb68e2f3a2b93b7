"""Each launch costs seconds, so each runs many tests: those of ranks/."""

import re
from pathlib import Path

import paddle
import pytest

from paddle_moe_ops.distributed import load_checkpoint, save_checkpoint
from tests.binding.plain_moe import assert_close
from tests.distributed.runs import (
    ALONE,
    STEPS,
    Model,
    arrays,
    assert_follows_one_process,
    make_model,
    make_optimizer,
    train,
)
from tests.processes import run_on_ranks, run_python
from tools.registry import ROOT

STORED = ROOT / "tests/fixtures/checkpoint_1"


def launch(ranks, folder, *arguments, succeeds=True):
    script = Path(__file__).with_name("on_ranks.py")
    logs = folder / f"logs_{ranks}"
    printed = run_on_ranks(ranks, logs, script, folder, *arguments, succeeds=succeeds)
    for text in printed:
        assert re.search(r"\n\d+ passed", text), text
    return printed


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    """The folder in which they have saved their runs."""
    folder = tmp_path_factory.mktemp("ranks")
    launch(2, folder, "exchange", "layer", "families", "training", "checkpoints")
    return folder


@pytest.mark.parametrize("saved_by", ["data_parallel", "sharding_v1", "sharding_v2", STORED])
def test_a_run_of_two_ranks_resumes_on_one(two_ranks, saved_by):
    model = Model()
    optimizer = make_optimizer(model)
    load_checkpoint(two_ranks / saved_by, model, optimizer)
    train(model, model, optimizer, range(1, STEPS), place=ALONE)
    assert_follows_one_process(model)


def test_on_four_ranks(two_ranks):
    launch(4, two_ranks, "exchange", "layer", "training", "checkpoints")


def test_on_three_ranks_of_which_one_then_passes_a_bad_shape(tmp_path):
    """An odd number of ranks takes another route through gloo."""
    chosen = "gloo or one_rank_layers or no_tokens"
    printed = launch(3, tmp_path, "exchange", "layer", "-k", chosen, "--fail", succeeds=False)
    assert "MoELayer: x must have shape [..., 24], but received [3, 25]" in printed[1]


def test_a_checkpoint_loads_under_save_dtype_hooks(tmp_path):
    saved, loaded = make_model(), Model()
    for layer in (*saved.sublayers(True), *loaded.sublayers(True)):  # as amp.decorate does on a GPU
        layer.register_state_dict_hook(paddle.amp.auto_cast.__globals__["StateDictHook"]("float16"))
    save_checkpoint(tmp_path, saved)
    load_checkpoint(tmp_path, loaded)
    assert_close(*(arrays(each.state_dict(use_hook=False)) for each in (loaded, saved)), 0)


def test_a_checkpoint_that_does_not_fit_is_refused_and_none_is_overwritten(tmp_path):
    model = Model()
    save_checkpoint(tmp_path, model)
    with pytest.raises(FileExistsError, match="path must hold no checkpoint yet"):
        save_checkpoint(tmp_path, model)
    with pytest.raises(ValueError, match=r"moment1_0 must have shape .* received None"):
        load_checkpoint(tmp_path, model, make_optimizer(model))
    with pytest.raises(TypeError, match="optimizer must have sharded_state_dict"):
        load_checkpoint(tmp_path, model, paddle.optimizer.SGD(parameters=model.parameters()))
    model.first = paddle.nn.Linear(3, 3)
    with pytest.raises(ValueError, match=r"first.weight must have shape \[3, 3\] .* \[24, 24\]"):
        load_checkpoint(tmp_path, model)
    (tmp_path / "0_0.distcp").unlink()
    with pytest.raises(FileNotFoundError, match=r"path must hold 0_0\.distcp"):
        load_checkpoint(tmp_path, model)
    with pytest.raises(FileNotFoundError, match="path must be the folder of one checkpoint"):
        load_checkpoint(tmp_path / "elsewhere", model)


def test_the_demo_resumes_on_two_ranks_what_it_began_on_one(tmp_path):
    """This preset balances each sequence, so no loss depends on how a batch is shared out."""
    demo = [ROOT / "examples/train_lm.py", "--preset", "deepseek_v3", "--steps", "12"]
    saved = tmp_path / "saved"
    whole, begun = (run_python(*demo, *f).stdout for f in ([], ["--stop-after=4", "--save", saved]))
    first, second = run_on_ranks(2, tmp_path, *demo, "--resume", saved, "--save", saved / "end")

    def losses(text):
        return [float(loss) for loss in re.findall(r"s  loss (\S+)", text)]

    assert losses(first) == losses(second) and len(losses(whole)) == 12
    assert losses(begun) + losses(first) == pytest.approx(losses(whole), abs=0.002)
    written = [text.partition("the model writes:\n")[2] for text in (first, second)]
    assert written[0].startswith("  | ") and written[0] == written[1]
    assert (saved / "end/step.txt").read_text() == "12\n"
