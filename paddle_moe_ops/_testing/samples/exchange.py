"""Arguments for the ops on either side of the token exchange."""

from __future__ import annotations

import math

import numpy as np

from paddle_moe_ops._testing.reference import exchange

from .sizes import Arguments, SampleSizes


class ExchangeSamples(SampleSizes):
    @property
    def _ranks(self) -> int:
        return self.experts // math.gcd(self.experts, 6)

    def exchange_layout(self) -> Arguments:
        ids = self.route().astype(self.dtype)
        return {"topk_idx": ids, "num_experts": self.experts, "num_ranks": self._ranks}

    def exchange_pack(self) -> Arguments:
        """Every other rank gets a spare row."""
        ids = self.route().astype("int32" if self.seed % 2 else "int64")
        counts, _, in_rank = exchange.exchange_layout(ids, self.experts, self._ranks)
        return {
            "x": self.rows(),
            "x_scales": self.scales(),
            "is_token_in_rank": in_rank,
            "topk_idx": ids,
            "topk_weights": self.normal(1, *ids.shape, dtype="float32"),
            "num_tokens_per_rank": (counts + np.arange(self._ranks) % 2).tolist(),
            "experts_per_rank": self.experts // self._ranks,
        }

    def exchange_sum(self) -> Arguments:
        rows, *_, rowmap = exchange.exchange_pack(**self.exchange_pack())
        return {
            "rows": self.normal(2, *rows.shape),
            "rowmap": rowmap.astype(np.int32),
            "out": self.rows(),
        }
