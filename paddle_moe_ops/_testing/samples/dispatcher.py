"""Arguments for moe_permute, moe_unpermute and the TokenDispatcherUtils ops."""

from __future__ import annotations

import numpy as np

from paddle_moe_ops._testing.reference import dispatcher
from paddle_moe_ops._testing.reference.arrays import Array

from .sizes import Arguments, SampleSizes

_ALIGNMENT = 3


class DispatcherSamples(SampleSizes):
    def _counts(self) -> list[int]:
        """The first is higher than the real count."""
        counts = np.bincount(self.route().ravel() + 1, minlength=self.experts + 1)[1:]
        return [int(counts[0]) + 2 * bool(self.tokens), *counts[1:].tolist()]

    def _routed(self) -> Arguments:
        probs = self.normal(1, self.tokens, self.k, dtype="float32")
        return {
            "expert_routemap_topk": self.route(),
            "expert_prob_topk": probs,
            "num_experts": self.experts,
        }

    def _layout(self) -> tuple[Array, int]:
        """The rowmap, and the number of rows."""
        arguments: Arguments = self.moe_permute() | {"do_gather": False}
        _, rowmap, row_probs, *_ = dispatcher.moe_permute(**arguments)
        return rowmap.astype(np.int32), len(row_probs)

    def _by_rowmap(self) -> Arguments:
        return {"zipped_expertwise_rowmap": self._layout()[0], "num_experts": self.experts}

    def _zip(self, rows: str, probs: str, probs_dtype: str) -> Arguments:
        size = self._layout()[1]
        return self._by_rowmap() | {
            rows: self.normal(0, size, self.hidden),
            probs: self.normal(1, size, dtype=probs_dtype),
            "total_zipped_tokens": self.tokens,
        }

    def moe_permute(self) -> Arguments:
        return self._routed() | {
            "hidden_states": self.rows(),
            "scale": self.scales(),
            "tokens_per_expert": self._counts(),
            "padding_alignment": _ALIGNMENT,
            "do_gather": True,
            "using_ue8m0_scale": False,
            "return_expert_indices": True,
            "override_buffer_size": -1,
        }

    def moe_unpermute(self) -> Arguments:
        arguments = self._zip("hidden_states_unzipped", "token_prob_unzipped", "float32")
        return arguments | {"expert_routemap_topk": self.route()}

    moe_unpermute_weighted = moe_unpermute

    def tokens_unzip_stable(self) -> Arguments:
        return self._routed() | {
            "x": self.rows(),
            "xscale": self.scales(),
            "topk": self.k,
            "tokens_per_expert": self._counts(),
            "padding_multiplex": _ALIGNMENT,
            "fill_output": True,
        }

    def tokens_unzip(self) -> Arguments:
        size = self.tokens * self.k + 2
        return self._routed() | {
            "x": self.rows(),
            "total_unzipped_tokens_num": size,
            "topk": self.k,
        }

    def tokens_guided_unzip(self) -> Arguments:
        return self._by_rowmap() | {"x": self.rows(), "total_unzipped_token_num": self._layout()[1]}

    def probs_topk_guided_unzip(self) -> Arguments:
        return self._by_rowmap() | {
            "probs_topk": self.normal(0, self.tokens, self.k),
            "expert_routemap_topk": self.route(),
            "total_unzipped_token_num": self._layout()[1],
            "topk": self.k,
        }

    def tokens_unzip_gather(self) -> Arguments:
        return {
            "x": self.rows(),
            "x_scale": self.scales(),
            "zipped_expertwise_rowmap": self._layout()[0],
            "expert_id": self.experts // 2,
            "tokens_per_expert": self._counts(),
            "padding_multiplex": _ALIGNMENT,
        }

    def regroup_tokens(self) -> Arguments:
        ids = self.route()[:, 0].copy()
        return {
            "x": self.rows(),
            "dout": self.normal(1, self.tokens, self.hidden + 3),
            "expert_idx": ids,
            "expert_num": self.experts,
            "token_max_per_expert": int(np.bincount(ids[ids >= 0], minlength=1).max()),
        }

    def tokens_zip(self) -> Arguments:
        arguments = self._zip("unzipped_tokens", "unzipped_token_probs", self.dtype)
        return arguments | {"expert_routemap_topk": self.route()}

    def tokens_weighted_zip(self) -> Arguments:
        return self._zip("unzipped_tokens", "unzipped_token_probs", "float32")

    def tokens_zip_unique_add(self) -> Arguments:
        """Has repeated and skipped indices, and spare rows."""
        total, each = self.tokens + 1, self.tokens // 3 + 2
        totals = self.normal(0, total, self.hidden)
        return {
            "x_zipped": [totals[first : first + each] for first in range(0, total, each)],
            "x_unzipped": self.normal(1, self.tokens + 2, self.hidden, dtype="bfloat16"),
            "idx_unzipped": self.integers(2, -2, total, self.tokens, dtype="int64"),
            "zipped_rows": total,
            "subbatch_rows": each,
        }

    def _zip_prob(self, cuts: Array) -> Arguments:
        rowmap, size = self._layout()
        return {
            "unzipped_prob": np.split(self.normal(0, size), cuts),
            "zipped_expertwise_rowmap": rowmap,
            "dispatched_indices": self.route(),
        }

    def tokens_zip_prob(self) -> Arguments:
        return self._zip_prob(
            np.cumsum(-(-np.array(self._counts()) // _ALIGNMENT) * _ALIGNMENT)[:-1]
        )

    def tokens_zip_prob_seq_subbatch(self) -> Arguments:
        each = self.tokens // 2 + 1
        return self._zip_prob(np.arange(each, self._layout()[1], each)) | {"subbatch_rows": each}

    def tokens_unzip_slice(self) -> Arguments:
        size = self._layout()[1]
        bounds = {"start_idx": size // 4, "end_idx": size - size // 5, "num_tokens": self.tokens}
        return self._by_rowmap() | {"total_unzipped_rows": size} | bounds

    def merge_subbatch_cast(self) -> Arguments:
        return {"x": np.split(self.rows(), [self.tokens // 3] * 2), "dtype": "bfloat16"}

    def _multihot(self) -> Arguments:
        """Has repeated ids, and ids out of range."""
        ids = self.integers(0, -2, self.experts + 1, self.tokens, self.k)
        return {
            "expert_routemap_topk": ids,
            "seqlen": self.tokens,
            "topk": self.k,
            "num_experts": self.experts,
        }

    def fused_topk_to_multihot(self) -> Arguments:
        probs = self.normal(1, self.tokens, self.k, dtype="float32")
        return self._multihot() | {"expert_probability_topk": probs}

    def fused_multihot_prob_backto_topk(self) -> Arguments:
        probs = self.normal(1, self.tokens, self.experts)
        return self._multihot() | {"expert_probability_multihot": probs}
