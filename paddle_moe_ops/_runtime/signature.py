"""What a generated function tells `run_op` about its op, and how its attributes are packed."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any


@dataclasses.dataclass
class Gradient:
    inputs: Sequence[int]  # those that get one
    outputs: Sequence[int]  # those that pass one
    # For pmo_train: the inputs in its four lists, with -1 for None, and where it puts each output.
    input_lists: Sequence[Sequence[int]]
    output_order: Sequence[int]


@dataclasses.dataclass
class Signature:
    """Its lists of integers hold positions among the inputs."""

    inputs: Sequence[str]
    attribute_types: str  # see csrc/bindings/paddle/operators.h
    new_outputs: int
    optional: Sequence[int] = ()
    lists: Sequence[int] = ()
    updated: Sequence[int] = ()
    gradient: Gradient | None = None

    def __post_init__(self) -> None:
        self.output_slots: list[Any] = [None] * self.new_outputs
        self.required = [i for i in range(len(self.inputs)) if i not in self.optional]
        self.read_only = [i for i in range(len(self.inputs)) if i not in self.updated]
        trained = self.gradient.inputs if self.gradient else ()
        self.constants = [i for i in self.read_only if i not in trained]
        self.layouts: dict[tuple[bool, ...], Layout] = {}  # by which inputs are None

    def unpack(self, integers: list[int], reals: list[float], texts: list[str]) -> list[Any]:
        """The attributes in their declared order."""
        numbers = iter(integers)
        readers: dict[str, Any] = {
            "b": lambda: bool(next(numbers)),
            "i": numbers.__next__,
            "l": lambda: list(itertools.islice(numbers, next(numbers))),
            "f": iter(reals).__next__,
            "s": iter(texts).__next__,
        }
        return [readers[letter]() for letter in self.attribute_types]


class Layout:
    """How pmo_train takes an op's inputs, where the same ones are None."""

    def __init__(self, op: Signature, gradient: Gradient, inputs: Sequence[Any]) -> None:
        absent = {i for i, tensor in enumerate(inputs) if tensor is None}

        def given(positions: Sequence[int]) -> list[int]:
            return [i for i in positions if i not in absent]

        def gaps(positions: Sequence[int]) -> int:
            return sum(1 << place for place, i in enumerate(positions) if i in absent)

        slots, kept_slots, freed, kept = gradient.input_lists
        everything = [*slots, *kept_slots, *freed, *kept]
        self.constants = given(op.constants)
        # Its four lists in a row, and where the first three end. -1 is a new output's slot.
        self.positions = given(everything)
        self.ends = [*itertools.accumulate(map(len, (slots, kept_slots, given(freed))))]
        self.gaps = [gaps(everything), gaps(kept), gaps([*freed, *kept])]


def with_length(items: list[int]) -> list[int]:
    return [len(items), *items]
