# Generated from ops.yaml by tools/generate.py. Do not edit.
# ruff: noqa: E501, F401, RUF022, RUF100
# fmt: off

from __future__ import annotations

import functools
from collections.abc import Sequence

from paddle import Tensor

from paddle_moe_ops._runtime.checks import DTypeLike, checker_of
from paddle_moe_ops._runtime.dtypes import NO_INTEGER, dtype_code
from paddle_moe_ops._runtime.fallback import may_replace_paddles
from paddle_moe_ops._runtime.op_call import PreparedOp, run_op
from paddle_moe_ops._runtime.signature import Gradient, Signature, with_length
from paddle_moe_ops._runtime.tracing import traceable

# The others are private, and hand-written functions wrap them.
__all__: list[str] = [
    "moe_gate_dispatch",
    "moe_gate_dispatch_grad",
    "moe_gate_dispatch_permute",
    "moe_gate_dispatch_permute_grad",
    "moe_gate_dispatch_partial_nosoftmaxtopk",
    "moe_gate_dispatch_partial_nosoftmaxtopk_grad",
    "moe_combine",
    "moe_combine_grad",
    "moe_combine_no_weight",
    "moe_combine_no_weight_grad",
    "cal_aux_loss",
    "cal_aux_loss_grad",
    "fused_rms_norm_ext",
    "fused_rms_norm_ext_grad",
    "expand_modality_expert_id",
    "build_src_rank_and_local_expert_id",
    "int_bincount",
    "moe_route",
    "moe_update_bias",
    "fused_act_dequant",
    "fused_weighted_swiglu_act_quant",
    "fused_swiglu_weighted_bwd",
    "fused_stack_transpose_quant",
    "moe_gate_dispatch_and_quant",
    "batched_gemm",
    "fp8_weight_quant",
]


_MOE_GATE_DISPATCH = Signature(
    inputs=["x", "gate_logits", "corr_bias"],
    attribute_types="iib",
    new_outputs=5,
    optional=[2],
    gradient=Gradient([0, 1], [0, 1], [[-1, -1], [-1, -1, -1, -1, -1], [0, 1, 2], []], [0, 2, 3, 1, 4]),
)


@traceable
@may_replace_paddles
def moe_gate_dispatch(
    x: Tensor,
    gate_logits: Tensor,
    corr_bias: Tensor | None,
    k: int,
    capacity: int,
    use_pad: bool,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Choose each token's k experts and copy its row to each of them.

    A token takes its k best values of `gate_logits + corr_bias`, best first. Ties go to the lower
    expert, and NaN ranks highest. There is no softmax and no renormalisation. Each expert queues
    its pairs, by (choice, token) with padding and by (token, choice) without, and drops those
    past `capacity`. Row 0 is a real row, so only a weight of 0 marks a dropped pair.

    Gradients reach `x` and `gate_logits` through the pairs whose weight is not 0.

    Args:
        x: [S, H] token rows. Dtypes: float32, float64, float16, bfloat16.
        gate_logits: [S, E] float32 scores, usually probabilities.
        corr_bias: [E] float32, or None. It steers the choice, is not in the weights and gets no
            gradient.
        k: Choices per token, from 1 to E.
        capacity: The most rows that an expert keeps, C.
        use_pad: Whether every expert gets C rows. If not, it gets one for each pair, zero if
            dropped.
        name: Ignored.

    Returns:
        y: [E * C, H] with padding, else [S * k, H]. Unweighted copies of x; other rows are 0.
        combine_weights: [S, k] float32, the chosen values of gate_logits; 0 if dropped.
        scatter_index: [k, S] int32, each pair's row in y; 0 if dropped.
        expert_offset: [E] int64, the inclusive running total of pairs per expert, before dropping.
        expert_id: [S, k] int32, the chosen experts, also of dropped pairs.
    """
    check = checker_of("moe_gate_dispatch")
    outputs = run_op(
        check,
        _MOE_GATE_DISPATCH,
        [x, gate_logits, corr_bias],
        [
            k if type(k) is int and 0 <= k < 2**30 else check.integer("k", k),
            capacity if type(capacity) is int and 0 <= capacity < 2**30 else check.integer("capacity", capacity),
            0 if use_pad is False else 1 if use_pad is True else int(check.flag("use_pad", use_pad)),
        ],
        [],
        ["pmo_moe_gate_dispatch"],
    )
    return outputs[0], outputs[1], outputs[2], outputs[3], outputs[4]


_MOE_GATE_DISPATCH_GRAD = Signature(
    inputs=["combine_weights", "scatter_index", "expert_id", "y_grad", "combine_weights_grad"],
    attribute_types="iibi",
    new_outputs=2,
    optional=[4],
)


@traceable
@may_replace_paddles
def moe_gate_dispatch_grad(
    combine_weights: Tensor,
    scatter_index: Tensor,
    expert_id: Tensor,
    y_grad: Tensor,
    combine_weights_grad: Tensor | None,
    k: int,
    capacity: int,
    use_pad: bool,
    *,
    num_experts: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The gradient of `moe_gate_dispatch`, for use inside a `PyLayer`.

    A pair is live if its weight is not 0. `x_grad` sums the rows of `y_grad` of each token's live
    pairs, unweighted, and each live pair hands its weight's gradient to its expert's score.

    Args:
        combine_weights: The forward op's output.
        scatter_index: The forward op's output.
        expert_id: The forward op's output.
        y_grad: The gradient of y, in y's shape. Dtypes: float32, float64, float16, bfloat16.
        combine_weights_grad: [S, k] float32, or None for zeros.
        k: As in the forward op.
        capacity: As in the forward op.
        use_pad: As in the forward op.
        num_experts: E. Needed when use_pad is False or capacity is 0; otherwise y_grad's shape
            tells it.

    Returns:
        x_grad: [S, H], in y_grad's dtype.
        gate_logits_grad: [S, E] float32.
    """
    check = checker_of("moe_gate_dispatch_grad")
    outputs = run_op(
        check,
        _MOE_GATE_DISPATCH_GRAD,
        [combine_weights, scatter_index, expert_id, y_grad, combine_weights_grad],
        [
            k if type(k) is int and 0 <= k < 2**30 else check.integer("k", k),
            capacity if type(capacity) is int and 0 <= capacity < 2**30 else check.integer("capacity", capacity),
            0 if use_pad is False else 1 if use_pad is True else int(check.flag("use_pad", use_pad)),
            num_experts if type(num_experts) is int and 0 <= num_experts < 2**30 else NO_INTEGER if num_experts is None else check.integer("num_experts", num_experts, optional=True),
        ],
        [],
        ["pmo_moe_gate_dispatch_vjp"],
    )
    return outputs[0], outputs[1]


_MOE_GATE_DISPATCH_PERMUTE = Signature(
    inputs=["x", "gate_logits", "corr_bias"],
    attribute_types="iii",
    new_outputs=5,
    optional=[2],
    gradient=Gradient([0, 1], [0, 1], [[-1, -1], [-1, -1, -1, -1, -1], [0, 1, 2], []], [0, 2, 3, 1, 4]),
)


@traceable
@may_replace_paddles
def moe_gate_dispatch_permute(
    x: Tensor,
    gate_logits: Tensor,
    corr_bias: Tensor | None,
    k: int,
    capacity: int,
    world_size: int,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Padded `moe_gate_dispatch`, with y laid out for one all-to-all per local expert.

    With L = E / world_size, expert e sits at `y[e % L, e // L]`. `scatter_index` is not permuted:
    it suits the rows after the exchange has restored expert order, and does not index this y.

    Args:
        x: [S, H] token rows. Dtypes: float32, float64, float16, bfloat16.
        gate_logits: [S, E] float32 scores, usually probabilities.
        corr_bias: [E] float32, or None. It steers the choice, is not in the weights and gets no
            gradient.
        k: Choices per token, from 1 to E.
        capacity: The most rows that an expert keeps, C.
        world_size: The number of ranks, W. It must divide E.
        name: Ignored.

    Returns:
        y: [L, W, C, H]. Unweighted copies of x; other rows are 0.
        combine_weights: [S, k] float32, the chosen values of gate_logits; 0 if dropped.
        scatter_index: [k, S] int32, e * C + slot; 0 if dropped.
        expert_offset: [E] int64, the inclusive running total of pairs per expert, before dropping.
        expert_id: [S, k] int32, the chosen experts, also of dropped pairs.
    """
    check = checker_of("moe_gate_dispatch_permute")
    outputs = run_op(
        check,
        _MOE_GATE_DISPATCH_PERMUTE,
        [x, gate_logits, corr_bias],
        [
            k if type(k) is int and 0 <= k < 2**30 else check.integer("k", k),
            capacity if type(capacity) is int and 0 <= capacity < 2**30 else check.integer("capacity", capacity),
            world_size if type(world_size) is int and 0 <= world_size < 2**30 else check.integer("world_size", world_size),
        ],
        [],
        ["pmo_moe_gate_dispatch_permute"],
    )
    return outputs[0], outputs[1], outputs[2], outputs[3], outputs[4]


_MOE_GATE_DISPATCH_PERMUTE_GRAD = Signature(
    inputs=["combine_weights", "scatter_index", "expert_id", "y_grad", "combine_weights_grad"],
    attribute_types="iii",
    new_outputs=2,
    optional=[4],
)


@traceable
@may_replace_paddles
def moe_gate_dispatch_permute_grad(
    combine_weights: Tensor,
    scatter_index: Tensor,
    expert_id: Tensor,
    y_grad: Tensor,
    combine_weights_grad: Tensor | None,
    k: int,
    capacity: int,
    world_size: int,
) -> tuple[Tensor, Tensor]:
    """The gradient of `moe_gate_dispatch_permute`, for use inside a `PyLayer`.

    Args:
        combine_weights: The forward op's output.
        scatter_index: The forward op's output.
        expert_id: The forward op's output.
        y_grad: The gradient of y, in y's shape. Dtypes: float32, float64, float16, bfloat16.
        combine_weights_grad: [S, k] float32, or None for zeros.
        k: As in the forward op.
        capacity: As in the forward op.
        world_size: As in the forward op.

    Returns:
        x_grad: [S, H], in y_grad's dtype.
        gate_logits_grad: [S, E] float32.
    """
    check = checker_of("moe_gate_dispatch_permute_grad")
    outputs = run_op(
        check,
        _MOE_GATE_DISPATCH_PERMUTE_GRAD,
        [combine_weights, scatter_index, expert_id, y_grad, combine_weights_grad],
        [
            k if type(k) is int and 0 <= k < 2**30 else check.integer("k", k),
            capacity if type(capacity) is int and 0 <= capacity < 2**30 else check.integer("capacity", capacity),
            world_size if type(world_size) is int and 0 <= world_size < 2**30 else check.integer("world_size", world_size),
        ],
        [],
        ["pmo_moe_gate_dispatch_permute_vjp"],
    )
    return outputs[0], outputs[1]


_MOE_GATE_DISPATCH_PARTIAL_NOSOFTMAXTOPK = Signature(
    inputs=["x", "combine_weights", "expert_id"],
    attribute_types="iiibiib",
    new_outputs=6,
    gradient=Gradient([0, 1], [0, 1], [[-1, -1, -1, -1], [-1, -1, -1], [0, 1, 2], []], [0, 4, 5, 1, 2, 3]),
)


@traceable
@may_replace_paddles
def moe_gate_dispatch_partial_nosoftmaxtopk(
    x: Tensor,
    combine_weights: Tensor,
    expert_id: Tensor,
    k: int,
    capacity: int,
    num_experts: int,
    use_pad: bool,
    expert_start_index: int,
    expert_end_index: int,
    reverse_token_drop: bool,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Copy token rows to the local experts among those that the caller has chosen.

    Each local expert queues its pairs by (choice, token) and keeps `capacity` of them, which then
    take its rows in token order. A token may name one expert several times.

    Without padding the number of rows R depends on the data, so the op waits for the device once
    and cannot be captured in a CUDA graph. If it then keeps nothing, y is one row of zeros and
    `scatter_index_rev` is a 0-dimensional 0.

    Gradients reach `x` and `combine_weights` through the pairs whose output weight is not 0.

    Args:
        x: [S, H] token rows. Dtypes: float32, float64, float16, bfloat16.
        combine_weights: [S, k] float32. Weights play no part in dropping.
        expert_id: [S, k] int32. Ids outside [0, E) are neither served nor counted.
        k: Choices per token, from 1 to E.
        capacity: The most rows that an expert keeps, C.
        num_experts: The number of experts on all ranks, E.
        use_pad: Whether every local expert gets C rows. If not, kept rows are packed with no gaps.
        expert_start_index: The first local expert.
        expert_end_index: One past the last local expert, at most E.
        reverse_token_drop: Keep the last C pairs of a queue instead of the first. Only without
            padding.
        name: Ignored.

    Returns:
        y: [R, H]. Unweighted copies of x; padding rows are 0.
        combine_weights_out: [S, k] float32, the input weight; 0 if dropped or not local.
        scatter_index: [k, S] int32, each pair's row in y; 0 if dropped or not local.
        scatter_index_rev: [R] int32, each row's token; S on padding rows.
        expert_offset: [E] int64, plain counts (no running total) for all experts, before dropping.
        expert_nums_local: [E] int64, 0 if not local; else the count, capped at C only without
            padding.
    """
    check = checker_of("moe_gate_dispatch_partial_nosoftmaxtopk")
    outputs = run_op(
        check,
        _MOE_GATE_DISPATCH_PARTIAL_NOSOFTMAXTOPK,
        [x, combine_weights, expert_id],
        [
            k if type(k) is int and 0 <= k < 2**30 else check.integer("k", k),
            capacity if type(capacity) is int and 0 <= capacity < 2**30 else check.integer("capacity", capacity),
            num_experts if type(num_experts) is int and 0 <= num_experts < 2**30 else check.integer("num_experts", num_experts),
            0 if use_pad is False else 1 if use_pad is True else int(check.flag("use_pad", use_pad)),
            expert_start_index if type(expert_start_index) is int and 0 <= expert_start_index < 2**30 else check.integer("expert_start_index", expert_start_index),
            expert_end_index if type(expert_end_index) is int and 0 <= expert_end_index < 2**30 else check.integer("expert_end_index", expert_end_index),
            0 if reverse_token_drop is False else 1 if reverse_token_drop is True else int(check.flag("reverse_token_drop", reverse_token_drop)),
        ],
        [],
        ["pmo_moe_gate_dispatch_partial_nosoftmaxtopk"],
    )
    return outputs[0], outputs[1], outputs[2], outputs[3], outputs[4], outputs[5]


_MOE_GATE_DISPATCH_PARTIAL_NOSOFTMAXTOPK_GRAD = Signature(
    inputs=["combine_weights_out", "scatter_index", "scatter_index_rev", "expert_offset", "expert_nums_local", "y_grad", "combine_weights_out_grad"],
    attribute_types="iibii",
    new_outputs=2,
    optional=[6],
)


@traceable
@may_replace_paddles
def moe_gate_dispatch_partial_nosoftmaxtopk_grad(
    combine_weights_out: Tensor,
    scatter_index: Tensor,
    scatter_index_rev: Tensor,
    expert_offset: Tensor,
    expert_nums_local: Tensor,
    y_grad: Tensor,
    combine_weights_out_grad: Tensor | None,
    k: int,
    capacity: int,
    use_pad: bool,
    expert_start_index: int,
    expert_end_index: int,
) -> tuple[Tensor, Tensor]:
    """The gradient of `moe_gate_dispatch_partial_nosoftmaxtopk`, for use inside a `PyLayer`.

    An index past the last row of `y_grad` adds nothing to `x_grad`.

    Args:
        combine_weights_out: The forward op's output.
        scatter_index: The forward op's output.
        scatter_index_rev: The forward op's output. Not read.
        expert_offset: The forward op's output. Not read.
        expert_nums_local: The forward op's output. Not read.
        y_grad: The gradient of y, in y's shape. Dtypes: float32, float64, float16, bfloat16.
        combine_weights_out_grad: [S, k] float32, or None for zeros.
        k: As in the forward op.
        capacity: As in the forward op.
        use_pad: As in the forward op.
        expert_start_index: As in the forward op.
        expert_end_index: As in the forward op.

    Returns:
        x_grad: [S, H], in y_grad's dtype.
        combine_weights_grad: [S, k] float32; 0 where combine_weights_out is 0.
    """
    check = checker_of("moe_gate_dispatch_partial_nosoftmaxtopk_grad")
    outputs = run_op(
        check,
        _MOE_GATE_DISPATCH_PARTIAL_NOSOFTMAXTOPK_GRAD,
        [combine_weights_out, scatter_index, scatter_index_rev, expert_offset, expert_nums_local, y_grad, combine_weights_out_grad],
        [
            k if type(k) is int and 0 <= k < 2**30 else check.integer("k", k),
            capacity if type(capacity) is int and 0 <= capacity < 2**30 else check.integer("capacity", capacity),
            0 if use_pad is False else 1 if use_pad is True else int(check.flag("use_pad", use_pad)),
            expert_start_index if type(expert_start_index) is int and 0 <= expert_start_index < 2**30 else check.integer("expert_start_index", expert_start_index),
            expert_end_index if type(expert_end_index) is int and 0 <= expert_end_index < 2**30 else check.integer("expert_end_index", expert_end_index),
        ],
        [],
        ["pmo_moe_gate_dispatch_partial_nosoftmaxtopk_vjp"],
    )
    return outputs[0], outputs[1]


_MOE_COMBINE = Signature(
    inputs=["x", "combine_weights", "scatter_index"],
    attribute_types="",
    new_outputs=1,
    gradient=Gradient([0, 1], [0], [[-1], [], [], [0, 1, 2]], [0]),
)


@traceable
@may_replace_paddles
def moe_combine(
    x: Tensor,
    combine_weights: Tensor,
    scatter_index: Tensor,
    name: str | None = None,
) -> Tensor:
    """Sum each token's expert rows, weighted.

    `y[s]` is the sum over j of `combine_weights[s, j] * x[scatter_index[s, j]]`. A pair of weight 0
    adds nothing, even if its row holds NaN. Any other pair whose index is outside x raises.
    Gradients reach `x` and `combine_weights`.

    Args:
        x: [R, H] expert outputs. Dtypes: float32, float64, float16, bfloat16.
        combine_weights: [S, k], in x's dtype.
        scatter_index: [S, k] int32 rows of x: the transpose of what the dispatch ops return.
        name: Ignored.

    Returns:
        y: [S, H], in x's dtype.
    """
    check = checker_of("moe_combine")
    outputs = run_op(
        check,
        _MOE_COMBINE,
        [x, combine_weights, scatter_index],
        [],
        [],
        ["pmo_moe_combine"],
    )
    return outputs[0]


_MOE_COMBINE_GRAD = Signature(
    inputs=["x", "combine_weights", "scatter_index", "y_grad"],
    attribute_types="",
    new_outputs=2,
)


@traceable
@may_replace_paddles
def moe_combine_grad(
    x: Tensor,
    combine_weights: Tensor,
    scatter_index: Tensor,
    y_grad: Tensor,
) -> tuple[Tensor, Tensor]:
    """The gradient of `moe_combine`, for use inside a `PyLayer`.

    Like Paddle's, it leaves the weights' gradient unreduced. Autograd does not build that tensor,
    so it is faster and needs less memory.

    Args:
        x: As in the forward op. Dtypes: float32, float64, float16, bfloat16.
        combine_weights: As in the forward op.
        scatter_index: As in the forward op.
        y_grad: The gradient of y, in y's shape.

    Returns:
        x_grad: [R, H]. Pairs that share a row add up; unused rows are 0.
        weight_terms: [S, k, H], y_grad[s] * x[scatter_index[s, j]], also for weight 0. Sum its last
            axis.
    """
    check = checker_of("moe_combine_grad")
    outputs = run_op(
        check,
        _MOE_COMBINE_GRAD,
        [x, combine_weights, scatter_index, y_grad],
        [],
        [],
        ["pmo_moe_combine_vjp"],
    )
    return outputs[0], outputs[1]


_MOE_COMBINE_NO_WEIGHT = Signature(
    inputs=["x", "combine_weight", "scatter_index"],
    attribute_types="f",
    new_outputs=1,
    gradient=Gradient([0], [0], [[-1], [-1], [0], [1, 2]], [0]),
)


@traceable
@may_replace_paddles
def moe_combine_no_weight(
    x: Tensor,
    combine_weight: Tensor,
    scatter_index: Tensor,
    epsilon: float = 1e-15,
    name: str | None = None,
) -> Tensor:
    """Sum each token's expert rows, unweighted.

    This is `moe_combine` with each weight replaced by 0 or 1. Only `x` gets a gradient.

    Args:
        x: [R, H] expert outputs. Dtypes: float32, float64, float16, bfloat16.
        combine_weight: [S, k], in x's dtype.
        scatter_index: [S, k] int32 rows of x: the transpose of what the dispatch ops return.
        epsilon: A pair is left out if its weight's magnitude is at most this, compared in float32.
        name: Ignored.

    Returns:
        y: [S, H], in x's dtype.
    """
    check = checker_of("moe_combine_no_weight")
    outputs = run_op(
        check,
        _MOE_COMBINE_NO_WEIGHT,
        [x, combine_weight, scatter_index],
        [],
        [epsilon if type(epsilon) is float else check.real("epsilon", epsilon)],
        ["pmo_moe_combine_no_weight"],
    )
    return outputs[0]


_MOE_COMBINE_NO_WEIGHT_GRAD = Signature(
    inputs=["x", "combine_weight", "scatter_index", "y_grad"],
    attribute_types="f",
    new_outputs=1,
)


@traceable
@may_replace_paddles
def moe_combine_no_weight_grad(
    x: Tensor,
    combine_weight: Tensor,
    scatter_index: Tensor,
    y_grad: Tensor,
    epsilon: float,
) -> Tensor:
    """The gradient of `moe_combine_no_weight`, for use inside a `PyLayer`.

    Args:
        x: As in the forward op. Only its shape and dtype are used. Dtypes: float32, float64,
            float16, bfloat16.
        combine_weight: As in the forward op.
        scatter_index: As in the forward op.
        y_grad: The gradient of y, in y's shape.
        epsilon: As in the forward op.

    Returns:
        x_grad: [R, H]. Pairs that share a row add up; unused rows are 0.
    """
    check = checker_of("moe_combine_no_weight_grad")
    outputs = run_op(
        check,
        _MOE_COMBINE_NO_WEIGHT_GRAD,
        [x, combine_weight, scatter_index, y_grad],
        [],
        [epsilon if type(epsilon) is float else check.real("epsilon", epsilon)],
        ["pmo_moe_combine_no_weight_vjp"],
    )
    return outputs[0]


_CAL_AUX_LOSS = Signature(
    inputs=["gate_prob", "dispatch_mask", "tokens_mask", "dispatch_tokens_mask"],
    attribute_types="ibif",
    new_outputs=3,
    optional=[2, 3],
    gradient=Gradient([0], [0], [[-1], [-1, -1, -1], [0, 1, 2, 3], []], [0, 1, 2]),
)


@traceable
@may_replace_paddles
def cal_aux_loss(
    gate_prob: Tensor,
    dispatch_mask: Tensor,
    tokens_mask: Tensor | None,
    dispatch_tokens_mask: Tensor | None,
    num_experts: int,
    use_group: bool,
    moe_k: int,
    clip_min: float,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Compute the load-balancing loss.

        n0   = count of dispatch_tokens_mask, else sum of tokens_mask, else S * E / num_experts
        n    = max(n0, clip_min)
        f    = n0 / max(sum of tokens_mask, clip_min) if both masks are given and M != S, else 1
        g    = num_experts / moe_k if use_group, else num_experts
        ce   = dispatch_mask, summed over its rows, / n
        loss = f * g * sum(ce * gate_prob.sum(0) / n)

    Only the loss passes gradient, and only to `gate_prob`. As in Paddle, the gradient leaves out f.

    Args:
        gate_prob: [S, E] routing probabilities. The masks do not apply to it: zero unused rows
            first. Dtypes: float32, float64, float16, bfloat16.
        dispatch_mask: [E] or [N, E] int64 counts of pairs per expert.
        tokens_mask: [S] in gate_prob's dtype, or None.
        dispatch_tokens_mask: [M] bool, or None.
        num_experts: Scales the loss; it need not equal E.
        use_group: Whether to divide the loss by moe_k.
        moe_k: Choices per token.
        clip_min: The floor of the token counts.
        name: Ignored.

    Returns:
        l_aux_loss: The 0-dimensional loss, in gate_prob's dtype like the other outputs.
        seqlen_float: The 0-dimensional n.
        ce: [E], each expert's pairs per token.
    """
    check = checker_of("cal_aux_loss")
    outputs = run_op(
        check,
        _CAL_AUX_LOSS,
        [gate_prob, dispatch_mask, tokens_mask, dispatch_tokens_mask],
        [
            num_experts if type(num_experts) is int and 0 <= num_experts < 2**30 else check.integer("num_experts", num_experts),
            0 if use_group is False else 1 if use_group is True else int(check.flag("use_group", use_group)),
            moe_k if type(moe_k) is int and 0 <= moe_k < 2**30 else check.integer("moe_k", moe_k),
        ],
        [clip_min if type(clip_min) is float else check.real("clip_min", clip_min)],
        ["pmo_cal_aux_loss"],
    )
    return outputs[0], outputs[1], outputs[2]


_CAL_AUX_LOSS_GRAD = Signature(
    inputs=["gate_prob", "seqlen_float", "ce", "l_aux_loss_grad"],
    attribute_types="ibi",
    new_outputs=1,
)


@traceable
@may_replace_paddles
def cal_aux_loss_grad(
    gate_prob: Tensor,
    seqlen_float: Tensor,
    ce: Tensor,
    l_aux_loss_grad: Tensor,
    num_experts: int,
    use_group: bool,
    moe_k: int,
) -> Tensor:
    """The gradient of `cal_aux_loss`, for use inside a `PyLayer`.

    Args:
        gate_prob: As in the forward op. Only its shape and dtype are used. Dtypes: float32,
            float64, float16, bfloat16.
        seqlen_float: The forward op's output.
        ce: The forward op's output.
        l_aux_loss_grad: The gradient of the loss, one element.
        num_experts: As in the forward op.
        use_group: As in the forward op.
        moe_k: As in the forward op.

    Returns:
        gate_prob_grad: [S, E], with l_aux_loss_grad * g * ce / n in every row.
    """
    check = checker_of("cal_aux_loss_grad")
    outputs = run_op(
        check,
        _CAL_AUX_LOSS_GRAD,
        [gate_prob, seqlen_float, ce, l_aux_loss_grad],
        [
            num_experts if type(num_experts) is int and 0 <= num_experts < 2**30 else check.integer("num_experts", num_experts),
            0 if use_group is False else 1 if use_group is True else int(check.flag("use_group", use_group)),
            moe_k if type(moe_k) is int and 0 <= moe_k < 2**30 else check.integer("moe_k", moe_k),
        ],
        [],
        ["pmo_cal_aux_loss_vjp"],
    )
    return outputs[0]


_FUSED_RMS_NORM_EXT = Signature(
    inputs=["x", "scale"],
    attribute_types="f",
    new_outputs=2,
    gradient=Gradient([0, 1], [0], [[-1], [-1], [], [0, 1]], [0, 1]),
)


@traceable
@may_replace_paddles
def fused_rms_norm_ext(
    x: Tensor,
    scale: Tensor,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Normalise the last axis by its root mean square, and scale it.

    `x` and `scale` take any mix of float32, float16 and bfloat16, or float64 for both. Gradients
    reach both, from y only.

    Args:
        x: [..., H], with H at least 1. Dtypes: float32, float64, float16, bfloat16.
        scale: [H].
        epsilon: Added to the mean square.
        name: Ignored.

    Returns:
        y: scale * invvar * x, in x's shape and scale's dtype.
        invvar: 1 / sqrt(mean(x * x) + epsilon) for each row, flat; float32, or float64 if x is.
    """
    check = checker_of("fused_rms_norm_ext")
    outputs = run_op(
        check,
        _FUSED_RMS_NORM_EXT,
        [x, scale],
        [],
        [epsilon if type(epsilon) is float else check.real("epsilon", epsilon)],
        ["pmo_fused_rms_norm_ext"],
    )
    return outputs[0], outputs[1]


_FUSED_RMS_NORM_EXT_GRAD = Signature(
    inputs=["x", "scale", "invvar", "y_grad"],
    attribute_types="f",
    new_outputs=2,
)


@traceable
@may_replace_paddles
def fused_rms_norm_ext_grad(
    x: Tensor,
    scale: Tensor,
    invvar: Tensor,
    y_grad: Tensor,
    epsilon: float,
) -> tuple[Tensor, Tensor]:
    """The gradient of `fused_rms_norm_ext`, for use inside a `PyLayer`.

    Args:
        x: As in the forward op. Dtypes: float32, float64, float16, bfloat16.
        scale: As in the forward op.
        invvar: The forward op's output.
        y_grad: The gradient of y, in y's shape and dtype.
        epsilon: Not used, since invvar already holds it.

    Returns:
        x_grad: In x's shape and dtype.
        scale_grad: [H], in scale's dtype.
    """
    check = checker_of("fused_rms_norm_ext_grad")
    outputs = run_op(
        check,
        _FUSED_RMS_NORM_EXT_GRAD,
        [x, scale, invvar, y_grad],
        [],
        [epsilon if type(epsilon) is float else check.real("epsilon", epsilon)],
        ["pmo_fused_rms_norm_ext_vjp"],
    )
    return outputs[0], outputs[1]


_EXPAND_MODALITY_EXPERT_ID = Signature(
    inputs=["expert_id"],
    attribute_types="iiib",
    new_outputs=1,
)


@traceable
@may_replace_paddles
def expand_modality_expert_id(
    expert_id: Tensor,
    num_expert_per_modality: int,
    group_size: int,
    modality_offset: int,
    is_group_expert: bool,
    name: str | None = None,
) -> Tensor:
    """Turn one modality's expert ids into ids among the experts of both modalities.

    Each rank holds n text experts, then n vision experts. For the id e in column j:

        e      = e + j * group_size if is_group_expert
        result = e // n * 2 * n + modality_offset * n + e % n if n > 0, else e

    An id that is negative, or whose result would reach 2^31, raises.

    Args:
        expert_id: [S, k] ids. Dtypes: int32, int64.
        num_expert_per_modality: One modality's experts per rank, n; 0 for a text-only model.
        group_size: Experts per group.
        modality_offset: 0 for text, 1 for vision.
        is_group_expert: Whether column j holds ids within group j.
        name: Ignored.

    Returns:
        expert_id_out: In expert_id's shape and dtype.
    """
    check = checker_of("expand_modality_expert_id")
    outputs = run_op(
        check,
        _EXPAND_MODALITY_EXPERT_ID,
        [expert_id],
        [
            num_expert_per_modality if type(num_expert_per_modality) is int and 0 <= num_expert_per_modality < 2**30 else check.integer("num_expert_per_modality", num_expert_per_modality),
            group_size if type(group_size) is int and 0 <= group_size < 2**30 else check.integer("group_size", group_size),
            modality_offset if type(modality_offset) is int and 0 <= modality_offset < 2**30 else check.integer("modality_offset", modality_offset),
            0 if is_group_expert is False else 1 if is_group_expert is True else int(check.flag("is_group_expert", is_group_expert)),
        ],
        [],
        ["pmo_expand_modality_expert_id"],
    )
    return outputs[0]


_BUILD_SRC_RANK_AND_LOCAL_EXPERT_ID = Signature(
    inputs=["expert_num_global_tensor"],
    attribute_types="li",
    new_outputs=2,
)


@traceable
@may_replace_paddles
def build_src_rank_and_local_expert_id(
    expert_num_global_tensor: Tensor,
    expert_num_global: Sequence[int],
    num_local_experts: int,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Give each row of a buffer that is grouped by expert its rank and its local expert.

    The counts come twice, so that the output length is known without waiting for the device. If
    the two differ, the op raises.

    Args:
        expert_num_global_tensor: Rows per expert over all ranks, read flat. Dtypes: int64.
        expert_num_global: The same counts, on the host.
        num_local_experts: Experts per rank.
        name: Ignored.

    Returns:
        src_rank: [sum of counts] int32, g // num_local_experts for each row of expert g.
        local_expert_id: [sum of counts] int32, g % num_local_experts.
    """
    check = checker_of("build_src_rank_and_local_expert_id")
    outputs = run_op(
        check,
        _BUILD_SRC_RANK_AND_LOCAL_EXPERT_ID,
        [expert_num_global_tensor],
        [
            *with_length(check.integers("expert_num_global", expert_num_global)),
            num_local_experts if type(num_local_experts) is int and 0 <= num_local_experts < 2**30 else check.integer("num_local_experts", num_local_experts),
        ],
        [],
        ["pmo_build_src_rank_and_local_expert_id"],
    )
    return outputs[0], outputs[1]


_MOE_LIMIT_CAPACITY = Signature(
    inputs=["expert_ids"],
    attribute_types="ifs",
    new_outputs=1,
)


@traceable
def moe_limit_capacity(
    expert_ids: Tensor,
    num_experts: int,
    capacity_factor: float,
    caller: str = "moe_limit_capacity",
) -> Tensor:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _MOE_LIMIT_CAPACITY,
        [expert_ids],
        [num_experts if type(num_experts) is int and 0 <= num_experts < 2**30 else check.integer("num_experts", num_experts)],
        [capacity_factor if type(capacity_factor) is float else check.real("capacity_factor", capacity_factor)],
        [
            "pmo_moe_limit_capacity",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_MOE_LIMIT_MASKED_CAPACITY = Signature(
    inputs=["expert_ids", "num_tokens"],
    attribute_types="ifs",
    new_outputs=1,
)


@traceable
def moe_limit_masked_capacity(
    expert_ids: Tensor,
    num_tokens: Tensor,
    num_experts: int,
    capacity_factor: float,
    caller: str = "moe_limit_masked_capacity",
) -> Tensor:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _MOE_LIMIT_MASKED_CAPACITY,
        [expert_ids, num_tokens],
        [num_experts if type(num_experts) is int and 0 <= num_experts < 2**30 else check.integer("num_experts", num_experts)],
        [capacity_factor if type(capacity_factor) is float else check.real("capacity_factor", capacity_factor)],
        [
            "pmo_moe_limit_masked_capacity",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_INT_BINCOUNT = Signature(
    inputs=["x"],
    attribute_types="iii",
    new_outputs=1,
)


@traceable
@may_replace_paddles
def int_bincount(
    x: Tensor,
    low: int,
    high: int,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Count the elements equal to each integer in [low, high), ignoring all others.

    Args:
        x: Integers of any shape. Dtypes: int32, int64.
        low: The first value counted. It may be negative.
        high: One past the last value counted.
        dtype: int32 or int64, as a Paddle dtype, NumPy dtype or string; None means x's.
        name: Ignored.

    Returns:
        out: [high - low] counts.
    """
    check = checker_of("int_bincount")
    outputs = run_op(
        check,
        _INT_BINCOUNT,
        [x],
        [
            low if type(low) is int and 0 <= low < 2**30 else check.integer("low", low),
            high if type(high) is int and 0 <= high < 2**30 else check.integer("high", high),
            0 if dtype is None else dtype_code(check.dtype("dtype", dtype, optional=True)),
        ],
        [],
        ["pmo_int_bincount"],
    )
    return outputs[0]


_MOE_ROUTE = Signature(
    inputs=["logits", "bias"],
    attribute_types="isbffiii",
    new_outputs=3,
    optional=[1],
    gradient=Gradient([0], [1], [[-1, -1], [-1], [1], [0]], [2, 0, 1]),
)


@traceable
@may_replace_paddles
def moe_route(
    logits: Tensor,
    k: int,
    *,
    bias: Tensor | None = None,
    score_function: str = "softmax",
    normalize: bool | None = None,
    norm_min: float = 1.1920929e-7,
    scaling_factor: float = 1.0,
    num_groups: int = 1,
    group_topk: int | None = None,
    group_score_k: int = 2,
) -> tuple[Tensor, Tensor, Tensor]:
    """Choose each token's k experts from its logits, weight them, and count each expert's tokens.

        s       = score_function(logits), in float32
        c       = s + bias
        ids     = the k largest c within the group_topk best groups, best first
        weights = scaling_factor * s[ids] / (max(sum of s[ids], norm_min) if normalize else 1)

    Ties go to the lower expert or group, and NaN ranks highest. A softmax with no bias and no groups
    ranks by the logits, which gives the same order and is exact where s underflows. The gradient
    reaches `logits` through the weights, with the choice held fixed.

        ERNIE 4.5    moe_route(logits, k, bias=correction_bias, norm_min=1e-12)
        DeepSeek-V3  moe_route(logits, 8, bias=bias, score_function="sigmoid", num_groups=8,
                               group_topk=4, scaling_factor=2.5, norm_min=1e-20)

    Args:
        logits: [..., E]. Dtypes: float32, float16, bfloat16.
        bias: [E] float32, or None. It steers the choice, is not in the weights and gets no
            gradient.
        k: Choices per token, from 1 to E.
        score_function: 'softmax', 'sigmoid', or 'sqrtsoftplus', which is sqrt(log(1 + exp(z))).
        normalize: Whether to divide the weights by their sum. None means k > 1, since a lone weight
            would be constant and pass no gradient.
        norm_min: The floor of that sum. The default is 2^-23.
        scaling_factor: Multiplies the weights.
        num_groups: The number of equal groups of adjacent experts. It must divide E.
        group_topk: How many groups a token may choose from. Needed if there are several.
        group_score_k: A group's score is the sum of its largest group_score_k values of c, or of
            all if it has fewer.

    Returns:
        expert_ids: [..., k] int32.
        weights: [..., k] float32.
        counts: [E] int64, the tokens that chose each expert.
    """
    check = checker_of("moe_route")
    outputs = run_op(
        check,
        _MOE_ROUTE,
        [logits, bias],
        [
            k if type(k) is int and 0 <= k < 2**30 else check.integer("k", k),
            int(check.flag("normalize", bool(k > 1) if normalize is None else normalize)),
            num_groups if type(num_groups) is int and 0 <= num_groups < 2**30 else check.integer("num_groups", num_groups),
            group_topk if type(group_topk) is int and 0 <= group_topk < 2**30 else NO_INTEGER if group_topk is None else check.integer("group_topk", group_topk, optional=True),
            group_score_k if type(group_score_k) is int and 0 <= group_score_k < 2**30 else check.integer("group_score_k", group_score_k),
        ],
        [
            norm_min if type(norm_min) is float else check.real("norm_min", norm_min),
            scaling_factor if type(scaling_factor) is float else check.real("scaling_factor", scaling_factor),
        ],
        [
            "pmo_moe_route",
            score_function if type(score_function) is str and score_function.isascii() else check.text("score_function", score_function),
        ],
    )
    return outputs[0], outputs[1], outputs[2]


_MOE_SEQUENCE_AUX_LOSS = Signature(
    inputs=["logits"],
    attribute_types="isfs",
    new_outputs=2,
    gradient=Gradient([0], [0], [[-1], [-1], [], [0]], [0, 1]),
)


@traceable
def moe_sequence_aux_loss(
    logits: Tensor,
    k: int,
    score_function: str,
    coeff: float,
    caller: str = "moe_sequence_aux_loss",
) -> tuple[Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _MOE_SEQUENCE_AUX_LOSS,
        [logits],
        [k if type(k) is int and 0 <= k < 2**30 else check.integer("k", k)],
        [coeff if type(coeff) is float else check.real("coeff", coeff)],
        [
            "pmo_moe_sequence_aux_loss",
            score_function if type(score_function) is str and score_function.isascii() else check.text("score_function", score_function),
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1]


_MOE_ROUTER = Signature(
    inputs=["x", "weight", "logit_bias", "bias", "load"],
    attribute_types="isbffiiibfbbbs",
    new_outputs=6,
    optional=[2, 3],
    updated=[4],
    gradient=Gradient([0, 1, 2], [1, 2, 3, 5], [[-1, -1, -1, 4], [-1, -1, -1], [3], [0, 1, 2]], [4, 0, 1, 5, 6, 2, 3]),
)


@traceable
def moe_router(
    x: Tensor,
    weight: Tensor,
    logit_bias: Tensor | None,
    bias: Tensor | None,
    load: Tensor,
    k: int,
    score_function: str,
    normalize: bool,
    norm_min: float,
    scaling_factor: float,
    num_groups: int,
    group_topk: int | None = None,
    group_score_k: int = 2,
    rank_by_logits: bool = False,
    loss_coeff: float = 0.0,
    sequence_loss: bool = False,
    x_trains: bool = True,
    weight_trains: bool = True,
    caller: str = "moe_router",
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _MOE_ROUTER,
        [x, weight, logit_bias, bias, load],
        [
            k if type(k) is int and 0 <= k < 2**30 else check.integer("k", k),
            0 if normalize is False else 1 if normalize is True else int(check.flag("normalize", normalize)),
            num_groups if type(num_groups) is int and 0 <= num_groups < 2**30 else check.integer("num_groups", num_groups),
            group_topk if type(group_topk) is int and 0 <= group_topk < 2**30 else NO_INTEGER if group_topk is None else check.integer("group_topk", group_topk, optional=True),
            group_score_k if type(group_score_k) is int and 0 <= group_score_k < 2**30 else check.integer("group_score_k", group_score_k),
            0 if rank_by_logits is False else 1 if rank_by_logits is True else int(check.flag("rank_by_logits", rank_by_logits)),
            0 if sequence_loss is False else 1 if sequence_loss is True else int(check.flag("sequence_loss", sequence_loss)),
            0 if x_trains is False else 1 if x_trains is True else int(check.flag("x_trains", x_trains)),
            0 if weight_trains is False else 1 if weight_trains is True else int(check.flag("weight_trains", weight_trains)),
        ],
        [
            norm_min if type(norm_min) is float else check.real("norm_min", norm_min),
            scaling_factor if type(scaling_factor) is float else check.real("scaling_factor", scaling_factor),
            loss_coeff if type(loss_coeff) is float else check.real("loss_coeff", loss_coeff),
        ],
        [
            "pmo_moe_router",
            score_function if type(score_function) is str and score_function.isascii() else check.text("score_function", score_function),
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1], outputs[2], outputs[3], outputs[4], outputs[5], outputs[6]


_MOE_ROUTER_INFER = Signature(
    inputs=["x", "weight", "logit_bias", "bias"],
    attribute_types="isbffiiibfbs",
    new_outputs=3,
    optional=[2, 3],
)


@traceable
def moe_router_infer(
    x: Tensor,
    weight: Tensor,
    logit_bias: Tensor | None,
    bias: Tensor | None,
    k: int,
    score_function: str,
    normalize: bool,
    norm_min: float,
    scaling_factor: float,
    num_groups: int,
    group_topk: int | None = None,
    group_score_k: int = 2,
    rank_by_logits: bool = False,
    loss_coeff: float = 0.0,
    sequence_loss: bool = False,
    caller: str = "moe_router_infer",
) -> tuple[Tensor, Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _MOE_ROUTER_INFER,
        [x, weight, logit_bias, bias],
        [
            k if type(k) is int and 0 <= k < 2**30 else check.integer("k", k),
            0 if normalize is False else 1 if normalize is True else int(check.flag("normalize", normalize)),
            num_groups if type(num_groups) is int and 0 <= num_groups < 2**30 else check.integer("num_groups", num_groups),
            group_topk if type(group_topk) is int and 0 <= group_topk < 2**30 else NO_INTEGER if group_topk is None else check.integer("group_topk", group_topk, optional=True),
            group_score_k if type(group_score_k) is int and 0 <= group_score_k < 2**30 else check.integer("group_score_k", group_score_k),
            0 if rank_by_logits is False else 1 if rank_by_logits is True else int(check.flag("rank_by_logits", rank_by_logits)),
            0 if sequence_loss is False else 1 if sequence_loss is True else int(check.flag("sequence_loss", sequence_loss)),
        ],
        [
            norm_min if type(norm_min) is float else check.real("norm_min", norm_min),
            scaling_factor if type(scaling_factor) is float else check.real("scaling_factor", scaling_factor),
            loss_coeff if type(loss_coeff) is float else check.real("loss_coeff", loss_coeff),
        ],
        [
            "pmo_moe_router_infer",
            score_function if type(score_function) is str and score_function.isascii() else check.text("score_function", score_function),
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1], outputs[2]


@functools.lru_cache
def prepare_moe_router_infer(
    k: int,
    score_function: str,
    normalize: bool,
    norm_min: float,
    scaling_factor: float,
    num_groups: int,
    group_topk: int | None = None,
    group_score_k: int = 2,
    rank_by_logits: bool = False,
    loss_coeff: float = 0.0,
    sequence_loss: bool = False,
    caller: str = "moe_router_infer",
) -> PreparedOp:
    check = checker_of(caller)
    return PreparedOp(
        check,
        _MOE_ROUTER_INFER,
        [
            k if type(k) is int and 0 <= k < 2**30 else check.integer("k", k),
            0 if normalize is False else 1 if normalize is True else int(check.flag("normalize", normalize)),
            num_groups if type(num_groups) is int and 0 <= num_groups < 2**30 else check.integer("num_groups", num_groups),
            group_topk if type(group_topk) is int and 0 <= group_topk < 2**30 else NO_INTEGER if group_topk is None else check.integer("group_topk", group_topk, optional=True),
            group_score_k if type(group_score_k) is int and 0 <= group_score_k < 2**30 else check.integer("group_score_k", group_score_k),
            0 if rank_by_logits is False else 1 if rank_by_logits is True else int(check.flag("rank_by_logits", rank_by_logits)),
            0 if sequence_loss is False else 1 if sequence_loss is True else int(check.flag("sequence_loss", sequence_loss)),
        ],
        [
            norm_min if type(norm_min) is float else check.real("norm_min", norm_min),
            scaling_factor if type(scaling_factor) is float else check.real("scaling_factor", scaling_factor),
            loss_coeff if type(loss_coeff) is float else check.real("loss_coeff", loss_coeff),
        ],
        [
            "pmo_moe_router_infer",
            score_function if type(score_function) is str and score_function.isascii() else check.text("score_function", score_function),
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )


_MOE_UPDATE_BIAS = Signature(
    inputs=["bias", "load"],
    attribute_types="f",
    new_outputs=1,
)


@traceable
@may_replace_paddles
def moe_update_bias(
    bias: Tensor,
    load: Tensor,
    rate: float = 0.001,
) -> Tensor:
    """Step a router's bias towards balance, with no auxiliary loss.

    Call it once for each optimizer step, store the result with `bias.set_value`, and start the next
    load from zero.

    Args:
        bias: [E]. Dtypes: float32.
        load: [E] int32, int64, float32 or float64: the counts of moe_route, summed over the step's
            micro-batches and all data-parallel ranks.
        rate: The size of the step.

    Returns:
        new_bias: bias + rate * sign(mean(load) - load).
    """
    check = checker_of("moe_update_bias")
    outputs = run_op(
        check,
        _MOE_UPDATE_BIAS,
        [bias, load],
        [],
        [rate if type(rate) is float else check.real("rate", rate)],
        ["pmo_moe_update_bias"],
    )
    return outputs[0]


_MOE_PERMUTE = Signature(
    inputs=["hidden_states", "scale", "expert_routemap_topk", "expert_prob_topk"],
    attribute_types="ilibbbis",
    new_outputs=5,
    optional=[1],
    gradient=Gradient([0, 3], [0, 2], [[-1, -1, -1, -1], [-1, -1, -1], [0, 1, 3], [2]], [0, 4, 1, 2, 3]),
)


@traceable
def moe_permute(
    hidden_states: Tensor,
    scale: Tensor | None,
    expert_routemap_topk: Tensor,
    expert_prob_topk: Tensor,
    num_experts: int,
    tokens_per_expert: Sequence[int],
    padding_alignment: int,
    do_gather: bool,
    using_ue8m0_scale: bool,
    return_expert_indices: bool,
    override_buffer_size: int,
    caller: str = "moe_permute",
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _MOE_PERMUTE,
        [hidden_states, scale, expert_routemap_topk, expert_prob_topk],
        [
            num_experts if type(num_experts) is int and 0 <= num_experts < 2**30 else check.integer("num_experts", num_experts),
            *with_length(check.integers("tokens_per_expert", tokens_per_expert)),
            padding_alignment if type(padding_alignment) is int and 0 <= padding_alignment < 2**30 else check.integer("padding_alignment", padding_alignment),
            0 if do_gather is False else 1 if do_gather is True else int(check.flag("do_gather", do_gather)),
            0 if using_ue8m0_scale is False else 1 if using_ue8m0_scale is True else int(check.flag("using_ue8m0_scale", using_ue8m0_scale)),
            0 if return_expert_indices is False else 1 if return_expert_indices is True else int(check.flag("return_expert_indices", return_expert_indices)),
            override_buffer_size if type(override_buffer_size) is int and 0 <= override_buffer_size < 2**30 else check.integer("override_buffer_size", override_buffer_size),
        ],
        [],
        [
            "pmo_moe_permute",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1], outputs[2], outputs[3], outputs[4]


_MOE_UNPERMUTE = Signature(
    inputs=["hidden_states_unzipped", "zipped_expertwise_rowmap", "expert_routemap_topk", "token_prob_unzipped"],
    attribute_types="iis",
    new_outputs=2,
    gradient=Gradient([0, 3], [0, 1], [[-1, -1], [-1, -1], [0, 3], [1, 2]], [0, 1]),
)


@traceable
def moe_unpermute(
    hidden_states_unzipped: Tensor,
    zipped_expertwise_rowmap: Tensor,
    expert_routemap_topk: Tensor,
    token_prob_unzipped: Tensor,
    total_zipped_tokens: int,
    num_experts: int,
    caller: str = "moe_unpermute",
) -> tuple[Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _MOE_UNPERMUTE,
        [hidden_states_unzipped, zipped_expertwise_rowmap, expert_routemap_topk, token_prob_unzipped],
        [
            total_zipped_tokens if type(total_zipped_tokens) is int and 0 <= total_zipped_tokens < 2**30 else check.integer("total_zipped_tokens", total_zipped_tokens),
            num_experts if type(num_experts) is int and 0 <= num_experts < 2**30 else check.integer("num_experts", num_experts),
        ],
        [],
        [
            "pmo_moe_unpermute",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1]


_MOE_UNPERMUTE_WEIGHTED = Signature(
    inputs=["hidden_states_unzipped", "zipped_expertwise_rowmap", "expert_routemap_topk", "token_prob_unzipped"],
    attribute_types="iis",
    new_outputs=2,
    gradient=Gradient([0, 3], [0, 1], [[-1, -1], [], [], [0, 1, 2, 3]], [0, 1]),
)


@traceable
def moe_unpermute_weighted(
    hidden_states_unzipped: Tensor,
    zipped_expertwise_rowmap: Tensor,
    expert_routemap_topk: Tensor,
    token_prob_unzipped: Tensor,
    total_zipped_tokens: int,
    num_experts: int,
    caller: str = "moe_unpermute_weighted",
) -> tuple[Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _MOE_UNPERMUTE_WEIGHTED,
        [hidden_states_unzipped, zipped_expertwise_rowmap, expert_routemap_topk, token_prob_unzipped],
        [
            total_zipped_tokens if type(total_zipped_tokens) is int and 0 <= total_zipped_tokens < 2**30 else check.integer("total_zipped_tokens", total_zipped_tokens),
            num_experts if type(num_experts) is int and 0 <= num_experts < 2**30 else check.integer("num_experts", num_experts),
        ],
        [],
        [
            "pmo_moe_unpermute_weighted",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1]


_FP8_QUANT_BLOCKWISE = Signature(
    inputs=["x"],
    attribute_types="fbbbbbsss",
    new_outputs=4,
)


@traceable
def fp8_quant_blockwise(
    x: Tensor,
    epsilon: float,
    input_transpose: bool,
    output_scale_transpose: bool,
    return_transpose_only: bool,
    using_pow2_scale: bool,
    using_ue8m0_scale: bool,
    quant_method: str,
    output_type: str,
    caller: str = "fp8_quant_blockwise",
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    check = checker_of(caller)
    check.require_float8()
    outputs = run_op(
        check,
        _FP8_QUANT_BLOCKWISE,
        [x],
        [
            0 if input_transpose is False else 1 if input_transpose is True else int(check.flag("input_transpose", input_transpose)),
            0 if output_scale_transpose is False else 1 if output_scale_transpose is True else int(check.flag("output_scale_transpose", output_scale_transpose)),
            0 if return_transpose_only is False else 1 if return_transpose_only is True else int(check.flag("return_transpose_only", return_transpose_only)),
            0 if using_pow2_scale is False else 1 if using_pow2_scale is True else int(check.flag("using_pow2_scale", using_pow2_scale)),
            0 if using_ue8m0_scale is False else 1 if using_ue8m0_scale is True else int(check.flag("using_ue8m0_scale", using_ue8m0_scale)),
        ],
        [epsilon if type(epsilon) is float else check.real("epsilon", epsilon)],
        [
            "pmo_fp8_quant_blockwise",
            quant_method if type(quant_method) is str and quant_method.isascii() else check.text("quant_method", quant_method),
            output_type if type(output_type) is str and output_type.isascii() else check.text("output_type", output_type),
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1], outputs[2], outputs[3]


_FUSED_ACT_DEQUANT = Signature(
    inputs=["x", "x_scale"],
    attribute_types="",
    new_outputs=1,
)


@traceable
@may_replace_paddles
def fused_act_dequant(
    x: Tensor,
    x_scale: Tensor,
) -> Tensor:
    """Multiply FP8 data by the scales of its 1x128 blocks. No activation is applied.

    Args:
        x: [M, N] FP8 data. Dtypes: float8_e4m3fn.
        x_scale: [M or more, ceil(N / 128)] float32, or packed as [M or more, ceil(N / 512)] int32.

    Returns:
        out: [M, N] bfloat16, the float32 product rounded once.
    """
    check = checker_of("fused_act_dequant")
    check.require_float8()
    outputs = run_op(
        check,
        _FUSED_ACT_DEQUANT,
        [x, x_scale],
        [],
        [],
        ["pmo_fused_act_dequant"],
    )
    return outputs[0]


_FUSED_WEIGHTED_SWIGLU_ACT_QUANT = Signature(
    inputs=["x", "prob"],
    attribute_types="b",
    new_outputs=2,
    optional=[1],
)


@traceable
@may_replace_paddles
def fused_weighted_swiglu_act_quant(
    x: Tensor,
    prob: Tensor | None = None,
    using_pow2_scaling: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Quantise `silu(g) * u * prob` in 1x128 blocks, with no rounding on the way.

    A row of zeros gives FP8 data of 0 and scales of 1.

    Args:
        x: [..., 2I], flattened to R rows. The first half of a row is g, and the second is u.
            Dtypes: bfloat16.
        prob: [R] or [R, 1] float32, or None.
        using_pow2_scaling: Whether the scales are rounded up to powers of two.
        name: Ignored.

    Returns:
        codes: [R, I] float8_e4m3fn.
        scales: [R, ceil(I / 128)] float32.
    """
    check = checker_of("fused_weighted_swiglu_act_quant")
    check.require_float8()
    outputs = run_op(
        check,
        _FUSED_WEIGHTED_SWIGLU_ACT_QUANT,
        [x, prob],
        [0 if using_pow2_scaling is False else 1 if using_pow2_scaling is True else int(check.flag("using_pow2_scaling", using_pow2_scaling))],
        [],
        ["pmo_fused_weighted_swiglu_act_quant"],
    )
    return outputs[0], outputs[1]


_FUSED_SWIGLU_WEIGHTED_BWD = Signature(
    inputs=["o1", "do2_s", "unzipped_probs"],
    attribute_types="",
    new_outputs=3,
)


@traceable
@may_replace_paddles
def fused_swiglu_weighted_bwd(
    o1: Tensor,
    do2_s: Tensor,
    unzipped_probs: Tensor,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Compute the gradients of `silu(g) * u * prob`, and that value again, in one pass.

    Args:
        o1: [..., 2I], flattened to R rows. The first half of a row is g, and the second is u.
            Dtypes: bfloat16, float16, float32.
        do2_s: [..., I] in o1's dtype, the gradient of the weighted value.
        unzipped_probs: [..., 1] or [R] float32.
        name: Ignored.

    Returns:
        do1: The gradient of o1.
        probs_grad: [..., 1] float32.
        o2_s: [..., I], the weighted value.
    """
    check = checker_of("fused_swiglu_weighted_bwd")
    outputs = run_op(
        check,
        _FUSED_SWIGLU_WEIGHTED_BWD,
        [o1, do2_s, unzipped_probs],
        [],
        [],
        ["pmo_fused_swiglu_weighted_bwd"],
    )
    return outputs[0], outputs[1], outputs[2]


_FUSED_STACK_TRANSPOSE_QUANT = Signature(
    inputs=["x"],
    attribute_types="b",
    new_outputs=2,
    lists=[0],
)


@traceable
@may_replace_paddles
def fused_stack_transpose_quant(
    x: Sequence[Tensor],
    transpose: bool = True,
) -> tuple[Tensor, Tensor]:
    """Stack weights and quantise them in 128x128 tiles. The scales are not rounded to powers of two.

    Args:
        x: n tensors of [M, K], where M and K are multiples of 128. Dtypes: bfloat16.
        transpose: Whether to transpose each one first.

    Returns:
        codes: [n * K, M] float8_e4m3fn if transposed, else [n * M, K].
        scales: float32, one for each tile of the FP8 data.
    """
    check = checker_of("fused_stack_transpose_quant")
    check.require_float8()
    outputs = run_op(
        check,
        _FUSED_STACK_TRANSPOSE_QUANT,
        [x],
        [0 if transpose is False else 1 if transpose is True else int(check.flag("transpose", transpose))],
        [],
        ["pmo_fused_stack_transpose_quant"],
    )
    return outputs[0], outputs[1]


_STACK_QUANT = Signature(
    inputs=["x"],
    attribute_types="bbbbs",
    new_outputs=2,
    lists=[0],
)


@traceable
def stack_quant(
    x: Sequence[Tensor],
    transpose: bool,
    using_pow2_scaling: bool,
    using_ue8m0_scale: bool,
    output_scale_transpose: bool,
    caller: str = "stack_quant",
) -> tuple[Tensor, Tensor]:
    check = checker_of(caller)
    check.require_float8()
    outputs = run_op(
        check,
        _STACK_QUANT,
        [x],
        [
            0 if transpose is False else 1 if transpose is True else int(check.flag("transpose", transpose)),
            0 if using_pow2_scaling is False else 1 if using_pow2_scaling is True else int(check.flag("using_pow2_scaling", using_pow2_scaling)),
            0 if using_ue8m0_scale is False else 1 if using_ue8m0_scale is True else int(check.flag("using_ue8m0_scale", using_ue8m0_scale)),
            0 if output_scale_transpose is False else 1 if output_scale_transpose is True else int(check.flag("output_scale_transpose", output_scale_transpose)),
        ],
        [],
        [
            "pmo_stack_quant",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1]


_TRANSPOSE_SPLIT_QUANT = Signature(
    inputs=["x", "input_scales", "outs", "scales"],
    attribute_types="bbs",
    new_outputs=0,
    optional=[1],
    lists=[2, 3],
    updated=[2, 3],
)


@traceable
def transpose_split_quant(
    x: Tensor,
    input_scales: Tensor | None,
    outs: Sequence[Tensor],
    scales: Sequence[Tensor],
    pow_2_scales: bool,
    wlch: bool,
    caller: str = "transpose_split_quant",
) -> tuple[list[Tensor], list[Tensor]]:
    check = checker_of(caller)
    check.require_float8()
    outputs = run_op(
        check,
        _TRANSPOSE_SPLIT_QUANT,
        [x, input_scales, outs, scales],
        [
            0 if pow_2_scales is False else 1 if pow_2_scales is True else int(check.flag("pow_2_scales", pow_2_scales)),
            0 if wlch is False else 1 if wlch is True else int(check.flag("wlch", wlch)),
        ],
        [],
        [
            "pmo_transpose_split_quant",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return list(outputs[0 : 0 + len(outs)]), list(outputs[0 + len(outs) : 0 + len(outs) + len(scales)])


_MOE_GATE_DISPATCH_AND_QUANT = Signature(
    inputs=["x", "gate_logits", "corr_bias"],
    attribute_types="iibb",
    new_outputs=6,
    optional=[2],
)


@traceable
@may_replace_paddles
def moe_gate_dispatch_and_quant(
    x: Tensor,
    gate_logits: Tensor,
    corr_bias: Tensor | None,
    k: int,
    capacity: int,
    use_pad: bool,
    use_pow2_scale: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """`moe_gate_dispatch`, with each token quantised once in 1x128 blocks on its way.

    There is no autograd. In a `PyLayer`, pass a bfloat16 gradient to `moe_gate_dispatch_grad`.

    Args:
        x: [S, H] token rows, where H is a multiple of 128. Dtypes: bfloat16.
        gate_logits: [S, E] float32 scores, usually probabilities.
        corr_bias: [E] float32, or None. It steers the choice, is not in the weights and gets no
            gradient.
        k: Choices per token, from 1 to E.
        capacity: The most rows that an expert keeps, C.
        use_pad: As in moe_gate_dispatch.
        use_pow2_scale: Whether the scales are rounded up to powers of two.

    Returns:
        out_fp8: float8_e4m3fn, in the shape of moe_gate_dispatch's y. Unused rows are 0.
        scale: [rows, H / 128] float32. Those of unused rows are 1.
        combine_weights: [S, k] float32, the chosen values of gate_logits; 0 if dropped.
        scatter_index: [k, S] int32, each pair's row; 0 if dropped.
        expert_offset: [E] int64, the inclusive running total of pairs per expert, before dropping.
        expert_id: [S, k] int32, the chosen experts, also of dropped pairs.
    """
    check = checker_of("moe_gate_dispatch_and_quant")
    check.require_float8()
    outputs = run_op(
        check,
        _MOE_GATE_DISPATCH_AND_QUANT,
        [x, gate_logits, corr_bias],
        [
            k if type(k) is int and 0 <= k < 2**30 else check.integer("k", k),
            capacity if type(capacity) is int and 0 <= capacity < 2**30 else check.integer("capacity", capacity),
            0 if use_pad is False else 1 if use_pad is True else int(check.flag("use_pad", use_pad)),
            0 if use_pow2_scale is False else 1 if use_pow2_scale is True else int(check.flag("use_pow2_scale", use_pow2_scale)),
        ],
        [],
        ["pmo_moe_gate_dispatch_and_quant"],
    )
    return outputs[0], outputs[1], outputs[2], outputs[3], outputs[4], outputs[5]


_SWIGLU = Signature(
    inputs=["x"],
    attribute_types="s",
    new_outputs=1,
    gradient=Gradient([0], [0], [[-1], [], [], [0]], [0]),
)


@traceable
def swiglu(
    x: Tensor,
    caller: str = "swiglu",
) -> Tensor:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _SWIGLU,
        [x],
        [],
        [],
        [
            "pmo_swiglu",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_WEIGHTED_SWIGLU = Signature(
    inputs=["x", "prob"],
    attribute_types="s",
    new_outputs=1,
    gradient=Gradient([0, 1], [0], [[-1], [], [], [0, 1]], [0]),
)


@traceable
def weighted_swiglu(
    x: Tensor,
    prob: Tensor,
    caller: str = "weighted_swiglu",
) -> Tensor:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _WEIGHTED_SWIGLU,
        [x, prob],
        [],
        [],
        [
            "pmo_weighted_swiglu",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_CLAMPED_SWIGLU = Signature(
    inputs=["x", "prob"],
    attribute_types="fsfs",
    new_outputs=1,
    gradient=Gradient([0, 1], [0], [[-1], [], [], [0, 1]], [0]),
)


@traceable
def clamped_swiglu(
    x: Tensor,
    prob: Tensor,
    clamp_value: float,
    activation: str = "swiglu",
    alpha: float = 1.702,
    caller: str = "clamped_swiglu",
) -> Tensor:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _CLAMPED_SWIGLU,
        [x, prob],
        [],
        [
            clamp_value if type(clamp_value) is float else check.real("clamp_value", clamp_value),
            alpha if type(alpha) is float else check.real("alpha", alpha),
        ],
        [
            "pmo_clamped_swiglu",
            activation if type(activation) is str and activation.isascii() else check.text("activation", activation),
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_CLAMPED_SWIGLU_BWD = Signature(
    inputs=["x", "prob", "out_grad"],
    attribute_types="fbsfs",
    new_outputs=3,
)


@traceable
def clamped_swiglu_bwd(
    x: Tensor,
    prob: Tensor,
    out_grad: Tensor,
    clamp_value: float,
    recompute: bool,
    activation: str = "swiglu",
    alpha: float = 1.702,
    caller: str = "clamped_swiglu_bwd",
) -> tuple[Tensor, Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _CLAMPED_SWIGLU_BWD,
        [x, prob, out_grad],
        [0 if recompute is False else 1 if recompute is True else int(check.flag("recompute", recompute))],
        [
            clamp_value if type(clamp_value) is float else check.real("clamp_value", clamp_value),
            alpha if type(alpha) is float else check.real("alpha", alpha),
        ],
        [
            "pmo_clamped_swiglu_bwd",
            activation if type(activation) is str and activation.isascii() else check.text("activation", activation),
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1], outputs[2]


_CLAMPED_SWIGLU_QUANT = Signature(
    inputs=["x", "prob"],
    attribute_types="bbfs",
    new_outputs=2,
    optional=[1],
)


@traceable
def clamped_swiglu_quant(
    x: Tensor,
    prob: Tensor | None,
    using_pow2_scaling: bool,
    use_ue8m0: bool,
    clamp_value: float,
    caller: str = "clamped_swiglu_quant",
) -> tuple[Tensor, Tensor]:
    check = checker_of(caller)
    check.require_float8()
    outputs = run_op(
        check,
        _CLAMPED_SWIGLU_QUANT,
        [x, prob],
        [
            0 if using_pow2_scaling is False else 1 if using_pow2_scaling is True else int(check.flag("using_pow2_scaling", using_pow2_scaling)),
            0 if use_ue8m0 is False else 1 if use_ue8m0 is True else int(check.flag("use_ue8m0", use_ue8m0)),
        ],
        [clamp_value if type(clamp_value) is float else check.real("clamp_value", clamp_value)],
        [
            "pmo_clamped_swiglu_quant",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1]


_GROUPED_MATMUL = Signature(
    inputs=["x", "weight", "group_sizes"],
    attribute_types="lbbbs",
    new_outputs=1,
    optional=[2],
    gradient=Gradient([0, 1], [0], [[-1], [], [], [0, 1, 2]], [0]),
)


@traceable
def grouped_matmul(
    x: Tensor,
    weight: Tensor,
    group_sizes: Tensor | None,
    listed_sizes: Sequence[int],
    trans_weight: bool,
    x_trains: bool,
    weight_trains: bool,
    caller: str = "grouped_matmul",
) -> Tensor:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _GROUPED_MATMUL,
        [x, weight, group_sizes],
        [
            *with_length(check.integers("listed_sizes", listed_sizes)),
            0 if trans_weight is False else 1 if trans_weight is True else int(check.flag("trans_weight", trans_weight)),
            0 if x_trains is False else 1 if x_trains is True else int(check.flag("x_trains", x_trains)),
            0 if weight_trains is False else 1 if weight_trains is True else int(check.flag("weight_trains", weight_trains)),
        ],
        [],
        [
            "pmo_grouped_matmul",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_GROUPED_DGRAD = Signature(
    inputs=["x", "weight", "group_sizes"],
    attribute_types="lbs",
    new_outputs=1,
    optional=[2],
)


@traceable
def grouped_dgrad(
    x: Tensor,
    weight: Tensor,
    group_sizes: Tensor | None,
    listed_sizes: Sequence[int],
    trans_weight: bool,
    caller: str = "grouped_dgrad",
) -> Tensor:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _GROUPED_DGRAD,
        [x, weight, group_sizes],
        [
            *with_length(check.integers("listed_sizes", listed_sizes)),
            0 if trans_weight is False else 1 if trans_weight is True else int(check.flag("trans_weight", trans_weight)),
        ],
        [],
        [
            "pmo_grouped_dgrad",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_GROUPED_LINEAR = Signature(
    inputs=["x", "weight", "bias", "group_sizes"],
    attribute_types="lbbbs",
    new_outputs=1,
    optional=[3],
    gradient=Gradient([0, 1, 2], [0], [[-1], [], [2], [0, 1, 3]], [0]),
)


@traceable
def grouped_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    group_sizes: Tensor | None,
    listed_sizes: Sequence[int],
    trans_weight: bool,
    x_trains: bool,
    weight_trains: bool,
    caller: str = "grouped_linear",
) -> Tensor:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _GROUPED_LINEAR,
        [x, weight, bias, group_sizes],
        [
            *with_length(check.integers("listed_sizes", listed_sizes)),
            0 if trans_weight is False else 1 if trans_weight is True else int(check.flag("trans_weight", trans_weight)),
            0 if x_trains is False else 1 if x_trains is True else int(check.flag("x_trains", x_trains)),
            0 if weight_trains is False else 1 if weight_trains is True else int(check.flag("weight_trains", weight_trains)),
        ],
        [],
        [
            "pmo_grouped_linear",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_GROUPED_LINEAR_INTO = Signature(
    inputs=["x", "weight", "bias", "group_sizes", "out"],
    attribute_types="lbbs",
    new_outputs=0,
    optional=[2, 3],
    updated=[4],
)


@traceable
def grouped_linear_into(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    group_sizes: Tensor | None,
    out: Tensor,
    listed_sizes: Sequence[int],
    trans_weight: bool,
    accumulate: bool,
    caller: str = "grouped_linear_into",
) -> Tensor:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _GROUPED_LINEAR_INTO,
        [x, weight, bias, group_sizes, out],
        [
            *with_length(check.integers("listed_sizes", listed_sizes)),
            0 if trans_weight is False else 1 if trans_weight is True else int(check.flag("trans_weight", trans_weight)),
            0 if accumulate is False else 1 if accumulate is True else int(check.flag("accumulate", accumulate)),
        ],
        [],
        [
            "pmo_grouped_linear_into",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_GROUPED_WGRAD = Signature(
    inputs=["a", "b", "group_sizes"],
    attribute_types="lis",
    new_outputs=1,
    optional=[2],
)


@traceable
def grouped_wgrad(
    a: Tensor,
    b: Tensor,
    group_sizes: Tensor | None,
    listed_sizes: Sequence[int],
    out_dtype: DTypeLike | None = None,
    caller: str = "grouped_wgrad",
) -> Tensor:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _GROUPED_WGRAD,
        [a, b, group_sizes],
        [
            *with_length(check.integers("listed_sizes", listed_sizes)),
            0 if out_dtype is None else dtype_code(check.dtype("out_dtype", out_dtype, optional=True)),
        ],
        [],
        [
            "pmo_grouped_wgrad",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_GROUPED_WGRAD_INTO = Signature(
    inputs=["a", "b", "group_sizes", "out"],
    attribute_types="lbs",
    new_outputs=0,
    optional=[2],
    updated=[3],
)


@traceable
def grouped_wgrad_into(
    a: Tensor,
    b: Tensor,
    group_sizes: Tensor | None,
    out: Tensor,
    listed_sizes: Sequence[int],
    accumulate: bool,
    caller: str = "grouped_wgrad_into",
) -> Tensor:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _GROUPED_WGRAD_INTO,
        [a, b, group_sizes, out],
        [
            *with_length(check.integers("listed_sizes", listed_sizes)),
            0 if accumulate is False else 1 if accumulate is True else int(check.flag("accumulate", accumulate)),
        ],
        [],
        [
            "pmo_grouped_wgrad_into",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_BATCHED_GEMM = Signature(
    inputs=["lhs", "rhs"],
    attribute_types="lbb",
    new_outputs=1,
    gradient=Gradient([0, 1], [0], [[-1], [], [], [0, 1]], [0]),
)


@traceable
@may_replace_paddles
def batched_gemm(
    lhs: Tensor,
    rhs: Tensor,
    batch_sizes: Sequence[int],
    trans_lhs: bool = False,
    trans_rhs: bool = False,
) -> Tensor:
    """Multiply consecutive groups of rows, each by its own matrix. Gradients reach both inputs.

    | Flag | rhs | out | Group e |
    |---|---|---|---|
    | Neither | [E, K, N] | [M, N] | `lhs_e @ rhs[e]` |
    | trans_rhs | [E, N, K] | [M, N] | `lhs_e @ rhs[e].T` |
    | trans_lhs | [M, N] | [E, K, N] | `lhs_e.T @ rhs_e`, or zeros if it is empty |

    Args:
        lhs: [M, K]. Dtypes: float32, float16, bfloat16.
        rhs: In lhs's dtype.
        batch_sizes: The E groups' row counts, which add up to M. Any may be 0.
        trans_lhs: Whether to transpose each group of lhs.
        trans_rhs: Whether to transpose each matrix of rhs. Not together with trans_lhs.

    Returns:
        out: In lhs's dtype.
    """
    check = checker_of("batched_gemm")
    outputs = run_op(
        check,
        _BATCHED_GEMM,
        [lhs, rhs],
        [
            *with_length(check.integers("batch_sizes", batch_sizes)),
            0 if trans_lhs is False else 1 if trans_lhs is True else int(check.flag("trans_lhs", trans_lhs)),
            0 if trans_rhs is False else 1 if trans_rhs is True else int(check.flag("trans_rhs", trans_rhs)),
        ],
        [],
        ["pmo_batched_gemm"],
    )
    return outputs[0]


_FP8_GROUPED_LINEAR = Signature(
    inputs=["a", "a_scale", "b", "b_scale", "bias", "group_sizes"],
    attribute_types="lbis",
    new_outputs=1,
    optional=[4, 5],
)


@traceable
def fp8_grouped_linear(
    a: Tensor,
    a_scale: Tensor,
    b: Tensor,
    b_scale: Tensor,
    bias: Tensor | None,
    group_sizes: Tensor | None,
    listed_sizes: Sequence[int],
    a_scale_transposed: bool,
    out_dtype: DTypeLike | None = None,
    caller: str = "fp8_grouped_linear",
) -> Tensor:
    check = checker_of(caller)
    check.require_float8()
    outputs = run_op(
        check,
        _FP8_GROUPED_LINEAR,
        [a, a_scale, b, b_scale, bias, group_sizes],
        [
            *with_length(check.integers("listed_sizes", listed_sizes)),
            0 if a_scale_transposed is False else 1 if a_scale_transposed is True else int(check.flag("a_scale_transposed", a_scale_transposed)),
            0 if out_dtype is None else dtype_code(check.dtype("out_dtype", out_dtype, optional=True)),
        ],
        [],
        [
            "pmo_fp8_grouped_linear",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_FP8_GROUPED_DGRAD = Signature(
    inputs=["a", "a_scale", "b", "b_scale", "bias", "group_sizes"],
    attribute_types="lbis",
    new_outputs=1,
    optional=[4, 5],
)


@traceable
def fp8_grouped_dgrad(
    a: Tensor,
    a_scale: Tensor,
    b: Tensor,
    b_scale: Tensor,
    bias: Tensor | None,
    group_sizes: Tensor | None,
    listed_sizes: Sequence[int],
    a_scale_transposed: bool,
    out_dtype: DTypeLike | None = None,
    caller: str = "fp8_grouped_dgrad",
) -> Tensor:
    check = checker_of(caller)
    check.require_float8()
    outputs = run_op(
        check,
        _FP8_GROUPED_DGRAD,
        [a, a_scale, b, b_scale, bias, group_sizes],
        [
            *with_length(check.integers("listed_sizes", listed_sizes)),
            0 if a_scale_transposed is False else 1 if a_scale_transposed is True else int(check.flag("a_scale_transposed", a_scale_transposed)),
            0 if out_dtype is None else dtype_code(check.dtype("out_dtype", out_dtype, optional=True)),
        ],
        [],
        [
            "pmo_fp8_grouped_dgrad",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_FP8_GROUPED_LINEAR_INTO = Signature(
    inputs=["a", "a_scale", "b", "b_scale", "bias", "group_sizes", "out"],
    attribute_types="lbbs",
    new_outputs=0,
    optional=[4, 5],
    updated=[6],
)


@traceable
def fp8_grouped_linear_into(
    a: Tensor,
    a_scale: Tensor,
    b: Tensor,
    b_scale: Tensor,
    bias: Tensor | None,
    group_sizes: Tensor | None,
    out: Tensor,
    listed_sizes: Sequence[int],
    a_scale_transposed: bool,
    accumulate: bool,
    caller: str = "fp8_grouped_linear_into",
) -> Tensor:
    check = checker_of(caller)
    check.require_float8()
    outputs = run_op(
        check,
        _FP8_GROUPED_LINEAR_INTO,
        [a, a_scale, b, b_scale, bias, group_sizes, out],
        [
            *with_length(check.integers("listed_sizes", listed_sizes)),
            0 if a_scale_transposed is False else 1 if a_scale_transposed is True else int(check.flag("a_scale_transposed", a_scale_transposed)),
            0 if accumulate is False else 1 if accumulate is True else int(check.flag("accumulate", accumulate)),
        ],
        [],
        [
            "pmo_fp8_grouped_linear_into",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_FP8_GROUPED_WGRAD = Signature(
    inputs=["a", "a_scale", "b", "b_scale", "group_sizes"],
    attribute_types="lis",
    new_outputs=1,
    optional=[4],
)


@traceable
def fp8_grouped_wgrad(
    a: Tensor,
    a_scale: Tensor,
    b: Tensor,
    b_scale: Tensor,
    group_sizes: Tensor | None,
    listed_sizes: Sequence[int],
    out_dtype: DTypeLike | None = None,
    caller: str = "fp8_grouped_wgrad",
) -> Tensor:
    check = checker_of(caller)
    check.require_float8()
    outputs = run_op(
        check,
        _FP8_GROUPED_WGRAD,
        [a, a_scale, b, b_scale, group_sizes],
        [
            *with_length(check.integers("listed_sizes", listed_sizes)),
            0 if out_dtype is None else dtype_code(check.dtype("out_dtype", out_dtype, optional=True)),
        ],
        [],
        [
            "pmo_fp8_grouped_wgrad",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_FP8_GROUPED_WGRAD_INTO = Signature(
    inputs=["a", "a_scale", "b", "b_scale", "group_sizes", "out"],
    attribute_types="lbs",
    new_outputs=0,
    optional=[4],
    updated=[5],
)


@traceable
def fp8_grouped_wgrad_into(
    a: Tensor,
    a_scale: Tensor,
    b: Tensor,
    b_scale: Tensor,
    group_sizes: Tensor | None,
    out: Tensor,
    listed_sizes: Sequence[int],
    accumulate: bool,
    caller: str = "fp8_grouped_wgrad_into",
) -> Tensor:
    check = checker_of(caller)
    check.require_float8()
    outputs = run_op(
        check,
        _FP8_GROUPED_WGRAD_INTO,
        [a, a_scale, b, b_scale, group_sizes, out],
        [
            *with_length(check.integers("listed_sizes", listed_sizes)),
            0 if accumulate is False else 1 if accumulate is True else int(check.flag("accumulate", accumulate)),
        ],
        [],
        [
            "pmo_fp8_grouped_wgrad_into",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_FP8_GEMM = Signature(
    inputs=["a", "a_decode_scale", "b", "b_decode_scale"],
    attribute_types="bbis",
    new_outputs=1,
)


@traceable
def fp8_gemm(
    a: Tensor,
    a_decode_scale: Tensor,
    b: Tensor,
    b_decode_scale: Tensor,
    is_a_1d_scaled: bool,
    is_b_1d_scaled: bool,
    out_dtype: DTypeLike | None = None,
    caller: str = "fp8_gemm",
) -> Tensor:
    check = checker_of(caller)
    check.require_float8()
    outputs = run_op(
        check,
        _FP8_GEMM,
        [a, a_decode_scale, b, b_decode_scale],
        [
            0 if is_a_1d_scaled is False else 1 if is_a_1d_scaled is True else int(check.flag("is_a_1d_scaled", is_a_1d_scaled)),
            0 if is_b_1d_scaled is False else 1 if is_b_1d_scaled is True else int(check.flag("is_b_1d_scaled", is_b_1d_scaled)),
            0 if out_dtype is None else dtype_code(check.dtype("out_dtype", out_dtype, optional=True)),
        ],
        [],
        [
            "pmo_fp8_gemm",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_FP8_GEMM_INTO = Signature(
    inputs=["a", "a_decode_scale", "b", "b_decode_scale", "out"],
    attribute_types="bbbs",
    new_outputs=0,
    updated=[4],
)


@traceable
def fp8_gemm_into(
    a: Tensor,
    a_decode_scale: Tensor,
    b: Tensor,
    b_decode_scale: Tensor,
    out: Tensor,
    is_a_1d_scaled: bool,
    is_b_1d_scaled: bool,
    accumulate: bool,
    caller: str = "fp8_gemm_into",
) -> Tensor:
    check = checker_of(caller)
    check.require_float8()
    outputs = run_op(
        check,
        _FP8_GEMM_INTO,
        [a, a_decode_scale, b, b_decode_scale, out],
        [
            0 if is_a_1d_scaled is False else 1 if is_a_1d_scaled is True else int(check.flag("is_a_1d_scaled", is_a_1d_scaled)),
            0 if is_b_1d_scaled is False else 1 if is_b_1d_scaled is True else int(check.flag("is_b_1d_scaled", is_b_1d_scaled)),
            0 if accumulate is False else 1 if accumulate is True else int(check.flag("accumulate", accumulate)),
        ],
        [],
        [
            "pmo_fp8_gemm_into",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_FP8_LABELLED_GEMM = Signature(
    inputs=["a", "a_scale", "b", "b_scale", "m_indices", "out"],
    attribute_types="s",
    new_outputs=0,
    updated=[5],
)


@traceable
def fp8_labelled_gemm(
    a: Tensor,
    a_scale: Tensor,
    b: Tensor,
    b_scale: Tensor,
    m_indices: Tensor,
    out: Tensor,
    caller: str = "fp8_labelled_gemm",
) -> Tensor:
    check = checker_of(caller)
    check.require_float8()
    outputs = run_op(
        check,
        _FP8_LABELLED_GEMM,
        [a, a_scale, b, b_scale, m_indices, out],
        [],
        [],
        [
            "pmo_fp8_labelled_gemm",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_LABELLED_GEMM = Signature(
    inputs=["a", "b", "m_indices", "out"],
    attribute_types="bs",
    new_outputs=0,
    updated=[3],
)


@traceable
def labelled_gemm(
    a: Tensor,
    b: Tensor,
    m_indices: Tensor,
    out: Tensor,
    trans_b: bool,
    caller: str = "labelled_gemm",
) -> Tensor:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _LABELLED_GEMM,
        [a, b, m_indices, out],
        [0 if trans_b is False else 1 if trans_b is True else int(check.flag("trans_b", trans_b))],
        [],
        [
            "pmo_labelled_gemm",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_FP8_MASKED_GEMM = Signature(
    inputs=["a", "a_scale", "b", "b_scale", "masked_m", "out"],
    attribute_types="s",
    new_outputs=0,
    updated=[5],
)


@traceable
def fp8_masked_gemm(
    a: Tensor,
    a_scale: Tensor,
    b: Tensor,
    b_scale: Tensor,
    masked_m: Tensor,
    out: Tensor,
    caller: str = "fp8_masked_gemm",
) -> Tensor:
    check = checker_of(caller)
    check.require_float8()
    outputs = run_op(
        check,
        _FP8_MASKED_GEMM,
        [a, a_scale, b, b_scale, masked_m, out],
        [],
        [],
        [
            "pmo_fp8_masked_gemm",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_FP8_GROUPED_QUANT = Signature(
    inputs=["x", "group_sizes"],
    attribute_types="lssbbs",
    new_outputs=4,
    optional=[1],
)


@traceable
def fp8_grouped_quant(
    x: Tensor,
    group_sizes: Tensor | None,
    listed_sizes: Sequence[int],
    recipe: str,
    output_type: str,
    rowwise: bool,
    columnwise: bool,
    caller: str = "fp8_grouped_quant",
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    check = checker_of(caller)
    check.require_float8()
    outputs = run_op(
        check,
        _FP8_GROUPED_QUANT,
        [x, group_sizes],
        [
            *with_length(check.integers("listed_sizes", listed_sizes)),
            0 if rowwise is False else 1 if rowwise is True else int(check.flag("rowwise", rowwise)),
            0 if columnwise is False else 1 if columnwise is True else int(check.flag("columnwise", columnwise)),
        ],
        [],
        [
            "pmo_fp8_grouped_quant",
            recipe if type(recipe) is str and recipe.isascii() else check.text("recipe", recipe),
            output_type if type(output_type) is str and output_type.isascii() else check.text("output_type", output_type),
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1], outputs[2], outputs[3]


_FP8_WEIGHT_QUANT = Signature(
    inputs=["weight"],
    attribute_types="s",
    new_outputs=4,
)


@traceable
@may_replace_paddles
def fp8_weight_quant(
    weight: Tensor,
    recipe: str = "block",
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Quantise stacked weights and their transposes, for the two passes of `fp8_grouped_gemm`.

    Args:
        weight: [E, N, K], of any sizes. Dtypes: bfloat16, float16.
        recipe: 'block' gives each 128x128 tile a scale that is a power of two. 'tensor' gives each
            weight one scale.
        name: Ignored.

    Returns:
        codes: [E, N, K] float8_e4m3fn.
        scales: float32: [E, ceil(N / 128), ceil(K / 128)], or [E].
        codes_t: [E, K, N], the same FP8 data transposed.
        scales_t: Their scales.
    """
    check = checker_of("fp8_weight_quant")
    check.require_float8()
    outputs = run_op(
        check,
        _FP8_WEIGHT_QUANT,
        [weight],
        [],
        [],
        [
            "pmo_fp8_weight_quant",
            recipe if type(recipe) is str and recipe.isascii() else check.text("recipe", recipe),
        ],
    )
    return outputs[0], outputs[1], outputs[2], outputs[3]


_MOE_ROUTER_INFER_EXT = Signature(
    inputs=["x", "weight", "logit_bias", "bias", "gate_weight", "mask"],
    attribute_types="isbffiiibfbfbs",
    new_outputs=6,
    optional=[2, 3, 4, 5],
)


@traceable
def moe_router_infer_ext(
    x: Tensor,
    weight: Tensor,
    logit_bias: Tensor | None,
    bias: Tensor | None,
    gate_weight: Tensor | None,
    mask: Tensor | None,
    k: int,
    score_function: str,
    normalize: bool,
    norm_min: float,
    scaling_factor: float,
    num_groups: int,
    group_topk: int | None = None,
    group_score_k: int = 2,
    rank_by_logits: bool = False,
    loss_coeff: float = 0.0,
    sequence_loss: bool = False,
    z_loss_coeff: float = 0.0,
    keep_logits: bool = False,
    caller: str = "moe_router_infer_ext",
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _MOE_ROUTER_INFER_EXT,
        [x, weight, logit_bias, bias, gate_weight, mask],
        [
            k if type(k) is int and 0 <= k < 2**30 else check.integer("k", k),
            0 if normalize is False else 1 if normalize is True else int(check.flag("normalize", normalize)),
            num_groups if type(num_groups) is int and 0 <= num_groups < 2**30 else check.integer("num_groups", num_groups),
            group_topk if type(group_topk) is int and 0 <= group_topk < 2**30 else NO_INTEGER if group_topk is None else check.integer("group_topk", group_topk, optional=True),
            group_score_k if type(group_score_k) is int and 0 <= group_score_k < 2**30 else check.integer("group_score_k", group_score_k),
            0 if rank_by_logits is False else 1 if rank_by_logits is True else int(check.flag("rank_by_logits", rank_by_logits)),
            0 if sequence_loss is False else 1 if sequence_loss is True else int(check.flag("sequence_loss", sequence_loss)),
            0 if keep_logits is False else 1 if keep_logits is True else int(check.flag("keep_logits", keep_logits)),
        ],
        [
            norm_min if type(norm_min) is float else check.real("norm_min", norm_min),
            scaling_factor if type(scaling_factor) is float else check.real("scaling_factor", scaling_factor),
            loss_coeff if type(loss_coeff) is float else check.real("loss_coeff", loss_coeff),
            z_loss_coeff if type(z_loss_coeff) is float else check.real("z_loss_coeff", z_loss_coeff),
        ],
        [
            "pmo_moe_router_infer_ext",
            score_function if type(score_function) is str and score_function.isascii() else check.text("score_function", score_function),
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1], outputs[2], outputs[3], outputs[4], outputs[5]


_FP8_WEIGHT_REFRESH = Signature(
    inputs=["weight", "digests", "codes", "scales", "codes_t", "scales_t"],
    attribute_types="ss",
    new_outputs=0,
    updated=[1, 2, 3, 4, 5],
)


@traceable
def fp8_weight_refresh(
    weight: Tensor,
    digests: Tensor,
    codes: Tensor,
    scales: Tensor,
    codes_t: Tensor,
    scales_t: Tensor,
    recipe: str,
    caller: str = "fp8_weight_refresh",
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    check = checker_of(caller)
    check.require_float8()
    outputs = run_op(
        check,
        _FP8_WEIGHT_REFRESH,
        [weight, digests, codes, scales, codes_t, scales_t],
        [],
        [],
        [
            "pmo_fp8_weight_refresh",
            recipe if type(recipe) is str and recipe.isascii() else check.text("recipe", recipe),
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[0 + 1], outputs[0 + 1 + 1], outputs[0 + 1 + 1 + 1], outputs[0 + 1 + 1 + 1 + 1]


_FP8_WEIGHTS_REFRESH = Signature(
    inputs=["weights", "digests", "data", "scales"],
    attribute_types="sls",
    new_outputs=0,
    lists=[0, 1, 2, 3],
    updated=[1],
)


@traceable
def fp8_weights_refresh(
    weights: Sequence[Tensor],
    digests: Sequence[Tensor],
    data: Sequence[Tensor],
    scales: Sequence[Tensor],
    recipe: str,
    samples: Sequence[int],
    caller: str = "fp8_weights_refresh",
) -> list[Tensor]:
    check = checker_of(caller)
    check.require_float8()
    outputs = run_op(
        check,
        _FP8_WEIGHTS_REFRESH,
        [weights, digests, data, scales],
        [*with_length(check.integers("samples", samples))],
        [],
        [
            "pmo_fp8_weights_refresh",
            recipe if type(recipe) is str and recipe.isascii() else check.text("recipe", recipe),
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return list(outputs[0 : 0 + len(digests)])


_ROUNDED_WEIGHTS_REFRESH = Signature(
    inputs=["weights", "digests", "rounded"],
    attribute_types="ls",
    new_outputs=0,
    lists=[0, 1, 2],
    updated=[1],
)


@traceable
def rounded_weights_refresh(
    weights: Sequence[Tensor],
    digests: Sequence[Tensor],
    rounded: Sequence[Tensor],
    samples: Sequence[int],
    caller: str = "rounded_weights_refresh",
) -> list[Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _ROUNDED_WEIGHTS_REFRESH,
        [weights, digests, rounded],
        [*with_length(check.integers("samples", samples))],
        [],
        [
            "pmo_rounded_weights_refresh",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return list(outputs[0 : 0 + len(digests)])


_AS_CAST_OF = Signature(
    inputs=["master", "rounded"],
    attribute_types="s",
    new_outputs=0,
    updated=[1],
    gradient=Gradient([0], [0], [[1], [], [0], []], [0]),
)


@traceable
def as_cast_of(
    master: Tensor,
    rounded: Tensor,
    caller: str = "as_cast_of",
) -> Tensor:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _AS_CAST_OF,
        [master, rounded],
        [],
        [],
        [
            "pmo_as_cast_of",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_FP8_TRANSPOSE = Signature(
    inputs=["data"],
    attribute_types="s",
    new_outputs=1,
)


@traceable
def fp8_transpose(
    data: Tensor,
    caller: str = "fp8_transpose",
) -> Tensor:
    check = checker_of(caller)
    check.require_float8()
    outputs = run_op(
        check,
        _FP8_TRANSPOSE,
        [data],
        [],
        [],
        [
            "pmo_fp8_transpose",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_MOE_EXPERTS = Signature(
    inputs=["x", "expert_ids", "weights", "w1", "w2", "w1_codes", "w1_scales", "w1_codes_t", "w1_scales_t", "w2_codes", "w2_scales", "w2_codes_t", "w2_scales_t"],
    attribute_types="bbbis",
    new_outputs=4,
    optional=[5, 6, 7, 8, 9, 10, 11, 12],
    gradient=Gradient([0, 2, 3, 4], [0], [[-1], [-1, -1, -1], [1, 7, 8, 11, 12], [0, 2, 3, 4, 5, 6, 9, 10]], [0, 1, 2, 3]),
)


@traceable
def moe_experts(
    x: Tensor,
    expert_ids: Tensor,
    weights: Tensor,
    w1: Tensor,
    w2: Tensor,
    w1_codes: Tensor | None,
    w1_scales: Tensor | None,
    w1_codes_t: Tensor | None,
    w1_scales_t: Tensor | None,
    w2_codes: Tensor | None,
    w2_scales: Tensor | None,
    w2_codes_t: Tensor | None,
    w2_scales_t: Tensor | None,
    x_trains: bool,
    w1_trains: bool,
    w2_trains: bool,
    max_rows: int | None = None,
    caller: str = "moe_experts",
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _MOE_EXPERTS,
        [x, expert_ids, weights, w1, w2, w1_codes, w1_scales, w1_codes_t, w1_scales_t, w2_codes, w2_scales, w2_codes_t, w2_scales_t],
        [
            0 if x_trains is False else 1 if x_trains is True else int(check.flag("x_trains", x_trains)),
            0 if w1_trains is False else 1 if w1_trains is True else int(check.flag("w1_trains", w1_trains)),
            0 if w2_trains is False else 1 if w2_trains is True else int(check.flag("w2_trains", w2_trains)),
            max_rows if type(max_rows) is int and 0 <= max_rows < 2**30 else NO_INTEGER if max_rows is None else check.integer("max_rows", max_rows, optional=True),
        ],
        [],
        [
            "pmo_moe_experts",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1], outputs[2], outputs[3]


_MOE_EXPERTS_EXT = Signature(
    inputs=["x", "x_scales", "expert_ids", "weights", "w1", "w2", "b1", "b2", "w1_data", "w1_scales", "w1_data_t", "w1_scales_t", "w2_data", "w2_scales", "w2_data_t", "w2_scales_t", "shared_ids", "shared_weights", "shared_w1", "shared_w2", "shared_b1", "shared_b2", "shared_w1_data", "shared_w1_scales", "shared_w1_data_t", "shared_w1_scales_t", "shared_w2_data", "shared_w2_scales", "shared_w2_data_t", "shared_w2_scales_t"],
    attribute_types="ssffbbbbbbbis",
    new_outputs=5,
    optional=[1, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29],
    gradient=Gradient([0, 3, 4, 5, 6, 7, 17, 18, 19, 20, 21], [0], [[-1], [-1, -1, -1, -1], [2, 10, 11, 14, 15, 24, 25, 28, 29], [0, 1, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17, 18, 19, 20, 21, 22, 23, 26, 27]], [0, 1, 2, 3, 4]),
)


@traceable
def moe_experts_ext(
    x: Tensor,
    x_scales: Tensor | None,
    expert_ids: Tensor,
    weights: Tensor,
    w1: Tensor,
    w2: Tensor,
    b1: Tensor | None,
    b2: Tensor | None,
    w1_data: Tensor | None,
    w1_scales: Tensor | None,
    w1_data_t: Tensor | None,
    w1_scales_t: Tensor | None,
    w2_data: Tensor | None,
    w2_scales: Tensor | None,
    w2_data_t: Tensor | None,
    w2_scales_t: Tensor | None,
    shared_ids: Tensor | None,
    shared_weights: Tensor | None,
    shared_w1: Tensor | None,
    shared_w2: Tensor | None,
    shared_b1: Tensor | None,
    shared_b2: Tensor | None,
    shared_w1_data: Tensor | None,
    shared_w1_scales: Tensor | None,
    shared_w1_data_t: Tensor | None,
    shared_w1_scales_t: Tensor | None,
    shared_w2_data: Tensor | None,
    shared_w2_scales: Tensor | None,
    shared_w2_data_t: Tensor | None,
    shared_w2_scales_t: Tensor | None,
    recipe: str,
    activation: str,
    limit: float,
    alpha: float,
    weigh_input: bool,
    x_trains: bool,
    w1_trains: bool,
    w2_trains: bool,
    shared_w1_trains: bool,
    shared_w2_trains: bool,
    biases_train: bool,
    max_rows: int | None = None,
    caller: str = "moe_experts_ext",
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _MOE_EXPERTS_EXT,
        [x, x_scales, expert_ids, weights, w1, w2, b1, b2, w1_data, w1_scales, w1_data_t, w1_scales_t, w2_data, w2_scales, w2_data_t, w2_scales_t, shared_ids, shared_weights, shared_w1, shared_w2, shared_b1, shared_b2, shared_w1_data, shared_w1_scales, shared_w1_data_t, shared_w1_scales_t, shared_w2_data, shared_w2_scales, shared_w2_data_t, shared_w2_scales_t],
        [
            0 if weigh_input is False else 1 if weigh_input is True else int(check.flag("weigh_input", weigh_input)),
            0 if x_trains is False else 1 if x_trains is True else int(check.flag("x_trains", x_trains)),
            0 if w1_trains is False else 1 if w1_trains is True else int(check.flag("w1_trains", w1_trains)),
            0 if w2_trains is False else 1 if w2_trains is True else int(check.flag("w2_trains", w2_trains)),
            0 if shared_w1_trains is False else 1 if shared_w1_trains is True else int(check.flag("shared_w1_trains", shared_w1_trains)),
            0 if shared_w2_trains is False else 1 if shared_w2_trains is True else int(check.flag("shared_w2_trains", shared_w2_trains)),
            0 if biases_train is False else 1 if biases_train is True else int(check.flag("biases_train", biases_train)),
            max_rows if type(max_rows) is int and 0 <= max_rows < 2**30 else NO_INTEGER if max_rows is None else check.integer("max_rows", max_rows, optional=True),
        ],
        [
            limit if type(limit) is float else check.real("limit", limit),
            alpha if type(alpha) is float else check.real("alpha", alpha),
        ],
        [
            "pmo_moe_experts_ext",
            recipe if type(recipe) is str and recipe.isascii() else check.text("recipe", recipe),
            activation if type(activation) is str and activation.isascii() else check.text("activation", activation),
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1], outputs[2], outputs[3], outputs[4]


_MOE_EXPERTS_INFER = Signature(
    inputs=["x", "x_scales", "expert_ids", "weights", "w1", "w1_scales", "b1", "w1_lora_a", "w1_lora_b", "w2", "w2_scales", "b2", "w2_lora_a", "w2_lora_b", "shared_ids", "shared_weights", "shared_w1", "shared_w1_scales", "shared_b1", "shared_w1_lora_a", "shared_w1_lora_b", "shared_w2", "shared_w2_scales", "shared_b2", "shared_w2_lora_a", "shared_w2_lora_b"],
    attribute_types="ssffbfiis",
    new_outputs=1,
    optional=[1, 2, 3, 5, 6, 7, 8, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25],
)


@traceable
def moe_experts_infer(
    x: Tensor,
    x_scales: Tensor | None,
    expert_ids: Tensor | None,
    weights: Tensor | None,
    w1: Tensor,
    w1_scales: Tensor | None,
    b1: Tensor | None,
    w1_lora_a: Tensor | None,
    w1_lora_b: Tensor | None,
    w2: Tensor,
    w2_scales: Tensor | None,
    b2: Tensor | None,
    w2_lora_a: Tensor | None,
    w2_lora_b: Tensor | None,
    shared_ids: Tensor | None,
    shared_weights: Tensor | None,
    shared_w1: Tensor | None,
    shared_w1_scales: Tensor | None,
    shared_b1: Tensor | None,
    shared_w1_lora_a: Tensor | None,
    shared_w1_lora_b: Tensor | None,
    shared_w2: Tensor | None,
    shared_w2_scales: Tensor | None,
    shared_b2: Tensor | None,
    shared_w2_lora_a: Tensor | None,
    shared_w2_lora_b: Tensor | None,
    recipe: str,
    activation: str,
    limit: float,
    alpha: float,
    weigh_input: bool,
    lora_scale: float,
    max_rows: int | None = None,
    dtype: DTypeLike | None = None,
    caller: str = "moe_experts_infer",
) -> Tensor:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _MOE_EXPERTS_INFER,
        [x, x_scales, expert_ids, weights, w1, w1_scales, b1, w1_lora_a, w1_lora_b, w2, w2_scales, b2, w2_lora_a, w2_lora_b, shared_ids, shared_weights, shared_w1, shared_w1_scales, shared_b1, shared_w1_lora_a, shared_w1_lora_b, shared_w2, shared_w2_scales, shared_b2, shared_w2_lora_a, shared_w2_lora_b],
        [
            0 if weigh_input is False else 1 if weigh_input is True else int(check.flag("weigh_input", weigh_input)),
            max_rows if type(max_rows) is int and 0 <= max_rows < 2**30 else NO_INTEGER if max_rows is None else check.integer("max_rows", max_rows, optional=True),
            0 if dtype is None else dtype_code(check.dtype("dtype", dtype, optional=True)),
        ],
        [
            limit if type(limit) is float else check.real("limit", limit),
            alpha if type(alpha) is float else check.real("alpha", alpha),
            lora_scale if type(lora_scale) is float else check.real("lora_scale", lora_scale),
        ],
        [
            "pmo_moe_experts_infer",
            recipe if type(recipe) is str and recipe.isascii() else check.text("recipe", recipe),
            activation if type(activation) is str and activation.isascii() else check.text("activation", activation),
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


@functools.lru_cache
def prepare_moe_experts_infer(
    recipe: str,
    activation: str,
    limit: float,
    alpha: float,
    weigh_input: bool,
    lora_scale: float,
    max_rows: int | None = None,
    dtype: DTypeLike | None = None,
    caller: str = "moe_experts_infer",
) -> PreparedOp:
    check = checker_of(caller)
    return PreparedOp(
        check,
        _MOE_EXPERTS_INFER,
        [
            0 if weigh_input is False else 1 if weigh_input is True else int(check.flag("weigh_input", weigh_input)),
            max_rows if type(max_rows) is int and 0 <= max_rows < 2**30 else NO_INTEGER if max_rows is None else check.integer("max_rows", max_rows, optional=True),
            0 if dtype is None else dtype_code(check.dtype("dtype", dtype, optional=True)),
        ],
        [
            limit if type(limit) is float else check.real("limit", limit),
            alpha if type(alpha) is float else check.real("alpha", alpha),
            lora_scale if type(lora_scale) is float else check.real("lora_scale", lora_scale),
        ],
        [
            "pmo_moe_experts_infer",
            recipe if type(recipe) is str and recipe.isascii() else check.text("recipe", recipe),
            activation if type(activation) is str and activation.isascii() else check.text("activation", activation),
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )


_MOE_EXPERTS_FPROP = Signature(
    inputs=["x", "x_scales", "expert_ids", "weights", "addend", "w1", "w1_scales", "b1", "w1_lora_a", "w1_lora_b", "w2", "w2_scales", "b2", "w2_lora_a", "w2_lora_b"],
    attribute_types="ssffbfis",
    new_outputs=5,
    optional=[1, 2, 3, 4, 6, 7, 8, 9, 11, 12, 13, 14],
)


@traceable
def moe_experts_fprop(
    x: Tensor,
    x_scales: Tensor | None,
    expert_ids: Tensor | None,
    weights: Tensor | None,
    addend: Tensor | None,
    w1: Tensor,
    w1_scales: Tensor | None,
    b1: Tensor | None,
    w1_lora_a: Tensor | None,
    w1_lora_b: Tensor | None,
    w2: Tensor,
    w2_scales: Tensor | None,
    b2: Tensor | None,
    w2_lora_a: Tensor | None,
    w2_lora_b: Tensor | None,
    recipe: str,
    activation: str,
    limit: float,
    alpha: float,
    weigh_input: bool,
    lora_scale: float,
    max_rows: int | None = None,
    caller: str = "moe_experts_fprop",
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _MOE_EXPERTS_FPROP,
        [x, x_scales, expert_ids, weights, addend, w1, w1_scales, b1, w1_lora_a, w1_lora_b, w2, w2_scales, b2, w2_lora_a, w2_lora_b],
        [
            0 if weigh_input is False else 1 if weigh_input is True else int(check.flag("weigh_input", weigh_input)),
            max_rows if type(max_rows) is int and 0 <= max_rows < 2**30 else NO_INTEGER if max_rows is None else check.integer("max_rows", max_rows, optional=True),
        ],
        [
            limit if type(limit) is float else check.real("limit", limit),
            alpha if type(alpha) is float else check.real("alpha", alpha),
            lora_scale if type(lora_scale) is float else check.real("lora_scale", lora_scale),
        ],
        [
            "pmo_moe_experts_fprop",
            recipe if type(recipe) is str and recipe.isascii() else check.text("recipe", recipe),
            activation if type(activation) is str and activation.isascii() else check.text("activation", activation),
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1], outputs[2], outputs[3], outputs[4]


_MOE_EXPERTS_DGRAD = Signature(
    inputs=["x", "weights", "w1", "w1_scales", "b1", "w1_lora_a", "w1_lora_b", "w2", "w2_scales", "b2", "w2_lora_a", "w2_lora_b", "hidden", "pair_rows", "counts", "lora_rows", "y_grad", "y_grad_scales", "addend"],
    attribute_types="ssffbfbbbbbs",
    new_outputs=12,
    optional=[0, 1, 3, 4, 5, 6, 8, 9, 10, 11, 13, 14, 15, 17, 18],
)


@traceable
def moe_experts_dgrad(
    x: Tensor | None,
    weights: Tensor | None,
    w1: Tensor,
    w1_scales: Tensor | None,
    b1: Tensor | None,
    w1_lora_a: Tensor | None,
    w1_lora_b: Tensor | None,
    w2: Tensor,
    w2_scales: Tensor | None,
    b2: Tensor | None,
    w2_lora_a: Tensor | None,
    w2_lora_b: Tensor | None,
    hidden: Tensor,
    pair_rows: Tensor | None,
    counts: Tensor | None,
    lora_rows: Tensor | None,
    y_grad: Tensor,
    y_grad_scales: Tensor | None,
    addend: Tensor | None,
    recipe: str,
    activation: str,
    limit: float,
    alpha: float,
    weigh_input: bool,
    lora_scale: float,
    x_trains: bool,
    w1_trains: bool,
    w2_trains: bool,
    biases_train: bool,
    lora_trains: bool,
    caller: str = "moe_experts_dgrad",
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _MOE_EXPERTS_DGRAD,
        [x, weights, w1, w1_scales, b1, w1_lora_a, w1_lora_b, w2, w2_scales, b2, w2_lora_a, w2_lora_b, hidden, pair_rows, counts, lora_rows, y_grad, y_grad_scales, addend],
        [
            0 if weigh_input is False else 1 if weigh_input is True else int(check.flag("weigh_input", weigh_input)),
            0 if x_trains is False else 1 if x_trains is True else int(check.flag("x_trains", x_trains)),
            0 if w1_trains is False else 1 if w1_trains is True else int(check.flag("w1_trains", w1_trains)),
            0 if w2_trains is False else 1 if w2_trains is True else int(check.flag("w2_trains", w2_trains)),
            0 if biases_train is False else 1 if biases_train is True else int(check.flag("biases_train", biases_train)),
            0 if lora_trains is False else 1 if lora_trains is True else int(check.flag("lora_trains", lora_trains)),
        ],
        [
            limit if type(limit) is float else check.real("limit", limit),
            alpha if type(alpha) is float else check.real("alpha", alpha),
            lora_scale if type(lora_scale) is float else check.real("lora_scale", lora_scale),
        ],
        [
            "pmo_moe_experts_dgrad",
            recipe if type(recipe) is str and recipe.isascii() else check.text("recipe", recipe),
            activation if type(activation) is str and activation.isascii() else check.text("activation", activation),
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1], outputs[2], outputs[3], outputs[4], outputs[5], outputs[6], outputs[7], outputs[8], outputs[9], outputs[10], outputs[11]


_MOE_EXPERTS_WGRAD = Signature(
    inputs=["tokens", "token_scales", "kept", "kept_scales", "pair_rows", "counts", "out"],
    attribute_types="sibbs",
    new_outputs=0,
    optional=[1, 4, 5],
    updated=[6],
)


@traceable
def moe_experts_wgrad(
    tokens: Tensor,
    token_scales: Tensor | None,
    kept: Tensor,
    kept_scales: Tensor,
    pair_rows: Tensor | None,
    counts: Tensor | None,
    out: Tensor,
    recipe: str,
    num_rows: int,
    tokens_first: bool,
    accumulate: bool,
    caller: str = "moe_experts_wgrad",
) -> Tensor:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _MOE_EXPERTS_WGRAD,
        [tokens, token_scales, kept, kept_scales, pair_rows, counts, out],
        [
            num_rows if type(num_rows) is int and 0 <= num_rows < 2**30 else check.integer("num_rows", num_rows),
            0 if tokens_first is False else 1 if tokens_first is True else int(check.flag("tokens_first", tokens_first)),
            0 if accumulate is False else 1 if accumulate is True else int(check.flag("accumulate", accumulate)),
        ],
        [],
        [
            "pmo_moe_experts_wgrad",
            recipe if type(recipe) is str and recipe.isascii() else check.text("recipe", recipe),
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_EXCHANGE_LAYOUT = Signature(
    inputs=["topk_idx"],
    attribute_types="iis",
    new_outputs=3,
)


@traceable
def exchange_layout(
    topk_idx: Tensor,
    num_experts: int,
    num_ranks: int,
    caller: str = "exchange_layout",
) -> tuple[Tensor, Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _EXCHANGE_LAYOUT,
        [topk_idx],
        [
            num_experts if type(num_experts) is int and 0 <= num_experts < 2**30 else check.integer("num_experts", num_experts),
            num_ranks if type(num_ranks) is int and 0 <= num_ranks < 2**30 else check.integer("num_ranks", num_ranks),
        ],
        [],
        [
            "pmo_exchange_layout",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1], outputs[2]


_EXCHANGE_PACK = Signature(
    inputs=["x", "x_scales", "is_token_in_rank", "topk_idx", "topk_weights"],
    attribute_types="lis",
    new_outputs=5,
    optional=[1, 3, 4],
)


@traceable
def exchange_pack(
    x: Tensor,
    x_scales: Tensor | None,
    is_token_in_rank: Tensor,
    topk_idx: Tensor | None,
    topk_weights: Tensor | None,
    num_tokens_per_rank: Sequence[int],
    experts_per_rank: int,
    caller: str = "exchange_pack",
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _EXCHANGE_PACK,
        [x, x_scales, is_token_in_rank, topk_idx, topk_weights],
        [
            *with_length(check.integers("num_tokens_per_rank", num_tokens_per_rank)),
            experts_per_rank if type(experts_per_rank) is int and 0 <= experts_per_rank < 2**30 else check.integer("experts_per_rank", experts_per_rank),
        ],
        [],
        [
            "pmo_exchange_pack",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1], outputs[2], outputs[3], outputs[4]


_EXCHANGE_SUM = Signature(
    inputs=["rows", "rowmap", "out"],
    attribute_types="s",
    new_outputs=0,
    updated=[2],
)


@traceable
def exchange_sum(
    rows: Tensor,
    rowmap: Tensor,
    out: Tensor,
    caller: str = "exchange_sum",
) -> Tensor:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _EXCHANGE_SUM,
        [rows, rowmap, out],
        [],
        [],
        [
            "pmo_exchange_sum",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]
