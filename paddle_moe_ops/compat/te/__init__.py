# Generated from ops.yaml by tools/generate.py. Do not edit.
# ruff: noqa: I001
"""Transformer Engine's permutation and router functions, on Paddle tensors."""

from ._permutation import Float8Tensor
from ._permutation import moe_permute
from ._permutation import moe_permute_and_pad_with_probs
from ._permutation import moe_permute_with_probs
from ._permutation import moe_sort_chunks_by_index
from ._permutation import moe_sort_chunks_by_index_with_probs
from ._permutation import moe_unpermute
from ._permutation import moe_unpermute_grad
from ._router import fused_compute_score_for_moe_aux_loss
from ._router import fused_moe_aux_loss
from ._router import fused_topk_with_score_function

__all__ = [
    "Float8Tensor",
    "fused_compute_score_for_moe_aux_loss",
    "fused_moe_aux_loss",
    "fused_topk_with_score_function",
    "moe_permute",
    "moe_permute_and_pad_with_probs",
    "moe_permute_with_probs",
    "moe_sort_chunks_by_index",
    "moe_sort_chunks_by_index_with_probs",
    "moe_unpermute",
    "moe_unpermute_grad",
]
