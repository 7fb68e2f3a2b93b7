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
]


_TE_PERMUTE_BY_INDEX = Signature(
    inputs=["inp", "routing_map"],
    attribute_types="is",
    new_outputs=2,
    gradient=Gradient([0], [0], [[-1], [-1, -1], [0, 1], []], [0, 1]),
)


@traceable
def te_permute_by_index(
    inp: Tensor,
    routing_map: Tensor,
    num_out_tokens: int,
    caller: str = "te_permute_by_index",
) -> tuple[Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _TE_PERMUTE_BY_INDEX,
        [inp, routing_map],
        [num_out_tokens if type(num_out_tokens) is int and 0 <= num_out_tokens < 2**30 else check.integer("num_out_tokens", num_out_tokens)],
        [],
        [
            "pmo_te_permute_by_index",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1]


_TE_PERMUTE_BY_MASK = Signature(
    inputs=["inp", "routing_map", "probs", "scale_inv"],
    attribute_types="liis",
    new_outputs=6,
    optional=[2, 3],
    gradient=Gradient([0, 2], [0, 1], [[-1, -1, -1, -1], [-1, -1, -1], [0, 1, 3], [2]], [0, 1, 4, 2, 5, 3]),
)


@traceable
def te_permute_by_mask(
    inp: Tensor,
    routing_map: Tensor,
    probs: Tensor | None,
    scale_inv: Tensor | None,
    tokens_per_expert: Sequence[int],
    align_size: int,
    num_out_tokens: int | None = None,
    caller: str = "te_permute_by_mask",
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _TE_PERMUTE_BY_MASK,
        [inp, routing_map, probs, scale_inv],
        [
            *with_length(check.integers("tokens_per_expert", tokens_per_expert)),
            align_size if type(align_size) is int and 0 <= align_size < 2**30 else check.integer("align_size", align_size),
            num_out_tokens if type(num_out_tokens) is int and 0 <= num_out_tokens < 2**30 else NO_INTEGER if num_out_tokens is None else check.integer("num_out_tokens", num_out_tokens, optional=True),
        ],
        [],
        [
            "pmo_te_permute_by_mask",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1], outputs[2], outputs[3], outputs[4], outputs[5]


_TE_PERMUTE_BY_MAP = Signature(
    inputs=["out_grad", "row_id_map", "pad_offsets", "scale_inv"],
    attribute_types="is",
    new_outputs=2,
    optional=[2, 3],
)


@traceable
def te_permute_by_map(
    out_grad: Tensor,
    row_id_map: Tensor,
    pad_offsets: Tensor | None,
    scale_inv: Tensor | None,
    num_out_tokens: int,
    caller: str = "te_permute_by_map",
) -> tuple[Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _TE_PERMUTE_BY_MAP,
        [out_grad, row_id_map, pad_offsets, scale_inv],
        [num_out_tokens if type(num_out_tokens) is int and 0 <= num_out_tokens < 2**30 else check.integer("num_out_tokens", num_out_tokens)],
        [],
        [
            "pmo_te_permute_by_map",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1]


_TE_UNPERMUTE = Signature(
    inputs=["inp", "row_id_map", "pad_offsets"],
    attribute_types="lbs",
    new_outputs=1,
    optional=[2],
    gradient=Gradient([0], [0], [[-1], [-1], [0], [1, 2]], [0]),
)


@traceable
def te_unpermute(
    inp: Tensor,
    row_id_map: Tensor,
    pad_offsets: Tensor | None,
    restore_shape: Sequence[int],
    by_index: bool,
    caller: str = "te_unpermute",
) -> Tensor:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _TE_UNPERMUTE,
        [inp, row_id_map, pad_offsets],
        [
            *with_length(check.integers("restore_shape", restore_shape)),
            0 if by_index is False else 1 if by_index is True else int(check.flag("by_index", by_index)),
        ],
        [],
        [
            "pmo_te_unpermute",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_TE_UNPERMUTE_WEIGHTED = Signature(
    inputs=["inp", "row_id_map", "merging_probs", "pad_offsets"],
    attribute_types="lbs",
    new_outputs=1,
    optional=[3],
    gradient=Gradient([0, 2], [0], [[-1], [], [], [0, 1, 2, 3]], [0]),
)


@traceable
def te_unpermute_weighted(
    inp: Tensor,
    row_id_map: Tensor,
    merging_probs: Tensor,
    pad_offsets: Tensor | None,
    restore_shape: Sequence[int],
    by_index: bool,
    caller: str = "te_unpermute_weighted",
) -> Tensor:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _TE_UNPERMUTE_WEIGHTED,
        [inp, row_id_map, merging_probs, pad_offsets],
        [
            *with_length(check.integers("restore_shape", restore_shape)),
            0 if by_index is False else 1 if by_index is True else int(check.flag("by_index", by_index)),
        ],
        [],
        [
            "pmo_te_unpermute_weighted",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0]


_TE_SORT_CHUNKS = Signature(
    inputs=["inp", "split_sizes", "sorted_index", "probs"],
    attribute_types="s",
    new_outputs=3,
    optional=[3],
    gradient=Gradient([0, 3], [0, 1], [[-1, -1], [-1, -1], [0, 1, 2], [3]], [0, 1, 2]),
)


@traceable
def te_sort_chunks(
    inp: Tensor,
    split_sizes: Tensor,
    sorted_index: Tensor,
    probs: Tensor | None,
    caller: str = "te_sort_chunks",
) -> tuple[Tensor, Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _TE_SORT_CHUNKS,
        [inp, split_sizes, sorted_index, probs],
        [],
        [],
        [
            "pmo_te_sort_chunks",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1], outputs[2]


_TE_TOPK = Signature(
    inputs=["logits", "expert_bias"],
    attribute_types="ibfsbiis",
    new_outputs=3,
    optional=[1],
    gradient=Gradient([0], [0], [[-1, -1], [-1], [1], [0]], [0, 1, 2]),
)


@traceable
def te_topk(
    logits: Tensor,
    expert_bias: Tensor | None,
    topk: int,
    use_pre_softmax: bool,
    scaling_factor: float,
    score_function: str,
    bitmap: bool,
    num_groups: int | None = None,
    group_topk: int | None = None,
    caller: str = "te_topk",
) -> tuple[Tensor, Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _TE_TOPK,
        [logits, expert_bias],
        [
            topk if type(topk) is int and 0 <= topk < 2**30 else check.integer("topk", topk),
            0 if use_pre_softmax is False else 1 if use_pre_softmax is True else int(check.flag("use_pre_softmax", use_pre_softmax)),
            0 if bitmap is False else 1 if bitmap is True else int(check.flag("bitmap", bitmap)),
            num_groups if type(num_groups) is int and 0 <= num_groups < 2**30 else NO_INTEGER if num_groups is None else check.integer("num_groups", num_groups, optional=True),
            group_topk if type(group_topk) is int and 0 <= group_topk < 2**30 else NO_INTEGER if group_topk is None else check.integer("group_topk", group_topk, optional=True),
        ],
        [scaling_factor if type(scaling_factor) is float else check.real("scaling_factor", scaling_factor)],
        [
            "pmo_te_topk",
            score_function if type(score_function) is str and score_function.isascii() else check.text("score_function", score_function),
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1], outputs[2]


_TE_AUX_SCORES = Signature(
    inputs=["logits"],
    attribute_types="isbs",
    new_outputs=2,
    gradient=Gradient([0], [1], [[-1, -1], [], [], [0]], [0, 1]),
)


@traceable
def te_aux_scores(
    logits: Tensor,
    topk: int,
    score_function: str,
    bitmap: bool,
    caller: str = "te_aux_scores",
) -> tuple[Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _TE_AUX_SCORES,
        [logits],
        [
            topk if type(topk) is int and 0 <= topk < 2**30 else check.integer("topk", topk),
            0 if bitmap is False else 1 if bitmap is True else int(check.flag("bitmap", bitmap)),
        ],
        [],
        [
            "pmo_te_aux_scores",
            score_function if type(score_function) is str and score_function.isascii() else check.text("score_function", score_function),
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1]


_TE_AUX_LOSS = Signature(
    inputs=["probs", "tokens_per_expert", "total_num_tokens_tensor"],
    attribute_types="iiifs",
    new_outputs=2,
    optional=[2],
    gradient=Gradient([0], [0], [[-1], [-1, -1], [0, 1, 2], []], [0, 1]),
)


@traceable
def te_aux_loss(
    probs: Tensor,
    tokens_per_expert: Tensor,
    total_num_tokens_tensor: Tensor | None,
    total_num_tokens: int,
    num_experts: int,
    topk: int,
    coeff: float,
    caller: str = "te_aux_loss",
) -> tuple[Tensor, Tensor]:
    check = checker_of(caller)
    outputs = run_op(
        check,
        _TE_AUX_LOSS,
        [probs, tokens_per_expert, total_num_tokens_tensor],
        [
            total_num_tokens if type(total_num_tokens) is int and 0 <= total_num_tokens < 2**30 else check.integer("total_num_tokens", total_num_tokens),
            num_experts if type(num_experts) is int and 0 <= num_experts < 2**30 else check.integer("num_experts", num_experts),
            topk if type(topk) is int and 0 <= topk < 2**30 else check.integer("topk", topk),
        ],
        [coeff if type(coeff) is float else check.real("coeff", coeff)],
        [
            "pmo_te_aux_loss",
            caller if type(caller) is str and caller.isascii() else check.text("caller", caller),
        ],
    )
    return outputs[0], outputs[1]
