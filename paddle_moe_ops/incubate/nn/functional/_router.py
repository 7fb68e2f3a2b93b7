"""The router's balancing loss, without the counts that its gradient keeps."""

from __future__ import annotations

from paddle import Tensor

from paddle_moe_ops._generated import functional as _ops


def moe_sequence_aux_loss(
    logits: Tensor, k: int, *, score_function: str = "sigmoid", coeff: float = 1e-4
) -> Tensor:
    """Compute DeepSeek-V3's sequence-wise balancing loss.

        s    = score_function(logits), divided by its sum over the experts
        f    = E / (k * L) * the number of a sequence's tokens whose k largest s hold the expert
        loss = coeff * mean over sequences of sum(f * mean of s over the sequence)

    The choice uses no bias and no groups. Only the mean of s passes gradient. With no tokens the
    loss is 0.

    Args:
        logits: [..., L, E] float32, float16 or bfloat16, for sequences of L tokens.
        k: Choices per token, from 1 to E.
        score_function: As in moe_route.
        coeff: Multiplies the loss.

    Returns:
        loss: 0-dimensional, float32.
    """
    return _ops.moe_sequence_aux_loss(logits, k, score_function, coeff)[0]
