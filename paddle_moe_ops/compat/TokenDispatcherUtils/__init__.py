"""The token dispatcher's custom ops, as DeepSeek-V3 training code calls them."""

from paddle_moe_ops._generated.token_dispatcher import *  # noqa: F403
from paddle_moe_ops._runtime import exports as _exports

from ._wrappers import fused_topk_to_multihot as fused_topk_to_multihot
from ._wrappers import tokens_unzip_slice as tokens_unzip_slice
from ._wrappers import tokens_zip_prob_seq_subbatch as tokens_zip_prob_seq_subbatch
from ._wrappers import tokens_zip_unique_add as tokens_zip_unique_add
from ._wrappers import tokens_zip_unique_add_subbatch as tokens_zip_unique_add_subbatch

_exports.list_public_names(globals())
