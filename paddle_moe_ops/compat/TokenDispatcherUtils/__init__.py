# Generated from ops.yaml by tools/generate.py. Do not edit.
# ruff: noqa: I001
"""The token dispatcher's custom ops, as DeepSeek-V3 training code calls them."""

from ._ops import fused_multihot_prob_backto_topk
from ._ops import merge_subbatch_cast
from ._ops import probs_topk_guided_unzip
from ._ops import regroup_tokens
from ._ops import tokens_guided_unzip
from ._ops import tokens_unzip
from ._ops import tokens_unzip_gather
from ._ops import tokens_unzip_stable
from ._ops import tokens_weighted_zip
from ._ops import tokens_zip
from ._ops import tokens_zip_prob
from ._wrappers import fused_topk_to_multihot
from ._wrappers import tokens_unzip_slice
from ._wrappers import tokens_zip_prob_seq_subbatch
from ._wrappers import tokens_zip_unique_add
from ._wrappers import tokens_zip_unique_add_subbatch

__all__ = [
    "fused_multihot_prob_backto_topk",
    "fused_topk_to_multihot",
    "merge_subbatch_cast",
    "probs_topk_guided_unzip",
    "regroup_tokens",
    "tokens_guided_unzip",
    "tokens_unzip",
    "tokens_unzip_gather",
    "tokens_unzip_slice",
    "tokens_unzip_stable",
    "tokens_weighted_zip",
    "tokens_zip",
    "tokens_zip_prob",
    "tokens_zip_prob_seq_subbatch",
    "tokens_zip_unique_add",
    "tokens_zip_unique_add_subbatch",
]
