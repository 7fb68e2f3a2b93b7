"""Arguments for the expert layer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from paddle_moe_ops._testing.reference import experts, quant
from paddle_moe_ops._testing.reference.arrays import Array

from .sizes import Arguments, SampleSizes

# The ops' names for a weight's FP8 data and scales, and for those of its transpose.
_FP8_PARTS = ("codes", "scales", "codes_t", "scales_t")


def _fp8_inputs(name: str, weight: Array, fp8: bool) -> Arguments:
    parts = quant.fp8_weight_quant(weight.astype(np.float64), "block") if fp8 else [None] * 4
    return {f"{name}_{part}": array for part, array in zip(_FP8_PARTS, parts)}


@dataclass(frozen=True)
class ExpertsSamples(SampleSizes):
    expert_width: int | None = None  # by default, 8 more than `hidden`

    def _matrices(self, stream: int, rows: int, columns: int) -> Array:
        normal = self.normal(stream, self.experts, rows, columns, dtype="float32")
        values: Array = normal / rows**0.5
        return values.astype(self.dtype)

    def _layer(self, fp8: bool) -> Arguments:
        width = self.expert_width or self.hidden + 8
        w1, w2 = self._matrices(2, self.hidden, 2 * width), self._matrices(3, width, self.hidden)
        return {
            "x": self.rows(),
            "weights": self._rng(1).uniform(0.1, 1, (self.tokens, self.k)).astype(np.float32),
            "w1": w1,
            "w2": w2,
            "x_trains": True,
            **_fp8_inputs("w1", w1, fp8),
            **_fp8_inputs("w2", w2, fp8),
        }

    def moe_experts(self, fp8: bool = False) -> Arguments:
        return self._layer(fp8) | {
            "expert_ids": self.route(),
            "w1_trains": True,
            "w2_trains": True,
            "max_rows": None,
        }

    def moe_experts_fp8(self) -> Arguments:
        return self.moe_experts(fp8=True)

    def moe_experts_backward_into(self, fp8: bool = False) -> Arguments:
        layer = {name: value for name, value in self._layer(fp8).items() if name[-2:] != "_t"}
        wide = {name: layer[name].astype(np.float64) for name in ("x", "weights", "w1", "w2")}
        _, hidden, pair_rows, counts = experts.moe_experts(expert_ids=self.route(), **layer | wide)
        return layer | {
            "hidden": hidden.astype("bfloat16" if fp8 else self.dtype),
            "pair_rows": pair_rows.astype(np.int32),
            "counts": counts.astype(np.int64),
            "y_grad": self.normal(7, self.tokens, self.hidden),
            "w1_main_grad": self.normal(8, *layer["w1"].shape, dtype="float32"),
            "w2_main_grad": self.normal(9, *layer["w2"].shape, dtype="float32"),
            "adds_to_w1": True,
            "adds_to_w2": self.seed % 2 == 1,
        }

    def moe_experts_backward_into_fp8(self) -> Arguments:
        return self.moe_experts_backward_into(fp8=True)

    def moe_limit_capacity(self) -> Arguments:
        return {"expert_ids": self.route(), "num_experts": self.experts, "capacity_factor": 0.6}
