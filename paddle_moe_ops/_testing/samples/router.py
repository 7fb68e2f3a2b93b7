"""Arguments for the routers and their balancing losses."""

from __future__ import annotations

import numpy as np

from .sizes import Arguments, SampleSizes


class RouterSamples(SampleSizes):
    def _logits(self) -> Arguments:
        return {"logits": self.scores(0, self.dtype), "score_function": "sigmoid"}

    def moe_route(self) -> Arguments:
        grouped = self.experts % 4 == 0 and self.k <= self.experts // 2
        return self._logits() | {
            "bias": self.normal(1, self.experts, dtype="float32") / np.float32(4),
            "k": self.k,
            "normalize": True,
            "norm_min": 2.0**-23,
            "scaling_factor": 2.5,
            "num_groups": 4 if grouped else 1,
            "group_topk": 2 if grouped else None,
            "group_score_k": 2,
        }

    def moe_sequence_aux_loss(self) -> Arguments:
        logits = self.normal(0, 2, self.tokens, self.experts)
        return {"logits": logits, "k": self.k, "score_function": "sigmoid", "coeff": 64.0}

    def moe_router_infer(self) -> Arguments:
        """x @ weight is exact in float32, so that a sum's order cannot change a choice."""
        x = np.round(8 * self.normal(0, self.tokens, self.hidden, dtype="float32")) / 8
        weight = self.normal(2, self.hidden, self.experts, dtype="float32") / self.hidden**0.5
        logit_bias = self.normal(3, self.experts, dtype="float32") / np.float32(4)
        logit_bias[-1] += 3 * self.crowded
        return {name: value for name, value in self.moe_route().items() if name != "logits"} | {
            "x": x.astype(self.dtype),
            "weight": np.round(1024 * weight) / np.float32(1024),
            "logit_bias": logit_bias,
            "rank_by_logits": False,
            "loss_coeff": 64.0,
            "sequence_loss": False,
        }

    def moe_router_infer_ext(self) -> Arguments:
        gate_weight = self.normal(5, self.hidden, 1, dtype="float32") / self.hidden**0.5
        mask = self.integers(6, 0, 4, self.tokens, dtype="int64")
        added = {"gate_weight": gate_weight.astype(np.float32), "mask": mask, "keep_logits": True}
        return self.moe_router_infer() | added | {"z_loss_coeff": 0.125}

    def moe_router(self) -> Arguments:
        load = self.integers(4, 0, 100, self.experts, dtype="int64")
        return self.moe_router_infer() | {"load": load, "x_trains": True, "weight_trains": True}

    def moe_update_bias(self) -> Arguments:
        load = self.integers(1, 0, self.tokens + 1, self.experts, dtype="int64")
        return {"bias": self.normal(0, self.experts), "load": load, "rate": 0.25}

    def te_topk(self) -> Arguments:
        return self._logits() | {
            "expert_bias": None,
            "topk": self.k,
            "use_pre_softmax": True,
            "scaling_factor": 1.25,
            "score_function": "softmax",
            "bitmap": False,
            "num_groups": None,
            "group_topk": None,
        }

    def te_aux_scores(self) -> Arguments:
        return self._logits() | {"topk": self.k, "score_function": "sqrtsoftplus", "bitmap": True}

    def te_aux_loss(self) -> Arguments:
        return {
            "probs": self._rng(0).random((self.tokens, 2 * self.experts)).astype(self.dtype),
            "tokens_per_expert": self.integers(1, 0, self.tokens + 1, 2 * self.experts),
            "total_num_tokens_tensor": None,
            "total_num_tokens": self.tokens,
            "num_experts": self.experts,
            "topk": self.k,
            "coeff": 0.5,
        }
