"""What a generated function tells `run_op` about its op, and how its attributes are packed."""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Sequence
from typing import Any


@dataclasses.dataclass
class Gradient:
    inputs: Sequence[int]  # those that get one
    outputs: Sequence[int]  # those that pass one
    # For pmo_train: the inputs in its four lists, with -1 for None, and where it puts each output.
    input_lists: Sequence[Sequence[int]]
    output_order: Sequence[int]

    def __post_init__(self) -> None:
        self._take = operator.itemgetter(*itertools.chain(*self.input_lists))
        self._ends = [*itertools.accumulate(map(len, self.input_lists))][:3]

    def arrange(self, inputs: list[Any], absent: Any) -> tuple[list[Any], ...]:
        """pmo_train's four lists. `absent` stands for None among the inputs that it keeps."""
        flat, (a, b, c) = [*self._take([*inputs, None])], self._ends
        kept = flat[c:] if absent is None else [absent if t is None else t for t in flat[c:]]
        return flat[:a], flat[a:b], flat[b:c], kept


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


def with_length(items: list[int]) -> list[int]:
    return [len(items), *items]
