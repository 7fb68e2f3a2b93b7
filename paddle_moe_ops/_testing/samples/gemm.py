"""Arguments for the GEMMs. `hidden` is their K."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from paddle_moe_ops._testing.reference.arrays import Array
from paddle_moe_ops._testing.reference.quant import BLOCK, E4M3, fp8_weight_quant

from .quant import QuantSamples, blocks_in
from .sizes import Arguments


@dataclass(frozen=True)
class GemmSamples(QuantSamples):
    columns: int | None = None  # by default, K + 8
    sizes: tuple[int, ...] | None = None  # by default, random ones that leave a tail

    @property
    def _width(self) -> int:
        return self.hidden + 8 if self.columns is None else self.columns

    def _sizes(self, tail: bool = True) -> Array:
        if self.sizes is not None:
            return np.array(self.sizes, np.int64)
        rng = self._rng(70)
        shares = rng.random(self.experts) * (np.arange(self.experts) % 4 != 1)
        shares[-1] += 7 * self.crowded * shares.sum()
        return rng.multinomial(self.tokens - self.tokens // 9 * tail, shares / shares.sum())

    def _groups(self) -> Arguments:
        sizes = self._sizes().astype(np.int32 if self._flag(2) else np.int64)
        return {"group_sizes": sizes, "listed_sizes": []}

    def _weights(self, transposed: bool, dtype: str | None = None) -> Array:
        sizes = (self._width, self.hidden) if transposed else (self.hidden, self._width)
        return self.normal(1, len(self._sizes()), *sizes, dtype=dtype)

    def _added_to(self, arguments: Arguments, *shape: int) -> Arguments:
        arguments.pop("out_dtype", None)
        return arguments | {"out": self.normal(3, *shape, dtype="float32"), "accumulate": True}

    def _factors(self, stream: int, *shape: int) -> Array:
        return np.exp2(self.normal(stream, *shape, dtype="float32"))

    def _gemm(self) -> Arguments:
        transposed = self._flag(3)
        return {
            "x": self.rows(),
            "weight": self._weights(transposed),
            **self._groups(),
            "trans_weight": transposed,
        }

    def _bias(self, dtype: str | None = None) -> Arguments:
        return {"bias": self.normal(2, len(self._sizes()), self._width, dtype=dtype)}

    def grouped_matmul(self) -> Arguments:
        return self._gemm() | {"x_trains": True, "weight_trains": True}

    def grouped_linear(self) -> Arguments:
        return self.grouped_matmul() | self._bias()

    def grouped_linear_into(self) -> Arguments:
        return self._added_to(self._gemm() | self._bias(), self.tokens, self._width)

    def grouped_wgrad(self) -> Arguments:
        b = self.normal(1, self.tokens, self._width)
        return {"a": self.rows(), "b": b, **self._groups(), "out_dtype": None}

    def grouped_wgrad_into(self) -> Arguments:
        return self._added_to(self.grouped_wgrad(), len(self._sizes()), self.hidden, self._width)

    def batched_gemm(self) -> Arguments:
        form = self.seed % 3
        return {
            "lhs": self.rows(),
            "rhs": self.normal(1, self.tokens, self._width)
            if form == 2
            else self._weights(form == 1),
            "batch_sizes": self._sizes(tail=False).tolist(),
            "trans_lhs": form == 2,
            "trans_rhs": form == 1,
        }

    def _block_scaled(self) -> Arguments:
        blocks = blocks_in(self.hidden)
        return {
            "a": self.rows(),
            "a_scale": self._factors(4, blocks, self.tokens + 3),
            "b": self._weights(True, E4M3),
            "b_scale": self._factors(5, len(self._sizes()), blocks_in(self._width), blocks),
        }

    def fp8_grouped_linear(self) -> Arguments:
        others = {"a_scale_transposed": True, "out_dtype": None}
        return self._block_scaled() | self._bias("float32") | self._groups() | others

    def fp8_grouped_linear_into(self) -> Arguments:
        return self._added_to(self.fp8_grouped_linear(), self.tokens, self._width)

    def fp8_grouped_wgrad(self) -> Arguments:
        blocks = sum(map(blocks_in, self._sizes())) + 1
        return {
            "a": self.normal(0, self.hidden, blocks * BLOCK),
            "a_scale": self._factors(4, blocks, self.hidden),
            "b": self.normal(1, self._width, blocks * BLOCK, dtype=E4M3),
            "b_scale": self._factors(5, blocks, self._width + 1),
            **self._groups(),
            "out_dtype": None,
        }

    def fp8_grouped_wgrad_into(self) -> Arguments:
        return self._added_to(
            self.fp8_grouped_wgrad(), len(self._sizes()), self.hidden, self._width
        )

    def fp8_gemm(self) -> Arguments:
        blocks = blocks_in(self.hidden)
        a_runs, b_runs = self.seed % 3 != 1, self.seed % 3 != 2

        def scales(stream: int, rows: int, runs: bool) -> Array:
            return self._factors(stream, *((blocks, rows) if runs else (blocks_in(rows), blocks)))

        return {
            "a": self.normal(0, self.tokens, blocks * BLOCK),
            "a_decode_scale": scales(4, self.tokens, a_runs),
            "b": self.normal(1, self._width, blocks * BLOCK, dtype=E4M3),
            "b_decode_scale": scales(5, self._width, b_runs),
            "is_a_1d_scaled": a_runs,
            "is_b_1d_scaled": b_runs,
            "out_dtype": None,
        }

    def fp8_gemm_into(self) -> Arguments:
        return self._added_to(self.fp8_gemm(), self.tokens, self._width)

    def _labels(self) -> Arguments:
        experts = np.sort(self.integers(7, 0, len(self._sizes()), blocks_in(self.tokens)))
        labels = experts.repeat(BLOCK)[: self.tokens]
        labels[np.arange(self.tokens) % (3 * BLOCK) > 200] = -1
        out_dtype = "bfloat16" if self.dtype.startswith("float8") else self.dtype
        return {"m_indices": labels, "out": np.full((self.tokens, self._width), np.nan, out_dtype)}

    def labelled_gemm(self) -> Arguments:
        trans_b = self._flag(3)
        return {"a": self.rows(), "b": self._weights(trans_b), **self._labels(), "trans_b": trans_b}

    def fp8_labelled_gemm(self) -> Arguments:
        return self._block_scaled() | self._labels()

    def fp8_masked_gemm(self) -> Arguments:
        sizes = self._sizes()
        leading = len(sizes), int(sizes.max())
        return self._block_scaled() | {
            "a": self.normal(0, *leading, self.hidden),
            "a_scale": self._factors(4, blocks_in(self.hidden), *leading),
            "masked_m": sizes.astype(np.int32),
            "out": np.full((*leading, self._width), np.nan, "bfloat16"),
        }

    def fp8_grouped_quant(self) -> Arguments:
        return {
            "x": self.varied(0, self.tokens, self.hidden),
            **self._groups(),
            "recipe": "tensor" if self.seed % 2 else "block",
            "output_type": "e4m3",
            "rowwise": True,
            "columnwise": True,
        }

    def fp8_weight_quant(self) -> Arguments:
        count = len(self._sizes())
        weight = self.varied(0, count * self._width, self.hidden).reshape(
            count, self._width, self.hidden
        )
        return {"weight": weight, "recipe": "tensor" if self.seed % 2 else "block"}

    def fp8_weight_refresh(self) -> Arguments:
        arguments = self.fp8_weight_quant()
        weight = arguments["weight"]
        digests = np.zeros(fp8_weight_quant(weight, "block")[1].shape, np.int64)
        old = fp8_weight_quant(-3 * weight.astype(np.float64), arguments["recipe"])
        names = ("codes", "scales", "codes_t", "scales_t")
        return arguments | {"digests": digests, **dict(zip(names, old))}
