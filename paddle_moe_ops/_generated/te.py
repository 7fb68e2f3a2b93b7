# Generated from ops.yaml by tools/generate.py. Do not edit.
# ruff: noqa: E501, F401, RUF022, RUF100
# fmt: off

from __future__ import annotations

from collections.abc import Sequence

from paddle import Tensor

from paddle_moe_ops._runtime.autograd import constant
from paddle_moe_ops._runtime.checks import Checker, DTypeLike
from paddle_moe_ops._runtime.dtypes import dtype_code
from paddle_moe_ops._runtime.fallback import may_replace_paddles
from paddle_moe_ops._runtime.op_call import run_op, updated_list
from paddle_moe_ops._runtime.tracing import traceable

# The others are private, and hand-written functions wrap them.
__all__: list[str] = [
]


@traceable
def te_permute_by_index(
    inp: Tensor,
    routing_map: Tensor,
    num_out_tokens: int,
    caller: str = "te_permute_by_index",
) -> tuple[Tensor, Tensor]:
    check = Checker(caller)
    outputs = run_op(
        check,
        "pmo_te_permute_by_index",
        check.tensor("inp", inp),
        constant(check, check.tensor("routing_map", routing_map)),
        check.integer("num_out_tokens", num_out_tokens),
        check.text("caller", caller),
        differentiable=[0],
    )
    return outputs[0], outputs[1]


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
    check = Checker(caller)
    outputs = run_op(
        check,
        "pmo_te_permute_by_mask",
        check.tensor("inp", inp),
        constant(check, check.tensor("routing_map", routing_map)),
        check.tensor("probs", probs, optional=True),
        constant(check, check.tensor("scale_inv", scale_inv, optional=True)),
        check.integers("tokens_per_expert", tokens_per_expert),
        check.integer("align_size", align_size),
        check.integer("num_out_tokens", num_out_tokens, optional=True),
        check.text("caller", caller),
        differentiable=[0, 1],
    )
    return outputs[0], outputs[1], outputs[2], outputs[3], outputs[4], outputs[5]


@traceable
def te_permute_by_map(
    out_grad: Tensor,
    row_id_map: Tensor,
    pad_offsets: Tensor | None,
    scale_inv: Tensor | None,
    num_out_tokens: int,
    caller: str = "te_permute_by_map",
) -> tuple[Tensor, Tensor]:
    check = Checker(caller)
    outputs = run_op(
        check,
        "pmo_te_permute_by_map",
        constant(check, check.tensor("out_grad", out_grad)),
        constant(check, check.tensor("row_id_map", row_id_map)),
        constant(check, check.tensor("pad_offsets", pad_offsets, optional=True)),
        constant(check, check.tensor("scale_inv", scale_inv, optional=True)),
        check.integer("num_out_tokens", num_out_tokens),
        check.text("caller", caller),
        differentiable=[],
    )
    return outputs[0], outputs[1]


@traceable
def te_unpermute(
    inp: Tensor,
    row_id_map: Tensor,
    pad_offsets: Tensor | None,
    restore_shape: Sequence[int],
    by_index: bool,
    caller: str = "te_unpermute",
) -> Tensor:
    check = Checker(caller)
    outputs = run_op(
        check,
        "pmo_te_unpermute",
        check.tensor("inp", inp),
        constant(check, check.tensor("row_id_map", row_id_map)),
        constant(check, check.tensor("pad_offsets", pad_offsets, optional=True)),
        check.integers("restore_shape", restore_shape),
        check.flag("by_index", by_index),
        check.text("caller", caller),
        differentiable=[0],
    )
    return outputs[0]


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
    check = Checker(caller)
    outputs = run_op(
        check,
        "pmo_te_unpermute_weighted",
        check.tensor("inp", inp),
        constant(check, check.tensor("row_id_map", row_id_map)),
        check.tensor("merging_probs", merging_probs),
        constant(check, check.tensor("pad_offsets", pad_offsets, optional=True)),
        check.integers("restore_shape", restore_shape),
        check.flag("by_index", by_index),
        check.text("caller", caller),
        differentiable=[0],
    )
    return outputs[0]


@traceable
def te_sort_chunks(
    inp: Tensor,
    split_sizes: Tensor,
    sorted_index: Tensor,
    probs: Tensor | None,
    caller: str = "te_sort_chunks",
) -> tuple[Tensor, Tensor, Tensor]:
    check = Checker(caller)
    outputs = run_op(
        check,
        "pmo_te_sort_chunks",
        check.tensor("inp", inp),
        constant(check, check.tensor("split_sizes", split_sizes)),
        constant(check, check.tensor("sorted_index", sorted_index)),
        check.tensor("probs", probs, optional=True),
        check.text("caller", caller),
        differentiable=[0, 1],
    )
    return outputs[0], outputs[1], outputs[2]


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
    check = Checker(caller)
    outputs = run_op(
        check,
        "pmo_te_topk",
        check.tensor("logits", logits),
        constant(check, check.tensor("expert_bias", expert_bias, optional=True)),
        check.integer("topk", topk),
        check.flag("use_pre_softmax", use_pre_softmax),
        check.real("scaling_factor", scaling_factor),
        check.text("score_function", score_function),
        check.flag("bitmap", bitmap),
        check.integer("num_groups", num_groups, optional=True),
        check.integer("group_topk", group_topk, optional=True),
        check.text("caller", caller),
        differentiable=[0],
    )
    return outputs[0], outputs[1], outputs[2]


@traceable
def te_aux_scores(
    logits: Tensor,
    topk: int,
    score_function: str,
    bitmap: bool,
    caller: str = "te_aux_scores",
) -> tuple[Tensor, Tensor]:
    check = Checker(caller)
    outputs = run_op(
        check,
        "pmo_te_aux_scores",
        check.tensor("logits", logits),
        check.integer("topk", topk),
        check.text("score_function", score_function),
        check.flag("bitmap", bitmap),
        check.text("caller", caller),
        differentiable=[1],
    )
    return outputs[0], outputs[1]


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
    check = Checker(caller)
    outputs = run_op(
        check,
        "pmo_te_aux_loss",
        check.tensor("probs", probs),
        constant(check, check.tensor("tokens_per_expert", tokens_per_expert)),
        constant(check, check.tensor("total_num_tokens_tensor", total_num_tokens_tensor, optional=True)),
        check.integer("total_num_tokens", total_num_tokens),
        check.integer("num_experts", num_experts),
        check.integer("topk", topk),
        check.real("coeff", coeff),
        check.text("caller", caller),
        differentiable=[0],
    )
    return outputs[0], outputs[1]
