"""Arguments for the quantising and SwiGLU ops."""

from __future__ import annotations

import numpy as np

from paddle_moe_ops._testing.reference.arrays import Array
from paddle_moe_ops._testing.reference.quant import BLOCK, E4M3

from .ernie import ErnieSamples
from .sizes import Arguments


def blocks_in(size: int) -> int:
    return -(-size // BLOCK)


_CLAMP = 1 + 2**-12  # no 16-bit value lies on it, where the slope jumps


class QuantSamples(ErnieSamples):
    def varied(self, stream: int, rows: int, columns: int) -> Array:
        """Rows and columns differ in magnitude, so that a scale in the wrong place shows."""
        by_row, by_column = (2 ** self._rng(stream + 50).uniform(-3, 3, n) for n in (rows, columns))
        values = self.normal(stream, rows, columns, dtype="float64") * by_row[:, None] * by_column
        return np.asarray(values).astype(self.dtype)

    def _flag(self, stream: int) -> bool:
        return bool(self._rng(60 + stream).integers(2))

    def _fp8_rows(self, rows: int, scale_name: str) -> Arguments:
        scales = 2 ** self.normal(1, rows + 3, blocks_in(self.hidden), dtype="float32")
        return {"x": self.normal(0, rows, self.hidden), scale_name: scales}

    def _old_flags(self) -> Arguments:
        return {"padding_last_dim_to_8x": self._flag(0), "using_pow2_scaling": self._flag(1)}

    def fp8_quant_blockwise(self) -> Arguments:
        return {
            "x": self.varied(0, self.tokens, self.hidden),
            "epsilon": 0.0,
            "input_transpose": False,
            "output_scale_transpose": self._flag(0),
            "return_transpose_only": False,
            "using_pow2_scale": self._flag(1),
            "using_ue8m0_scale": self.seed % 3 == 1,
            "quant_method": "1x128",
            "output_type": "e4m3",
        }

    def fused_act_quant(self) -> Arguments:
        return self._old_flags() | {
            "x": self.varied(0, self.tokens, self.hidden),
            "transpose_output": self._flag(2),
        }

    def fused_act_dequant(self) -> Arguments:
        return self._fp8_rows(self.tokens, "x_scale")

    def act_dequant(self) -> Arguments:
        return self._fp8_rows(self.tokens, "xscale")

    def fused_act_dequant_transpose_act_quant(self) -> Arguments:
        return self.act_dequant() | self._old_flags()

    def fused_stack_quant(self) -> Arguments:
        shape = BLOCK * blocks_in(self.tokens // 2), BLOCK * blocks_in(self.hidden)
        return {"x": [self.varied(i, *shape) for i in range(min(self.k, 3))]}

    def fused_stack_transpose_quant(self) -> Arguments:
        return self.fused_stack_quant() | {"transpose": True}

    def stack_quant(self) -> Arguments:
        return self.fused_stack_quant() | {
            "transpose": self._flag(0),
            "using_pow2_scaling": self._flag(1),
            "using_ue8m0_scale": self.seed % 3 == 1,
            "output_scale_transpose": self._flag(2),
        }

    def transpose_split_quant(self) -> Arguments:
        """The tensors to fill start as NaN."""
        blocks = np.bincount(
            self.integers(2, 0, self.experts, blocks_in(self.tokens)), minlength=self.experts
        )
        rows = BLOCK * blocks_in(self.tokens)
        plain = {"x": self.varied(0, rows, self.hidden), "input_scales": None}
        return (self._fp8_rows(rows, "input_scales") if self.dtype == E4M3 else plain) | {
            "outs": [np.full((self.hidden, BLOCK * n), np.nan, E4M3) for n in blocks],
            "scales": [np.full((n, self.hidden), np.nan, np.float32) for n in blocks],
            "pow_2_scales": self._flag(0),
            "wlch": False,
        }

    def moe_gate_dispatch_and_quant(self) -> Arguments:
        x = self.varied(0, self.tokens, BLOCK * blocks_in(self.hidden))
        return self._gate() | {
            "x": x,
            "use_pad": self.seed % 2 == 0,
            "use_pow2_scale": self._flag(0),
        }

    def swiglu(self) -> Arguments:
        return {"x": self.normal(0, self.tokens, 2 * self.hidden)}

    def weighted_swiglu(self) -> Arguments:
        return self.swiglu() | {"prob": self.normal(1, self.tokens, dtype="float32")}

    def clamped_swiglu(self) -> Arguments:
        form = {"activation": "gpt_oss" if self._flag(0) else "swiglu", "alpha": 1.702}
        return self.weighted_swiglu() | {"clamp_value": _CLAMP} | form

    def clamped_swiglu_bwd(self) -> Arguments:
        out_grad = self.normal(2, self.tokens, self.hidden)
        return self.clamped_swiglu() | {"out_grad": out_grad, "recompute": self.seed % 2 == 0}

    def clamped_swiglu_quant(self) -> Arguments:
        flags = {"using_pow2_scaling": self._flag(0), "use_ue8m0": self.seed % 3 == 1}
        return self.weighted_swiglu() | {"clamp_value": _CLAMP} | flags

    def fused_spaq(self) -> Arguments:
        return self.weighted_swiglu() | {"using_pow2_scaling": self._flag(0)}

    fused_weighted_swiglu_act_quant = fused_spaq

    def fused_swiglu_act_quant(self) -> Arguments:
        inputs = {"x": self.rows(), "y": self.varied(1, self.tokens, self.hidden)}
        flags = {"transpose_output": self._flag(2), "to_e4m3": self.seed % 2 == 0}
        return (
            (self.swiglu() | {"y": None} if self.seed % 3 else inputs) | self._old_flags() | flags
        )

    def swiglu_probs_bwd(self) -> Arguments:
        o1, probs = self.weighted_swiglu().values()
        return {
            "o1": o1,
            "do2_s": self.normal(2, self.tokens, self.hidden),
            "unzipped_probs": probs,
        }

    swiglu_probs_bwd_in_place = fused_swiglu_weighted_bwd = swiglu_probs_bwd
