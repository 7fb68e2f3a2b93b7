"""`run --accelerate`, examples/finetune.py, and the manual's example."""

import importlib
import json
import re
import sys

import numpy as np
import paddle
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.binding.plain_moe import assert_close
from tests.integration.tiny_models import BLOCKS, build, model_class, state_of
from tests.processes import run_on_ranks, run_python
from tests.tooling.test_docs import run_examples
from tools.registry import ROOT

RUN = ("-m", "paddle_moe_ops", "run")

SPAWNS = """
import multiprocessing

def work():
    from tests.integration.tiny_models import build, step
    from paddleformers.transformers.ernie4_5.modeling import Ernie4_5Config, Ernie4_5Model

    Ernie4_5Model(Ernie4_5Config(64, 32, 32, num_hidden_layers=0))
    model, stock = build("gpt_oss"), build("gpt_oss")
    for layer in stock.model.layers:
        layer.mlp.__class__ = layer.mlp.accelerated.stock
    print("error", abs(step(model)["logits"] - step(stock)["logits"]).mean(), flush=True)
    build("qwen3_moe", hidden_act="relu")

if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=work)
    child.start()
    child.join()
    print("status", child.exitcode)
"""


def test_run_converts_the_moe_models_of_a_spawned_process_and_stops_at_one_it_cannot(tmp_path):
    (tmp_path / "train.py").write_text(SPAWNS)
    result = run_python(*RUN, "--accelerate", "--fp8", tmp_path / "train.py")
    assert re.findall("run: accelerated (.*)", result.stderr) == [", ".join(BLOCKS)] * 2
    assert 1e-3 < float(re.search(r"error (\S+)", result.stdout)[1]) < 0.3  # as FP8's is
    assert "activation is ReLU" in result.stderr and "status 1" in result.stdout


def test_run_fails_if_it_converts_nothing(tmp_path):
    (script := tmp_path / "train.py").write_text("")
    assert "changed nothing" in run_python(*RUN, "--accelerate", script, succeeds=False).stderr
    assert "needs --accelerate" in run_python(*RUN, "--fp8", script, succeeds=False).stderr


def test_data_parallelism_and_sharding_follow_one_process(tmp_path):
    program = (*RUN, "--accelerate", "-m", "tests.integration.accelerated_ranks")
    printed = run_on_ranks(2, tmp_path, sys.executable, *program)
    assert all("all three agree" in text for text in printed)


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build("gpt_oss").save_pretrained("my-model")
    variables = run_examples("docs/accelerate.md")
    assert variables["names"] == BLOCKS and (tmp_path / "tuned/config.json").exists()


@pytest.fixture
def finetune(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["finetune.py", *map(str, arguments)])
        importlib.import_module("finetune").main()
        return capsys.readouterr()

    return run


def test_the_example_trains_a_new_model_and_the_stock_code_loads_it(finetune, tmp_path):
    printed = finetune(tmp_path, "--steps", 15, "--length", 32)
    first, last, stock_first = map(float, re.findall(r"([\d.]+) at (?:first|the end)", printed.out))
    assert first == pytest.approx(stock_first, abs=1e-3) and last < first - 1.5
    assert len(re.findall(r"step time [\d.]+ ms", printed.out)) == 2 and "15/15" in printed.err
    model = model_class("qwen3_moe").from_pretrained(str(tmp_path))
    ids = paddle.to_tensor([list(b"the name of the function is not in this class")])
    assert model(ids[:, :-1], labels=ids[:, 1:])[0] < first - 1.5


@pytest.fixture
def folder(tmp_path):
    """A model with a tokenizer of words, and a text of those."""
    path, words = tmp_path / "model", ["<unk>", "<s>", "</s>", "héllo", "wörld", "again"]
    build("ernie4_5_moe").save_pretrained(str(path))
    config = json.loads((path / "config.json").read_text()) | {"num_nextn_predict_layers": None}
    config.pop("moe_group", None)  # both as transformers writes them
    (path / "config.json").write_text(json.dumps(config))
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(path / "tokenizer.json"))
    (path / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    (tmp_path / "text.txt").write_text("héllo wörld again\r\n" * 40, encoding="utf-8-sig")
    return path


def test_the_example_takes_a_folder_and_a_text(finetune, folder, tmp_path):
    sizes = ("--steps", 3, "--length", 16, "--learning-rate", 0.01, "--fp8")
    finetune(tmp_path / "out", "--model", folder, "--text", tmp_path / "text.txt", *sizes)
    kind, key = model_class("ernie4_5_moe"), "model.embed_tokens.weight"
    before, after = (
        state_of(kind.from_pretrained(str(path), num_nextn_predict_layers=0))[key]
        for path in (folder, tmp_path / "out")
    )
    assert np.flatnonzero((before != after).any(1)).tolist() == [3, 4, 5]
    assert (tmp_path / "out/tokenizer.json").exists()


@pytest.fixture
def opened(monkeypatch, tmp_path_factory):
    monkeypatch.syspath_prepend(ROOT / "examples")
    module = importlib.import_module("model_folder")
    return lambda path: module.ModelFolder(path, tmp_path_factory.mktemp("links"))


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss", "deepseek_v3"])
def test_a_config_of_transformers_5_is_read_and_saved_whole(family, opened, tmp_path):
    source, out, model = tmp_path / "model", tmp_path / "out", build(family)
    model.save_pretrained(str(source))
    config, older = json.loads((source / "config.json").read_text()), {"rope_scaling", "rope_theta"}
    renamed = {"num_experts": "num_local_experts"}
    config = {renamed.get(key, key): value for key, value in config.items() if key not in older}
    config["rope_parameters"] = {"rope_type": "default", "rope_theta": 37.0}
    (source / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    (source / "generation_config.json").write_text('{"eos_token_id": [2, 7]}')
    files = sorted(source.iterdir())
    folder = opened(source)
    folder.save(folder.load("float32"), out)
    assert sorted(source.iterdir()) == files
    saved = json.loads((out / "config.json").read_text())
    assert saved.pop("rope_parameters").items() >= config.pop("rope_parameters").items()
    assert saved.items() >= config.items() and older.isdisjoint(saved)
    assert "[2, 7]" in (out / "generation_config.json").read_text()
    assert_close(state_of(type(model).from_pretrained(str(out))), state_of(model), 2**-8)


def test_a_folder_in_paddles_layout_loads_whole_or_is_refused(opened, tmp_path):
    model, path = build("gpt_oss"), tmp_path / "model.safetensors"
    layout = {"save_to_hf": False, "save_checkpoint_format": "unified_checkpoint"}
    model.save_pretrained(str(tmp_path), safe_serialization=True, **layout)
    assert_close(state_of(opened(tmp_path).load("float32")), state_of(model), 0)
    arrays = load_file(path)
    del arrays["model.norm.weight"]
    save_file(arrays, path, {"format": "np"})
    with pytest.raises(Exception, match=r"all the weights, but lacks model\.norm\.weight"):
        opened(tmp_path).load("float32")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(Exception, match=r"whole files, but model\.safetensors"):
        opened(tmp_path)
    path.unlink()
    with pytest.raises(Exception, match=r"as \.safetensors files"):
        opened(tmp_path)


def test_the_auto_class_names_the_one_that_works_without_paddlefleet(tmp_path):
    from paddleformers import transformers

    model = build("qwen3_moe")
    model.save_pretrained(str(tmp_path))
    with pytest.raises(ImportError, match="PaddleFleet is not installed") as refusal:
        transformers.AutoModelForCausalLM.from_pretrained(str(tmp_path))
    assert getattr(transformers, str(refusal.value).split(".")[-2]) is type(model)


def test_the_example_names_what_is_wrong_with_its_input(finetune, folder, tmp_path, capsys):
    def refusal(*arguments):
        with pytest.raises(SystemExit):
            finetune(*arguments)
        return capsys.readouterr().err

    out, text = tmp_path / "out", tmp_path / "text.txt"
    assert "new or empty folder" in refusal(folder, "--model", folder)
    assert "with a config.json" in refusal(out, "--model", tmp_path)
    assert "513 tokens for one batch, but gives 120" in refusal(
        out, "--model", folder, "--text", text
    )
    text.write_bytes("wörld".encode("latin-1"))
    assert "as UTF-8" in refusal(out, "--model", folder, "--text", text)
    for path in folder.glob("tokenizer*"):
        path.unlink()
    assert "must hold a tokenizer" in refusal(out, "--model", folder)
    config = {"model_type": "deepseek_v3", "quantization_config": {"quant_method": "fp8"}}
    (folder / "config.json").write_text(json.dumps(config))
    assert "quantised as fp8" in refusal(out, "--model", folder)
    assert not out.exists()
