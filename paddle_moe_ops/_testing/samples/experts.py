"""Arguments for the expert layer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from paddle_moe_ops._testing.reference import quant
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

    def moe_experts_ext(
        self, fp8: bool = False, activation: str = "geglu", lora_rank: int = 0
    ) -> Arguments:
        layer = {n.replace("_codes", "_data"): v for n, v in self.moe_experts(fp8).items()}
        if activation == "relu2":
            layer["w1"] = np.ascontiguousarray(np.split(layer["w1"], 2, axis=2)[0])
            layer |= {
                n.replace("_codes", "_data"): v
                for n, v in _fp8_inputs("w1", layer["w1"], fp8).items()
            }
        for stream, name in enumerate(("w1", "w2"), 4):
            _, rows, columns = layer[name].shape
            dtype = "float32" if fp8 else self.dtype
            layer[f"b{name[1]}"] = (
                self.normal(stream, self.experts, columns, dtype="float32") / 2
            ).astype(dtype)
            layer[f"{name}_lora_a"] = (
                self._matrices(stream + 10, rows, lora_rank) if lora_rank else None
            )
            layer[f"{name}_lora_b"] = (
                self._matrices(stream + 20, lora_rank, columns) if lora_rank else None
            )
        settings = {"recipe": "block" if fp8 else "none", "activation": activation, "limit": 0.0}
        return (
            layer
            | settings
            | {"x_scales": None, "alpha": 1.702, "weigh_input": False, "biases_train": True}
        )

    def moe_experts_ext_fp8(self) -> Arguments:
        return self.moe_experts_ext(fp8=True)

    def moe_limit_capacity(self) -> Arguments:
        return {"expert_ids": self.route(), "num_experts": self.experts, "capacity_factor": 0.6}

    def moe_limit_masked_capacity(self) -> Arguments:
        return self.moe_limit_capacity() | {
            "num_tokens": np.array([self.tokens * 3 // 4], np.int64)
        }
