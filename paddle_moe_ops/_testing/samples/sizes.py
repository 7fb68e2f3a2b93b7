"""The sizes of a sample, and seeded random arrays."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from paddle_moe_ops._runtime.dtypes import FLOAT8, QUANT_BLOCK
from paddle_moe_ops._testing.reference.arrays import Array

Arguments = dict[str, Any]


@dataclass(frozen=True)
class SampleSizes:
    dtype: str = "float32"
    tokens: int = 37
    hidden: int = 24
    experts: int = 8
    k: int = 3
    seed: int = 0
    crowded: bool = False  # whether most tokens choose the last expert

    def _rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream])

    def normal(self, stream: int, *shape: int, dtype: Any = None) -> Array:
        return np.asarray(self._rng(stream).standard_normal(shape)).astype(dtype or self.dtype)

    def integers(
        self, stream: int, low: int, high: int, *shape: int, dtype: str = "int32"
    ) -> Array:
        return self._rng(stream).integers(low, high, shape).astype(dtype)

    def rows(self) -> Array:
        return self.normal(0, self.tokens, self.hidden)

    def scales(self) -> Array | None:
        """For 1x128 blocks, if the rows are float8."""
        blocks = -(-self.hidden // QUANT_BLOCK)
        return (
            self.normal(4, self.tokens, blocks, dtype="float32") if self.dtype in FLOAT8 else None
        )

    def _preference(self) -> Array:
        """What to add to the scores [tokens, experts]."""
        bonus = np.zeros((self.tokens, self.experts), np.float32)
        bonus[np.arange(self.tokens) % 8 > 0, -1] = 6 * self.crowded
        return bonus

    def scores(self, stream: int, dtype: str) -> Array:
        normal = self.normal(stream, self.tokens, self.experts, dtype="float64")
        return np.asarray(normal + self._preference()).astype(dtype)

    def route(self) -> Array:
        """Distinct experts, with a third of the slots unused."""
        ranks = self._rng(5).random((self.tokens, self.experts)) - self._preference()
        ids = ranks.argsort(1)[:, : self.k]
        return np.where(self.integers(6, 0, 3, *ids.shape) == 0, -1, ids).astype(np.int32)
