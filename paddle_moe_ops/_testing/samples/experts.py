"""Arguments for the expert layer."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from paddle_moe_ops._generated.op_table import OPS
from paddle_moe_ops._testing.reference import quant
from paddle_moe_ops._testing.reference.arrays import Array

from .sizes import Arguments, SampleSizes

# The ops' names for a weight's FP8 data and scales, and for those of its transpose.
_FP8_PARTS = ("codes", "scales", "codes_t", "scales_t")


def _fp8_inputs(name: str, weight: Array, fp8: bool) -> Arguments:
    parts = quant.fp8_weight_quant(weight.astype(np.float64), "block") if fp8 else [None] * 4
    return {f"{name}_{part}": array for part, array in zip(_FP8_PARTS, parts)}


def of_one_pass(layer: Arguments, names: Iterable[str], forward: bool = True) -> Arguments:
    """From the arguments of `moe_experts_ext`, and any others, to those of an op of one pass."""
    known = {n: None if getattr(v, "shape", None) == (0,) else v for n, v in layer.items()}
    suffix = "_t" if forward else ""
    for name in ("w1", "w2", "shared_w1", "shared_w2"):
        if known.get(f"{name}_data") is not None:
            known[name] = known[f"{name}_data{suffix}"]
            known[f"{name}_scales"] = known[f"{name}_scales{suffix}"]
    known.setdefault("lora_scale", 1.0)
    return {name: known.get(name) for name in names if name != "caller"}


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

    def _parameters(self, fp8: bool, activation: str) -> Arguments:
        """Under the names that `moe_experts_ext` has for the routed experts'."""
        layer = self._layer(fp8)
        if activation == "relu2":
            layer["w1"] = np.ascontiguousarray(np.split(layer["w1"], 2, axis=2)[0])
            layer |= _fp8_inputs("w1", layer["w1"], fp8)
        for stream, name in enumerate(("w1", "w2"), 4):
            bias = self.normal(stream, self.experts, layer[name].shape[2], dtype="float32") / 2
            layer[f"b{name[1]}"] = bias.astype("float32" if fp8 else self.dtype)
        return {n.replace("_codes", "_data"): v for n, v in layer.items() if n[1:2] in ("1", "2")}

    def adapters(self, layer: Arguments, rank: int) -> Arguments:
        adapters = {}
        for stream, name in enumerate(("w1", "w2"), 14):
            _, rows, columns = layer[name].shape
            adapters[f"{name}_lora_a"] = self._matrices(stream, rows, rank) if rank else None
            adapters[f"{name}_lora_b"] = (
                self._matrices(stream + 10, rank, columns) if rank else None
            )
        return adapters

    def moe_experts_ext(
        self, fp8: bool = False, activation: str = "geglu", shared: bool = True
    ) -> Arguments:
        one = replace(self, experts=1, k=1, seed=self.seed + 1)
        own = one._parameters(fp8, activation) | {"weights": one._layer(False)["weights"]}
        own["ids"] = one.route()
        if not shared:
            own = {n: None if "_" in n or n == "ids" else np.zeros(0, np.float32) for n in own}
        flags = ("x", "w1", "w2", "shared_w1", "shared_w2")
        return {
            **{name: self._layer(False)[name] for name in ("x", "weights")},
            **self._parameters(fp8, activation),
            **{f"shared_{name}": array for name, array in own.items()},
            **dict.fromkeys(("x_scales", "max_rows")),
            **{f"{name}_trains": True for name in flags},
            "expert_ids": self.route(),
            "recipe": "block" if fp8 else "none",
            "activation": activation,
            "limit": 0.0,
            "alpha": 1.702,
            "weigh_input": False,
            "biases_train": True,
        }

    def moe_experts_ext_fp8(self) -> Arguments:
        return self.moe_experts_ext(fp8=True)

    def moe_experts_infer(self, fp8: bool = False) -> Arguments:
        names = OPS["moe_experts_infer"].arguments
        if self.dtype != "float8_e4m3fn":
            dense = {"shared_ids": None, "shared_b2": None}
            return of_one_pass(self.moe_experts_ext(fp8) | dense, names)
        layer = replace(self, dtype="bfloat16").moe_experts_ext(fp8=True, shared=False)
        data, scales = quant.quantise(layer["x"].astype(np.float64), quant.Rule(power_of_two=True))
        return of_one_pass(layer | {"x": data, "x_scales": scales.astype(np.float32)}, names)

    def moe_experts_infer_fp8(self) -> Arguments:
        return self.moe_experts_infer(fp8=True)

    def moe_limit_capacity(self) -> Arguments:
        return {"expert_ids": self.route(), "num_experts": self.experts, "capacity_factor": 0.6}

    def moe_limit_masked_capacity(self) -> Arguments:
        return self.moe_limit_capacity() | {
            "num_tokens": np.array([self.tokens * 3 // 4], np.int64)
        }
