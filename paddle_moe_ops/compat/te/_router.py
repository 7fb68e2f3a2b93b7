"""The three router functions."""

from __future__ import annotations

import paddle
from paddle import Tensor

from paddle_moe_ops._generated import te as _ops
from paddle_moe_ops._runtime.checks import Checker, is_tensor


def _is_bitmap(caller: str, routing_map_format: str | int) -> bool:
    if routing_map_format not in ("bytemap", "bitmap_u8", 0, 1):
        rule = "be 'bytemap' (0) or 'bitmap_u8' (1)"
        Checker(caller).refuse("routing_map_format", rule, routing_map_format, ValueError)
    return routing_map_format in ("bitmap_u8", 1)


def _store_ids(caller: str, ids: Tensor, buffer: Tensor) -> Tensor:
    check = Checker(caller)
    check.tensor("topk_indices", buffer)
    if buffer.dtype not in (paddle.int16, paddle.int32, paddle.int64):
        check.refuse("topk_indices", "have dtype int16, int32 or int64", str(buffer.dtype))
    if paddle.in_dynamic_mode():
        shapes = [list(ids.shape), [int(ids.size) // ids.shape[-1], ids.shape[-1]]]
        if list(buffer.shape) not in shapes:
            check.refuse("topk_indices", f"have shape [T, K] = {shapes[1]}", buffer, ValueError)
    return paddle.assign(ids.astype(buffer.dtype).reshape(buffer.shape), buffer)


def fused_topk_with_score_function(
    logits: Tensor,
    topk: int,
    use_pre_softmax: bool,
    num_groups: int | None,
    group_topk: int | None,
    scaling_factor: float | None,
    score_function: str,
    expert_bias: Tensor | None,
    routing_map_format: str | int = "bytemap",
    topk_indices: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Choose and weight each token's experts, in a column for every expert.

    | Mode | Ranked by | Weight of a chosen expert |
    |---|---|---|
    | softmax, pre | the softmax over E | that value |
    | softmax, post | the logits | the softmax over the K chosen |
    | sigmoid, sqrtsoftplus | s + bias | s / (sum of the chosen s + 1e-20); s if K is 1 |

    All arithmetic is float32. Ties go to the lower expert or group, and NaN ranks highest. The
    gradient reaches `logits`, with the choice held fixed.

    Args:
        logits: [..., E] float32, float16 or bfloat16.
        topk: K, from 1 to E.
        use_pre_softmax: Which softmax. The other score functions ignore it.
        num_groups: The number of equal groups of adjacent experts, or None.
        group_topk: How many groups a token may choose from, or None for no groups. It must divide
            K. A group's score is the sum of its best K / group_topk ranking values.
        scaling_factor: Multiplies the weights; None means 1.
        score_function: 'softmax', 'sigmoid' or 'sqrtsoftplus'.
        expert_bias: [E] float32 or None, and None with a softmax. It gets no gradient.
        routing_map_format: 'bytemap' or 'bitmap_u8'.
        topk_indices: A [T, K] integer tensor to write the chosen ids into, best first. It is then
            returned as routing_map.

    Returns:
        probs: In logits' shape and dtype; 0 where not chosen.
        routing_map: [..., E] bool, or as a bitmap [..., ceil(E / 8)] uint8, low bit first.
    """
    caller = "fused_topk_with_score_function"
    probs, routing_map, ids = _ops.te_topk(
        logits,
        expert_bias,
        topk,
        False if use_pre_softmax is None else use_pre_softmax,
        1.0 if scaling_factor is None else scaling_factor,
        score_function,
        _is_bitmap(caller, routing_map_format),
        num_groups,
        group_topk,
        caller,
    )
    return probs, routing_map if topk_indices is None else _store_ids(caller, ids, topk_indices)


def fused_compute_score_for_moe_aux_loss(
    logits: Tensor, topk: int, score_function: str, routing_map_format: str | int = "bytemap"
) -> tuple[Tensor, Tensor]:
    """Compute what the balancing loss needs: scores that add up to 1, and their plain top K.

    Args:
        logits: [..., E] float32, float16 or bfloat16. It gets the scores' gradient.
        topk: K, from 1 to E.
        score_function: 'softmax', 'sigmoid' or 'sqrtsoftplus'.
        routing_map_format: 'bytemap' or 'bitmap_u8'.

    Returns:
        routing_map: As in fused_topk_with_score_function.
        scores: [..., E] float32: the softmax, or s / (sum of all s + 1e-20).
    """
    caller = "fused_compute_score_for_moe_aux_loss"
    bitmap = _is_bitmap(caller, routing_map_format)
    return _ops.te_aux_scores(logits, topk, score_function, bitmap, caller)


def fused_moe_aux_loss(
    probs: Tensor,
    tokens_per_expert: Tensor,
    total_num_tokens: int | Tensor,
    num_experts: int,
    topk: int,
    coeff: float,
    deterministic: bool = False,
) -> Tensor:
    """Compute the balancing loss.

        loss = E * coeff / (K * total_num_tokens^2) * sum(tokens_per_expert * probs.sum(0))

    Args:
        probs: [T, C] float32, float16 or bfloat16, with C a multiple of E. It gets the gradient.
        tokens_per_expert: [C] int32, int64 or any float of 16 bits or more.
        total_num_tokens: An int, or one such element on probs' device. If it is 0, so is the loss.
        num_experts: E.
        topk: K.
        coeff: Multiplies the loss.
        deterministic: Ignored, since the result always is.

    Returns:
        loss: 0-dimensional, in probs' dtype.
    """
    tensor, number = (
        (total_num_tokens, 0) if is_tensor(total_num_tokens) else (None, total_num_tokens)
    )
    return _ops.te_aux_loss(
        probs, tokens_per_expert, tensor, number, num_experts, topk, coeff, "fused_moe_aux_loss"
    )[0]
