"""The ops that take or return something besides plain tensors."""

from __future__ import annotations

from collections.abc import Sequence

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import token_dispatcher as _ops
from paddle_moe_ops._runtime import buffers
from paddle_moe_ops._runtime.checks import Checker


def _add_in_place(
    caller: str, pieces: Sequence[Tensor], rows: Tensor, index: Tensor, total: int, each: int
) -> list[Tensor]:
    results = _ops.tokens_zip_unique_add(pieces, rows, index, total, each, caller)
    return buffers.updated(pieces, results)


def tokens_zip_unique_add(
    x_zipped: Tensor, x_unzipped: Tensor, idx_unzipped: Tensor, zipped_rows: int
) -> Tensor:
    """Add rows to their tokens, in place.

    Despite the name, an index may repeat. Rows are added in order, each in float32 and then rounded
    to x_zipped's dtype.

    Args:
        x_zipped: [T, H] float32 or bfloat16, or [0, H] to start from new zeros.
        x_unzipped: [n or more, H] bfloat16, or float32 if x_zipped is. Further rows are ignored.
        idx_unzipped: [n] int64, each row's token. A negative one skips the row.
        zipped_rows: T. If it is 0 or less, x_zipped is returned as it is.

    Returns:
        totals: x_zipped, or the new tensor.
    """
    caller = "tokens_zip_unique_add"
    check = Checker(caller)
    check.tensor("x_zipped", x_zipped)
    check.tensor("x_unzipped", x_unzipped)
    zipped_rows = check.integer("zipped_rows", zipped_rows)
    if zipped_rows <= 0:
        return x_zipped
    if x_zipped.ndim == 2 and x_zipped.shape[0] == 0:
        if zipped_rows >= 2**31:
            check.refuse("zipped_rows", "be below 2^31", zipped_rows, ValueError)
        x_zipped = buffers.zeros(
            [zipped_rows, x_zipped.shape[1]], x_zipped.dtype, beside=x_unzipped
        )
    return _add_in_place(caller, [x_zipped], x_unzipped, idx_unzipped, zipped_rows, 0)[0]


def tokens_zip_unique_add_subbatch(
    x_zipped: Sequence[Tensor],
    x_unzipped: Tensor,
    idx_unzipped: Tensor,
    zipped_rows: int,
    subbatch_rows: int,
) -> list[Tensor]:
    """`tokens_zip_unique_add` for tokens that are held in pieces.

    Args:
        x_zipped: ceil(T / b) tensors of [b, H], where the last has the remaining rows.
        x_unzipped: As in tokens_zip_unique_add.
        idx_unzipped: As in tokens_zip_unique_add. Token t is row t % b of piece t // b.
        zipped_rows: T. If it is 0 or less, x_zipped is returned as it is.
        subbatch_rows: b. It means T if it is more than that, or 0 or less.

    Returns:
        totals: A list of the same pieces.
    """
    caller = "tokens_zip_unique_add_subbatch"
    if (
        isinstance(x_zipped, (list, tuple))
        and Checker(caller).integer("zipped_rows", zipped_rows) <= 0
    ):
        return list(x_zipped)
    return _add_in_place(caller, x_zipped, x_unzipped, idx_unzipped, zipped_rows, subbatch_rows)


def tokens_zip_prob_seq_subbatch(
    unzipped_prob: Sequence[Tensor],
    zipped_expertwise_rowmap: Tensor,
    dispatched_indices: Tensor,
    subbatch_rows: int,
) -> Tensor:
    """`tokens_zip_prob` for values that are cut every `subbatch_rows` rows, whatever the expert.

    Args:
        unzipped_prob: Tensors of [n] or [n, 1], all float32 or all bfloat16; none if there are no
            rows.
        zipped_expertwise_rowmap: [T, E] int32, the row of each (token, expert), or -1.
        dispatched_indices: [T, K] int32 experts; -1 for an unused slot.
        subbatch_rows: The n of every piece but the last, which may have fewer.

    Returns:
        probs: [T, K], the value of each slot's row, or 0.
    """
    if isinstance(unzipped_prob, (list, tuple)) and not unzipped_prob:
        unzipped_prob = [paddle.zeros([0], "float32")]
    return _ops.tokens_zip_prob_seq_subbatch(
        unzipped_prob, zipped_expertwise_rowmap, dispatched_indices, subbatch_rows
    )


def tokens_unzip_slice(
    x: Tensor,
    zipped_expertwise_rowmap: Tensor,
    num_experts: int,
    total_unzipped_rows: int,
    start_idx: int,
    end_idx: int,
) -> Tensor:
    """List the token of each row in [start_idx, end_idx).

    Args:
        x: [T, ...] of any dtype. Only T is used.
        zipped_expertwise_rowmap: [T, E] int32, the row of each (token, expert), or -1.
        num_experts: E.
        total_unzipped_rows: The number of rows, U.
        start_idx: The first row.
        end_idx: One past the last row. It may exceed U.

    Returns:
        row_tokens: [U] int64. Element i is the token of row start_idx + i; all others are -1.
    """
    check = Checker("tokens_unzip_slice")
    check.tensor("x", x)
    if x.ndim == 0:
        check.refuse("x", "have shape [T, ...]", x, ValueError)
    tokens = x.shape[0] if isinstance(x.shape[0], int) and x.shape[0] >= 0 else None
    return _ops.tokens_unzip_slice(
        zipped_expertwise_rowmap, num_experts, total_unzipped_rows, start_idx, end_idx, tokens
    )


def fused_topk_to_multihot(
    expert_routemap_topk: Tensor,
    expert_probability_topk: Tensor | None,
    seqlen: int,
    topk: int,
    num_experts: int,
) -> list[Tensor | None]:
    """Turn each token's slots into a column for every expert.

    Args:
        expert_routemap_topk: [T, K] int32. An id outside [0, E) is unused. If one repeats, its last
            slot wins.
        expert_probability_topk: [T, K] float32, or None.
        seqlen: T.
        topk: K.
        num_experts: E.

    Returns:
        hot: [T, E] int32, 1 where the token names the expert, else 0.
        hot_probs: [T, E] float32, 0 where hot is; None without probabilities.
    """
    hot, hot_probs = _ops.fused_topk_to_multihot(
        expert_routemap_topk, expert_probability_topk, seqlen, topk, num_experts
    )
    return [hot, None if expert_probability_topk is None else hot_probs]
