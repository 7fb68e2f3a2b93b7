"""Trains a small Mixture-of-Experts language model on the bytes of a text, and lets it write."""

from __future__ import annotations

import argparse
import math
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import numpy.typing as npt
import paddle
import paddle.distributed as dist
from moe_lm import CONTEXT, PRESETS, VOCABULARY, LanguageModel
from recording import record_operators

from paddle_moe_ops.distributed import load_checkpoint, save_checkpoint

Bytes = npt.NDArray[np.uint8]

BATCH = 16
PEAK_LEARNING_RATE = 6e-3
HELD_OUT_SHARE = 0.1
SAMPLE_BYTES = 240
TEMPERATURE = 0.6
MIN_TEXT_BYTES = math.ceil((CONTEXT + 1) / HELD_OUT_SHARE)


def read_text(path: Path | None) -> Bytes:
    if path is not None:
        return np.frombuffer(path.read_bytes(), np.uint8)
    from pydoc_data.topics import topics

    return np.frombuffer("\n".join(topics.values()).encode(), np.uint8)


def draw_starts(text: Bytes, rng: np.random.Generator) -> npt.NDArray[np.int64]:
    return rng.integers(0, len(text) - CONTEXT, (BATCH, 1))


def batch_losses(
    model: paddle.nn.Layer, text: Bytes, rng: np.random.Generator
) -> tuple[paddle.Tensor, paddle.Tensor]:
    """The loss and the balancing loss of this rank's share of a batch."""
    own = draw_starts(text, rng)[dist.get_rank() :: dist.get_world_size()]
    windows = paddle.to_tensor(text[own + np.arange(CONTEXT + 1)].astype(np.int64))
    logits, aux_loss = model(windows[:, :-1])
    return paddle.nn.functional.cross_entropy(logits, windows[:, 1:]), aux_loss


def mean_over_ranks(values: list[float]) -> float:
    mean = paddle.to_tensor([np.mean(values)])
    if dist.get_world_size() > 1:
        dist.all_reduce(mean)
    return float(mean.item() / dist.get_world_size())


def train(
    model: LanguageModel, text: Bytes, rng: np.random.Generator, options: argparse.Namespace
) -> None:
    replica = paddle.DataParallel(model) if dist.get_world_size() > 1 else model
    optimizer = paddle.optimizer.AdamW(
        PEAK_LEARNING_RATE,
        parameters=model.parameters(),
        grad_clip=paddle.nn.ClipGradByGlobalNorm(1.0),
    )
    done, steps = 0, options.steps
    if options.resume:
        load_checkpoint(options.resume, model, optimizer)
        done = int((options.resume / "step.txt").read_text())
        for _ in range(done):
            draw_starts(text, rng)
    start, losses, last = time.monotonic(), [], min(options.stop_after or steps, steps)
    for step in range(done + 1, last + 1):
        # A short warm-up, then a linear decay.
        optimizer.set_lr(PEAK_LEARNING_RATE * min(step / 20, 1.05 - step / steps))
        loss, aux_loss = batch_losses(replica, text, rng)
        (loss + aux_loss).backward()
        optimizer.step()
        optimizer.clear_grad()
        load = [block.moe.update_bias()[0] for block in model.blocks][-1].numpy()
        losses.append(float(loss))
        if step in (1, last) or step % max(steps // 15, 1) == 0:
            progress = f"step {step:4}/{steps} {time.monotonic() - start:4.0f} s"
            shares = " ".join(f"{share:2.0f}" for share in 100 * load / load.sum())
            mean = mean_over_ranks(losses)
            print(f"{progress}  loss {mean:.3f}  expert load % [{shares}]", flush=True)
            losses.clear()
    if options.save:
        save_checkpoint(options.save, model, optimizer)
        if dist.get_rank() == 0:
            (options.save / "step.txt").write_text(f"{max(done, last)}\n")


def report(
    model: LanguageModel, trained_on: Bytes, held_out: Bytes, rng: np.random.Generator
) -> None:
    with paddle.no_grad():
        loss = mean_over_ranks([float(batch_losses(model, held_out, rng)[0]) for _ in range(10)])
    frequencies = (np.bincount(trained_on, minlength=VOCABULARY) + 1) / (
        len(trained_on) + VOCABULARY
    )
    baseline = -np.log(frequencies[held_out]).mean()
    print(f"held-out loss {loss:.3f} nats per byte; byte frequencies alone give {baseline:.3f}")


def generate(model: LanguageModel, prompt: Bytes, rng: np.random.Generator) -> bytes:
    """Continues the prompt. Every rank must call this, since each holds some of the experts."""
    model.eval()
    tokens = prompt.tolist()
    with paddle.no_grad():
        for _ in range(SAMPLE_BYTES):
            logits = model(paddle.to_tensor([tokens[-CONTEXT:]]))[0].numpy()[0, -1]
            # The Gumbel-max trick draws from the softmax.
            tokens.append(int(np.argmax(logits / TEMPERATURE + rng.gumbel(size=VOCABULARY))))
    return bytes(tokens[len(prompt) :])


def show(title: str, text: bytes) -> None:
    """Whatever the bytes are, none reaches the terminal as a control character."""
    words = " ".join(text.decode(errors="replace").split())
    printable = "".join(c if c.isprintable() else "?" for c in words)
    printable = printable.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding)
    print(title, *(f"  | {line}" for line in textwrap.wrap(printable, 80)), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, help="any file (default: Python's own help topics)")
    parser.add_argument("--preset", choices=PRESETS, default="ernie_4_5")
    parser.add_argument("--fp8", action="store_true", help="run the experts in float8")
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--stop-after", type=int, metavar="STEP", help="end the run early")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="write a checkpoint at the end")
    parser.add_argument("--resume", type=Path, metavar="FOLDER", help="on any number of ranks")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--record", type=Path, metavar="FOLDER", help="save one last step's operator calls"
    )
    options = parser.parse_args()
    if options.steps < 1 or options.seed < 0:
        parser.error("--steps must be at least 1, and --seed at least 0")
    if options.stop_after is not None and options.stop_after < 1:
        parser.error("--stop-after must be at least 1")
    if options.save and options.save.exists() and any(options.save.glob("*")):
        parser.error("--save must be a new or empty folder")
    if options.resume and not (options.resume / "step.txt").exists():
        parser.error("--resume must be a folder that --save has written")
    try:
        text = read_text(options.text)
    except OSError as error:
        parser.error(f"cannot read --text: {error}")
    if len(text) < MIN_TEXT_BYTES:
        parser.error(f"--text must hold at least {MIN_TEXT_BYTES} bytes, but has {len(text)}")

    if BATCH % dist.get_world_size():
        parser.error(f"the number of ranks must divide the batch of {BATCH}")
    if options.record and (options.fp8 or dist.get_world_size() > 1):
        parser.error("--record needs one rank, and no --fp8")
    group = dist.init_parallel_env() if dist.get_world_size() > 1 else None

    paddle.seed(options.seed)
    rng = np.random.default_rng(options.seed)
    trained_on, held_out = np.split(text, [len(text) - int(HELD_OUT_SHARE * len(text))])
    model = LanguageModel(
        options.preset, fp8="block" if options.fp8 else None, fp8_dispatch=options.fp8, group=group
    )
    size = sum(math.prod(parameter.shape) for parameter in model.parameters())
    source = options.text or "pydoc_data"
    print(f"{size:,} parameters on {paddle.get_device()}; {len(text):,} bytes of {source}")
    train(model, trained_on, rng, options)
    report(model, trained_on, held_out, rng)
    if options.record:
        with record_operators(options.record / "step.npz"):
            paddle.add(*batch_losses(model, trained_on, rng)).backward()
        print(f"recorded one step in {options.record / 'step.npz'}")
    show("after this held-out text:", held_out[:CONTEXT].tobytes())
    show("the model writes:", generate(model, held_out[:CONTEXT], rng))


if __name__ == "__main__":
    main()
