"""Transformer Engine's permutation and router functions, on Paddle tensors."""

from paddle_moe_ops._generated.te import *  # noqa: F403
from paddle_moe_ops._runtime import exports as _exports

from ._permutation import Float8Tensor as Float8Tensor
from ._permutation import moe_permute as moe_permute
from ._permutation import moe_permute_and_pad_with_probs as moe_permute_and_pad_with_probs
from ._permutation import moe_permute_with_probs as moe_permute_with_probs
from ._permutation import moe_sort_chunks_by_index as moe_sort_chunks_by_index
from ._permutation import moe_sort_chunks_by_index_with_probs as moe_sort_chunks_by_index_with_probs
from ._permutation import moe_unpermute as moe_unpermute
from ._permutation import moe_unpermute_grad as moe_unpermute_grad
from ._router import fused_compute_score_for_moe_aux_loss as fused_compute_score_for_moe_aux_loss
from ._router import fused_moe_aux_loss as fused_moe_aux_loss
from ._router import fused_topk_with_score_function as fused_topk_with_score_function

_exports.list_public_names(globals())
