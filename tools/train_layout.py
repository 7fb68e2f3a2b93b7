"""Where an op's tensors go when pmo_train runs it (see csrc/bindings/paddle/operators.cc)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tools.registry import Op, names


def stand_in(name: str) -> str:
    return f"{name}_stand_in"


def _split(items: Sequence[str], kept: Sequence[str]) -> tuple[list[str], list[str]]:
    return [i for i in items if i not in kept], [i for i in items if i in kept]


@dataclass(frozen=True)
class TrainLayout:
    op: Op
    backward: Op

    @property
    def _stand_ins(self) -> list[str]:
        return [stand_in(name) for name in self.backward.no_need_buffer]

    @property
    def _read(self) -> list[str]:
        """The gradient's inputs."""
        unread = self.backward.no_need_buffer
        return [stand_in(name) if name in unread else name for name in names(self.backward.inputs)]

    @property
    def _inputs(self) -> tuple[list[str], list[str]]:
        """Those that the gradient does not read, and those that it does."""
        return _split(names([a for a in self.op.inputs if a not in self.op.inplace]), self._read)

    @property
    def _outputs(self) -> tuple[list[str], list[str]]:
        return _split([*self.op.outputs, *self._stand_ins], self._read)

    def input_lists(self) -> list[list[int]]:
        """The op's inputs by position, as pmo_train takes them. -1 is a new output's slot."""
        position = {name: i for i, name in enumerate(names(self.op.inputs))}
        position |= {output: position[a.name] for output, a in self.op.updated_inputs.items()}
        return [[position.get(n, -1) for n in items] for items in (*self._outputs, *self._inputs)]

    def output_positions(self, outputs: Sequence[str]) -> list[int]:
        freed, kept = self._outputs
        return [(freed + kept).index(name) for name in outputs]

    def forward_positions(self) -> tuple[list[int], list[int]]:
        """Of each input, and of each new output and stand-in."""
        given = [i for items in self.input_lists() for i in items]
        inputs = [given.index(i) for i in range(len(self.op.inputs))]
        return inputs, self.output_positions([*self.op.new_outputs, *self._stand_ins])

    def gradient_positions(self) -> tuple[list[int], list[int]]:
        """Of each of the gradient's inputs and outputs."""
        (freed_inputs, kept_inputs), (freed_outputs, kept_outputs) = self._inputs, self._outputs
        given = kept_inputs + kept_outputs + [f"{n}_grad" for n in freed_outputs + kept_outputs]
        returned = [f"{name}_grad" for name in freed_inputs + kept_inputs]
        return [*map(given.index, self._read)], [*map(returned.index, self.backward.outputs)]
