"""Arguments for the expert layer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from paddle_moe_ops._testing.reference import experts
from paddle_moe_ops._testing.reference.arrays import Array

from .sizes import Arguments, SampleSizes


def _no_codes(*parts: str) -> Arguments:
    return {f"{weight}_{part}": None for weight in ("w1", "w2") for part in parts}


@dataclass(frozen=True)
class ExpertsSamples(SampleSizes):
    expert_width: int | None = None  # by default, 8 more than `hidden`

    def _matrices(self, stream: int, depth: int, columns: int) -> Array:
        normal = self.normal(stream, self.experts, depth, columns, dtype="float32")
        values: Array = normal / depth**0.5
        return values.astype(self.dtype)

    def _layer(self) -> Arguments:
        width = self.expert_width or self.hidden + 8
        return {
            "x": self.rows(),
            "weights": self._rng(1).uniform(0.1, 1, (self.tokens, self.k)).astype(np.float32),
            "w1": self._matrices(2, self.hidden, 2 * width),
            "w2": self._matrices(3, width, self.hidden),
            "x_trains": True,
            **_no_codes("codes", "scales"),
        }

    def moe_experts(self) -> Arguments:
        return self._layer() | {
            "expert_ids": self.route(),
            **_no_codes("codes_t", "scales_t"),
            "w1_trains": True,
            "w2_trains": True,
            "max_rows": None,
        }

    def moe_experts_backward_into(self) -> Arguments:
        layer = self._layer()
        wide = {name: layer[name].astype(np.float64) for name in ("x", "weights", "w1", "w2")}
        _, hidden, pair_rows, counts = experts.moe_experts(expert_ids=self.route(), **wide)
        return layer | {
            "hidden": hidden.astype(self.dtype),
            "pair_rows": pair_rows.astype(np.int32),
            "counts": counts.astype(np.int64),
            "y_grad": self.normal(7, self.tokens, self.hidden),
            "w1_main_grad": self.normal(8, *layer["w1"].shape, dtype="float32"),
            "w2_main_grad": self.normal(9, *layer["w2"].shape, dtype="float32"),
            "adds_to_w1": True,
            "adds_to_w2": self.seed % 2 == 1,
        }

    def moe_limit_capacity(self) -> Arguments:
        return {"expert_ids": self.route(), "num_experts": self.experts, "capacity_factor": 0.6}
