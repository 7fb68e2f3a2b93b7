"""Paddle's permute and unpermute, whose results depend on their flags."""

from __future__ import annotations

from collections.abc import Sequence

from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops
from paddle_moe_ops._runtime.checks import Checker
from paddle_moe_ops._runtime.fallback import may_replace_paddles


@may_replace_paddles
def moe_permute(
    hidden_states: Tensor,
    scale: Tensor | None,
    expert_routemap_topk: Tensor,
    expert_prob_topk: Tensor,
    num_experts: int,
    tokens_per_expert: Sequence[int] | None,
    padding_alignment: int,
    do_gather: bool = True,
    using_ue8m0_scale: bool = False,
    return_expert_indices: bool = False,
    override_buffer_size: int = -1,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """Copy each token to a row of each of its experts, dropping none.

    Rows are ordered by expert and then by token. Each expert's rows are padded to a multiple of
    `padding_alignment`, so an empty expert takes none. Pads are 0 in rows, probabilities and
    scales. Gradients reach `expert_prob_topk` and, unless it is float8, `hidden_states`.

    Args:
        hidden_states: [T, H] float32, float16, bfloat16, float8_e4m3fn or float8_e5m2.
        scale: [T or more, W] float32 for float8 rows, else None. It is only copied, so any W works.
        expert_routemap_topk: [T, K] int32 experts, each at most once in a row; -1 for an unused
            slot.
        expert_prob_topk: [T, K] float32. An unused slot's value is ignored.
        num_experts: The experts on this rank, E.
        tokens_per_expert: E counts without padding. One above the real count only makes more pads.
        padding_alignment: In rows; any number from 1.
        do_gather: Whether to copy the rows and their scales.
        using_ue8m0_scale: Whether scale is packed instead, as int32.
        return_expert_indices: Whether to return row_experts.
        override_buffer_size: If not -1, the number of rows U. The experts' tokens are then counted
            on the device, tokens_per_expert is ignored, and the spare rows at the end are pads.
        name: Ignored.

    Returns:
        rows: [U, H], not multiplied by the probabilities; [0, H] without do_gather.
        rowmap: [T, E] int32, the row of each (token, expert), or -1.
        row_probs: [U] float32.
        row_scales: [U, scale's width]; [0] without scale or do_gather.
        row_experts: [U] int32, each row's expert; -1 on pads. Only with return_expert_indices.
    """
    outputs = _ops.moe_permute(
        hidden_states,
        scale,
        expert_routemap_topk,
        expert_prob_topk,
        num_experts,
        [] if tokens_per_expert is None else tokens_per_expert,
        padding_alignment,
        do_gather,
        using_ue8m0_scale,
        return_expert_indices,
        override_buffer_size,
    )
    return outputs if return_expert_indices else outputs[:4]


@may_replace_paddles
def moe_unpermute(
    hidden_states_unzipped: Tensor,
    zipped_expertwise_rowmap: Tensor,
    expert_routemap_topk: Tensor,
    token_prob_unzipped: Tensor,
    total_zipped_tokens: int,
    num_experts: int,
    using_mix_precision: bool = True,
    using_weighted_combine: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Sum each token's rows, and give each of its slots the probability of its row.

    The sum runs over the experts in ascending order, in float32, and is rounded once. Unweighted, a
    token's only row is copied bit for bit. Gradients reach `hidden_states_unzipped` and
    `token_prob_unzipped`.

    Args:
        hidden_states_unzipped: [U, H] float32, float16 or bfloat16. Pads are never read.
        zipped_expertwise_rowmap: [T, E] int32, from moe_permute.
        expert_routemap_topk: [T, K] int32, as given to moe_permute.
        token_prob_unzipped: [U] or [U, 1] float32.
        total_zipped_tokens: T.
        num_experts: E.
        using_mix_precision: Ignored.
        using_weighted_combine: Whether to multiply each row by its probability.
        name: Ignored.

    Returns:
        tokens: [T, H]; 0 for a token with no row.
        probs: [T, K] float32; 0 for an unused slot.
    """
    weighted = Checker("moe_unpermute").flag("using_weighted_combine", using_weighted_combine)
    return (_ops.moe_unpermute_weighted if weighted else _ops.moe_unpermute)(
        hidden_states_unzipped,
        zipped_expertwise_rowmap,
        expert_routemap_topk,
        token_prob_unzipped,
        total_zipped_tokens,
        num_experts,
        "moe_unpermute",
    )
