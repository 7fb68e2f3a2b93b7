"""Arguments for ERNIE's ops."""

from __future__ import annotations

import numpy as np

from .sizes import Arguments, SampleSizes


class ErnieSamples(SampleSizes):
    @property
    def capacity(self) -> int:
        """The mean load, so that some experts drop pairs and others are padded."""
        return self.tokens * self.k // self.experts

    def _gate(self) -> Arguments:
        return {
            "x": self.normal(0, self.tokens, self.hidden),
            "gate_logits": self.scores(1, "float32"),
            "corr_bias": self.normal(2, self.experts, dtype="float32") / np.float32(4),
            "k": self.k,
            "capacity": self.capacity,
        }

    def moe_gate_dispatch(self) -> Arguments:
        return self._gate() | {"use_pad": True}

    def moe_gate_dispatch_permute(self) -> Arguments:
        return self._gate() | {"world_size": 1 if self.experts % 2 else 2}

    def moe_gate_dispatch_partial_nosoftmaxtopk(self) -> Arguments:
        return {
            "x": self.normal(0, self.tokens, self.hidden),
            "combine_weights": self.normal(1, self.tokens, self.k, dtype="float32"),
            "expert_id": self.integers(2, -1, self.experts + 1, self.tokens, self.k),
            "k": self.k,
            "capacity": self.capacity,
            "num_experts": self.experts,
            "use_pad": False,
            "expert_start_index": self.experts // 3,
            "expert_end_index": self.experts - self.experts // 4,
            "reverse_token_drop": False,
        }

    def moe_combine(self) -> Arguments:
        """Has dropped pairs, unused rows and shared rows."""
        rows = self.tokens * self.k + 2
        weights = self.normal(1, self.tokens, self.k)
        weights[self.integers(2, 0, 5, self.tokens, self.k) == 0] = 0
        return {
            "x": self.normal(0, rows, self.hidden),
            "combine_weights": weights,
            "scatter_index": self.integers(3, 0, rows, self.tokens, self.k),
        }

    def moe_combine_no_weight(self) -> Arguments:
        arguments = self.moe_combine()
        arguments["combine_weight"] = arguments.pop("combine_weights")
        return arguments | {"epsilon": 0.25}

    def cal_aux_loss(self) -> Arguments:
        return {
            "gate_prob": self._rng(0).random((self.tokens, self.experts)).astype(self.dtype),
            "dispatch_mask": self.integers(1, 0, self.capacity + 2, self.experts, dtype="int64"),
            "tokens_mask": None,
            "dispatch_tokens_mask": None,
            "num_experts": self.experts,
            "use_group": True,
            "moe_k": self.k,
            "clip_min": 0.5,
        }

    def fused_rms_norm_ext(self) -> Arguments:
        x = self.normal(0, self.tokens, self.hidden)
        return {"x": x, "scale": self.normal(1, self.hidden), "epsilon": 0.5}

    def expand_modality_expert_id(self) -> Arguments:
        return {
            "expert_id": self.integers(0, 0, self.experts, self.tokens, self.k, dtype=self.dtype),
            "num_expert_per_modality": 3,
            "group_size": self.experts,
            "modality_offset": 1,
            "is_group_expert": True,
        }

    def build_src_rank_and_local_expert_id(self) -> Arguments:
        counts = self.integers(0, 0, self.capacity + 2, self.experts, dtype=self.dtype)
        return {
            "expert_num_global_tensor": counts,
            "expert_num_global": counts.tolist(),
            "num_local_experts": 3,
        }

    def int_bincount(self) -> Arguments:
        x = self.integers(0, -3, self.experts + 2, self.tokens, self.k, dtype=self.dtype)
        return {"x": x, "low": -1, "high": self.experts, "dtype": None}
