"""What one row of the benchmark consists of."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from benchmarks.timing import Work, capture
from tools.c_api import Library

Tensor = Any


class Model(NamedTuple):
    tokens: int
    hidden: int
    experts: int
    k: int
    crowded: bool = False  # whether all tokens choose the same experts


_ERNIE = Model(8192, 2560, 64, 6)
MODELS = {
    "dsv3": Model(8192, 7168, 256, 8),
    "ernie": _ERNIE,
    "10x tokens": _ERNIE._replace(tokens=10 * _ERNIE.tokens),
    "same experts": _ERNIE._replace(crowded=True),
    "k = 1": _ERNIE._replace(k=1),
    "one expert": _ERNIE._replace(k=1, crowded=True),
}


@dataclass
class Workload:
    """Ours and each peer return the same tensors, which `check` must accept."""

    ours: Work
    check: Callable[..., None]
    min_bytes: int
    peers: Mapping[str, Work] = field(default_factory=dict)  # none: the peer is a plain copy
    flops: int = 0  # if set, the work is timed under sustained load
    reset: Work | None = None  # for work that adds to its output
    itemised: bool = False  # whether to record peak memory, and the time of each of our kernels
    rival: str | None = None  # the peer that the ratio is against if it ran, and else the fastest
    copy_name: str = "copy"  # what the results call the plain copy

    def checked_replay(self, work: Work) -> Work:
        replay, outputs = capture(work)
        if self.reset:
            self.reset()
            replay()
        self.check(*outputs)
        return replay


def randn(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def gate_probs(model: Model) -> Tensor:
    logits = torch.randn(model.tokens, model.experts, device="cuda")
    logits[:, -model.k :] += 12 * model.crowded
    return logits.softmax(-1)


def size_of(*tensors: Tensor) -> int:
    return sum(int(tensor.nbytes) for tensor in tensors)


def compiled(function: Callable[..., Any]) -> Any:
    return torch.compile(function, dynamic=False, options={"coordinate_descent_tuning": True})


def require(holds: Any, what: str) -> None:
    if not holds:
        raise AssertionError(what)


def close_to(*expected: Tensor) -> Callable[..., None]:
    """A check of every element against float32 results, to about one bfloat16 step."""

    def check(*outputs: Tensor) -> None:
        require(len(outputs) == len(expected), "the number of outputs differs")
        for output, wanted in zip(outputs, expected):
            tolerance = 2**-7 if output.dtype == torch.bfloat16 else 1e-4
            typical = float(wanted.float().square().mean().sqrt())
            require(output.shape == wanted.shape, "the shapes differ")
            # In parts, since the comparison makes several copies.
            for part, right in zip(output.flatten().chunk(16), wanted.flatten().chunk(16)):
                torch.testing.assert_close(
                    part.float(), right.float(), rtol=tolerance, atol=tolerance * typical
                )

    return check


def calling(library: Library, op: str, results: Sequence[str] = (), /, **arguments: Any) -> Work:
    """Our side of a workload. It returns the named results, or else all."""

    def call() -> tuple[Tensor, ...]:
        outputs = library.call(op, **arguments)
        return tuple(outputs[name] for name in results or outputs)

    return call
