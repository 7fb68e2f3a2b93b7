"""Trains a small ERNIE-style Mixture-of-Experts language model on the bytes of a text."""

from __future__ import annotations

import argparse
import math
import time
from pathlib import Path

import numpy as np
import numpy.typing as npt
import paddle
from moe_lm import CONTEXT, VOCABULARY, LanguageModel
from recording import record_operators

Bytes = npt.NDArray[np.uint8]

BATCH = 16
PEAK_LEARNING_RATE = 6e-3
AUX_LOSS_WEIGHT = 0.01
HELD_OUT_SHARE = 0.1
MIN_TEXT_BYTES = math.ceil((CONTEXT + 1) / HELD_OUT_SHARE)


def read_text(path: Path | None) -> Bytes:
    if path is not None:
        return np.frombuffer(path.read_bytes(), np.uint8)
    from pydoc_data.topics import topics

    return np.frombuffer("\n".join(topics.values()).encode(), np.uint8)


def batch_loss(model: LanguageModel, text: Bytes, rng: np.random.Generator) -> paddle.Tensor:
    starts = rng.integers(0, len(text) - CONTEXT, (BATCH, 1))
    windows = text[starts + np.arange(CONTEXT + 1)].astype(np.int64)
    logits = model(paddle.to_tensor(windows[:, :-1]))
    return paddle.nn.functional.cross_entropy(logits, paddle.to_tensor(windows[:, 1:].ravel()))


def describe_load(model: LanguageModel) -> str:
    moe = model.blocks[-1].moe
    counts = moe.load.numpy()
    shares = " ".join(f"{share:2.0f}" for share in 100 * counts / counts.sum())
    return f"expert load % [{shares}]  dropped {float(moe.dropped_share):4.1%}"


def train(model: LanguageModel, text: Bytes, steps: int, rng: np.random.Generator) -> None:
    optimizer = paddle.optimizer.AdamW(
        PEAK_LEARNING_RATE,
        parameters=model.parameters(),
        grad_clip=paddle.nn.ClipGradByGlobalNorm(1.0),
    )
    start, losses = time.monotonic(), []
    for step in range(1, steps + 1):
        # A short warm-up, then a linear decay.
        optimizer.set_lr(PEAK_LEARNING_RATE * min(step / 20, 1.05 - step / steps))
        loss = batch_loss(model, text, rng)
        (loss + AUX_LOSS_WEIGHT * model.aux_loss()).backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(float(loss))
        if step in (1, steps) or step % max(steps // 15, 1) == 0:
            progress = f"step {step:4}/{steps} {time.monotonic() - start:4.0f} s"
            print(f"{progress}  loss {np.mean(losses):.3f}  {describe_load(model)}", flush=True)
            losses.clear()


def report(
    model: LanguageModel, trained_on: Bytes, held_out: Bytes, rng: np.random.Generator
) -> None:
    with paddle.no_grad():
        loss = np.mean([float(batch_loss(model, held_out, rng)) for _ in range(10)])
    frequencies = (np.bincount(trained_on, minlength=VOCABULARY) + 1) / (
        len(trained_on) + VOCABULARY
    )
    baseline = -np.log(frequencies[held_out]).mean()
    print(f"held-out loss {loss:.3f} nats per byte; byte frequencies alone give {baseline:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, help="any file (default: Python's own help topics)")
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--record", type=Path, metavar="FOLDER", help="save one last step's operator calls"
    )
    options = parser.parse_args()
    if options.steps < 1 or options.seed < 0:
        parser.error("--steps must be at least 1, and --seed at least 0")
    try:
        text = read_text(options.text)
    except OSError as error:
        parser.error(f"cannot read --text: {error}")
    if len(text) < MIN_TEXT_BYTES:
        parser.error(f"--text must hold at least {MIN_TEXT_BYTES} bytes, but has {len(text)}")

    paddle.seed(options.seed)
    rng = np.random.default_rng(options.seed)
    trained_on, held_out = np.split(text, [len(text) - int(HELD_OUT_SHARE * len(text))])
    model = LanguageModel()
    size = sum(math.prod(parameter.shape) for parameter in model.parameters())
    source = options.text or "pydoc_data"
    print(f"{size:,} parameters on {paddle.get_device()}; {len(text):,} bytes of {source}")
    train(model, trained_on, options.steps, rng)
    report(model, trained_on, held_out, rng)
    if options.record:
        with record_operators(options.record / "step.npz"):
            (batch_loss(model, trained_on, rng) + AUX_LOSS_WEIGHT * model.aux_loss()).backward()
        print(f"recorded one step in {options.record / 'step.npz'}")


if __name__ == "__main__":
    main()
