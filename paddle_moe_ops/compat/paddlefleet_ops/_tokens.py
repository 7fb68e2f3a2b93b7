"""The ops that PaddleFleet took over from TokenDispatcherUtils, with the same signatures."""

from paddle_moe_ops.compat.TokenDispatcherUtils import (
    merge_subbatch_cast,
    tokens_unzip_gather,
    tokens_unzip_slice,
    tokens_unzip_stable,
    tokens_zip_prob,
    tokens_zip_prob_seq_subbatch,
    tokens_zip_unique_add,
    tokens_zip_unique_add_subbatch,
)

__all__ = [
    "merge_subbatch_cast",
    "tokens_unzip_gather",
    "tokens_unzip_slice",
    "tokens_unzip_stable",
    "tokens_zip_prob",
    "tokens_zip_prob_seq_subbatch",
    "tokens_zip_unique_add",
    "tokens_zip_unique_add_subbatch",
]
