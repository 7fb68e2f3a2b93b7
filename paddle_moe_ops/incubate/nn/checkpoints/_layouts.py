"""Where a checkpoint keeps each of a layer's tensors, and in which order of axes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from paddle_moe_ops._runtime.arrays import Array

# By state dict key, as on one rank.
Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Slot:
    """One tensor of a checkpoint. Reading and writing both go through `view`."""

    name: str  # below the layer's prefix
    shape: tuple[int, ...]  # without a stack's first axis
    key: str  # in the state dict
    view: Callable[[Array], Array] = np.asarray  # of one expert's array, in the file's order
    experts: range | None = None  # those that it holds, if `key` has one for each
    stacked: bool = False

    @property
    def whole_shape(self) -> tuple[int, ...]:
        return (len(self.experts or ()), *self.shape) if self.stacked else self.shape


def _columns(start: int, stop: int, weight: Array) -> Array:
    return weight[:, start:stop].T


def _interleaved(array: Array) -> Array:
    return array.reshape(*array.shape[:-1], 2, -1).swapaxes(-1, -2)


@dataclass(frozen=True)
class PerExpert:
    """An [out, in] matrix for each projection of each expert."""

    expert: str  # {} is its index
    w1: tuple[str, ...] = ("gate_proj", "up_proj")
    w2: str = "down_proj"

    def slots(self, owner: str, shapes: Shapes) -> Iterator[Slot]:
        count, width, hidden = shapes[f"{owner}.w2"]
        if shapes[f"{owner}.w1"][-1] != len(self.w1) * width:
            return
        for index in range(count):
            name, own = self.expert.format(index), range(index, index + 1)
            for place, part in enumerate(self.w1):
                view = functools.partial(_columns, place * width, (place + 1) * width)
                yield Slot(f"{name}.{part}.weight", (width, hidden), f"{owner}.w1", view, own)
            name = f"{name}.{self.w2}.weight"
            yield Slot(name, (hidden, width), f"{owner}.w2", np.transpose, own)


@dataclass(frozen=True)
class Stacked:
    """One tensor of all experts for each GEMM. By default, as transformers holds them in memory."""

    w1: str = "experts.gate_up_proj"
    w2: str = "experts.down_proj"
    gated: bool = True
    in_by_out: bool = False  # [E, in, out], and not [E, out, in]
    interleaved: bool = False  # even columns are the gate's, and not the first half
    biases: bool = False

    def slots(self, owner: str, shapes: Shapes) -> Iterator[Slot]:
        count, width, _ = shapes[f"{owner}.w2"]
        if shapes[f"{owner}.w1"][-1] != (1 + self.gated) * width:
            return
        names = {"w1": self.w1, "w2": self.w2}
        if self.biases and f"{owner}.b1" in shapes:
            names |= {"b1": f"{self.w1}_bias", "b2": f"{self.w2}_bias"}
        for part, name in names.items():
            shape, view = tuple(shapes[f"{owner}.{part}"][1:]), np.asarray
            if not self.in_by_out:
                shape, view = shape[::-1], np.transpose  # type: ignore[assignment]
            elif self.interleaved and part in ("w1", "b1"):
                view = _interleaved  # type: ignore[assignment]
            yield Slot(name, shape, f"{owner}.{part}", view, range(count), stacked=True)


@dataclass(frozen=True)
class Layout:
    """Each field lists the spellings that are read. The first is the published one."""

    block: tuple[str, ...] = ("mlp",)  # the layer's name in its decoder layer
    router: tuple[str, ...] = ("gate.weight",)
    selection_bias: tuple[str, ...] = ()
    selection_bias_is_row: bool = False  # [1, E]
    logit_bias: tuple[str, ...] = ()
    experts: tuple[PerExpert | Stacked, ...] = (PerExpert("experts.{}"), Stacked())
    shared_experts: tuple[PerExpert, ...] = ()
    shared_gate: tuple[str, ...] = ()

    def slots(self, shapes: Shapes, present: Container[str] = ()) -> list[Slot]:
        """In the spellings of which most is `present`. What has no place here is left out."""
        hidden, count = shapes["router.weight"]
        bias_shape = (1, count) if self.selection_bias_is_row else (count,)
        plain = {
            "router.weight": (self.router, (count, hidden)),
            "router.bias": (self.selection_bias, bias_shape),
            "router.logit_bias": (self.logit_bias, (count,)),
            "shared_gate.weight": (self.shared_gate, (1, hidden)),
        }
        choices = [
            [[Slot(name, shape, key, np.transpose)] for name in names]
            for key, (names, shape) in plain.items()
            if key in shapes
        ]
        choices += [
            [list(form.slots(owner, shapes)) for form in getattr(self, owner)]
            for owner in ("experts", "shared_experts")
            if f"{owner}.w1" in shapes
        ]

        def found(slots: list[Slot]) -> int:
            return sum(slot.name in present for slot in slots)

        return [slot for forms in choices for slot in max(forms, key=found, default=[])]
