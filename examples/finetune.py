"""Fine-tunes a Hugging Face or paddleformers MoE model on a text, on the fused experts."""

from __future__ import annotations

import argparse
import gc
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import paddle
from model_folder import FolderError, ModelFolder
from paddleformers.trainer import PrinterCallback, Trainer, TrainerCallback, TrainingArguments
from paddleformers.utils.log import logger
from paddleformers_setup import model_class
from tqdm import tqdm
from transformers import AutoTokenizer

import paddle_moe_ops

Ids = npt.NDArray[np.int64]

BYTE_VALUES = 256
TIMED_STEPS = 5
TINY_QWEN3 = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "vocab_size": BYTE_VALUES,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "num_experts": 32,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 32,
    "norm_topk_prob": True,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


class Windows(paddle.io.Dataset):
    """paddleformers takes labels that are shifted already."""

    def __init__(self, ids: Ids, length: int) -> None:
        self._ids, self._length = ids, length

    def __len__(self) -> int:
        return (len(self._ids) - 1) // self._length

    def __getitem__(self, index: int) -> dict[str, Ids]:
        window = self._ids[index * self._length :][: self._length + 1]
        return {"input_ids": window[:-1], "labels": window[1:]}


class Progress(TrainerCallback):
    def __init__(self, title: str, steps: int) -> None:
        self._bar = tqdm(desc=title, total=steps)
        self.seconds: list[float] = []
        self.losses: list[float] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._start = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if paddle.get_device() != "cpu":
            paddle.device.synchronize()
        self.seconds.append(time.perf_counter() - self._start)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **_: Any) -> None:
        if "loss" in logs:
            self.losses.append(logs["loss"])
            self._bar.set_postfix(loss=f"{logs['loss']:.3f}", refresh=False)
            self._bar.update()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._bar.close()

    def milliseconds(self) -> float:
        """The first step also makes the optimizer's state."""
        return 1000 * statistics.median(self.seconds[1:] or self.seconds)


def train(
    model: Any, data: Windows, batch: int, title: str, steps: int, learning_rate: float
) -> Progress:
    on_gpu = paddle.get_device() != "cpu"
    with tempfile.TemporaryDirectory() as scratch:
        arguments = TrainingArguments(
            output_dir=scratch,
            device=paddle.get_device().partition(":")[0],
            bf16=on_gpu,
            amp_master_grad=on_gpu,
            fp16_opt_level="O2",
            per_device_train_batch_size=batch,
            max_steps=steps,
            learning_rate=learning_rate,
            warmup_steps=steps // 20,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        progress = Progress(title, steps)
        trainer = Trainer(model, args=arguments, train_dataset=data, callbacks=[progress])
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    del trainer
    model.clear_gradients(set_to_zero=False)
    gc.collect()  # frees the optimizer's state
    return progress


def make_tiny_model(folder: Path) -> None:
    paddle.seed(0)
    kind = model_class("qwen3_moe")
    kind(kind.config_class(**TINY_QWEN3)).save_pretrained(str(folder))


def read_text(parser: argparse.ArgumentParser, path: Path | None) -> str:
    if path is None:
        from pydoc_data.topics import topics

        return "\n".join(topics.values())
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read --text as UTF-8: {error}")


def parse() -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a new or empty folder for the result")
    parser.add_argument("--model", type=Path, help="a model's folder (default: a tiny new Qwen3)")
    parser.add_argument("--text", type=Path, help="UTF-8 (default: Python's own help topics)")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=128, help="tokens in each sequence")
    parser.add_argument(
        "--learning-rate", type=float, help="default: 1e-5, or 5e-3 with no --model"
    )
    parser.add_argument("--fp8", action="store_true", help="run the experts in float8")
    parser.add_argument("--no-baseline", action="store_true", help="do not time the stock code")
    options = parser.parse_args()
    if options.learning_rate is None:
        options.learning_rate = 1e-5 if options.model else 5e-3
    if not min(options.steps, options.batch, options.length, options.learning_rate) > 0:
        parser.error("--steps, --batch, --length and --learning-rate must be above 0")
    if options.output.is_file() or any(options.output.glob("*")):
        parser.error(f"the output must be a new or empty folder, but {options.output} is not")
    return parser, options


def finetune(
    parser: argparse.ArgumentParser, options: argparse.Namespace, folder: ModelFolder
) -> None:
    text, tokenizer = read_text(parser, options.text), None
    if any(folder.path.glob("tokenizer*")):
        tokenizer = AutoTokenizer.from_pretrained(folder.path)
    elif folder.config.get("vocab_size") != BYTE_VALUES:
        raise FolderError(f"must hold a tokenizer, unless its vocabulary is {BYTE_VALUES} bytes")
    ids = np.array(tokenizer(text)["input_ids"] if tokenizer else list(text.encode()), np.int64)
    if len(ids) <= options.batch * options.length:
        needed = options.batch * options.length + 1
        parser.error(f"--text must give {needed} tokens for one batch, but gives {len(ids)}")

    model = folder.load("float32" if paddle.get_device() == "cpu" else "bfloat16")
    options.output.mkdir(parents=True, exist_ok=True)
    data, stock = Windows(ids, options.length), None
    if not options.no_baseline:
        # A learning rate of 0 leaves the weights as they are.
        stock = train(model, data, options.batch, "stock", TIMED_STEPS, 0.0)

    blocks = paddle_moe_ops.accelerate(model, fp8="block" if options.fp8 else None)
    ours = train(model, data, options.batch, "accelerated", options.steps, options.learning_rate)
    folder.save(model, options.output)
    if tokenizer:
        tokenizer.save_pretrained(options.output)

    print(
        f"accelerated {len(blocks)} blocks of a {model.config.model_type} on {paddle.get_device()}"
    )
    print(f"loss {ours.losses[0]:.4f} at first, {np.mean(ours.losses[-10:]):.4f} at the end")
    print(f"step time {ours.milliseconds():.1f} ms")
    if stock:
        times = stock.milliseconds() / ours.milliseconds()
        print(
            f"the stock code: loss {stock.losses[0]:.4f} at first, "
            f"step time {stock.milliseconds():.1f} ms ({times:.1f}x)"
        )
    print(f"saved in {options.output}")


def main() -> None:
    parser, options = parse()
    logger.set_level("ERROR")
    with tempfile.TemporaryDirectory() as tiny, tempfile.TemporaryDirectory() as links:
        if not options.model:
            make_tiny_model(Path(tiny))
        try:
            finetune(parser, options, ModelFolder(options.model or Path(tiny), Path(links)))
        except FolderError as error:
            parser.error(f"--model {error}")


if __name__ == "__main__":
    main()
