"""Arguments for Transformer Engine's permutation."""

from __future__ import annotations

import numpy as np

from paddle_moe_ops._testing.reference import te_permute

from .sizes import Arguments, SampleSizes


class TePermuteSamples(SampleSizes):
    def te_permute_by_index(self) -> Arguments:
        size = self.tokens * self.k * 5 // 6
        return {"inp": self.rows(), "routing_map": self.route(), "num_out_tokens": size}

    def te_permute_by_mask(self) -> Arguments:
        mask = (self.route()[:, :, None] == np.arange(self.experts)).any(1)
        scales = self.scales()
        return {
            "inp": self.rows(),
            "routing_map": mask,
            "probs": self.normal(1, self.tokens, self.experts, dtype="float32"),
            "scale_inv": None if scales is None else scales.T.copy(),
            "tokens_per_expert": mask.sum(0).tolist(),
            "align_size": 3,
            "num_out_tokens": None,
        }

    def _mask_map(self) -> tuple[Arguments, int]:
        """The map with its offsets, and the number of rows."""
        rows, _, row_id_map, _, offsets, _ = te_permute.te_permute_by_mask(
            **self.te_permute_by_mask()
        )
        return {"row_id_map": row_id_map.astype(np.int32), "pad_offsets": offsets}, len(rows)

    def te_permute_by_map(self) -> Arguments:
        arguments, size = self._mask_map()
        scales = self.te_permute_by_mask()["scale_inv"]
        return arguments | {"out_grad": self.rows(), "scale_inv": scales, "num_out_tokens": size}

    def te_unpermute(self) -> Arguments:
        arguments, size = self._mask_map()
        rows = self.normal(0, size, self.hidden)
        return arguments | {"inp": rows, "restore_shape": [], "by_index": False}

    def te_unpermute_weighted(self) -> Arguments:
        return self.te_unpermute() | {"merging_probs": self.normal(1, self.tokens, self.experts)}

    def te_sort_chunks(self) -> Arguments:
        """Leaves some rows past the last chunk."""
        ends = np.sort(self.integers(1, 0, self.tokens + 1, self.experts, dtype="int64"))
        return {
            "inp": self.rows(),
            "split_sizes": np.diff(ends, prepend=0),
            "sorted_index": self._rng(2).permutation(self.experts).astype(np.int32),
            "probs": self.normal(3, self.tokens, dtype="float32"),
        }
